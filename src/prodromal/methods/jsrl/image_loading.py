"""Read a cohort's images onto the network's grid, and convert them once for training."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.eligibility import require_images
from prodromal.cohort.validation.duplicates import validate_distinct_images
from prodromal.errors import InputError
from prodromal.execution import track_progress
from prodromal.execution.options import ExecutionOptions
from prodromal.files.atomic_write import create_directory
from prodromal.files.temporary_directories import create_temporary_directory
from prodromal.imaging.formats.nifti import read_nifti
from prodromal.imaging.network_grid import build_network_grid, read_aligned_image
from prodromal.methods.image_config import GREY_MATTER_KINDS, JsrlConfig
from prodromal.methods.jsrl.dataset import ImageStore
from prodromal.methods.jsrl.device import TorchDevice, limit_threads


def read_image(cohort: Cohort, row: int, path: Path, role: str, resolution: int) -> np.ndarray:
    """Return the image at `path` on the network's grid, from 0 to 1. An error names `row`.

    `role` is "t1", "pet", or "grey" for the grey-matter map that belongs to the T1 at `path`.
    """
    try:
        if role == "grey":
            image = _read_grey_matter(path, resolution)
        else:
            image = read_aligned_image(path, resolution, role)
    except InputError as error:
        column = cohort.headers["t1" if role == "grey" else role]
        raise cohort.table.build_error(f"{path}: {error}", row=row, column=column) from error
    # Round to half precision, in which training stores its images.
    return image.astype(np.float16).astype(np.float32)


def get_grey_matter_path(t1_path: Path) -> Path:
    """Return the path at which `preprocess` writes this T1's modulated grey-matter map."""
    stem = t1_path.name.removesuffix("desc-preproc_T1w.nii.gz")
    return t1_path.with_name(f"{stem}label-GM_desc-modulated_probseg.nii.gz")


def get_image_paths(cohort: Cohort, role: str) -> dict[int, Path]:
    """Return the paths in the column `role`, by table row."""
    rows = zip(cohort.people.index, cohort.get_image_paths(role), strict=True)
    return {row: path for row, path in rows if path}


@contextmanager
def prepare_images(
    execution: ExecutionOptions,
    configs: Sequence[JsrlConfig],
    precision: str,
    cohorts: Sequence[Cohort],
) -> Iterator[ExecutionOptions]:
    """Yield `execution` with the converted images, in a temporary directory if it names none."""
    TorchDevice.select(execution.device, precision)  # fail before reading any image
    directory = execution.checkpoint_directory
    with nullcontext(directory) if directory else create_temporary_directory() as directory:
        names = _store_images(cohorts, configs, directory, execution.thread_count)
        with limit_threads(execution.thread_count):
            yield replace(execution, checkpoint_directory=directory, image_names=names)


class _ImageJob(NamedTuple):
    cohort: Cohort
    row: int
    path: Path
    role: str


def _store_images(
    cohorts: Sequence[Cohort], configs: Sequence[JsrlConfig], directory: Path, thread_count: int
) -> dict[Path, str]:
    """Convert each image into `directory`, and return its name there. Raise for duplicates."""
    resolution, store = configs[0].resolution, ImageStore(directory)
    build_network_grid(resolution)  # validates `resolution`
    roles = list(dict.fromkeys(role for config in configs for role in config.training_roles))
    require_images(cohorts[0], roles)
    jobs = [
        _ImageJob(cohort, row, path, role)
        for cohort, role in product(cohorts, roles)
        for row, path in get_image_paths(cohort, role).items()
    ]
    if any(config.classifier in GREY_MATTER_KINDS for config in configs):
        # The maps are used only if all people have one, including those who will be scored.
        map_jobs = [job._replace(role="grey") for job in jobs if job.role == "t1"]
        if all(get_grey_matter_path(job.path).is_file() for job in map_jobs):
            jobs += map_jobs

    def convert_image(job: _ImageJob) -> str:
        return store.add(read_image(*job, resolution))

    names = {}
    create_directory(directory, mode=0o700)  # it holds participants' images
    with (
        track_progress("Reading images", len(jobs)) as advance,
        ThreadPoolExecutor(thread_count) as pool,
    ):
        for job, name in zip(jobs, pool.map(convert_image, jobs), strict=True):
            names[get_grey_matter_path(job.path) if job.role == "grey" else job.path] = name
            advance(1)
    for role in roles:
        paths = [path for cohort in cohorts for path in cohort.get_image_paths(role)]
        stored_names = pd.Series([path and names.get(path) for path in paths], dtype="str")
        validate_distinct_images(cohorts, stored_names.dropna(), role)
    return names


def _read_grey_matter(t1_path: Path, resolution: int) -> np.ndarray:
    try:
        volume = read_nifti(get_grey_matter_path(t1_path))[0][0]
        image = volume.resample(build_network_grid(1)).downsample(resolution).data
    except (InputError, OSError) as error:
        raise InputError(
            "the grey-matter map beside it is missing or damaged. Run `prodromal preprocess` "
            "again, and leave its files together."
        ) from error
    return image / (image.max() or 1)
