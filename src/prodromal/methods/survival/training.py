"""Fit the Cox method: one hazard for conversion, and one for competing events."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from prodromal.cohort.follow_up import estimate_event_times, get_horizon
from prodromal.cohort.incidence import COMPETING, CONVERTED, EventTimes
from prodromal.cohort.participants import Participants
from prodromal.cohort.sites import get_sites
from prodromal.methods.base import FitResult
from prodromal.methods.encoding import FeatureEncoder
from prodromal.methods.feature_statistics import FeatureStatistics
from prodromal.methods.survival.baseline_hazards import estimate_baseline_hazard
from prodromal.methods.survival.competing_risks import fit_competing_risks
from prodromal.methods.survival.predictor import CoxPredictor
from prodromal.methods.tabular.harmonisation import Harmonisation
from prodromal.methods.tabular.linear_predictor import LinearCoefficients
from prodromal.methods.tabular.missing_values import fit_target_distribution
from prodromal.methods.tabular.panels import PanelFolds
from prodromal.methods.tabular.training_set import TrainingSet
from prodromal.methods.training_record import FitRecord, capture_warnings

#: Beyond the window, risks extend for as long as this many people were still followed.
_MIN_FOLLOWED_COUNT = 5
_MAX_STEP_COUNT = 240


def fit_cox(
    participants: Participants,
    seed: int,
    *,
    harmonise: bool,
    transform: bool,
    panel_folds: PanelFolds | None = None,
) -> FitResult:
    """Fit to the times of the target and unresolved people. Auxiliary people give a direction."""
    if panel_folds:
        participants = panel_folds.restrict_participants(participants)
    cohort, target = participants.cohort, participants.target
    encoder = FeatureEncoder.from_training_cohort(cohort)
    if (horizon := get_horizon(participants)) is None:
        raise cohort.table.build_error(
            "no converter of a training set has a time. Fill in 'months', or choose another method."
        )
    horizon = participants.window or max(float(np.ceil(horizon)), 1.0)
    matrix = np.r_[encoder.encode(cohort), encoder.encode(participants.unresolved)]
    statistics = FeatureStatistics.from_values(matrix[:, : len(encoder.numeric)])
    training_set = _build_training_set(participants, encoder, matrix)
    if transform:
        encoder = encoder.fit_transforms(matrix, training_set.labels * training_set.target)
        training_set = replace(training_set, features=encoder.transform(matrix))
    times, harmonisation = estimate_event_times(participants), None
    panels = panel_folds.build_masks(encoder) if panel_folds else []
    with threadpool_limits(1), capture_warnings() as warnings:
        if harmonise:
            assert training_set.site is not None
            harmonisation = Harmonisation.fit(
                panels[0].hide_other_columns(training_set) if panels else training_set
            )
            harmonised = harmonisation.transform(training_set.features, training_set.site)
            training_set = replace(training_set, features=harmonised)
        imputed = features = training_set.features
        if np.isnan(features).any():
            imputed = fit_target_distribution(training_set).impute(features)
        standardiser, conversion, competing = fit_competing_risks(
            replace(training_set, features=imputed), times.midpoints, times.events, seed, panels
        )
        weights = np.array([conversion.weights, competing.weights]) * standardiser.gain
        distribution = fit_target_distribution(training_set, weights[0])
    covariances = distribution.compute_covariances(features[training_set.target], weights)
    distribution = replace(distribution, mean=distribution.mean - standardiser.centre)
    coefficients, competing_coefficients = (
        replace(
            LinearCoefficients.from_weights(standardiser.centre, row, 0.0),
            distribution=distribution,
        )
        for row in weights
    )
    months = _build_time_grid(times, horizon)
    # Held-out log hazards vary as those of new people will, so the baselines are fitted to them.
    log_hazards = np.array([conversion.scores, competing.scores])
    baselines = [
        estimate_baseline_hazard(times, cause, log_hazards[row], covariances[:, row, row], months)
        for row, cause in enumerate((CONVERTED, COMPETING))
    ]
    predictor = CoxPredictor(
        encoder,
        statistics,
        coefficients,
        harmonisation,
        competing_coefficients=competing_coefficients,
        months=months,
        baseline_hazards=np.array(baselines),
        horizon=horizon,
    )
    parameters = conversion.hyperparameters._asdict()
    if (times.events == 2).any():
        parameters["competing_strength"] = competing.hyperparameters.strength
    record = FitRecord(
        inner_fold_count=conversion.inner_fold_count,
        criterion="partial likelihood",
        parameters=parameters,
        selected_features=sorted(panel_folds.panels[0]) if panel_folds else None,
        warnings=warnings,
        harmonised_sites=harmonisation.sites if harmonisation else None,
        unresolved_count=len(participants.unresolved),
    )
    indices, scores = np.arange(target.sum()), None
    if conversion.inner_fold_count and min(participants.get_class_sizes(target)) >= 2:
        scores = predictor.integrate_missing(log_hazards, covariances, [horizon])[0][indices, 0]
    return FitResult(predictor, indices, scores, record, is_calibrated=True)


def _build_training_set(
    participants: Participants, encoder: FeatureEncoder, matrix: np.ndarray
) -> TrainingSet:
    """The unresolved people are the last rows of `matrix`: target people with the label 0."""
    padding = 0, len(participants.unresolved)
    training_set = TrainingSet.from_arrays(
        matrix,
        np.pad(participants.positive, padding),
        target=np.pad(participants.target, padding, constant_values=True),
        auxiliary=np.pad(participants.auxiliary, padding),
        modalities=encoder.column_modalities,
        sites=np.r_[get_sites(participants.cohort), get_sites(participants.unresolved)],
    )
    training_set.labels[len(participants.positive) :] = 0
    return training_set


def _build_time_grid(times: EventTimes, horizon: float) -> np.ndarray:
    """Return equal steps, in months, to the end of follow-up or of the last conversion's year."""
    follow_up_end = np.sort(times.upper)[-_MIN_FOLLOWED_COUNT:][0]
    last_year_end = 12 * np.ceil(times.upper[times.events == 1].max() / 12)
    max_horizon = max(horizon, min(follow_up_end, last_year_end))
    step = min(1.0, horizon / 12)
    step *= np.ceil(max_horizon / step / _MAX_STEP_COUNT)
    return np.union1d(step * np.arange(max_horizon // step + 1), [horizon])
