"""Motion-correct and average the frames of a PET scan."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from prodromal.imaging.registration.linear import fit_linear
from prodromal.imaging.registration.similarity import ExplainedVariance
from prodromal.imaging.volume import IDENTITY, Volume, transform_points


@dataclass(frozen=True)
class PetFrames:
    """Motion-corrected frames, which are sampled as their weighted mean."""

    images: list[Volume]
    #: Each frame's fraction of the total duration.
    weights: np.ndarray
    #: From a common world space to that of each frame.
    transforms: list[np.ndarray]
    #: The largest mean displacement of the head between two frames.
    motion_mm: float

    def sample(self, points: np.ndarray, transform: np.ndarray = IDENTITY) -> np.ndarray:
        """Average the original frames at `transform(points)`, so that each is interpolated once."""
        total = np.zeros(points.shape[1:], np.float32)
        for image, weight, motion in zip(self.images, self.weights, self.transforms, strict=True):
            total += float(weight) * image.sample(points, motion @ transform, extend=True)
        return total

    def contains_points(self, points: np.ndarray, transform: np.ndarray) -> np.ndarray:
        return self.images[0].contains_points(points, self.transforms[0] @ transform)

    def compute_mean_image(self, spacing_mm: float) -> Volume:
        coarse = replace(self, images=[image.downsample(spacing_mm) for image in self.images])
        return coarse.images[0].replace_data(coarse.sample(coarse.images[0].grid.get_points()))

    def smooth(self, sigma_mm: float) -> Self:
        return replace(self, images=[image.smooth(sigma_mm) for image in self.images])


def align_frames(images: list[Volume], durations: np.ndarray | None) -> PetFrames:
    """Register each frame to that with the most counts. Without `durations`, weights are equal."""
    weights = np.ones(len(images)) if durations is None else durations
    weights = weights / weights.sum()
    if len(images) == 1:
        return PetFrames(images, weights, [IDENTITY], 0)
    smoothed = [image.downsample(3).smooth(3) for image in images]
    fixed = smoothed[np.argmax(weights * [image.data.sum() for image in smoothed])]
    intensity = fixed.smooth(4).data
    head_mask = intensity >= min(0.15 * np.percentile(intensity, 99.5), intensity.max())
    points = fixed.grid.get_points(head_mask)[:, ::3]
    # The end slices are noisy, and leave the field of view when the head moves.
    points = points[:, fixed.contains_points(points, margin=2)]
    similarity = ExplainedVariance(fixed.sample(points)[None])
    fits = [fit_linear(points, image, similarity, IDENTITY, rigid=True) for image in smoothed]
    # A frame from before the tracer arrived has no structure to align.
    transforms = [transform if score > 0.3 else IDENTITY for transform, score in fits]
    positions = np.stack([transform_points(transform, points[:, ::20]) for transform in transforms])
    motion = max(
        np.linalg.norm(positions - start, axis=1).mean(axis=1).max() for start in positions
    )
    return PetFrames(images, weights, transforms, float(motion))
