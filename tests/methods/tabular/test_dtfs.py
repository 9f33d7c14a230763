import cvxpy as cp
import numpy as np
import pytest

from prodromal.methods.tabular.dtfs import select_by_dtfs, solve_dtfs_path
from prodromal.methods.tabular.training_set import TrainingSet


def make_domains(seed, feature_count):
    rng = np.random.default_rng(seed)
    domains = []
    for count, effect in ((35, 1.2), (24, 0.6)):
        labels = np.where(rng.random(count) < 0.4, 1.0, -1.0)
        x = rng.normal(size=(count, feature_count)) + rng.normal(size=(count, 1))
        x[:, :2] += effect * labels[:, np.newaxis]
        domains.append((x, labels))
    return domains


@pytest.mark.parametrize(("seed", "feature_count"), [(0, 8), (1, 70)])
def test_equation_1_reaches_cvxpys_objective(seed, feature_count):
    domains, fractions = make_domains(seed, feature_count), (0.8, 0.1, 0.004, 0.00001)
    gradients = [x.T @ ((y > 0) - (y > 0).mean()) / len(y) for x, y in domains]
    max_beta = np.linalg.norm(gradients, axis=0).max()
    for fraction, (weights, intercepts) in zip(
        fractions, solve_dtfs_path(domains, fractions), strict=True
    ):
        w, b = cp.Variable(weights.shape), cp.Variable(2)
        objective = fraction * max_beta * cp.sum(cp.norm(w, axis=0))
        for t, (x, y) in enumerate(domains):
            objective += cp.sum(cp.logistic(-cp.multiply(y, x @ w[t] + b[t]))) / len(y)
        cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
        best = objective.value
        w.value, b.value = weights, intercepts
        assert best - 1e-6 <= objective.value <= best + 1e-9


def test_a_fraction_of_one_is_the_smallest_that_zeroes_all_weights():
    (zero_weights, _), (single_feature_weights, _) = solve_dtfs_path(
        make_domains(2, 12), (1.0, 0.999)
    )
    assert not zero_weights.any()
    assert single_feature_weights.any(axis=0).sum() == 1


def test_the_planted_features_are_selected_and_a_small_modality_is_kept_whole():
    labels, auxiliary = np.tile([1.0, -1.0], 150), np.arange(300) < 150
    x = np.random.default_rng(0).normal(size=(300, 23))
    x[:, :2] += 0.7 * labels[:, np.newaxis]
    training_set = TrainingSet(x, labels, ~auxiliary, auxiliary, np.repeat([0, 1], [20, 3]))
    assert np.flatnonzero(select_by_dtfs(training_set, [0.5])[0]).tolist() == [0, 1, 20, 21, 22]
