import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, recall_score, roc_auc_score
from sklearn.naive_bayes import GaussianNB

import prodromal

QUICK_OPTIONS = {"folds": 2, "repeats": 1, "jobs": 1, "quiet": True}
SMALL_GROUP_SIZES = {"pMCI": 6, "sMCI": 6, "AD": 5, "CN": 5}


@pytest.fixture(scope="module")
def table():
    """Simulated people, of whom four lack PET, with a feature that the paper does not have."""
    table = prodromal.simulate_table(people=44).table
    table = table.filter(regex=r"^[^.]*$|hippocampus|precuneus|amygdala|insula")
    table.loc[table.index[:4], table.filter(like="pet.").columns] = np.nan
    return table.assign(**{"demographics.age": np.linspace(60, 90, len(table))})


@pytest.fixture(scope="module")
def result(table):
    cohort = prodromal.read_cohort(table)
    return prodromal.reproduce_dtl(
        cohort, tasks=["mci"], methods=[GaussianNB()], search_rounds=2, **QUICK_OPTIONS
    )


def test_each_row_is_what_its_predictions_give_at_a_threshold_of_zero(result):
    predictions = result.tables["predictions"]
    for name in ("table2", "table3", "table4", "other_studies"):
        for row in result.tables[name].query("not_run == ''").itertuples():
            rows = predictions[predictions["method"] == f"{row.method} ({row.modalities})"]
            ranking = rows["score"] if rows["risk"].isna().any() else rows["risk"]
            assert row.auc == pytest.approx(roc_auc_score(rows["label"], ranking))
            assert row.accuracy == pytest.approx(accuracy_score(rows["label"], rows["score"] > 0))
            assert row.sensitivity == pytest.approx(recall_score(rows["label"], rows["score"] > 0))


def test_a_row_equals_the_same_method_evaluated_alone(result, table):
    cohort = prodromal.read_cohort(table.iloc[4:])
    expected_result = prodromal.evaluate(
        cohort, "mci", ["dtl"], modalities=["pet"], preset="paper", **QUICK_OPTIONS
    )
    row = result.tables["predictions"].query("method == 'dtl (pet)'")
    assert list(row["subject"]) == list(expected_result.predictions["subject"])
    np.testing.assert_allclose(row["score"], expected_result.predictions["score"], atol=1e-3)
    other = result.tables["table2"].query("method == 'svm' and modalities == 'pet'")
    p_values = result.tables["delong"].query("method == 'svm (pet)' and against == 'dtl (pet)'")
    assert other["delong_p"].item() == p_values["p_value"].item()


def test_all_rows_share_complete_cases_and_folds_and_see_only_their_modalities(result, table):
    predictions, incomplete = result.tables["predictions"], list(table["subject"].iloc[:4])
    assert "GaussianNB (mri)" in set(predictions["method"])
    assert predictions.groupby("subject")["fold"].nunique().max() == 1
    assert predictions["method"].value_counts().nunique() == 1
    assert not predictions["subject"].isin(incomplete).any()
    assert list(result.tables["left_out"].query("reason == 'no pet'")["subject"]) == incomplete
    for fit in result.experiments[0].evaluation.fold_results:
        modalities = {name.partition(".")[0] for name in fit.model.predictor.encoder.features}
        allowed = fit.model.method.partition("(")[2].partition(")")[0].split("+")
        assert modalities and modalities <= set(allowed)


def test_the_output_marks_published_simulated_and_skipped_rows(result, tmp_path):
    page = prodromal.write_reproduction(result, tmp_path).read_text(encoding="utf-8")
    for expected in ("come from simulated data", "only approximate", "leaves out 4 of 44", "0.764"):
        assert expected in page
    assert (
        "no CSF features" in page
        and 'alt="Brain map"' in page
        and 'alt="Accuracy by round"' in page
    )
    rows = pd.read_csv(tmp_path / "table2.csv").query("method == 'dtl'").set_index("modalities")
    assert rows.at["mri+csf+pet", "published_auc"] == 0.848 and rows["simulated"].all()
    assert np.isnan(rows.at["mri+csf+pet", "auc"]) and np.isnan(rows.at["mri+pet", "published_auc"])
    others = pd.read_csv(tmp_path / "other_studies.csv").dropna(subset="auc")
    assert others.query("method == 'dtl'")["published_auc"].item() == 0.842
    assert list(pd.read_csv(tmp_path / "search_rounds.csv")["rounds"]) == [1, 2]
    assert len(pd.read_csv(tmp_path / "table5.csv")) == 16
    assert json.loads((tmp_path / "run.json").read_text())["simulated"]


