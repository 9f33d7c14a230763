"""The warning for a solver that has not converged."""

import warnings

from sklearn.exceptions import ConvergenceWarning


def check_convergence(converged: bool, solver_name: str) -> None:
    if not converged:
        message = f"The {solver_name} solver stopped before it met its optimality conditions."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
