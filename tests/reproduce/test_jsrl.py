import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import prodromal
from prodromal.cohort.eligibility import enrol_participants
from prodromal.cohort.tasks import TASKS
from prodromal.evaluation import runner
from prodromal.reproduce.jsrl import T1_INPUT, find_missing_features, plan_tables

QUICK_OPTIONS = {"epochs": 1, "jobs": 1, "quiet": True}


@pytest.fixture
def fit_counts(monkeypatch):
    """The number of fits by task and method."""
    counts, fit_model = Counter(), runner.fit_model

    def count_fit(participants, method, *rest):
        counts[participants.task.name, method.name] += 1
        return fit_model(participants, method, *rest)

    monkeypatch.setattr(runner, "fit_model", count_fit)
    return counts


@pytest.fixture
def training_and_test(scans):
    """Ten people to train on and six to test, relabelled so that both allow the task mci."""
    scans = scans.drop(columns=["months", "converted"])
    scans = scans.sort_values("pet", key=pd.isna, kind="stable").assign(group=["pMCI", "sMCI"] * 8)
    return scans.iloc[:10].copy(), scans.iloc[10:].copy()


def run_reproduction(training, *tests, **options):
    cohorts = [prodromal.read_cohort(table) for table in (training, *tests)]
    return prodromal.reproduce_jsrl(cohorts[0], cohorts[1:], **QUICK_OPTIONS | options)


def test_several_test_cohorts_share_one_training_and_score_as_each_would_alone(
    make_table, fit_counts
):
    training, *tests = (
        prodromal.read_cohort(make_table(seed=seed, prefix=f"S{seed}-")) for seed in range(3)
    )
    results = prodromal.evaluate(training, methods=["svm"], test=tests, jobs=1, quiet=True)
    assert fit_counts == {("mci", "svm"): 1}
    for test, result in zip(tests, results, strict=True):
        expected = prodromal.evaluate(training, methods=["svm"], test=test, jobs=1, quiet=True)
        pd.testing.assert_frame_equal(result.predictions, expected.predictions)
    with pytest.raises(prodromal.LeakageError):
        prodromal.evaluate(training, methods=["svm"], test=[tests[0], training], quiet=True)


def test_a_training_subject_in_a_synthesis_only_test_cohort_raises(
    training_and_test, fit_counts, tmp_path
):
    training, test = training_and_test
    duplicate = training.iloc[[0], :].filter(["subject", "t1", "pet"]).assign(group="AD")
    with pytest.raises(prodromal.LeakageError, match="both hold"):
        run_reproduction(training, test, duplicate)
    copies = {role: shutil.copy(duplicate[role].item(), tmp_path) for role in ("t1", "pet")}
    with pytest.raises(prodromal.LeakageError, match="the same t1 image"):
        run_reproduction(training, test, duplicate.assign(subject="other", **copies))
    assert not fit_counts


def test_when_nothing_can_run_each_reason_is_given(training_and_test):
    training, test = training_and_test
    with pytest.raises(
        prodromal.InputError, match=r"training needs .* against .*0 pMCI and 0 sMCI"
    ):
        run_reproduction(training, test.assign(group=["pSCD", "sSCD"] * 3))
    with pytest.raises(prodromal.InputError, match="`tests`"):
        run_reproduction(training)
    with pytest.raises(prodromal.InputError, match="no 't1' column"):
        run_reproduction(training, test.drop(columns="t1"))


