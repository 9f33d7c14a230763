"""The Numba settings for all compiled functions."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal, cast

import numba


def jit_compile[Function: Callable](
    function: Function, fastmath: Literal[True] | Iterable[str] = ("reassoc", "contract")
) -> Function:
    """Compile once and cache on disk. By default sums may be reordered, so that they vectorise."""
    flags = fastmath is True or set(fastmath)
    jit = partial(numba.njit, function, nogil=True, error_model="numpy", fastmath=flags)
    try:
        return cast(Function, jit(cache=True))
    except RuntimeError:  # no cache directory is writable
        return cast(Function, jit())
