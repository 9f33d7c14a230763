"""Domain transfer sample selection (DTSS): a group lasso over subjects, across kernels."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from prodromal.methods.solvers.convergence import check_convergence
from prodromal.methods.solvers.group_lasso import compute_row_norms, solve_group_lasso

_TOLERANCE = 1e-6
# Smaller kernel values are negligible beside the diagonal's 1, and their products would be
# subnormal numbers, which are very slow.
_MIN_EXPONENT = -40


class CrossDomainKernel:
    """One modality's kernel `matrix` (Eq. 2 and 4), with the G (`gram`) and b (`linear`) of Eq. 3.

    Rows and columns are zero for subjects who are False in `measured`.
    """

    def __init__(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        sigma: float,
        measured: np.ndarray | None = None,
    ) -> None:
        self.missing = np.zeros(len(labels), bool) if measured is None else ~measured
        products = features @ features.T
        squares = products.diagonal()
        exponent = (2 * products - squares - squares[:, np.newaxis]) / sigma**2
        self.matrix = np.exp(exponent, out=np.zeros_like(exponent), where=exponent > _MIN_EXPONENT)
        self.matrix[self.missing], self.matrix[:, self.missing] = 0, 0
        self.gram = self.matrix @ self.matrix.T
        self.linear = self.matrix @ labels

    def compute_gradient_bounds(self, penalties: np.ndarray) -> np.ndarray:
        """Return lower bounds (penalties, subjects) on |gradientᵢ| / λ, given that vᵢ = 0.

        At the optimum v = G⁻¹(b − λu) with all |uⱼ| ≤ 1, so vᵢ = 0 bounds |uᵢ| from below.
        """
        solution, diagonal, off_diagonal = self._inverse_terms
        return np.maximum(solution / penalties[:, np.newaxis] - off_diagonal, 0) / diagonal

    @cached_property
    def _inverse_terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """|G⁻¹b|, the diagonal of G⁻¹, and the absolute off-diagonal row sums of G⁻¹."""
        count = len(self.linear)
        factor, failed = lapack.dpotrf(self.gram + np.diag(self.missing))
        if failed or factor.diagonal().min() < 1e-3:  # nearly singular: use the trivial bound
            return np.zeros(count), np.ones(count), np.zeros(count)
        solution, _ = lapack.dpotrs(factor, self.linear)
        upper = np.abs(lapack.dpotri(factor, overwrite_c=True)[0])
        diagonal = upper.diagonal()
        return np.abs(solution), diagonal, upper.sum(axis=0) + upper.sum(axis=1) - 2 * diagonal


def compute_max_penalty(kernels: Sequence[CrossDomainKernel]) -> float:
    """Return the smallest λ that zeroes V."""
    return float(compute_row_norms(np.array([kernel.linear for kernel in kernels])).max())


def solve_dtss_path(
    kernels: Sequence[CrossDomainKernel], penalties: Sequence[float]
) -> Iterator[np.ndarray]:
    """Eq. 3: yield V (modalities, subjects) for each λ of the decreasing `penalties`."""
    gram = np.array([kernel.gram for kernel in kernels])
    linear = np.array([kernel.linear for kernel in kernels])
    weights, previous = np.zeros_like(linear), compute_max_penalty(kernels)
    for penalty in penalties:
        # For a large decrease in λ, coarse intermediate warm starts are faster than one solve.
        while (previous := previous / 4) > 3 * penalty:
            solve_group_lasso(gram, linear, previous, weights, 0.1)
        check_convergence(solve_group_lasso(gram, linear, penalty, weights, _TOLERANCE), "DTSS")
        previous = penalty
        yield weights.copy()


def select_subjects(kernels: Sequence[CrossDomainKernel], fractions: Sequence[float]) -> np.ndarray:
    """Return a mask (fractions, subjects). `fractions` decrease, and scale the maximum λ.

    A row of V can be zero only if its gradient norm is at most λ. Where the bounds exclude that for
    all rows, all subjects are selected without a solve, which skips the slowest part of the path.
    """
    penalties = np.array(fractions) * compute_max_penalty(kernels)
    selected = np.zeros((len(penalties), len(kernels[0].linear)), bool)
    if penalties[0] < 1e-9:
        return selected
    squared_bounds = sum(kernel.compute_gradient_bounds(penalties) ** 2 for kernel in kernels)
    selects_all = np.all(squared_bounds > 1.001, axis=1)
    selected[selects_all] = True
    path = solve_dtss_path(kernels, penalties[~selects_all].tolist())
    for index, weights in zip(np.flatnonzero(~selects_all), path, strict=True):
        selected[index] = weights.any(axis=0)
    # The solver picks among duplicate subjects by row order, so select all of them or none.
    duplicates = np.logical_and.reduce(
        [(k.matrix > 1 - 1e-12) | (k.missing & k.missing[:, np.newaxis]) for k in kernels]
    )
    if duplicates.sum() > len(duplicates):
        return selected @ duplicates.astype(float) > 0
    return selected
