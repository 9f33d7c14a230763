import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, norm
from sklearn.metrics import recall_score, roc_auc_score

import prodromal
from prodromal.evaluation.analyses.added_value import compute_auc_gain
from prodromal.evaluation.analyses.subgroups import compute_group_metrics
from prodromal.evaluation.statistics.metrics import PredictionArrays
from prodromal.evaluation.statistics.uncertainty import summarise_predictions

QUICK_OPTIONS = {"methods": ["logistic"], "folds": 3, "repeats": 2, "jobs": 1, "quiet": True}


def test_each_group_matches_scikit_learn_on_its_predictions(make_table):
    table, rng = make_table({"pMCI": 45, "sMCI": 60, "AD": 10, "CN": 10}), np.random.default_rng(0)
    table = table.assign(Age=rng.integers(60, 90, 125), Gender=rng.choice(["F", "m", "M"], 125))
    table.loc[:3, "Age"] = None
    result = prodromal.evaluate(prodromal.read_cohort(table), **QUICK_OPTIONS)
    groups = result.subgroups.set_index("group")
    assert groups.groupby("by")["people"].sum().to_dict() == {"age": 105, "sex": 105}
    rows = result.predictions.merge(table, on="subject")
    youngest = groups.index[groups["by"] == "age"][0]
    masks = {"Gender m": rows["Gender"] != "F", youngest: rows["Age"] < int(youngest[-2:])}
    for name, group_rows in ((name, rows[mask]) for name, mask in masks.items()):
        aucs = [
            roc_auc_score(repeat["label"], repeat["risk"])
            for _, repeat in group_rows.groupby("repeat")
        ]
        exact = binomtest(group_rows["label"].sum() // 2, len(group_rows) // 2).proportion_ci(
            method="wilson"
        )
        expected = (
            np.mean(aucs),
            recall_score(group_rows["label"], group_rows["predicted"]),
            group_rows["risk"].mean(),
        )
        columns = ["auc", "sensitivity", "mean_risk", "observed_low", "observed_high"]
        assert groups.loc[name, columns].tolist() == pytest.approx([*expected, *exact])
    assert groups.loc["age not stated", ["auc", "sensitivity"]].isna().all()


def test_the_interval_of_a_small_group_covers_the_true_auc():
    rng, positive = np.random.default_rng(0), np.arange(6000) % 15 < 5
    scores = rng.normal(size=(1, 6000)) + 1.2 * positive
    arrays = PredictionArrays(positive, np.ones(6000), scores, scores > 0, None)
    rows = compute_group_metrics({"a": arrays}, pd.Series(np.arange(6000) // 15), 1)
    true_auc = norm.cdf(1.2 / np.sqrt(2))
    assert ((rows["auc_low"] < true_auc) & (true_auc < rows["auc_high"])).mean() > 0.92


def test_a_gain_has_the_interval_of_the_paired_bootstrap():
    rng, positive = np.random.default_rng(0), np.arange(200) < 70
    signal = rng.normal(size=200) + positive
    scores = [signal + noise * rng.normal(size=(3, 200)) for noise in (0.3, 1)]
    first, second = (
        PredictionArrays(positive, np.ones(200), values, values > 0, None) for values in scores
    )
    pair = summarise_predictions({"a": first, "b": second}, cross_validated=True, seed=0)[1].iloc[0]
    expected = pair[["auc_difference", "low", "high"]].tolist()
    assert compute_auc_gain(first, second, 1.2)[4:7] == pytest.approx(expected, abs=0.003)
