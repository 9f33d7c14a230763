"""Each numeric feature's moments in training, and how far new values lie from them.

The limits are in standard deviations, and were set on real proteome, MRI and test-score tables. A
value above the mean must exceed them on both the linear and the log scale, because a skewed
marker's true tail is extreme only on the first.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

#: Upper limits on the (linear, log) scale, and the lower limit on the log scale.
UNUSUAL_LIMITS = (6.0, 4.0, 6.0)
IMPLAUSIBLE_LIMITS = (10.0, 5.0, 8.0)

#: Zero has no logarithm. It is out of range where it lies this far below the mean.
_ZERO_LIMIT = 6.0
#: Zero is also out of range for a feature with at least this geometric mean, at most this log
#: standard deviation, and a mean that shows under about 3% of zeros in training.
_MIN_NONZERO_LEVEL, _MAX_NONZERO_LOG_DEVIATION, _MIN_NONZERO_FRACTION = 20.0, 0.55, 0.97
#: These are out of range at a smaller distance than other values, with either sign.
_MISSING_CODES, _MISSING_CODE_LIMIT = (88, 99, 888, 999, 8888, 9999, 99999), 5.0
#: A value below the geometric mean is out of range on the log scale only beyond this factor.
_MIN_LOWER_FACTOR = 4.0
#: A ceiling effect, as in the MMSE, or a single positive level makes the log scale too narrow.
_MIN_LOG_DEVIATION = 0.05
#: For a column's median: pairs of a factor and the log standard deviations that must go with it.
_UNIT_SHIFTS = ((8.0, 1.0), (2.5, 3.0))
_MEDIAN_DISTANCE_LIMIT = 4.0
_MEDIAN_STANDARD_ERRORS = 6.0
_MIN_ROW_COUNT = 3
_MIN_ROW_COUNT_FOR_DEVIATION = 10
_MIN_DEVIATION_RATIO = 1 / 8
_MAX_NEGATIVE_FRACTION = 0.25
#: Each field's key in `weights.safetensors`.
_STORED_KEYS = {
    "mean": "mean",
    "standard_deviation": "spread",
    "log_mean": "log_mean",
    "log_deviation": "log_spread",
}


@dataclass(frozen=True)
class FeatureStatistics:
    """Means and standard deviations, of shape (features,). Extremes would be one person's values.

    `log_mean` and `log_deviation` describe the positive values, and are NaN for a feature that was
    negative in training.
    """

    mean: np.ndarray
    standard_deviation: np.ndarray
    log_mean: np.ndarray
    log_deviation: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray) -> Self:
        is_signed = (values < 0).any(axis=0)
        log_moments = np.where(is_signed, np.nan, _compute_rounded_moments(_compute_log(values)))
        return cls(*_compute_rounded_moments(values), *log_moments)

    def get_state(self) -> dict[str, np.ndarray]:
        return {key: getattr(self, name) for name, key in _STORED_KEYS.items()}

    @classmethod
    def from_state(cls, arrays: dict[str, np.ndarray]) -> Self:
        return cls(**{name: arrays[key] for name, key in _STORED_KEYS.items()})

    def take(self, columns: slice | np.ndarray) -> Self:
        return type(self)(*(array[columns] for array in vars(self).values()))

    def find_outliers(
        self, values: np.ndarray, limits: tuple[float, float, float], limit_factor: float = 1.0
    ) -> np.ndarray:
        """Return the mask of the cells beyond `limits`. Rows are judged independently."""
        linear_limit, upper_log_limit, lower_log_limit = np.multiply(limits, limit_factor)
        distance, log_shift = self._compute_distance(values), _compute_log(values) - self.log_mean
        log_distance = log_shift / np.maximum(self.log_deviation, _MIN_LOG_DEVIATION)
        is_unsigned = ~np.isnan(self.log_mean)
        is_high = (distance > linear_limit) & ~(log_distance <= upper_log_limit)
        # Values in a much larger unit are all near zero, and distant only on the log scale.
        is_tiny = log_shift < -np.log(_MIN_LOWER_FACTOR) * limit_factor
        is_low = (distance < -linear_limit) | (is_tiny & (log_distance < -lower_log_limit))
        is_zero = (values <= 0) & ((distance < -_ZERO_LIMIT * limit_factor) | self._is_nonzero)
        # -1, -4 and -9 are missing codes. A small negative fraction can be a true lower tail.
        is_negative_code = (values < 0) & (values == np.round(values))
        is_code = np.isin(np.abs(values), _MISSING_CODES)
        is_code &= np.abs(distance) > _MISSING_CODE_LIMIT * limit_factor
        return is_high | is_low | is_code | (is_unsigned & (is_zero | is_negative_code))

    def find_rescaled_columns(self, values: np.ndarray, limit_factor: float = 1.0) -> np.ndarray:
        """Return the mask of the columns whose bulk is on another scale than in training."""
        counts, log_values = (~np.isnan(values)).sum(axis=0), _compute_log(values)
        positive_counts = (values > 0).sum(axis=0)
        log_shift = np.abs(_compute_median(log_values) - self.log_mean) / limit_factor
        log_deviation = np.maximum(self.log_deviation, _MIN_LOG_DEVIATION)
        is_rescaled = np.zeros(len(counts), bool)
        for factor, deviation_count in _UNIT_SHIFTS:
            limit = (deviation_count + _compute_margin(positive_counts)) * log_deviation
            is_rescaled |= log_shift > np.maximum(limit, np.log(factor))
        # A skewed or mostly zero feature has typical values that are far only on the linear scale.
        log_distance = np.abs(log_values - self.log_mean) / log_deviation
        distance = np.abs(self._compute_distance(values))
        distance = np.where(log_distance < distance, log_distance, distance)
        limit = (_MEDIAN_DISTANCE_LIMIT + _compute_margin(counts)) * limit_factor
        is_rescaled |= _compute_median(distance) > limit
        is_signed, negative_counts = np.isnan(self.log_mean), (values < 0).sum(axis=0)
        largest = np.fmax.reduce(np.abs(values), axis=0, initial=0)
        # The largest of n normal values is about 2.5 standard deviations from their mean.
        is_narrow = largest < 2.5 * _MIN_DEVIATION_RATIO * self.standard_deviation / limit_factor
        is_narrow &= positive_counts + negative_counts >= _MIN_ROW_COUNT_FOR_DEVIATION
        is_centred = negative_counts > np.maximum(_MAX_NEGATIVE_FRACTION * counts, _MIN_ROW_COUNT)
        return is_rescaled | np.where(is_signed, is_narrow, is_centred)

    @property
    def _is_nonzero(self) -> np.ndarray:
        """The mask of the features, such as concentrations, in which 0 means "not measured"."""
        positive_mean = np.exp(self.log_mean + self.log_deviation**2 / 2)
        return (
            (self.log_mean >= np.log(_MIN_NONZERO_LEVEL))
            & (self.log_deviation <= _MAX_NONZERO_LOG_DEVIATION)
            & (self.mean >= _MIN_NONZERO_FRACTION * positive_mean)
        )

    def _compute_distance(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            return (values - self.mean) / self.standard_deviation


def compute_limit_factor(feature_count: int) -> float:
    """Return the factor on all limits that allows for testing `feature_count` columns."""
    return 1 + max(0.0, float(np.log10(max(feature_count, 1) / 20))) * 0.8


def round_to_deviation(values: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Round `values` to two digits of `deviation`. Exact moments could reveal a person's value."""
    is_known = np.isfinite(deviation) & (deviation > 0)
    digits = 1 - np.floor(np.log10(np.where(is_known, deviation, 1))).astype(int)
    return np.where(is_known, np.vectorize(round, [float])(values, digits), values)


