"""Stacks of arrays' contents, in memory and in a file. What was popped last can be pushed again without a copy."""

from __future__ import annotations

import os
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

Arrays = Sequence[NDArray[Any]]


def bytes_of(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays)


class MemoryStack:
    def __init__(self, size: int) -> None:
        self._bytes, self._top = np.empty(size, np.uint8), 0

    def _places(self, arrays: Arrays) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        offset = self._top
        for array in arrays:
            yield array, np.ndarray(array.shape, array.dtype, self._bytes, offset)
            offset += array.nbytes

    def push(self, arrays: Arrays, is_there: bool = False) -> None:
        for array, place in () if is_there else self._places(arrays):
            np.copyto(place, array)
        self._top += bytes_of(arrays)

    def pop(self, arrays: Arrays) -> None:
        self._top -= bytes_of(arrays)
        for array, place in self._places(arrays):
            np.copyto(array, place)


class FileStack:
    """The file has no name, so it is gone when it is closed or the process ends, however that happens."""

    def __init__(self, folder: str) -> None:
        self._folder, self._top, self._checksums, self._popped = folder, 0, list[int](), 0
        with self._named("cannot make a file"):
            self._file = tempfile.TemporaryFile(dir=folder, prefix="ctr-")  # noqa: SIM115
        self.close = weakref.finalize(self, _close, self._file)

    @contextmanager
    def _named(self, trouble: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, f"{trouble} for the snapshots: {error.strerror}", self._folder) from None

    def push(self, arrays: Arrays, is_there: bool = False) -> None:
        checksum = self._popped if is_there else 0
        with self._named("cannot write to the file"):
            self._file.seek(self._top)
            for array in () if is_there else arrays:
                raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
                self._file.write(raw)
                checksum = zlib.crc32(raw, checksum)
            self._file.flush()
        self._checksums.append(checksum)
        self._top += bytes_of(arrays)

    def pop(self, arrays: Arrays) -> None:
        self._top -= bytes_of(arrays)
        self._popped, checksum, missing = self._checksums.pop(), 0, 0
        with self._named("cannot read the file"):
            self._file.seek(self._top)
            for array in arrays:
                whole = array if array.flags.c_contiguous else np.empty(array.shape, array.dtype)
                raw = whole.reshape(-1).view(np.uint8).data
                missing += array.nbytes - self._file.readinto(raw)
                checksum = zlib.crc32(raw, checksum)
                if whole is not array:
                    np.copyto(array, whole)
        if missing or checksum != self._popped:
            raise OSError(f"the file of snapshots in {self._folder} is damaged: it does not hold what was written")

    def sync(self) -> None:
        with self._named("cannot write to the file"):
            os.fsync(self._file.fileno())


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # After a failed write, closing tries it again.
        file.close()
