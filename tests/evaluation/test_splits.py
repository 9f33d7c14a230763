import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold

import prodromal
from prodromal.cohort.eligibility import enrol_participants
from prodromal.cohort.tasks import TASKS
from prodromal.evaluation.splits import build_site_splits, build_stratified_splits
from prodromal.evaluation.statistics.concordance import count_auc_pairs, estimate_concordance

SIZES = {"pMCI": 24, "sMCI": 30, "MCI": 13, "AD": 12, "CN": 12}


@pytest.fixture
def table(make_table):
    table = make_table(SIZES).sort_values("group", ignore_index=True)
    months = table["group"].map({"pMCI": 12, "sMCI": 30, "MCI": 9}) + table.index % 7
    sites = np.resize(["Leeds", "York", "Hull", "LEEDS", "york", "hull"], len(table))
    return table.assign(months=months, window=24, site=sites)


def evaluate_by_site(table, **options):
    options = {"methods": ["logistic"], "split": "site", "jobs": 1, "quiet": True} | options
    return prodromal.evaluate(prodromal.read_cohort(table), **options)


def test_unresolved_subjects_are_held_out_once_per_repeat_without_changing_the_folds(table):
    participants = enrol_participants(prodromal.read_cohort(table), TASKS["mci"])
    splits = build_stratified_splits(participants, folds=4, repeats=2, seed=3)
    target = np.flatnonzero(participants.target)
    splitter = RepeatedStratifiedKFold(n_splits=4, n_repeats=2, random_state=3)
    for split, (_, rows) in zip(
        splits, splitter.split(target, participants.positive[target]), strict=True
    ):
        np.testing.assert_array_equal(split.held_out, target[rows])
        training_rows = split.select_training(participants).unresolved.people.index
        assert set(participants.unresolved.people.index[split.unresolved]).isdisjoint(training_rows)
        assert len(split.unresolved) in (3, 4) and len(training_rows) + len(split.unresolved) == 13
    first, second = (
        np.concatenate([split.unresolved for split in splits if split.repeat == repeat])
        for repeat in (1, 2)
    )
    assert sorted(first) == sorted(second) == list(range(13)) and list(first) != list(second)


def test_a_sites_model_ignores_all_subjects_of_that_site(table):
    before, site_rows = evaluate_by_site(table), table["site"].str.lower() == "hull"
    assert set(before.fold_results[0].predictions["subject"]) == set(
        table["subject"][site_rows & table["group"].isin(["pMCI", "sMCI"])]
    )
    table.loc[site_rows, table.filter(like=".").columns] *= -3
    table.loc[site_rows, "months"] = 1
    table.loc[site_rows, "group"] = table["group"][site_rows].replace({"AD": "CN", "CN": "AD"})
    after, cohort = evaluate_by_site(table), prodromal.read_cohort(table)
    risks = [
        [fold_result.model.score_cohort(cohort)["risk"] for fold_result in result.fold_results]
        for result in (before, after)
    ]
    assert [first.equals(second) for first, second in zip(*risks, strict=True)] == [
        True,
        False,
        False,
    ]


def test_unlabelled_subjects_are_held_out_with_their_site(table):
    images = table.assign(t1=table["subject"] + ".nii", pet=table["subject"] + "_pet.nii")
    participants = enrol_participants(
        prodromal.read_cohort(images), TASKS["mci"], required_inputs=frozenset(["t1"])
    )
    for split in build_site_splits(participants)[1]:
        training = split.select_training(participants)
        assert len(training.unlabelled)
        assert split.site not in set(training.classifier_cohort.people["site"].str.lower())


def test_the_auc_within_sites_is_free_of_the_bias_that_unequal_sites_give_the_pooled_one(
    make_table,
):
    table = make_table({"pMCI": 150, "sMCI": 150}, signal=0).sort_values("group")
    table["site"] = np.repeat(["a", "b", "c", "a", "b", "c"], [90, 50, 10, 10, 50, 90])
    result = evaluate_by_site(table)
    row, scored = result.metrics.iloc[0], result.predictions.groupby("fold")
    aucs = [roc_auc_score(rows["label"], rows["score"]) for _, rows in scored]
    assert row["auc_within_sites"] == pytest.approx(np.average(aucs, weights=[900, 2500, 900]))
    assert row["auc_all_sites"] < 0.3 < row["auc_low"] < 0.5 < row["auc_high"]


