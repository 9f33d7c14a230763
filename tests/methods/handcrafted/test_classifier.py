import numpy as np
from scipy.stats import ttest_ind, zscore
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

from prodromal.methods.handcrafted.classifier import fit_location_svm


def make_features(signal, seed=0):
    rng, positive = np.random.default_rng(seed), np.arange(60) % 3 == 0
    values = rng.normal(size=(60, 1, 300, 3))
    values[positive, :, :4] += signal
    return values, positive


def test_it_equals_scikit_learns_svm_on_the_locations_with_the_highest_t():
    values, positive = make_features(0.7)
    result, values = fit_location_svm(values, positive, [10], 0), values.reshape(60, -1)
    t = ttest_ind(values[positive], values[~positive]).statistic.reshape(-1, 3)
    best = np.repeat(np.isin(np.arange(300), np.argsort(-(t**2).mean(axis=1))[:10]), 3)
    np.testing.assert_array_equal(result.weights.ravel() != 0, best)
    selected = zscore(values[:, best]) * np.sqrt(10 / 30)
    expected = SVC(kernel="linear", C=result.parameters["C"], tol=1e-8).fit(selected, positive)
    scores = (values - result.centre.ravel()) @ result.weights.ravel() + result.intercept
    np.testing.assert_allclose(scores, expected.decision_function(selected), atol=1e-4)


def test_selecting_locations_from_noise_does_not_bias_the_inner_scores():
    aucs = []
    for seed in range(6):
        values, positive = make_features(0, seed)
        result = fit_location_svm(values, positive, [5, 20], seed)
        aucs.append(roc_auc_score(positive, result.inner_scores))
    assert 0.38 < np.mean(aucs) < 0.6
