import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import prodromal
from prodromal import (
    AutoClassifier,
    DomainTransferClassifier,
    GaussianProcess,
    LaplacianSVC,
    MultiKernelSVC,
    PooledLogisticRegression,
)
from prodromal.methods.tabular.dtl import dtss

ESTIMATORS = [
    AutoClassifier,
    GaussianProcess,
    LaplacianSVC,
    DomainTransferClassifier,
    MultiKernelSVC,
    PooledLogisticRegression,
]


@parametrize_with_checks([estimator(folds=2) for estimator in ESTIMATORS])
def test_estimators_pass_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_dataframe_equals_an_array_with_named_modalities_on_any_threads(estimator, make_table):
    table = make_table()
    x, y = table.filter(like="."), table["group"].isin(["AD", "pMCI"])
    from_table = estimator(folds=3).fit(x, y)
    from_array = estimator(folds=3, modalities=["mri"] * 7 + ["csf"] * 2, n_jobs=2).fit(
        x.to_numpy(), y
    )
    np.testing.assert_array_equal(from_table.coef_, from_array.coef_)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_scores_are_invariant_to_feature_units(estimator, make_table):
    table = make_table()
    x, y = table.filter(like="."), table["group"].isin(["AD", "pMCI"])
    scaled = x * 2.0 ** np.arange(-12, 15, 3)
    scores = [estimator(folds=3).fit(values, y).decision_function(values) for values in (x, scaled)]
    np.testing.assert_allclose(*scores, atol=1e-9)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_constant_features_give_a_constant_score(estimator):
    x = np.c_[np.ones((20, 7)), np.full(20, np.nan)]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        assert np.ptp(estimator(folds=2).fit(x, np.arange(20) % 2).decision_function(x)) == 0


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_string_label_that_sorts_last_scores_high(estimator, make_table):
    table = make_table({"pMCI": 15, "sMCI": 15}, signal=4)
    x, y = table.filter(like="."), table["group"]
    model = estimator(folds=2).fit(x, y)
    scores = model.decision_function(x)
    assert model.classes_.tolist() == ["pMCI", "sMCI"]
    assert scores[y == "sMCI"].mean() > 0 > scores[y == "pMCI"].mean()
    assert model.score(x, y) > 0.9


def test_an_estimator_equals_the_model_from_train(make_table):
    table = make_table().assign(site=np.resize(["a", "b"], 55))
    x, y = table.filter(like="."), table["group"].isin(["AD", "pMCI"])
    domain = np.where(table["group"].str.endswith("MCI"), "target", "auxiliary")
    estimator = AutoClassifier(random_state=3).fit(x, y, domain, site=table["site"])
    cohort = prodromal.read_cohort(table)
    model = prodromal.train(cohort, seed=3, harmonise=True, jobs=1, quiet=True)
    np.testing.assert_allclose(
        estimator.decision_function(x, table["site"]), model.predict(cohort)["score"], atol=1e-9
    )


def test_a_solver_that_has_not_converged_warns(make_table, monkeypatch):
    solve = dtss.solve_group_lasso
    monkeypatch.setattr(dtss, "solve_group_lasso", lambda *arguments: solve(*arguments) and False)
    table = make_table()
    with pytest.warns(ConvergenceWarning, match="DTSS"):
        DomainTransferClassifier(folds=2).fit(table.filter(like="."), table["group"] == "AD")
