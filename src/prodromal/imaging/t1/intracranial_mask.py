"""Estimate the intracranial space, which atrophy does not change."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import distance_transform_edt

from prodromal.imaging.t1.tissue import TissueMaps
from prodromal.imaging.template import HEAD_BOUNDS_MM
from prodromal.imaging.volume import Grid, Volume, smooth_array

_GRID = Grid.from_bounds(*HEAD_BOUNDS_MM, 2.0)
#: The search range for bone, in mm outward from the brain's smoothed surface.
_DEPTHS_MM = np.arange(-3, 12, dtype=np.float32)


def estimate_intracranial_mask(tissue: TissueMaps) -> Volume:
    """Return each voxel's intracranial fraction, from intensity profiles across the surface."""
    points = _GRID.get_points()
    brain = tissue.brain.sample(points)
    inside = brain > 0.5
    distance = distance_transform_edt(~inside) - distance_transform_edt(inside)
    height = smooth_array(2 * distance - np.sign(distance), 3)  # mm above the surface
    gradient = np.stack(np.gradient(height))
    gradient_norm = np.linalg.norm(gradient, axis=0) + 1e-6
    height /= np.maximum(gradient_norm / 2, 0.5)
    shell = abs(height) < 2
    depths = _DEPTHS_MM[:, None] - height[shell]
    rays = points[:, None, shell] + depths * (gradient / gradient_norm)[:, None, shell]
    layers = _smooth_on_shell(tissue.corrected.sample(rays), shell, 2)
    profiles = np.stack([layer[shell] for layer in layers])
    (bone,) = _smooth_on_shell(_find_bone_depth(profiles, tissue.fluid_level)[None], shell, 3)
    return Volume(np.maximum(np.clip((bone - height) / 2 + 0.5, 0, 1), brain), _GRID.affine)


def _find_bone_depth(profiles: np.ndarray, fluid_level: float) -> np.ndarray:
    """Return where each profile (depths, N) falls from fluid to the skull's inner table."""
    # A minimum beyond bright marrow is the skull's outer table, so rises are penalised.
    total_rise = np.maximum(np.diff(profiles, axis=0, prepend=profiles[:1]), 0).cumsum(axis=0)
    darkest = np.argmin(profiles + 2 * total_rise + 0.01 * _DEPTHS_MM[:, None], axis=0)
    bone = np.take_along_axis(profiles, darkest[None], 0)
    inside = (profiles - bone) / np.maximum(fluid_level + 0.07 - bone, 0.03)
    # Fluid may be as dark as bone. The dura beyond it then shows that it is inside.
    inside = np.maximum.accumulate((inside * (_DEPTHS_MM[:, None] < _DEPTHS_MM[darkest]))[::-1])
    # Each sample represents the millimetre around it.
    return _DEPTHS_MM[0] - 0.5 + inside.clip(0, 1).sum(axis=0)


def _smooth_on_shell(rows: np.ndarray, shell: np.ndarray, sigma: float) -> Iterator[np.ndarray]:
    """Yield an image of local averages for each row of values on the mask `shell`."""
    weights = np.maximum(smooth_array(shell, sigma), 1e-9)
    return (smooth_array(_GRID.unmask(shell, row).data, sigma) / weights for row in rows)
