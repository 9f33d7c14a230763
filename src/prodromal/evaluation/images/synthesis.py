"""The public function `synthesize`."""

import json
import re
from pathlib import Path

import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.cohort.eligibility import get_exclusion_reasons, require_images
from prodromal.cohort.reader import raise_read_errors
from prodromal.cohort.run_config import CohortSource, to_cohort
from prodromal.errors import InputError, format_list
from prodromal.evaluation.images.synthesis_metrics import (
    build_quality_table,
    compute_quality_rows,
    synthesise_images,
)
from prodromal.execution import track_progress
from prodromal.execution.progress import accept_quiet
from prodromal.files.atomic_write import lock_output_directory
from prodromal.files.csv_writer import write_csv
from prodromal.files.manifest import Output
from prodromal.imaging.formats.nifti import write_nifti
from prodromal.imaging.network_grid import SYNTHETIC_MARKER, build_network_grid
from prodromal.imaging.template import TEMPLATE_SPACE
from prodromal.imaging.volume import Volume
from prodromal.methods.base import SupportsImages
from prodromal.methods.encoding import FeatureEncoder
from prodromal.methods.jsrl.device import limit_threads
from prodromal.model.model import Model

TABLE_FILE = "synthetic.csv"
_IMAGE_EXTENSION, _SIDECAR_EXTENSION = ".nii.gz", ".json"
_BIDS_SUFFIXES = {"pet": "pet", "t1": "T1w"}


@accept_quiet
def synthesize(
    model: Model, cohort: CohortSource, output: str | Path, *, quiet: bool = False
) -> pd.DataFrame:
    """Write each subject's synthetic PET from their T1 image, or the reverse.

    Parameters
    ----------
    model : Model
        A model with a generator, such as one of the method "jsrl".
    cohort : Cohort, DataFrame or path
        One row for each subject, with the paths of their preprocessed images.
    output : path
        The directory for the NIfTI images, their JSON sidecars and `synthetic.csv`. The images of
        an earlier run in it are removed.
    quiet : bool
        Show no progress.

    Returns
    -------
    DataFrame
        The content of `synthetic.csv`, with one row for each subject: `file`, a `note` if an image
        is absent or unreadable, and SSIM and PSNR (dB) if the real image exists. Those two are
        optimistic for subjects whom `model` was trained on.
    """
    predictor, directory, cohort = model.predictor, Path(output), to_cohort(cohort)
    if not (isinstance(predictor, SupportsImages) and predictor.config.synthesises):
        raise InputError(f"A {model.method} model makes no images. Train one with `method='jsrl'`.")
    require_images(cohort, predictor.required_inputs)
    # The generator reads no table features.
    cohort = model.input_schema.apply(cohort, FeatureEncoder([], {}))
    raise_read_errors(cohort)
    reasons = get_exclusion_reasons(cohort, predictor.required_inputs)
    usable = cohort.take((reasons == "").to_numpy())
    stems = _build_file_stems(usable, _BIDS_SUFFIXES[predictor.config.roles[1]])
    extensions = _IMAGE_EXTENSION, _SIDECAR_EXTENSION
    file_names = [stem + extension for stem in stems.values() for extension in extensions]
    inputs = [cohort.table.path, *cohort.get_image_paths("t1"), *cohort.get_image_paths("pet")]
    outputs = Output("synthesize", directory, [TABLE_FILE, *file_names], inputs)
    affine = build_network_grid(predictor.config.resolution).affine
    sidecar = _format_sidecar(model, predictor.tracer)
    read_errors: dict[int, str] = {}
    with lock_output_directory(directory), outputs.stage() as staging_directory, limit_threads():
        image_names, quality_rows = {}, []
        with track_progress("Synthesis", len(usable)) as advance:
            for result in synthesise_images(predictor, usable, read_errors):
                stem = stems[result.subject]
                path = staging_directory / (stem + _IMAGE_EXTENSION)
                write_nifti(Volume(result.synthetic, affine), path, description=SYNTHETIC_MARKER)
                path.with_name(stem + _SIDECAR_EXTENSION).write_text(sidecar)
                image_names[result.subject] = path.name
                quality_rows += compute_quality_rows(predictor, result)
                advance(1)
        subjects = cohort.people["subject"]
        notes = pd.Series(read_errors, dtype="str").combine_first(reasons)
        if not image_names:
            raise cohort.table.build_error(
                f"nobody has a usable image. {subjects.iloc[0]}: {notes.iloc[0]}"
            )
        table = pd.DataFrame(
            {"subject": subjects, "file": subjects.map(image_names), "note": notes}
        )
        quality = build_quality_table(quality_rows).astype({"subject": "str"})
        table = table.merge(quality, how="left")
        write_csv(table, staging_directory / TABLE_FILE)
    return table


def _format_sidecar(model: Model, tracer: str | None) -> str:
    """Return the JSON text that accompanies each synthetic image."""
    sidecar = {
        "Synthetic": True,
        "Description": SYNTHETIC_MARKER,
        "Method": model.method,
        "TrainingTracer": tracer,
        "TrainedOnSimulatedData": model.training.simulated,
    }
    return json.dumps(sidecar, indent=2) + "\n"


def _build_file_stems(cohort: Cohort, suffix: str) -> dict[str, str]:
    """Return a BIDS-style stem by subject, from the letters and digits of the ID."""
    subjects = cohort.people["subject"]
    labels = subjects.map(lambda name: re.sub(r"^sub-|[\W_]", "", name)[:80]).astype("str")
    if (duplicates := subjects[labels.str.lower().duplicated(keep=False)]).size:
        raise cohort.table.build_error(
            f"{format_list(duplicates)} would get the same file name. "
            "Make the IDs differ in a letter or digit."
        )
    stems = "sub-" + labels + f"_space-{TEMPLATE_SPACE}_desc-synthetic_{suffix}"
    return dict(zip(subjects, stems, strict=True))
