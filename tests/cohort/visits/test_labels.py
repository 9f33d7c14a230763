from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prodromal import InputError, build_cohort
from prodromal.cohort.visits.config import DAYS_PER_MONTH, CohortConfig
from prodromal.cohort.visits.labels import label_subjects


def label_histories(*histories, **config):
    rows = [
        (person, month * DAYS_PER_MONTH, stage)
        for person, history in enumerate(histories)
        for month, stage in history
    ]
    return label_subjects(
        pd.DataFrame(rows, columns=["person", "day", "stage"]), CohortConfig(**config)
    )


def compute_outcome(text, **config):
    """'0:MCI 12:AD' gives ('pMCI', 12, 1)."""
    history = [(float(month), stage) for month, stage in (pair.split(":") for pair in text.split())]
    person = label_histories(history, **config).iloc[0]
    return person["left_out"] or (person["group"], person["months"], person["converted"])


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ("0:MCI 6:MCI 12:AD", ("pMCI", 12, 1)),
        ("0:MCI", ("MCI", 0, 0)),
        ("0:MCI 12:MCI", ("MCI", 12, 0)),
        ("0:MCI 24:MCI 48:AD", ("MCI", 48, 1)),
        ("0:MCI 36:MCI 48:AD", ("sMCI", 48, 1)),
        ("0:MCI 60:MCI", ("sMCI", 60, 0)),
        ("0:MCI 35:MCI", ("sMCI", 35, 0)),
        ("0:MCI 32:MCI", ("MCI", 32, 0)),
        ("0:MCI 24:MCI 37:AD", ("pMCI", 37, 1)),
        ("0:MCI 24:MCI 40:AD", ("MCI", 40, 1)),
        ("0:MCI 36:MCI 38:AD", ("sMCI", 38, 1)),
        ("0:MCI 33:MCI 37:AD", ("pMCI", 37, 1)),
        ("0:MCI 34:MCI 35:AD", ("pMCI", 35, 1)),
        ("100:MCI 112:AD", ("pMCI", 12, 1)),
        ("0:CN 24:MCI", ("pCN", 24, 1)),
        ("0:CN 12:AD 24:MCI", ("pCN", 12, 1)),
        ("0:CN 12:SCD 36:impaired", ("sCN", 36, 0)),
        ("0:SCD 12:CN 30:MCI 36:other", ("pSCD", 30, 1)),
        ("0:MCI 12:other 24:AD", ("MCI", 12, 2)),
        ("0:MCI 12:AD 12.2:other", ("MCI", 12, 2)),
        ("0:MCI 12:MCI 20:death", ("MCI", 20, 2)),
        ("0:MCI 34:MCI 35:death", ("MCI", 35, 2)),
        ("0:MCI 12:AD 20:death", ("pMCI", 12, 1)),
        ("0:MCI 36:MCI 40:death", ("sMCI", 40, 2)),
        ("0:MCI 12:MCI 90:death", ("MCI", 12, 0)),
        ("0:MCI 12:MCI 12:AD", ("pMCI", 12, 1)),
        ("0:other", "another dementia at baseline"),
        ("0:impaired 12:MCI", "impaired but not MCI at baseline"),
        ("0:MCI 3:death 36:MCI", "a visit lies after death"),
        ("0:MCI 1200:MCI", "dates span more than 50 years"),
        ("0:MCI nan:AD 36:MCI", "a diagnosis has no date"),
        ("0:MCI nan:MCI 36:MCI", ("sMCI", 36, 0)),
        ("5:death", "no diagnosis"),
    ],
)
def test_a_history_gives_its_label(history, expected):
    assert compute_outcome(history) == expected


def test_dementia_at_baseline_has_no_outcome():
    group, months, converted = compute_outcome("0:AD 12:AD")
    assert group == "AD" and np.isnan([months, converted]).all()


def test_the_window_and_its_tolerance_are_options():
    assert compute_outcome("0:MCI 24:MCI 48:AD", window=24)[0] == "sMCI"
    assert compute_outcome("0:MCI 35:MCI", tolerance=0)[0] == "MCI"
    assert compute_outcome("0:MCI 37:AD", tolerance=0)[0] == "MCI"


