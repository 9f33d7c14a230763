"""The feature selectors that can precede a classifier: DTFS, and the paper's comparators.

SLR and the t-test (Table 4) use only the target subjects. M3T and IMTFS (section IV.A) are
approximations from their outlines.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import stdtr

from prodromal.methods.solvers.least_squares import solve_sparse_path
from prodromal.methods.tabular.dtfs import (
    MAX_UNSELECTED_MODALITY_SIZE,
    select_by_dtfs,
    select_by_modality,
)
from prodromal.methods.tabular.training_set import TrainingSet

type SelectorName = Literal["dtfs", "slr", "ttest", "m3t", "imtfs"] | None
#: A penalty fraction or a p-value threshold; for IMTFS, a penalty fraction and a closeness.
type Strength = float | tuple[float, float]

#: The paper's grid for β and λ, simplest model first.
PENALTIES = (
    *(0.8, 0.6, 0.4, 0.2, 0.1, 0.08, 0.06, 0.05, 0.03, 0.02, 0.01),
    *(0.007, 0.004, 0.001, 0.0005, 0.0001, 0.00001),
)
# Below these, least squares interpolates the labels of a small training set.
_LEAST_SQUARES_PENALTIES = PENALTIES[:11]
#: M3T takes its clinical scores from the first of these modalities, unless it is the only one.
CLINICAL_SCORE_MODALITIES = ("scores", "clinical")


class FeatureSelector(NamedTuple):
    #: Returns a mask (strengths, features) of the selected features.
    select: Callable[[TrainingSet, Sequence[Any]], np.ndarray]
    #: The search grid, fewest features first.
    strengths: Sequence[Strength]
    #: Used when the training set is too small to search.
    default_strength: Strength
    parameter_names: tuple[str, ...]

    def get_feature_masks(self, training_set: TrainingSet) -> dict[Strength, np.ndarray]:
        """Return the feature mask for each strength, computed once per training set."""
        masks = training_set.get_or_compute(
            self.select, lambda: self.select(training_set, self.strengths)
        )
        return dict(zip(self.strengths, masks, strict=True))

    def describe_strength(self, strength: Strength) -> dict[str, Any]:
        return dict(zip(self.parameter_names, np.ravel(strength).tolist(), strict=False))


def get_selector(name: SelectorName) -> FeatureSelector:
    if name not in _SELECTORS:
        raise ValueError(f"`selector` must be one of {list(_SELECTORS)}, not {name!r}.")
    return _SELECTORS[name]


def _select_nonconstant(training_set: TrainingSet, strengths: Sequence[Strength]) -> np.ndarray:
    return np.tile(training_set.features.any(axis=0), (len(strengths), 1))


def select_by_lasso(training_set: TrainingSet, fractions: Sequence[float]) -> np.ndarray:
    """Select by sparse logistic regression (SLR), which is DTFS with only the target domain."""
    auxiliary = np.zeros_like(training_set.auxiliary)
    return select_by_dtfs(replace(training_set, auxiliary=auxiliary), fractions)


def select_by_t_test(training_set: TrainingSet, thresholds: Sequence[float]) -> np.ndarray:
    """Select the features whose two-sample t-test has a p-value below each threshold."""

    def select_columns(columns: np.ndarray, has_modality: np.ndarray) -> np.ndarray:
        rows = has_modality & training_set.target
        features, labels = training_set.features[np.ix_(rows, columns)], training_set.labels[rows]
        return compute_p_values(features, labels > 0) < np.array(thresholds)[:, np.newaxis]

    return select_by_modality(training_set, len(thresholds), select_columns)


def compute_p_values(features: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Return each column's two-sided t-test p-value, or 1 if there are too few rows."""
    classes, dof = (features[positive], features[~positive]), len(positive) - 2
    if dof < 1 or not all(map(len, classes)):
        return np.ones(features.shape[1])
    variance = sum(len(rows) * rows.var(axis=0) for rows in classes) / dof
    error = np.sqrt(variance * sum(1 / len(rows) for rows in classes)) + 1e-9
    return 2 * stdtr(dof, -np.abs(classes[0].mean(axis=0) - classes[1].mean(axis=0)) / error)


