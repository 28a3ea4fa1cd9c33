"""Running a pass over a tree's arrays: compiled where the tree is large, and else as the plain Python that it is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ctr._base.jit import compiled
from ctr._base.shortage import is_out_of_memory

MOST_INTERPRETED = 30_000
"""Calls. Up to here, the few passes that an answer needs take no longer in Python than loading numba does."""


def run_kernel(kernel: Callable[..., Any], calls: int, *arguments: Any) -> Any:
    """The arguments are numbers, arrays and named tuples of arrays. The kernel writes its results into some of them.

    Machine code cannot hold the Python integers of an object array, so those keep the pass in Python, and exact.
    """
    if calls > MOST_INTERPRETED and not any(map(_holds_objects, arguments)):
        try:
            return compiled(kernel)(*arguments)
        except Exception as error:
            # Kernels allocate nothing, so it is the compiler that had no room, and the arrays are untouched.
            if not is_out_of_memory(error):
                raise
    return kernel(*map(for_python, arguments))


def for_python(argument: Any) -> Any:
    """Each array as a view of the same memory, whose items are Python's integers rather than NumPy's."""
    if isinstance(argument, tuple):
        return type(argument)(*map(for_python, argument))
    return argument.data if isinstance(argument, np.ndarray) and argument.dtype != object else argument


def _holds_objects(argument: Any) -> bool:
    if isinstance(argument, tuple):
        return any(map(_holds_objects, argument))
    return isinstance(argument, np.ndarray) and argument.dtype == object
