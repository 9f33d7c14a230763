"""Encode a cohort's features as the matrix that a model was trained on."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.columns import get_modality
from prodromal.cohort.features import MIN_SUBJECT_COUNT, find_rare_features, get_common_levels
from prodromal.methods.skewness import LogTransform, apply_log_transforms, fit_log_transforms

_BLOCK_VALUE_COUNT = 2**20


@dataclass(frozen=True)
class FeatureEncoder:
    """The matrix holds the `numeric` features, then indicators for each of the `categories`."""

    numeric: list[str]
    categories: dict[str, list[str]]
    #: The transforms of the skewed `numeric` features. `encode` does not apply them.
    transforms: dict[str, LogTransform] = field(default_factory=dict)

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self:
        """Select the features that vary between people, and that enough people have."""
        min_count = min(MIN_SUBJECT_COUNT, len(cohort))
        numbers = cohort.features.select_dtypes("number")
        values = numbers.to_numpy()
        is_usable = np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0)
        is_usable &= (~np.isnan(values)).sum(axis=0) >= min_count
        is_usable &= ~find_rare_features(values)
        texts = cohort.features.drop(columns=numbers.columns)
        levels = {str(name): get_common_levels(column) for name, column in texts.items()}
        return cls(
            list(numbers.columns[is_usable]),
            {name: values for name, values in levels.items() if len(values) > 1},
        )

    @classmethod
    def from_training_cohort(cls, cohort: Cohort) -> Self:
        """As `from_cohort`, but raise if no feature remains."""
        if not (encoder := cls.from_cohort(cohort)).features:
            raise cohort.table.build_error(
                "no feature differs between the people of a training set."
            )
        return encoder

    def fit_transforms(self, matrix: np.ndarray, labels: np.ndarray) -> Self:
        """Return a copy with `transforms` for the encoded `matrix`. `labels` are ±1, or 0."""
        transforms: dict[str, LogTransform] = {}
        for block in split_into_blocks(len(self.numeric), len(matrix)):
            names = self.numeric[block]
            fits = fit_log_transforms(matrix[:, : len(self.numeric)][:, block], labels)
            transforms |= {names[column]: transform for column, transform in fits.items()}
        return replace(self, transforms=transforms)

    def select_features(self, names: Iterable[str]) -> Self:
        retained = set(names)
        return type(self)(
            [name for name in self.numeric if name in retained],
            {name: levels for name, levels in self.categories.items() if name in retained},
            {name: transform for name, transform in self.transforms.items() if name in retained},
        )

    def get_state(self) -> dict[str, Any]:
        state = {"numeric": self.numeric, "categories": self.categories}
        return state | ({"transforms": self.transforms} if self.transforms else {})

    @classmethod
    def from_state(cls, metadata: dict[str, Any]) -> Self:
        return cls(
            msgspec.convert(metadata["numeric"], list[str]),
            msgspec.convert(metadata["categories"], dict[str, list[str]]),
            msgspec.convert(metadata.get("transforms", {}), dict[str, LogTransform]),
        )

    @property
    def features(self) -> list[str]:
        return [*self.numeric, *self.categories]

    @property
    def column_features(self) -> list[str]:
        """The feature behind each column of the matrix."""
        return [*self.numeric, *(name for name, _ in self._list_indicators())]

    @property
    def column_modalities(self) -> list[str]:
        """The modality of each column of the matrix."""
        return list(map(get_modality, self.column_features))

    @property
    def column_names(self) -> list[str]:
        """A name for each column of the matrix."""
        return [*self.numeric, *(f"{name}={level}" for name, level in self._list_indicators())]

    def encode(self, cohort: Cohort) -> np.ndarray:
        """Return (people, columns), with NaN for a missing value or an unknown category."""
        features, numeric_count = cohort.features, len(self.numeric)
        matrix = np.empty((len(features), len(self.column_features)))
        matrix[:, :numeric_count] = features[self.numeric].to_numpy(float)
        for column, (name, level) in enumerate(self._list_indicators(), numeric_count):
            is_known = features[name].isin(self.categories[name])
            matrix[:, column] = np.where(is_known, features[name] == level, np.nan)
        return matrix

    def transform(self, matrix: np.ndarray) -> np.ndarray:
        """Return the encoded `matrix` with `transforms` applied. NaN stays NaN."""
        columns = [index for index, name in enumerate(self.numeric) if name in self.transforms]
        if not columns:
            return matrix
        parameters = np.array([self.transforms[self.numeric[index]] for index in columns])
        result = matrix.copy()
        result[:, columns] = apply_log_transforms(matrix[:, columns], parameters)
        return result

    def find_unknown_categories(self, cohort: Cohort) -> pd.DataFrame:
        """Return the mask, by person and categorical feature, of levels unseen in training."""
        features = cohort.features
        masks = {
            name: ~features[name].isin(levels) & features[name].notna()
            for name, levels in self.categories.items()
        }
        return pd.DataFrame(masks, index=features.index, dtype=bool)

    def _list_indicators(self) -> list[tuple[str, str]]:
        """Return the feature and level of each indicator column. Two levels need only one."""
        return [
            (name, level)
            for name, levels in self.categories.items()
            for level in (levels[1:] if len(levels) == 2 else levels)
        ]


def split_into_blocks(count: int, width: int) -> list[slice]:
    """Split `count` rows of `width` values into slices, to bound the memory for a large table."""
    step = 1 + _BLOCK_VALUE_COUNT // max(width, 1)
    return [slice(start, start + step) for start in range(0, max(count, 1), step)]
