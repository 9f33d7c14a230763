"""Predictors that read table features."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.eligibility import FEATURE_INPUTS, RequiredInputs
from prodromal.cohort.sites import get_sites
from prodromal.methods.base import Arrays, Metadata, Predictor, validate_cpu_options
from prodromal.methods.encoding import FeatureEncoder, split_into_blocks
from prodromal.methods.feature_statistics import FeatureStatistics
from prodromal.methods.tabular.feature_distribution import FeatureDistribution
from prodromal.methods.tabular.harmonisation import Harmonisation
from prodromal.methods.tabular.linear_predictor import LinearCoefficients

#: Each array field's key in `weights.safetensors`.
_COEFFICIENT_KEYS = {
    "centre": "centre",
    "weights": "weights",
    "intercepts": "intercepts",
    "patterns": "patterns",
    "modality": "modality",
    "clip_limits": "reach",
    "standard_errors": "errors",
}
_DISTRIBUTION_KEYS = {
    "mean": "factor_mean",
    "loadings": "factor_loadings",
    "noise_variances": "noise_variances",
}
_HARMONISATION_KEYS = {
    "shift": "shift",
    "scale": "scale",
    "centre": "usual",
    "covariates": "covariates",
    "effects": "effects",
}
#: A new cohort gets a new covariance if this many people have each column.
_MIN_REFIT_COUNT = 200
#: The same for a model that has no distribution yet.
_MIN_FIT_COUNT = 20
#: The largest standard deviation that an indicator column can have.
_INDICATOR_STANDARD_DEVIATION = 0.5


class TablePredictor(Predictor):
    @property
    def required_inputs(self) -> RequiredInputs:
        return FEATURE_INPUTS

    def compute_fingerprint(self, cohort: Cohort) -> bytes:
        values = np.nan_to_num(self.encoder.encode(cohort).astype("float32"))
        return np.sort(values, axis=0).tobytes()


@dataclass(frozen=True)
class LinearPredictor(TablePredictor):
    """A linear score in the features' original units. It implements `SupportsExplanation`."""

    coefficients: LinearCoefficients
    harmonisation: Harmonisation | None = None

    @property
    def imputes_conditionally(self) -> bool:
        return self.coefficients.distribution is not None

    def compute_scores(self, cohort: Cohort) -> np.ndarray:
        blocks = map(cohort.take, split_into_blocks(*cohort.features.shape))
        return np.concatenate(
            [self.coefficients.compute_scores(self._build_matrix(block)) for block in blocks]
        )

    def compute_missing_variances(self, cohort: Cohort) -> np.ndarray:
        return self._compute_missing_covariances(cohort, self.coefficients.weights[:1])[:, 0, 0]

    def compute_unmodelled_errors(self, cohort: Cohort) -> np.ndarray:
        if self.coefficients.distribution:
            return np.zeros(len(cohort))
        weights = self.coefficients.get_unmodelled_weights(self._build_matrix(cohort))
        return np.linalg.norm(weights * self._get_column_scales(), axis=1)

    def adapt_to_cohort(self, cohort: Cohort) -> Self:
        coefficients = self.coefficients
        offsets = coefficients.compute_offsets(self._build_matrix(cohort))
        distribution, count = coefficients.distribution, (~np.isnan(offsets)).sum(axis=0).min()
        if count >= (_MIN_REFIT_COUNT if distribution else _MIN_FIT_COUNT):
            modality = np.unique(self.encoder.column_modalities, return_inverse=True)[1]
            distribution = FeatureDistribution.fit(offsets, modality, coefficients.weights[0])
        elif distribution:
            # The mean of a few values would be noisy, and would describe those people.
            offsets[:, (~np.isnan(offsets)).sum(axis=0) < _MIN_FIT_COUNT] = np.nan
            distribution = distribution.recentre(offsets)
        else:
            return self
        coefficients = replace(
            coefficients,
            weights=coefficients.weights[:1],
            intercepts=coefficients.intercepts[:1],
            patterns=coefficients.patterns[:1],
            distribution=distribution,
        )
        return replace(self, coefficients=coefficients)

    def compute_score_errors(self, cohort: Cohort) -> np.ndarray:
        return self.coefficients.compute_standard_errors(self._build_matrix(cohort))

    def compute_contributions(self, cohort: Cohort) -> pd.DataFrame:
        return self._sum_terms_by_feature(self.coefficients, cohort)

    def compute_effects(self) -> pd.Series:
        effects = self.coefficients.weights[0] * self._get_column_scales()
        return pd.Series(effects, self.encoder.column_names)

    def tabulate_terms(self) -> tuple[pd.DataFrame, float]:
        encoder, coefficients = self.encoder, self.coefficients
        expressions = {
            name: log.format_expression(name) for name, log in encoder.transforms.items()
        }
        table = {
            "feature": encoder.column_features,
            "coefficient": coefficients.weights[0],
            "coefficient_per_sd": self.compute_effects().to_numpy(),
            "term": [expressions.get(name, name) for name in encoder.column_names],
            "lower_limit": coefficients.centre - coefficients.clip_limits,
            "upper_limit": coefficients.centre + coefficients.clip_limits,
        }
        intercept = coefficients.intercepts[0] - coefficients.weights[0] @ coefficients.centre
        return pd.DataFrame(table), float(intercept)

    @property
    def used_features(self) -> list[str]:
        is_used = self._find_weighted_columns()
        if self.harmonisation and is_used.any():
            is_used[self.harmonisation.covariates] = True
        names = compress(self.encoder.column_features, is_used)
        return list(dict.fromkeys(names)) or self.encoder.features

    def drop_unused_features(self) -> Self:
        encoder = self.encoder.select_features(self.used_features)
        return self._take_columns(encoder, np.isin(self.encoder.column_names, encoder.column_names))

    def get_state(self) -> tuple[Metadata, Arrays]:
        metadata = {"kind": "linear", **self.encoder.get_state()}
        arrays = self.feature_statistics.get_state()
        arrays |= _export_fields(self.coefficients, _COEFFICIENT_KEYS)
        if self.coefficients.distribution:
            arrays |= _export_fields(self.coefficients.distribution, _DISTRIBUTION_KEYS)
        if self.harmonisation:
            metadata["sites"] = self.harmonisation.sites
            arrays |= _export_fields(self.harmonisation, _HARMONISATION_KEYS)
        return metadata, arrays

    @classmethod
    def from_state(cls, metadata: Metadata, arrays: Arrays, device: str, precision: str) -> Self:
        validate_cpu_options(device, precision)
        if "intercept" in metadata:  # format 1 has one set of weights for all patterns
            intercept = msgspec.convert(metadata["intercept"], float)
            coefficients = LinearCoefficients.from_weights(
                arrays["centre"], arrays["weights"], intercept
            )
        else:
            coefficients = LinearCoefficients(**_load_fields(arrays, _COEFFICIENT_KEYS))
        if arrays.keys() & _DISTRIBUTION_KEYS.values():
            distribution = FeatureDistribution(**_load_fields(arrays, _DISTRIBUTION_KEYS))
            coefficients = replace(coefficients, distribution=distribution)
        harmonisation = None
        if "sites" in metadata:
            sites = msgspec.convert(metadata["sites"], list[str])
            harmonisation = Harmonisation(sites, **_load_fields(arrays, _HARMONISATION_KEYS))
        encoder = FeatureEncoder.from_state(metadata)
        return cls(encoder, FeatureStatistics.from_state(arrays), coefficients, harmonisation)

    def _find_weighted_columns(self) -> np.ndarray:
        return self.coefficients.weights.any(axis=0)

    def _take_columns(self, encoder: FeatureEncoder, mask: np.ndarray) -> Self:
        """Keep the columns of `mask`, which are those of `encoder`."""
        return replace(
            self,
            encoder=encoder,
            feature_statistics=self.feature_statistics.take(mask[: len(self.encoder.numeric)]),
            coefficients=self.coefficients.take(mask),
            harmonisation=self.harmonisation and self.harmonisation.take(mask),
        )

    def _build_matrix(self, cohort: Cohort) -> np.ndarray:
        """Return the encoded, transformed and harmonised features, as (people, columns)."""
        matrix = self.encoder.transform(self.encoder.encode(cohort))
        if self.harmonisation is None:
            return matrix
        return self.harmonisation.transform(matrix, get_sites(cohort))

    def _get_column_scales(self) -> np.ndarray:
        scales = np.full(len(self.encoder.column_features), _INDICATOR_STANDARD_DEVIATION)
        scales[: len(self.encoder.numeric)] = self.feature_statistics.standard_deviation
        return scales

    def _compute_missing_covariances(self, cohort: Cohort, weights: np.ndarray) -> np.ndarray:
        blocks = map(cohort.take, split_into_blocks(*cohort.features.shape))
        matrices, coefficients = map(self._build_matrix, blocks), self.coefficients
        return np.concatenate(
            [coefficients.compute_missing_covariances(matrix, weights) for matrix in matrices]
        )

    def _sum_terms_by_feature(
        self, coefficients: LinearCoefficients, cohort: Cohort
    ) -> pd.DataFrame:
        terms = coefficients.compute_terms(self._build_matrix(cohort))
        by_column = pd.DataFrame(terms.T, self.encoder.column_features)
        return by_column.groupby(level=0, sort=False).sum().T.set_axis(cohort.people.index)


def _export_fields(instance: object, keys: dict[str, str]) -> Arrays:
    return {key: getattr(instance, name) for name, key in keys.items()}


def _load_fields(arrays: Arrays, keys: dict[str, str]) -> dict[str, Any]:
    return {name: arrays[key] for name, key in keys.items()}
