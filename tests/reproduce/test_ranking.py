import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from prodromal.reproduce.ranking import compare_ranking, describe_trend


def make_block(*rows, low=0.7):
    columns = ["method", "paper_name", "auc", "published_auc", "bootstrap_p"]
    return pd.DataFrame(rows, columns=columns).assign(auc_low=low)


REFERENCE_ROW = "dtl", "Proposed", 0.8, 0.85, np.nan


def test_a_lead_that_could_be_chance_is_called_so():
    comparison = compare_ranking(
        make_block(REFERENCE_ROW, ("svm", "SVM", 0.6, 0.7, 0.01), ("gp", "GP", 0.79, 0.8, 0.6)),
        "dtl",
    )
    assert comparison.holds and "reversed" not in comparison.text
    assert (
        "Its lead over gp (0.790) could be chance" in comparison.text
        and "svm" not in comparison.text
    )


def test_each_unbeaten_comparator_is_named():
    comparators = [("svm", "SVM", 0.9, 0.6, 0.01), ("gp", "GP", 0.81, 0.7, 0.6)]
    comparison = compare_ranking(
        make_block(REFERENCE_ROW, *comparators, ("m3t", "M3T", 0.8, 0.8, 1)), "dtl"
    )
    assert not comparison.holds
    assert comparison.text == (
        "The paper's ranking does not hold: dtl (0.800) is clearly behind svm (0.900); and behind "
        "gp (0.810), which could be chance; and level with m3t (0.800). "
        "The order is reversed in 5 of the 6 pairs that the paper ranks."
    )


def test_an_added_method_that_wins_is_reported_and_does_not_count_against_the_paper():
    rows = ("svm", "SVM", 0.6, 0.7, 0.01), ("logistic", "", 0.9, np.nan, 0.02)
    comparison = compare_ranking(make_block(REFERENCE_ROW, *rows), "dtl")
    assert comparison.holds and "clearly behind logistic (0.900)" in comparison.text


def test_a_comparison_needs_the_reference_and_a_comparator():
    assert compare_ranking(make_block(REFERENCE_ROW), "dtl") is None
    assert compare_ranking(make_block(("svm", "SVM", 0.6, 0.7, np.nan)), "dtl") is None


@given(st.lists(st.integers(400, 1000), min_size=1, max_size=5))
def test_the_ranking_holds_exactly_when_every_comparator_is_lower(thousandths):
    comparators = [(f"m{i}", "M", auc / 1000, 0.7, 0.5) for i, auc in enumerate(thousandths)]
    comparison = compare_ranking(make_block(REFERENCE_ROW, *comparators), "dtl")
    assert comparison.holds == (max(thousandths) < 800) == ("does not hold" not in comparison.text)


def test_a_first_rank_at_chance_level_is_flagged():
    rows = ("dtl", "Proposed", 0.506, np.nan, np.nan), ("svm", "SVM", 0.466, np.nan, 0.5)
    assert "no clear sign" in compare_ranking(make_block(*rows, low=0.4), "dtl").text
    assert "no clear sign" not in compare_ranking(make_block(REFERENCE_ROW, rows[1]), "dtl").text


def test_accuracy_rises_or_falls_only_by_a_person_or_more():
    trends = [describe_trend(pd.Series([0.71, last]), 100) for last in (0.712, 0.72, 0.705, 0.70)]
    assert trends == ["stays level", "rises", "stays level", "falls"]
