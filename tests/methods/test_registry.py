"""Invariants of every table classifier in the registry. survival/test_training.py covers cox."""

import gc
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest

import prodromal
import prodromal.evaluation.api
from prodromal.methods.families import ClassifierMethod
from prodromal.methods.registry import METHODS
from prodromal.methods.tabular.training_set import TrainingSet

NAMES = [method.name for method in METHODS.values() if isinstance(method, ClassifierMethod)]
pytestmark = pytest.mark.parametrize("method", NAMES)


@pytest.fixture(scope="module")
def joint_run():
    """A table, and the predictions of all methods when they share its folds' work."""
    table = prodromal.simulate_table(people=40).table.filter(regex=r"^[^.]*$|csf|temporal_[mis]")
    options = {"methods": NAMES[::-1], "folds": 2, "repeats": 1, "jobs": 1, "quiet": True}
    return table, prodromal.evaluate(prodromal.read_cohort(table), **options).predictions


def evaluate_table(table, method, **options):
    options = {"folds": 3, "repeats": 1, "jobs": 1, "quiet": True} | options
    return prodromal.evaluate(prodromal.read_cohort(table), methods=[method], **options)


def test_finds_a_planted_signal(method, make_table):
    assert evaluate_table(make_table(signal=1.5), method).metrics["auc"][0] > 0.8


def test_stays_near_chance_without_signal_among_many_more_features_than_people(method, make_table):
    tables = [make_table(features={"mri": 200, "pet": 100}, signal=0, seed=s) for s in range(6)]
    assert (
        0.38 < np.mean([evaluate_table(table, method).metrics["auc"][0] for table in tables]) < 0.6
    )


@pytest.mark.parametrize("task", ["mci", "mci-vs-cn", "ad-vs-mci"])
def test_a_folds_model_ignores_its_held_out_people(method, task, make_table, monkeypatch):
    table = make_table().assign(months=24 - np.arange(55.0) % 12, window=24, site="a")
    # One task covers every step: sites are harmonised, studies weighted, and people lack CSF.
    if harmonise := task == "mci-vs-cn":
        table["site"], table["study"] = np.resize(["a", "b"], 55), np.resize(["x", "y", "y"], 55)
        table.loc[::4, ["csf.f0", "csf.f1"]] = np.nan
    table["clinical.apoe"] = np.resize(["e3", "e4", "e2"], len(table))
    splits, split = [], prodromal.evaluation.api.build_stratified_splits
    monkeypatch.setattr(
        "prodromal.evaluation.api.build_stratified_splits",
        lambda *a, **k: splits or splits.append(split(*a, **k)[0]) or splits,
    )
    monkeypatch.setattr("prodromal.evaluation.result.Evaluation.notes", [])
    (before,) = evaluate_table(table, method, task=task, harmonise=harmonise).fold_results
    held_out = table["subject"].isin(before.predictions["subject"])
    values = table.filter(regex="mri|csf").columns
    table.loc[held_out, values] = table.loc[held_out, values] * -3
    table.loc[held_out, ["clinical.apoe", "months", "site"]] = "e9", 20.0, "b"
    table.loc[held_out, "group"] = table.loc[held_out, "group"].to_numpy()[::-1]
    (after,) = evaluate_table(table, method, task=task, harmonise=harmonise).fold_results
    assert not np.allclose(before.predictions["score"], after.predictions["score"])
    probes = prodromal.read_cohort(
        table.mask(np.eye(*table.shape, 2, dtype=bool) & [c in values for c in table])
    )
    np.testing.assert_array_equal(
        *(fit.model.predictor.compute_scores(probes) for fit in (before, after))
    )
    for name in ("calibration", "threshold", "training", "input_schema"):
        assert getattr(before.model, name) == getattr(after.model, name)


def test_learns_from_categories_alone_in_a_table_sorted_by_group(method):
    rng, converts = np.random.default_rng(0), np.arange(120) < 48
    table = {
        "group": np.where(converts, "pMCI", "sMCI"),
        "genetics.apoe": np.where(rng.random(120) < 0.2 + 0.6 * converts, "e4", "e3"),
        "demographics.sex": rng.choice(["f", "m"], 120),
    }
    assert evaluate_table(pd.DataFrame(table), method).metrics["auc"][0] > 0.7


def test_a_methods_result_does_not_depend_on_those_that_run_beside_it(method, joint_run):
    table, predictions = joint_run
    expected = predictions[predictions["method"] == method].reset_index(drop=True)
    pd.testing.assert_frame_equal(evaluate_table(table, method, folds=2).predictions, expected)


def test_a_finished_fit_frees_its_folds_without_the_garbage_collector(method, make_table):
    table, fold_cache = make_table(), {}
    features, positive, all_rows = (
        table.filter(like="."),
        table["group"].to_numpy() == "AD",
        np.ones(55, bool),
    )
    training_set = TrainingSet.from_arrays(
        features.to_numpy(),
        positive,
        target=all_rows,
        auxiliary=~all_rows,
        modalities=features.columns.str[:3],
    )
    gc.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            METHODS[method].build_classifier(folds=2).fit_training_set(
                training_set, fold_cache=fold_cache
            )
        reference = weakref.ref(fold_cache.popitem()[1].inner[0].training_set)
        assert reference() is None
    finally:
        gc.enable()
