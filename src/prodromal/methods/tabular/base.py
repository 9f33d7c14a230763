"""The steps common to all tabular methods: z-score, search on inner folds, refit to all rows."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Literal, cast

import numpy as np
from sklearn.utils import check_random_state
from threadpoolctl import ThreadpoolController

from prodromal.execution.serialization import compute_fingerprint
from prodromal.methods.tabular.feature_distribution import FeatureDistribution
from prodromal.methods.tabular.inner_folds import FeaturePreprocessor, InnerFolds, PanelMask
from prodromal.methods.tabular.linear_predictor import LinearCoefficients
from prodromal.methods.tabular.missing_values import (
    adjust_held_out_scores,
    fit_target_distribution,
    impute_folds,
    restore_missing_cells,
)
from prodromal.methods.tabular.search import CRITERIA, HyperparameterSearch, Learner
from prodromal.methods.tabular.training_set import DecisionFunction, TrainingSet, has_both_classes

# Scanning the loaded libraries is slow, so it is done once, at the first fit.
_get_threadpool_controller = cache(ThreadpoolController)


@dataclass(frozen=True)
class TabularFitResult:
    preprocessor: FeaturePreprocessor
    decision_function: DecisionFunction
    #: The decision function in the features' original units, or None if it is not linear.
    coefficients: LinearCoefficients | None
    #: The selected hyperparameters, as JSON values.
    parameters: dict[str, Any]
    #: Mask of the selected features, or None if the method does not select.
    selected: np.ndarray | None
    inner_fold_count: int
    #: Held-out scores of the target subjects, or None without inner folds.
    inner_scores: np.ndarray | None
    #: The distribution that imputed the z-scores in training, if any were missing.
    training_distribution: FeatureDistribution | None = None

    def compute_scores(self, features: np.ndarray, sites: np.ndarray | None) -> np.ndarray:
        """Score raw `features` (subjects, features), with NaN for missing values."""
        if self.coefficients:
            return self.coefficients.compute_scores(self.preprocessor.harmonise(features, sites))
        z_scores = self.preprocessor.transform(features, sites)
        missing_mask = np.isnan(features)
        if distribution := self.training_distribution:
            z_scores = distribution.impute(restore_missing_cells(z_scores, missing_mask))
        return self.decision_function.compute_scores(z_scores, missing_mask)


@dataclass(kw_only=True, eq=False, repr=False)
class TabularMethod[Params: Hashable](ABC):
    """A subclass defines how to fit hyperparameters of type `Params`, and how to search them."""

    #: The maximum number of inner folds.
    folds: int = 10
    #: The metric of the pooled held-out scores that the search maximises.
    criterion: Literal["auc", "accuracy"] = "auc"
    #: Seeds the inner folds.
    random_state: int | np.random.RandomState | None = 0

    #: z-scores are clipped to ± this limit.
    _clip_limit: ClassVar[float] = np.inf
    #: An SVM's search has hundreds of candidates, so it is conservative if a class is rare.
    _is_svm: ClassVar[bool] = False

    @abstractmethod
    def _make_learner(self, training_set: TrainingSet) -> Learner[Params]:
        """Return a function that fits a list of candidates to the z-scored `training_set`."""

    @abstractmethod
    def _select_hyperparameters(self, search: HyperparameterSearch[Params]) -> Params:
        """Run the search, and return the best candidate."""

    def _describe_hyperparameters(
        self, params: Params, training_set: TrainingSet
    ) -> dict[str, Any]:
        """Return `params` as JSON values, for reports and model.json."""
        return {}

    def _select_training_rows(self, training_set: TrainingSet) -> TrainingSet:
        return training_set

    def _compute_inner_scores(
        self, search: HyperparameterSearch[Params], best: Params
    ) -> np.ndarray | None:
        return search.compute_nested_scores(best)

    def _selects_features(self) -> bool:
        """Whether to report `DecisionFunction.selected`."""
        return True

    def _fit_distribution(
        self, training_set: TrainingSet, weights: np.ndarray | None = None
    ) -> FeatureDistribution | None:
        """Return the distribution that imputes missing z-scores, or None to leave them at 0."""
        return fit_target_distribution(training_set, weights)

    def fit_training_set(
        self,
        training_set: TrainingSet,
        *,
        thread_count: int = 1,
        fold_cache: dict[Any, Any] | None = None,
        panels: Sequence[PanelMask] = (),
    ) -> TabularFitResult:
        """Search and fit. The result does not depend on `thread_count`.

        Methods that get the same `fold_cache` and equal training sets share their inner folds.
        If there are `panels`, they define the inner folds and the columns of each.
        """
        if self.criterion not in CRITERIA or self.folds < 2:
            raise ValueError(f"`criterion` must be in {list(CRITERIA)}, and `folds` at least 2.")
        if not has_both_classes(training_set.labels[training_set.target]):
            raise ValueError("The target rows contain one class or none, but both are required.")
        # With a rare class, the unweighted hinge loss is minimal near zero feature weights. That
        # classifier is accurate, but it ranks at random.
        training_set = replace(training_set, balances_classes=self.criterion == "auc")
        training_set = self._select_training_rows(training_set)
        with _get_threadpool_controller().limit(limits=1), ThreadPoolExecutor(thread_count) as pool:
            fold_cache = {} if fold_cache is None else fold_cache
            folds, distribution = self._get_folds(training_set, fold_cache, panels)
            executor = pool if thread_count > 1 else None
            search = HyperparameterSearch(
                folds,
                self._make_learner,
                criterion=self.criterion,
                executor=executor,
                is_conservative=self._is_svm and training_set.has_rare_class(training_set.target),
            )
            best, function = self._refit_best(search, self._select_hyperparameters(search))
            coefficients, scores = None, self._compute_inner_scores(search, best)
            if type(function) is DecisionFunction:  # subclasses are not linear
                coefficients, scores = self._build_coefficients(search, best, function, scores)
            return TabularFitResult(
                folds.full.preprocessor,
                function,
                coefficients,
                self._describe_hyperparameters(best, search.training_set)
                | ({"class weights": "balanced"} if search.is_conservative else {}),
                function.selected if self._selects_features() else None,
                len(folds.inner),
                scores,
                distribution,
            )

    def _get_folds(
        self, training_set: TrainingSet, fold_cache: dict[Any, Any], panels: Sequence[PanelMask]
    ) -> tuple[InnerFolds, FeatureDistribution | None]:
        """Return the imputed folds, and the distribution that imputed them."""
        if panels:  # conditional means would fill the columns that each fold must not see
            return InnerFolds.from_panels(training_set, panels, self._clip_limit), None
        seed = check_random_state(self.random_state).randint(2**31)
        options = self.folds, seed, self._clip_limit
        if (key := compute_fingerprint((vars(training_set), options))) not in fold_cache:
            fold_cache[key] = InnerFolds.from_training_set(training_set, *options)
        folds, distribution = fold_cache[key], None
        if np.isnan(training_set.features).any():
            # It reads no target label, so one fit serves all inner folds.
            distribution = self._fit_distribution(folds.full.training_set)
        return impute_folds(folds, distribution) if distribution else folds, distribution

    def _refit_best(
        self, search: HyperparameterSearch[Params], best: Params
    ) -> tuple[Params, DecisionFunction]:
        """Fit `best` to all rows, or the next ranked candidate if that fit is degenerate."""
        learner = self._make_learner(search.training_set)
        for params in [best, *search.rank_candidates()]:
            if function := learner([params])[0]:
                return params, function
        warnings.warn("No setting gave a classifier, so everyone scores 0.", stacklevel=4)
        return best, DecisionFunction(np.zeros(len(search.training_set.modality)), 0.0)

    def _build_coefficients(
        self,
        search: HyperparameterSearch[Params],
        best: Params,
        function: DecisionFunction,
        scores: np.ndarray | None,
    ) -> tuple[LinearCoefficients, np.ndarray | None]:
        """Convert `function` to original units, and adjust the held-out `scores` to match."""
        standardiser = search.folds.full.preprocessor.standardiser
        gain, distribution = (
            standardiser.gain,
            self._fit_distribution(search.training_set, function.weights),
        )
        fits = [] if scores is None else search.fit_inner_folds([best])
        inner = [cast(DecisionFunction, fit) for (fit,) in fits]
        if distribution and scores is not None and np.any(search.training_set.missing_mask):
            scores = adjust_held_out_scores(search.folds, distribution, function, inner, scores)
        scale = 1 / np.where(gain > 0, gain, 1)
        coefficients = LinearCoefficients(
            standardiser.centre,
            function.weights[np.newaxis] * gain,
            np.array([function.intercept]),
            np.ones((1, search.training_set.modality.max() + 1), bool),
            search.training_set.modality,
            standardiser.clip_limit * scale,
            _estimate_weight_errors(search.training_set, inner) * gain,
            distribution and distribution.rescale(scale),
        )
        return coefficients, scores


def _estimate_weight_errors(training_set: TrainingSet, inner: list[DecisionFunction]) -> np.ndarray:
    """Return each weight's jackknife error, scaled to reproduce that of the target scores.

    The weights of the `inner` folds are not stored: their differences identify a few subjects.
    """
    if not inner:
        return np.full(len(training_set.modality), np.nan)
    weights = np.array([function.weights for function in inner])
    features, variances = training_set.features[training_set.target], weights.var(axis=0)
    score_variance = (len(inner) - 1) * (features @ weights.T).var(axis=1).sum()
    return np.sqrt(variances * score_variance / ((features**2 @ variances).sum() or 1))
