"""3D images with their position in world space, and their sampling and filtering.

World coordinates are RAS millimetres. Points are float32 arrays of shape (3, ...), and transforms
are 4 × 4 matrices.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

SIGMA_PER_FWHM = 1 / np.sqrt(8 * np.log(2))
IDENTITY = np.eye(4)


@dataclass(frozen=True)
class Grid:
    """A voxel grid. `affine` maps voxel indices to world coordinates."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def from_bounds(cls, low: Sequence[float], high: Sequence[float], spacing: float) -> Self:
        """Return an axis-aligned grid between two corners."""
        affine = np.diag([spacing, spacing, spacing, 1.0])
        affine[:3, 3] = low
        shape = tuple(int((b - a) / spacing) + 1 for a, b in zip(low, high, strict=True))
        return cls(shape, affine)

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    def get_points(self, mask: np.ndarray | None = None) -> np.ndarray:
        """Return the world position of every voxel (3, X, Y, Z), or of those in `mask` (3, N)."""
        if mask is not None:
            return transform_points(self.affine, np.array(np.nonzero(mask), np.float32))
        i, j, k = np.indices(self.shape, np.float32, sparse=True)
        a, b, c, origin = self.affine[:3].T.astype(np.float32)[..., None, None, None]
        return (origin + a * i + b * j) + c * k

    def unmask(self, mask: np.ndarray, values: np.ndarray) -> "Volume":
        """Return an image with `values` within `mask`, and zero elsewhere."""
        data = np.zeros(self.shape, np.float32)
        data[mask] = values
        return Volume(data, self.affine)


@dataclass(frozen=True)
class Volume:
    """A 3D image. `affine` maps voxel indices to world coordinates."""

    data: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(self.data.shape, self.affine)

    def replace_data(self, data: np.ndarray) -> "Volume":
        return Volume(data, self.affine)

    def change_space(self, transform: np.ndarray) -> "Volume":
        """Return the same voxels in the space that `transform` maps to this image's."""
        return Volume(self.data, np.linalg.inv(transform) @ self.affine)

    def sample(
        self, points: np.ndarray, transform: np.ndarray = IDENTITY, *, extend: bool = False
    ) -> np.ndarray:
        """Interpolate at `transform(points)`. Outside, return 0, or the edge with `extend`."""
        return self._interpolate(points, transform, extend=extend, row_count=1)[0]

    def sample_with_gradient(
        self, points: np.ndarray, transform: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of `sample`, and their gradient (3, ...) per mm of world space."""
        rows = self._interpolate(points, transform, extend=True, row_count=4)
        voxels_per_mm = np.linalg.inv(self.affine)[:3, :3].T.astype(np.float32)
        return rows[0], np.tensordot(voxels_per_mm, rows[1:], 1)

    def sample_nearest(self, points: np.ndarray) -> np.ndarray:
        """Return the nearest voxel's value at each point, and 0 outside the image."""
        voxels = np.floor(transform_points(self._map_to_voxels(), points) + 0.5).astype(np.int32)
        index = np.ravel_multi_index(tuple(voxels), self.data.shape, mode="clip")
        return self.data.ravel()[index] * self.contains_points(points)

    def contains_points(
        self, points: np.ndarray, transform: np.ndarray = IDENTITY, *, margin: float = 0
    ) -> np.ndarray:
        """Return which points are in the field of view, at least `margin` voxels from its edge."""
        inside, flat_points = np.ones(points[0].size, bool), points.reshape(3, -1)
        for row, size in zip(self._map_to_voxels(transform)[:3], self.data.shape, strict=True):
            coordinate = row[:3].astype(flat_points.dtype) @ flat_points
            low, high = float(margin - 0.5 - row[3]), float(size - 0.5 - margin - row[3])
            inside &= (coordinate >= low) & (coordinate <= high)
        return inside.reshape(points.shape[1:])

    def resample(self, grid: Grid, *, extend: bool = False) -> "Volume":
        """Interpolate onto `grid`, slice by slice so that the points stay in the CPU cache."""
        source = self.replace_data(np.ascontiguousarray(self.data, np.float32))
        first_slice = Grid((1, *grid.shape[1:]), grid.affine).get_points()[:, 0]
        data = np.empty(grid.shape, np.float32)
        for index in range(len(data)):
            offset = build_translation(index * grid.affine[:3, 0])
            data[index] = source.sample(first_slice, offset, extend=extend)
        return Volume(data, grid.affine)

    def smooth(self, sigma_mm: float) -> "Volume":
        return self.replace_data(smooth_array(self.data, sigma_mm / self.grid.spacing))

    def downsample(self, spacing_mm: float) -> "Volume":
        """Average into voxels of about `spacing_mm`. An axis nearly that coarse is unchanged."""
        shape = np.array(self.data.shape)
        new_shape = np.clip(np.round(shape * self.grid.spacing / spacing_mm), 2, shape).astype(int)
        new_shape = np.where(new_shape > 0.78 * shape, shape, new_shape)
        if (new_shape == shape).all():
            return self
        scaling = np.diag([*(shape / new_shape), 1.0])
        scaling[:3, 3] = (shape / new_shape - 1) / 2
        matrices = [*map(_build_averaging_matrix, shape, new_shape)]
        return Volume(apply_separable_filter(self.data, matrices), self.affine @ scaling)

    def crop_to_points(self, points: np.ndarray) -> "Volume":
        """Crop to the bounding box of `points` (3, N), limited to the image."""
        voxels = transform_points(self._map_to_voxels(), points)
        low = np.clip(np.floor(voxels.min(axis=1)), 0, np.array(self.data.shape) - 2).astype(int)
        high = np.maximum(np.ceil(voxels.max(axis=1)).astype(int) + 1, low + 2)
        block = self.data[tuple(map(slice, low, high))]
        return Volume(np.ascontiguousarray(block), self.affine @ build_translation(low))

    def _interpolate(
        self, points: np.ndarray, transform: np.ndarray, *, extend: bool, row_count: int
    ) -> np.ndarray:
        # Deferred, so that reports and `predict` do not import Numba.
        from prodromal.imaging.trilinear import sample_trilinear

        to_voxels = self._map_to_voxels(transform)
        return sample_trilinear(
            self.data[None], to_voxels, points, extend=extend, row_count=row_count
        )

    def _map_to_voxels(self, transform: np.ndarray = IDENTITY) -> np.ndarray:
        return np.linalg.inv(self.affine) @ transform


def is_near_mask(mask: Volume, distance_mm: float, points: np.ndarray) -> np.ndarray:
    """Return which points are in a large, smooth mask, or within about `distance_mm` of it."""
    # After Gaussian smoothing, a step edge has the value 0.16 at a distance of σ.
    return mask.downsample(2).smooth(distance_mm).sample(points) > 0.16


def build_translation(offset: Sequence[float] | np.ndarray) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, 3] = offset
    return matrix


