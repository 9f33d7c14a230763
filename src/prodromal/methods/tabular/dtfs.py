"""Domain transfer feature selection (DTFS): group-sparse logistic regression across domains."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from prodromal.methods.solvers.convergence import check_convergence
from prodromal.methods.solvers.logistic import fit_null_model, solve_logistic
from prodromal.methods.tabular.training_set import TrainingSet, has_both_classes

#: A modality with at most this many features, such as CSF, skips feature selection.
MAX_UNSELECTED_MODALITY_SIZE = 5


def solve_dtfs_path(
    domains: Sequence[tuple[np.ndarray, np.ndarray]], fractions: Sequence[float]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Eq. 1: yield W (domains, features) and the intercepts for each β.

    Each domain is a pair of features and ±1 labels. `fractions` are decreasing values of β,
    relative to the smallest β that zeroes W.
    """
    columns = np.ascontiguousarray(np.concatenate([features for features, _ in domains]).T)
    labels = np.concatenate([labels for _, labels in domains])
    bounds = np.cumsum([0, *(len(labels) for _, labels in domains)])
    intercepts, max_beta = fit_null_model(columns, labels, bounds)
    weights = np.zeros((len(domains), len(columns)))
    for fraction in fractions:
        if max_beta > 1e-10:
            beta = fraction * max_beta
            converged = solve_logistic(columns, labels, bounds, beta, 0.0, weights, intercepts)
            check_convergence(converged, "DTFS")
        yield weights.copy(), intercepts.copy()


def select_by_dtfs(training_set: TrainingSet, fractions: Sequence[float]) -> np.ndarray:
    """Return a mask (fractions, features) of the features with a nonzero row in W."""

    def select_columns(columns: np.ndarray, has_modality: np.ndarray) -> np.ndarray:
        domains = [
            (training_set.features[np.ix_(rows, columns)], training_set.labels[rows])
            for mask in (*training_set.get_domain_masks(), training_set.target)
            if has_both_classes(training_set.labels[rows := mask & has_modality])
        ]
        if not domains:
            return np.zeros(len(columns), bool)
        return np.array([weights.any(axis=0) for weights, _ in solve_dtfs_path(domains, fractions)])

    return select_by_modality(training_set, len(fractions), select_columns)


def select_by_modality(
    training_set: TrainingSet,
    strength_count: int,
    select_columns: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Call `select_columns(column_indices, row_mask)` for each modality, and join the masks."""
    selected = np.tile(training_set.features.any(axis=0), (strength_count, 1))
    for index, columns in enumerate(training_set.get_modality_columns()):
        if len(columns) > MAX_UNSELECTED_MODALITY_SIZE:
            selected[:, columns] &= select_columns(columns, training_set.has_modality[:, index])
    return selected
