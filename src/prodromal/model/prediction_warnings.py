"""The column `note` of a prediction: what limits each person's risk."""

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.columns import get_modality
from prodromal.cohort.features import find_absent_modalities
from prodromal.cohort.groups import get_stage, is_in_groups
from prodromal.cohort.sites import get_sites
from prodromal.methods.feature_statistics import UNUSUAL_LIMITS
from prodromal.methods.training_record import TrainingRecord
from prodromal.model.applicability import ApplicabilityDomain, format_flagged_columns
from prodromal.model.calibration import Calibration
from prodromal.model.input_schema import InputSchema

NOT_HARMONISED_MESSAGE = (
    "not harmonised: the site is missing, or had too few training people or none"
)


def find_unseen_sites(cohort: Cohort, input_schema: InputSchema) -> np.ndarray:
    """Return the mask of the people whose site is known, and was not among those of training."""
    return ~np.isin(get_sites(cohort), ["", *input_schema.sites]) & bool(input_schema.sites)


def find_unharmonised_rows(cohort: Cohort, record: TrainingRecord) -> np.ndarray:
    """Return the mask of the people whose values a harmonising model leaves unadjusted."""
    sites = record.harmonised_sites
    return ~np.isin(get_sites(cohort), sites or []) & isinstance(sites, list)


def list_prediction_warnings(
    cohort: Cohort,
    domain: ApplicabilityDomain,
    record: TrainingRecord,
    window: float | None,
    calibration: Calibration | None,
    *,
    imputes_conditionally: bool,
    used_features: list[str],
) -> list[list[str]]:
    """Return the list of warnings for each row of `cohort`."""
    is_absent, is_calibrated = find_absent_modalities(cohort), calibration is not None
    imputation = (
        "estimated from the other values" if imputes_conditionally else "counted as average"
    )
    is_in_absent_modality = is_absent[list(map(get_modality, cohort.features))].to_numpy(bool)
    is_used = cohort.features.columns.isin(used_features)
    is_missing = cohort.features.isna() & (~is_in_absent_modality & is_used)
    is_unknown = domain.encoder.find_unknown_categories(cohort)
    is_outlier = domain.find_outliers(cohort, UNUSUAL_LIMITS)
    groups, windows = cohort.people["group"], cohort.people["window"]
    labels = [*domain.task.positive, *domain.task.negative]
    is_other_group = ~is_in_groups(groups, ["", *labels, *filter(None, map(get_stage, labels))])
    is_other_stage = domain.find_non_target_rows(cohort)
    is_other_window = windows.notna() & (windows != window) & (window is not None)
    # Each is a mask of people, and one message or one for each person in the mask.
    warnings: list[tuple[np.ndarray | pd.Series | bool, np.ndarray | str]] = [
        format_flagged_columns(is_absent, "modality missing: "),
        (
            is_absent.any(axis=1) & bool(calibration and calibration.patterns),
            "the risk assumes that tests are ordered as they were for the model's people",
        ),
        format_flagged_columns(is_missing, f"missing, {imputation}: "),
        format_flagged_columns(is_unknown, "category not seen in training: "),
        format_flagged_columns(is_outlier, "far outside the training data (check the units): "),
        (find_unseen_sites(cohort, domain.input_schema), "site not seen in training"),
        (is_other_group, (groups[is_other_group] + " is not the model's target group").to_numpy()),
        (not is_calibrated, "no risk: not calibrated (see validate --recalibrate)"),
        (is_other_stage & is_calibrated, "no risk for a person at this stage"),
        (is_other_window, "the table's window differs from the model's"),
        *(
            (~is_absent[name], f"too few target people had {name}: the risk may be off")
            for name in is_absent.columns
            if name in record.uncalibrated_modalities
        ),
        (find_unharmonised_rows(cohort, record), NOT_HARMONISED_MESSAGE),
        (record.simulated, "the model was trained on simulated data"),
    ]
    notes: list[list[str]] = [[] for _ in range(len(cohort))]
    for mask, messages in warnings:
        rows = np.flatnonzero(np.broadcast_to(mask, len(cohort)))
        for row, message in zip(
            rows, np.broadcast_to(np.array(messages, object), len(rows)), strict=True
        ):
            notes[row].append(message)
    return notes