def transform_points(transform: np.ndarray, points: np.ndarray) -> np.ndarray:
    transform = transform.astype(np.float32)
    result = transform[:3, :3] @ points.reshape(3, -1)
    result += transform[:3, 3:]
    return result.reshape(points.shape)


def apply_separable_filter(data: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Apply one matrix to each of the last three axes. With BLAS this beats a convolution."""
    a, b, c = matrices
    *batch_shape, nx, ny, nz = data.shape
    data = np.asarray(data, np.float32).reshape(-1, nz) @ c.T
    data = b @ data.reshape(-1, ny, len(c))
    return (a @ data.reshape(*batch_shape, nx, -1)).reshape(*batch_shape, len(a), len(b), len(c))


def smooth_array(data: np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
    """Apply a Gaussian filter to the last three axes, with `sigma` in voxels."""
    sigmas = np.broadcast_to(sigma, 3)
    return apply_separable_filter(data, [*map(_build_gaussian_matrix, data.shape[-3:], sigmas)])


@cache
def _build_gaussian_matrix(length: int, sigma: float) -> np.ndarray:
    distance = np.subtract.outer(np.arange(length), np.arange(length)) / max(sigma, 1e-3)
    weights = np.exp(-0.5 * distance**2) * (abs(distance) <= 4)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _build_averaging_matrix(old_length: int, new_length: int) -> np.ndarray:
    """Return the fraction of each new voxel that each old voxel fills."""
    edges = np.linspace(0, old_length, new_length + 1)
    overlap = np.clip(edges[:, None] - np.arange(old_length), 0, 1)
    return (np.diff(overlap, axis=0) * new_length / old_length).astype(np.float32)
