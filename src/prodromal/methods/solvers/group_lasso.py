"""Multi-task least squares, with a separate design for each task and a group penalty on rows.

    minimise  Σₘ (½ vₘᵀ Gₘ vₘ − bₘᵀ vₘ)  +  λ Σᵢ ‖Vᵢ‖

Since ‖Vᵢ‖ is the least value of ½ (‖Vᵢ‖² / tᵢ + tᵢ), fixed row sizes t ≥ 0 leave one ridge problem
a task. What remains is smooth and convex in t, with one unknown a row. Newton's method solves
that in a few steps, where coordinate descent is slow on the Gram matrix of a wide kernel.

Arrays are task first: `gram` is (tasks, rows, rows); `linear` and `weights` are (tasks, rows).
"""

import numpy as np

from prodromal.jit import jit_compile
from prodromal.methods.solvers import cholesky
from prodromal.methods.solvers.box_qp import solve_box_qp

_EPSILON = 4e-16


@jit_compile
def compute_row_norms(weights: np.ndarray) -> np.ndarray:
    """Return ‖Vᵢ‖ for each row, across the tasks."""
    norms = np.zeros(weights.shape[1])
    for task in range(len(weights)):
        for i in range(len(norms)):
            norms[i] += weights[task, i] ** 2
    return np.sqrt(norms)


@jit_compile
def solve_group_lasso(
    gram: np.ndarray, linear: np.ndarray, penalty: float, weights: np.ndarray, tolerance: float
) -> bool:
    """Update `weights` in place, as a warm start. Return whether it converged.

    At the optimum each row's residual norm ‖bᵢ − (G v)ᵢ‖ equals λ, or is lower if the row is zero.
    `tolerance` is relative to λ.
    """
    sizes = compute_row_norms(weights)
    residuals = np.empty_like(weights)
    objective, factors = _solve_ridge(gram, linear, penalty, sizes, weights, residuals)
    for _ in range(200):
        norms = compute_row_norms(residuals)
        rounding_error = _estimate_rounding_error(gram, weights)
        slack = max(tolerance * penalty, rounding_error)
        rows, converged = _select_working_set(sizes, norms, penalty, slack)
        if converged:
            return objective < np.inf
        curvature = _compute_curvature(gram, factors, residuals, norms, rows)
        step, slope = _compute_newton_step(curvature, sizes, norms, penalty, rows, slack)
        # Close to the optimum, rounding error exceeds the decrease from a valid step.
        allowance = rounding_error * sizes.sum() + 1e-14 * abs(objective)
        for _ in range(40):
            trial = np.maximum(sizes + step, 0.0)
            value, factors = _solve_ridge(gram, linear, penalty, trial, weights, residuals)
            if value <= objective + 1e-4 * slope + allowance:
                break
            step, slope = step / 2, slope / 2
        objective, sizes = value, trial
    return False


@jit_compile
def _solve_ridge(
    gram: np.ndarray,
    linear: np.ndarray,
    penalty: float,
    sizes: np.ndarray,
    weights: np.ndarray,
    residuals: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Set `weights` and `residuals` for fixed `sizes`. Return the objective and the factors."""
    active = np.nonzero(sizes)[0]
    count = len(active)
    factors, solution = np.empty((len(gram), count, count)), np.empty(count)
    objective = penalty * sizes.sum() / 2
    for task in range(len(gram)):
        factor, residual = factors[task], residuals[task]
        for k in range(count):
            row = gram[task, active[k]]
            for j in range(k + 1):
                factor[k, j] = row[active[j]]
            factor[k, k] += penalty / sizes[active[k]]
            solution[k] = linear[task, active[k]]
        if not cholesky.factorise(factor, count):
            return np.inf, factors
        cholesky.solve(factor, count, solution)
        for i in range(len(sizes)):
            weights[task, i], residual[i] = 0.0, linear[task, i]
        for k in range(count):
            value, row = solution[k], gram[task, active[k]]
            weights[task, active[k]] = value
            objective -= linear[task, active[k]] * value / 2
            for i in range(len(sizes)):
                residual[i] -= value * row[i]
    return objective, factors


@jit_compile
def _estimate_rounding_error(gram: np.ndarray, weights: np.ndarray) -> float:
    """Estimate the absolute error of the residuals in double precision."""
    error = 0.0
    for task in range(len(gram)):
        for i in range(weights.shape[1]):
            error += _EPSILON * gram[task, i, i] * abs(weights[task, i])
    return error


@jit_compile
def _select_working_set(
    sizes: np.ndarray, norms: np.ndarray, penalty: float, slack: float
) -> tuple[np.ndarray, bool]:
    """Return the nonzero rows, then the suboptimal zero rows; and whether all are optimal."""
    rows, count, converged = np.empty(len(sizes), np.int64), 0, True
    for i in range(len(sizes)):
        if sizes[i] > 0:
            rows[count] = i
            count += 1
            converged &= abs(norms[i] - penalty) <= slack
    for i in range(len(sizes)):
        if sizes[i] == 0 and norms[i] > penalty + slack:
            rows[count] = i
            count += 1
            converged = False
    return rows[:count], converged


@jit_compile
def _compute_curvature(
    gram: np.ndarray,
    factors: np.ndarray,
    residuals: np.ndarray,
    norms: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """Return −∂‖residual‖ / ∂t: Σₘ uₘuₘᵀ ∘ (Gₘ⁻¹ + diag(t) / λ)⁻¹.

    u holds the residuals, normalised by row.
    """
    count, active = len(rows), factors.shape[1]
    curvature, block = np.zeros((count, count)), np.empty((count, count))
    direction = np.empty(count)
    for task in range(len(gram)):
        for k in range(count):
            direction[k] = residuals[task, rows[k]] / max(norms[rows[k]], 1e-300)
            row = gram[task, rows[k]]
            for j in range(count if k < active else k + 1):
                block[k, j] = row[rows[j]]
        cholesky.compute_schur_complement(block, factors[task], block[:active].copy())
        for k in range(count):
            for j in range(k + 1):
                curvature[k, j] += direction[k] * direction[j] * block[k, j]
    cholesky.symmetrise(curvature)
    return curvature


@jit_compile
def _compute_newton_step(
    curvature: np.ndarray,
    sizes: np.ndarray,
    norms: np.ndarray,
    penalty: float,
    rows: np.ndarray,
    slack: float,
) -> tuple[np.ndarray, float]:
    """Return a step in `sizes`, and the objective's directional derivative along it.

    The first attempt linearises ‖residual‖ = λ, which is exact for one row, and for one task with
    known signs. If that is not a descent direction, the second is Newton's step on the objective.
    """
    count = len(rows)
    step, slope = np.zeros(len(sizes)), 0.0
    scales, gradient, new_sizes = np.ones(count), np.empty(count), np.empty(count)
    for attempt in range(2):
        for k in range(count):
            norm = max(norms[rows[k]], 1e-9 * penalty)
            gradient[k] = penalty - norm
            if attempt == 1:
                scales[k] = norm / penalty
                gradient[k] *= (penalty + norm) / (2 * norm)
            new_sizes[k] = sizes[rows[k]] * scales[k]
        solve_box_qp(curvature, gradient, new_sizes, np.inf, slack / 4)
        slope = 0.0
        for k in range(count):
            step[rows[k]] = new_sizes[k] / scales[k] - sizes[rows[k]]
            slope += step[rows[k]] * (penalty**2 - norms[rows[k]] ** 2) / (2 * penalty)
        if slope < 0:
            break
    return step, slope
