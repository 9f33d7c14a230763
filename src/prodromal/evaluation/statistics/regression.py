"""Stratified logistic and Cox regressions of an outcome on each of many features.

All features of a batch are fitted at once. `values` is (features, subjects), NaN where missing.
A `design` is (features, terms, subjects), and its first term is the feature.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from prodromal.evaluation.statistics.delong import compute_two_sided_p

_MAX_STEP_COUNT, _TOLERANCE = 200, 1e-5
#: Keeps the information matrix invertible, and a covariate that separates the classes finite.
_NEGLIGIBLE_PENALTY = 1e-4
#: A larger log ratio indicates separation. The fit is then repeated with a normal prior.
_MAX_LOG_RATIO, _PRIOR_DEVIATION = 5.0, 2.5
#: A feature with a larger standard error is collinear with the covariates or the strata.
_MAX_STANDARD_ERROR = 20.0


class Stratum(Protocol):
    """The likelihood of subjects who share an intercept or a baseline hazard."""

    rows: np.ndarray

    def compute_derivatives(
        self, design: np.ndarray, scores: np.ndarray, is_known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient of the log-likelihood and the information matrix, by feature."""


class LogisticStratum:
    """The binomial likelihood, maximised over the stratum's intercept."""

    def __init__(self, rows: np.ndarray, positive: np.ndarray) -> None:
        self.rows, self._positive = rows, positive[rows]

    def compute_derivatives(
        self, design: np.ndarray, scores: np.ndarray, is_known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        counts, positives = is_known.sum(axis=1), (is_known & self._positive).sum(axis=1)
        has_both_classes = (positives > 0) & (positives < counts)
        mask = 1.0 * is_known * has_both_classes[:, np.newaxis]
        intercepts = np.log((positives + 0.5) / (counts - positives + 0.5))
        intercepts -= np.vecdot(scores, mask) / np.maximum(counts, 1)
        for step_count in range(1, _MAX_STEP_COUNT):
            risks = (1 + np.tanh((scores + intercepts[:, np.newaxis]) / 2)) / 2
            residuals, weights = mask * (self._positive - risks), mask * risks * (1 - risks)
            totals = weights.sum(axis=1) + 1e-12
            steps = residuals.sum(axis=1) / totals
            if np.abs(steps).max() < 1e-3:
                break
            limit = 2 / np.sqrt(step_count)  # a constant limit could oscillate
            intercepts += steps.clip(-limit, limit)
        # Centring eliminates the intercept, and to first order also its remaining error.
        means = np.matvec(design, weights) / totals[:, np.newaxis]
        centred = design - means[..., np.newaxis]
        return np.matvec(centred, residuals), centred * weights[:, np.newaxis] @ centred.mT


class CoxStratum:
    """The partial likelihood, with Efron's rule for the ties among the known subjects."""

    def __init__(self, rows: np.ndarray, times: np.ndarray, has_event: np.ndarray) -> None:
        # By decreasing time, with events last among ties, so that each risk set is a prefix.
        self.rows = rows[np.lexsort([has_event[rows], -times[rows]])]
        self._events = np.flatnonzero(has_event[self.rows])
        keys = -times[self.rows][self._events]
        self._first, self._last = (np.searchsorted(keys, keys, side) for side in ("left", "right"))

    def compute_derivatives(
        self, design: np.ndarray, scores: np.ndarray, is_known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        events, first, last = self._events, self._first, self._last
        is_counted = is_known[:, events]
        ranks = _accumulate(is_counted)
        fractions = (ranks[:, :-1] - ranks[:, first]) / (ranks[:, last] - ranks[:, first]).clip(1)
        starts, ends = events[first], events[last - 1] + 1
        hazards = is_known * np.exp(scores.clip(-200, 200))

        def sum_risk_sets(values: np.ndarray) -> np.ndarray:
            totals, removed = _accumulate(values), fractions[:, np.newaxis]
            return (1 - removed) * totals[..., ends] + removed * totals[..., starts]

        sums = sum_risk_sets(hazards[:, np.newaxis])[:, 0]
        increments = np.divide(1, sums, out=np.zeros_like(sums), where=is_counted)
        subjects, cumulative_hazards = np.arange(len(self.rows)), np.zeros_like(hazards)
        for limits, weights in ((ends, 1 - fractions), (starts, fractions)):
            totals = _accumulate((weights * increments)[:, ::-1])
            cumulative_hazards += totals[:, len(events) - limits.searchsorted(subjects, "right")]
        means = sum_risk_sets(design * hazards[:, np.newaxis]) * increments[:, np.newaxis]
        gradient = np.matvec(design[..., events], is_counted) - means.sum(axis=-1)
        weighted = design * (hazards * cumulative_hazards)[:, np.newaxis]
        return gradient, weighted @ design.mT - means @ means.mT


def _accumulate(values: np.ndarray) -> np.ndarray:
    return np.cumulative_sum(values, axis=-1, dtype=float, include_initial=True)


def fit_regressions(
    values: np.ndarray, covariates: np.ndarray, strata: Sequence[Stratum]
) -> np.ndarray:
    """Return (4, features): the log ratio, its standard error, the p-value, and 1 if penalised.

    `covariates` is (features, terms, subjects). All inputs must have about unit scale. The p-value
    is Wald's. Under separation that test loses its power, and the score test replaces it.
    """
    is_known = ~np.isnan(values)
    design = np.concatenate([np.where(is_known, values, 0)[:, np.newaxis], covariates], axis=1)
    penalties = np.full(design.shape[1], _NEGLIGIBLE_PENALTY)
    coefficients, errors = _maximise(design, is_known, strata, penalties, _MAX_LOG_RATIO)
    ratios, is_separated = coefficients[:, 0], np.isnan(errors)
    z_scores = ratios / errors
    if is_separated.any():
        inputs = design[is_separated], is_known[is_separated], strata
        prior = np.full_like(penalties, _PRIOR_DEVIATION**-2)
        coefficients, errors[is_separated] = _maximise(*inputs, prior)
        ratios[is_separated] = coefficients[:, 0]
        null_coefficients, _ = _maximise(*inputs, np.r_[1e12, prior[1:]])
        steps, null_errors = _compute_newton_steps(
            *inputs, np.r_[_NEGLIGIBLE_PENALTY, prior[1:]], null_coefficients
        )
        z_scores[is_separated] = steps[:, 0] / null_errors
    results = np.array([ratios, errors, compute_two_sided_p(z_scores, np.ones(len(z_scores)))])
    return np.r_[np.where(errors < _MAX_STANDARD_ERROR, results, np.nan), [is_separated]]


def _maximise(
    design: np.ndarray,
    is_known: np.ndarray,
    strata: Sequence[Stratum],
    penalties: np.ndarray,
    max_log_ratio: float = np.inf,
) -> tuple[np.ndarray, np.ndarray]:
    """Return all coefficients, and the first one's standard error. That is NaN on divergence."""
    coefficients, errors = np.zeros(design.shape[:2]), np.full(len(design), np.nan)
    active = np.arange(len(design))
    for step_count in range(1, _MAX_STEP_COUNT + 1):
        steps, step_errors = _compute_newton_steps(
            design[active], is_known[active], strata, penalties, coefficients[active]
        )
        sizes = np.abs(steps).max(axis=1)
        coefficients[active] += steps / np.maximum(sizes * step_count**0.25, 1)[:, np.newaxis]
        has_converged = sizes < _TOLERANCE
        errors[active[has_converged]] = step_errors[has_converged]
        active = active[~has_converged & (np.abs(coefficients[active, 0]) <= max_log_ratio)]
        if not len(active):
            break
    return coefficients, errors


def _compute_newton_steps(
    design: np.ndarray,
    is_known: np.ndarray,
    strata: Sequence[Stratum],
    penalties: np.ndarray,
    coefficients: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the steps from `coefficients`, and the standard error of the first term there."""
    gradient, information = -penalties * coefficients, np.diag(penalties)
    for stratum in strata:
        part = design.take(stratum.rows, axis=-1)
        stratum_gradient, stratum_information = stratum.compute_derivatives(
            part, np.vecmat(coefficients, part), is_known.take(stratum.rows, axis=-1)
        )
        gradient, information = gradient + stratum_gradient, information + stratum_information
    covariance = np.linalg.inv(information)
    return np.matvec(covariance, gradient), np.sqrt(covariance[:, 0, 0])


def compute_q_values(p_values: np.ndarray) -> np.ndarray:
    """Return Benjamini and Hochberg's false discovery rates. NaN does not count as a test."""
    test_count = np.count_nonzero(~np.isnan(p_values))
    order, q_values = np.argsort(p_values)[:test_count][::-1], np.full(len(p_values), np.nan)
    ranks = np.arange(test_count, 0, -1)
    q_values[order] = np.minimum.accumulate(p_values[order] * test_count / ranks)
    return q_values
