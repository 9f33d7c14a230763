import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Lasso
from sklearn.metrics import roc_auc_score

from prodromal import AutoClassifier, DomainTransferClassifier
from prodromal.methods.tabular.auto.ensemble import EnsembleMember, fit_members
from prodromal.methods.tabular.training_set import TrainingSet

SIGNAL = np.r_[np.full(10, 0.5), np.zeros(30)]


def draw_subjects(rng, count, shift):
    y = np.arange(count) % 2 == 0
    return rng.normal(size=(count, len(shift))) + np.outer(y - 0.5, shift), y


def assert_same_direction(actual, expected):
    np.testing.assert_allclose(
        actual / np.linalg.norm(actual), expected / np.linalg.norm(expected), atol=1e-5
    )


@pytest.mark.parametrize("count", [24, 100])
def test_a_member_is_a_shrunken_discriminant_or_a_lasso_on_the_pooled_contrast(count):
    rng = np.random.default_rng(0)
    (x, y), (auxiliary_x, auxiliary_y) = (
        draw_subjects(rng, count, SIGNAL),
        draw_subjects(rng, count // 2, 2 * SIGNAL),
    )
    auxiliary = np.arange(count * 3 // 2) >= count
    training_set = TrainingSet(
        np.r_[x, auxiliary_x + 5],
        np.r_[y, auxiliary_y] * 2.0 - 1,
        ~auxiliary,
        auxiliary,
        np.zeros(40, int),
    )
    members = fit_members(training_set)
    target_lda, auxiliary_lda = (
        LinearDiscriminantAnalysis("lsqr").fit(*data)
        for data in ((x, y), (auxiliary_x, auxiliary_y))
    )
    covariance = (2 * target_lda.covariance_ + auxiliary_lda.covariance_) / 3
    difference = np.diff(target_lda.means_ + 3.0 * auxiliary_lda.means_ / 2, axis=0)[0]
    unit = np.sqrt(covariance.diagonal() + 0.05)
    assert_same_direction(
        members[EnsembleMember(3.0, "ridge", 0.3)],
        np.linalg.solve(covariance + 0.3 * np.diag(unit**2), difference),
    )
    root = np.linalg.cholesky(covariance / np.outer(unit, unit) + 0.05 * np.eye(40))
    lasso = Lasso(
        0.24 * np.abs(difference / unit).max() / 40, fit_intercept=False, tol=1e-12, max_iter=10**5
    )
    lasso.fit(root.T, np.linalg.solve(root, difference / unit))
    assert_same_direction(members[EnsembleMember(3.0, "lasso", 0.24)], lasso.coef_ / unit)


def fit_and_test(study_shifts, seed, method=AutoClassifier):
    rng = np.random.default_rng(seed)
    (x, y), test = draw_subjects(rng, 60, SIGNAL), draw_subjects(rng, 1000, SIGNAL)
    parts = [(x, y), *(draw_subjects(rng, 100, shift) for shift in study_shifts.values())]
    study = np.repeat(["", *study_shifts], [len(labels) for _, labels in parts])
    x, y = map(np.concatenate, zip(*parts, strict=True))
    estimator = method(folds=5).fit(x, y, np.where(study == "", "target", "auxiliary"), study=study)
    return roc_auc_score(test[1], estimator.decision_function(test[0])), estimator.best_params_


def test_similar_auxiliary_data_help_and_random_or_opposed_data_do_little_harm():
    cases = [{}, {"a": 2 * SIGNAL}, {"a": 0 * SIGNAL}, {"a": -2 * SIGNAL}]
    target_only, near, noise, opposed = (
        np.mean([fit_and_test(case, s)[0] for s in range(6)]) for case in cases
    )
    assert near > target_only + 0.04 and min(noise, opposed) > target_only - 0.02


@pytest.mark.parametrize("method", [AutoClassifier, DomainTransferClassifier])
def test_a_misleading_study_gets_less_weight_than_a_helpful_one(method):
    auc, parameters = fit_and_test({"good": 2 * SIGNAL, "bad": -2 * SIGNAL}, 0, method)
    assert parameters["studies"] == {"good": 1, "bad": 0} and auc > 0.75


def test_a_study_column_of_ids_makes_one_domain():
    x, y = draw_subjects(np.random.default_rng(0), 60, SIGNAL)
    domain = np.repeat(["target", "auxiliary"], 30)
    fits = (AutoClassifier(folds=3).fit(x, y, domain, study=ids) for ids in (None, np.arange(60)))
    np.testing.assert_array_equal(*(fit.coef_ for fit in fits))


def test_extreme_values_are_clipped():
    x, y = draw_subjects(np.random.default_rng(0), 60, SIGNAL)
    high, outlier = AutoClassifier(folds=3).fit(x, y).decision_function([[9.0] * 40, [1e6] * 40])
    assert high == outlier
