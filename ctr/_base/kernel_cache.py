"""Compiled kernels on disk. A cache that is damaged or cannot be written costs only the time to compile again.

numba's own files have no checksum, so damage to one ends in an exception, or in a crash inside the machine code.
"""

from __future__ import annotations

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys

from ctr._base.atomic import replacing
from ctr._base.errors import InputError
from ctr._base.shortage import require_room

_SHARED_SOURCES = (Path(__file__).with_name("jit.py"), Path(__file__).parent.parent / "model" / "arrays.py")
COMPILING_MIB = 150
"""The address space that compiling a kernel takes. LLVM ends the process if it cannot have it."""
CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(caching.FunctionCache):
    """numba chooses the folder and turns machine code into data; the files are ours."""

    def __init__(self, kernel: Callable[..., Any]) -> None:
        super().__init__(kernel)
        self._cache_file = _CheckedFiles(Path(self.cache_path), kernel)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """numba's own would first load all that its compiler needs, SciPy included, for 0.4 s and 60 MB."""
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError, InputError):
            super().save_overload(sig, data)


class _CheckedFiles:
    """One file for each signature. Its checksum covers the content and all that the content was compiled from."""

    def __init__(self, folder: Path, kernel: Callable[..., Any]) -> None:
        self.folder, self.name = folder, kernel.__name__
        # A kernel takes in functions from the files beside it, and the layout of the model's arrays.
        sources = sorted(Path(inspect.getfile(kernel)).parent.glob("*.py"))
        self.sources = b"".join(path.read_bytes() for path in [*sources, *_SHARED_SOURCES])

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            stored = self._path(key).read_bytes()
            if stored[:CHECKSUM_BYTES] == self._checksum(key, stored[CHECKSUM_BYTES:]):
                return pickle.loads(stored[CHECKSUM_BYTES:])
        require_room(COMPILING_MIB)
        return None

    def save(self, key: Any, data: Any) -> None:
        content = serialize.dumps(data)
        with replacing(self._path(key)) as temporary:
            temporary.write_bytes(self._checksum(key, content) + content)

    def _path(self, key: Any) -> Path:
        signature, machine, _ = key
        build = repr((signature, machine, sys.version, numba.__version__))
        return self.folder / f"{self.name}-{hashlib.sha256(build.encode()).hexdigest()[:16]}.nbc"

    def _checksum(self, key: Any, content: bytes) -> bytes:
        return hashlib.sha256(self._path(key).name.encode() + self.sources + content).digest()
