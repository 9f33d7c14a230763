"""Domain transfer learning: DTFS, then DTSS, then DTSVM, with the paper's hierarchical search."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from prodromal.methods.tabular.base import TabularMethod
from prodromal.methods.tabular.domain_weights import compute_subject_weights, describe_study_weights
from prodromal.methods.tabular.dtl.dtss import CrossDomainKernel, select_subjects
from prodromal.methods.tabular.dtl.dtsvm import COSTS, TransferSvm, get_initial_cost
from prodromal.methods.tabular.feature_selection import (
    PENALTIES,
    SelectorName,
    Strength,
    get_selector,
)
from prodromal.methods.tabular.kernel_weights import (
    KernelWeights,
    get_default_weights,
    search_kernel_weights,
)
from prodromal.methods.tabular.search import HyperparameterSearch
from prodromal.methods.tabular.training_set import DecisionFunction, TrainingSet

BANDWIDTHS = (128.0, 64.0, 32.0, 16.0, 8.0, 4.0, 2.0)
#: If a larger fraction of subjects lacks a modality, C is searched instead of the kernel weights.
MAX_INCOMPLETE_FRACTION = 0.1
# A study with a lower weight (half the best study's correlation) is dropped, because a small weight
# would not keep it out of DTFS and DTSS.
_MIN_DOMAIN_WEIGHT = 0.25


class DtlHyperparameters(NamedTuple):
    #: The strength of the feature selector.
    beta: Strength
    #: λ. Zero disables DTSS.
    lam: float
    sigma: float
    weights: KernelWeights
    cost: float = 1.0


class TransferLearner:
    """Fits many candidates to one training set. Those with equal selections share one SVM."""

    def __init__(
        self, training_set: TrainingSet, selector: SelectorName, batch_size: int | None = None
    ) -> None:
        self._selector, self._batch_size = get_selector(selector), batch_size
        self._functions: dict[DtlHyperparameters, DecisionFunction | None] = (
            training_set.get_or_compute((TransferLearner, selector, batch_size), dict)
        )
        self._training_set, self._loss_weights = training_set, np.ones(len(training_set.labels))
        if training_set.domain is not None:
            self._training_set, self._loss_weights = training_set.get_or_compute(
                _drop_unweighted_studies, lambda: _drop_unweighted_studies(training_set)
            )

    def __call__(self, candidates: Sequence[DtlHyperparameters]) -> list[DecisionFunction | None]:
        # Sorted, each SVM is close to the one that it is warm-started from.
        if new := sorted({*candidates} - self._functions.keys()):
            self._fit_candidates(self._training_set, new)
        return [self._functions[params] for params in candidates]

    def _fit_candidates(
        self, training_set: TrainingSet, candidates: list[DtlHyperparameters]
    ) -> None:
        feature_masks = self._selector.get_feature_masks(training_set)
        problems = [(feature_masks[p.beta].tobytes(), p.sigma, p.lam) for p in candidates]
        row_masks = np.empty((len(candidates), len(training_set.labels)), bool)
        for rows, batch in training_set.get_or_compute(
            (split_into_batches, self._batch_size),
            lambda: split_into_batches(training_set, self._batch_size),
        ):
            row_masks[:, rows] = _get_row_masks(batch, problems)
        svm, fits = TransferSvm(training_set, self._loss_weights), {}
        for params, row_mask in zip(candidates, row_masks, strict=True):
            feature_mask = feature_masks[params.beta]
            key = feature_mask.tobytes(), row_mask.tobytes(), params.weights, params.cost
            if key not in fits:
                fits[key] = svm.fit(params.weights, feature_mask, row_mask, params.cost)
            self._functions[params] = fits[key]


@dataclass(kw_only=True, eq=False, repr=False)
class DomainTransfer(TabularMethod[DtlHyperparameters]):
    """`DomainTransferClassifier` documents the fields."""

    search_rounds: int = 1
    selector: SelectorName = "dtfs"
    select_people: bool = True
    batch: int | None = 400

    _is_svm = True

    def _make_learner(self, training_set: TrainingSet) -> TransferLearner:
        return TransferLearner(training_set, self.selector, self.batch)

    def _select_hyperparameters(
        self, search: HyperparameterSearch[DtlHyperparameters]
    ) -> DtlHyperparameters:
        """Search β with λ, then σ, then the kernel weights.

        If many subjects lack a modality, too few inform its weight, so C is searched instead.
        If a target class is rare, C is searched too.
        """
        selector, training_set = get_selector(self.selector), search.training_set
        incomplete_fraction = np.mean(~training_set.has_modality.all(axis=1))
        is_full_method = self.selector == "dtfs" and self.select_people
        incomplete = is_full_method and incomplete_fraction > MAX_INCOMPLETE_FRACTION
        lambdas = PENALTIES if self.select_people else (0.0,)
        weights = get_default_weights(training_set.modality_names)
        # These β and λ apply during the search for C, and when there are no inner folds.
        cost = get_initial_cost(training_set)
        best = DtlHyperparameters(selector.default_strength, lambdas[-1], 2.0, weights, cost)
        for _ in range(self.search_rounds):
            if incomplete or search.is_conservative:
                best = search.select_best([best._replace(cost=cost) for cost in COSTS], best)
            grid = [best._replace(beta=b, lam=lam) for b in selector.strengths for lam in lambdas]
            best = search.select_best(grid, best)
            if self.select_people:
                best = search.select_best([best._replace(sigma=s) for s in BANDWIDTHS], best)
            if not incomplete:
                best = search_kernel_weights(search, best)
        return best

    def _selects_features(self) -> bool:
        return self.selector is not None

    def _describe_hyperparameters(
        self, params: DtlHyperparameters, training_set: TrainingSet
    ) -> dict[str, Any]:
        description = get_selector(self.selector).describe_strength(params.beta)
        if self.select_people:
            description |= {"lambda": params.lam, "sigma": params.sigma}
            if (batch_count := _count_batches(training_set, self.batch)) > 1:
                description["DTSS batches"] = batch_count
        if params.cost != 1:
            description["C"] = params.cost
        description |= describe_study_weights(training_set, _compute_loss_weights(training_set))
        return description | {"weights": training_set.label_by_modality(params.weights)}


def _compute_loss_weights(training_set: TrainingSet) -> np.ndarray:
    weights = compute_subject_weights(training_set)
    return weights * (weights >= _MIN_DOMAIN_WEIGHT)


def _drop_unweighted_studies(training_set: TrainingSet) -> tuple[TrainingSet, np.ndarray]:
    """Return the training set without auxiliary studies of zero weight, and its loss weights."""
    weights = _compute_loss_weights(training_set)
    rows = (weights > 0) | training_set.target
    return replace(training_set, auxiliary=weights > 0).select_rows(rows), weights[rows]


def _count_batches(training_set: TrainingSet, batch_size: int | None) -> int:
    return math.ceil(len(training_set.labels) / batch_size) if batch_size else 1


def split_into_batches(
    training_set: TrainingSet, batch_size: int | None
) -> list[tuple[np.ndarray, TrainingSet]]:
    """Return the row indices and the training set of each batch of at most `batch_size` rows.

    Rows are sorted by domain, label and feature sum and assigned round-robin, so the batches are
    similar and do not depend on row order.
    """
    count = _count_batches(training_set, batch_size)
    keys = [training_set.features.sum(axis=1), training_set.labels, training_set.target]
    order = np.lexsort(keys)
    batches = (np.sort(order[start::count]) for start in range(count))
    return [(rows, training_set.select_rows(rows)) for rows in batches]


def _get_row_masks(
    batch: TrainingSet, problems: Sequence[tuple[bytes, float, float]]
) -> list[np.ndarray]:
    """Return the cached DTSS selection for each problem: a feature mask as bytes, σ and λ."""
    masks: dict[tuple[bytes, float, float], np.ndarray] = batch.get_or_compute("DTSS", dict)
    paths = defaultdict(set)
    for mask_bytes, sigma, lam in problems:
        if not lam:
            masks.setdefault((mask_bytes, sigma, lam), np.ones(len(batch.labels), bool))
        elif (mask_bytes, sigma, lam) not in masks:
            paths[mask_bytes, sigma].add(lam)
    modality_columns = batch.get_modality_columns()
    kernels: dict[tuple[bytes, float], CrossDomainKernel] = {}
    for (mask_bytes, sigma), lambdas in paths.items():
        feature_mask = np.frombuffer(mask_bytes, bool)
        selected_columns = [columns[feature_mask[columns]] for columns in modality_columns]
        # Cache only the previous path's kernels, to bound memory. Adjacent paths share most.
        kernels = {
            (columns.tobytes(), sigma): kernels.get((columns.tobytes(), sigma))
            or CrossDomainKernel(batch.features[:, columns], batch.labels, sigma, measured)
            for columns, measured in zip(selected_columns, batch.has_modality.T, strict=True)
            if len(columns)
        }
        path = sorted(lambdas, reverse=True)
        empty = np.zeros((len(path), len(batch.labels)), bool)
        selections = select_subjects(list(kernels.values()), path) if kernels else empty
        for lam, selection in zip(path, selections, strict=True):
            masks[mask_bytes, sigma, lam] = selection
    return [masks[problem] for problem in problems]
