"""Partial-volume correction by the symmetric geometric transfer matrix.

The PET is modelled as compartments of uniform uptake convolved with the scanner's point-spread
function. Each compartment's uptake is estimated by least squares.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from prodromal.imaging.atlas import Atlas, build_reference_mask
from prodromal.imaging.t1.pipeline import T1Result
from prodromal.imaging.template import TEMPLATE_GRID
from prodromal.imaging.volume import (
    SIGMA_PER_FWHM,
    Volume,
    is_near_mask,
    smooth_array,
    transform_points,
)

#: A compartment smaller than this cannot be separated from its neighbours.
_MIN_COMPARTMENT_ML = 0.05


def correct_partial_volume(
    sample_pet: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    t1: T1Result,
    atlas: Atlas,
    reference_mask: np.ndarray,
    fwhm_mm: float,
) -> np.ndarray:
    """Return the corrected uptake of each region's grey matter, relative to the reference region.

    `sample_pet` returns the PET at points of aligned space, and which are in its field of view.
    """
    to_aligned = t1.to_aligned
    # `fwhm_mm` applies in the scan's world space, not in aligned space.
    tissues = t1.tissue.grey, t1.tissue.white
    grey, white = (image.change_space(to_aligned).downsample(2) for image in tissues)
    aligned = transform_points(to_aligned, grey.grid.get_points())
    warped = t1.warp.invert()(aligned)
    uptake, in_view = sample_pet(aligned)
    voxel_indices = np.flatnonzero(in_view & is_near_mask(t1.intracranial_mask, 4, aligned))
    sigma = fwhm_mm * SIGMA_PER_FWHM / grey.grid.spacing
    in_reference = Volume(reference_mask, TEMPLATE_GRID.affine).sample_nearest(warped)
    reference_weights = in_reference * (grey.data + white.data)

    rows, overlaps = [], []
    cranium = t1.intracranial_mask.sample(aligned)
    for compartment in _generate_compartments(grey.data, white.data, cranium, warped, atlas):
        rows.append(sparse.csr_array(smooth_array(compartment, sigma).ravel()[None, voxel_indices]))
        overlaps.append(np.vdot(compartment, reference_weights))
    design = sparse.vstack(rows, dtype=float)
    gram = (design @ design.T).toarray()
    coefficients = np.linalg.lstsq(gram, design @ uptake.ravel()[voxel_indices], rcond=1e-10)[0]
    ratios = coefficients / np.average(coefficients[:-2], weights=overlaps[:-2])
    ratios[design.sum(axis=1) * grey.grid.voxel_ml < _MIN_COMPARTMENT_ML] = np.nan
    return ratios[: len(atlas.names)]


def _generate_compartments(
    grey: np.ndarray, white: np.ndarray, cranium: np.ndarray, warped: np.ndarray, atlas: Atlas
) -> Iterator[np.ndarray]:
    """Yield each compartment's fraction map: the atlas's regions first, fluid and skull last."""
    labels = Volume(atlas.labels, TEMPLATE_GRID.affine).sample_nearest(warped)
    for label in range(1, len(atlas.names) + 1):
        yield grey * (labels == label)
    other_grey = grey * (labels == 0)
    # The brain stem is unlike other white matter, and the default reference lies in it.
    pons = Volume(build_reference_mask("pons"), TEMPLATE_GRID.affine).downsample(2)
    brainstem = pons.smooth(5).sample(warped) > 0.03
    yield (other_grey + white) * brainstem
    yield other_grey * ~brainstem
    yield white * ~brainstem
    parenchyma = grey + white
    yield np.maximum(cranium - parenchyma, 0)
    yield 1 - np.maximum(cranium, parenchyma)
