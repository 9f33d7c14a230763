import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prodromal import LeakageError, read_cohort
from prodromal.cohort.ids import has_uniform_spelling, normalise_ids
from prodromal.cohort.validation.duplicates import validate_disjoint_cohorts
from prodromal.cohort.validation.row_statistics import find_repeated_rows
from prodromal.methods.training_config import TrainingConfig
from prodromal.model.enrolment import enrol_training_cohort


def prepare_table(table):
    return enrol_training_cohort(read_cohort(table), TrainingConfig.from_options())


def test_one_row_of_measurements_under_two_ids_raises(make_table):
    table = make_table()
    with pytest.raises(LeakageError, match=r"P004 .* and copy .* the same measurements"):
        prepare_table(pd.concat([table, table.iloc[[4]].assign(subject="copy")]))


def test_a_duplicated_table_without_ids_raises(make_table):
    with pytest.raises(LeakageError, match="the same measurements"):
        prepare_table(pd.concat([make_table()] * 2).drop(columns="subject"))


def test_one_scan_under_two_ids_raises(make_table):
    table = make_table().assign(t1=lambda t: t["subject"] + ".nii")
    table.loc[7, "t1"] = "./P002.nii"
    with pytest.raises(LeakageError, match=r"P002 .* and P007 .* the same t1 scan"):
        prepare_table(table)


def test_equal_rows_of_test_scores_are_different_people(make_table):
    table = make_table(features={"clinical": 6}).round()
    copy = table.iloc[[4]].assign(subject="twin")
    assert len(prepare_table(pd.concat([table, copy]))[0].cohort) == 56


def test_a_person_in_two_cohorts_raises_by_id_or_by_values(make_table):
    training, test = make_table(), make_table(seed=1, prefix="T")
    with pytest.raises(LeakageError, match="both hold P003"):
        validate_disjoint_cohorts(read_cohort(training), read_cohort(test.replace("T009", "P003")))
    test.iloc[9, 1:] = training.iloc[3, 1:]
    for other in (test, test.assign(**{"csf.f0": np.nan, "csf.f1": np.nan})):
        with pytest.raises(LeakageError, match=r"P003 .* and T009"):
            validate_disjoint_cohorts(read_cohort(training), read_cohort(other))


def test_two_tables_without_ids_are_different_people(make_table):
    training, test = (read_cohort(make_table(seed=s).drop(columns="subject")) for s in (0, 1))
    assert training.people["subject"].equals(test.people["subject"])
    validate_disjoint_cohorts(training, test)


@pytest.mark.parametrize(
    "ids", [("p001", "P001"), ("007", "7"), ("42", "42.0"), ("A-12", "A 012"), ("sub-A1", "A1")]
)
def test_two_spellings_of_an_id_raise_until_accepted(make_table, find_errors, ids):
    table = make_table(prefix="Q")
    table.loc[[3, 9], "subject"] = ids
    (issue,) = find_errors(table)
    assert (issue.check, issue.rows) == ("id-spelling", (4, 10))
    assert not find_errors(table, accept="id-spelling")


def test_ids_with_other_numbers_have_other_keys():
    assert normalise_ids(pd.Series(["1_11", "11_1", "111", "P10", "P100", "1.10", "1.1"])).is_unique


@given(st.lists(st.text("01aA-.", min_size=1, max_size=3), min_size=1, max_size=3, unique=True))
def test_uniform_spelling_implies_distinct_keys(ids):
    ids = pd.Series(ids, dtype="str")
    assert not has_uniform_spelling(ids) or normalise_ids(ids).is_unique


