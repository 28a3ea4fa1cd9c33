"""Stacks of arrays' contents, in memory and in a file. What was popped last can be pushed again without a copy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr._base.errors import located
from ctr._base.scratch_file import Pieces, ScratchFile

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
    def __init__(self, folder: str) -> None:
        with located("disk"):
            self._file = ScratchFile(folder)
        self.sync, self.close = self._file.sync, self._file.close
        self._top, self._checksums, self._popped = 0, list[int](), 0

    def _pieces(self, arrays: Arrays, is_filled: bool) -> Pieces:
        """An array with gaps goes through a copy. Only one such copy exists at a time."""
        offset = self._top
        for array in arrays:
            whole = array if array.flags.c_contiguous else array.copy()
            yield offset, whole.reshape(-1).view(np.uint8).data
            if is_filled and whole is not array:
                np.copyto(array, whole)
            offset += array.nbytes

    def push(self, arrays: Arrays, is_there: bool = False) -> None:
        self._checksums.append(self._popped if is_there else self._file.write(self._pieces(arrays, is_filled=False)))
        self._top += bytes_of(arrays)

    def pop(self, arrays: Arrays) -> None:
        self._top -= bytes_of(arrays)
        self._popped = self._checksums.pop()
        self._file.read(self._pieces(arrays, is_filled=True), self._popped)
