"""Summarise each class of a training cohort without revealing any person's values."""

from itertools import compress

import numpy as np
import pandas as pd

from prodromal.cohort.features import MIN_SUBJECT_COUNT, find_rare_features
from prodromal.cohort.participants import Participants
from prodromal.cohort.tasks import format_class_name
from prodromal.methods.encoding import FeatureEncoder
from prodromal.methods.feature_statistics import round_to_deviation
from prodromal.methods.training_record import ClassProfile


def compute_class_profile(
    participants: Participants, encoder: FeatureEncoder
) -> ClassProfile | None:
    """Summarise the target classes, or else the auxiliary ones. Return None if both are small."""
    task, features = participants.task, participants.cohort.features
    for domain_mask, groups in (
        (participants.target, (task.positive, task.negative)),
        (participants.auxiliary, (task.aux_positive, task.aux_negative)),
    ):
        if min(participants.get_class_sizes(domain_mask)) >= MIN_SUBJECT_COUNT:
            masks = participants.positive, ~participants.positive
            tables = [features[domain_mask & mask] for mask in masks]
            return _summarise_classes(list(map(format_class_name, groups)), tables, encoder)
    return None


def _summarise_classes(
    class_names: list[str], tables: list[pd.DataFrame], encoder: FeatureEncoder
) -> ClassProfile:
    has_min_count = np.minimum(*(table.count() for table in tables)) >= MIN_SUBJECT_COUNT
    names = [name for name in encoder.numeric if has_min_count[name]]
    is_rare = np.any([find_rare_features(table[names].to_numpy(float)) for table in tables], axis=0)
    names = list(compress(names, ~is_rare))
    fractions = {
        name: {
            level: [_compute_fraction(table[name], level) for table in tables] for level in levels
        }
        for name, levels in encoder.categories.items()
        if has_min_count[name] and not any(_has_rare_level(table[name]) for table in tables)
    }
    return ClassProfile(
        class_names, _compute_moments([table[names] for table in tables]), fractions
    )


def _compute_moments(tables: list[pd.DataFrame]) -> dict[str, list[float]]:
    """A feature that is constant within each class is rounded relative to its magnitude."""
    means = np.array([table.mean() for table in tables], float)
    deviations = np.array([table.std() for table in tables], float)
    scales = np.where(deviations.any(axis=0), deviations, np.abs(means)).max(axis=0)
    moments = round_to_deviation(np.r_[means, deviations], scales)
    return dict(zip(tables[0].columns, moments.T.tolist(), strict=True))


def _has_rare_level(values: pd.Series) -> bool:
    return bool((values.value_counts() < MIN_SUBJECT_COUNT).any())


def _compute_fraction(values: pd.Series, level: str) -> float:
    return round(float((values.dropna() == level).mean()), 2)
