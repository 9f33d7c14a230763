"""Register a PET image rigidly to the same subject's T1."""

import numpy as np

from prodromal.errors import InputError
from prodromal.imaging.registration.linear import find_brain, fit_linear
from prodromal.imaging.registration.similarity import ExplainedVariance
from prodromal.imaging.t1.pipeline import T1Result
from prodromal.imaging.template import BRAIN_CENTRE_MM, HEAD_BOUNDS_MM
from prodromal.imaging.volume import Grid, Volume, build_translation, is_near_mask, transform_points

#: A linear combination of these two Gaussians approximates any scanner's point-spread function.
_SIGMAS_MM = (2.5, 5)
_MAX_REFINEMENT_MM = 3


def coregister_pet(pet: Volume, t1: T1Result) -> tuple[np.ndarray, float]:
    """Return the transform from the T1's world space to the PET's, and the explained variance.

    The transform maximises the fit of a regression of the PET on smoothed tissue maps. Their
    coefficients are free, so neither the tracer nor the scanner's resolution has to be known.
    """
    tissue_maps = _build_tissue_maps(t1)
    transform, moving = _initialise_transform(pet, t1), pet.smooth(1.5)
    for spacing in 7, 4:
        aligned = Grid.from_bounds(*HEAD_BOUNDS_MM, spacing).get_points()
        head = is_near_mask(t1.intracranial_mask, 10, aligned)
        head &= t1.tissue.grey.contains_points(aligned)
        in_view = head & pet.contains_points(aligned, transform @ t1.affine, margin=2)
        if in_view.sum() < 0.3 * head.sum():
            raise InputError("no whole brain was found in it. Give a PET scan of the head.")
        points = transform_points(t1.affine, aligned[:, in_view])
        predictors = np.stack([image.sample(aligned[:, in_view]) for image in tissue_maps])
        similarity = ExplainedVariance(predictors)
        transform, score = fit_linear(points, moving, similarity, transform, rigid=True)
    # Spatial trends remove the remaining bias, but fit a smooth image at almost any position.
    # They are therefore limited to a small refinement, and excluded from the score.
    similarity = ExplainedVariance(_add_spatial_trends(predictors, points))
    refined, _ = fit_linear(points, moving, similarity, transform, rigid=True)
    shift_mm = np.linalg.norm(transform_points(refined - transform, points), axis=0).mean()
    return refined if shift_mm < _MAX_REFINEMENT_MM else transform, score


def _initialise_transform(pet: Volume, t1: T1Result) -> np.ndarray:
    """Find a starting position from the contrast between the brain and its surroundings."""
    aligned = Grid.from_bounds(*HEAD_BOUNDS_MM, 8).get_points().reshape(3, -1)
    brain = t1.tissue.brain.downsample(4).smooth(4).sample(aligned)
    centring = build_translation(-(t1.affine @ [*BRAIN_CENTRE_MM, 1])[:3])
    points = transform_points(t1.affine, aligned)
    return find_brain(points, pet.smooth(3), ExplainedVariance(brain[None]), centring)


def _build_tissue_maps(t1: T1Result) -> list[Volume]:
    """Return grey and white matter, the cranium and extracranial tissue, at both `_SIGMAS_MM`."""
    tissue = t1.tissue
    grey, white, head = (
        image.downsample(2) for image in (tissue.grey, tissue.white, tissue.corrected)
    )
    cranium = t1.intracranial_mask.resample(head.grid, extend=True)
    scalp = head.replace_data(np.clip(head.data / 0.5, 0, 1) * (1 - cranium.data))
    return [image.smooth(sigma) for image in (grey, white, cranium, scalp) for sigma in _SIGMAS_MM]


def _add_spatial_trends(predictors: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Add terms that let each coefficient vary across the head.

    Without them, regional hypometabolism and uneven segmentation of the cortex bias the fit.
    """
    x, y, z = linear = (points - points.mean(axis=1, keepdims=True)) / 70
    quadratic = np.stack([x * x, y * y, z * z, x * y, x * z, y * z])
    return np.vstack([predictors, *(row * linear for row in predictors), predictors[0] * quadratic])
