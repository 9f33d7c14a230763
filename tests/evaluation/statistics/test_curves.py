import numpy as np
from sklearn.metrics import roc_curve

from prodromal.evaluation.statistics.curves import compute_roc_curve
from prodromal.evaluation.statistics.metrics import PredictionArrays


def test_the_roc_curve_matches_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    positive = rng.random(90) < 0.4
    scores = (rng.normal(size=(1, 90)) + positive).round(1)
    false_positive_rates, sensitivities = compute_roc_curve(
        PredictionArrays(positive, np.ones(90), scores, scores > 0, None)
    )
    np.testing.assert_allclose(
        sensitivities[1:], np.interp(false_positive_rates[1:], *roc_curve(positive, scores[0])[:2])
    )
