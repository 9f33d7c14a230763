"""Register a head to the template, from coarse to fine."""

from functools import cache

import numpy as np

from prodromal.imaging.registration.deformable import RegistrationLevel, Warp, fit_warp
from prodromal.imaging.registration.linear import find_brain, fit_linear
from prodromal.imaging.registration.similarity import LocalCorrelation
from prodromal.imaging.template import BRAIN_CENTRE_MM, build_brain_grid, load_template
from prodromal.imaging.volume import Volume, build_translation, is_near_mask

#: The template has no skull. A dark rim, about as bright as fluid and bone, replaces it.
_RIM_INTENSITY = 0.25
#: Its brain stem is cut off below this height, where a real head has no edge.
_MIN_Z_MM = -68
#: The template is larger than most heads.
_INITIAL_TRANSFORM = np.diag([0.92, 0.92, 0.9, 1]) @ build_translation(-BRAIN_CENTRE_MM)
#: The σ of the Gaussian window in which images are compared, in voxels.
_WINDOW_SIGMA = 1.5
#: By grid spacing in mm.
_COARSE_LEVELS = {
    6: RegistrationLevel(20, 0.5, 1.1),
    4: RegistrationLevel(20, 0.5, 1.1),
    3: RegistrationLevel(12, 0.5, 1.1),
}
_FINE_LEVEL = RegistrationLevel(20, 0.3, 0.8)


def fit_affine(head: Volume) -> np.ndarray:
    """Return the transform from template space to `head`, whose white matter is near 1."""
    points, moving = build_brain_grid(8).get_points(), _apply_low_pass(head, 8)
    transform = find_brain(points, moving, _build_t1_similarity(8, 6), _INITIAL_TRANSFORM)
    for spacing, margin_mm in (8, 6), (4, 4):
        points, moving = build_brain_grid(spacing).get_points(), _apply_low_pass(head, spacing)
        similarity = _build_t1_similarity(spacing, margin_mm)
        transform, _ = fit_linear(points, moving, similarity, transform, rigid=False)
    return transform


def fit_template_warp(aligned: Volume) -> tuple[Warp, float]:
    """Return the warp from the template to an affinely aligned head, and the final similarity."""
    warp = Warp.identity(build_brain_grid(8))
    for spacing, level in _COARSE_LEVELS.items():
        moving, similarity = _apply_low_pass(aligned, spacing), _build_t1_similarity(spacing, 3)
        warp = fit_warp(build_brain_grid(spacing), moving, similarity, warp, level)
    return warp, similarity(moving.sample(warp.grid.get_points() + warp.displacements))[0]


def refine_template_warp(grey: Volume, white: Volume, start: Warp) -> Warp:
    """Refine the warp on tissue maps, where the contrast no longer depends on the scanner."""
    moving = _combine_tissues(grey, white)
    return fit_warp(build_brain_grid(2), moving, _build_tissue_similarity(), start, _FINE_LEVEL)


def _apply_low_pass(image: Volume, spacing: float) -> Volume:
    """Remove the detail that a grid of `spacing` mm cannot represent."""
    return image.downsample(spacing / 2).smooth(0.4 * spacing)


def _combine_tissues(grey: Volume, white: Volume) -> Volume:
    return grey.replace_data(0.5 * grey.data + white.data)


@cache
def _build_t1_similarity(spacing: float, margin_mm: float) -> LocalCorrelation:
    head = _apply_low_pass(_build_template_head(), spacing)
    fixed = head.resample(build_brain_grid(spacing), extend=True)
    return LocalCorrelation(fixed.data, _build_brain_mask(spacing, margin_mm), _WINDOW_SIGMA)


@cache
def _build_tissue_similarity() -> LocalCorrelation:
    template = load_template().coarse
    tissues = _combine_tissues(template.grey, template.white)
    fixed = _apply_low_pass(tissues, 2).resample(build_brain_grid(2))
    return LocalCorrelation(fixed.data, _build_brain_mask(2, 3), _WINDOW_SIGMA)


@cache
def _build_template_head() -> Volume:
    template = load_template().coarse
    with_rim = template.t1.data + _RIM_INTENSITY * (1 - template.brain.data)
    return template.t1.replace_data(with_rim)


def _build_brain_mask(spacing: float, margin_mm: float) -> np.ndarray:
    points = build_brain_grid(spacing).get_points()
    return is_near_mask(load_template().coarse.brain, margin_mm, points) & (points[2] > _MIN_Z_MM)
