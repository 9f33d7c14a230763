"""Section 4.4 of the JSRL paper: the similarity of synthetic and real PET in each test cohort."""

from collections.abc import Sequence
from typing import cast

import pandas as pd

from prodromal.cohort.cohort import Cohort
from prodromal.execution import track_progress
from prodromal.methods.base import SupportsImages
from prodromal.reproduce.published import JSRL_SYNTHESIS
from prodromal.reproduce.result import Experiment, SkippedExperiment

#: The paper measures the generator after step 1, which is the one that jsrl-ojt keeps.
_GENERATOR_TITLES = {
    "jsrl-ojt": "JSRL after step 1",
    "jsrl": "JSRL after step 2",
    "hgan-scfr": "HGAN",
}
_MEAN_IMAGE_TITLE = "Mean training PET"
_METRICS = ["ssim", "psnr", "ssim_brain", "psnr_brain"]
_MEAN_IMAGE_COLUMNS = {f"mean_{name}": name for name in _METRICS}
_COLUMNS = ["task", "cohort", "image", "people", *_METRICS, "published_ssim", "published_psnr"]


def build_synthesis_table(
    experiment: Experiment, tests: Sequence[Cohort]
) -> tuple[pd.DataFrame, list[SkippedExperiment]]:
    """Return mean metrics over all subjects with both images, and the cohorts that have none.

    The caller must ensure that the generators of `experiment` were not trained on `tests`.
    """
    rows, unmeasured = [], []
    for test in tests:
        paired = test.take((test.people["pet"] != "").to_numpy())
        quality = _measure_quality(experiment, paired)
        if quality["jsrl"].empty:
            reason = "nobody has a real PET of the training tracer to compare with"
            unmeasured.append(("synthesis", test.table.name, reason))
            continue
        means = {_GENERATOR_TITLES[name]: table[_METRICS].mean() for name, table in quality.items()}
        means[_MEAN_IMAGE_TITLE] = (
            quality["jsrl"].filter(like="mean_").mean().rename(_MEAN_IMAGE_COLUMNS)
        )
        identifiers = {
            "task": experiment.task,
            "cohort": test.table.name,
            "people": len(quality["jsrl"]),
        }
        published = {f"published_{name}": value for name, value in JSRL_SYNTHESIS.items()}
        for image, metrics in means.items():
            published_values = published if image == _GENERATOR_TITLES["jsrl-ojt"] else {}
            rows.append(identifiers | {"image": image} | metrics.to_dict() | published_values)
    return pd.DataFrame(rows, columns=_COLUMNS), unmeasured


def find_weak_generators(rows: pd.DataFrame) -> list[str]:
    """Return the generators in one cohort's `rows` that do not beat the mean image in the brain."""
    brain = rows.set_index("image")[["ssim_brain", "psnr_brain"]]
    is_weak = (brain.drop(_MEAN_IMAGE_TITLE) <= brain.loc[_MEAN_IMAGE_TITLE]).any(axis="columns")
    return list(is_weak.index[is_weak])


def _measure_quality(experiment: Experiment, paired: Cohort) -> dict[str, pd.DataFrame]:
    """Return the metrics of each generator, with a row for each subject of `paired`."""
    from prodromal.evaluation.images.synthesis_metrics import (  # PyTorch
        build_quality_table,
        compute_quality_rows,
        synthesise_images,
    )

    tables = {}
    with track_progress("Synthesis", len(_GENERATOR_TITLES) * len(paired)) as advance:
        for name in _GENERATOR_TITLES:
            predictor = cast(SupportsImages, experiment.evaluation.get_models(name)[0].predictor)
            rows = []
            for synthesis in synthesise_images(predictor, paired):
                rows += compute_quality_rows(predictor, synthesis)
                advance(1)
            tables[name] = build_quality_table(rows)
    return tables
