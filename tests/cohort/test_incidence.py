"""Risks and observed figures estimate the cumulative incidence at the window itself."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sksurv.nonparametric import cumulative_incidence_competing_risks

import prodromal
from prodromal import InputError, read_cohort
from prodromal.cohort.eligibility import enrol_participants
from prodromal.cohort.follow_up import compute_censoring_weights, infer_visit_interval
from prodromal.cohort.incidence import EventTimes
from prodromal.cohort.tasks import TASKS
from prodromal.report.text.summary import summarise_evaluation

QUIET = {"jobs": 1, "quiet": True}


def evaluate_quickly(cohort, methods=("auto", "cox")):
    return prodromal.evaluate(cohort, methods=methods, folds=3, repeats=1, **QUIET)


def estimate_incidence(table, **options):
    return compute_censoring_weights(
        enrol_participants(read_cohort(table, **options), TASKS["mci"])
    ).incidence


def simulate_visit_log(interval, jitter, *, end=72, dropout=0.0, count=1500):
    """Return a log of scheduled visits, and each person's true onset and 36-month risk."""
    rng = np.random.default_rng(0)
    marker = rng.normal(size=count)
    scale = 65 * np.exp(-0.7 * marker)
    onset, schedule = rng.exponential(scale), np.arange(0, end + 1, interval)
    months = schedule + rng.uniform(-jitter, jitter, (count, len(schedule))) * (schedule > 0)
    is_attended = ((rng.random(months.shape) >= dropout) | (schedule == 0)).cumprod(axis=1)
    person, visit = np.nonzero(is_attended)
    days = pd.to_timedelta((months[person, visit] * 365.25 / 12).round(), "D")
    log = pd.DataFrame(
        {
            "subject": [f"P{index}" for index in person],
            "date": (pd.Timestamp("2010-01-01") + days).strftime("%Y-%m-%d"),
            "diagnosis": np.where(months[person, visit] >= onset[person], "AD", "MCI"),
            "csf.marker": marker[person].round(4),
        }
    )
    truth = pd.DataFrame({"onset": onset, "risk": -np.expm1(-36 / scale)})
    return log, truth.rename(index="P{}".format)


def build_table(log, directory):
    log.to_csv(directory / "log.csv", index=False)
    return prodromal.build_cohort(directory / "log.csv").table


@pytest.mark.parametrize(
    ("interval", "jitter", "end", "dropout"),
    [(12, 2, 72, 0), (12, 2, 36, 0.15), (24, 1, 72, 0.15)],
    ids=["yearly", "study ends at the window", "two-yearly"],
)
def test_risks_match_the_true_incidence_between_visits(interval, jitter, end, dropout, tmp_path):
    log, truth = simulate_visit_log(interval, jitter, end=end, dropout=dropout)
    table, expected = build_table(log, tmp_path), (truth["onset"] <= 36).mean()
    converters = table[table["converted"] == 1].set_index("subject")
    onsets = truth["onset"][converters.index]
    assert onsets.between(converters["last_stable_months"] - 0.1, converters["months"] + 0.1).all()
    without_visits = table.drop(columns="last_stable_months")
    for variant in (table, without_visits, without_visits.drop(columns=["group", "window"])):
        cohort = read_cohort(variant, window=36)
        for method in ("auto", "cox"):
            risks = prodromal.train(cohort, method=method, **QUIET).predict(cohort)
            errors = risks.set_index("subject")["risk"] - truth["risk"]
            assert risks["risk"].mean() == pytest.approx(expected, abs=0.025)
            assert errors.groupby(pd.qcut(truth["risk"], 5)).mean().abs().max() < 0.06


def test_all_tables_of_an_evaluation_agree_and_keep_the_stored_times(tmp_path):
    log, _ = simulate_visit_log(24, 2, dropout=0.2, count=400)
    table = build_table(log, tmp_path)
    result = evaluate_quickly(read_cohort(table))
    survival, metrics = result.survival.set_index("months").loc[36], result.metrics
    np.testing.assert_allclose(metrics["observed_risk"], survival["incidence"])
    assert metrics.set_index("method")["mean_risk"]["cox"] == pytest.approx(survival["mean_risk"])
    assert result.survival_risks["months"].tolist() == table["months"].tolist()


