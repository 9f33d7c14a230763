"""Estimate the bias field with a Gaussian mixture of fluid, grey and white matter."""

from itertools import product

import numpy as np
from numpy.polynomial.legendre import legvander

from prodromal.errors import InputError
from prodromal.imaging.volume import apply_separable_filter

_DEGREE = 3
_TERM_DEGREES = np.array(
    [powers for powers in product(range(_DEGREE + 1), repeat=3) if sum(powers) <= _DEGREE]
).T
_SAMPLE_COUNT = 30_000
_ITERATION_COUNT = 12


def estimate_bias_field(image: np.ndarray, brain: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return the multiplicative field. `priors` (3, N) are for the voxels of the mask `brain`."""
    # Zeros are not measurements, but the result of earlier masking.
    measured = np.flatnonzero(image[brain] > 0)
    if len(measured) < 100:
        raise InputError("no brain was found in it. Give a T1-weighted MRI of the whole head.")
    sample = measured[:: max(len(measured) // _SAMPLE_COUNT, 1)]
    voxels = np.unravel_index(np.flatnonzero(brain)[sample], brain.shape)
    axes = [legvander(np.linspace(-1, 1, size), _DEGREE) for size in image.shape]
    x, y, z = (
        axis[indices][:, degrees]
        for axis, indices, degrees in zip(axes, voxels, _TERM_DEGREES, strict=True)
    )
    basis = x * y * z
    weights = _fit_log_field(image[voxels].astype(float), basis, priors[:, sample])
    coefficients = np.zeros((_DEGREE + 1,) * 3)
    coefficients[tuple(_TERM_DEGREES)] = weights
    log_field = apply_separable_filter(coefficients, [axis.astype(np.float32) for axis in axes])
    fitted = basis @ weights  # the polynomial diverges outside the brain, so clip it to this range
    return np.exp(log_field.clip(float(fitted.min()), float(fitted.max())))


def _fit_log_field(observed: np.ndarray, basis: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Fit the weights of `basis` in the field's logarithm, by expectation-maximisation."""
    values, posteriors = observed, priors**4
    for _ in range(_ITERATION_COUNT):
        posteriors = posteriors / posteriors.sum(axis=0)
        means, sigmas = _compute_moments(values, posteriors)
        # Fluid is too dark and too mixed to be informative about the field.
        precisions = (posteriors * (means / sigmas) ** 2)[1:]
        residuals = (precisions * np.log(observed / means[1:])).sum(axis=0)
        gram = (basis.T * precisions.sum(axis=0)) @ basis
        weights = np.linalg.lstsq(gram, basis.T @ residuals)[0]
        values = observed / np.exp(basis @ weights)
        means, sigmas = _compute_moments(values, posteriors)
        squared_distances = np.minimum(((values - means) / sigmas) ** 2, 100)
        posteriors = priors / sigmas * np.exp(-0.5 * squared_distances)
    return weights


def _compute_moments(values: np.ndarray, posteriors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each tissue's mean and standard deviation, as (3, 1) arrays."""
    weights = posteriors / posteriors.sum(axis=1, keepdims=True)
    means = (weights @ values)[:, None]
    variances = (weights * (values - means) ** 2).sum(axis=1, keepdims=True)
    return means, np.maximum(np.sqrt(variances), 0.01 * means.max())
