"""Deformable registration by greedy composition of small, smooth gradient steps."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from prodromal.imaging.registration.similarity import LocalCorrelation
from prodromal.imaging.trilinear import sample_trilinear
from prodromal.imaging.volume import Grid, Volume, smooth_array

#: The σ of the Gaussian that smooths each update, in voxels.
_UPDATE_SIGMA = 1.5


class RegistrationLevel(NamedTuple):
    iteration_count: int
    #: The largest displacement in one iteration, in voxels.
    max_step: float
    #: The σ of the Gaussian that smooths the whole field after each iteration, in voxels.
    field_sigma: float


@dataclass(frozen=True)
class Warp:
    """A displacement field (3, X, Y, Z) in millimetres, on an axis-aligned grid."""

    displacements: np.ndarray
    grid: Grid

    @classmethod
    def identity(cls, grid: Grid) -> Self:
        return cls(np.zeros((3, *grid.shape), np.float32), grid)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        result = self.sample_displacements(points)
        result += points
        return result

    def sample_displacements(self, points: np.ndarray) -> np.ndarray:
        return sample_trilinear(
            self.displacements, np.linalg.inv(self.grid.affine), points, extend=True, row_count=3
        )

    def invert(self) -> "Warp":
        """Invert by fixed-point iteration, damped for stability where the ventricles expand."""
        points, inverse = self.grid.get_points(), -self.displacements
        for _ in range(8):
            inverse = 0.4 * inverse - 0.6 * self.sample_displacements(points + inverse)
        return Warp(inverse, self.grid)

    def compute_jacobian_determinant(self) -> Volume:
        """Return each voxel's volume after the warp, relative to its volume before."""
        mapped = self.grid.get_points() + self.displacements
        (a, b, c), (d, e, f), (g, h, i) = (np.gradient(component) for component in mapped)
        determinant = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
        return Volume(determinant / np.float32(self.grid.spacing.prod()), self.grid.affine)


def fit_warp(
    grid: Grid,
    moving: Volume,
    similarity: LocalCorrelation,
    initial: Warp,
    level: RegistrationLevel,
) -> Warp:
    """Return the warp that maps each point of `grid` to its match in `moving`."""
    points = grid.get_points()
    warp = Warp(initial.sample_displacements(points), grid)
    sample_indices = np.flatnonzero(similarity.mask)[::7]
    for _ in range(level.iteration_count):
        warped = moving.sample(points + warp.displacements)
        update = np.stack(np.gradient(warped)) * similarity.approximate_gradient(warped)
        update = smooth_array(update, _UPDATE_SIGMA)
        # Normalise by the 90th percentile: the maximum would make most steps too small.
        length = np.sqrt(np.einsum("i...,i...", update, update))
        percentile = np.quantile(length.ravel()[sample_indices], 0.9) + np.float32(1e-12)
        update *= np.float32(level.max_step * grid.spacing[0]) / np.maximum(length, percentile)
        composed = update + warp.sample_displacements(points + update)
        warp = Warp(smooth_array(composed, level.field_sigma), grid)
    return warp
