"""The fit and the measures over time, against scikit-survival."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored, cumulative_dynamic_auc
from sksurv.nonparametric import cumulative_incidence_competing_risks, kaplan_meier_estimator
from sksurv.util import Surv

from prodromal.cohort.incidence import EventTimes
from prodromal.evaluation.statistics.concordance import (
    count_auc_pairs,
    count_c_index_pairs,
    estimate_concordance,
)
from prodromal.methods.survival.competing_risks import fit_hazard
from prodromal.methods.survival.cox import RiskSets, solve_cox


def draw_subjects(seed, subject_count=200, features=4):
    """Return features, and the times of conversion, death and dropout."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(subject_count, features))
    onset, death = rng.exponential([[50], [90]] * np.exp([[-1], [-0.5]] * values[:, :2].T))
    return values, onset, death, rng.uniform(0, 120, subject_count)


def observe_first_event(onset, death, dropout):
    times = np.array([dropout, onset, death])
    return times.min(axis=0), times.argmin(axis=0)


def compute_case_and_control_weights(months, events, horizon):
    outcomes = EventTimes(months, months, events).estimate_outcomes(horizon)
    return outcomes.weights * [outcomes.observed, 1 - outcomes.observed]


@pytest.fixture(params=["simulated", "visits", "wide", "paquid", "paquid_longitudinal"])
def data(request):
    """z-scored features, months and events."""
    if request.param.startswith("paquid"):
        tables = request.getfixturevalue("real_data") / "tables"
        if request.param == "paquid":
            table = pd.read_csv(tables / "paquid_competing_risks.csv")
            values, years, events = table[["DSST", "MMSE"]], table["time"], table["status"]
        else:
            table = pd.read_csv(tables / "paquid_longitudinal.csv").drop_duplicates("ID")
            table = table.query("agedem > age").dropna()
            values = table[["MMSE", "BVRT", "IST", "age", "CEP", "male"]]
            years, events = table["agedem"] - table["age"], table["dem"]
        values = (values - values.mean()) / values.std()
        return values.to_numpy(), 12 * years.to_numpy(), events.to_numpy()
    values, *times = draw_subjects(0, *((40, 60) if request.param == "wide" else ()))
    months, events = observe_first_event(*times)
    return values, np.ceil(months / 6) * 6 if request.param == "visits" else months, events


def test_the_weights_are_scikit_survivals(data):
    values, months, events = data
    outcome, count = Surv.from_arrays(events == 1, months), values.shape[1]
    expected = CoxPHSurvivalAnalysis(alpha=2.0, ties="efron", tol=1e-12).fit(values, outcome)
    actual = solve_cox(values, RiskSets(months, events == 1), np.full(count, 2.0), np.zeros(count))
    np.testing.assert_allclose(actual, expected.coef_, atol=1e-6)


def test_the_searched_fit_and_its_baseline_are_scikit_survivals_at_the_chosen_strength(data):
    values, months, events = data
    months = months + np.linspace(0, 1e-4, len(months))  # its baseline treats ties otherwise
    actual = fit_hazard(values, months, events == 1)
    expected = CoxPHSurvivalAnalysis(alpha=actual.hyperparameters.strength, tol=1e-12)
    expected.fit(values, Surv.from_arrays(events == 1, months))
    np.testing.assert_allclose(actual.weights, expected.coef_, atol=1e-6)
    grid = np.quantile(months, [0.2, 0.5, 0.8])
    increments = RiskSets(months, events == 1).compute_baseline_increments(values @ actual.weights)
    baseline = [increments[months <= month].sum() for month in grid]
    np.testing.assert_allclose(baseline, expected.cum_baseline_hazard_(grid), rtol=1e-5)


def test_the_c_index_is_scikit_survivals(data):
    values, months, events = data
    risks = values[:, :2].T.round(1)
    actual, *_ = estimate_concordance(
        count_c_index_pairs(risks, months, events),
        min_class_size=9,
        standard_error_factor=1,
    )
    expected = [concordance_index_censored(events == 1, months, risk)[0] for risk in risks]
    assert actual == pytest.approx(np.mean(expected))


def test_the_auc_over_time_is_scikit_survivals_without_competing_events(data):
    values, months, events = data
    months, events = months + np.linspace(0, 1e-4, len(months)), 1 * (events == 1)
    outcome, horizon = Surv.from_arrays(events == 1, months), np.median(months) + 0.01
    (expected,), _ = cumulative_dynamic_auc(outcome, outcome, values[:, 0], [horizon])
    weights = compute_case_and_control_weights(months, events, horizon)
    actual, *_ = estimate_concordance(
        count_auc_pairs(values.T[:1], *weights), min_class_size=9, standard_error_factor=1
    )
    assert actual == pytest.approx(expected)


def test_the_incidence_is_scikit_survivals(data):
    _, months, events = data
    if (events == 2).any():
        times, (_, expected, _) = cumulative_incidence_competing_risks(events, months)
    else:
        times, free = kaplan_meier_estimator(events == 1, months)
        expected = 1 - free
    event_times = EventTimes(months, months, events)
    incidences = [event_times.estimate_outcomes(month).incidence for month in times]
    np.testing.assert_allclose(incidences, expected, atol=1e-12)
    cases, controls = compute_case_and_control_weights(months, events, times[len(times) // 2])
    assert (cases.mean(), (cases + controls).mean()) == pytest.approx(
        (expected[len(times) // 2], 1)
    )


def test_with_deaths_and_dropouts_the_auc_and_its_interval_find_the_value_without_dropouts():
    values, onset, death, _ = draw_subjects(0, 100_000)
    truth, estimates = roc_auc_score((onset <= 36) & (onset < death), values[:, 0]), []
    for seed in range(1, 301):
        values, *times = draw_subjects(seed)
        weights = compute_case_and_control_weights(*observe_first_event(*times), 36)
        estimates.append(
            estimate_concordance(
                count_auc_pairs(values.T[:1], *weights), np.count_nonzero(weights[0]), 1
            )
        )
    auc, low, high = np.transpose(estimates)
    assert auc.mean() == pytest.approx(truth, abs=0.005)
    assert 0.92 < np.mean((low < truth) & (truth < high)) < 0.98


def test_the_c_indexs_interval_has_the_width_of_its_variation_between_cohorts():
    estimates = []
    for seed in range(200):
        values, *times = draw_subjects(seed)
        months, events = observe_first_event(*times)
        pair_counts = count_c_index_pairs(values.T[:1], months, events)
        estimates.append(estimate_concordance(pair_counts, (events == 1).sum(), 1))
    c_index, low, high = np.transpose(estimates)
    assert np.mean(high - low) == pytest.approx(2 * 1.96 * c_index.std(), rel=0.15)


@given(st.integers(0, 10_000))
def test_the_loss_is_invariant_to_row_order_and_to_a_shift_of_all_scores(seed):
    rng = np.random.default_rng(seed)
    months, event, scores = rng.integers(0, 5, 20), rng.random(20) < 0.5, rng.normal(size=20)
    order = rng.permutation(20)
    shuffled = RiskSets(months[order], event[order]).compute_loss(scores[order] + 900)
    assert shuffled == pytest.approx(RiskSets(months, event).compute_loss(scores))
