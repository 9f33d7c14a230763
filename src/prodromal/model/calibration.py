"""Map scores to risks, and choose the threshold for a positive prediction."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from msgspec import Struct, field, structs

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.columns import get_modality
from prodromal.cohort.eligibility import FEATURE_INPUTS
from prodromal.cohort.features import MIN_SUBJECT_COUNT, find_tested_modalities, retain_features
from prodromal.cohort.follow_up import compute_censoring_weights
from prodromal.cohort.participants import Participants
from prodromal.methods.base import MIN_CLASS_SIZE, Predictor
from prodromal.methods.tabular.feature_distribution import compute_attenuation
from prodromal.model.modality_patterns import (
    ModalityPattern,
    compute_pattern_offsets,
    estimate_offset_variance,
    find_frequent_patterns,
)

#: In log-odds per standard deviation of the score. Without this bound, a fit to noise could reverse
#: a model's ranking.
_MIN_SLOPE = 0.05
_Z_95 = 1.96
#: The attenuation by missing values depends on the slope, so the fit is repeated.
_ATTENUATION_ITERATION_COUNT = 4


def sigmoid(values: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -values))


@dataclass(frozen=True)
class Missingness:
    """What each person's risk depends on beside the score."""

    #: The variance that missing values leave in the score.
    variances: np.ndarray
    #: `find_tested_modalities`, for the predictor's modalities.
    tested: pd.DataFrame

    @classmethod
    def from_cohort(cls, predictor: Predictor, cohort: Cohort) -> Self:
        modalities = list(dict.fromkeys(map(get_modality, predictor.encoder.features)))
        tested = pd.DataFrame(index=cohort.people.index)
        if modalities:
            if len(predictor.encoder.features) < cohort.features.shape[1]:  # as `predict` sees it
                cohort = retain_features(cohort, predictor.encoder.features)
            tested = find_tested_modalities(cohort)[modalities]
        return cls(predictor.compute_missing_variances(cohort), tested)


class Calibration(Struct, frozen=True, forbid_unknown_fields=True):
    """risk = sigmoid(slope × adjusted score + intercept). Each `name=` is a key of `model.json`."""

    slope: float = field(name="slope")
    intercept: float = field(name="intercept")
    #: The score at which the log-odds have the least standard error, that error, and the slope's.
    #: Format 1 lacks this field and the next.
    standard_errors: tuple[float, float, float] | None = field(name="errors", default=None)
    #: The mean and standard deviation of the held-out scores in each class, the positive first.
    class_moments: list[tuple[float, float]] | None = field(name="classes", default=None)
    #: Empty unless the patterns differ in their outcomes by more than the scores explain.
    patterns: list[ModalityPattern] = field(name="patterns", default_factory=list)

    def adjust_scores(self, scores: np.ndarray, missingness: Missingness) -> np.ndarray:
        """Add the pattern's offset to the log-odds, and integrate over the missing values.

        The last axis of `scores` is the people.
        """
        offsets, _ = compute_pattern_offsets(self.patterns, missingness.tested)
        log_odds = self.slope * scores + self.intercept
        attenuation = compute_attenuation(self.slope**2 * missingness.variances)
        return scores + ((log_odds + offsets) / attenuation - log_odds) / self.slope

    def compute_risks(self, scores: np.ndarray) -> np.ndarray:
        """Return the risks of adjusted `scores`."""
        with np.errstate(invalid="ignore"):  # a NaN score gives a NaN risk
            return sigmoid(self.slope * scores + self.intercept)

    def compute_risk_intervals(
        self, scores: np.ndarray, score_errors: np.ndarray, missingness: Missingness | None = None
    ) -> np.ndarray:
        """Return (2, people): 95% limits, from the calibration, `score_errors` and `missingness`.

        NaN in `score_errors` counts as 0. Without `standard_errors`, the limits are NaN.
        """
        centre, level_error, slope_error = self.standard_errors or [np.nan] * 3
        missingness = missingness or _build_complete_rows(len(scores))
        offsets, offset_errors = compute_pattern_offsets(self.patterns, missingness.tested)
        errors = np.hypot(np.maximum(level_error, offset_errors), slope_error * (scores - centre))
        variances = (errors / self.slope) ** 2 + np.nan_to_num(score_errors) ** 2
        margins = _Z_95 * np.sqrt(variances + missingness.variances)
        means, adjusted = scores + offsets / self.slope, self.adjust_scores(scores, missingness)
        limits = np.minimum(means - margins, adjusted), np.maximum(means + margins, adjusted)
        return self.compute_risks(np.array(limits))

    def invert_risk(self, risk: float) -> float:
        """Return the score that has this `risk`."""
        return float((np.log(risk / (1 - risk)) - self.intercept) / self.slope)


