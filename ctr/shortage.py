"""Recognising that the process has run out of memory, which under `ulimit -v` takes many forms."""

import errno

_SIGNS = ("can't start new thread", "failed to map segment", "cannot allocate memory", "bad_alloc")


def is_out_of_memory(error: BaseException | None) -> bool:
    """Also where a library has wrapped the failure to load its machine code in an error of its own."""
    while error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            return True
        if isinstance(error, ImportError | OSError | RuntimeError) and any(s in str(error).lower() for s in _SIGNS):
            return True
        error = error.__cause__ or error.__context__
    return False