def test_labels_for_a_stated_window_bound_the_times_of_irregular_visits():
    months = np.r_[np.linspace(2, 39, 40), np.linspace(33, 39, 60)]
    table = pd.DataFrame({"months": months, "converted": np.repeat([1, 0], [40, 60]), "mri.a": 1})
    table = table.assign(group=np.where(table["converted"], "pMCI", "sMCI"), window=36)
    assert estimate_incidence(table) == pytest.approx(0.4)


def test_the_tolerance_changes_labels_and_not_the_incidence_of_exact_times():
    months = np.r_[np.linspace(0.5, 15, 30), np.full(70, 40)]
    table = pd.DataFrame({"months": months, "converted": 1 * (months < 40), "mri.a": 1})
    assert enrol_participants(read_cohort(table, window=12), TASKS["mci"]).positive.sum() == 30
    assert estimate_incidence(table, window=12) == pytest.approx((months <= 12).mean())


@pytest.mark.parametrize("mean_months", [2, 12, 24, 60])
def test_exact_times_show_no_visit_schedule(mean_months):
    rng = np.random.default_rng(0)
    samples = (rng.gamma(2, mean_months / 2, count) for count in [5, 20, 100, 1000] * 50)
    assert not any(map(infer_visit_interval, samples))
    assert infer_visit_interval(rng.uniform(13, 17, 100)) != 15


@pytest.mark.parametrize("interval", [6, 12, 15, 18, 24, 30, 36, 48, 60])
def test_each_schedule_of_visits_is_inferred(interval):
    rng = np.random.default_rng(0)
    months = interval * np.ceil(rng.exponential(65, 200) / interval) + rng.uniform(-1, 1, 200)
    assert infer_visit_interval(months[months < 125]) == interval


@pytest.mark.parametrize("labels", [{}, {"group": "MCI"}, {"group": ["pMCI"] * 4 + ["sMCI"]}])
def test_a_conversion_in_a_gap_around_the_window_has_no_label(labels):
    times = {"months": [20, 48, 48, 60, 60], "last_stable_months": [12, 24, 35, 48, np.nan]}
    table = pd.DataFrame(times | labels | {"converted": [1, 1, 1, 1, 0], "mri.a": 1})
    participants = enrol_participants(read_cohort(table, window=36), TASKS["mci"])
    assert participants.unresolved.people["last_stable_months"].tolist() == [24]
    assert participants.positive.tolist() == [True, False, False, False]


def test_the_auc_at_risk_includes_conversions_in_a_gap_around_the_window(tmp_path):
    log, truth = simulate_visit_log(24, 1)
    result = evaluate_quickly(read_cohort(build_table(log, tmp_path)), ["cox"])
    metrics, expected = result.metrics.iloc[0], roc_auc_score(truth["onset"] <= 36, truth["risk"])
    assert metrics["auc_at_risk"] == pytest.approx(expected, abs=0.015)
    assert metrics["auc"] == metrics["auc_at_risk"] < metrics["auc_labelled"]
    assert metrics["auc_at_risk"] == pytest.approx(result.survival.set_index("months")["auc"][36])
    assert f"With them the AUC is {metrics['auc_at_risk']:.2f}" in summarise_evaluation(result)[2]


@given(st.integers(0, 10_000))
def test_the_incidence_rises_with_the_horizon_and_ignores_row_order(seed):
    rng = np.random.default_rng(seed)
    upper, events = rng.integers(1, 9, 40) * 6.0, rng.integers(0, 3, 40)
    times = EventTimes(upper * np.where(events == 1, rng.random(40), 1), upper, events)
    incidences, shuffled = (
        [variant.estimate_outcomes(month).incidence for month in range(0, 55, 5)]
        for variant in (times, times.take(rng.permutation(40)))
    )
    np.testing.assert_allclose(incidences, shuffled)
    assert (np.diff([0, *incidences, 1]) > -1e-12).all()