def test_any_dementia_can_count():
    assert compute_outcome("0:MCI 12:other", any_dementia=True) == ("pMCI", 12, 1)


@pytest.mark.parametrize(
    ("history", "unknown", "first"),
    [
        ("0:MCI 6:MCI 12:AD 36:MCI", ("MCI", 6, 0), ("pMCI", 12, 1)),
        ("0:MCI 36:MCI 48:AD 60:MCI", ("sMCI", 36, 0), ("sMCI", 48, 1)),
        ("0:MCI 12:CN 36:MCI", ("sMCI", 36, 0), ("sMCI", 36, 0)),
    ],
)
def test_reversions_follow_the_rule(history, unknown, first):
    assert compute_outcome(history) == unknown
    assert compute_outcome(history, reversions="first") == first
    assert compute_outcome(history, reversions="exclude") == "the diagnosis stepped back"


@pytest.mark.parametrize(
    "config",
    [{"window": 0}, {"window": np.nan}, {"tolerance": -1}, {"gap": 36}, {"reversions": "x"}],
)
def test_an_invalid_config_raises(config):
    with pytest.raises(InputError, match=f"`{next(iter(config))}`"):
        CohortConfig(**config)


STAGES = st.sampled_from(["CN", "SCD", "MCI", "MCI", "MCI", "AD", "other"])
VISITS = st.tuples(st.integers(0, 30).map(lambda index: 2 * index), STAGES)
HISTORIES = st.lists(
    st.lists(VISITS, min_size=1, max_size=6, unique_by=lambda visit: visit[0]).map(sorted),
    min_size=1,
    max_size=12,
)
LABEL_COLUMNS = ["group", "months", "converted", "left_out"]


def compute_expected_group(history):
    """The rule of the manual, one person at a time."""
    rank = {"CN": 0, "SCD": 0, "MCI": 1, "AD": 2, "other": 2}
    start, stage = history[0]
    is_worse = [rank[later] > rank[stage] for _, later in history]
    event_index = is_worse.index(True) if any(is_worse) else len(history)
    stable_months = history[event_index - 1][0] - start
    if stage == "AD":
        return "AD"
    if any(is_worse) and all(is_worse[event_index:]):
        month = history[event_index][0] - start
        if month <= 36 or (month <= 39 and abs(month - 36) <= 36 - stable_months):
            return stage if history[event_index][1] == "other" else "p" + stage
    return "s" + stage if stable_months >= 33 else stage


@given(HISTORIES)
def test_labels_match_a_reference_implementation(histories):
    assert list(label_histories(*histories)["group"]) == list(
        map(compute_expected_group, histories)
    )


@given(HISTORIES, st.sampled_from(["unknown", "first", "exclude"]))
def test_a_visit_that_repeats_both_neighbours_changes_nothing(histories, rule):
    longer = [
        history + [((a + b) / 2, x) for (a, x), (b, y) in pairwise(history) if x == y]
        for history in histories
    ]
    before, after = (
        label_histories(*item, reversions=rule)[LABEL_COLUMNS] for item in (histories, longer)
    )
    pd.testing.assert_frame_equal(before, after)


@settings(max_examples=15)
@given(st.lists(st.lists(VISITS, min_size=1, max_size=5), max_size=8), st.randoms())
def test_row_order_changes_neither_labels_nor_features(histories, random):
    rows = [
        (f"P{person}", month, stage, (person + month) % 9)
        for person, history in enumerate([[(0, "MCI")], *histories])
        for month, stage in history
    ]
    built = [
        build_cohort(
            pd.DataFrame(ordered_rows, columns=["subject", "month", "diagnosis", "csf.tau"]),
            time_column="month",
            time_unit="months",
            diagnosis={"other": "other"},
        )
        for ordered_rows in (rows, random.sample(rows, len(rows)))
    ]
    pd.testing.assert_frame_equal(built[0].table, built[1].table)
    assert built[0].summary == built[1].summary
