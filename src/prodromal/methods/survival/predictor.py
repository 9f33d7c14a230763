"""Risk by horizon, from the hazards of conversion and of a competing event."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.incidence import COMPETING, CONVERTED, EventTimes
from prodromal.errors import InputError
from prodromal.methods.base import Arrays, Metadata
from prodromal.methods.encoding import FeatureEncoder
from prodromal.methods.survival.baseline_hazards import (
    get_normal_quadrature,
    update_baseline_hazard,
)
from prodromal.methods.survival.cox import RiskSets, solve_cox
from prodromal.methods.tabular.feature_distribution import compute_attenuation
from prodromal.methods.tabular.linear_predictor import LinearCoefficients
from prodromal.methods.tabular.predictor import LinearPredictor

_MIN_RISK, _MIN_LOG_HAZARD_STEP, _MAX_LOG_HAZARD = 1e-12, 1e-6, 50.0
#: For the variance of the log-odds, which grow exponentially as a risk approaches 1.
_MAX_LOG_ODDS = 7.0
#: A recalibration must not reverse the ranking.
_MIN_SLOPE = 0.05


@dataclass(frozen=True, kw_only=True)
class CoxPredictor(LinearPredictor):
    """The score is the log-odds of conversion by `horizon`. It implements `SupportsHorizons`.

    `coefficients` give the log hazard ratio of conversion, and `competing_coefficients` that of a
    competing event.
    """

    competing_coefficients: LinearCoefficients
    #: A regular grid from 0 to the end of follow-up, which reveals no person's event time.
    months: np.ndarray
    #: (2, months): the cumulative baseline hazard of each cause.
    baseline_hazards: np.ndarray
    horizon: float

    @property
    def max_horizon(self) -> float:
        return float(self.months[-1])

    def compute_scores(self, cohort: Cohort) -> np.ndarray:
        return self.compute_log_odds(cohort, [self.horizon])[:, 0]

    def compute_log_odds(self, cohort: Cohort, horizons: Sequence[float]) -> np.ndarray:
        log_hazards = self._compute_log_hazards(cohort)
        return self.integrate_missing(log_hazards, self.compute_covariances(cohort), horizons)[0]

    def compute_missing_variances(self, cohort: Cohort) -> np.ndarray:
        if not (covariances := self.compute_covariances(cohort)).any():
            return np.zeros(len(cohort))
        return self.integrate_missing(self._compute_log_hazards(cohort), covariances, [])[1]

    def compute_covariances(self, cohort: Cohort) -> np.ndarray:
        """Return (people, 2, 2): the covariance that missing values leave in the log hazards."""
        weights = np.r_[self.coefficients.weights, self.competing_coefficients.weights]
        return self._compute_missing_covariances(cohort, weights)

    def adapt_to_cohort(self, cohort: Cohort) -> Self:
        adapted, weights = super().adapt_to_cohort(cohort), self.competing_coefficients.weights
        return replace(
            adapted, competing_coefficients=replace(adapted.coefficients, weights=weights)
        )

    def update_hazards(self, cohort: Cohort, times: EventTimes, *, fits_slope: bool) -> Self:
        slope, old = 1.0, self.coefficients
        if fits_slope:
            design = self._compute_log_hazards(cohort)[:1].T
            risk_sets = RiskSets(times.midpoints, times.events == CONVERTED)
            slope = max(solve_cox(design, risk_sets, np.full(1, 1e-6), np.ones(1))[0], _MIN_SLOPE)
        weights, errors = slope * old.weights, slope * old.standard_errors
        updated = replace(self, coefficients=replace(old, weights=weights, standard_errors=errors))
        log_hazards = updated._compute_log_hazards(cohort)
        variances = updated.compute_covariances(cohort).diagonal(axis1=1, axis2=2).T
        baselines = [
            update_baseline_hazard(times, cause, scores, variance, self.months, baseline)
            for cause, scores, variance, baseline in zip(
                (CONVERTED, COMPETING), log_hazards, variances, self.baseline_hazards, strict=True
            )
        ]
        return replace(updated, baseline_hazards=np.array(baselines))

    def compute_contributions(self, cohort: Cohort) -> pd.DataFrame:
        """Scale each cause's terms, so that they sum to the score less the mean person's score."""
        log_hazards = self._compute_log_hazards(cohort)
        log_hazards[np.abs(log_hazards) < _MIN_LOG_HAZARD_STEP] = _MIN_LOG_HAZARD_STEP
        # The scores with neither cause's terms, with those of conversion, and with both.
        scores = [
            self.integrate_hazards(log_hazards * np.c_[mask], [self.horizon])[:, 0]
            for mask in ([0, 0], [1, 0], [1, 1])
        ]
        slopes = np.diff(scores, axis=0) / log_hazards
        conversion = self._sum_terms_by_feature(self.coefficients, cohort)
        competing = self._sum_terms_by_feature(self.competing_coefficients, cohort)
        terms = conversion.mul(slopes[0], axis="index") + competing.mul(slopes[1], axis="index")
        # The missing features share the effect of integrating over their values.
        is_missing = cohort.features[terms.columns].isna()
        remainders = (self.compute_scores(cohort) - scores[-1]) / is_missing.sum(axis=1).clip(1)
        return terms + is_missing.mul(remainders, axis="index")

    def integrate_missing(
        self, log_hazards: np.ndarray, covariances: np.ndarray, horizons: Sequence[float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return scores (people, horizons) and variances that give the mean risk by quadrature.

        `log_hazards` (2, people) are normal with `covariances`. The variance at `horizon` serves
        for all `horizons`, so that a calibrated risk never falls with time.
        """
        horizons = [self.horizon, *horizons]
        scores, variances = (
            self.integrate_hazards(log_hazards, horizons),
            np.zeros(len(covariances)),
        )
        if (rows := covariances.any(axis=(1, 2))).any():
            (first, first_weights), (second, second_weights) = map(get_normal_quadrature, (9, 3))
            nodes = np.array(np.meshgrid(first, second)).reshape(2, -1)
            weights = np.outer(second_weights, first_weights).ravel()
            roots = np.linalg.cholesky(covariances[rows] + 1e-9 * np.eye(2))
            points = log_hazards[:, rows, np.newaxis] + (roots @ nodes).swapaxes(0, 1)
            log_odds = self.integrate_hazards(points.reshape(2, -1), horizons)
            log_odds = log_odds.T.reshape(len(horizons), -1, len(weights))
            clipped = log_odds[0].clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
            deviations = clipped - (weights * clipped).sum(axis=1, keepdims=True)
            variances[rows] = (weights * deviations**2).sum(axis=1)
            risks = (weights / (1 + np.exp(-log_odds))).sum(axis=2)
            scores[rows] = (np.log(risks / (1 - risks)) * compute_attenuation(variances[rows])).T
        return scores[:, 1:], variances

    def integrate_hazards(self, log_hazards: np.ndarray, horizons: Sequence[float]) -> np.ndarray:
        """Map log hazard ratios (2, people) to log-odds of conversion (people, horizons).

        Both hazards are constant within each step of `months`.
        """
        months = np.union1d(self.months[self.months < max(horizons)], horizons)
        increments = np.diff([np.interp(months, self.months, row) for row in self.baseline_hazards])
        ratios = np.exp(np.clip(log_hazards, -_MAX_LOG_HAZARD, _MAX_LOG_HAZARD))
        survival, risk, risks_by_month = np.ones(ratios.shape[1]), np.zeros(ratios.shape[1]), {}
        for month, increment in zip(months[1:], increments.T, strict=True):
            if increment.any():
                conversion, competing = ratios * increment[:, np.newaxis]
                event_probability = -survival * np.expm1(-conversion - competing)
                risk = risk + event_probability * conversion / (conversion + competing)
                survival = survival - event_probability
            if month in horizons:
                risks_by_month[month] = np.clip(risk, _MIN_RISK, 1 - _MIN_RISK)
        risks = np.column_stack([risks_by_month[month] for month in horizons])
        return np.log(risks / (1 - risks))

    def validate_horizons(self, horizons: Sequence[float], label: str) -> None:
        if invalid := [months for months in horizons if not 0 < months <= self.max_horizon]:
            raise InputError(
                f"{label} is {invalid[0]:g} months, and the model's training people give risks for "
                f"more than 0 and up to {self.max_horizon:g} months. Choose a time in that range."
            )

    def replace_horizon(self, horizon: float) -> Self:
        return replace(self, horizon=horizon)

    def convert_score(self, score: float, horizon: float) -> float:
        grid = np.linspace(-20, 10, 3001)
        log_hazards = np.array([grid, np.zeros_like(grid)])
        current, converted = self.integrate_hazards(log_hazards, [self.horizon, horizon]).T
        return float(np.interp(score, current, converted))

    def get_state(self) -> tuple[Metadata, Arrays]:
        metadata, arrays = super().get_state()
        arrays["competing"] = self.competing_coefficients.weights
        arrays["months"], arrays["baselines"] = self.months, self.baseline_hazards
        return metadata | {"kind": "cox", "horizon": self.horizon}, arrays

    @classmethod
    def from_state(cls, metadata: Metadata, arrays: Arrays, device: str, precision: str) -> Self:
        linear = LinearPredictor.from_state(metadata, arrays, device, precision)
        return cls(
            **vars(linear),
            competing_coefficients=replace(linear.coefficients, weights=arrays["competing"]),
            months=arrays["months"],
            baseline_hazards=arrays["baselines"],
            horizon=msgspec.convert(metadata["horizon"], float),
        )

    def _find_weighted_columns(self) -> np.ndarray:
        return super()._find_weighted_columns() | self.competing_coefficients.weights.any(axis=0)

    def _take_columns(self, encoder: FeatureEncoder, mask: np.ndarray) -> Self:
        competing = self.competing_coefficients.take(mask)
        return replace(super()._take_columns(encoder, mask), competing_coefficients=competing)

    def _compute_log_hazards(self, cohort: Cohort) -> np.ndarray:
        """Return (2, people): the log hazard ratios of conversion and of a competing event."""
        matrix = self._build_matrix(cohort)
        causes = self.coefficients, self.competing_coefficients
        return np.array([coefficients.compute_scores(matrix) for coefficients in causes])
