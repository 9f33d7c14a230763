"""Penalised logistic regression in one or more tasks, by proximal Newton steps.

    minimise  Σ over tasks of the mean log-loss  +  sparsity Σⱼ ‖Wⱼ‖  +  ½ ridge ‖W‖²

Each task has separate subjects and an unpenalised intercept. `columns` is (features, subjects),
with task t at `bounds[t]:bounds[t + 1]`. Labels are ±1. `weights` is (tasks, features).
"""

import numpy as np

from prodromal.jit import jit_compile
from prodromal.methods.solvers import cholesky
from prodromal.methods.solvers.group_lasso import compute_row_norms, solve_group_lasso

_TOLERANCE = 1e-6  # relative to the penalty


def fit_null_model(
    columns: np.ndarray, labels: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the intercepts with zero weights, and the smallest `sparsity` that gives those."""
    prevalences = np.add.reduceat((labels > 0).astype(float), bounds[:-1]) / np.diff(bounds)
    intercepts = np.log(prevalences / (1 - prevalences))
    slopes, _ = _compute_derivatives(np.repeat(intercepts, np.diff(bounds)), labels, bounds)
    return intercepts, float(
        compute_row_norms(_compute_gradient(columns, slopes, bounds)).max(initial=0)
    )


@jit_compile
def solve_logistic(
    columns: np.ndarray,
    labels: np.ndarray,
    bounds: np.ndarray,
    sparsity: float,
    ridge: float,
    weights: np.ndarray,
    intercepts: np.ndarray,
) -> bool:
    """Update `weights` and `intercepts` in place, as a warm start. Return whether it converged."""
    scores = _compute_scores(columns, bounds, weights, intercepts)
    objective = _compute_objective(scores, labels, bounds, sparsity, ridge, weights)
    for _ in range(200):
        slopes, curvatures = _compute_derivatives(scores, labels, bounds)
        gradient = _compute_gradient(columns, slopes, bounds) + ridge * weights
        violation, features = _find_violations(gradient, slopes, bounds, sparsity, weights)
        error = violation / (sparsity + ridge)
        if error <= _TOLERANCE:
            return True
        # Inexact Newton: a coarse step suffices far from the optimum.
        tolerance = max(_TOLERANCE / 4, min(0.1, error) * min(0.1, error))
        step, shift = _compute_newton_step(
            columns, bounds, slopes, curvatures, sparsity, ridge, weights, features, tolerance
        )
        for _ in range(40):
            scores = _compute_scores(columns, bounds, weights + step, intercepts + shift)
            value = _compute_objective(scores, labels, bounds, sparsity, ridge, weights + step)
            if value <= objective * (1 + 1e-13):
                break
            step, shift = step / 2, shift / 2
        objective = value
        weights += step
        intercepts += shift
    return False


@jit_compile
def _compute_scores(
    columns: np.ndarray, bounds: np.ndarray, weights: np.ndarray, intercepts: np.ndarray
) -> np.ndarray:
    scores = np.empty(columns.shape[1])
    for task in range(len(weights)):
        task_scores = scores[bounds[task] : bounds[task + 1]]
        task_scores[:] = intercepts[task]
        for j in np.nonzero(weights[task])[0]:
            weight, column = weights[task, j], columns[j, bounds[task] :]
            for i in range(len(task_scores)):
                task_scores[i] += weight * column[i]
    return scores


@jit_compile
def _compute_objective(
    scores: np.ndarray,
    labels: np.ndarray,
    bounds: np.ndarray,
    sparsity: float,
    ridge: float,
    weights: np.ndarray,
) -> float:
    total = 0.0
    for norm in compute_row_norms(weights):
        total += sparsity * norm + ridge * norm**2 / 2
    for task in range(len(weights)):
        for i in range(bounds[task], bounds[task + 1]):
            total += np.logaddexp(0.0, -labels[i] * scores[i]) / (bounds[task + 1] - bounds[task])
    return total


@jit_compile
def _compute_derivatives(
    scores: np.ndarray, labels: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the loss's first and second derivative in each subject's score."""
    slopes, curvatures = np.empty(len(scores)), np.empty(len(scores))
    for task in range(len(bounds) - 1):
        count = bounds[task + 1] - bounds[task]
        for i in range(bounds[task], bounds[task + 1]):
            error_probability = 1 / (1 + np.exp(labels[i] * scores[i]))
            slopes[i] = -labels[i] * error_probability / count
            curvatures[i] = max(error_probability * (1 - error_probability), 1e-12) / count
    return slopes, curvatures


@jit_compile
def _compute_gradient(columns: np.ndarray, slopes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    gradient = np.empty((len(bounds) - 1, len(columns)))
    for task in range(len(gradient)):
        task_slopes = slopes[bounds[task] : bounds[task + 1]]
        for j in range(len(columns)):
            column, total = columns[j, bounds[task] :], 0.0
            for i in range(len(task_slopes)):
                total += column[i] * task_slopes[i]
            gradient[task, j] = total
    return gradient


@jit_compile
def _find_violations(
    gradient: np.ndarray,
    slopes: np.ndarray,
    bounds: np.ndarray,
    sparsity: float,
    weights: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Return the largest optimality violation, and the features that are nonzero or violating."""
    violation = 0.0
    for task in range(len(weights)):
        violation = max(violation, abs(slopes[bounds[task] : bounds[task + 1]].sum()))
    norms, gradient_norms = compute_row_norms(weights), compute_row_norms(gradient)
    for j in range(len(norms)):
        if norms[j] == 0:
            violation = max(violation, gradient_norms[j] - sparsity)
            continue
        for task in range(len(weights)):
            violation = max(
                violation, abs(gradient[task, j] + sparsity * weights[task, j] / norms[j])
            )
    return violation, np.nonzero((norms > 0) | (gradient_norms > sparsity))[0]


@jit_compile
def _compute_newton_step(
    columns: np.ndarray,
    bounds: np.ndarray,
    slopes: np.ndarray,
    curvatures: np.ndarray,
    sparsity: float,
    ridge: float,
    weights: np.ndarray,
    features: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise the loss's quadratic model over `features`. Centring removes the intercepts."""
    tasks, count = len(weights), len(features)
    gram, linear = np.empty((tasks, count, count)), np.empty((tasks, count))
    means, solution = np.empty((tasks, count)), np.empty((tasks, count))
    shift = np.empty(tasks)
    for task in range(tasks):
        rows = slice(bounds[task], bounds[task + 1])
        slope, curvature, root = slopes[rows], curvatures[rows], np.sqrt(curvatures[rows])
        centred, total = np.empty((count, len(root))), curvature.sum()
        shift[task] = -slope.sum() / total
        for k in range(count):
            column, mean, residual = columns[features[k], bounds[task] :], 0.0, 0.0
            for i in range(len(root)):
                mean += column[i] * curvature[i] / total
            for i in range(len(root)):
                centred[k, i] = (column[i] - mean) * root[i]
                residual -= (column[i] - mean) * slope[i]
            means[task, k], linear[task, k] = mean, residual
            solution[task, k] = weights[task, features[k]]
        cholesky.fill_gram(gram[task], centred)
        for k in range(count):
            for j in range(count):
                linear[task, k] += gram[task, k, j] * solution[task, j]
            gram[task, k, k] += ridge
    if sparsity > 0:
        solve_group_lasso(gram, linear, sparsity, solution, tolerance)
    else:
        solution = linear
        for task in range(tasks):
            cholesky.factorise(gram[task], count)
            cholesky.solve(gram[task], count, solution[task])
    step = np.zeros_like(weights)
    for task in range(tasks):
        for k in range(count):
            step[task, features[k]] = solution[task, k] - weights[task, features[k]]
            shift[task] -= means[task, k] * step[task, features[k]]
    return step, shift
