"""A fitted linear method, in the features' original units.

`predict` imports this module, so it imports only NumPy. The fitting is in `base.py`.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from prodromal.methods.tabular.feature_distribution import FeatureDistribution
from prodromal.methods.tabular.training_set import find_measured_modalities


@dataclass(frozen=True)
class LinearCoefficients:
    """score = Σ weight × (value − centre) + intercept. `distribution` imputes a missing value.

    Formats 1 to 3 have no `distribution`. There a missing value contributes zero, and each pattern
    of measured modalities can have its own row of weights and intercept. Pattern 0 has all
    modalities.
    """

    centre: np.ndarray
    #: Shapes (patterns, features) and (patterns,).
    weights: np.ndarray
    intercepts: np.ndarray
    #: Mask (patterns, modalities), and each feature's modality index.
    patterns: np.ndarray
    modality: np.ndarray
    #: Each feature's `value − centre` is clipped to ± this limit.
    clip_limits: np.ndarray
    #: The standard error of each weight, or NaN if unknown.
    standard_errors: np.ndarray
    #: The distribution of the clipped `value − centre` among the target subjects.
    distribution: FeatureDistribution | None = None

    @classmethod
    def from_weights(cls, centre: np.ndarray, weights: np.ndarray, intercept: float) -> Self:
        """Build coefficients with one pattern, no clipping and unknown standard errors."""
        return cls(
            centre,
            weights[np.newaxis],
            np.array([intercept]),
            np.ones((1, 1), bool),
            np.zeros(len(centre), int),
            np.full(len(centre), np.inf),
            np.full(len(centre), np.nan),
        )

    def take(self, mask: np.ndarray) -> Self:
        """Keep the features of `mask`. There must be one pattern only."""
        modalities, modality = np.unique(self.modality[mask], return_inverse=True)
        return replace(
            self,
            centre=self.centre[mask],
            weights=self.weights[:, mask],
            patterns=self.patterns[:, modalities],
            modality=modality,
            clip_limits=self.clip_limits[mask],
            standard_errors=self.standard_errors[mask],
            distribution=self.distribution and self.distribution.take(mask),
        )

    def compute_terms(self, features: np.ndarray) -> np.ndarray:
        """Return each value's contribution to its row's score, as (subjects, features)."""
        return self._compute_terms(features, self._assign_patterns(features))

    def compute_scores(self, features: np.ndarray) -> np.ndarray:
        indices = self._assign_patterns(features)
        # Sum row by row: the rounding of a matrix product would depend on the other rows.
        return self._compute_terms(features, indices).sum(axis=1) + self.intercepts[indices]

    def compute_standard_errors(self, features: np.ndarray) -> np.ndarray:
        terms = self._impute_offsets(features) * self.standard_errors
        return np.sqrt((terms**2).sum(axis=1))

    def compute_missing_covariances(self, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return (subjects, sums, sums): the covariance that missing values leave in each sum.

        `weights` has one row for each sum. The result is zero without a `distribution`.
        """
        if self.distribution is None:
            return np.zeros((len(features), len(weights), len(weights)))
        return self.distribution.compute_covariances(self.compute_offsets(features), weights)

    def get_unmodelled_weights(self, features: np.ndarray) -> np.ndarray:
        """Return (subjects, features): the weights of the missing values that count as zero."""
        weights = self.weights[self._assign_patterns(features)]
        return weights * (np.isnan(features) & (self.distribution is None))

    def compute_offsets(self, features: np.ndarray) -> np.ndarray:
        """Return the clipped `value − centre`, with NaN for a missing value."""
        offsets = np.subtract(features, self.centre, order="C")
        return np.clip(offsets, -self.clip_limits, self.clip_limits, out=offsets)

    def _compute_terms(self, features: np.ndarray, pattern_indices: np.ndarray) -> np.ndarray:
        terms = self._impute_offsets(features)
        terms *= self.weights[pattern_indices] if len(self.weights) > 1 else self.weights
        return terms

    def _impute_offsets(self, features: np.ndarray) -> np.ndarray:
        offsets = self.compute_offsets(features)
        if self.distribution and np.isnan(offsets).any():
            return self.distribution.impute(offsets)
        offsets[np.isnan(offsets)] = 0
        return offsets

    def _assign_patterns(self, features: np.ndarray) -> np.ndarray:
        """Return the index of each subject's largest available pattern, or 0 if there is none."""
        has_modality = find_measured_modalities(np.isnan(features), self.modality)
        is_available = ~(~has_modality @ self.patterns.T)
        return np.argmax(is_available * self.patterns.sum(axis=1), axis=1)
