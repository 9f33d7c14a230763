"""The Laplacian SVM (Belkin et al. 2006), with the auxiliary subjects as unlabelled data.

    minimise  ½ Σₘ ‖wₘ‖² / cₘ  +  ½ γ fᵀLf  +  C Σ hinge

f holds the scores of all subjects, and L is the Laplacian of their k-nearest-neighbour graph. The
first two terms are ½ wᵀAw, so this is an ordinary SVM on the kernel X A⁻¹ Xᵀ.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from prodromal.methods.solvers.convergence import check_convergence
from prodromal.methods.solvers.svm import solve_svm
from prodromal.methods.tabular.base import TabularMethod
from prodromal.methods.tabular.baselines.basis import ReducedBasis
from prodromal.methods.tabular.dtl.dtsvm import COSTS, get_initial_cost
from prodromal.methods.tabular.kernel_weights import (
    KernelWeights,
    get_default_weights,
    search_kernel_weights,
)
from prodromal.methods.tabular.search import HyperparameterSearch
from prodromal.methods.tabular.training_set import DecisionFunction, TrainingSet

NEIGHBOUR_COUNTS = tuple(range(1, 11))
#: The grid for γ, with L divided by the number of edges.
GAMMAS = (0.01, 0.1, 1.0, 10.0)


class LaplacianHyperparameters(NamedTuple):
    neighbour_count: int
    gamma: float
    weights: KernelWeights
    cost: float


class LaplacianLearner:
    def __init__(self, training_set: TrainingSet) -> None:
        self._basis = ReducedBasis.from_training_set(training_set)
        self._target_features = self._basis.features[training_set.target]
        class_weights = training_set.compute_class_weights(training_set.target)
        self._labels = (training_set.labels * class_weights)[training_set.target]
        products = self._basis.features @ self._basis.features.T
        distances = products.diagonal() - 2 * products
        np.fill_diagonal(distances, np.inf)
        count = min(max(NEIGHBOUR_COUNTS), len(distances) - 1)
        self._nearest = np.argsort(distances, axis=1, kind="stable")[:, :count].copy()

    def __call__(self, candidates: Sequence[LaplacianHyperparameters]) -> list[DecisionFunction]:
        functions, duals = {}, np.zeros(len(self._labels))
        for count, same_graph in groupby(sorted(candidates), key=lambda p: p.neighbour_count):
            graph_penalty = self._compute_graph_penalty(count)
            for (_, gamma, weights), same_kernel in groupby(same_graph, key=lambda p: p[:3]):
                c = np.take(weights, self._basis.modality)
                (used,) = np.nonzero(c)
                penalty = gamma * (graph_penalty if c.all() else graph_penalty[used].take(used, 1))
                penalty.flat[:: len(used) + 1] += 1 / c[used]
                factor, _ = lapack.dpotrf(penalty.T, overwrite_a=True, clean=False)
                whitened = blas.dtrsm(1.0, factor, self._target_features[:, used], side=1)
                kernel = whitened @ whitened.T
                for params in same_kernel:
                    alpha = duals * params.cost
                    intercept, converged = solve_svm(kernel, self._labels, params.cost, alpha)
                    check_convergence(converged, "SVM")
                    duals, w = np.minimum(alpha / params.cost, 1), np.zeros(len(c))
                    w[used] = blas.dtrsv(factor, (alpha * self._labels) @ whitened)
                    functions[params] = DecisionFunction(self._basis.directions @ w, intercept)
        return [functions[params] for params in candidates]

    def _compute_graph_penalty(self, neighbour_count: int) -> np.ndarray:
        """Return XᵀLX / edge count. An edge joins two rows if either is the other's neighbour."""
        nearest, features = self._nearest[:, :neighbour_count], self._basis.features
        row_starts = np.arange(len(nearest) + 1) * nearest.shape[1]
        graph = sparse.csr_array(
            (np.ones(nearest.size), nearest.ravel(), row_starts), (len(nearest),) * 2
        )
        graph = graph.maximum(graph.T)
        laplacian_product = graph.sum(axis=1)[:, np.newaxis] * features - graph @ features
        return features.T @ laplacian_product / (graph.nnz / 2)


class LaplacianSvm(TabularMethod[LaplacianHyperparameters]):
    """Searches C with γ, then k, then the kernel weights."""

    _is_svm = True

    def _make_learner(self, training_set: TrainingSet) -> LaplacianLearner:
        return LaplacianLearner(training_set)

    def _select_hyperparameters(
        self, search: HyperparameterSearch[LaplacianHyperparameters]
    ) -> LaplacianHyperparameters:
        weights = get_default_weights(search.training_set.modality_names)
        best = LaplacianHyperparameters(5, 1.0, weights, get_initial_cost(search.training_set))
        grid = [best._replace(gamma=gamma, cost=cost) for cost in COSTS for gamma in GAMMAS]
        best = search.select_best(grid, best)
        grid = [best._replace(neighbour_count=count) for count in NEIGHBOUR_COUNTS]
        return search_kernel_weights(search, search.select_best(grid, best))

    def _describe_hyperparameters(
        self, params: LaplacianHyperparameters, training_set: TrainingSet
    ) -> dict[str, Any]:
        return {
            "k": params.neighbour_count,
            "gamma": params.gamma,
            "C": params.cost,
            "weights": training_set.label_by_modality(params.weights),
        }
