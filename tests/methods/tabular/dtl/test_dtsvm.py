import cvxpy as cp
import numpy as np
import pytest
from sklearn.svm import SVC

from prodromal.methods.tabular.dtl.dtsvm import TransferSvm
from prodromal.methods.tabular.training_set import TrainingSet


def make_training_set(seed, features, auxiliary_count=30):
    rng = np.random.default_rng(seed)
    labels, auxiliary = np.where(rng.random(60) < 0.45, 1.0, -1.0), np.arange(60) < auxiliary_count
    x = rng.normal(size=(60, features)) + (labels * (0.25 + 0.25 * auxiliary))[:, np.newaxis]
    return TrainingSet(x, labels, ~auxiliary, auxiliary, np.arange(features) * 2 // features)


def solve_hinge_with_cvxpy(x, labels, offsets, intercept):
    w, b = cp.Variable(x.shape[1]), cp.Variable()
    loss = cp.sum(cp.pos(1 - cp.multiply(labels, offsets + x @ w + b)))
    cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + loss), [] if intercept else [b == 0]).solve(
        cp.CLARABEL
    )
    return w.value, b.value


@pytest.mark.parametrize("features", [2, 10, 80])
def test_equations_5_to_7_match_cvxpy_from_a_warm_start_too(features):
    training_set = make_training_set(features, features)
    svm, auxiliary = TransferSvm(training_set), training_set.auxiliary
    for kernel_weights in ([0.7, 0.3], [0.1, 0.9]):
        weights = np.repeat(kernel_weights, features // 2)
        x = training_set.features * np.sqrt(weights)
        first, intercept = solve_hinge_with_cvxpy(
            x[auxiliary], training_set.labels[auxiliary], 0, True
        )
        change, _ = solve_hinge_with_cvxpy(x, training_set.labels, x @ first + intercept, False)
        function = svm.fit(kernel_weights, np.ones(features, bool), np.ones(60, bool))
        np.testing.assert_allclose(function.weights, (first + change) * np.sqrt(weights), atol=2e-4)
        assert function.intercept == pytest.approx(intercept, abs=2e-4)


@pytest.mark.parametrize("cost", [0.03, 1.0, 10.0])
def test_without_auxiliary_subjects_it_is_an_ordinary_svm(cost):
    training_set = make_training_set(0, 6, auxiliary_count=0)
    function = TransferSvm(training_set).fit((1, 1), np.ones(6, bool), training_set.target, cost)
    expected = SVC(kernel="linear", C=cost, tol=1e-9).fit(
        training_set.features, training_set.labels
    )
    np.testing.assert_allclose(function.weights, expected.coef_[0], atol=1e-4)
    assert function.intercept == pytest.approx(expected.intercept_[0], abs=1e-4)


def test_no_feature_or_one_class_is_degenerate():
    training_set = make_training_set(0, 4)
    assert TransferSvm(training_set).fit((1, 1), np.zeros(4, bool), np.ones(60, bool)) is None
    assert TransferSvm(training_set).fit((1, 1), np.ones(4, bool), training_set.labels > 0) is None


def test_more_subjects_than_the_working_set_give_the_same_svm():
    rng = np.random.default_rng(0)
    labels, all_rows = np.tile([1.0, -1.0], 500), np.ones(1000, bool)
    x = rng.normal(size=(1000, 6)) + 0.2 * labels[:, np.newaxis]
    svm = TransferSvm(TrainingSet(x, labels, all_rows, ~all_rows, np.zeros(6, int)))
    for cost in (0.001, 1.0):
        expected = SVC(kernel="linear", C=cost, tol=1e-9).fit(x, labels)
        function = svm.fit((1,), np.ones(6, bool), all_rows, cost)
        np.testing.assert_allclose(function.weights, expected.coef_[0], atol=1e-4)
