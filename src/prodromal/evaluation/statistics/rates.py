"""Proportions and predictive values with 95% intervals, from repeated held-out predictions."""

import numpy as np

from prodromal.errors import InputError
from prodromal.evaluation.statistics.metrics import MIN_CLASS_SIZE
from prodromal.evaluation.statistics.uncertainty import compute_wilson_interval

#: A value, and its lower and upper limit.
type Estimate = tuple[float, float, float]

NO_ESTIMATE: Estimate = (np.nan, np.nan, np.nan)


def estimate_rate(matches: np.ndarray, eligible: np.ndarray, error_factor: float) -> Estimate:
    """Return the fraction of `eligible` that `matches`. Both are masks of (repeats, subjects).

    A subject counts once, however many repeats there are. `eligible` may be (subjects,).
    """
    numerators = (matches & eligible).mean(axis=0)
    denominators = np.broadcast_to(eligible, matches.shape).mean(axis=0)
    if (size := denominators.sum()) < MIN_CLASS_SIZE:
        return NO_ESTIMATE
    rate = float(numerators.sum() / size)
    error = float(np.linalg.norm(numerators - rate * denominators) / size)
    return rate, *compute_wilson_interval(rate, error_factor * error, size)


def estimate_predictive_value(true_rate: Estimate, false_rate: Estimate, prior: float) -> Estimate:
    """Return the probability that a result is right, by Bayes' rule at a fixed `prior`.

    The rates are those of that result in the class that it names, and in the other class. The
    limits of their ratio are those of MOVER-R (Donner and Zou 2012), which allows a rate of 0.
    """
    if not true_rate[0] + false_rate[0] > 0:
        return NO_ESTIMATE
    true_weights = prior * np.array([true_rate[0], _compute_lower_ratio(true_rate, false_rate), 1])
    false_weights = np.array([false_rate[0], 1, _compute_lower_ratio(false_rate, true_rate)])
    value, low, high = true_weights / (true_weights + (1 - prior) * false_weights)
    return value, low, high


def _compute_lower_ratio(numerator: Estimate, denominator: Estimate) -> float:
    (top, top_low, _), (bottom, _, bottom_high) = numerator, denominator
    product, constant = top * bottom, top_low * (2 * top - top_low)
    discriminant = product**2 - constant * bottom_high * (2 * bottom - bottom_high)
    return constant / (product + np.sqrt(max(discriminant, 0))) if constant > 0 else 0.0


def to_columns(name: str, estimate: Estimate) -> dict[str, float]:
    return dict(zip([name, f"{name}_low", f"{name}_high"], estimate, strict=True))


def validate_prevalence(prevalence: float | None) -> None:
    if prevalence is not None and not 0 < prevalence < 1:
        raise InputError(
            f"`prevalence` must be a fraction between 0 and 1, such as 0.1, not {prevalence:g}."
        )
