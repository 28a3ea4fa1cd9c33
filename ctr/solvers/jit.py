"""Compiling kernels. They are written as plain functions, so that numba is imported only when one is needed."""

from __future__ import annotations

import hashlib
import inspect
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they can do without numba's reference counting, which threads would contend for.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_unregistered: list[tuple[Callable[..., Any], dict[str, Any]]] = []
_lock = threading.Lock()


def jitable(function: Function) -> Function:
    """Mark a function that kernels call."""
    _unregistered.append((function, {}))
    return function


def inlined(function: Function) -> Function:
    """Mark a small function that kernels call in their inner loops."""
    _unregistered.append((function, {"forceinline": True}))
    return function


def compiled(kernel: Function) -> Function:
    """The kernel as machine code that releases the GIL, cached on disk where that is possible."""
    with _lock:
        return _compiled(kernel)


@cache
def _compiled(kernel: Callable[..., Any]) -> Any:
    import numba
    from numba.extending import register_jitable

    while _unregistered:
        function, options = _unregistered.pop()
        register_jitable(**_OPTIONS, **options)(function)
    # numba notices changes to the kernel's own file only; the name in its cache stands for the files beside it.
    sources = b"".join(path.read_bytes() for path in sorted(Path(inspect.getfile(kernel)).parent.glob("*.py")))
    kernel.__qualname__ = f"{kernel.__name__}_{hashlib.sha256(sources).hexdigest()[:8]}"
    try:
        return numba.njit(kernel, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # no folder for the cache is writable
        return numba.njit(kernel, nogil=True, **_OPTIONS)
