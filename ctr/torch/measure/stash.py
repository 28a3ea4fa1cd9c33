"""Keep copies of tensors where PyTorch's allocator does not see them: in the host's memory, or else in a file."""

import ctypes
import tempfile
import weakref
from dataclasses import dataclass, replace
from typing import IO

import torch
from torch import Tensor, UntypedStorage

from ctr._base.errors import InputError
from ctr._base.units import format_bytes
from ctr.torch import compat
from ctr.torch.measure.host import free_memory

_BETWEEN_LOOKS = 16 * 2**20
"""The most bytes that pass before free memory is looked up again. The step and other processes take some too."""


@dataclass(eq=False)
class _Bytes:
    place: bytearray | int
    """The bytes themselves, or where they begin in the file."""


@dataclass(frozen=True, slots=True)
class Stashed:
    contents: _Bytes
    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    fake: Tensor | None = None
    """Of a fake tensor nothing is kept but an empty one of its kind."""


class Stash:
    """It takes plain tensors. Once more than a `share` of the host's free memory is gone, all move to the file."""

    def __init__(self, share: float) -> None:
        free = free_memory()
        self._least_free = (1 - share) * free
        self._interval, self._unseen = min(_BETWEEN_LOOKS, share * free / 4), 0
        self._in_memory: weakref.WeakSet[_Bytes] = weakref.WeakSet()
        self._by_storage: weakref.WeakKeyDictionary[UntypedStorage, dict[object, Stashed]] = weakref.WeakKeyDictionary()
        self._file: IO[bytes] | None = None
        self._end = 0

    def clear(self) -> None:
        """Nothing that was put in will be asked for again."""
        self._by_storage.clear()
        self._end = 0

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def put(self, tensor: Tensor) -> Stashed:
        if compat.is_fake(tensor):
            return Stashed(_Bytes(0), tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.new_empty(0))
        with compat.without_subclasses():
            host = _on_host(tensor := tensor.detach())
        self._make_room(host.nbytes)
        if self._file is None:
            self._in_memory.add(contents := _Bytes(bytearray(_bytes_of(host))))
        else:
            contents = _Bytes(self._write(self._file, _bytes_of(host)))
        return Stashed(contents, tensor.shape, tensor.stride(), tensor.dtype, tensor.device)

    def put_once(self, tensor: Tensor) -> Stashed:
        """Keep the same bytes only once, though one operator's output is often the next one's saved input."""
        if tensor.is_inference():
            return self.put(tensor)
        known = self._by_storage.setdefault(tensor.untyped_storage(), {})
        extent = tensor.numel() if _is_dense(tensor) else (tensor.shape, tensor.stride())
        key = tensor.storage_offset(), extent, tensor.dtype, compat.version_of(tensor)
        if key not in known:
            known[key] = self.put(tensor)
        return replace(known[key], shape=tensor.shape, stride=tensor.stride())

    def get(self, stashed: Stashed) -> Tensor:
        """A tensor with the stored values and strides, since kernels round differently for other strides."""
        if stashed.fake is not None:
            return stashed.fake.new_empty_strided(stashed.shape, stashed.stride)
        tensor = torch.empty_strided(stashed.shape, stashed.stride, dtype=stashed.dtype, device=stashed.device)
        if not compat.is_fake(tensor):  # Among fake tensors a large one is fake, even if it expands a real one.
            self._make_room(tensor.nbytes)
            self.fill(tensor, stashed)
        return tensor

    def holds(self, stashed: Stashed, tensor: Tensor) -> bool:
        """Whether the tensor still has the stored bytes."""
        host, stored = _on_host(tensor), stashed.contents.place
        if isinstance(stored, int):
            self._read(stashed.contents, memoryview(stored := bytearray(host.nbytes)))
        return stored == _bytes_of(host)

    def fill(self, tensor: Tensor, stashed: Stashed) -> None:
        """Write the stored values into a tensor that has the shape and strides they were stored with."""
        with compat.without_any_mode():
            target = _without_repeats(tensor)
            if not _is_dense(target):
                staging = torch.empty(target.shape, dtype=target.dtype, device="cpu")
            else:
                staging = target if target.is_cpu else torch.empty_like(target, device="cpu")
            self._read(stashed.contents, _bytes_of(staging))
            if staging is not target:
                target.copy_(staging)

    def _make_room(self, size: int) -> None:
        self._unseen += size
        if self._file is None and self._unseen > self._interval:
            self._unseen = 0
            if free_memory() - size < self._least_free:
                # Unbuffered, so that a full disk fails the write that it cannot take, and never a later read.
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                for contents in list(self._in_memory):
                    assert isinstance(contents.place, bytearray)
                    contents.place = self._write(self._file, memoryview(contents.place))

    def _write(self, file: IO[bytes], rest: memoryview) -> int:
        file.seek(offset := self._end)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            raise InputError(
                "the host's memory has no room for copies of the step's activations and the weights, and the temporary "
                f"folder {tempfile.gettempdir()} took no more than {format_bytes(file.tell())} ({error.strerror}); "
                "free some room there, or set TMPDIR to a folder on a larger disk"
            ) from None
        self._end = file.tell()
        return offset

    def _read(self, contents: _Bytes, rest: memoryview) -> None:
        if isinstance(contents.place, bytearray):
            rest[:] = contents.place
            return
        assert self._file is not None
        self._file.seek(contents.place)
        while rest:
            rest = rest[self._file.readinto(rest) :]  # type: ignore[attr-defined]


def _without_repeats(tensor: Tensor) -> Tensor:
    """The view in which each broadcast dimension has one entry."""
    if 0 not in tensor.stride():
        return tensor
    return tensor[tuple(slice(None) if stride else slice(1) for stride in tensor.stride())]


def _is_dense(tensor: Tensor) -> bool:
    """Whether the elements fill one stretch of memory, in whatever order."""
    filled = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride != filled:
            return False
        filled *= size
    return True


def _on_host(tensor: Tensor) -> Tensor:
    with compat.without_any_mode():  # Or the copy could be fake, and have no bytes to read.
        values = _without_repeats(tensor)
        return (values if _is_dense(values) else values.contiguous()).cpu()


def _bytes_of(dense: Tensor) -> memoryview:
    if not dense.nbytes:
        return memoryview(bytearray())
    # Tensor.numpy() would do, but it makes the storage unresizable for good.
    return memoryview((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())).cast("B")
