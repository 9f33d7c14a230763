"""Rigid and affine registration, and the grid search that initialises it."""

from itertools import product

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from prodromal.imaging.registration.similarity import Similarity
from prodromal.imaging.volume import Volume, build_translation

#: Scales the rotation and scaling parameters, so that they are comparable to translations in mm.
_HEAD_RADIUS_MM = 50.0
_PITCH_ANGLES = np.radians([-30, -15, 0, 15, 30])
_SHIFTS_MM = list(product([0], [-12, 0, 12], range(-60, 21, 10)))
_CANDIDATE_COUNT = 5


def fit_linear(
    points: np.ndarray,
    moving: Volume,
    similarity: Similarity,
    start: np.ndarray,
    *,
    rigid: bool,
    max_iterations: int = 30,
) -> tuple[np.ndarray, float]:
    """Optimise the transform from `points` to `moving`. Return it and its similarity.

    With `rigid` it differs from `start` by a rotation and a translation only.
    """
    centre = points.reshape(3, -1).mean(axis=1, dtype=np.float64)
    centred = points - centre.astype(np.float32).reshape(3, *[1] * (points.ndim - 1))
    homogeneous = np.vstack([centred.reshape(3, -1), np.ones(centred[0].size, np.float32)])
    base = start @ build_translation(centre)
    build_update = _build_rigid if rigid else _build_affine
    perturbations = 1e-4 * np.eye(6 if rigid else 12)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        matrix = base @ build_update(parameters)
        values, image_gradient = moving.sample_with_gradient(centred, matrix)
        score, value_gradient = similarity(values)
        matrix_gradient = (image_gradient * value_gradient).reshape(3, -1) @ homogeneous.T
        jacobian = [
            (base @ build_update(parameters + delta) - matrix)[:3] / 1e-4 for delta in perturbations
        ]
        return -score, -np.tensordot(jacobian, matrix_gradient)

    limits = {"maxfun": max_iterations, "maxiter": max_iterations, "maxls": 6}
    initial = np.zeros(len(perturbations))
    fit = minimize(compute_loss, initial, jac=True, method="L-BFGS-B", tol=1e-6, options=limits)
    return base @ build_update(fit.x) @ build_translation(-centre), -fit.fun


def find_brain(
    points: np.ndarray, moving: Volume, similarity: Similarity, centring: np.ndarray
) -> np.ndarray:
    """Return the transform from `points` to the brain in `moving`: `centring`, then a rigid one.

    `centring` puts the centre of the brain at the origin. The origin of `moving` may be anywhere.
    """
    centre = _estimate_brain_centre(moving)
    starts = [
        build_translation(centre + shift) @ build_rotation(np.array([pitch, 0, 0])) @ centring
        for pitch, shift in product(_PITCH_ANGLES, _SHIFTS_MM)
    ]
    starts.sort(key=lambda start: -similarity(moving.sample(points, start, extend=True))[0])
    fits = (
        fit_linear(points, moving, similarity, start, rigid=True, max_iterations=20)
        for start in starts[:_CANDIDATE_COUNT]
    )
    return max(fits, key=lambda fit: fit[1])[0]


def _estimate_brain_centre(head: Volume) -> np.ndarray:
    """Estimate from the top of the head, which does not depend on how much neck is in view."""
    threshold = min(0.3 * np.percentile(head.data, 99.5), head.data.max())
    points = head.grid.get_points(head.data >= threshold)
    top = np.percentile(points[2], 99.5)
    x, y, _ = points[:, points[2] > top - 90].mean(axis=1)
    return np.array([x, y, top - 70])


def build_rotation(radians: np.ndarray) -> np.ndarray:
    """Return the 4 × 4 matrix of a rotation vector (the axis times the angle)."""
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(radians).as_matrix()
    return matrix


def _build_rigid(parameters: np.ndarray) -> np.ndarray:
    return build_translation(parameters[:3]) @ build_rotation(parameters[3:] / _HEAD_RADIUS_MM)


def _build_affine(parameters: np.ndarray) -> np.ndarray:
    matrix = build_translation(parameters[:3])
    matrix[:3, :3] += parameters[3:].reshape(3, 3) / _HEAD_RADIUS_MM
    return matrix