def compute_moments(values: np.ndarray) -> np.ndarray:
    """Return (2, columns): the mean and the standard deviation, NaN for an empty column."""
    is_known = ~np.isnan(values)
    counts = is_known.sum(axis=0)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = values.sum(axis=0, where=is_known) / counts
        variance = ((values - mean) ** 2).sum(axis=0, where=is_known) / counts
        return np.array([mean, np.sqrt(variance)])


def _compute_rounded_moments(values: np.ndarray) -> np.ndarray:
    moments = compute_moments(values)
    return round_to_deviation(moments, moments[1])


def _compute_log(values: np.ndarray) -> np.ndarray:
    return np.log(np.where(values > 0, values, np.nan))


def _compute_margin(counts: np.ndarray) -> np.ndarray:
    """Return the allowance for sampling error in the median of `counts` values."""
    margin = _MEDIAN_STANDARD_ERRORS / np.sqrt(np.maximum(counts, 1))
    return np.where(counts >= _MIN_ROW_COUNT, margin, np.inf)


def _compute_median(values: np.ndarray) -> np.ndarray:
    """Return each column's median without NaN, or NaN for an empty column."""
    if not len(values):
        return np.full(values.shape[1], np.nan)
    counts, ordered = (~np.isnan(values)).sum(axis=0), np.sort(values, axis=0)
    return np.take_along_axis(ordered, np.array([(counts - 1) // 2, counts // 2]), 0).mean(axis=0)
