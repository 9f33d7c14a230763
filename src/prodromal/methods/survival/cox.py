"""Cox's partial likelihood with Efron's rule for ties, its ridge fit and its baseline hazard."""

import numpy as np

_MAX_STEPS, _MAX_HALVINGS = 50, 30
# Log hazards further than this below the maximum would underflow in the sums.
_MAX_LOG_HAZARD_RANGE = 300.0


class RiskSets:
    """The subjects at risk at each event time.

    Subjects are sorted by decreasing time, with events last among ties. Each risk set is then a
    prefix, and its sums are cumulative sums.
    """

    def __init__(self, months: np.ndarray, event: np.ndarray) -> None:
        self._order = np.lexsort([event, -months])
        self._events = np.flatnonzero(event[self._order])
        self._months = months[self._order][self._events]
        first, last = (np.searchsorted(-self._months, -self._months, s) for s in ("left", "right"))
        self._start, self._end = self._events[first], self._events[last - 1] + 1
        #: Efron's rule: the fraction of the tied events that is removed from each one's risk set.
        self._tie_fraction = (np.arange(len(first)) - first) / (last - first)

    def compute_loss(self, scores: np.ndarray) -> float:
        """Return the negative log partial likelihood of the log hazards `scores`."""
        hazards = self._compute_hazards(scores)
        return float(np.log(self._sum_risk_sets(hazards) / hazards[self._events]).sum())

    def compute_derivatives(
        self, design: np.ndarray, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the loss's gradient and Hessian in the weights of `design`, at `scores`."""
        design, hazards = design[self._order], self._compute_hazards(scores)
        sums, size = self._sum_risk_sets(hazards), len(scores) + 1
        ends = np.bincount(self._end, (1 - self._tie_fraction) / sums, size)
        ends += np.bincount(self._start, self._tie_fraction / sums, size)
        expected = hazards * ends[:0:-1].cumsum()[::-1]
        means = self._sum_risk_sets(design.T * hazards) / sums
        gradient = expected @ design - design[self._events].sum(axis=0)
        return gradient, design.T * expected @ design - means @ means.T

    def compute_baseline_increments(self, scores: np.ndarray) -> np.ndarray:
        """Return what each subject's event adds to the cumulative hazard at a score of 0."""
        increments = np.zeros(len(scores))
        sums = self._sum_risk_sets(self._compute_hazards(scores))
        increments[self._order[self._events]] = np.exp(-scores.max()) / sums
        return increments

    def _compute_hazards(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(np.maximum(scores[self._order] - scores.max(), -_MAX_LOG_HAZARD_RANGE))

    def _sum_risk_sets(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` (..., subjects) over each risk set, giving (..., events)."""
        totals = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
        np.cumsum(values, axis=-1, out=totals[..., 1:])
        fraction = self._tie_fraction
        return (1 - fraction) * totals[..., self._end] + fraction * totals[..., self._start]


def solve_cox(
    design: np.ndarray,
    risk_sets: RiskSets,
    penalties: np.ndarray,
    start: np.ndarray,
    tolerance: float = 1e-10,
) -> np.ndarray:
    """Minimise the loss + ½ Σ penalty × weight², by Newton's method. Penalties are positive."""

    def compute_objective(weights: np.ndarray) -> float:
        return risk_sets.compute_loss(design @ weights) + penalties @ weights**2 / 2

    weights, value = start, compute_objective(start)
    for _ in range(_MAX_STEPS):
        gradient, hessian = risk_sets.compute_derivatives(design, design @ weights)
        gradient += penalties * weights
        step = np.linalg.solve(hessian + np.diag(penalties), gradient)
        if gradient @ step < tolerance * max(1, value):
            return weights - step
        for _ in range(_MAX_HALVINGS):
            if (new_value := compute_objective(weights - step)) <= value:
                break
            step /= 2
        weights, value = weights - step, new_value
    # `predict` imports this module, and must not import scikit-learn.
    from prodromal.methods.solvers.convergence import check_convergence

    check_convergence(False, "Cox")
    return weights
