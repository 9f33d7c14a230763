"""Synthesis quality and sensitivity maps of an image method, on held-out subjects."""

from dataclasses import dataclass
from itertools import islice
from typing import cast

import numpy as np
import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.evaluation.images.synthesis_metrics import (
    build_quality_table,
    compute_quality_rows,
    synthesise_images,
)
from prodromal.methods.base import SupportsImages
from prodromal.methods.jsrl.device import limit_threads
from prodromal.model.model import Model

_MAX_MAP_SUBJECTS = 20


@dataclass(frozen=True)
class ImageDiagnostics:
    #: `QUALITY_COLUMNS` of each subject with a real image.
    quality: pd.DataFrame
    #: The sums of the source, synthetic and real images over the subjects in `quality`. If it has
    #: none, the sums of the first two over all subjects. None without a generator.
    image_sums: np.ndarray | None
    #: The mean derivative of the score by each voxel's intensity, and the mean source image.
    sensitivity: np.ndarray
    background: np.ndarray
    #: By subject, why the real image could not be read. The score does not depend on it.
    read_errors: dict[str, str]


@limit_threads()
def compute_image_diagnostics(model: Model, held_out: Cohort) -> ImageDiagnostics:
    """Run the image predictor of `model` on `held_out`, one subject at a time."""
    predictor = cast(SupportsImages, model.predictor)
    rows: list[dict[str, object]] = []
    read_errors: dict[int, str] = {}
    sums: dict[int, np.ndarray] = {}  # by the number of images that a subject has
    if predictor.config.synthesises:
        for result in synthesise_images(predictor, held_out, read_errors):
            images = np.array([image for image in result[1:] if image is not None])
            sums[len(images)] = sums.get(len(images), 0) + images
            rows += compute_quality_rows(predictor, result)
    sources = islice(predictor.read_images(held_out, predictor.config.roles[0]), _MAX_MAP_SUBJECTS)
    total = sum(
        np.array([predictor.compute_sensitivity_map(image), image], np.float32)
        for _, image in sources
    )
    sensitivity, background = np.divide(total, min(len(held_out), _MAX_MAP_SUBJECTS))
    errors_by_subject = {
        held_out.people.at[row, "subject"]: error for row, error in read_errors.items()
    }
    quality, image_sums = build_quality_table(rows), sums.get(3, sums.get(2))
    return ImageDiagnostics(quality, image_sums, sensitivity, background, errors_by_subject)
