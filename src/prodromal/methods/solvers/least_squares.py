"""Sparse least squares along a path of penalties."""

from collections.abc import Iterator, Sequence

import numpy as np

from prodromal.jit import jit_compile
from prodromal.methods.solvers.box_qp import solve_box_qp
from prodromal.methods.solvers.convergence import check_convergence
from prodromal.methods.solvers.group_lasso import compute_row_norms, solve_group_lasso

_TOLERANCE = 1e-6  # relative to the penalty


def solve_sparse_path(
    gram: np.ndarray, linear: np.ndarray, fractions: Sequence[float]
) -> Iterator[np.ndarray]:
    """Minimise Σ over tasks (½ wᵀGw − bᵀw) + λ Σⱼ ‖Wⱼ‖. Yields W as (tasks, features).

    `fractions` are decreasing values of λ, relative to the smallest λ that zeroes W.
    """
    linear = np.ascontiguousarray(linear)
    grams = np.tile(gram, (len(linear), 1, 1)) if len(linear) > 1 else None
    weights, max_penalty = np.zeros_like(linear), compute_row_norms(linear).max()
    for penalty in np.multiply(fractions, max_penalty):
        if max_penalty > 1e-9:
            converged = (
                _solve_lasso(gram, linear[0], penalty, weights[0])
                if grams is None
                else solve_group_lasso(grams, linear, penalty, weights, _TOLERANCE)
            )
            check_convergence(converged, "least-squares")
        yield weights.copy()


@jit_compile
def _solve_lasso(gram: np.ndarray, linear: np.ndarray, penalty: float, weights: np.ndarray) -> bool:
    """Solve one task in place, as box-constrained quadratic programs with fixed signs."""
    slack = _TOLERANCE * penalty
    for _ in range(200):
        residuals = linear.copy()
        for j in range(len(weights)):
            if weights[j]:
                for i in range(len(residuals)):
                    residuals[i] -= weights[j] * gram[j, i]
        rows = np.nonzero((weights != 0) | (np.abs(residuals) > penalty + slack))[0]
        signs = np.sign(np.where(weights != 0, weights, residuals)[rows])
        gradient, sizes = penalty - signs * residuals[rows], np.abs(weights[rows])
        if np.all(np.abs(gradient) <= slack):
            return True
        hessian = np.empty((len(rows), len(rows)))
        for k in range(len(rows)):
            for j in range(len(rows)):
                hessian[k, j] = gram[rows[k], rows[j]] * signs[k] * signs[j]
        solve_box_qp(hessian, gradient, sizes, np.inf, slack / 2)
        for k in range(len(rows)):
            weights[rows[k]] = signs[k] * sizes[k]
    return False
