"""Penalised logistic regression on the target and auxiliary subjects pooled."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from prodromal.methods.solvers.convergence import check_convergence
from prodromal.methods.solvers.logistic import fit_null_model, solve_logistic
from prodromal.methods.tabular.base import TabularMethod
from prodromal.methods.tabular.dtfs import solve_dtfs_path
from prodromal.methods.tabular.search import HyperparameterSearch, Learner
from prodromal.methods.tabular.training_set import DecisionFunction, TrainingSet

#: Multipliers of ½‖w‖², which is added to the mean loss: scikit-learn's 1 / (C n).
RIDGE_STRENGTHS = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
#: Fractions of the smallest penalty that zeroes every weight.
LASSO_STRENGTHS = (0.5, 0.3, 0.2, 0.14, 0.1, 0.07, 0.05, 0.03, 0.01)


class LogisticHyperparameters(NamedTuple):
    penalty: str
    strength: float


def solve_ridge_path(
    training_set: TrainingSet, strengths: Sequence[float]
) -> Iterator[DecisionFunction]:
    """Yield the ridge fit for each of the decreasing `strengths`."""
    columns, labels, basis = training_set.features.T, training_set.labels, None
    if len(columns) > len(labels):
        # The solution lies in the row space, which has the lower dimension.
        basis, columns = np.linalg.qr(columns)
    columns, bounds = np.ascontiguousarray(columns), np.array([0, len(labels)])
    intercepts, _ = fit_null_model(columns, labels, bounds)
    weights = np.zeros((1, len(columns)))
    for strength in strengths:
        converged = solve_logistic(columns, labels, bounds, 0.0, strength, weights, intercepts)
        check_convergence(converged, "logistic")
        solution = weights[0].copy() if basis is None else basis @ weights[0]
        yield DecisionFunction(solution, intercepts[0])


def solve_lasso_path(
    training_set: TrainingSet, fractions: Sequence[float]
) -> Iterator[DecisionFunction]:
    """Yield the lasso fit, which is DTFS with one domain, for each decreasing fraction."""
    domains = [(training_set.features, training_set.labels)]
    for (weights,), (intercept,) in solve_dtfs_path(domains, fractions):
        yield DecisionFunction(weights, intercept, selected=weights != 0)


class PooledLogistic(TabularMethod[LogisticHyperparameters]):
    """Searches ridge and lasso penalties."""

    def _make_learner(self, training_set: TrainingSet) -> Learner[LogisticHyperparameters]:
        functions: dict[LogisticHyperparameters, DecisionFunction] = {}

        def fit(candidates: Sequence[LogisticHyperparameters]) -> list[DecisionFunction]:
            new = sorted(set(candidates) - functions.keys(), reverse=True)
            for penalty, solve_path in (("ridge", solve_ridge_path), ("lasso", solve_lasso_path)):
                if path := [params for params in new if params.penalty == penalty]:
                    fits = solve_path(training_set, [params.strength for params in path])
                    functions.update(zip(path, fits, strict=True))
            return [functions[params] for params in candidates]

        return fit

    def _select_hyperparameters(
        self, search: HyperparameterSearch[LogisticHyperparameters]
    ) -> LogisticHyperparameters:
        grid = [LogisticHyperparameters("ridge", strength) for strength in RIDGE_STRENGTHS]
        grid += [LogisticHyperparameters("lasso", strength) for strength in LASSO_STRENGTHS]
        return search.select_best(grid, LogisticHyperparameters("ridge", 0.1))

    def _describe_hyperparameters(
        self, params: LogisticHyperparameters, training_set: TrainingSet
    ) -> dict[str, Any]:
        return {"penalty": params.penalty, "strength": params.strength}