def can_score_unresolved(predictor: Predictor, unresolved: Cohort) -> bool:
    """Return whether all inputs of `predictor` are loaded, which images never are."""
    has_features = set(predictor.encoder.features) <= set(unresolved.features)
    return has_features and predictor.required_inputs == FEATURE_INPUTS


def calibrate_to_incidence(
    participants: Participants,
    predictor: Predictor,
    indices: np.ndarray,
    scores: np.ndarray,
    *,
    slope: float | None = None,
    is_calibrated: bool = False,
) -> tuple[Calibration | None, np.ndarray]:
    """Fit the calibration to the cumulative incidence at risk. Return it and the adjusted `scores`.

    `scores` are the held-out scores of the target people at `indices`. `predictor` adds those of
    unresolved converters, on whom no classifier has trained. A given `slope` is not fitted. Scores
    that are log-odds already (`is_calibrated`) get only errors and pattern offsets.
    """
    follow_up, unresolved = compute_censoring_weights(participants), participants.unresolved
    positive = participants.positive[participants.target][indices]
    weights, observed = follow_up.get_subset_weights(indices, positive), None
    cohort = participants.cohort.take(participants.target).take(indices)
    outcomes, target_count = follow_up.outcomes, len(follow_up.weights)
    if outcomes and outcomes.is_complete and len(indices) == target_count:
        extra_indices = np.flatnonzero(outcomes.weights[target_count:])
        if not len(extra_indices) or can_score_unresolved(predictor, unresolved):
            indices = np.r_[indices, target_count + extra_indices]
            if len(extra_indices):
                scores = np.r_[scores, predictor.compute_scores(unresolved.take(extra_indices))]
                cohort = participants.at_risk.take(indices)
            weights, observed = outcomes.weights[indices], outcomes.observed[indices]
            weights = weights / weights.mean()
    missingness = Missingness.from_cohort(predictor, cohort)
    slope = 1.0 if is_calibrated else slope
    calibration = fit_calibration(scores, positive, weights, observed, missingness, slope)
    if calibration:
        if is_calibrated and not calibration.patterns:
            calibration = structs.replace(calibration, intercept=0.0)
        scores = calibration.adjust_scores(scores, missingness)
    return calibration, scores[: len(positive)]


