import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prodromal.methods.solvers import cholesky
from prodromal.methods.solvers.box_qp import solve_box_qp


@given(st.integers(0, 10_000), st.integers(1, 25), st.integers(1, 30), st.booleans())
def test_reaches_cvxpys_objective_from_any_start_even_when_singular(seed, count, rank, warm):
    rng = np.random.default_rng(seed)
    root, linear = rng.normal(size=(rank, count)), rng.normal(size=count) * 3
    hessian, x = root.T @ root, rng.uniform(0, 2, count) * warm
    assert solve_box_qp(hessian, hessian @ x - linear, x, 2.0, 1e-9)
    z = cp.Variable(count)
    best = cp.Problem(cp.Minimize(cp.sum_squares(root @ z) / 2 - linear @ z), [z >= 0, z <= 2])
    assert x.min() >= 0 and x.max() <= 2
    assert x @ hessian @ x / 2 - linear @ x == pytest.approx(best.solve(cp.CLARABEL), abs=1e-5)


@pytest.mark.parametrize("index", range(6))
def test_deleting_from_a_factor_equals_factorising_again(index):
    root = np.random.default_rng(0).normal(size=(9, 6))
    matrix = root.T @ root
    factor = matrix.copy()
    assert cholesky.factorise(factor, 6)
    cholesky.delete_row(factor, 6, index)
    smaller = np.delete(np.delete(matrix, index, 0), index, 1)
    np.testing.assert_allclose(np.tril(factor[:5, :5]), np.linalg.cholesky(smaller), atol=1e-12)
