"""Image similarity measures. Each returns its value and its gradient at every sample."""

from collections.abc import Callable

import numpy as np

from prodromal.imaging.volume import smooth_array

type Similarity = Callable[[np.ndarray], tuple[float, np.ndarray]]

#: Variance below this, in images whose brain has a mean of about 1, is noise and not structure.
_NOISE_VARIANCE = 1e-3


class LocalCorrelation:
    """The mean correlation with `fixed` in Gaussian windows of `sigma` voxels, within a mask.

    Being local, it ignores a bias field. It keeps its sign, so inverted contrast scores low.
    """

    def __init__(self, fixed: np.ndarray, mask: np.ndarray, sigma: float) -> None:
        self.fixed, self.sigma = fixed, sigma
        self.mask = mask.astype(np.float32)
        self.voxel_weights = self.mask / np.maximum(self.mask.sum(), 1)
        self.window_scale = 1 / np.maximum(smooth_array(self.mask, sigma), 1e-3)
        self.mean = self._compute_local_mean(fixed)
        self.variance = (
            np.maximum(self._compute_local_mean(fixed**2) - self.mean**2, 0) + _NOISE_VARIANCE
        )

    def __call__(self, moving: np.ndarray) -> tuple[float, np.ndarray]:
        correlation, mean, fixed_factor, moving_factor = self._compute_terms(moving)
        fixed_factor *= self.voxel_weights * self.window_scale
        moving_factor *= self.voxel_weights * self.window_scale
        offset = moving_factor * mean - fixed_factor * self.mean
        a, b, c = (smooth_array(term, self.sigma) for term in (fixed_factor, moving_factor, offset))
        gradient = self.mask * (a * self.fixed - b * moving + c)
        return float(np.vdot(correlation, self.voxel_weights)), gradient

    def approximate_gradient(self, moving: np.ndarray) -> np.ndarray:
        """Return the gradient from only the window centred on each voxel, in half the time."""
        _, mean, fixed_factor, moving_factor = self._compute_terms(moving)
        return self.mask * (
            fixed_factor * (self.fixed - self.mean) - moving_factor * (moving - mean)
        )

    def _compute_terms(self, moving: np.ndarray) -> tuple[np.ndarray, ...]:
        mean = self._compute_local_mean(moving)
        variance = np.maximum(self._compute_local_mean(moving**2) - mean**2, 0) + _NOISE_VARIANCE
        covariance = self._compute_local_mean(moving * self.fixed) - mean * self.mean
        scale = 1 / np.sqrt(variance * self.variance)
        correlation = covariance * scale
        return correlation, mean, scale, correlation / variance

    def _compute_local_mean(self, values: np.ndarray) -> np.ndarray:
        return smooth_array(values * self.mask, self.sigma) * self.window_scale


class ExplainedVariance:
    """The fraction of an image's variance that a regression on `predictors` (K, N) explains."""

    def __init__(self, predictors: np.ndarray) -> None:
        centred = predictors - predictors.mean(axis=1, keepdims=True, dtype=np.float64)
        eigenvalues, eigenvectors = np.linalg.eigh(centred @ centred.T)
        nonzero = eigenvalues > 1e-8 * eigenvalues.max()
        whitening = (eigenvectors[:, nonzero] / np.sqrt(eigenvalues[nonzero])).T
        self.basis = (whitening @ centred).astype(np.float32)

    def __call__(self, moving: np.ndarray) -> tuple[float, np.ndarray]:
        centred = moving - moving.mean()
        total = float(centred @ centred) + 1e-12
        weights = self.basis @ centred
        r_squared = float(weights @ weights) / total
        return r_squared, (weights @ self.basis - r_squared * centred) * (2 / total)
