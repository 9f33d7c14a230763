"""Quality-control overlays: slices with outlines, masked so that they never show the face."""

from functools import cache

import numpy as np
from PIL import Image

from prodromal.imaging.atlas import Atlas, build_reference_mask
from prodromal.imaging.pet.uptake import PetResult
from prodromal.imaging.t1.pipeline import T1Result
from prodromal.imaging.template import TEMPLATE_GRID, load_template
from prodromal.imaging.volume import Volume, is_near_mask

_ORANGE, _BLUE, _YELLOW = (230, 159, 0), (86, 180, 233), (240, 228, 66)
_PANEL_PIXELS, _PANEL_MM = 256, 204
_CENTRE_MM = (0, -16, 8)
#: (axis, position in mm) of the pons, the hippocampus twice, the ventricles and the convexity.
_SLICES = ((0, 4), (0, -27), (1, -22), (2, 12), (2, 48))

#: A label image, and the RGB colour of its boundaries.
type Outline = tuple[np.ndarray, tuple[int, int, int]]


def draw_t1_overlay(t1: T1Result, atlas: Atlas) -> Image.Image:
    """Draw the segmentation in aligned space above the atlas on the warped T1."""
    image, points = t1.tissue.corrected, _build_slice_points()
    white, cranium = (mask.sample(points) > 0.5 for mask in (t1.tissue.white, t1.intracranial_mask))
    regions = Volume(atlas.labels, TEMPLATE_GRID.affine).sample_nearest(points)
    top = _draw_row(image.sample(points) / 1.2, (white, _BLUE), (cranium, _ORANGE))
    bottom = _draw_row(image.sample(t1.warp(points)) / 1.2, (regions, _YELLOW))
    return Image.fromarray(np.vstack([top, bottom]))


def draw_pet_overlay(pet: PetResult, t1: T1Result, reference: str) -> Image.Image:
    """Draw the T1's white matter on the aligned PET above `reference` on the warped PET."""
    points = _build_slice_points()
    white, suvr = t1.tissue.white.sample(points) > 0.5, pet.suvr_image.sample(points)
    region = Volume(build_reference_mask(reference), TEMPLATE_GRID.affine).sample_nearest(points)
    top = _draw_row(pet.aligned_image.sample(points), (white, _BLUE))
    bottom = _draw_row(suvr / max(suvr.max(), 1e-9), (region, _ORANGE))
    return Image.fromarray(np.vstack([top, bottom]))


def _draw_row(brightness: np.ndarray, *outlines: Outline) -> np.ndarray:
    grey = (255 * np.clip(brightness, 0, 1) * _build_defacing_mask()).astype(np.uint8)
    pixels = np.repeat(grey[..., None], 3, axis=2)
    for labels, colour in outlines:
        edge = (labels != np.roll(labels, 1, 0)) | (labels != np.roll(labels, 1, 1))
        pixels[edge] = 0.3 * pixels[edge] + 0.7 * np.array(colour)
    return pixels


@cache
def _build_slice_points() -> np.ndarray:
    """Return the template position (3, rows, columns) of each pixel of the slices, side by side."""
    offsets = np.linspace(-_PANEL_MM / 2, _PANEL_MM / 2, _PANEL_PIXELS)
    panels = []
    for axis, position in _SLICES:
        horizontal, vertical = (other for other in range(3) if other != axis)
        panel = np.full((3, _PANEL_PIXELS, _PANEL_PIXELS), position, np.float32)
        panel[horizontal] = _CENTRE_MM[horizontal] + offsets
        panel[vertical] = _CENTRE_MM[vertical] - offsets[:, None]
        panels.append(panel)
    return np.concatenate(panels, axis=2)


@cache
def _build_defacing_mask() -> np.ndarray:
    return is_near_mask(load_template().coarse.brain, 12, _build_slice_points())
