import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import prodromal
from prodromal.cohort.eligibility import enrol_participants
from prodromal.cohort.follow_up import build_follow_up_notes, compute_censoring_weights
from prodromal.cohort.tasks import TASKS


def make_labelled_table(months, events, window=36):
    group = np.select(
        [(events == 1) & (months <= window), months >= window], ["pMCI", "sMCI"], "MCI"
    )
    columns = {"group": group, "months": months, "converted": events, "window": window}
    return pd.DataFrame(columns | {"mri.a": np.arange(len(months))})


def compute_aalen_johansen(months, events, window):
    survival, incidence = 1.0, 0.0
    for month in np.unique(months[months <= window]):
        is_current, at_risk = months == month, (months >= month).sum()
        incidence += survival * (is_current & (events == 1)).sum() / at_risk
        survival *= 1 - (is_current & (events > 0)).sum() / at_risk
    return incidence


@given(st.integers(0, 10_000))
def test_the_weighted_fraction_of_converters_is_the_cumulative_incidence(seed):
    rng = np.random.default_rng(seed)
    months, events = rng.integers(1, 9, 80) * 6.0, rng.integers(0, 3, 80)
    participants = enrol_participants(
        prodromal.read_cohort(make_labelled_table(months, events)), TASKS["mci"]
    )
    weights = compute_censoring_weights(participants).weights
    assert weights.mean() == pytest.approx(1)
    assert weights[participants.positive].sum() / len(weights) == pytest.approx(
        compute_aalen_johansen(months, events, 36)
    )


def test_a_last_visit_a_little_early_or_late_is_complete_follow_up():
    table = make_labelled_table(np.array([12, 37, 34, 35, 38.0]), np.array([1, 1, 0, 0, 0]))
    table["group"] = ["pMCI", "pMCI", "sMCI", "sMCI", "sMCI"]
    result = compute_censoring_weights(
        enrol_participants(prodromal.read_cohort(table), TASKS["mci"])
    )
    np.testing.assert_allclose(result.weights, 1)
    assert not result.is_corrected


def test_with_many_dropouts_the_mean_risk_matches_the_incidence():
    rng = np.random.default_rng(0)
    severity = rng.normal(size=900)
    onset = rng.exponential(100 * np.exp(-0.8 * severity))
    censoring = np.where(rng.random(900) < 0.6, rng.uniform(15, 30, 900), 40)
    table = make_labelled_table(np.minimum(onset, censoring), (onset <= censoring).astype(int))
    table["mri.a"] = severity
    is_labelled, truth = table["group"] != "MCI", (onset <= 36).mean()
    assert (table["group"][is_labelled] == "pMCI").mean() > truth + 0.12
    cohort, options = prodromal.read_cohort(table), {"jobs": 1, "quiet": True}
    risks = prodromal.train(cohort, method="logistic", **options).predict(cohort)["risk"]
    assert risks.mean() == pytest.approx(truth, abs=0.05)
    result = prodromal.evaluate(cohort, methods=["logistic"], folds=3, repeats=1, **options)
    incidence = compute_aalen_johansen(table["months"], table["converted"], 36)
    assert result.metrics["observed_risk"][0] == pytest.approx(incidence)
    assert result.metrics["mean_risk"][0] == pytest.approx(incidence, abs=0.01)


def make_table_without_dropouts():
    """40% convert within 36 months, and nobody drops out."""
    return make_labelled_table(
        np.r_[np.linspace(6, 36, 48), np.linspace(37, 60, 72)], np.repeat([1, 0], [48, 72])
    )


def test_without_a_window_one_late_converter_does_not_decide_everyones_risk():
    table = make_table_without_dropouts().drop(columns="window")
    table.loc[47, "months"] = 72
    participants = enrol_participants(prodromal.read_cohort(table), TASKS["mci"])
    assert compute_censoring_weights(participants).incidence == pytest.approx(0.4, abs=0.03)
    assert "about 54 months" in build_follow_up_notes(participants)[0]


@pytest.mark.parametrize("labels", [("Dementia", "Stable"), ("worse", "Normal"), ("1", "0")])
def test_the_weights_do_not_depend_on_the_spelling_of_custom_labels(labels):
    rng = np.random.default_rng(0)
    table = make_labelled_table(rng.integers(1, 9, 80) * 6.0, rng.integers(0, 3, 80))
    standard = compute_censoring_weights(
        enrol_participants(prodromal.read_cohort(table), TASKS["mci"])
    )
    table = table.replace({"pMCI": labels[0], "sMCI": labels[1], "MCI": "unknown"})
    custom = compute_censoring_weights(
        enrol_participants(prodromal.read_cohort(table), prodromal.Task(*labels))
    )
    np.testing.assert_array_equal(custom.weights, standard.weights)


def test_an_unlabelled_conversion_is_no_dropout_and_the_window_overrides_labels():
    table = make_table_without_dropouts()
    table.loc[:9, "group"] = "MCI"
    table.loc[20, "months"], table.loc[60, ["months", "converted"]] = 60, (35, 1)
    participants = enrol_participants(prodromal.read_cohort(table), TASKS["mci"])
    assert compute_censoring_weights(participants).incidence == pytest.approx(0.4)
    assert participants.cohort.people.loc[[21, 61], "group"].tolist() == ["sMCI", "pMCI"]
