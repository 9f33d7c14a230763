"""Consistency checks that would detect a transcription error in the published values."""

import pytest

from prodromal.methods.registry import METHODS
from prodromal.reproduce.published import (
    DTL_REGIONS,
    DTL_TABLES,
    JSRL_MCI_TABLE,
    JSRL_TABLES,
    has_swapped_rates,
)

DTL_ROWS = [row for table in DTL_TABLES[:3] for row in table.rows]


def test_every_row_is_a_method_and_the_reference_leads_each_block():
    for table in (*DTL_TABLES, *JSRL_TABLES):
        for rows in table.blocks.values():
            assert max(rows, key=lambda row: row.published["auc"]).method == table.reference
            assert {row.method for row in rows} <= set(METHODS)
    assert {row.method for row in JSRL_MCI_TABLE.rows} <= set(METHODS)


def test_accuracy_lies_between_sensitivity_and_specificity():
    for row in DTL_ROWS:
        low, high = sorted([row.published["sensitivity"], row.published["specificity"]])
        assert low <= row.published["accuracy"] <= high, row


def test_a_row_in_several_tables_has_the_same_accuracy_and_auc():
    first_values = {}
    for row in (row for table in DTL_TABLES for row in table.rows):
        values = row.published["accuracy"], row.published["auc"]
        assert first_values.setdefault(row.name, values) == values


def test_only_rows_that_add_up_when_exchanged_are_marked():
    marked = {row.name for row in DTL_ROWS if has_swapped_rates(row.published)}
    # (56 × 84.5 + 43 × 72.7) / 99 = 79.4, but (43 × 76.4 + 56 × 67.9) / 99 = 71.6 as printed.
    assert "dtl (mri+csf+pet)" in marked
    assert not marked & {"dtl (pet)", "svm (mri+csf+pet)"}


def test_balanced_accuracy_is_the_mean_of_its_parts_except_where_the_paper_errs():
    for row in (row for table in JSRL_TABLES for row in table.rows):
        mean = (row.published["sensitivity"] + row.published["specificity"]) / 2
        is_consistent = row.published["balanced_accuracy"] == pytest.approx(mean, abs=0.001)
        assert is_consistent == (row.method not in ("hgan-scfr", "jsrl-ojt", "jsrl-p")), row


def test_table_5_is_complete():
    assert [len(names.split(", ")) for names in DTL_REGIONS.values()] == [14, 16]
