"""The selection of panels, and the models that are trained with one."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, rankdata
from sklearn.linear_model import Ridge

import prodromal
from prodromal.cohort.eligibility import enrol_participants
from prodromal.cohort.tasks import TASKS
from prodromal.methods.tabular.panels import (
    RIDGE_PER_FEATURE,
    PanelFolds,
    compute_normal_scores,
    select_forward,
)

OPTIONS = {"quiet": True, "jobs": 1}


def test_each_step_minimises_the_ridge_loss_of_scikit_learn():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(40, 12)) + rng.normal(size=(40, 1))
    responses, weights = rng.normal(size=(2, 40)), rng.dirichlet(np.ones(40), 2)
    steps = list(islice(select_forward(values, responses, weights, np.arange(12)), 5))
    for response, weight, path in zip(responses, weights, np.transpose(steps), strict=True):
        for count, selected in enumerate(path):
            penalty, losses = RIDGE_PER_FEATURE * (count + 1), {}
            for column in set(range(12)) - set(path[:count]):
                design = values[:, [*path[:count], column]]
                fit = Ridge(penalty, fit_intercept=False).fit(design, response, weight)
                residuals = response - fit.predict(design)
                losses[column] = weight @ residuals**2 + penalty * fit.coef_ @ fit.coef_
            assert selected == min(losses, key=losses.get)


def test_normal_scores_match_scipy_with_ties_and_missing_values():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((30, 5)) < 0.2, np.nan, rng.integers(0, 6, (30, 5)))
    ranks = rankdata(values, axis=0, nan_policy="omit")
    expected = norm.ppf((ranks - 0.5) / (~np.isnan(values)).sum(axis=0))
    np.testing.assert_allclose(compute_normal_scores(values), expected / np.nanstd(expected, 0))


def test_an_inner_panel_ignores_the_labels_that_it_holds_out(make_table, monkeypatch):
    cohort = prodromal.read_cohort(make_table(features={"mri": 200}, signal=0))
    participants = enrol_participants(cohort, TASKS["mci"])
    before = PanelFolds.select(participants, 6, {}, seed=0, within_sites=False)
    monkeypatch.setattr(
        "prodromal.methods.tabular.panels.split_inner_folds", lambda *_: before.held_out[1:]
    )
    positive = participants.positive.copy()
    positive[np.flatnonzero(participants.target)[before.held_out[1]]] ^= True
    changed = replace(participants, positive=positive)
    after = PanelFolds.select(changed, 6, {}, seed=0, within_sites=False)
    assert after.panels[1] == before.panels[1] and after.panels[0] != before.panels[0]


@pytest.mark.parametrize("method", ["auto", "logistic", "cox"])
def test_a_panel_of_noise_gives_risks_near_the_prevalence(method, make_table):
    """Calibrated on inner folds that share the final panel, their spread would be about 0.3."""
    training, new = (
        make_table({"pMCI": 50, "sMCI": 50}, features={"csf": 300}, signal=0, seed=seed)
        for seed in (0, 1)
    )
    is_converter = training["group"] == "pMCI"
    training = training.assign(months=np.where(is_converter, 6 + training.index % 24, 48))
    training = training.assign(converted=1 * is_converter, window=36)
    model = prodromal.train(training, method=method, panel_size=8, **OPTIONS)
    assert model.predict(new)["risk"].std() < 0.12


@pytest.mark.parametrize(
    ("options", "max_count"),
    [
        ({"panel_size": 3}, 3),
        ({"panel_size": 3, "harmonise": True}, 3),
        ({"panel_size": 3, "method": "dtl"}, 3),
        ({"method": "slr-svm"}, 35),
        ({"method": "slr-svm", "harmonise": True}, 35),
    ],
)
def test_a_model_requires_only_the_columns_that_it_uses(options, max_count, make_table, tmp_path):
    table = make_table({"pMCI": 30, "sMCI": 30}, features={"mri": 60}, signal=1.5)
    table = table.assign(site=np.resize(["a", "b"], 60))
    table.loc[:5, "mri.f0"] = np.nan
    model = prodromal.train(table, **options, **OPTIONS)
    model.save(tmp_path)
    used = list(model.coefficients["feature"].iloc[1:])
    assert {"mri.f0", "mri.f1"} <= set(used) and len(used) <= max_count
    narrow_risks = prodromal.load_model(tmp_path).predict(table[["subject", "site", *used]])
    # Only a panel imputes the first six rows without the optional columns.
    rows = slice(0 if "panel_size" in options else 6, None)
    pd.testing.assert_frame_equal(narrow_risks[rows], model.predict(table)[rows])
    with pytest.raises(prodromal.InputError, match=r"it lacks mri\.f1"):
        model.predict(table.drop(columns="mri.f1"))


def test_unused_columns_are_optional_where_they_impute_a_modality(make_table):
    table = make_table({"pMCI": 40, "sMCI": 40}, features={"mri": 40, "pet": 40}, signal=1.5)
    table.loc[:19, table.columns.str.startswith("pet.")] = np.nan
    model = prodromal.train(table, method="slr-svm", **OPTIONS)
    used = list(model.coefficients["feature"].iloc[1:])
    assert len(used) < 80 == len(model.predictor.encoder.features)
    complete = table.iloc[20:]
    expected = model.predict(complete)["risk"]
    np.testing.assert_allclose(model.predict(complete[["subject", *used]])["risk"], expected)


def test_unused_columns_are_retained_where_they_impute_cells(make_table):
    table = make_table({"pMCI": 40, "sMCI": 40}, features={"mri": 60}, signal=1.5)
    features = table.filter(like="mri.")
    table[features.columns] = features.mask(np.random.default_rng(0).random(features.shape) < 0.1)
    predictor = prodromal.train(table, method="slr-svm", **OPTIONS).predictor
    assert len(predictor.used_features) < 60 == len(predictor.encoder.features)


def test_hide_accepts_a_modality_that_the_model_dropped(make_table):
    table = make_table({"pMCI": 30, "sMCI": 30}, features={"mri": 9}, signal=2)
    table["csf.tau"] = np.random.default_rng(1).normal(size=60)
    model = prodromal.train(table, panel_size=2, **OPTIONS)
    pd.testing.assert_frame_equal(model.predict(table, hide=["csf"]), model.predict(table))


def test_a_categorical_feature_counts_once(make_table):
    table = make_table({"pMCI": 60, "sMCI": 60}, features={"mri": 9}, signal=0)
    levels = np.random.default_rng(0).integers(0, 2, 120) + (table["group"] == "pMCI")
    table["genetics.apoe"] = levels.map({0: "e2", 1: "e3", 2: "e4"})
    features = prodromal.train(table, panel_size=2, **OPTIONS).predictor.encoder.features
    assert len(features) == 2 and "genetics.apoe" in features


@pytest.mark.parametrize("size", [0, 10, 2.5, "3", [2, 3]])
def test_an_invalid_size_raises(size, make_table):
    with pytest.raises(prodromal.InputError, match="`panel_size`"):
        prodromal.train(make_table(), panel_size=size, **OPTIONS)
