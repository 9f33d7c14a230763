"""Impute each missing modality from the nearest training subjects who have it, then fit an SVM."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from typing import Any, cast

import numpy as np

from prodromal.methods.tabular.baselines.svm import MultiKernelSvm, SvmHyperparameters
from prodromal.methods.tabular.dtl.dtsvm import COSTS, get_initial_cost
from prodromal.methods.tabular.kernel_weights import get_default_weights, search_kernel_weights
from prodromal.methods.tabular.search import HyperparameterSearch, Learner
from prodromal.methods.tabular.training_set import (
    DecisionFunction,
    TrainingSet,
    find_measured_modalities,
)

#: The first wins ties, which occur when no training subject lacks a modality.
NEIGHBOUR_COUNTS = (5, 10, 20, 3, 1)


@dataclass(frozen=True)
class KnnImputer:
    """The distance is the mean squared difference over the features that both subjects have."""

    donors: TrainingSet
    neighbour_count: int
    _cache: dict[bytes, np.ndarray] = field(default_factory=dict)

    def impute(self, features: np.ndarray, missing_mask: np.ndarray) -> np.ndarray:
        """Cache the last result, because the search repeats the call for each candidate."""
        if (key := features.tobytes()) not in self._cache:
            self._cache.clear()
            self._cache[key] = self._impute_uncached(features, missing_mask)
        return self._cache[key]

    def _impute_uncached(self, features: np.ndarray, missing_mask: np.ndarray) -> np.ndarray:
        donors, imputed = self.donors, features.copy()
        assert donors.missing_mask is not None
        has_modality = find_measured_modalities(missing_mask, donors.modality)
        for index, columns in enumerate(donors.get_modality_columns()):
            rows, donor_rows = ~has_modality[:, index], donors.has_modality[:, index]
            if rows.any() and donor_rows.any():
                x, x_observed = features[rows], 1.0 * ~missing_mask[rows]
                y, y_observed = donors.features[donor_rows], 1.0 * ~donors.missing_mask[donor_rows]
                squares = x**2 @ y_observed.T + x_observed @ (y**2).T - 2 * x @ y.T
                counts = x_observed @ y_observed.T
                distances = np.full_like(counts, np.inf)
                np.divide(squares, counts, out=distances, where=counts > 0)
                nearest = np.argsort(distances, axis=1, kind="stable")[:, : self.neighbour_count]
                imputed[np.ix_(rows, columns)] = y[:, columns][nearest].mean(axis=1)
        return imputed


@dataclass(frozen=True, kw_only=True)
class ImputingDecisionFunction(DecisionFunction):
    imputer: KnnImputer

    def compute_scores(self, features: np.ndarray, missing_mask: np.ndarray) -> np.ndarray:
        return super().compute_scores(self.imputer.impute(features, missing_mask), missing_mask)


@dataclass(kw_only=True, eq=False, repr=False)
class KnnImputedSvm(MultiKernelSvm):
    """Searches C, the neighbour count (stored as `strength`), and the kernel weights."""

    pooled: bool = True

    def _fit_distribution(
        self, training_set: TrainingSet, weights: np.ndarray | None = None
    ) -> None:
        return None

    def _make_learner(self, training_set: TrainingSet) -> Learner[SvmHyperparameters]:
        make_svm_learner, get_count = super()._make_learner, attrgetter("strength")

        def fit(candidates: Sequence[SvmHyperparameters]) -> list[DecisionFunction | None]:
            missing_mask, functions = cast(np.ndarray, training_set.missing_mask), {}
            for count, grouped in groupby(sorted(candidates, key=get_count), key=get_count):
                group, imputer = list(grouped), KnnImputer(replace(training_set), count)
                features = imputer.impute(training_set.features, missing_mask)
                learner = make_svm_learner(replace(training_set, features=features))
                svms = learner([params._replace(strength=0.0) for params in group])
                for params, svm in zip(group, svms, strict=True):
                    functions[params] = svm and ImputingDecisionFunction(
                        svm.weights, svm.intercept, imputer=imputer
                    )
            return [functions[params] for params in candidates]

        return fit

    def _select_hyperparameters(
        self, search: HyperparameterSearch[SvmHyperparameters]
    ) -> SvmHyperparameters:
        weights = get_default_weights(search.training_set.modality_names)
        cost = get_initial_cost(search.training_set)
        best = SvmHyperparameters(cost, weights, NEIGHBOUR_COUNTS[0])
        best = search.select_best([best._replace(cost=cost) for cost in COSTS], best)
        best = search.select_best([best._replace(strength=k) for k in NEIGHBOUR_COUNTS], best)
        return search_kernel_weights(search, best)

    def _describe_hyperparameters(
        self, params: SvmHyperparameters, training_set: TrainingSet
    ) -> dict[str, Any]:
        return {"k": params.strength} | super()._describe_hyperparameters(params, training_set)