def select_by_m3t(training_set: TrainingSet, fractions: Sequence[float]) -> np.ndarray:
    """M3T (Zhang and Shen 2012): select features that predict both label and clinical scores.

    The scores themselves are never selected.
    """
    names = training_set.modality_names if len(training_set.modality_names) > 1 else ()
    index = next((names.index(name) for name in CLINICAL_SCORE_MODALITIES if name in names), -1)
    is_score = training_set.modality == index
    if not is_score.any():
        warnings.warn(  # this text is stored in model.json
            "There are no clinical scores beside the other features, so it selected for the label "
            "alone. Name them with --modality 'scores=MMSE,ADAS'.",
            stacklevel=2,
        )
    outcomes = np.c_[_standardise_labels(training_set.labels), training_set.features[:, is_score]]

    def select_columns(columns: np.ndarray, has_modality: np.ndarray) -> np.ndarray:
        features = training_set.features[:, columns]
        path = solve_sparse_path(features.T @ features, outcomes.T @ features, fractions)
        return np.array([weights.any(axis=0) for weights in path])

    return select_by_modality(training_set, len(fractions), select_columns) & ~is_score


def select_by_imtfs(
    training_set: TrainingSet, strengths: Sequence[tuple[float, float]]
) -> np.ndarray:
    """IMTFS (Liu et al. 2014). Each strength is a penalty fraction and a closeness."""
    selected, modality = _select_nonconstant(training_set, strengths), training_set.modality
    columns = np.bincount(modality)[modality] > MAX_UNSELECTED_MODALITY_SIZE
    features, labels = training_set.features[:, columns], training_set.labels
    for closeness in {closeness for _, closeness in strengths} if columns.any() else ():
        rows = [row for row, strength in enumerate(strengths) if strength[1] == closeness]
        fractions = [strengths[row][0] for row in rows]
        path = solve_imtfs_path(features, labels, modality[columns], closeness, fractions)
        selected[np.ix_(rows, columns)] = [weights != 0 for weights in path]
    return selected


def solve_imtfs_path(
    features: np.ndarray,
    labels: np.ndarray,
    modality: np.ndarray,
    closeness: float,
    fractions: Sequence[float],
) -> Iterator[np.ndarray]:
    """Minimise ½ Σₘ ‖Xₘwₘ − y‖² + ½ closeness Σ over pairs ‖Xₘwₘ − Xₖwₖ‖² + β ‖w‖₁."""
    diagonal = 1 + closeness * (len(np.unique(modality)) - 1)
    coupling = np.where(modality == modality[:, np.newaxis], diagonal, -closeness)
    linear = (_standardise_labels(labels) @ features)[np.newaxis]
    for weights in solve_sparse_path(features.T @ features * coupling, linear, fractions):
        yield weights[0]


def _standardise_labels(labels: np.ndarray) -> np.ndarray:
    return (labels - labels.mean()) / labels.std()


_IMTFS_STRENGTHS = tuple(product(_LEAST_SQUARES_PENALTIES, (0.1, 1.0)))
_SELECTORS = {
    None: FeatureSelector(_select_nonconstant, (0.0,), 0.0, ()),
    "dtfs": FeatureSelector(select_by_dtfs, PENALTIES, 0.1, ("beta",)),
    "slr": FeatureSelector(select_by_lasso, PENALTIES, 0.1, ("beta",)),
    "ttest": FeatureSelector(select_by_t_test, PENALTIES[::-1], 0.05, ("p",)),
    "m3t": FeatureSelector(select_by_m3t, _LEAST_SQUARES_PENALTIES, 0.1, ("beta",)),
    "imtfs": FeatureSelector(select_by_imtfs, _IMTFS_STRENGTHS, (0.1, 0.1), ("beta", "closeness")),
}
