"""Cholesky factors for compiled code. Matrices are C-ordered, and factors lower triangular."""

from collections.abc import Callable
from typing import cast

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address

from prodromal.jit import jit_compile


def _bind_routine(library: str, name: str, argument_count: int) -> Callable[..., None]:
    """Bind a SciPy routine by symbol name: Numba cannot cache a caller that holds an address."""
    add_symbol(f"prodromal_{name}", get_cython_function_address(f"scipy.linalg.{library}", name))
    signature = types.void(*[types.voidptr] * argument_count)
    return cast(Callable[..., None], types.ExternalFunction(f"prodromal_{name}", signature))


_dpotrf = _bind_routine("cython_lapack", "dpotrf", 5)
_dtrsm = _bind_routine("cython_blas", "dtrsm", 11)
_dsyrk = _bind_routine("cython_blas", "dsyrk", 10)

# Fortran takes every argument by address, and sees these matrices transposed.
_U, _N, _R, _T = (np.array([ord(flag)], np.uint8) for flag in "UNRT")
_ZERO, _ONE, _MINUS_ONE = np.zeros(1), np.ones(1), -np.ones(1)


@jit_compile
def factorise(matrix: np.ndarray, size: int) -> bool:
    """Replace the leading `size` rows and columns by their factor. Return False on failure."""
    integers = np.array([size, max(matrix.shape[1], 1), 0], np.int32)
    _dpotrf(_U.ctypes, integers.ctypes, matrix.ctypes, integers[1:].ctypes, integers[2:].ctypes)
    return integers[2] == 0


@jit_compile
def fill_gram(gram: np.ndarray, rows: np.ndarray) -> None:
    """Set gram = rows rowsᵀ, at half the cost of a general product."""
    if rows.size == 0:
        return
    sizes = np.array([rows.shape[0], rows.shape[1]], np.int32)
    count, length, one, zero = sizes.ctypes, sizes[1:].ctypes, _ONE.ctypes, _ZERO.ctypes
    _dsyrk(_U.ctypes, _T.ctypes, count, length, one, rows.ctypes, length, zero, gram.ctypes, count)
    symmetrise(gram)


@jit_compile
def symmetrise(matrix: np.ndarray) -> None:
    """Copy the lower triangle to the upper."""
    for i in range(len(matrix)):
        for j in range(i):
            matrix[j, i] = matrix[i, j]


@jit_compile
def compute_schur_complement(block: np.ndarray, factor: np.ndarray, cross: np.ndarray) -> None:
    """Set block -= crossᵀ (factor factorᵀ)⁻¹ cross, in the lower triangle only.

    `cross` is overwritten.
    """
    if cross.size == 0:
        return
    sizes = np.array([cross.shape[1], cross.shape[0], factor.shape[1]], np.int32)
    n, k, stride = sizes[0:].ctypes, sizes[1:].ctypes, sizes[2:].ctypes
    right, upper, no_trans, one = _R.ctypes, _U.ctypes, _N.ctypes, _ONE.ctypes
    _dtrsm(right, upper, no_trans, no_trans, n, k, one, factor.ctypes, stride, cross.ctypes, n)
    _dsyrk(upper, no_trans, n, k, _MINUS_ONE.ctypes, cross.ctypes, n, one, block.ctypes, n)


@jit_compile
def solve_lower(factor: np.ndarray, size: int, vector: np.ndarray) -> None:
    """Replace the first `size` entries of `vector` by factor⁻¹ vector."""
    for i in range(size):
        row = factor[i]
        total = 0.0
        for j in range(i):
            total += row[j] * vector[j]
        vector[i] = (vector[i] - total) / row[i]


@jit_compile
def solve(factor: np.ndarray, size: int, vector: np.ndarray) -> None:
    """Replace the first `size` entries of `vector` by (factor factorᵀ)⁻¹ vector."""
    solve_lower(factor, size, vector)
    for i in range(size - 1, -1, -1):
        row = factor[i]
        value = vector[i] / row[i]
        vector[i] = value
        for j in range(i):
            vector[j] -= value * row[j]


@jit_compile
def delete_row(factor: np.ndarray, size: int, index: int) -> None:
    """Update the factor for the deletion of row and column `index`, by Givens rotations."""
    cosines, sines = np.empty(size), np.empty(size)
    for i in range(index, size - 1):
        old, new = factor[i + 1], factor[i]
        for j in range(index):
            new[j] = old[j]
        carry = old[index]
        for j in range(index, i):
            new[j] = cosines[j] * carry + sines[j] * old[j + 1]
            carry = cosines[j] * old[j + 1] - sines[j] * carry
        new[i] = np.sqrt(carry**2 + old[i + 1] ** 2)
        cosines[i], sines[i] = carry / new[i], old[i + 1] / new[i]