@given(st.integers(0, 10_000))
def test_pair_counts_give_the_weighted_auc_and_an_interval_around_it(seed):
    rng = np.random.default_rng(seed)
    ranking, weights, case = rng.integers(0, 6, 30), rng.uniform(1, 3, 30), np.arange(30) < 9
    counts = count_auc_pairs(ranking[None], weights * case, weights * ~case)
    auc, low, high = estimate_concordance(counts, min_class_size=9, standard_error_factor=1)
    assert auc == pytest.approx(roc_auc_score(case, ranking, sample_weight=weights))
    assert 0 <= low < auc < high <= 1


def test_single_class_auxiliary_and_missing_sites_are_handled_and_noted(table, cli, tmp_path):
    rows = {group: group_rows.index for group, group_rows in table.groupby("group")}
    table.loc[rows["AD"], "site"] = "york"
    table.loc[rows["CN"][:3], "site"] = "bath"
    table.loc[rows["sMCI"][:2], "site"] = "ely"
    table.loc[[rows["pMCI"][0], rows["CN"][4]], "site"] = ""
    table.to_csv(tmp_path / "t.csv", index=False)
    options = ["--method", "logistic", "--split", "site", "--jobs", 1]
    run = cli("evaluate", tmp_path / "t.csv", "-o", tmp_path / "out", *options)
    assert run.status == 0 and "within sites" in run.out
    for note in (
        "within the site: 1 with fewer",
        "in training: 1 with",
        "Without site york an aux",
    ):
        assert note in run.err
    assert "bath" not in run.err
    left_out = pd.read_csv(tmp_path / "out" / "left_out.csv")
    assert sorted(left_out["group"][left_out["reason"] == "no site given"]) == ["CN", "pMCI"]
    assert len(pd.read_csv(tmp_path / "out" / "predictions.csv")) == 53
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "each of 4 sites in turn" in page and "fold cross-validation" not in page


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table.drop(columns="site"), {}, "`site_column`"),
        (lambda table: table.assign(site=np.resize(["A", "a"], len(table))), {}, "at a alone"),
        (lambda table: table.assign(site=""), {}, "at none"),
        (lambda table: table.assign(site=table["group"]), {}, "without site pmci, 0 pMCI"),
        (lambda table: table, {"folds": 3}, "do not apply"),
        (lambda table: table, {"repeats": 1}, "do not apply"),
        (lambda table: table, {"split": "scanner"}, "random or site"),
    ],
)
def test_an_impossible_site_split_raises(table, change, options, message):
    with pytest.raises(prodromal.InputError, match=message):
        evaluate_by_site(change(table), **options)


def test_a_site_split_with_a_test_cohort_raises(table):
    with pytest.raises(prodromal.InputError, match="`test` do not apply"):
        evaluate_by_site(table, test=prodromal.read_cohort(table))


def test_cox_scores_the_unresolved_of_a_site_without_target_subjects_from_the_other_sites(
    table, tmp_path
):
    table["demographics.age"] = np.arange(len(table)) % 11
    site_rows = table.index[table["group"].isin(["MCI", "AD"])][::3]
    table.loc[site_rows, "site"] = "Bath"
    result = evaluate_by_site(table, methods=["cox", "logistic"])
    risks = result.survival_risks.set_index("subject")["risk"]
    assert set(risks.index) == set(table["subject"][table["group"].str.endswith("MCI")])
    other_sites_model = prodromal.train(
        prodromal.read_cohort(table.drop(site_rows)), method="cox", quiet=True
    )
    unresolved = table.loc[site_rows].query("group == 'MCI'")
    expected = other_sites_model.predict(prodromal.read_cohort(unresolved))["risk"]
    np.testing.assert_allclose(risks[unresolved["subject"]], expected)
    logistic_rows = result.predictions.query("method == 'logistic'").reset_index(drop=True)
    pd.testing.assert_frame_equal(logistic_rows, evaluate_by_site(table).predictions)
    assert "for cox alone: bath" in prodromal.write_report(result, tmp_path).read_text("utf-8")
