"""Saved values in a file, from which they are freed in any order."""

from __future__ import annotations

import io
import os
import pickle
import warnings
from bisect import insort
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ctr._base.errors import InputError, located
from ctr._base.scratch_file import Pieces, ScratchFile
from ctr.simulation.pyadjoint.fields import finite_element_arrays, shared_with, size_of

_SHORT_PICKLE = 4096
"""Such a one only describes the arrays, and stays in memory."""


class _Written(NamedTuple):
    extents: list[tuple[int, int]]
    """The start and the size of each piece."""
    checksum: int


class Record(NamedTuple):
    buffers: list[_Written]
    pickled: _Written | bytes | None
    """None for a function of a finite element library, which is no more than its arrays."""
    shared: list[Any]
    """The objects that the pickle only refers to."""


class BufferFile:
    """A buffer takes the lowest free bytes, so the file is never longer than the most that it held."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.used = self.peak = 0
        self.bound = np.inf
        self._gaps = [(0, 2**62)]
        with located("folder"):
            self._file = ScratchFile(folder)

    def write(self, checkpoint: Any, original: Any) -> Record | None:
        """None if it has to stay in memory."""
        if not (size := size_of(checkpoint, original)):
            if size is None:
                message = f"the arrays of a {type(checkpoint).__name__} cannot be seen, so it is not moved to the disk"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
            return None
        pickled, shared = None, list[Any]()
        if (arrays := finite_element_arrays(checkpoint)) is not None:
            buffers = [np.ascontiguousarray(each).data.cast("B") for each in arrays if each.size]
        else:
            pickled, buffers, shared = _pickled(checkpoint, original)
        is_long = pickled is not None and len(pickled) > _SHORT_PICKLE
        buffers += [memoryview(pickled)] if pickled and is_long else []
        if self.used + sum(map(len, buffers)) > self.bound:
            return None
        written = list(map(self._write, buffers))
        return Record(written[:-1], written[-1], shared) if is_long else Record(written, pickled, shared)

    def read(self, record: Record, original: Any) -> Any:
        if record.pickled is None:
            checkpoint = original._ad_create_checkpoint()
            arrays = [each for each in finite_element_arrays(checkpoint) or () if each.size]
            for array, written in zip(arrays, record.buffers, strict=True):
                with _writable(array):
                    array[...] = self._read(written).view(array.dtype).reshape(array.shape)
            return checkpoint
        pickled = record.pickled if isinstance(record.pickled, bytes) else self._read(record.pickled).tobytes()
        buffers = [self._read(each).data for each in record.buffers]
        return _Reader(pickled, buffers, record.shared).load()

    def free(self, record: Record) -> None:
        for written in [*record.buffers, *([record.pickled] if isinstance(record.pickled, _Written) else [])]:
            for start, size in written.extents:
                self.used -= size
                insort(self._gaps, (start, size))

    def _write(self, buffer: memoryview) -> _Written:
        extents, wanted = [], len(buffer)
        while wanted:
            start, size = self._gaps.pop(0)
            while size < wanted and self._gaps[0][0] == start + size:
                size += self._gaps.pop(0)[1]
            if size > wanted:
                self._gaps.insert(0, (start + wanted, size - wanted))
            extents.append((start, min(size, wanted)))
            wanted -= extents[-1][1]
        written = _Written(extents, self._file.write(_cut(buffer, extents)))
        self.used += len(buffer)
        self.peak = max(self.peak, self.used)
        return written

    def _read(self, written: _Written) -> np.ndarray:
        data = np.empty(sum(size for _, size in written.extents), np.uint8)
        self._file.read(_cut(data.data, written.extents), written.checksum)
        return data


def _cut(buffer: memoryview, extents: list[tuple[int, int]]) -> Pieces:
    for start, size in extents:
        yield start, buffer[:size]
        buffer = buffer[size:]


class _Writer(pickle.Pickler):
    """The arrays are not copied into its pickle, and neither is what a checkpoint shares, such as a grid."""

    def __init__(self, original: object) -> None:
        self.stream, self.buffers, self.shared = io.BytesIO(), list[pickle.PickleBuffer](), list[Any]()
        self._is_shared = shared_with(original)
        super().__init__(self.stream, protocol=5, buffer_callback=self.buffers.append)

    def persistent_id(self, part: object) -> int | None:
        if not self._is_shared(part):
            return None
        self.shared.append(part)
        return len(self.shared) - 1


class _Reader(pickle.Unpickler):
    def __init__(self, pickled: bytes, buffers: list[memoryview], shared: list[Any]) -> None:
        super().__init__(io.BytesIO(pickled), buffers=buffers)
        self._shared = shared

    def persistent_load(self, place: int) -> Any:
        return self._shared[place]


def _pickled(checkpoint: Any, original: Any) -> tuple[bytes, list[memoryview], list[Any]]:
    writer = _Writer(original)
    try:
        writer.dump(checkpoint)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(f"disk: a {type(checkpoint).__name__} cannot be written to it: {error}") from None
    return writer.stream.getvalue(), [each.raw() for each in writer.buffers], writer.shared


@contextmanager
def _writable(array: np.ndarray) -> Iterator[None]:
    """Firedrake locks a function's array whenever it lends that for reading."""
    was_writable, array.flags.writeable = array.flags.writeable, True
    yield
    array.flags.writeable = was_writable
