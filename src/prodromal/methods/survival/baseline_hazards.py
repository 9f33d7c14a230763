"""Estimate a cause's cumulative baseline hazard, or update it on another cohort.

Missing values leave each log hazard normally distributed. Ignoring that variance here would count
it twice, since `CoxPredictor` integrates over it.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from prodromal.cohort.incidence import EventTimes
from prodromal.methods.base import MIN_EVENTS_PER_PARAMETER
from prodromal.methods.survival.cox import RiskSets

_ITERATION_COUNT, _NODE_COUNT = 8, 15


def get_normal_quadrature(node_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gauss-Hermite nodes and weights of a standard normal variable."""
    nodes, weights = hermegauss(node_count)
    return nodes, weights / weights.sum()


def estimate_baseline_hazard(
    times: EventTimes,
    cause: int,
    log_hazards: np.ndarray,
    variances: np.ndarray,
    months: np.ndarray,
) -> np.ndarray:
    """Return the cumulative baseline hazard of `cause` at `months`."""
    risk_sets = RiskSets(times.midpoints, times.events == cause)
    fractions = _compute_elapsed_fractions(times, months)

    def estimate_hazard(scores: np.ndarray) -> np.ndarray:
        return fractions @ risk_sets.compute_baseline_increments(scores)

    return _iterate_frailties(estimate_hazard, times, cause, log_hazards, variances, months)


def update_baseline_hazard(
    times: EventTimes,
    cause: int,
    log_hazards: np.ndarray,
    variances: np.ndarray,
    months: np.ndarray,
    baseline: np.ndarray,
) -> np.ndarray:
    """Multiply `baseline` by observed over expected events, in periods that have enough events.

    It is unchanged if too few events are both observed and expected.
    """
    observed = np.diff(_compute_elapsed_fractions(times, months) @ (times.events == cause))
    widths, increments = np.diff(months), np.diff(baseline)
    exposure = np.clip((times.midpoints[:, np.newaxis] - months[:-1]) / widths, 0, 1).T
    if max(observed.sum(), increments @ exposure @ np.exp(log_hazards)) < MIN_EVENTS_PER_PARAMETER:
        return baseline
    # A period without events in training must be able to take this cohort's.
    increments = increments + 1e-6 * widths
    period_count = max(observed.sum() // MIN_EVENTS_PER_PARAMETER - 1, 1)  # one is for the slope
    event_fractions = (observed.cumsum() - observed) / max(observed.sum(), 1)
    periods = np.minimum(event_fractions * period_count, period_count - 1).astype(int)

    def estimate_hazard(scores: np.ndarray) -> np.ndarray:
        expected = np.bincount(periods, increments * (exposure @ np.exp(scores)))
        ratios = np.ones(len(expected))
        np.divide(np.bincount(periods, observed), expected, out=ratios, where=expected > 0)
        return np.r_[0, np.cumsum(increments * ratios[periods])]

    return _iterate_frailties(estimate_hazard, times, cause, log_hazards, variances, months)


def _compute_elapsed_fractions(times: EventTimes, months: np.ndarray) -> np.ndarray:
    """Return (months, people). An event at month 0 belongs to the first step."""
    return np.array([times.compute_elapsed_fractions(month) * (month > 0) for month in months])


def _iterate_frailties(
    estimate_hazard: Callable[[np.ndarray], np.ndarray],
    times: EventTimes,
    cause: int,
    log_hazards: np.ndarray,
    variances: np.ndarray,
    months: np.ndarray,
) -> np.ndarray:
    """Alternate `estimate_hazard` with each person's mean hazard ratio given their follow-up."""
    baseline = estimate_hazard(log_hazards)
    nodes, weights = get_normal_quadrature(_NODE_COUNT)
    scores = log_hazards[:, np.newaxis] + np.outer(np.sqrt(variances), nodes)
    has_event = (times.events == cause) & (times.midpoints <= months[-1])
    for _ in range(_ITERATION_COUNT * bool(variances.any())):
        cumulative = np.interp(times.midpoints, months, baseline)[:, np.newaxis]
        log_likelihoods = has_event[:, np.newaxis] * scores - cumulative * np.exp(scores)
        posterior = weights * np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
        baseline = estimate_hazard(np.log(np.average(np.exp(scores), axis=1, weights=posterior)))
    return baseline
