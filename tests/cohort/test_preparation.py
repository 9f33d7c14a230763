import operator

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import load_workbook

from prodromal import InputError, read_cohort
from prodromal.cohort.eligibility import enrol_participants
from prodromal.cohort.tasks import TASKS

TABLE = pd.DataFrame(
    {
        "subject": ["999", "b", "c", "d"],
        "group": ["pMCI", "Control", "sMCI", "NC"],
        "demographics.age": ["59", "60", "", "75.5"],
        "csf.tau": ["999.0", "ND", "9990", "-4"],
        "site": ["Lund", "lund", "Oslo", ""],
    }
)
CONFIG = {"columns": {"*": {"missing": [999, -4]}, "CSF.tau": {"missing": "nd"}}}
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARISONS |= {"==": operator.eq, "!=": operator.ne}


def test_missing_codes_match_whole_cells_and_never_an_id():
    cohort = read_cohort(TABLE, config=CONFIG)
    np.testing.assert_array_equal(cohort.features["csf.tau"], [np.nan, np.nan, 9990, np.nan])
    assert cohort.people["subject"].iloc[0] == "999"


def test_recoding_does_not_chain_and_a_type_makes_numbers_categories():
    columns = {"x.a": {"recode": {"1": 2, "2": 3}}, "x.b": {"type": "category"}}
    table = pd.DataFrame({"x.a": [1, 2], "x.b": [33, 34]})
    features = read_cohort(table, config={"columns": columns}).features
    assert features.to_dict("list") == {"x.a": [2, 3], "x.b": ["33", "34"]}


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("age>=60", ["b", "d"]),
        ("Site = 'LUND'", ["999", "b"]),
        ("site!=Lund", ["c", "d"]),
        ("group==CN", ["b", "d"]),
        (["age < 75.5", "subject!=999"], ["b"]),
    ],
)
def test_a_filter_keeps_the_matching_rows(filters, expected):
    assert read_cohort(TABLE, config=CONFIG, filter=filters).people["subject"].tolist() == expected


@given(st.sampled_from(sorted(COMPARISONS)), st.integers(-2, 2))
def test_a_numeric_filter_agrees_with_numpy_and_accounts_for_every_row(comparison, threshold):
    values = np.arange(-4, 4, 0.5)
    cohort = read_cohort(pd.DataFrame({"x.a": values}), filter=f"a{comparison}{threshold}")
    mask = COMPARISONS[comparison](values, threshold)
    np.testing.assert_array_equal(cohort.features["x.a"], values[mask])
    assert cohort.filtered["subject"].astype(int).tolist() == list(np.flatnonzero(~mask) + 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("age>=60 and age<80", "not a column, one comparison"),
        ("age>max(1, 2)", "needs a number"),
        ("weight>60", "names no column"),
        ("site==Paris", "no row matches.*Lund"),
        ("site>3", "'Lund' is not a number"),
    ],
)
def test_an_invalid_filter_raises(text, message):
    with pytest.raises(InputError, match=message):
        read_cohort(TABLE, config=CONFIG, filter=text)


def test_filtered_rows_are_in_the_participant_flow_and_are_not_validated(make_table):
    table = pd.concat([make_table().assign(visit=visit) for visit in ("bl", "m12")])
    participants = enrol_participants(read_cohort(table, filter="visit==bl"), TASKS["mci"])
    assert (len(participants.cohort), participants.cohort.row_count) == (55, 110)
    assert "does not match the filter visit==bl (55)" in participants.notes[0]


def test_excluded_columns_are_never_features_and_a_typo_in_a_pattern_raises():
    options = {"modality": {"x": "*"}, "config": CONFIG}
    cohort = read_cohort(TABLE, **options, exclude_columns="csf.*")
    assert list(cohort.features) == ["x.demographics.age"]
    with pytest.raises(InputError, match=r"'cfs\.\*' matches no column"):
        read_cohort(TABLE, **options, exclude_columns="cfs.*")


def test_hidden_rows_raise_until_they_are_included_or_excluded(make_table, tmp_path):
    make_table().to_excel(path := tmp_path / "table.xlsx", index=False)
    workbook = load_workbook(path)
    workbook.active.row_dimensions[3].hidden = True
    workbook.save(path)
    with pytest.raises(InputError, match=r"row 3: 1 of 55 rows are hidden.*`hidden_rows="):
        read_cohort(path)
    assert len(read_cohort(path, hidden_rows="include")) == 55
    assert read_cohort(path, hidden_rows="exclude").filtered["subject"].tolist() == ["P001"]
