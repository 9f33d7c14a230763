"""A multi-kernel linear SVM on the image locations where the classes differ most.

Features have shape (subjects, images, locations, values), with tens of thousands of values per
subject. So each fold retains only its best locations, and the search runs on those.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from prodromal.methods.tabular.dtl.dtsvm import COSTS, TransferSvm
from prodromal.methods.tabular.inner_folds import InnerFold, InnerFolds, split_inner_folds
from prodromal.methods.tabular.kernel_weights import (
    KernelWeights,
    get_default_weights,
    search_kernel_weights,
)
from prodromal.methods.tabular.search import HyperparameterSearch, Learner
from prodromal.methods.tabular.training_set import DecisionFunction, TrainingSet

_MODALITIES = ("mri", "pet")
_INNER_FOLD_COUNT = 5
#: Each kernel is scaled as if it had this many features, so that one grid of C suits both a
#: hundred regions and thousands of voxels.
_NOMINAL_FEATURE_COUNT = 10


class HandcraftedHyperparameters(NamedTuple):
    location_count: int
    cost: float
    weights: KernelWeights


@dataclass(frozen=True)
class HandcraftedFitResult:
    """score = Σ weights × (features − centre) + intercept. Unselected locations have weight 0."""

    centre: np.ndarray
    weights: np.ndarray
    intercept: float
    parameters: dict[str, Any]
    #: Held-out scores, or None without inner folds.
    inner_scores: np.ndarray | None


def fit_location_svm(
    features: np.ndarray, positive: np.ndarray, location_counts: Sequence[int], seed: int
) -> HandcraftedFitResult:
    """Search the number of locations per image together with C, and then the kernel weights.

    Each inner fold ranks the locations on its training rows, so held-out labels do not leak.
    """
    subject_count, image_count, _, value_count = features.shape
    shape = image_count, max(location_counts), value_count
    image_indices, column_ranks, _ = np.indices(shape).reshape(3, -1)
    all_rows = np.ones(subject_count, bool)

    def build_fold(held_out: np.ndarray) -> tuple[InnerFold, tuple[np.ndarray, np.ndarray]]:
        ranking = rank_locations(features, positive, np.delete(np.arange(subject_count), held_out))
        locations = np.arange(image_count)[:, np.newaxis], ranking[:, : shape[1]]
        matrix = features[:, *locations].reshape(subject_count, -1).astype(float)
        raw = TrainingSet(matrix, 2.0 * positive - 1, all_rows, ~all_rows, image_indices)
        return InnerFold.from_held_out(held_out, raw, np.inf), locations

    def make_learner(training_set: TrainingSet) -> Learner[HandcraftedHyperparameters]:
        return partial(_fit_candidates, training_set, column_ranks)

    fold_seed = np.random.RandomState(seed).randint(2**31)
    splits = split_inner_folds(positive, _INNER_FOLD_COUNT, fold_seed)
    full, locations = build_fold(np.zeros(0, int))
    folds = InnerFolds(full, [build_fold(held_out)[0] for held_out in splits], positive)
    search = HyperparameterSearch(folds, make_learner, criterion="auc")
    names = _MODALITIES[:image_count]
    grid = [
        HandcraftedHyperparameters(count, cost, get_default_weights(names))
        for count in location_counts
        for cost in COSTS
    ]
    best = search_kernel_weights(search, search.select_best(grid, grid[len(grid) // 2]))
    (function,) = make_learner(full.training_set)([best])
    function = function or DecisionFunction(np.zeros(len(column_ranks)), 0.0)
    centre, weights = np.zeros((2, *features.shape[1:]))
    centre[locations] = full.preprocessor.standardiser.centre.reshape(shape)
    weights[locations] = (function.weights * full.preprocessor.standardiser.gain).reshape(shape)
    kernel_weights = dict(zip(names, best.weights, strict=True))
    parameters = {"places": best.location_count, "C": best.cost, "weights": kernel_weights}
    inner_scores = search.compute_nested_scores(best)
    return HandcraftedFitResult(centre, weights, function.intercept, parameters, inner_scores)


def rank_locations(features: np.ndarray, positive: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return location indices (images, locations), by decreasing mean t² over `rows`."""
    sums = np.zeros((2, 2, *features.shape[1:]))
    for row in rows:  # row by row, to avoid a float64 copy of `features`
        values = features[row].astype(float)
        sums[int(positive[row])] += values, values**2
    sizes = np.bincount(positive[rows], minlength=2).reshape(2, 1, 1, 1)
    means = sums[:, 0] / sizes
    within = (sums[:, 1] - sizes * means**2).sum(axis=0)
    t_squared = (means[1] - means[0]) ** 2 / np.maximum(within, 1e-12)  # up to a constant factor
    return np.argsort(-t_squared.mean(axis=-1), axis=-1, kind="stable")


def _fit_candidates(
    training_set: TrainingSet,
    column_ranks: np.ndarray,
    candidates: Sequence[HandcraftedHyperparameters],
) -> list[DecisionFunction | None]:
    """`column_ranks` holds the rank of each column's location."""
    svm, functions = TransferSvm(training_set), {}
    for params in sorted(candidates):
        feature_mask = column_ranks < params.location_count
        gain = _NOMINAL_FEATURE_COUNT * len(params.weights) / feature_mask.sum()
        weights = tuple(gain * weight for weight in params.weights)
        functions[params] = svm.fit(weights, feature_mask, training_set.target, params.cost)
    return [functions[params] for params in candidates]
