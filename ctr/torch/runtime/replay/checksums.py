"""A few numbers that tell whether a storage was made again as it first was.

Where a replay must be exact, they are a hash of the storage's bits. Where kernels may round differently, they are sums
of its elements in a prime number of bins, so that rows which trade places seldom fall into the same bins again.
"""

import ctypes
import weakref
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from ctr.torch import compat

_WORD_BINS, _MOST_BINS, _FEW_BINS = 509, 127, 13
_SMALL = 2**16
"""So few elements get few bins, or those would take much of the room that dropping them saves."""


class Checksum(NamedTuple):
    bits: int | None
    """On the host only."""
    sums: Any
    """An array; or a tensor that a device is copying to the host, and that must not be read until it is done."""


def is_asynchronous(device: torch.device) -> bool:
    """Whether the host has to wait for what it reads from there."""
    return device.type != "cpu"


def _matrix_on(storage: UntypedStorage, dtype: torch.dtype, rows: int, width: int, offset: int = 0) -> Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, (rows, width), (width, 1))


def bits_of(storage: UntypedStorage) -> int:
    """Of a storage on the host. Adding up the words of a large one first is ten times quicker than hashing them."""
    size, start, digest = storage.nbytes(), 0, 0
    if size > _SMALL:
        rows, bins = (size - 1) // (8 * _WORD_BINS), np.empty(_WORD_BINS, np.int64)
        with compat.without_modes():  # NumPy's memory is no part of the budget.
            torch.sum(_matrix_on(storage, torch.int64, rows, _WORD_BINS), 0, out=torch.from_numpy(bins))
        start, digest = rows * bins.nbytes, zlib.crc32(bins.data)
    return zlib.crc32((ctypes.c_char * (size - start)).from_address(storage.data_ptr() + start), digest)


def is_rounded(dtype: torch.dtype) -> bool:
    return dtype.is_complex or (dtype.is_floating_point and dtype.itemsize > 1)


def _sums(storage: UntypedStorage, dtype: torch.dtype) -> Tensor:
    dtype = dtype.to_real() if is_rounded(dtype) else torch.uint8 if storage.nbytes() % 4 else torch.int32
    count = storage.nbytes() // dtype.itemsize
    width = _FEW_BINS if count < _SMALL else _MOST_BINS
    rows, rest = divmod(count, width)
    # Only CUDA's kernel adds halves in single precision without a copy of them all.
    wider = torch.float32 if dtype.itemsize == 2 and storage.device.type == "cuda" else dtype
    with compat.without_modes(), compat.without_autocast():
        bins = _matrix_on(storage, dtype, rows, width).sum(0, dtype=wider)
        if rest:
            bins[:rest].add_(_matrix_on(storage, dtype, 1, rest, count - rest)[0])
    return bins


def _array(bins: Tensor) -> np.ndarray:
    with compat.without_modes():
        return np.array(bins.tolist())


def fingerprint(storage: UntypedStorage) -> object:
    """Differs if the bits do, on any device. It waits for that."""
    if compat.is_hollow(storage):
        return 0
    return bits_of(storage) if storage.device.type == "cpu" else _array(_sums(storage, torch.int32)).tolist()


def checksum(storage: UntypedStorage, dtype: torch.dtype, is_exact: bool) -> Checksum | int:
    """It never waits for a device. `is_exact` says that no replay of the storage will round differently."""
    if is_asynchronous(storage.device):
        with compat.without_modes():
            return Checksum(None, _sums(storage, dtype).to("cpu", non_blocking=True))
    if is_exact or not is_rounded(dtype):
        return bits_of(storage)
    return Checksum(bits_of(storage), _array(_sums(storage, dtype)))


def verify(
    first: Checksum | int, storage: UntypedStorage, dtype: torch.dtype, tolerance: float, fail: Callable[[], object]
) -> None:
    """Call `fail` unless the storage holds the same numbers as at first, up to a relative difference.

    For a device, that happens as the backward pass ends.
    """
    if isinstance(first, int):
        is_same = first == bits_of(storage)
    elif first.bits is None:
        second = checksum(storage, dtype, is_exact=False)
        assert isinstance(second, Checksum)
        _defer(storage.device, lambda: _are_close(_array(first.sums), _array(second.sums), dtype, tolerance) or fail())
        return
    else:
        is_same = first.bits == bits_of(storage)
        is_same = is_same or (tolerance > 0 and _are_close(first.sums, _array(_sums(storage, dtype)), dtype, tolerance))
    if not is_same:
        fail()


def _are_close(a: np.ndarray, b: np.ndarray, dtype: torch.dtype, tolerance: float) -> bool:
    if not is_rounded(dtype):
        return np.array_equal(a, b)
    finite = np.isfinite(a) & np.isfinite(b)
    if dtype is not torch.float16 and (np.isfinite(a) != np.isfinite(b)).any():  # Sums of halves overflow by chance.
        return False
    scale = max(np.abs(a[finite]).max(initial=0), np.finfo(float).tiny)  # Squares of masked scores would overflow.
    return bool(np.linalg.norm((a[finite] - b[finite]) / scale) <= tolerance * np.linalg.norm(a[finite] / scale))


class _Deferred:
    """The comparisons of one backward pass, for all of which the host waits once."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.comparisons: list[Callable[[], object]] = []

    def run(self) -> None:
        torch.accelerator.synchronize(self.device)
        for compare in self.comparisons:
            compare()


_deferred: weakref.WeakValueDictionary[tuple[int, torch.device], _Deferred] = weakref.WeakValueDictionary()
"""By backward pass, whose callback keeps each alive."""


def _defer(device: torch.device, compare: Callable[[], object]) -> None:
    this_pass = compat.backward_pass()
    if (deferred := _deferred.get((this_pass, device))) is None:
        deferred = _Deferred(device)
        if this_pass >= 0:
            _deferred[this_pass, device] = deferred
            compat.after_backward(deferred.run)
    deferred.comparisons.append(compare)
    if this_pass < 0:
        deferred.run()