def test_rows_that_would_fail_after_hours_of_training_are_named_at_the_start(training_and_test):
    def get_skip_reasons(training, test):
        training, test = map(prodromal.read_cohort, (training, test))
        participants = enrol_participants(training, TASKS["mci"], required_inputs=T1_INPUT)
        missing = find_missing_features(training, [test])
        tables = plan_tables(participants, missing, [], all_tables=True)
        rows = (row for table in tables for row in table.rows)
        return {row.method: row.not_run for row in rows if row.not_run}

    training, test = training_and_test
    assert list(get_skip_reasons(training, test)) == ["jsrl-dlt"]
    training.iloc[0, training.columns.get_loc("group")] = "CN"
    assert not get_skip_reasons(training, test.filter(regex="^(?!pet)"))
    assert "no regional PET" in get_skip_reasons(training.filter(regex=r"^(?!pet\.)"), test)["zero"]
    assert (
        "lacks mri.hippocampus" in get_skip_reasons(training, test.filter(regex="^(?!mri)"))["knn"]
    )


@pytest.mark.slow
def test_the_command_on_cohorts_like_the_papers(cli, fit_counts, tmp_path):
    people = prodromal.simulate_scans(tmp_path, people=30, jobs=1, quiet=True).table
    people = people.filter(regex=r"^(subject|t1|pet|simulated)$|hippocampus|precuneus")
    mri_only = people.drop(columns=people.filter(like="pet").columns)
    cohorts = {
        "train": people[:16].assign(group=["pMCI", "sMCI", "sCN", "sCN"] * 4),
        "scd": mri_only[16:20].assign(group=["pSCD", "sSCD"] * 2),
        "mci": people[20:25].assign(group=["pMCI", "sMCI"] * 2 + ["AD"]),
        "more": people[25:].assign(group=["pMCI", "sMCI"] * 2 + ["CN"]),
    }
    for name, table in cohorts.items():
        table.rename(columns={"group": "Dx"}).to_csv(tmp_path / f"{name}.csv", index=False)
    tests = [part for name in list(cohorts)[1:] for part in ("--test", tmp_path / f"{name}.csv")]
    options = ["--group-column", "Dx", "--epochs", 1, "--jobs", 1, "-o", tmp_path / "out"]
    run = cli("reproduce", "jsrl", tmp_path / "train.csv", *tests, *options)
    assert run.status == 0, run.err
    assert set(fit_counts.values()) == {1}
    assert Counter(task for task, _ in fit_counts) == {"scd": 16, "mci": 5}

    def read_output(name):
        return pd.read_csv(tmp_path / "out" / f"{name}.csv")

    table3, scored = (
        read_output("table3").set_index("method"),
        read_output("predictions").query("task == 'scd'"),
    )
    assert table3.at["jsrl", "published_auc"] == 0.747 and set(table3["task"]) == {"scd"}
    for method, auc in table3["auc"].items():
        rows = scored[scored["method"] == method]
        assert auc == pytest.approx(roc_auc_score(rows["label"], rows["score"]))
    assert list(read_output("mci_comparison").groupby("cohort").size()) == [5, 5]
    synthesis = read_output("synthesis")
    assert list(synthesis["people"]) == [5] * 8 and np.isfinite(synthesis["psnr"]).all()
    assert list(read_output("not_run")["task"]) == ["scd", "scd", "mci", "synthesis"]


@pytest.mark.slow
def test_without_scd_all_rows_run_for_mci_and_none_sees_a_test_persons_pet(
    training_and_test, tmp_path
):
    training, test = training_and_test
    test = test.iloc[:4]
    result = run_reproduction(training, test, checkpoint=tmp_path / "checkpoint")
    assert [result.tables[name]["auc"].count() for name in ("table3", "table4")] == [11, 5]
    assert result.tables["table3"]["published_auc"].isna().all()
    assert not result.experiments[0].evaluation.get_models("jsrl")[0].predictor.config.linear_path
    changed = test.assign(pet=test["pet"].to_numpy()[::-1])
    changed[test.filter(like="pet.").columns] = 5.0
    repeated = run_reproduction(training, changed, checkpoint=tmp_path / "checkpoint")
    pd.testing.assert_frame_equal(repeated.tables["predictions"], result.tables["predictions"])
    page = prodromal.write_reproduction(result, tmp_path / "out").read_text(encoding="utf-8")
    assert "Mean training PET" in page and "0.838" in page and 'published">0.747' not in page
