"""Fit the features' distribution to a training set, and impute its missing cells."""

from dataclasses import replace

import numpy as np

from prodromal.methods.tabular.feature_distribution import FeatureDistribution
from prodromal.methods.tabular.inner_folds import InnerFold, InnerFolds
from prodromal.methods.tabular.training_set import DecisionFunction, TrainingSet


def fit_target_distribution(
    training_set: TrainingSet, weights: np.ndarray | None = None
) -> FeatureDistribution:
    """Fit the distribution of the target subjects' features. It reads no target label.

    Each auxiliary class is shifted to the target mean, and so contributes only its covariance.
    """
    values = restore_missing_cells(training_set.features, training_set.missing_mask)
    target_mean = _compute_means(values[training_set.target])
    for label in (-1, 1):
        rows = ~training_set.target & (training_set.labels == label)
        values[rows] += np.nan_to_num(target_mean - _compute_means(values[rows]))
    return FeatureDistribution.fit(values, training_set.modality, weights)


def fit_independent_modalities(training_set: TrainingSet) -> FeatureDistribution:
    """Fit a distribution under which an absent modality is imputed by its training mean."""
    values = restore_missing_cells(training_set.features, training_set.missing_mask)
    mean, noise_variances, blocks = *np.zeros((2, values.shape[1])), []
    for columns in training_set.get_modality_columns():
        block = FeatureDistribution.fit(values[:, columns], np.zeros_like(columns))
        noise_variances[columns] = block.noise_variances
        blocks.append(np.zeros((len(mean), block.loadings.shape[1])))
        blocks[-1][columns] = block.loadings
    return FeatureDistribution(mean, np.hstack(blocks), noise_variances)


def impute_folds(folds: InnerFolds, distribution: FeatureDistribution) -> InnerFolds:
    """Replace the zeros in the folds' missing cells by their conditional means."""

    def impute_fold(fold: InnerFold) -> InnerFold:
        training, held_out = (
            distribution.impute(restore_missing_cells(rows.features, rows.missing_mask))
            for rows in (fold.training_set, fold)
        )
        training_set = replace(fold.training_set, features=training)
        return replace(fold, training_set=training_set, features=held_out)

    return replace(folds, full=impute_fold(folds.full), inner=list(map(impute_fold, folds.inner)))


def adjust_held_out_scores(
    folds: InnerFolds,
    distribution: FeatureDistribution,
    final: DecisionFunction,
    inner: list[DecisionFunction],
    scores: np.ndarray,
) -> np.ndarray:
    """Return `scores` as imputed by the final `distribution`, at the level of the `final` function.

    With imputed rows an SVM's intercept varies between the `inner` fits. Calibration would
    otherwise apply their mean error to a function that does not have it.
    """

    def compute_mean_score(fold: InnerFold, function: DecisionFunction) -> float:
        values = restore_missing_cells(fold.training_set.features, fold.training_set.missing_mask)
        imputed = distribution.impute(values[fold.training_set.target])
        return float(imputed.mean(axis=0) @ function.weights + function.intercept)

    scores, optimism = scores.copy(), np.empty(len(scores))
    for fold, function in zip(folds.inner, inner, strict=True):
        imputed = distribution.impute(restore_missing_cells(fold.features, fold.missing_mask))
        scores[fold.held_out] += (imputed - fold.features) @ function.weights
        held_out_scores = function.compute_scores(imputed, fold.missing_mask)
        optimism[fold.held_out] = compute_mean_score(fold, function) - held_out_scores
    return scores - scores.mean() + compute_mean_score(folds.full, final) - optimism.mean()


def restore_missing_cells(features: np.ndarray, missing_mask: np.ndarray | None) -> np.ndarray:
    """Return a copy of `features` with NaN at `missing_mask`."""
    return np.where(False if missing_mask is None else missing_mask, np.nan, features)


def _compute_means(values: np.ndarray) -> np.ndarray:
    """Return each column's mean, or NaN for an empty column."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)
