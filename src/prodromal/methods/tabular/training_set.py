"""The input and output of a tabular method's fit, and z-scoring. Imports only NumPy."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

MIN_STUDY_CLASS_SIZE = 3
_RARE_CLASS_FRACTION = 1 / 3
_ROW_FIELDS = ("features", "labels", "target", "auxiliary", "domain", "site", "missing_mask")


@dataclass(frozen=True)
class TrainingSet:
    """One row per subject. The masks `target` and `auxiliary` may overlap."""

    features: np.ndarray
    labels: np.ndarray  # ±1
    target: np.ndarray
    auxiliary: np.ndarray
    #: Each column's index into `modality_names`.
    modality: np.ndarray
    modality_names: tuple[str, ...] = ()
    #: Each row's index into `domain_names`, if there are several auxiliary domains.
    domain: np.ndarray | None = None
    domain_names: tuple[str, ...] = ()
    #: Each row's site, if sites are to be harmonised.
    site: np.ndarray | None = None
    #: Where `features` were NaN before z-scoring.
    missing_mask: np.ndarray | None = None
    feature_names: tuple[str, ...] = ()
    #: Whether the SVMs and the search compensate for a rare class.
    balances_classes: bool = False
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_arrays(
        cls,
        features: np.ndarray,
        positive: np.ndarray,
        *,
        target: np.ndarray,
        auxiliary: np.ndarray,
        modalities: ArrayLike,
        feature_names: Sequence[str] = (),
        studies: np.ndarray | None = None,
        sites: np.ndarray | None = None,
    ) -> Self:
        """`modalities` and `feature_names` have one entry per column, the others one per row."""
        modality_names, modality = np.unique(np.asarray(modalities), return_inverse=True)
        training_set = cls(
            features,
            2.0 * positive - 1,
            target,
            auxiliary,
            modality,
            tuple(map(str, modality_names)),
            site=sites,
            feature_names=tuple(feature_names),
        )
        return training_set if studies is None else training_set._assign_domains(studies)

    def _assign_domains(self, studies: np.ndarray) -> Self:
        """Make each study an auxiliary domain. Small and unnamed studies are pooled as "other"."""
        studies, positive = studies[self.auxiliary], self.labels[self.auxiliary] > 0
        names, indices = np.unique(studies, return_inverse=True)
        min_sizes = np.minimum(np.bincount(indices, positive), np.bincount(indices, ~positive))
        separate = ((min_sizes >= MIN_STUDY_CLASS_SIZE) & (names != ""))[indices]
        names, indices = np.unique(np.where(separate, studies, "other"), return_inverse=True)
        if len(names) < 2:
            return self
        domain = np.zeros(len(self.labels), int)
        domain[self.auxiliary] = indices
        return replace(self, domain=domain, domain_names=tuple(names.tolist()))

    def select_rows(self, rows: np.ndarray) -> Self:
        arrays = {name: getattr(self, name) for name in _ROW_FIELDS}
        return replace(self, **{name: a[rows] for name, a in arrays.items() if a is not None})

    def select_target(self) -> Self:
        """Return the target rows, with no auxiliary domain."""
        target = self.select_rows(self.target)
        return replace(target, auxiliary=np.zeros_like(target.auxiliary), domain=None)

    def label_by_modality(self, values: Iterable[float]) -> dict[str, float]:
        return dict(zip(self.modality_names, values, strict=True))

    def get_modality_columns(self) -> list[np.ndarray]:
        """Return the column indices of each modality."""
        return [np.flatnonzero(self.modality == index) for index in range(self.modality.max() + 1)]

    def get_domain_masks(self) -> list[np.ndarray]:
        """Return a row mask for each auxiliary domain that has both classes."""
        domain = np.zeros(len(self.labels)) if self.domain is None else self.domain
        masks = (self.auxiliary & (domain == index) for index in np.unique(domain))
        return [mask for mask in masks if has_both_classes(self.labels[mask])]

    def has_rare_class(self, mask: np.ndarray) -> bool:
        """Whether the rows of `mask` have a rare class, and `balances_classes` is set."""
        sizes = np.bincount(self.labels[mask] > 0, minlength=2)
        return bool(self.balances_classes and 0 < sizes.min() < _RARE_CLASS_FRACTION * sizes.sum())

    def compute_class_weights(self, mask: np.ndarray) -> np.ndarray:
        """Return a loss weight for each row, which gives both classes of `mask` an equal total.

        All weights are 1 outside `mask`, and unless `has_rare_class(mask)`.
        """
        if not self.has_rare_class(mask):
            return np.ones(len(mask))
        positive = self.labels > 0
        fraction = positive[mask].mean()
        return np.where(mask, 0.5 / np.where(positive, fraction, 1 - fraction), 1.0)

    @cached_property
    def has_modality(self) -> np.ndarray:
        """Mask (subjects, modalities) of the modalities that were measured."""
        missing = np.isnan(self.features) if self.missing_mask is None else self.missing_mask
        return find_measured_modalities(missing, self.modality)

    def get_or_compute[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Cache `compute()` under `key`, for all methods that are fitted to this instance.

        The result must not refer to `self`: the reference cycle would keep finished folds alive.
        """
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]


@dataclass(frozen=True)
class DecisionFunction:
    """A linear function of z-scored features. Unselected features have weight zero."""

    weights: np.ndarray
    intercept: float
    #: Mask of the selected features, if the method selects.
    selected: np.ndarray | None = None

    def compute_scores(self, features: np.ndarray, missing_mask: np.ndarray) -> np.ndarray:
        return features @ self.weights + self.intercept


@dataclass(frozen=True)
class Standardiser:
    """z-scores clipped to ±`clip_limit`. Missing values and constant columns become zero."""

    centre: np.ndarray
    #: 1 / standard deviation, or 0 for a constant column.
    gain: np.ndarray
    clip_limit: float = np.inf

    @classmethod
    def fit(cls, features: np.ndarray, clip_limit: float = np.inf) -> Self:
        """With a finite `clip_limit`, the moments are re-estimated twice from clipped values."""
        observed = ~np.isnan(features)
        counts, values = np.maximum(observed.sum(axis=0), 1), features
        for remaining in reversed(range(1 if clip_limit == np.inf else 3)):
            centre = np.where(observed, values, 0).sum(axis=0) / counts
            std = np.sqrt((np.where(observed, values - centre, 0) ** 2).sum(axis=0) / counts)
            if remaining:
                values = np.clip(features, centre - clip_limit * std, centre + clip_limit * std)
        varies = std > 1e-12 * np.abs(centre)
        return cls(centre, np.divide(1, std, out=np.zeros_like(std), where=varies), clip_limit)

    def transform(self, features: np.ndarray) -> np.ndarray:
        z_scores = np.clip((features - self.centre) * self.gain, -self.clip_limit, self.clip_limit)
        return np.where(np.isnan(features), 0, z_scores)


def find_measured_modalities(missing_mask: np.ndarray, modality: np.ndarray) -> np.ndarray:
    """Return a mask (subjects, modalities): True where any value of the modality is present."""
    indices = range(modality.max() + 1)
    return np.column_stack([~missing_mask[:, modality == index].all(axis=1) for index in indices])


def has_both_classes(labels: np.ndarray) -> bool:
    """`labels` are ±1."""
    return bool(abs(labels.sum()) < len(labels))
