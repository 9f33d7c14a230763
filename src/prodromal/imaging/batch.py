"""Preprocess a cohort into one output directory."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from prodromal import __version__
from prodromal.cohort.cohort import PREPROCESSING_FILE, Cohort
from prodromal.cohort.config import Config
from prodromal.cohort.reader import TableSource, read_cohort
from prodromal.cohort.run_config import accept_config
from prodromal.cohort.tracers import normalise_tracer
from prodromal.errors import InputError, format_list
from prodromal.execution import log_notes, run_jobs
from prodromal.execution.progress import accept_quiet
from prodromal.files.atomic_write import (
    create_directory,
    lock_output_directory,
    mark_for_deletion,
    recover_directory,
)
from prodromal.files.checksums import compute_file_checksum
from prodromal.files.csv_writer import write_csv
from prodromal.files.manifest import Output
from prodromal.imaging.atlas import Atlas, load_atlas
from prodromal.imaging.config import PreprocessingConfig
from prodromal.imaging.derivatives import (
    StoredScan,
    get_derivative_paths,
    remove_pending_scans,
    stage_pending_scans,
    store_subject,
)
from prodromal.imaging.features import SubjectScans, build_feature_table
from prodromal.imaging.formats.bids import read_bids
from prodromal.imaging.formats.nifti import write_nifti
from prodromal.imaging.jobs import PreprocessingJob, plan_jobs
from prodromal.imaging.pipeline import SubjectPipeline
from prodromal.imaging.template import TEMPLATE_GRID, TEMPLATE_SPACE
from prodromal.imaging.volume import Volume

QUALITY_REPORT_FILE = "qc.html"
_BYTES_PER_JOB = 700e6  # for a T1 at 1 mm and six frames of PET
_DESCRIPTION_FILE = "dataset_description.json"
_ATLAS_IMAGE_FILE = f"space-{TEMPLATE_SPACE}_dseg.nii.gz"
_ATLAS_NAMES_FILE = f"space-{TEMPLATE_SPACE}_dseg.tsv"
_FILES = ("cohort.csv", PREPROCESSING_FILE, _DESCRIPTION_FILE, _ATLAS_IMAGE_FILE, _ATLAS_NAMES_FILE)


@dataclass(frozen=True)
class PreprocessingResult:
    """The result of `preprocess`. `table` is the content of `cohort.csv`."""

    output_directory: Path
    table: pd.DataFrame
    #: By subject ID, then by "t1" and "pet".
    scans: dict[str, SubjectScans]
    config: PreprocessingConfig
    notes: list[str]


@accept_config("preprocess")
@accept_quiet
def preprocess(
    source: TableSource | Cohort,
    output: str | Path,
    *,
    config: Config = None,
    atlas: str | Path | None = None,
    reference: str = "pons",
    pet_fwhm: float | None = None,
    smooth_to: float | None = None,
    pvc: bool = False,
    tracer: str | None = None,
    session: str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    quiet: bool = False,
) -> PreprocessingResult:
    """Turn raw T1 and PET scans into aligned images and regional features.

    An unusable scan gets the verdict "fail", and does not stop the others.

    Parameters
    ----------
    source : str, Path, DataFrame or Cohort
        A BIDS directory, or a table with one row a person whose columns 't1' and, optionally,
        'pet' name NIfTI files or DICOM directories.
    output : str or Path
        The directory for `cohort.csv` and the images, which have 181 × 217 × 181 voxels of 1 mm.
        Results that it already holds are reused if their inputs and options are unchanged.
    config : str, Path or mapping, optional
        A study.toml, or its content, for the arguments that are omitted.
    atlas : str or Path, optional
        A NIfTI label image in MNI space, with region names in a .tsv of the same name. By
        default, the 116 regions of AAL.
    reference : {'pons', 'cerebellum', 'brain'}
        The region by whose mean PET uptake is divided.
    pet_fwhm : float, optional
        The resolution of the PET scans (full width at half maximum, 1 to 20 mm), for rows
        without a value in a column 'pet_fwhm'.
    smooth_to : float, optional
        The resolution to which every PET scan is smoothed, in mm. Needs the scans' resolution.
    pvc : bool
        Whether to correct regional uptake for partial volume. Needs the scans' resolution.
    tracer : str, optional
        The tracer to expect, and to select in a BIDS directory. A scan that names none is FDG.
    session : str, optional
        The BIDS session. By default, each person's first with a T1.
    jobs : int, optional
        The number of worker processes. By default, as many as cores and memory allow.
    scheduler : str, optional
        The address of a Dask scheduler whose workers can read the scans and write to `output`.
    quiet : bool
        Whether to suppress notes and progress.

    Returns
    -------
    PreprocessingResult
        Its `table` has one row a person: the input's columns, the verdicts ('qc'), volumes in ml,
        each region's grey matter as a fraction of intracranial volume ('mri.REGION'), and its
        uptake relative to the reference region ('pet.REGION').
    """
    directory, atlas_path = Path(output), Path(atlas) if atlas else None
    options = PreprocessingConfig(
        atlas=atlas_path, reference=reference, pet_fwhm=pet_fwhm, smooth_to=smooth_to, pvc=pvc
    )
    tracer = tracer and normalise_tracer(tracer)
    cohort = _read_source(source, session, tracer)
    planned_jobs = plan_jobs(cohort, options, tracer)
    Output("preprocess", directory, _FILES, [cohort.table.path, atlas_path]).validate()
    with lock_output_directory(directory):
        _validate_derivative_paths(directory, planned_jobs)
        regions = load_atlas(atlas_path)
        log_notes(cohort.notes)
        create_directory(directory)  # otherwise the workers would race to create it
        subjects = run_jobs(
            partial(_run_job, atlas=regions, directory=directory),
            planned_jobs,
            title="Preprocessing",
            jobs=jobs,
            scheduler=scheduler,
            memory_per_job=_BYTES_PER_JOB,
        )
        scans_by_subject = dict(zip(cohort.people["subject"], subjects, strict=True))
        table, notes = build_feature_table(cohort, subjects, regions, directory)
        notes += _check_across_subjects(scans_by_subject)
        log_notes(notes)
        all_scans = [scan for scans in subjects for scan in scans.values()]
        _write_outputs(directory, table, regions, options, all_scans)
    return PreprocessingResult(directory, table, scans_by_subject, options, [*cohort.notes, *notes])


def _read_source(source: TableSource | Cohort, session: str | None, tracer: str | None) -> Cohort:
    if isinstance(source, str | Path) and Path(source).is_dir():
        return read_bids(Path(source), session=session, tracer=tracer)
    if session:
        raise InputError("`session` applies only to a BIDS directory. Omit it.")
    return source if isinstance(source, Cohort) else read_cohort(source)


def _validate_derivative_paths(directory: Path, jobs: list[PreprocessingJob]) -> None:
    inputs = {path.resolve() for job in jobs for path in (job.t1, job.pet) if path}
    for job in jobs:
        for paths in get_derivative_paths(directory.resolve(), job.label).values():
            if collisions := inputs.intersection(paths.values()):
                raise InputError(
                    f"{collisions.pop()} is an input and would be overwritten. Change `output`."
                )


def _run_job(job: PreprocessingJob, atlas: Atlas, directory: Path) -> SubjectScans:
    if not directory.is_dir():
        raise InputError(f"A worker cannot access {directory}. Choose `output` on a shared disk.")
    pipeline = SubjectPipeline(job.t1, job.pet, job.tracer, config=job.config, atlas=atlas)
    return store_subject(pipeline, directory, job.label)


def _check_across_subjects(scans_by_subject: dict[str, SubjectScans]) -> list[str]:
    """Return notes on scans that several subjects share, and on a mixture of tracers."""
    subjects_by_checksum, tracers = defaultdict(set), set()
    for subject, scans in scans_by_subject.items():
        for metadata in (scan.metadata for scan in scans.values() if scan.metadata.features):
            subjects_by_checksum[metadata.source_checksum].add(subject)
            tracers.add(metadata.tracer)
    duplicates = dict.fromkeys(
        format_list(sorted(ids)) for ids in subjects_by_checksum.values() if len(ids) > 1
    )
    notes = [f"One scan is listed under several IDs: {ids}." for ids in duplicates]
    if len(tracers := tracers - {""}) > 1:
        notes.append(f"The PET is of {format_list(sorted(tracers))}, which no model may pool.")
    return notes


def _write_outputs(
    directory: Path,
    table: pd.DataFrame,
    atlas: Atlas,
    config: PreprocessingConfig,
    scans: list[StoredScan],
) -> None:
    """Commit the cohort-level files and the pending scans together."""
    description = {
        "Name": "Scans preprocessed by prodromal",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "prodromal", "Version": __version__}],
    }
    documents = {PREPROCESSING_FILE: config.to_dict(), _DESCRIPTION_FILE: description}
    names = pd.DataFrame({"index": np.arange(len(atlas.names)) + 1, "name": atlas.names})
    with Output("preprocess", directory, _FILES).stage() as staging:
        write_nifti(Volume(atlas.labels, TEMPLATE_GRID.affine), staging / _ATLAS_IMAGE_FILE)
        names.to_csv(staging / _ATLAS_NAMES_FILE, sep="\t", index=False, lineterminator="\n")
        for name, content in documents.items():
            (staging / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
        write_csv(table, staging / "cohort.csv")
        stage_pending_scans(scans, directory, staging)
        previous_checksum = compute_file_checksum(directory / "cohort.csv")
        if compute_file_checksum(staging / "cohort.csv") != previous_checksum:
            mark_for_deletion(staging, QUALITY_REPORT_FILE)  # it describes the previous results
    remove_pending_scans(scans, directory)
    for path in (directory, *directory.glob("sub-*/"), *directory.glob("sub-*/*/")):
        recover_directory(path)
