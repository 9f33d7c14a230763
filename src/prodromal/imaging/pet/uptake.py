"""Compute a PET scan's images in template space and its regional uptake, and check them."""

from dataclasses import dataclass

import numpy as np

from prodromal.errors import InputError
from prodromal.imaging.atlas import Atlas, build_reference_mask
from prodromal.imaging.config import PreprocessingConfig
from prodromal.imaging.pet.coregistration import coregister_pet
from prodromal.imaging.pet.frames import PetFrames
from prodromal.imaging.pet.partial_volume import correct_partial_volume
from prodromal.imaging.quality_control import (
    QualityCheckResult,
    check_maximum,
    check_minimum,
    get_worst_verdict,
)
from prodromal.imaging.t1.pipeline import T1Result
from prodromal.imaging.template import TEMPLATE_GRID, load_template
from prodromal.imaging.volume import SIGMA_PER_FWHM, Volume

#: The fraction of a region that must be in the field of view for its mean to be reported.
_MIN_REGION_COVERAGE = 0.8


@dataclass(frozen=True)
class PetResult:
    """A registered PET scan. SUVR is uptake divided by the mean of the reference region."""

    #: The rigid transform from the T1's world space to the PET's.
    t1_to_pet: np.ndarray
    #: The fraction of the PET's variance that the T1's tissue maps explain.
    explained_variance: float
    #: After the affine transform only: from 0 to 1 within the brain, and 0 outside it.
    aligned_image: Volume
    #: After the deformable transform.
    suvr_image: Volume
    regional_suvr: np.ndarray
    #: The fraction of the brain that is in the field of view.
    coverage: float
    grey_white_ratio: float


def analyse_pet(
    frames: PetFrames, t1: T1Result, atlas: Atlas, config: PreprocessingConfig
) -> PetResult:
    """Register the PET to the T1, and sample it through the T1's transforms."""
    t1_to_pet, explained_variance = coregister_pet(frames.compute_mean_image(2.5), t1)
    aligned_to_pet, fwhm = t1_to_pet @ t1.affine, config.pet_fwhm
    if fwhm and config.smooth_to:
        frames = frames.smooth(np.sqrt(config.smooth_to**2 - fwhm**2) * SIGMA_PER_FWHM)
        fwhm = config.smooth_to

    def sample_pet(aligned_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        in_view = frames.contains_points(aligned_points, aligned_to_pet)
        return frames.sample(aligned_points, aligned_to_pet) * in_view, in_view

    uptake, in_view = sample_pet(t1.warped_points)
    weights = t1.voxel_ml * in_view

    def compute_mean(mask: np.ndarray) -> float:
        return float(uptake[mask] @ weights[mask]) / max(float(weights[mask].sum()), 1e-9)

    reference_mask = build_reference_mask(config.reference)
    reference_mean = compute_mean(reference_mask)
    if in_view[reference_mask].mean() < _MIN_REGION_COVERAGE or reference_mean <= 0:
        raise InputError(
            f"it has no signal in the reference region, the {config.reference}. "
            "Give a PET scan that covers it, or choose another `reference`."
        )
    sums = atlas.sum_by_region(uptake * weights, in_view, _MIN_REGION_COVERAGE)
    volumes = atlas.sum_by_region(weights, in_view, _MIN_REGION_COVERAGE)
    regional_suvr = sums / np.maximum(volumes, 1e-9) / reference_mean
    if config.pvc and fwhm:
        corrected = correct_partial_volume(sample_pet, t1, atlas, reference_mask, fwhm)
        regional_suvr = np.where(np.isnan(regional_suvr), np.nan, corrected)

    template = load_template()
    brain = template.brain.data > 0
    suvr = np.maximum(uptake, 0) / reference_mean * (brain | (atlas.labels > 0))
    aligned = np.maximum(sample_pet(TEMPLATE_GRID.get_points(t1.brain_mask))[0], 0)
    aligned = (aligned - aligned.min()) / max(float(np.ptp(aligned)), 1e-30)
    return PetResult(
        t1_to_pet,
        explained_variance,
        TEMPLATE_GRID.unmask(t1.brain_mask, aligned),
        Volume(suvr, TEMPLATE_GRID.affine),
        regional_suvr,
        float(in_view[brain].mean()),
        compute_mean(template.grey.data > 0.8)
        / max(compute_mean(template.white.data > 0.95), 1e-30),
    )


def check_pet(pet: PetResult, frames: PetFrames, tracer: str) -> list[QualityCheckResult]:
    """Check the registration, the contrast expected of `tracer`, coverage and head motion."""
    reason = "the T1's anatomy explains only {:.0%} of it"
    checks = check_minimum(pet.explained_variance, 0.7, 0.4, reason)
    if tracer == "FDG" and get_worst_verdict(checks) != "fail":
        reason = (
            "grey matter has {:.2f} times the uptake of white matter, "
            "which is like an amyloid tracer or an MRI and unlike FDG"
        )
        checks += check_minimum(pet.grey_white_ratio, 1.0, 0.9, reason)
    return [
        *checks,
        *check_minimum(pet.coverage, 0.97, 0.8, "it covers only {:.0%} of the brain"),
        *check_maximum(frames.motion_mm, 6, 25, "the head moved {:.0f} mm between frames"),
    ]