def test_a_reproduction_gives_its_figures_and_displays_in_a_notebook(result):
    figures = prodromal.plot_figures(result)
    assert {"mci_table2_roc_mri", "mci_brain_map_pet_dtfs-dtsvm"} <= set(figures)
    accuracy = figures["mci_search_rounds"].axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(accuracy, 100 * result.tables["search_rounds"]["accuracy"])
    summary = result._repr_html_()
    assert "<td>GaussianNB</td>" in summary and "simulated" in summary


def test_a_cohort_without_outcomes_gets_the_extra_tasks_in_full(cli, make_table, tmp_path):
    table = make_table({"MCI": 6, "CN": 6, "AD": 6}, features={"mri": 7})
    table.rename(columns={"group": "Dx", "mri.f0": "mri.<script>"}).to_csv(tmp_path / "c.csv")
    options = "--group-column Dx --folds 2 --repeats 1 --search-rounds 1 --jobs 1 -q".split()  # noqa: SIM905
    run = cli("reproduce", "dtl", tmp_path / "c.csv", "-o", tmp_path / "out", *options)
    assert run.status == 0 and "Not run: mci in" in run.out and "0 pMCI and 0 sMCI" in run.out
    for name in ("table2", "table3", "table4", "table5"):
        assert set(pd.read_csv(tmp_path / "out" / f"{name}.csv")["task"]) == {
            "mci-vs-cn",
            "ad-vs-mci",
        }
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "0.924" in page and "0.764" not in page and "<script>" not in page
    assert "simulated" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": ["scd"]}, "no task 'scd'"),
        ({"modalities": ["genes"]}, "not genes"),
        ({"modalities": ["pet"]}, "`modalities` names pet"),
        ({"methods": ["jsrl"]}, "reproduce jsrl"),
        ({"folds": 9}, "6 pMCI and 6 sMCI to score, and it takes 9"),
        ({"methods": ["cox"]}, "cox"),
        ({"search_rounds": 0}, "at least 1"),
    ],
)
def test_an_invalid_option_raises(make_table, options, message):
    cohort = prodromal.read_cohort(make_table(SMALL_GROUP_SIZES, features={"mri": 3, "genes": 1}))
    with pytest.raises(prodromal.InputError, match=message):
        prodromal.reproduce_dtl(cohort, **options)


def test_too_few_complete_cases_names_the_remedy(make_table):
    table = make_table(SMALL_GROUP_SIZES)
    table.loc[2:, ["csf.f0", "csf.f1"]] = np.nan
    with pytest.raises(prodromal.InputError, match=r"leaves out 20 of 22.*`modalities`"):
        prodromal.reproduce_dtl(prodromal.read_cohort(table))


def test_leakage_in_the_last_task_stops_the_first(make_table, monkeypatch):
    monkeypatch.setattr("prodromal.reproduce.dtl.evaluate", None)
    table = make_table()
    table["mri.leak"] = table["group"] == "AD"
    with pytest.raises(prodromal.LeakageError, match=r"mri\.leak"):
        prodromal.reproduce_dtl(prodromal.read_cohort(table.astype({"mri.leak": int})))


def test_cox_joins_the_task_of_conversion_and_is_listed_as_not_run_for_the_others(table, tmp_path):
    options = {"methods": ["cox"], "modalities": ["mri"], "search_rounds": 1}
    result = prodromal.reproduce_dtl(
        prodromal.read_cohort(table), tasks=["mci", "mci-vs-cn"], **options, **QUICK_OPTIONS
    )
    rows = result.tables["table2"].query("method == 'cox'").set_index("task")
    assert 0 <= rows.at["mci", "auc"] <= 1 and "two stages" in rows.at["mci-vs-cn", "not_run"]
    assert "two stages" in prodromal.write_reproduction(result, tmp_path).read_text(
        encoding="utf-8"
    )
