"""A log transform for each skewed feature, learned from training rows. Imports only NumPy."""

from typing import NamedTuple

import numpy as np

from prodromal.cohort.features import MIN_SUBJECT_COUNT
from prodromal.methods.feature_statistics import compute_moments, round_to_deviation

#: Scores and counts with fewer distinct values are never transformed.
_MIN_DISTINCT_COUNT = 10
#: The L-skewness of a log-normal feature with a log standard deviation of 0.2.
_MIN_SKEWNESS = 0.1
#: The standard error of the L-skewness of n normal values is about this, divided by √n.
_SKEWNESS_ERROR = 0.44
_MAX_QUANTILE_COUNT = 200
#: A feature stays linear if its transform lowers the labels' log-likelihood by more than this.
_MAX_LIKELIHOOD_LOSS = 3.0
_ITERATION_COUNT = 8


class LogTransform(NamedTuple):
    """x ↦ gain × sign(x − origin) × ln(1 + |x − origin| / scale), increasing for all real x.

    It is a shifted logarithm along the long tail, mirrored beyond `origin` at the short tail.
    `gain` preserves the standard deviation. `model.json` stores the fields in this order.
    """

    origin: float
    scale: float
    gain: float

    def format_expression(self, name: str) -> str:
        offset = f"{name} {'−' if self.origin >= 0 else '+'} {abs(self.origin):.12g}"
        return f"{self.gain:.12g} × sign({offset}) × ln(1 + |{offset}| / {self.scale:.12g})"


def apply_log_transforms(values: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Transform each column of `values` by its row of `parameters`: origin, scale and gain."""
    origin, scale, gain = parameters.T
    offsets = values - origin
    return gain * np.copysign(np.log1p(np.abs(offsets) / scale), offsets)


def fit_log_transforms(values: np.ndarray, labels: np.ndarray) -> dict[int, LogTransform]:
    """Return, by column index, the transform that makes each clearly skewed column symmetric.

    `labels` are ±1, or 0 if unknown. They only veto a transform, where the log-odds are linear in
    the raw values.
    """
    counts, ordered = (~np.isnan(values)).sum(axis=0), np.sort(values, axis=0)
    quantile_count = min(len(values), _MAX_QUANTILE_COUNT)
    levels = (np.arange(quantile_count)[:, np.newaxis] + 0.5) / quantile_count
    quantiles = np.take_along_axis(ordered, (levels * counts).astype(int), axis=0)
    skewness = _compute_l_skewness(quantiles)
    is_skewed = np.abs(skewness) > _MIN_SKEWNESS
    is_skewed &= np.abs(skewness) * np.sqrt(counts) > 3 * _SKEWNESS_ERROR
    is_skewed &= (np.diff(quantiles, axis=0) > 0).sum(axis=0) + 1 >= _MIN_DISTINCT_COUNT
    if not len(columns := np.flatnonzero(is_skewed)):
        return {}
    raw, signs = values[:, columns], np.sign(skewness[columns])
    origin, scale = _fit_origin_and_scale(
        np.sort(quantiles[:, columns] * signs, axis=0), counts[columns]
    )
    parameters = np.c_[origin * signs, scale, np.ones(len(columns))]
    transformed = apply_log_transforms(raw, parameters)
    gain = np.nanstd(raw, axis=0) / np.nanstd(transformed, axis=0)
    parameters[:, 2] = round_to_deviation(gain, gain)
    known = labels != 0
    accepted = ~_find_linear_columns(raw[known], transformed[known], labels[known])
    transforms = map(LogTransform._make, parameters[accepted].tolist())
    return dict(zip(columns[accepted].tolist(), transforms, strict=True))


def _compute_l_skewness(quantiles: np.ndarray) -> np.ndarray:
    """Return the L-skewness (Hosking 1990) of each sorted column."""
    positions = np.linspace(-1, 1, len(quantiles))
    weights = 1.5 * (positions**2 - np.mean(positions**2))
    centred = quantiles - quantiles[len(quantiles) // 2]
    return weights @ centred / np.maximum(positions @ centred, np.finfo(float).tiny)


def _fit_origin_and_scale(quantiles: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Bisect for the scale that zeroes the L-skewness of each sorted, right-skewed column.

    The origin is the mean of the lowest values, and the scale is at least the mean offset of the
    next ones. Each describes `MIN_SUBJECT_COUNT` subjects or more, and is rounded.
    """
    tail_sizes = np.ceil(MIN_SUBJECT_COUNT * np.maximum(len(quantiles) / counts, 1))
    origin = quantiles.mean(axis=0, where=np.arange(len(quantiles))[:, np.newaxis] < tail_sizes)
    offsets = np.maximum(quantiles - origin, 0)
    is_above = quantiles > quantiles[tail_sizes.astype(int) - 1, np.arange(len(counts))]
    low = np.mean(offsets, axis=0, where=is_above & (is_above.cumsum(axis=0) <= tail_sizes))
    high = np.maximum(10 * offsets.mean(axis=0), low)
    for _ in range(_ITERATION_COUNT):
        scale = np.sqrt(low * high)
        is_right_skewed = _compute_l_skewness(np.log1p(offsets / scale)) > 0
        low, high = np.where(is_right_skewed, [low, scale], [scale, high])
    return round_to_deviation(origin, scale), round_to_deviation(scale, scale)


def _find_linear_columns(
    raw: np.ndarray, transformed: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return the mask of the columns whose `raw` values fit the `labels` clearly better."""
    if len(labels) < 2 * MIN_SUBJECT_COUNT:
        return np.zeros(raw.shape[1], bool)
    # For speed, a score test first excludes the columns that are unrelated to the labels.
    scores = (labels - labels.mean()) @ _compute_z_scores(raw)
    mask = scores**2 > _MAX_LIKELIHOOD_LOSS * labels.var() * (~np.isnan(raw)).sum(axis=0)
    linear, log = (_compute_log_likelihoods(v[:, mask], labels) for v in (raw, transformed))
    mask[mask] = linear - log > _MAX_LIKELIHOOD_LOSS
    return mask


def _compute_z_scores(values: np.ndarray) -> np.ndarray:
    """Missing values and constant columns become zero."""
    mean, deviation = compute_moments(values)
    return np.nan_to_num((values - mean) / np.where(deviation > 0, deviation, np.inf))


def _compute_log_likelihoods(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the maximum log-likelihood of a logistic regression on each column alone."""
    z_scores, observed = _compute_z_scores(values), ~np.isnan(values)
    labels, log_odds = labels[:, np.newaxis], np.zeros(values.shape)
    for _ in range(_ITERATION_COUNT):
        fitted = np.tanh(log_odds / 2)
        residuals, weights = observed * (labels - fitted) / 2, observed * (1 - fitted**2) / 4
        total = weights.sum(axis=0) + 1e-6
        centred = z_scores - (weights * z_scores).sum(axis=0) / total
        slope = (residuals * centred).sum(axis=0) / ((weights * centred**2).sum(axis=0) + 1e-6)
        log_odds += residuals.sum(axis=0) / total + slope * centred
    return -np.logaddexp(0, -labels * log_odds).sum(axis=0, where=observed)
