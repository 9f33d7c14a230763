"""Detect that a test cohort consists mostly of a model's training people, without IDs or rows.

In an independent sample, each stored mean and standard deviation differs from the sample's by about
its standard error. In a sample that shares most people with training, the differences are far
smaller. The test is the lower tail of their sum of squares, whose null distribution is a weighted
sum of chi-squares. The weights come from the sample, so correlated features count only once.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from prodromal.methods.feature_statistics import FeatureStatistics, compute_moments
from prodromal.methods.training_record import ClassProfile

#: Levels for the bound on the p-value, which is about ten times the p-value itself.
_SIGNIFICANCE_LEVEL, _SUPPORTING_LEVEL = 2e-3, 0.1
#: The largest mean squared difference, as a fraction of its expectation, that counts as overlap.
_MAX_VARIANCE_RATIO = 0.7
#: In standard errors. It limits the effect of a column that was corrected since training.
_MAX_SCORE = 3.0
#: The root mean square of the rounding error in stored moments, in standard deviations.
_ROUNDING_ERROR = 0.02
#: The means that z-scores, ranks, ratios to the mean, T-scores and IQ scores have in any cohort.
_STANDARD_MEANS, _STANDARD_MEAN_TOLERANCE = np.array([0, 0.5, 1, 10, 50, 100]), 0.05
_MAX_FEATURE_COUNT, _MAX_ROW_COUNT, _MIN_VALUE_COUNT = 300, 5000, 5


@dataclass(frozen=True)
class _Differences:
    """Statistics of a sample less those of training, and the sample's evidence on their errors."""

    values: np.ndarray
    #: (people, statistics), scaled so that its Gram matrix is the null covariance of `values`.
    influences: np.ndarray

    @classmethod
    def from_group(cls, values: np.ndarray, stored_moments: np.ndarray, stored_count: int) -> Self:
        """Compare the columns' means, then their log standard deviations, with those stored."""
        mean, deviation = compute_moments(values)
        counts = (~np.isnan(values)).sum(axis=0)
        deviation = np.where((counts >= _MIN_VALUE_COUNT) & (deviation > 0), deviation, np.nan)
        scores, scale = (
            (values - mean) / deviation,
            np.sqrt(1 + len(values) / stored_count) / counts,
        )
        sample_deviation = deviation * np.sqrt(counts / (counts - 1))
        return cls(
            np.r_[
                (mean - stored_moments[0]) / deviation, np.log(sample_deviation / stored_moments[1])
            ],
            np.nan_to_num(np.c_[scores * scale, (scores**2 - 1) / 2 * scale]),
        )

    def take(self, mask: np.ndarray) -> Self:
        return type(self)(self.values[mask], self.influences[:, mask])

    def shows_overlap(self, significance_level: float = _SIGNIFICANCE_LEVEL) -> bool:
        """Return whether `values` are too small for an independent sample."""
        finite = self.take(np.isfinite(self.values) & self.influences.any(axis=0))
        if not len(finite.values):
            return False
        errors = np.hypot(np.linalg.norm(finite.influences, axis=0), _ROUNDING_ERROR)
        scores = np.clip(finite.values / errors, -_MAX_SCORE, _MAX_SCORE)
        _, singular_values, axes = np.linalg.svd(finite.influences / errors, full_matrices=False)
        # Shrink the dominant components, or one factor common to all features would decide alone.
        variances, rounding_variance = singular_values**2, np.mean((_ROUNDING_ERROR / errors) ** 2)
        weights = np.minimum(variances, max(2 * np.median(variances), 10 * rounding_variance))
        total = scores @ scores - (axes @ scores) ** 2 @ np.nan_to_num(1 - weights / variances)
        # Chernoff's bound holds for every t > 0.
        t = np.geomspace(1e-3, 1e3, 100)
        log_bounds = t * total - np.log1p(2 * np.outer(t, weights)).sum(axis=1) / 2
        is_significant = log_bounds.min() < np.log(significance_level)
        return bool(is_significant and total < _MAX_VARIANCE_RATIO * weights.sum())


