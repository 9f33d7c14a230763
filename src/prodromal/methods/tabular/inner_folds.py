"""The inner folds of one fit, each harmonised and z-scored with its training rows only."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from sklearn.model_selection import StratifiedKFold

from prodromal.methods.tabular.harmonisation import Harmonisation
from prodromal.methods.tabular.training_set import Standardiser, TrainingSet


@dataclass(frozen=True)
class FeaturePreprocessor:
    """Converts raw features to z-scores, after optional site harmonisation."""

    harmonisation: Harmonisation | None
    standardiser: Standardiser

    @classmethod
    def fit(cls, training_set: TrainingSet, clip_limit: float) -> Self:
        features, harmonisation = training_set.features, None
        if training_set.site is not None:
            harmonisation = Harmonisation.fit(training_set)
            features = harmonisation.transform(features, training_set.site)
        return cls(harmonisation, Standardiser.fit(features, clip_limit))

    def harmonise(self, features: np.ndarray, sites: np.ndarray | None) -> np.ndarray:
        if self.harmonisation and sites is not None:
            return self.harmonisation.transform(features, sites)
        return features

    def transform(self, features: np.ndarray, sites: np.ndarray | None) -> np.ndarray:
        return self.standardiser.transform(self.harmonise(features, sites))


class PanelMask(NamedTuple):
    """A fold's held-out indices among the target rows, and the columns selected without them."""

    held_out: np.ndarray
    columns: np.ndarray

    def hide_other_columns(self, raw: TrainingSet) -> TrainingSet:
        return replace(raw, features=np.where(self.columns, raw.features, np.nan))


@dataclass(frozen=True)
class InnerFold:
    preprocessor: FeaturePreprocessor
    training_set: TrainingSet
    #: The held-out subjects: indices into the target rows, z-scores, and missing values.
    held_out: np.ndarray
    features: np.ndarray
    missing_mask: np.ndarray

    @classmethod
    def from_held_out(cls, held_out: np.ndarray, raw: TrainingSet, clip_limit: float) -> Self:
        """Remove the `held_out` target subjects from both domains of `raw`, and preprocess."""
        rows = np.flatnonzero(raw.target)[held_out]
        train = raw.select_rows(np.delete(np.arange(len(raw.labels)), rows))
        test = raw.select_rows(rows)
        preprocessor = FeaturePreprocessor.fit(train, clip_limit)
        train_z, test_z = (preprocessor.transform(s.features, s.site) for s in (train, test))
        train = replace(train, features=train_z, missing_mask=np.isnan(train.features))
        return cls(preprocessor, train, held_out, test_z, np.isnan(test.features))


@dataclass(frozen=True)
class InnerFolds:
    #: The fold that holds out nobody, for the final fit.
    full: InnerFold
    #: Empty if a class has fewer than two target subjects.
    inner: list[InnerFold]
    #: The class of each target subject.
    positive: np.ndarray

    @classmethod
    def from_training_set(
        cls, raw: TrainingSet, max_fold_count: int, seed: int, clip_limit: float = np.inf
    ) -> Self:
        positive = raw.labels[raw.target] > 0
        splits = [np.zeros(0, int), *split_inner_folds(positive, max_fold_count, seed)]
        full, *inner = (InnerFold.from_held_out(held_out, raw, clip_limit) for held_out in splits)
        return cls(full, inner, positive)

    @classmethod
    def from_panels(cls, raw: TrainingSet, panels: Sequence[PanelMask], clip_limit: float) -> Self:
        """Give each fold only its own panel, so that its held-out scores have no selection bias.

        The first panel holds out nobody.
        """
        full, *inner = (
            InnerFold.from_held_out(panel.held_out, panel.hide_other_columns(raw), clip_limit)
            for panel in panels
        )
        return cls(full, inner, raw.labels[raw.target] > 0)


def split_inner_folds(positive: np.ndarray, max_fold_count: int, seed: int) -> list[np.ndarray]:
    """Return the held-out indices of stratified folds that each contain both classes."""
    fold_count = min(max_fold_count, *np.bincount(positive, minlength=2))
    if fold_count < 2:
        return []
    splitter = StratifiedKFold(fold_count, shuffle=True, random_state=seed)
    return [held_out for _, held_out in splitter.split(positive, positive)]
