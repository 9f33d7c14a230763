import cvxpy as cp
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from prodromal.methods.tabular.baselines.logistic import (
    LASSO_STRENGTHS,
    RIDGE_STRENGTHS,
    solve_lasso_path,
    solve_ridge_path,
)
from prodromal.methods.tabular.training_set import TrainingSet


def make_training_set(features):
    rng = np.random.default_rng(features)
    labels = np.where(rng.random(50) < 0.3, 1.0, -1.0)
    x = rng.normal(size=(50, features)) + 0.3 * labels[:, np.newaxis]
    return TrainingSet(x, labels, np.ones(50, bool), np.zeros(50, bool), np.zeros(features, int))


@pytest.mark.parametrize("features", [5, 120])
def test_ridge_matches_scikit_learn(features):
    training_set = make_training_set(features)
    for strength, function in zip(
        RIDGE_STRENGTHS, solve_ridge_path(training_set, RIDGE_STRENGTHS), strict=True
    ):
        expected = LogisticRegression(C=1 / (strength * 50), solver="newton-cholesky", tol=1e-12)
        expected.fit(training_set.features, training_set.labels)
        np.testing.assert_allclose(function.weights, expected.coef_[0], atol=1e-5)
        assert function.intercept == pytest.approx(expected.intercept_[0], abs=1e-4)


@pytest.mark.parametrize("features", [5, 120])
def test_lasso_reaches_cvxpys_objective(features):
    x, y = make_training_set(features).features, make_training_set(features).labels
    max_penalty = np.abs(x.T @ ((y > 0) - (y > 0).mean())).max() / 50
    for fraction, function in zip(
        LASSO_STRENGTHS[::4],
        solve_lasso_path(make_training_set(features), LASSO_STRENGTHS[::4]),
        strict=True,
    ):
        w, b = cp.Variable(features), cp.Variable()
        loss = cp.sum(cp.logistic(-cp.multiply(y, x @ w + b))) / 50
        objective = loss + fraction * max_penalty * cp.norm1(w)
        best = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
        w.value, b.value = function.weights, function.intercept
        assert objective.value == pytest.approx(best, abs=1e-7)
