"""The weights cₘ of the modalities' kernels (Eq. 5), and their search."""

from collections.abc import Hashable, Sequence
from itertools import combinations_with_replacement, permutations
from typing import Protocol, Self

import numpy as np

from prodromal.methods.tabular.search import HyperparameterSearch

KernelWeights = tuple[float, ...]

_STEP_COUNT = 10
_MAX_GRID_MODALITIES = 4  # 286 grid points. Six modalities would have 3,003.


class HasKernelWeights(Hashable, Protocol):
    """A named tuple of hyperparameters with a `weights` field."""

    @property
    def weights(self) -> KernelWeights: ...

    def _replace(self, *, weights: KernelWeights) -> Self: ...


def get_default_weights(modalities: Sequence[str]) -> KernelWeights:
    """Return the paper's 0.4 for MRI and 0.3 for each other modality, normalised to sum to one."""
    weights = [4 if name == "mri" else 3 for name in modalities]
    return tuple(weight / sum(weights) for weight in weights)


def search_kernel_weights[Params: HasKernelWeights](
    search: HyperparameterSearch[Params], start: Params
) -> Params:
    """Search `start.weights` in steps of 0.1: on the full grid, or by hill climbing if large."""

    def select_best(incumbent: KernelWeights, grid: list[KernelWeights]) -> KernelWeights:
        candidates = [start._replace(weights=weights) for weights in grid]
        return search.select_best(candidates, start._replace(weights=incumbent)).weights

    def count_steps(modality_indices: Sequence[int]) -> KernelWeights:
        return tuple((np.bincount(modality_indices, minlength=count) / _STEP_COUNT).tolist())

    if not search.folds.inner:
        return start
    count = len(start.weights)
    if count <= _MAX_GRID_MODALITIES:
        grid = list(map(count_steps, combinations_with_replacement(range(count), _STEP_COUNT)))
    else:
        current = count_steps([step % count for step in range(_STEP_COUNT)])
        while (best := select_best(current, [current, *_list_neighbours(current)])) != current:
            current = best
        grid = [current]
    grid = _sort_simplest_first([start.weights, *grid])
    return start._replace(weights=select_best(start.weights, grid))


def _list_neighbours(weights: KernelWeights) -> list[KernelWeights]:
    """Return every way to move one step, or all, of one modality's weight to another."""
    neighbours = []
    for source, destination in permutations(range(len(weights)), 2):
        for amount in (1 / _STEP_COUNT, weights[source]) if weights[source] else ():
            neighbour = np.array(weights)
            neighbour[[source, destination]] += -amount, amount
            neighbours.append(tuple(neighbour.round(1).tolist()))
    return _sort_simplest_first(neighbours)


def _sort_simplest_first(grid: list[KernelWeights]) -> list[KernelWeights]:
    """Sort by the number of nonzero weights, then by the largest weight."""
    return sorted(grid, key=lambda weights: (np.count_nonzero(weights), max(weights)))
