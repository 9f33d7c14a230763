"""One method's predictions as arrays, and their metrics under any bootstrap counts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from prodromal.cohort.follow_up import CensoringWeights
from prodromal.evaluation.statistics.delong import (
    compute_auc_and_error,
    compute_placements,
    compute_two_sided_p,
)
from prodromal.model.calibration import fit_logistic, sigmoid

#: The subjects that a figure needs in each class that it describes.
MIN_CLASS_SIZE = 5


@dataclass(frozen=True)
class PredictionArrays:
    """Labels and censoring weights as (subjects,), and predictions as (repeats, subjects)."""

    positive: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    predicted: np.ndarray
    #: None unless every model was calibrated.
    risks: np.ndarray | None
    #: None without event times, and in a subset.
    follow_up: CensoringWeights | None = None
    #: `risks`, then those of the unresolved subjects. None if any is missing, or `follow_up` is.
    at_risk_risks: np.ndarray | None = None
    #: `risks` without the offsets for who had which test, if there are any.
    risks_without_pattern: np.ndarray | None = None
    #: True for an existing score, which has one scale in all folds, while its risks do not.
    is_ranked_by_score: bool = False

    @classmethod
    def from_table(cls, predictions: pd.DataFrame) -> Self:
        """Convert one method's rows, which list the same subjects in each repeat."""
        repeat_count = predictions["repeat"].nunique()
        labels, weights, scores, predicted, risks = (
            predictions[column].to_numpy().reshape(repeat_count, -1)
            for column in ("label", "weight", "score", "predicted", "risk")
        )
        complete_risks = None if np.isnan(risks).any() else risks
        arrays = cls(labels[0] == 1, weights[0], scores, predicted == 1, complete_risks)
        if (column := predictions.get("risk_without_pattern")) is None or column.isna().any():
            return arrays
        return replace(arrays, risks_without_pattern=column.to_numpy().reshape(repeat_count, -1))

    def add_follow_up(self, follow_up: CensoringWeights, unresolved_risks: np.ndarray) -> Self:
        """Return a copy with `follow_up`. `unresolved_risks` is (repeats, unresolved subjects)."""
        if self.risks is None or np.isnan(unresolved_risks).any():
            return replace(self, follow_up=follow_up)
        return replace(self, follow_up=follow_up, at_risk_risks=np.c_[self.risks, unresolved_risks])

    def get_calibration_sample(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the risks as (repeats, subjects), the outcomes at the window, and the weights.

        If the unresolved subjects have no risks, the weighted labels represent them.
        """
        outcomes = self.follow_up.outcomes if self.follow_up else None
        if self.at_risk_risks is not None and outcomes and outcomes.is_complete:
            mask = outcomes.weights > 0
            return self.at_risk_risks[:, mask], outcomes.observed[mask], outcomes.weights[mask]
        return self.scores if self.risks is None else self.risks, 1.0 * self.positive, self.weights

    @property
    def mean_risk(self) -> float:
        """The mean risk of all subjects at risk, or NaN without risks."""
        if self.risks is None:
            return np.nan
        if self.at_risk_risks is not None:
            return float(self.at_risk_risks.mean())
        return float(np.average(self.risks.mean(axis=0), weights=self.weights))

    @property
    def min_class_size(self) -> int:
        return int(min(self.positive.sum(), (~self.positive).sum()))

    @property
    def ranking(self) -> np.ndarray:
        """The risks, which have the same scale in every fold, or else the scores.

        They exclude who had which test, which would raise the AUC even of uninformative values.
        """
        if self.risks is None or self.is_ranked_by_score:
            return self.scores
        return self.risks if self.risks_without_pattern is None else self.risks_without_pattern

    @cached_property
    def placements(self) -> np.ndarray:
        return compute_placements(self.ranking, self.positive)

    def compute_delong_p(self, other: Self) -> np.ndarray:
        """Return DeLong's p-value in each repeat, against `other` on the same subjects."""
        differences = self.placements - other.placements
        return compute_two_sided_p(*compute_auc_and_error(differences, self.positive))

    def take(self, subjects: np.ndarray) -> Self:
        """Return the subset that the indices or the mask `subjects` selects."""
        return type(self)(
            self.positive[subjects],
            self.weights[subjects],
            self.scores[:, subjects],
            self.predicted[:, subjects],
            None if self.risks is None else self.risks[:, subjects],
            risks_without_pattern=None if self.risks is None else self.ranking[:, subjects],
            is_ranked_by_score=self.is_ranked_by_score,
        )


def compute_metrics(arrays: PredictionArrays, counts: np.ndarray) -> dict[str, np.ndarray]:
    """Return each metric as (samples,), averaged over repeats. `counts` is (samples, subjects)."""
    positive, predicted = arrays.positive, arrays.predicted
    positives, negatives = (counts @ mask[:, np.newaxis] for mask in (positive, ~positive))
    true_positives = counts @ (predicted & positive).T
    false_positives = counts @ (predicted & ~positive).T
    sensitivity, specificity = true_positives / positives, 1 - false_positives / negatives
    by_repeat = {
        "auc": np.column_stack([_compute_auc(row, positive, counts) for row in arrays.ranking]),
        "accuracy": (true_positives + negatives - false_positives) / (positives + negatives),
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "sensitivity": sensitivity,
        "specificity": specificity,
        "f1": 2 * true_positives / (true_positives + false_positives + positives),
    }
    return {name: values.mean(axis=1) for name, values in by_repeat.items()}


def _compute_auc(ranking: np.ndarray, positive: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the AUC of one repeat in each sample. Ties count half."""
    negatives = np.flatnonzero(~positive)
    negatives = negatives[np.argsort(ranking[negatives])]
    cumulative = np.pad(counts[:, negatives].cumsum(axis=1), ((0, 0), (1, 0)))
    below, below_or_tied = (
        cumulative[:, np.searchsorted(ranking[negatives], ranking[positive], side)]
        for side in ("left", "right")
    )
    positive_counts = counts[:, positive]
    concordant = (positive_counts * (below + below_or_tied) / 2).sum(axis=1)
    return concordant / (positive_counts.sum(axis=1) * cumulative[:, -1])


def compute_brier_score(arrays: PredictionArrays) -> tuple[float, float]:
    """Return the Brier score and its standard error, or NaN without risks."""
    if arrays.risks is None:
        return np.nan, np.nan
    risks, observed, weights = arrays.get_calibration_sample()
    losses = ((risks - observed) ** 2).mean(axis=0) + observed * (1 - observed)
    score = np.average(losses, weights=weights)
    return float(score), float(np.linalg.norm(weights * (losses - score)) / weights.sum())


def compute_calibration_slope(arrays: PredictionArrays) -> tuple[float, float]:
    """Return the slope of the outcome on the risks' log-odds, averaged over repeats, and its error.

    1 is ideal, and less means that the risks are too extreme. The standard error comes from each
    subject's influence, averaged over repeats. Both are NaN if no finite slope exists.
    """
    if arrays.risks is None:
        return np.nan, np.nan
    all_risks, observed, weights = arrays.get_calibration_sample()
    slopes, influences = [], []
    for risks in np.clip(all_risks, 1e-12, 1 - 1e-12):
        cases, controls = risks[observed > 0], risks[observed < 1]
        if (
            not (cases.size and controls.size)
            or cases.min() >= controls.max()
            or controls.min() >= cases.max()
        ):
            return np.nan, np.nan
        design = np.c_[np.log(risks / (1 - risks)), np.ones(len(risks))]
        coefficients = fit_logistic(design, observed, weights)
        fitted = sigmoid(design @ coefficients)
        information = design.T * (weights * fitted * (1 - fitted)) @ design
        slopes.append(coefficients[0])
        influences.append(design @ np.linalg.pinv(information)[0] * weights * (observed - fitted))
    return float(np.mean(slopes)), float(np.linalg.norm(np.mean(influences, axis=0)))
