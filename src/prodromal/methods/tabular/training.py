"""Fit a tabular classifier to a cohort's features."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.features import MIN_SUBJECT_COUNT, find_absent_modalities
from prodromal.cohort.participants import Participants
from prodromal.cohort.sites import get_sites
from prodromal.execution.options import ExecutionOptions
from prodromal.methods.base import FitResult
from prodromal.methods.encoding import FeatureEncoder
from prodromal.methods.feature_statistics import FeatureStatistics
from prodromal.methods.tabular.base import TabularFitResult, TabularMethod
from prodromal.methods.tabular.panels import PanelFolds
from prodromal.methods.tabular.predictor import LinearPredictor, TablePredictor
from prodromal.methods.tabular.training_set import TrainingSet
from prodromal.methods.training_record import FitRecord, capture_warnings


@dataclass(frozen=True)
class NonlinearPredictor(TablePredictor):
    """A classifier without linear coefficients. It can be evaluated, but not saved."""

    result: TabularFitResult

    @property
    def imputes_conditionally(self) -> bool:
        return self.result.training_distribution is not None

    def compute_scores(self, cohort: Cohort) -> np.ndarray:
        if not len(cohort):
            return np.zeros(0)
        matrix = self.encoder.transform(self.encoder.encode(cohort))
        return self.result.compute_scores(matrix, get_sites(cohort))


def fit_classifier(
    classifier: TabularMethod[Any],
    participants: Participants,
    execution: ExecutionOptions,
    *,
    harmonise: bool,
    transform: bool,
    is_storable: bool,
    panel_folds: PanelFolds | None = None,
) -> FitResult:
    if panel_folds:
        participants = panel_folds.restrict_participants(participants)
    cohort = participants.cohort
    encoder = FeatureEncoder.from_training_cohort(cohort)
    matrix = encoder.encode(cohort)
    if transform:
        labels = np.where(participants.positive, 1, -1) * participants.target
        encoder = encoder.fit_transforms(matrix, labels)
    training_set = TrainingSet.from_arrays(
        encoder.transform(matrix),
        participants.positive,
        target=participants.target,
        auxiliary=participants.auxiliary,
        modalities=encoder.column_modalities,
        feature_names=encoder.column_names,
        studies=cohort.people["study"].str.lower().to_numpy(str),
        sites=get_sites(cohort) if harmonise else None,
    )
    panels = panel_folds.build_masks(encoder) if panel_folds else []
    with capture_warnings() as warnings:
        result = classifier.fit_training_set(
            training_set,
            thread_count=execution.thread_count,
            fold_cache=execution.fold_cache,
            panels=panels,
        )
    harmonisation, selected_features = result.preprocessor.harmonisation, None
    selected = result.selected
    if panels:
        selected = panels[0].columns & (True if selected is None else selected)
    if selected is not None:
        selected_features = sorted({*compress(encoder.column_features, selected)})
    record = FitRecord(
        inner_fold_count=result.inner_fold_count,
        criterion=classifier.criterion,
        parameters=result.parameters,
        selected_features=selected_features,
        warnings=warnings,
        harmonised_sites=harmonisation.sites if harmonisation else None,
        uncalibrated_modalities=_find_uncalibrated_modalities(participants, encoder),
    )
    statistics = FeatureStatistics.from_values(matrix[:, : len(encoder.numeric)])
    predictor = (
        LinearPredictor(encoder, statistics, result.coefficients, harmonisation)
        if is_storable and result.coefficients
        else NonlinearPredictor(encoder, statistics, result)
    )
    return FitResult(predictor, np.arange(participants.target.sum()), result.inner_scores, record)


def _find_uncalibrated_modalities(participants: Participants, encoder: FeatureEncoder) -> list[str]:
    """Return the modalities that too few target people have for the calibration to cover them."""
    is_present = ~find_absent_modalities(participants.cohort)[participants.target]
    rare = is_present.columns[is_present.sum() < min(MIN_SUBJECT_COUNT, len(is_present))]
    return [name for name in rare if name in encoder.column_modalities]
