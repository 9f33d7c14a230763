"""Quadratic programs with bounds, by an active-set method.

Unlike coordinate descent it takes no longer on a badly conditioned matrix, and a warm start near
the solution costs only a few pivots.
"""

import numpy as np

from prodromal.jit import jit_compile
from prodromal.methods.solvers import cholesky


@jit_compile
def solve_box_qp(
    hessian: np.ndarray, gradient: np.ndarray, x: np.ndarray, upper: float, tolerance: float
) -> bool:
    """Minimise a convex quadratic over 0 ≤ x ≤ upper. `gradient` is its gradient at the start `x`.

    Both are updated in place. Returns whether the projected gradient fell below `tolerance`.
    """
    count = len(x)
    # Along a singular direction this ridge gives a long step, which a bound truncates.
    ridge = 1e-300
    for i in range(count):
        ridge = max(ridge, 1e-14 * hessian[i, i])
    factor, step = np.empty((count, count)), np.empty(count)
    free = np.empty(count, np.int64)
    size = _factorise_free_block(hessian, x, upper, ridge, factor, free)
    for _ in range(50 * count + 50):
        max_gradient = 0.0
        for k in range(size):
            step[k] = -gradient[free[k]]
            max_gradient = max(max_gradient, abs(step[k]))
        if max_gradient <= tolerance:
            entering = _find_entering_variable(gradient, x, upper, tolerance)
            if entering < 0:
                return True
            _append_free_variable(hessian, entering, ridge, factor, free, size)
            step[:size] = 0.0
            step[size] = -gradient[entering]
            size += 1
        cholesky.solve(factor, size, step)
        blocking = _take_step(hessian, gradient, x, upper, step, free, size)
        if blocking >= 0:
            cholesky.delete_row(factor, size, blocking)
            size -= 1
            for k in range(blocking, size):
                free[k] = free[k + 1]
    return False


@jit_compile
def _factorise_free_block(
    hessian: np.ndarray,
    x: np.ndarray,
    upper: float,
    ridge: float,
    factor: np.ndarray,
    free: np.ndarray,
) -> int:
    """Factorise the Hessian of the variables strictly inside their bounds. Return their count."""
    size = 0
    for i in range(len(x)):
        if 0 < x[i] < upper:
            free[size] = i
            size += 1
            for k in range(size):
                factor[size - 1, k] = hessian[i, free[k]]
            factor[size - 1, size - 1] += ridge
    if not cholesky.factorise(factor, size):
        for k in range(size):
            _append_free_variable(hessian, free[k], ridge, factor, free, k)
    return size


@jit_compile
def _append_free_variable(
    hessian: np.ndarray, index: int, ridge: float, factor: np.ndarray, free: np.ndarray, size: int
) -> None:
    """Add variable `index` to `free`, and extend `factor` by its row."""
    row = factor[size]
    for k in range(size):
        row[k] = hessian[index, free[k]]
    cholesky.solve_lower(factor, size, row)
    pivot = hessian[index, index]
    for k in range(size):
        pivot -= row[k] ** 2
    row[size] = np.sqrt(max(pivot, 0.0) + ridge)
    free[size] = index


@jit_compile
def _find_entering_variable(
    gradient: np.ndarray, x: np.ndarray, upper: float, tolerance: float
) -> int:
    """Return the bounded variable with the largest optimality violation, or -1."""
    entering, max_violation = -1, tolerance
    for i in range(len(x)):
        violation = -gradient[i] if x[i] <= 0 else gradient[i] if x[i] >= upper else 0.0
        if violation > max_violation:
            entering, max_violation = i, violation
    return entering


@jit_compile
def _take_step(
    hessian: np.ndarray,
    gradient: np.ndarray,
    x: np.ndarray,
    upper: float,
    step: np.ndarray,
    free: np.ndarray,
    size: int,
) -> int:
    """Step as far as the bounds allow. Return the blocking index into `free`, or -1."""
    length, blocking = 1.0, -1
    for k in range(size):
        distance_to_bound = x[free[k]] if step[k] < 0 else upper - x[free[k]]
        if distance_to_bound < length * abs(step[k]):
            length, blocking = distance_to_bound / abs(step[k]), k
    for k in range(size):
        change, row = length * step[k], hessian[free[k]]
        x[free[k]] = min(max(x[free[k]] + change, 0.0), upper)
        for i in range(len(x)):
            gradient[i] += change * row[i]
    if blocking >= 0:
        x[free[blocking]] = 0.0 if step[blocking] < 0 else upper
    return blocking