@pytest.mark.parametrize("template", ["sub-P{}_ses-0{}", "OAS2_{}_MR{}", "A{}_v{}", "{}-m{}"])
def test_session_ids_raise(make_table, find_errors, template):
    ids = [template.format(index // 3, index % 3) for index in range(55)]
    (issue,) = find_errors(make_table().assign(subject=ids))
    assert (issue.check, issue.rows) == ("repeated-person", (1, 2, 3))


@pytest.mark.parametrize("template", ["sub-P{}_ses-01", "S1_{}", "site2_M{}", "002_S_{}"])
def test_one_session_a_person_passes(make_table, find_errors, template):
    assert not find_errors(make_table().assign(subject=list(map(template.format, range(55)))))


def test_another_session_in_the_test_cohort_raises(make_table):
    training, test = make_table(), make_table(seed=1)
    training["subject"] += "_ses-01"
    test["subject"] += "_ses-02"
    with pytest.raises(LeakageError, match="both hold P000_ses-01"):
        validate_disjoint_cohorts(read_cohort(training), read_cohort(test))


@pytest.mark.parametrize(
    ("header", "distinct_count", "is_repeated"),
    [
        ("PTID", 54, True),
        ("Patient", 20, True),
        ("MRN", 30, True),
        ("PTID", 55, False),
        ("Patient", 2, False),
        ("study_id", 3, False),
        ("family_id", 30, False),
    ],
)
def test_repeated_id_in_another_column_raises(
    make_table, find_errors, header, distinct_count, is_repeated
):
    table = make_table().assign(**{header: [f"X{index % distinct_count}" for index in range(55)]})
    actual = [(issue.check, issue.column) for issue in find_errors(table)]
    assert actual == [("repeated-person", header)] * is_repeated


@pytest.mark.parametrize(("column_count", "noise"), [(30, 0.3), (8, 0.1), (3, 0)])
def test_nearly_equal_rows_raise_until_accepted(make_table, find_errors, column_count, noise):
    table = make_table({"pMCI": 40, "sMCI": 50}, features={"mri": column_count})
    table = pd.concat([table, table], ignore_index=True).assign(subject=range(180))
    table.iloc[:, 2:] += noise * np.random.default_rng(1).normal(size=(180, column_count))
    assert [issue.check for issue in find_errors(table)] == ["similar-rows"]
    assert not find_errors(table, accept="similar-rows")


def test_nearly_equal_rows_in_the_test_cohort_raise(make_table):
    training = make_table(features={"mri": 30})
    test = make_table(features={"mri": 30}, seed=1, prefix="T")
    test.iloc[9, 2:] = training.iloc[3, 2:].astype(float).round(1)
    with pytest.raises(LeakageError, match=r"P003 .* and T009 .* similar"):
        validate_disjoint_cohorts(read_cohort(training), read_cohort(test))


def test_repeats_are_found_among_many_shuffled_rows():
    random = np.random.default_rng(0)
    people = random.permutation(50_000) // 2
    values = random.normal(size=(12, 25_000))[:, people] + 0.05 * random.normal(size=(12, 50_000))
    _, pairs = find_repeated_rows(list(values))
    assert len(pairs) > 10
    assert np.mean([people[first] == people[second] for first, second in pairs]) > 0.8


def test_scores_with_their_sums_and_z_scores_are_different_people():
    scores = np.random.default_rng(0).normal(50, 12, size=(3, 1000)).round()
    columns = [*scores, *(scores - 50) / 12, scores.sum(axis=0)]
    assert pd.DataFrame(scores.T).duplicated().any()
    assert find_repeated_rows(columns) == ([], [])


def make_two_visits(noise):
    """Return 100 people twice, on three features: too few for `similar-rows` to see."""
    random = np.random.default_rng(0)
    values = np.tile(random.normal(size=(100, 3)), (2, 1)) + noise * random.normal(size=(200, 3))
    table = pd.DataFrame(values.round(2)).add_prefix("mri.region_")
    return table.assign(subject=range(200), group=["pMCI", "sMCI"] * 100)


@pytest.mark.parametrize(
    "templates", [("P{}a", "P{}b"), ("{}.1", "{}.2"), ("P{}", "P{} (2)"), ("{}", "P{}")]
)
def test_ids_with_one_stem_raise_only_if_their_measurements_agree(find_errors, templates):
    ids = [template.format(number) for template in templates for number in range(100)]
    (issue,) = find_errors(make_two_visits(0.4).assign(subject=ids))
    assert (issue.check, issue.column) == ("repeated-person", "subject")
    assert not find_errors(make_two_visits(1.5).assign(subject=ids))  # as similar as siblings


def test_id_with_a_date_is_a_session(find_errors, make_table):
    table = make_table().assign(subject=lambda t: t["subject"] + "_20180312")
    table.loc[1, "subject"] = "P000_2019-04-02"
    assert [issue.check for issue in find_errors(table)] == ["repeated-person"]


def test_repeated_id_under_an_unknown_header_raises(find_errors):
    (issue,) = find_errors(make_two_visits(0.4).assign(Fallnummer=[*range(100)] * 2))
    assert (issue.check, issue.column) == ("repeated-person", "Fallnummer")


def test_ties_in_an_unused_total_are_not_people(find_errors):
    random = np.random.default_rng(0)
    values = random.normal(size=(200, 1)) + 0.3 * random.normal(size=(200, 3))
    table = make_two_visits(0).assign(total=(10 * values.sum(axis=1)).round())
    table.iloc[:, :3] = values
    assert not find_errors(table)
