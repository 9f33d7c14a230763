"""Simulate one subject's T1 and PET from a source brain in template space."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy.ndimage import binary_erosion, binary_fill_holes

from prodromal.imaging.atlas import build_reference_mask, load_atlas
from prodromal.imaging.network_grid import build_network_grid, resample_labels
from prodromal.imaging.volume import (
    SIGMA_PER_FWHM,
    Grid,
    Volume,
    apply_separable_filter,
    smooth_array,
)
from prodromal.simulate.disease import (
    ATROPHY_BY_REGION,
    HYPOMETABOLISM_BY_REGION,
    IMAGE_SEVERITY_NOISE,
)

# The fraction of grey matter, and of its uptake, that one unit of severity takes from a region of
# strength 1. Between CN and AD that is a quarter of the hippocampus, and a tenth of the uptake in
# the posterior cingulate.
_ATROPHY_RATE, _HYPOMETABOLISM_RATE = 0.10, 0.085
_WHITE_UPTAKE = 0.3  # of grey matter's
_PET_FWHM_MM = 8.0


@dataclass(frozen=True)
class SourceBrain:
    """A skull-stripped T1 as tissue fractions, on the simulation's grid."""

    grid: Grid
    brain: np.ndarray
    grey: np.ndarray
    white: np.ndarray
    #: The T1's typical value in fluid, grey and white matter.
    levels: np.ndarray
    #: The sampling offset (3, X, Y, Z) in mm that widens the ventricles by one unit.
    ventricle_displacement: np.ndarray

    @classmethod
    def from_t1(cls, t1: np.ndarray, resolution: int) -> Self:
        """Segment a T1 on the network's grid."""
        grid, brain = build_network_grid(resolution), binary_fill_holes(t1 > 0.08)
        values, levels = t1[brain], np.quantile(t1[brain], [0.03, 0.4, 0.9])
        for _ in range(10):  # k-means with three classes
            classes = np.searchsorted((levels[1:] + levels[:-1]) / 2, values)
            levels = np.bincount(classes, values, 3) / np.bincount(classes, minlength=3).clip(1)
        grey, white = (np.interp(t1, levels, weights) * brain for weights in np.eye(3)[1:])
        interior = binary_erosion(brain, iterations=24 // resolution) & (grid.get_points()[2] > -5)
        ventricles = smooth_array((1 - grey - white) * interior, 5 / resolution)
        gradient = np.array(np.gradient(ventricles))
        displacement = gradient / max(np.linalg.norm(gradient, axis=0).max(), 1e-9)
        arrays = brain, grey, white, levels / levels[2], displacement
        return cls(grid, *(array.astype(np.float32) for array in arrays))


@dataclass(frozen=True)
class SimulatedScans:
    t1: np.ndarray
    pet: np.ndarray
    #: For each AAL region: grey matter over the brain's volume, and uptake over the pons's.
    volumes: np.ndarray
    uptakes: np.ndarray


def simulate_subject_scans(
    source: SourceBrain, severity: float, age: float, site: int, rng: np.random.Generator
) -> SimulatedScans:
    """Apply disease, age and random shape to `source`, then add site contrast, blur and noise."""
    grid, spacing = source.grid, float(source.grid.spacing[0])
    labels, pons, atrophy, hypometabolism = _load_region_maps(round(spacing))
    age_z = (age - 75) / 7
    mri_severity, pet_severity = severity + rng.normal(0, IMAGE_SEVERITY_NOISE, 2)
    loss = _ATROPHY_RATE * atrophy * (mri_severity + 2) + 0.1 + 0.025 * age_z + rng.normal(0, 0.025)
    grey = source.grey * (1 - loss - 0.06 * _draw_smooth_noise(grid, 16, rng)).clip(0, 1)
    uptake_loss = _HYPOMETABOLISM_RATE * hypometabolism * (pet_severity + 2)
    activity = 1 - uptake_loss + 0.04 * _draw_smooth_noise(grid, 24, rng)
    uptake = grey * activity * rng.normal(1, 0.04) + _WHITE_UPTAKE * source.white
    fluid = source.brain - grey - source.white
    t1 = np.tensordot(source.levels, [fluid, grey, source.white], 1)

    dilation = 0.5 * mri_severity + 0.5 * age_z + rng.normal(0.5, 0.8)
    shape_noise = 1.5 * np.array([_draw_smooth_noise(grid, 20, rng) for _ in range(3)])
    points = grid.get_points() + np.float32(dilation) * source.ventricle_displacement + shape_noise
    t1, grey, uptake, brain = (
        Volume(array, grid.affine).sample(points) for array in (t1, grey, uptake, source.brain)
    )
    labels, pons = (Volume(array, grid.affine).sample_nearest(points) for array in (labels, pons))

    contrast = np.random.default_rng(site).normal(1, 0.08)
    t1 = t1.clip(0) ** contrast * np.exp(0.03 * _draw_smooth_noise(grid, 60, rng))
    t1 += brain * rng.normal(0, 0.04 / spacing**1.5, grid.shape)
    counts = uptake + brain * rng.normal(0, 0.7 / spacing**1.5, grid.shape)
    pet = smooth_array(counts, _PET_FWHM_MM * SIGMA_PER_FWHM / spacing).clip(0)
    sizes, volumes, totals = (
        np.bincount(labels.ravel(), array, len(load_atlas().names) + 1)[1:]
        for array in (None, grey.ravel(), pet.ravel())
    )
    uptakes = totals / sizes.clip(1) / pet[pons].mean()
    return SimulatedScans(t1.clip(0), pet / pet.max(), volumes / brain.sum(), uptakes)


def build_effect_map(strengths: dict[str, float], resolution: int) -> np.ndarray:
    """Return each voxel's effect strength, from `strengths` by AAL region without its side."""
    atlas = load_atlas()
    by_label = [0, *(strengths.get(name.rpartition("_")[0], 0) for name in atlas.names)]
    return np.array(by_label, np.float32)[resample_labels(atlas.labels, resolution)]


@cache
def _load_region_maps(resolution: int) -> tuple[np.ndarray, ...]:
    """Return AAL's labels, the pons, and smoothed maps of atrophy and hypometabolism."""
    labels = resample_labels(load_atlas().labels, resolution)
    pons = resample_labels(build_reference_mask("pons"), resolution)
    patterns = (
        smooth_array(build_effect_map(strengths, resolution), 2 / resolution)
        for strengths in (ATROPHY_BY_REGION, HYPOMETABOLISM_BY_REGION)
    )
    return labels, pons, *patterns


def _draw_smooth_noise(grid: Grid, scale_mm: float, rng: np.random.Generator) -> np.ndarray:
    """Draw a random field of unit variance with a correlation length of about `scale_mm`."""
    kernels = []
    for length, spacing in zip(grid.shape, grid.spacing, strict=True):
        positions = np.arange(length) * spacing / scale_mm
        weights = np.exp(-(np.subtract.outer(positions, np.arange(-1, positions[-1] + 2)) ** 2))
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        kernels.append(weights.astype(np.float32))
    return apply_separable_filter(rng.normal(size=[kernel.shape[1] for kernel in kernels]), kernels)