def fit_calibration(
    scores: np.ndarray,
    positive: np.ndarray,
    weights: np.ndarray,
    observed: np.ndarray | None = None,
    missingness: Missingness | None = None,
    slope: float | None = None,
) -> Calibration | None:
    """Fit Platt scaling to held-out `scores`, with the weighted mean risk of `observed`.

    `observed` is each person's probability of conversion by the window, by default the label.
    `positive` labels the first people, and any others are unresolved. The result is None if a
    class has fewer than `MIN_CLASS_SIZE` people. A given `slope` is not fitted.
    """
    observed = 1.0 * (positive if observed is None else observed)
    missingness = missingness or _build_complete_rows(len(scores))
    negatives, positives = np.bincount(positive, minlength=2)
    if min(negatives, positives) < MIN_CLASS_SIZE:
        return None
    # Platt's smoothed labels keep the slope finite when the scores separate the classes.
    smoothed = observed * (positives + 1) / (positives + 2) + (1 - observed) / (negatives + 2)
    deviation, variances = scores.std() or 1.0, missingness.variances
    z_scores = (scores - scores.mean()) / deviation

    def fit_line(groups: np.ndarray, penalty: float) -> tuple[Calibration, np.ndarray]:
        """Return the calibration, and a ridge-penalised offset for each column of `groups`."""
        levels = np.c_[np.ones(len(scores)), groups]
        penalties, z_slope = np.r_[0, np.full(groups.shape[1], penalty)], (slope or 0) * deviation
        if slope is None:
            for _ in range(_ATTENUATION_ITERATION_COUNT if variances.any() else 1):
                attenuation = compute_attenuation((z_slope / deviation) ** 2 * variances)
                design = np.c_[z_scores, levels] / np.c_[attenuation]
                fitted = fit_logistic(design, smoothed, weights, penalties=np.r_[0, penalties])
                z_slope = max(fitted[0], _MIN_SLOPE)
        score_slope = slope or float(z_slope / deviation)
        attenuation = compute_attenuation(score_slope**2 * variances)
        design, offset = levels / np.c_[attenuation], z_slope * z_scores / attenuation
        fitted = fit_logistic(design, observed, weights * attenuation, offset, penalties)
        return Calibration(score_slope, float(fitted[0] - score_slope * scores.mean())), fitted[1:]

    tested, groups = find_frequent_patterns(missingness.tested)
    calibration, _ = fit_line(groups[:, :0], 0)
    risks = calibration.compute_risks(calibration.adjust_scores(scores, missingness))
    information = weights * risks * (1 - risks)
    totals = information @ groups + 1e-9
    precisions = totals**2 / (information * weights @ groups + 1e-9)
    if variance := estimate_offset_variance(
        weights * (observed - risks) @ groups / totals, precisions
    ):
        calibration, offsets = fit_line(groups, 1 / variance)
        counts = np.maximum(weights * (1 - observed) @ groups, MIN_SUBJECT_COUNT)
        fractions = np.maximum(counts / counts.sum(), 0.01).round(2)
        columns = offsets, (precisions + 1 / variance) ** -0.5, fractions
        patterns = list(map(ModalityPattern, tested, *(column.tolist() for column in columns)))
        calibration = structs.replace(calibration, patterns=patterns)
    adjusted = calibration.adjust_scores(scores, missingness)
    class_scores = [adjusted[: len(positive)][mask] for mask in (positive, ~positive)]
    return structs.replace(
        calibration,
        standard_errors=_compute_standard_errors(
            scores, calibration.compute_risks(adjusted), weights
        ),
        class_moments=[(float(values.mean()), float(values.std())) for values in class_scores],
    )


def fit_logistic(
    design: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    offset: np.ndarray | float = 0,
    penalties: np.ndarray | float = 0,
) -> np.ndarray:
    """Return the coefficients of a weighted ridge logistic regression on `targets` in [0, 1]."""
    coefficients = np.zeros(design.shape[1])
    for _ in range(100):
        risks = sigmoid(design @ coefficients + offset)
        hessian = design.T * (weights * risks * (1 - risks)) @ design
        gradient = design.T @ (weights * (targets - risks)) - penalties * coefficients
        step = np.linalg.lstsq(hessian + penalties * np.eye(len(hessian)), gradient)[0]
        coefficients += step / max(1, np.abs(design @ step).mean() / 2)
        if np.abs(step).max() < 1e-10:
            break
    return coefficients


def _build_complete_rows(row_count: int) -> Missingness:
    return Missingness(np.zeros(row_count), pd.DataFrame(index=range(row_count)))


def _compute_standard_errors(
    scores: np.ndarray, risks: np.ndarray, weights: np.ndarray
) -> tuple[float, float, float]:
    """Return the score at which level and slope are uncorrelated, and their standard errors."""
    information = weights * risks * (1 - risks)
    centre = np.average(scores, weights=information)
    level_error, slope_error = (
        float(np.sqrt(squares @ (information * weights)) / (squares @ information or 1))
        for squares in (np.ones(len(scores)), (scores - centre) ** 2)
    )
    return float(centre), level_error, slope_error


def find_youden_threshold(scores: np.ndarray, positive: np.ndarray) -> float:
    """Return the midpoint between two scores that maximises sensitivity plus specificity."""
    values, value_indices = np.unique(scores, return_inverse=True)
    if len(values) < 2:
        return float(values[0])
    increments = np.where(positive, -1 / positive.sum(), 1 / (~positive).sum())
    youden = np.bincount(value_indices, increments).cumsum()[:-1]
    best_indices = np.flatnonzero(youden >= youden.max() - 1e-12)
    index = best_indices[len(best_indices) // 2]
    return float(values[index : index + 2].mean())
