"""Compiling kernels. They are written as plain functions, so that numba is imported only when one is needed."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from ctr._base.shortage import require_room_to_load

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they can do without numba's reference counting, which threads would contend for.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_unregistered: list[tuple[Callable[..., Any], Callable[..., Any], dict[str, Any]]] = []
"""Each function, what stands in for it if its first argument is complex, and its options."""
_lock = threading.Lock()


def jitable(function: Function) -> Function:
    """Mark a function that kernels call."""
    _unregistered.append((function, function, {}))
    return function


def inlined(function: Function) -> Function:
    """Mark a small function that kernels call in their inner loops."""
    return for_complex(function)(function)


def for_complex(variant: Callable[..., Any]) -> Callable[[Function], Function]:
    """As `inlined`, but kernels call `variant` instead where the first argument is complex."""

    def mark(function: Function) -> Function:
        _unregistered.append((function, variant, {"forceinline": True}))
        return function

    return mark


def compiled(kernel: Function) -> Function:
    """The kernel as machine code that releases the GIL, cached on disk where that is possible."""
    with _lock:
        return _compiled(kernel)


@cache
def _compiled(kernel: Callable[..., Any]) -> Any:
    require_room_to_load("numba")
    import numba

    from ctr._base.kernel_cache import KernelCache

    while _unregistered:
        _register(*_unregistered.pop())
    dispatcher = numba.njit(kernel, nogil=True, **_OPTIONS)
    with suppress(RuntimeError):  # no folder for the cache is writable
        dispatcher._cache = KernelCache(kernel)
    return dispatcher


def _register(function: Callable[..., Any], variant: Callable[..., Any], options: dict[str, Any]) -> None:
    from numba import extending, types

    @extending.overload(function, jit_options={**_OPTIONS, **options}, strict=False)
    def choose(*arguments: Any) -> Callable[..., Any]:
        return variant if isinstance(arguments[0], types.Complex) else function
