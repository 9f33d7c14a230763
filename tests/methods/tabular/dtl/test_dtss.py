import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from prodromal.methods.tabular.dtl.dtl import BANDWIDTHS, PENALTIES
from prodromal.methods.tabular.dtl.dtss import (
    CrossDomainKernel,
    compute_max_penalty,
    select_subjects,
    solve_dtss_path,
)


def make_modalities(seed, widths, count=40):
    rng = np.random.default_rng(seed)
    labels = np.where(np.arange(count) % 5 < 2, 1.0, -1.0)
    return [rng.normal(size=(count, w)) + 0.4 * labels[:, np.newaxis] for w in widths], labels


@pytest.mark.parametrize("sigma", [2, 8, 128])
@pytest.mark.parametrize("widths", [(30, 8, 3), (2,), (1, 1, 4, 4, 9)])
def test_equation_3_reaches_cvxpys_objective(sigma, widths):
    blocks, labels = make_modalities(0, widths)
    kernels = [CrossDomainKernel(block, labels, sigma) for block in blocks]
    penalties = compute_max_penalty(kernels) * np.array([0.8, 0.05, 0.001, 0.00001])
    for penalty, weights in zip(penalties, solve_dtss_path(kernels, penalties), strict=True):
        v = cp.Variable(weights.shape)
        objective = penalty * cp.sum(cp.norm(v, axis=0))
        for m, block in enumerate(blocks):
            matrix = np.exp(-cdist(block, block, "sqeuclidean") / sigma**2)  # Eq. 4: no factor 2
            objective += cp.sum_squares(matrix @ v[m] - labels) / 2
        cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
        best = objective.value
        v.value = weights
        assert best - 1e-4 <= objective.value <= best * (1 + 1e-8)


def test_the_max_penalty_is_the_smallest_that_selects_nobody():
    blocks, labels = make_modalities(1, (6, 3))
    selected = select_subjects(
        [CrossDomainKernel(block, labels, 4) for block in blocks], [1.0, 0.999]
    )
    assert selected.sum(axis=1).tolist() == [0, 1]


@given(
    st.integers(0, 10_000),
    st.lists(st.sampled_from([1, 3, 12, 20, 60]), min_size=1, max_size=3),
    st.sampled_from(BANDWIDTHS),
)
def test_screening_by_gradient_bounds_does_not_change_the_selection(seed, widths, sigma):
    blocks, labels = make_modalities(seed, widths)
    kernels = [CrossDomainKernel(block, labels, sigma) for block in blocks]
    path = solve_dtss_path(kernels, compute_max_penalty(kernels) * np.array(PENALTIES))
    solved = [weights.any(axis=0) for weights in path]
    np.testing.assert_array_equal(select_subjects(kernels, PENALTIES), solved)


@pytest.mark.parametrize("sigma", BANDWIDTHS)
def test_the_solver_converges_with_duplicate_subjects(sigma):
    blocks, labels = make_modalities(2, (1, 2), count=120)
    kernels = [CrossDomainKernel(block.round(), labels, sigma) for block in blocks]
    assert select_subjects(kernels, PENALTIES).any(axis=1).all()
