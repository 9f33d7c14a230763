"""Per-location image features, each computed from one subject's images only.

A location is an AAL region for "roi", and a 12 mm cube of the brain for "pbm" and "llep". Images
lie on the network grid. Features have the same shape (locations, values) at every resolution.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from prodromal.imaging.atlas import load_atlas
from prodromal.imaging.network_grid import build_network_grid, load_template_mask, resample_labels
from prodromal.imaging.template import load_template
from prodromal.imaging.volume import apply_separable_filter, smooth_array
from prodromal.methods.image_config import GREY_MATTER_KINDS

_CELL_MM, _CELLS_PER_CUBE = 4, 3
#: The cubes tile the grid of 36 × 44 × 36 cells, except its first and last coronal slice.
_TILED = (slice(None), slice(1, -1), slice(None))
_SMOOTHING_MM, _FILTER_MM, _WINDOW_MM = 3.0, 3.0, 6.0
#: The centres of a histogram's bins, in units of the filter's root-mean-square response.
_BIN_CENTRES = np.array([-1.5, -0.5, 0.5, 1.5], np.float32)


def extract_subject_features(
    kind: str, resolution: int, t1: np.ndarray, grey: np.ndarray | None, pet: np.ndarray | None
) -> np.ndarray:
    """Return (images, locations, values). `grey` is an optional modulated grey-matter map."""
    if kind in GREY_MATTER_KINDS:
        t1 = estimate_grey_matter(t1, resolution) if grey is None else grey
    images = [t1] if pet is None else [t1, pet]
    return np.array([extract_features(kind, image, resolution) for image in images])


def extract_features(kind: str, image: np.ndarray, resolution: int) -> np.ndarray:
    """Return (locations, values), after dividing `image` by its mean within the brain mask."""
    image = image.astype(np.float32)
    image /= image[load_template_mask(resolution)].mean() or 1
    extractors = {
        "roi": _extract_region_means,
        "pbm": _extract_patches,
        "llep": _extract_histograms,
    }
    return extractors[kind](image, resolution)


def render_locations(kind: str, values: np.ndarray, resolution: int) -> np.ndarray:
    """Return an image in which each voxel holds its location's entry of `values`."""
    if kind == "roi":
        return np.r_[0, values][_get_region_labels(resolution)]
    cubes = np.zeros(_get_cube_mask().shape)
    cubes[_get_cube_mask()] = values
    cells = np.zeros(build_network_grid(_CELL_MM).shape)
    cells[_TILED] = np.kron(cubes, np.ones([_CELLS_PER_CUBE] * 3))
    return np.kron(cells, np.ones([_CELL_MM // resolution] * 3))


def estimate_grey_matter(t1: np.ndarray, resolution: int) -> np.ndarray:
    """Estimate each voxel's grey-matter fraction from its intensity, without a segmentation.

    The template's prior is the upper bound, and low intensity reduces it as a fraction of fluid.
    """
    grey, white = _get_tissue_priors(resolution)
    fluid_level = np.quantile(t1[load_template_mask(resolution)], 0.02)
    white_level = np.median(t1[white > 0.9])
    return grey * ((t1 - fluid_level) / max(white_level - fluid_level, 1e-3)).clip(0, 1)


def _extract_region_means(image: np.ndarray, resolution: int) -> np.ndarray:
    labels, count = _get_region_labels(resolution).ravel(), len(load_atlas().names) + 1
    sums, sizes = np.bincount(labels, image.ravel(), count), np.bincount(labels, minlength=count)
    return (sums / sizes.clip(1))[1:, np.newaxis]


def _extract_patches(image: np.ndarray, resolution: int) -> np.ndarray:
    """Return the means of the 27 cells of each cube."""
    smoothed = smooth_array(image, _SMOOTHING_MM / resolution)
    cells = _split_into_blocks(smoothed, _CELL_MM // resolution).mean(-1)
    return _split_into_blocks(cells[_TILED], _CELLS_PER_CUBE)[_get_cube_mask()]


def _extract_histograms(image: np.ndarray, resolution: int) -> np.ndarray:
    """Return a soft histogram of each filter's responses around the centre of each cube."""
    brain, windows, histograms = load_template_mask(resolution), _build_windows(resolution), []
    for response in _apply_filters(smooth_array(image, _FILTER_MM / resolution)):
        response /= np.sqrt(np.mean(response[brain] ** 2)) or 1
        response = response.clip(_BIN_CENTRES[0], _BIN_CENTRES[-1])
        for centre in _BIN_CENTRES:
            votes = np.maximum(1 - np.abs(response - centre), 0)
            histograms.append(apply_separable_filter(votes, windows)[_get_cube_mask()])
    return np.column_stack(histograms)


def _apply_filters(smooth: np.ndarray) -> Iterator[np.ndarray]:
    """Yield edge and ridge responses: the first and second Gaussian derivative on each axis."""
    for axis in range(3):
        before, after = np.roll(smooth, 1, axis), np.roll(smooth, -1, axis)
        yield after - before
        yield after + before - 2 * smooth


@cache
def _build_windows(resolution: int) -> list[np.ndarray]:
    """Return, for each axis, Gaussian weights (cubes, voxels) around the cube centres."""
    windows = []
    for length, tiled in zip(build_network_grid(resolution).shape, _TILED, strict=True):
        cells = np.arange(length * resolution // _CELL_MM)[tiled]
        centres = (cells[_CELLS_PER_CUBE // 2 :: _CELLS_PER_CUBE] + 0.5) * _CELL_MM
        distances = np.subtract.outer(centres, (np.arange(length) + 0.5) * resolution)
        weights = np.exp(-0.5 * (distances / _WINDOW_MM) ** 2) * (abs(distances) < 3 * _WINDOW_MM)
        windows.append((weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))
    return windows


def _split_into_blocks(image: np.ndarray, side: int) -> np.ndarray:
    """Reshape (X, Y, Z) to (X / side, Y / side, Z / side, side³)."""
    x, y, z = (length // side for length in image.shape)
    blocks = image.reshape(x, side, y, side, z, side).transpose(0, 2, 4, 1, 3, 5)
    return blocks.reshape(x, y, z, -1)


@cache
def _get_cube_mask() -> np.ndarray:
    return _split_into_blocks(load_template_mask(_CELL_MM)[_TILED], _CELLS_PER_CUBE).mean(-1) > 0.5


@cache
def _get_region_labels(resolution: int) -> np.ndarray:
    return resample_labels(load_atlas().labels, resolution)


@cache
def _get_tissue_priors(resolution: int) -> list[np.ndarray]:
    tissues = load_template().grey, load_template().white
    return [prior.resample(build_network_grid(1)).downsample(resolution).data for prior in tissues]
