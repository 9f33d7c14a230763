"""Validate a cohort table for preprocessing, and build one job for each subject."""

import hashlib
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from prodromal.cohort.bids import read_tracer
from prodromal.cohort.cohort import Cohort
from prodromal.cohort.reader import read_column_numbers
from prodromal.cohort.tracers import DEFAULT_TRACER, normalise_tracer
from prodromal.errors import InputError, format_list
from prodromal.imaging.config import PreprocessingConfig

_MAX_LABEL_LENGTH = 60


@dataclass(frozen=True)
class PreprocessingJob:
    #: The subject's ID in the form that BIDS allows in a file name.
    label: str
    t1: Path | None
    pet: Path | None
    tracer: str
    config: PreprocessingConfig


def plan_jobs(
    cohort: Cohort, config: PreprocessingConfig, tracer: str | None
) -> list[PreprocessingJob]:
    """Return a job for each row. Raise for faults of the table, as opposed to those of a scan."""
    _validate_columns(cohort)
    t1_paths, pet_paths = cohort.get_image_paths("t1"), cohort.get_image_paths("pet")
    tracers = [normalise_tracer(cell) or tracer or "" for cell in cohort.people["tracer"]]
    _validate_tracers(cohort, tracers, tracer)
    labels, configs = _build_labels(list(cohort.people["subject"])), _build_configs(cohort, config)
    if not any(pet_paths) and config != PreprocessingConfig(atlas=config.atlas):
        raise cohort.table.build_error(
            "nobody has PET, so the PET options have no effect. Omit them."
        )
    rows = zip(labels, t1_paths, pet_paths, tracers, configs, strict=True)
    return [PreprocessingJob(*row) for row in rows]


def _validate_columns(cohort: Cohort) -> None:
    table = cohort.table
    if not (t1_paths := [path for path in cohort.get_image_paths("t1") if path]):
        raise table.build_error(
            "no row has a path in a column 't1'. Give each person's NIfTI file or DICOM directory "
            f"there. {table.column_hint}"
        )
    if not any(path.exists() for path in t1_paths):
        raise table.build_error(
            f"none of the scans exists, such as {t1_paths[0]}. "
            "Paths are relative to the table's directory.",
            column=cohort.headers["t1"],
        )
    for role in ("qc", "qc_reason"):
        if role in cohort.headers:
            raise table.build_error(
                "the verdicts would overwrite it. Rename it, or give the table of raw scans.",
                column=cohort.headers[role],
            )
    if table.find_header("subject") not in (None, cohort.headers.get("subject")):
        raise table.build_error(
            "later commands would take the column 'subject' as the ID. "
            "Rename it, or omit `subject_column`."
        )


def _build_labels(subjects: list[str]) -> list[str]:
    """Reduce IDs to letters and digits. Those that then collide, as 'a_1' and 'A1', get a hash."""
    labels = [re.sub("^sub-|[^a-zA-Z0-9]", "", subject)[:_MAX_LABEL_LENGTH] for subject in subjects]
    counts = Counter(label.lower() for label in labels)
    return [
        label
        if label and counts[label.lower()] == 1
        else label + hashlib.sha256(subject.encode()).hexdigest()[:8]
        for label, subject in zip(labels, subjects, strict=True)
    ]


def _validate_tracers(cohort: Cohort, tracers: list[str], expected: str | None) -> None:
    """Raise unless all PET has one tracer. That of a DICOM series is checked after conversion."""
    subjects_by_tracer = defaultdict(list)
    rows = zip(cohort.people["subject"], cohort.get_image_paths("pet"), tracers, strict=True)
    for subject, path, tracer in rows:
        if path and (tracer or path.is_file()):
            subjects_by_tracer[tracer or read_tracer(path) or DEFAULT_TRACER].append(subject)
    summary = format_list(
        f"{tracer} ({format_list(subjects, 3)})" for tracer, subjects in subjects_by_tracer.items()
    )
    if len(subjects_by_tracer) > 1:
        raise cohort.table.build_error(
            f"PET from {summary} cannot be pooled. Keep the PET of one tracer: "
            "empty the other 'pet' cells, or choose among BIDS scans with `tracer`."
        )
    if expected and subjects_by_tracer.keys() - {expected}:
        message = f"its PET is {summary}, and `tracer` is {expected}."
        raise cohort.table.build_error(message, column="tracer")


def _build_configs(cohort: Cohort, default: PreprocessingConfig) -> list[PreprocessingConfig]:
    """Return each row's options: a column 'pet_fwhm' overrides the default resolution."""
    header = cohort.table.find_header("pet_fwhm")
    fwhm_by_row = read_column_numbers(cohort, header).to_dict() if header else {}
    configs = []
    for row, pet_path in cohort.people["pet"].items():
        fwhm = fwhm_by_row.get(row, np.nan)
        try:
            config = default if np.isnan(fwhm) else replace(default, pet_fwhm=fwhm)
            if pet_path:
                config.validate_pet_resolution()
        except InputError as error:
            raise cohort.table.build_error(str(error), row=row) from error
        configs.append(config)
    return configs
