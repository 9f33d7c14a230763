"""A multi-kernel linear SVM, after an optional feature selector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from prodromal.methods.tabular.base import TabularMethod
from prodromal.methods.tabular.dtl.dtsvm import COSTS, TransferSvm, get_initial_cost
from prodromal.methods.tabular.feature_distribution import FeatureDistribution
from prodromal.methods.tabular.feature_selection import SelectorName, Strength, get_selector
from prodromal.methods.tabular.kernel_weights import (
    KernelWeights,
    get_default_weights,
    search_kernel_weights,
)
from prodromal.methods.tabular.missing_values import fit_independent_modalities
from prodromal.methods.tabular.search import HyperparameterSearch, Learner
from prodromal.methods.tabular.training_set import DecisionFunction, TrainingSet


class SvmHyperparameters(NamedTuple):
    cost: float
    weights: KernelWeights
    strength: Strength


@dataclass(kw_only=True, eq=False, repr=False)
class MultiKernelSvm(TabularMethod[SvmHyperparameters]):
    """Searches C, the `selector`'s strength, C again, and then the kernel weights.

    It is fitted to the target rows, or to all rows if `pooled`.
    """

    selector: SelectorName = None
    pooled: bool = False

    _is_svm = True

    def _select_training_rows(self, training_set: TrainingSet) -> TrainingSet:
        return training_set if self.pooled else training_set.select_target()

    def _fit_distribution(
        self, training_set: TrainingSet, weights: np.ndarray | None = None
    ) -> FeatureDistribution | None:
        """The pooled SVM is the published comparator that imputes a modality by its mean."""
        if self.pooled:
            return fit_independent_modalities(training_set)
        return super()._fit_distribution(training_set, weights)

    def _make_learner(self, training_set: TrainingSet) -> Learner[SvmHyperparameters]:
        all_rows = np.ones_like(training_set.target)

        def fit(candidates: Sequence[SvmHyperparameters]) -> list[DecisionFunction | None]:
            svm = TransferSvm(replace(training_set, target=all_rows, auxiliary=~all_rows))
            masks = get_selector(self.selector).get_feature_masks(training_set)
            functions = {
                params: svm.fit(params.weights, masks[params.strength], all_rows, params.cost)
                for params in sorted(candidates)
            }
            return [functions[params] for params in candidates]

        return fit

    def _select_hyperparameters(
        self, search: HyperparameterSearch[SvmHyperparameters]
    ) -> SvmHyperparameters:
        selector = get_selector(self.selector)
        weights = get_default_weights(search.training_set.modality_names)
        cost = get_initial_cost(search.training_set)
        best = SvmHyperparameters(cost, weights, selector.default_strength)
        best = search.select_best([best._replace(cost=cost) for cost in COSTS], best)
        best = search.select_best([best._replace(strength=s) for s in selector.strengths], best)
        best = search.select_best([best._replace(cost=cost) for cost in COSTS], best)
        return search_kernel_weights(search, best)

    def _selects_features(self) -> bool:
        return self.selector is not None

    def _describe_hyperparameters(
        self, params: SvmHyperparameters, training_set: TrainingSet
    ) -> dict[str, Any]:
        strength = get_selector(self.selector).describe_strength(params.strength)
        weights = training_set.label_by_modality(params.weights)
        return strength | {"C": params.cost, "weights": weights}
