"""`panel_size` in `evaluate`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import prodromal
from prodromal.report.text.panels import summarise_panels

OPTIONS = {"folds": 3, "repeats": 1, "quiet": True, "jobs": 1}


def test_panels_are_compared_with_the_full_model_on_the_same_folds(make_table):
    table = make_table({"pMCI": 45, "sMCI": 45}, features={"csf": 80}, signal=1.8)
    methods = ["auto", prodromal.own_method(LogisticRegression(), name="custom")]
    result = prodromal.evaluate(table, methods=methods, panel_size=[5, 2], **OPTIONS)
    assert list(result.metrics["method"]) == ["auto", "custom"]
    panels = result.panels.set_index(["method", "panel_size"])
    assert list(panels.index) == [("auto", 2), ("auto", 5), ("custom", 2), ("custom", 5)]
    predictions = result.panel_evaluation.predictions.query("method == 'auto (panel of 2)'")
    auc = roc_auc_score(predictions["label"], predictions["risk"])
    assert panels.loc[("auto", 2), "auc"] == pytest.approx(auc) and auc > 0.9
    np.testing.assert_allclose(panels["auc_difference"], panels["auc"] - panels["auc_full"])
    pairs = result.panel_selection.query("panel_size == 2")
    assert set(pairs["feature"]) == {"csf.f0", "csf.f1"} and (pairs["frequency"] == 1).all()
    assert "The size was picked by these results" in summarise_panels(result)


def test_every_size_is_at_chance_without_signal(make_table):
    table = make_table({"pMCI": 100, "sMCI": 100}, features={"csf": 300}, signal=0)
    result = prodromal.evaluate(table, methods=["auto"], panel_size=[1, 4, 16], **OPTIONS)
    assert result.panels["auc"].between(0.38, 0.6).all()
    assert "no clear sign that this panel predicts" in summarise_panels(result)


def test_a_panel_model_ignores_its_held_out_rows(make_table):
    table = make_table(features={"mri": 30, "csf": 3})
    before = prodromal.evaluate(table, methods=["auto"], panel_size=3, **OPTIONS)
    first = before.panel_evaluation.fold_results[0]
    rows = table["subject"].isin(first.predictions["subject"])
    table.iloc[rows, 2:] = np.random.default_rng(1).normal(20, 1, (rows.sum(), 33))
    after = prodromal.evaluate(table, methods=["auto"], panel_size=3, **OPTIONS)
    model = after.panel_evaluation.fold_results[0].model
    pd.testing.assert_frame_equal(model.coefficients, first.model.coefficients)
    assert model.threshold == first.model.threshold


def test_an_external_test_has_panels(make_table):
    test = make_table(seed=1, prefix="T")
    result = prodromal.evaluate(make_table(), methods=["svm"], test=test, panel_size=4, quiet=True)
    assert result.panels["auc"].item() > 0.7


def test_the_command_writes_the_tables_and_repeats_from_its_config(make_table, cli, tmp_path):
    make_table().to_csv(tmp_path / "cohort.csv", index=False)
    options = "--method auto --folds 2 --repeats 1 --jobs 1 --panel-size 2 --panel-size 4"
    first, second = tmp_path / "first", tmp_path / "second"
    run = cli(
        "evaluate", tmp_path / "cohort.csv", "-o", first, *options.split(), "--permutations=2"
    )
    assert "With a panel of" in run.out and "In 2 reruns on shuffled data" in run.out
    page = (first / "report.html").read_text("utf-8")
    assert "<h2>Panels</h2>" in page and "<h2>Permutation test</h2>" in page
    assert not cli("evaluate", "--config", first / "study.toml", "-o", second, "--jobs", 1).status
    for name in ("panels.csv", "panel_selection.csv", "permutations.csv"):
        assert (second / name).read_bytes() == (first / name).read_bytes()
