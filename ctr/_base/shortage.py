"""Running short of memory, which under `ulimit -v` takes many forms."""

import ctypes
import errno
import mmap
import os
import sys
from contextlib import suppress

_SIGNS = ("can't start new thread", "failed to map segment", "cannot allocate memory", "bad_alloc")
_LOADING_MIB = {"numpy": 120, "numba": 320}
"""The address space that each takes, with the libraries that it loads, and a little to spare."""
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def spare_address_space() -> None:
    """For a process of our own. No command gains from OpenBLAS's threads, or from glibc's 64 MiB for each thread."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
            # Left to itself, glibc would keep the memory of freed arrays of up to 32 MiB.
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 4 << 20)


def require_room(mebibytes: int) -> None:
    """Raise now if this much cannot be had. OpenBLAS and LLVM would end the process instead."""
    mmap.mmap(-1, mebibytes << 20).close()


def require_room_to_load(library: str) -> None:
    if library not in sys.modules:
        require_room(_LOADING_MIB[library])


def is_out_of_memory(error: BaseException | None) -> bool:
    """Also where a library has wrapped the failure to load its machine code in an error of its own."""
    while error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            return True
        if isinstance(error, ImportError | OSError | RuntimeError) and any(s in str(error).lower() for s in _SIGNS):
            return True
        error = error.__cause__ or error.__context__
    return False