@np.errstate(all="ignore")
def matches_class_profile(
    features: pd.DataFrame,
    positive: np.ndarray,
    profile: ClassProfile,
    class_sizes: tuple[int, int],
) -> bool:
    """Return whether the two classes lie closer to the stored `profile` than sampling allows."""
    names = [name for name in profile.moments if name in features and features[name].count()]
    names = names[:: 1 + len(names) // _MAX_FEATURE_COUNT]
    if not names or len(features) > _MAX_ROW_COUNT:
        return False
    values = features[names].to_numpy(float)
    stored = np.array([profile.moments[name] for name in names]).T  # two means, two deviations
    first, second = (
        _Differences.from_group(values[mask], stored[index::2], class_sizes[index])
        for index, mask in enumerate([positive, ~positive])
    )
    contrasts = _compute_contrasts(values, positive, stored, first, second)
    stored_mean = np.average(stored[:2], axis=0, weights=class_sizes)
    is_raw = np.tile(~_is_standardised(values, stored_mean), 4)
    zeros = np.zeros_like(first.influences), np.zeros_like(second.influences)
    moments = _Differences(
        np.r_[first.values, second.values],
        np.block([[first.influences, zeros[0]], [zeros[1], second.influences]]),
    ).take(is_raw)
    # The moments have twice the degrees of freedom, but harmonisation can also make them agree.
    return contrasts.shows_overlap() or (
        contrasts.shows_overlap(_SUPPORTING_LEVEL) and moments.shows_overlap()
    )


@np.errstate(all="ignore")
def matches_feature_statistics(
    values: np.ndarray, statistics: FeatureStatistics, training_count: int
) -> bool:
    """As `matches_class_profile`, for a model that stores only the moments of all its people."""
    columns = slice(None, None, 1 + values.shape[1] // _MAX_FEATURE_COUNT)
    values, statistics = values[:, columns], statistics.take(columns)
    if len(values) > _MAX_ROW_COUNT:
        return False
    deviation = statistics.standard_deviation * np.sqrt(training_count / (training_count - 1))
    differences = _Differences.from_group(
        values, np.array([statistics.mean, deviation]), training_count
    )
    return differences.take(np.tile(~_is_standardised(values, statistics.mean), 2)).shows_overlap()


def _compute_contrasts(
    values: np.ndarray,
    positive: np.ndarray,
    stored: np.ndarray,
    first: _Differences,
    second: _Differences,
) -> _Differences:
    """Compare each effect size and ratio of deviations, which no rescaling of a column changes."""
    feature_count = values.shape[1]
    sample = np.array([compute_moments(values[mask]) for mask in (positive, ~positive)])
    sizes = np.array([(~np.isnan(values[mask])).sum(axis=0) for mask in (positive, ~positive)])
    deviations = sample[:, 1] * np.sqrt(sizes / (sizes - 1))
    effect = (sample[0, 0] - sample[1, 0]) / deviations.mean(axis=0)
    stored_effect = (stored[0] - stored[1]) / stored[2:].mean(axis=0)
    scales = np.c_[
        np.nan_to_num(sample[:, 1] / deviations.mean(axis=0)), np.ones((2, feature_count))
    ]
    return _Differences(
        np.r_[effect - stored_effect, (first.values - second.values)[feature_count:]],
        np.r_[first.influences * scales[0], -second.influences * scales[1]],
    )


def _is_standardised(values: np.ndarray, stored_mean: np.ndarray) -> np.ndarray:
    """Return the mask of the columns that both cohorts may have centred on the same constant."""
    mean, deviation = compute_moments(values)
    offsets = np.abs(np.array([mean, stored_mean])[..., np.newaxis] - _STANDARD_MEANS)
    return offsets.max(axis=0).min(axis=1) < _STANDARD_MEAN_TOLERANCE * deviation
