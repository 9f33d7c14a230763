"""Synthesise images, and compute their SSIM and PSNR against the real ones."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from skimage.metrics import structural_similarity

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.tracers import DEFAULT_TRACER, normalise_tracer
from prodromal.errors import InputError
from prodromal.imaging.network_grid import load_template_mask
from prodromal.methods.base import SupportsImages
from prodromal.methods.jsrl.image_loading import read_image

QUALITY_COLUMNS = [
    f"{image}{metric}{region}"
    for region in ("_brain", "")
    for metric in ("ssim", "psnr")
    for image in ("", "mean_")
]


class SynthesisResult(NamedTuple):
    """One subject's images on the network's grid. `real` is None if there is none to compare."""

    subject: str
    source: np.ndarray
    synthetic: np.ndarray
    real: np.ndarray | None


def synthesise_images(
    predictor: SupportsImages, cohort: Cohort, read_errors: dict[int, str] | None = None
) -> Iterator[SynthesisResult]:
    """Yield one subject at a time, so that memory does not grow with `cohort`.

    If `read_errors` is given, an unreadable image adds a message for its row instead of raising.
    """
    source, target = predictor.config.roles
    if target == "pet":  # an image of another tracer is no valid ground truth
        tracers = cohort.people["tracer"].map(lambda name: normalise_tracer(name) or DEFAULT_TRACER)
        pet_paths = cohort.people["pet"].where(tracers == predictor.tracer, "")
        cohort = replace(cohort, people=cohort.people.assign(pet=pet_paths))

    def try_read(row: int, path: Path, role: str, consequence: str) -> np.ndarray | None:
        try:
            return read_image(cohort, row, path, role, predictor.config.resolution)
        except InputError as error:
            if read_errors is None:
                raise
            read_errors[row] = f"{consequence}, {path.name}: {error.__cause__}"
            return None

    real_paths = predictor.get_image_paths(cohort, target)
    for row, path in predictor.get_image_paths(cohort, source).items():
        if (image := try_read(row, path, source, "no image made")) is not None:
            real = (
                try_read(row, real_paths[row], target, "not compared")
                if row in real_paths
                else None
            )
            yield SynthesisResult(
                cohort.people.at[row, "subject"], image, predictor.synthesise_image(image), real
            )


def compute_quality_rows(
    predictor: SupportsImages, result: SynthesisResult
) -> list[dict[str, object]]:
    """Return one row of `QUALITY_COLUMNS`, or none if there is no real image.

    `_brain` is within the template's brain, and the rest over the whole crop, as in the paper.
    `mean_` is for the mean training image, a baseline that ignores the subject's source image.
    """
    if result.real is None or predictor.mean_target is None:
        return []
    row: dict[str, object] = {"subject": result.subject}
    brain_mask = load_template_mask(predictor.config.resolution)
    for prefix, estimate in {"": result.synthetic, "mean_": predictor.mean_target}.items():
        mean_ssim, ssim_map = structural_similarity(estimate, result.real, data_range=1, full=True)
        squared_errors = (estimate - result.real) ** 2
        row[f"{prefix}ssim"], row[f"{prefix}ssim_brain"] = mean_ssim, ssim_map[brain_mask].mean()
        for region, error in {
            "": squared_errors.mean(),
            "_brain": squared_errors[brain_mask].mean(),
        }.items():
            row[f"{prefix}psnr{region}"] = -10 * np.log10(max(error, 1e-12))
    return [row]


def build_quality_table(rows: list[dict[str, object]]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=["subject", *QUALITY_COLUMNS])
    return table.astype(dict.fromkeys(QUALITY_COLUMNS, float))
