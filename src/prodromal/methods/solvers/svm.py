"""Support vector machines on a precomputed kernel, solved in the dual."""

import numpy as np

from prodromal.jit import jit_compile
from prodromal.methods.solvers.box_qp import solve_box_qp

_TOLERANCE = 1e-7  # in units of the margin
_WORKING_SET_SIZE = 400


@jit_compile
def solve_adaptive_svm(
    kernel: np.ndarray, labels: np.ndarray, offsets: np.ndarray, cost: float, alpha: np.ndarray
) -> bool:
    """Minimise ½‖h‖² + cost Σ hinge(labelᵢ (offsetᵢ + h·φᵢ)), where h = Σ alphaᵢ labelᵢ φᵢ.

    Labels are ±1, or ± the weight of a subject's loss. `alpha` is the warm start, and is updated
    in place. Returns whether it converged.
    """
    count = len(labels)
    gradient = labels * offsets - np.abs(labels)
    _update_gradient(gradient, kernel, labels, np.arange(count), alpha)
    for _ in range(count):
        # Most variables stay at a bound, so solve only for those with the smallest slack.
        slack = np.where(alpha <= 0, gradient, np.where(alpha >= cost, -gradient, -np.inf))
        if count <= _WORKING_SET_SIZE:
            rows = np.arange(count)
        else:
            size = max(_WORKING_SET_SIZE, 2 * np.count_nonzero(slack == -np.inf))
            rows = np.sort(np.argsort(slack)[:size])
        hessian, solution = np.empty((len(rows), len(rows))), alpha[rows]
        for k, i in enumerate(rows):
            for m, j in enumerate(rows):
                hessian[k, m] = labels[i] * labels[j] * kernel[i, j]
        converged = solve_box_qp(hessian, gradient[rows], solution, cost, _TOLERANCE)
        change = solution - alpha[rows]
        for k, i in enumerate(rows):
            alpha[i] = solution[k]
        if len(rows) == count or not change.any():
            return converged
        _update_gradient(gradient, kernel, labels, rows, change)
    return False


@jit_compile
def _update_gradient(
    gradient: np.ndarray,
    kernel: np.ndarray,
    labels: np.ndarray,
    rows: np.ndarray,
    alpha: np.ndarray,
) -> None:
    """Add the contribution of `alpha`, which is indexed like `rows`, to `gradient`."""
    for k, row in enumerate(rows):
        if alpha[k]:
            coefficient, kernel_row = alpha[k] * labels[row], kernel[row]
            for i in range(len(gradient)):
                gradient[i] += coefficient * kernel_row[i] * labels[i]


@jit_compile
def solve_svm(
    kernel: np.ndarray, labels: np.ndarray, cost: float, alpha: np.ndarray
) -> tuple[float, bool]:
    """Solve the ordinary SVM. Return its unpenalised intercept, and whether it converged.

    A constant added to the kernel gives a weakly penalised intercept. Moving the penalty's centre
    to each new intercept (the method of multipliers) removes the penalty in a few rounds.
    """
    count = len(labels)
    constant = 100 / cost
    for i in range(count):
        constant += 100 * kernel[i, i] / count
    shifted_kernel, intercept = kernel + constant, 0.0
    for _ in range(100):
        converged = solve_adaptive_svm(
            shifted_kernel, labels, np.full(count, intercept), cost, alpha
        )
        imbalance = 0.0
        for i in range(count):
            imbalance += alpha[i] * labels[i]
        intercept += constant * imbalance
        if abs(imbalance) <= 1e-8 * cost:
            return intercept, converged
    return intercept, False


@jit_compile
def solve_transfer_svm(
    grams: np.ndarray,
    weights: np.ndarray,
    auxiliary_labels: np.ndarray,
    labels: np.ndarray,
    cost: float,
    duals: np.ndarray,
) -> tuple[np.ndarray, float, bool]:
    """Eq. 5 to 7: an SVM on `auxiliary_labels`, adapted to `labels`. Zero labels are excluded.

    `grams` holds a kernel for each of the `weights`. `duals` is (2, subjects) in units of `cost`:
    the warm start of both steps, updated in place. Without auxiliary labels, this is an ordinary
    SVM. Returns each subject's coefficient, the intercept, and whether it converged.
    """
    rows, auxiliary_rows = np.nonzero(labels)[0], np.nonzero(auxiliary_labels)[0]
    kernel, kernel_row = np.empty((len(rows), len(rows))), np.empty(len(labels))
    for k, row in enumerate(rows):
        kernel_row[:] = 0.0
        for m, weight in enumerate(weights):
            if weight:
                gram_row = grams[m, row]
                for j in range(len(kernel_row)):
                    kernel_row[j] += weight * gram_row[j]
        for j in range(len(rows)):
            kernel[k, j] = kernel_row[rows[j]]
    alpha_auxiliary, alpha = duals[0][auxiliary_rows] * cost, duals[1][rows] * cost
    coefficients = np.zeros(len(labels))
    if len(auxiliary_rows):
        indices = np.asarray(np.searchsorted(rows, auxiliary_rows))
        auxiliary_kernel = np.empty((len(indices), len(indices)))
        for k in range(len(indices)):
            for j in range(len(indices)):
                auxiliary_kernel[k, j] = kernel[indices[k], indices[j]]
        intercept, converged = solve_svm(
            auxiliary_kernel, auxiliary_labels[auxiliary_rows], cost, alpha_auxiliary
        )
        offsets = np.full(len(rows), intercept)  # fᴬ
        for k in range(len(auxiliary_rows)):
            coefficient = coefficients[auxiliary_rows[k]] = (
                alpha_auxiliary[k] * auxiliary_labels[auxiliary_rows[k]]
            )
            for j in range(len(rows)):
                offsets[j] += coefficient * kernel[indices[k], j]
        converged &= solve_adaptive_svm(kernel, labels[rows], offsets, cost, alpha)
    else:
        intercept, converged = solve_svm(kernel, labels[rows], cost, alpha)
    duals[:] = 0.0
    for k in range(len(auxiliary_rows)):
        duals[0, auxiliary_rows[k]] = min(alpha_auxiliary[k] / cost, 1.0)
    for k in range(len(rows)):
        duals[1, rows[k]] = min(alpha[k] / cost, 1.0)
        coefficients[rows[k]] += alpha[k] * labels[rows[k]]
    return coefficients, intercept, converged
