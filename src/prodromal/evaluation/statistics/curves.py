"""ROC, calibration and decision curves, averaged over repeats."""

import numpy as np

from prodromal.evaluation.statistics.metrics import PredictionArrays


def compute_roc_curve(
    arrays: PredictionArrays, strata: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of false-positive rates, and the mean sensitivity at each.

    The curves of `strata` are weighted by their pairs, so that the area is the stratified AUC.
    """
    grid, sensitivities, pair_counts = np.linspace(0, 1, 401), [], []
    masks = (
        [np.ones_like(arrays.positive)] if strata is None else strata == np.c_[np.unique(strata)]
    )
    for stratum in map(arrays.take, masks):
        if not stratum.min_class_size:
            continue
        for ranking in stratum.ranking:
            _, levels = np.unique(-ranking, return_inverse=True)
            false_positive_rates, true_positive_rates = (
                np.r_[0, np.bincount(levels, mask).cumsum() / mask.sum()]
                for mask in (~stratum.positive, stratum.positive)
            )
            sensitivities.append(np.interp(grid, false_positive_rates, true_positive_rates))
            pair_counts.append(np.bincount(stratum.positive).prod())
    return np.r_[0, grid], np.r_[0, np.average(sensitivities, axis=0, weights=pair_counts)]


def compute_net_benefit(
    arrays: PredictionArrays, thresholds: np.ndarray, *, treat_all: bool = False
) -> np.ndarray:
    """Return true positives minus odds-weighted false positives, per subject, at each threshold."""
    risks, observed, weights = arrays.get_calibration_sample()
    risks, fractions = np.ones_like(risks) if treat_all else risks, weights / weights.sum()
    net_benefits = []
    for threshold in thresholds:
        benefits = observed - (1 - observed) * threshold / (1 - threshold)
        net_benefits.append(((risks >= threshold) @ (fractions * benefits)).mean())
    return np.array(net_benefits)
