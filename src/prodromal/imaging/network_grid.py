"""The crop of template space that the networks take as input, and images resampled to it."""

from functools import cache
from pathlib import Path

import numpy as np

from prodromal.errors import InputError
from prodromal.imaging.formats.nifti import read_header, read_nifti
from prodromal.imaging.template import TEMPLATE_GRID, load_template
from prodromal.imaging.volume import Grid, Volume, build_translation, smooth_array

RESOLUTIONS = (1, 2, 4)
SYNTHETIC_MARKER = "SYNTHETIC: made by prodromal, not measured. For research only."
_CROP = (slice(18, 162), slice(22, 198), slice(10, 154))
_CROP_AFFINE = TEMPLATE_GRID.affine @ build_translation([axis.start for axis in _CROP])


def build_network_grid(resolution: int) -> Grid:
    """Return 144 × 176 × 144 voxels at 1 mm, or the same box at 2 and 4 mm."""
    if resolution not in RESOLUTIONS:
        raise InputError(f"`resolution` is 1, 2 or 4 mm, not {resolution}.")
    scaling = build_translation([(resolution - 1) / 2] * 3) @ np.diag([*[resolution] * 3, 1])
    shape = tuple((axis.stop - axis.start) // resolution for axis in _CROP)
    return Grid(shape, _CROP_AFFINE @ scaling)


def read_aligned_image(path: Path, resolution: int, role: str = "t1") -> np.ndarray:
    """Read a T1 or PET in template space onto the network's grid, scaled from 0 to 1."""
    if not path.exists():
        raise InputError("there is no such file. Paths count from the table's folder.")
    if path.is_dir():
        raise InputError("it is a folder of raw scans. Run `prodromal preprocess` on it first.")
    image, *extra_frames = read_nifti(path)[0]
    if SYNTHETIC_MARKER.encode() in read_header(path)[0]["descrip"].item():
        raise InputError("it is synthetic, and cannot stand for a scan. Leave it out.")
    if _is_on_grid(image, TEMPLATE_GRID):
        image = _crop_image(image)
    spacings = (size for size in RESOLUTIONS if _is_on_grid(image, build_network_grid(size)))
    if extra_frames or (spacing := next(spacings, None)) is None:
        raise InputError("it is not in template space. Run `prodromal preprocess` on it first.")
    if spacing > resolution:
        raise InputError(
            f"its voxels are {spacing} mm, too coarse for a resolution of {resolution} mm."
        )
    data = image.downsample(resolution).data
    if np.ptp(data) == 0:
        raise InputError("it is blank. Give the image that `prodromal preprocess` wrote.")
    if not _is_aligned(image.downsample(4).data, role):
        raise InputError(
            "it has the template's grid, but is not an aligned image of its kind. "
            "Run `prodromal preprocess` on the raw scan."
        )
    return (data - data.min()) / np.ptp(data)


@cache
def load_template_t1(resolution: int) -> np.ndarray:
    return _crop_image(load_template().t1).downsample(resolution).data


@cache
def load_template_mask(resolution: int) -> np.ndarray:
    return _crop_image(load_template().brain).downsample(resolution).data > 0.5


def resample_labels(labels: np.ndarray, resolution: int) -> np.ndarray:
    """Resample labels from the template grid to the network's, by nearest neighbour."""
    points = build_network_grid(resolution).get_points()
    return Volume(labels, TEMPLATE_GRID.affine).sample_nearest(points)


def _crop_image(image: Volume) -> Volume:
    return Volume(image.data[_CROP], _CROP_AFFINE)


def _is_aligned(image: np.ndarray, role: str) -> bool:
    """Return whether a 4 mm image correlates with the template as an aligned one does.

    Healthy preprocessed T1 scans reach 0.94 over the whole crop, and 0.64 deep in the brain, where
    a mask or a PET does not. Atrophy lowers both. PET varies too much for more than its outline.
    """
    outline, template = smooth_array(load_template_mask(4), 1), load_template_t1(4)
    if role == "pet":
        return _compute_correlation(image, outline) > 0.6
    interior = outline > 0.98
    return (
        _compute_correlation(image, template) > 0.88
        and _compute_correlation(image[interior], template[interior]) > 0.25
    )


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1]) if np.ptp(first) > 1e-6 else 0.0


def _is_on_grid(image: Volume, grid: Grid) -> bool:
    return image.data.shape == grid.shape and np.allclose(image.affine, grid.affine, atol=0.01)
