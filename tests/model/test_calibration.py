import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import recall_score, roc_curve

from prodromal.model.calibration import find_youden_threshold, fit_calibration


def test_recovers_a_known_calibration():
    rng = np.random.default_rng(0)
    scores = rng.normal(3, 10, 40_000)
    calibration = fit_calibration(
        scores, rng.random(40_000) < expit(0.2 * scores - 2), np.ones(40_000)
    )
    assert (calibration.slope, calibration.intercept) == pytest.approx((0.2, -2), rel=0.04)


@given(st.integers(0, 10_000), st.sampled_from([-3, 0, 1, 50]))
def test_risk_rises_with_the_score_and_averages_to_the_weighted_prevalence(seed, separation):
    rng, positive = np.random.default_rng(seed), np.arange(30) < 7
    scores, weights = rng.normal(size=30) + separation * positive, rng.uniform(0.3, 3, 30)
    calibration = fit_calibration(scores, positive, weights)
    risks = calibration.compute_risks(scores)
    assert calibration.slope > 0 and 0 < risks.min() <= risks.max() < 1
    assert np.average(risks, weights=weights) == pytest.approx(
        np.average(positive, weights=weights)
    )


@given(st.integers(0, 10_000))
def test_youdens_threshold_is_the_best_point_of_the_roc_curve(seed):
    positive = np.arange(40) < 9
    scores = (np.random.default_rng(seed).normal(size=40) + positive).round(1)
    predicted = scores > find_youden_threshold(scores, positive)
    false_positive_rates, true_positive_rates, _ = roc_curve(positive, scores)
    youden_index = recall_score(positive, predicted) + recall_score(~positive, ~predicted) - 1
    assert youden_index == pytest.approx((true_positive_rates - false_positive_rates).max())


def test_the_interval_covers_the_true_risk_and_widens_with_the_scores_error():
    rng, new_scores, covered = np.random.default_rng(0), np.array([-1.0, 3, 6]), []
    for _ in range(400):
        scores = rng.normal(3, 2, 150)
        calibration = fit_calibration(
            scores, rng.random(150) < expit(0.6 * scores - 2), np.ones(150)
        )
        low, high = calibration.compute_risk_intervals(new_scores, np.full(3, np.nan))
        covered.append((low < expit(0.6 * new_scores - 2)) & (expit(0.6 * new_scores - 2) < high))
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.03)
    lower, higher = calibration.compute_risk_intervals(new_scores, np.ones(3))
    assert (lower < low).all() and (higher > high).all()