def test_last_stable_months_has_the_unit_of_the_times_and_cannot_follow_them():
    rows = [(1, 0, 1), (4, 2, 1), (5, np.nan, 0), (6, np.nan, 0), (2, 1, 1)]
    table = pd.DataFrame(rows, columns=["months", "last_stable_months", "converted"])
    table["mri.a"], options = range(5), {"window": 36, "time_unit": "years"}
    assert estimate_incidence(table, **options) == pytest.approx(2.5 / 5)
    with pytest.raises(InputError, match="later than their time of conversion"):
        prodromal.train(read_cohort(table.assign(last_stable_months=3), **options), **QUIET)


def simulate_deaths(count, *, max_follow_up=np.inf):
    """Conversion and death both rise with age. Return the table and each true 60-month risk."""
    rng = np.random.default_rng(0)
    age = rng.uniform(60, 97, count).round(1)
    hazards = np.exp(np.outer([0.04, 0.09], age - 80)) / [[140], [120]]
    censoring = np.minimum(72, max_follow_up * rng.random(count))
    times = np.array([censoring, *rng.exponential(1 / hazards)])
    columns = {"months": times.min(axis=0), "converted": times.argmin(axis=0)}
    table = pd.DataFrame(columns | {"demographics.age": age})
    return table, hazards[0] / hazards.sum(axis=0) * -np.expm1(-60 * hazards.sum(axis=0))


@pytest.mark.parametrize("method", ["auto", "logistic", "cox"])
def test_people_who_died_first_are_non_converters(method):
    table, expected = simulate_deaths(1500)
    cohort, is_old = read_cohort(table, window=60), table["demographics.age"] > 90
    risks = prodromal.train(cohort, method=method, **QUIET).predict(cohort)["risk"]
    assert risks[is_old].mean() == pytest.approx(expected[is_old].mean(), abs=0.05)


def test_each_subgroups_observed_risk_is_scikit_survivals_incidence():
    table, _ = simulate_deaths(600, max_follow_up=200)
    table["site"] = np.where(table["demographics.age"] > 80, "old", "young")
    table["months"] = table["months"].mask(table["site"] == "old", table["months"] * 0.9)
    subgroups = evaluate_quickly(read_cohort(table, window=48), ["logistic"]).subgroups.set_index(
        "group"
    )
    for site, rows in table.groupby("site"):
        months, incidences = cumulative_incidence_competing_risks(rows["converted"], rows["months"])
        assert subgroups["observed_risk"][site] == pytest.approx(incidences[1][months <= 48][-1])


def test_a_window_beyond_the_follow_up_stops_and_names_a_supported_one():
    table, _ = simulate_deaths(600, max_follow_up=31)
    table.loc[:11, ["months", "converted"]] = np.c_[[40, 50, 55, *[70] * 9], [1] * 3 + [0] * 9]
    with pytest.raises(InputError, match="too short for a window of 60") as error:
        prodromal.train(read_cohort(table, window=60), **QUIET)
    window = float(re.search(r"`window=(\d+)`", str(error.value))[1])
    assert 24 <= prodromal.train(read_cohort(table, window=window), **QUIET).window <= 30
    accepted = read_cohort(table, window=60, config={"accept": "short-follow-up"})
    months, incidences = cumulative_incidence_competing_risks(table["converted"], table["months"])
    observed = evaluate_quickly(accepted, ["logistic"]).metrics["observed_risk"][0]
    assert observed == pytest.approx(incidences[1][months <= 60][-1])


def test_unresolved_people_without_a_risk_are_represented_by_the_labelled(tmp_path):
    """No fold holds out a site of dropouts, and the reference lacks their clinical features."""
    table = build_table(simulate_visit_log(24, 1, dropout=0.2, count=300)[0], tmp_path)
    table["site"] = np.where(table["months"] == 0, "c", np.resize(["a", "b"], len(table)))
    table["demographics.age"] = np.random.default_rng(0).normal(70, 5, len(table))
    options = {"methods": ["auto"], "split": "site", "modalities": ["csf"]}
    result = prodromal.evaluate(read_cohort(table), **options, **QUIET)
    for metrics in (result.metrics, result.reference.metrics):
        assert metrics["observed_risk"][0] == pytest.approx(estimate_incidence(table))
        assert metrics["mean_risk"][0] == pytest.approx(estimate_incidence(table), abs=0.04)
    assert "nan%" not in prodromal.write_report(result, tmp_path / "out").read_text("utf-8")
