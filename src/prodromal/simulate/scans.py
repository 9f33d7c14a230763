"""A simulated cohort with paired T1 and PET images, ready to train on."""

from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.reader import TableSource, read_cohort
from prodromal.errors import InputError
from prodromal.execution import run_jobs
from prodromal.execution.progress import accept_quiet
from prodromal.files.atomic_write import stage_outputs
from prodromal.imaging.atlas import load_atlas
from prodromal.imaging.formats.nifti import write_nifti
from prodromal.imaging.network_grid import build_network_grid, load_template_t1, read_aligned_image
from prodromal.imaging.volume import Volume
from prodromal.simulate.brain import SourceBrain, simulate_subject_scans
from prodromal.simulate.disease import PAPER_GROUP_SIZES, draw_missing_indices, draw_subjects
from prodromal.simulate.simulation import Simulation, validate_output_directory

_SUBJECTS_PER_JOB = 20


@accept_quiet
def simulate_scans(
    output: str | Path,
    *,
    people: int = sum(PAPER_GROUP_SIZES.values()),
    resolution: int = 4,
    missing: float = 0.0,
    sites: int = 1,
    anatomy: TableSource | Cohort | None = None,
    seed: int = 0,
    jobs: int | None = None,
    quiet: bool = False,
) -> Simulation:
    """Simulate a cohort with paired T1 and PET images in template space.

    Parameters
    ----------
    output : str or Path
        The directory for the images, `cohort.csv` and `truth.csv`.
    people : int
        The number of people, from 8 to 1,000,000, in the DTL paper's group proportions.
    resolution : {1, 2, 4}
        The voxel size in mm. At 4 mm an image has 36 × 44 × 36 voxels.
    missing : float
        The fraction of people without PET, from 0 to 1.
    sites : int
        The number of sites, each with its own T1 contrast.
    anatomy : str, Path, DataFrame or Cohort, optional
        A table written by `preprocess`, whose T1 scans replace the template as source brains.
    seed : int
        The random seed.
    jobs : int, optional
        The number of worker processes. By default, as many as cores and memory allow.
    quiet : bool
        Whether to suppress progress.

    Returns
    -------
    Simulation
        `table` is the cohort, with one row a person and image paths relative to `output`.
        `truth` has each person's 'severity' and 'true_risk'.
    """
    directory, rng = Path(output), np.random.default_rng(seed)
    build_network_grid(resolution)  # validates `resolution`
    if anatomy is not None and not isinstance(anatomy, Cohort):
        anatomy = read_cohort(anatomy)
    validate_output_directory(directory, anatomy.table.path if anatomy else None)
    subjects = draw_subjects(people, rng, sites=sites, prefix=f"SIM{seed}")
    sources = _find_source_images(anatomy)
    subjects["anatomy"] = np.sort(np.resize(list(sources), people))
    subjects["source"] = [sources[name] for name in subjects["anatomy"]]
    subjects["has_pet"] = ~subjects.index.isin(draw_missing_indices(people, missing, rng))
    subjects["seed"] = rng.integers(2**63, size=people)
    batches = [
        subjects.iloc[start : start + _SUBJECTS_PER_JOB]
        for start in range(0, people, _SUBJECTS_PER_JOB)
    ]
    with stage_outputs(directory) as staging_directory:
        simulate_batch = partial(_simulate_batch, staging_directory, resolution)
        features = pd.concat(run_jobs(simulate_batch, batches, title="Scans", jobs=jobs))
        simulation = Simulation.from_subjects(subjects, subjects[["anatomy"]].join(features))
        simulation.save(staging_directory)
    return simulation


def _find_source_images(anatomy: Cohort | None) -> dict[str, Path | None]:
    """Return the usable T1 of each source brain by subject ID. None is the template."""
    if anatomy is None:
        return {"template": None}
    rows = zip(
        anatomy.people["subject"], anatomy.get_image_paths("t1"), anatomy.people["qc"], strict=True
    )
    if not (sources := {name: path for name, path, qc in rows if path and qc.lower() != "fail"}):
        raise anatomy.table.build_error(
            "it has no usable 't1'. Give the table that `preprocess` wrote."
        )
    return dict(sources)


@lru_cache(maxsize=1)
def _load_source_brain(path: Path | None, resolution: int) -> SourceBrain:
    if path is None:
        t1 = load_template_t1(resolution)
        return SourceBrain.from_t1(t1 / t1.max(), resolution)
    try:
        return SourceBrain.from_t1(read_aligned_image(path, resolution), resolution)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _simulate_batch(directory: Path, resolution: int, batch: pd.DataFrame) -> pd.DataFrame:
    """Write the images of the subjects in `batch`. Return their paths and regional features."""
    rows, atlas = [], load_atlas()
    for subject in batch.to_dict("records"):
        # Atrophy finer than a 4 mm voxel still changes what that voxel holds.
        source = _load_source_brain(subject["source"], min(resolution, 2))
        rng = np.random.default_rng(subject["seed"])
        scans = simulate_subject_scans(
            source, subject["severity"], subject["age"], subject["site"], rng
        )
        outputs = {"t1": (scans.t1, "mri", scans.volumes.round(7))}
        if subject["has_pet"]:
            outputs["pet"] = scans.pet, "pet", scans.uptakes.round(4)
        row: dict[str, object] = {}
        for role, (data, modality, values) in outputs.items():
            row[role] = name = f"{subject['subject']}_{role}.nii.gz"
            write_nifti(Volume(data, source.grid.affine).downsample(resolution), directory / name)
            row.update(zip(atlas.get_column_names(modality), values, strict=True))
        rows.append(row)
    columns = ["t1", "pet", *atlas.get_column_names("mri"), *atlas.get_column_names("pet")]
    return pd.DataFrame(rows, batch.index, columns)
