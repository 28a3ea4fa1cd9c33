"""A few numbers that tell whether a storage was made again as it first was."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from ctr.torch import compat

_BINS = 251  # A prime, so that the rows of a matrix do not line up and cancel.
_SEED_BYTES = 16
ROUNDING = 1e-5
"""The relative difference that another order of summing may cause in single precision."""


def _binned(storage: UntypedStorage, dtype: torch.dtype) -> Any:
    """Every element added into one of a few bins, in its own type, since converting would copy the storage."""
    with compat.without_modes(), compat.without_autocast():
        flat = torch.empty(0, dtype=dtype, device=storage.device).set_(storage)
        rows, rest = divmod(flat.numel(), _BINS)
        bins = flat.as_strided((rows, _BINS), (_BINS, 1)).sum(0, dtype=dtype)
        bins[:rest].add_(flat[rows * _BINS :])
        # On CPU the bins leave PyTorch's allocator, and so the budget. On an accelerator that would wait for it.
        return bins.view(torch.uint8).numpy().tobytes() if bins.is_cpu else bins


def _as_bytes(bins: Any) -> bytes:
    return bins.cpu().view(torch.uint8).numpy().tobytes() if isinstance(bins, Tensor) else bins


def exact_checksum(storage: UntypedStorage) -> bytes:
    return _as_bytes(_binned(storage, torch.uint8))


def checksum(storage: UntypedStorage, dtype: torch.dtype) -> Any:
    """None for kernels' workspaces and seeds, which may hold memory that was never written."""
    if dtype.is_floating_point and dtype.itemsize > 1:
        return _binned(storage, dtype)
    if dtype.is_complex:
        return _binned(storage, dtype.to_real())
    return None if dtype is torch.uint8 or storage.nbytes() <= _SEED_BYTES else _binned(storage, torch.uint8)


def agree(first: Any, second: Any, dtype: torch.dtype, tolerance: float) -> bool:
    """Whether two checksums are of the same numbers, up to a relative difference."""
    with compat.without_modes():
        both = _as_bytes(first), _as_bytes(second)
        if both[0] == both[1] or not (dtype.is_complex or (dtype.is_floating_point and dtype.itemsize > 1)):
            return both[0] == both[1]
        a, b = (torch.frombuffer(bytearray(bins), dtype=dtype.to_real()).double().numpy() for bins in both)
    finite = np.isfinite(a) & np.isfinite(b)
    if dtype is not torch.float16 and (np.isfinite(a) != np.isfinite(b)).any():  # Sums of halves overflow by chance.
        return False
    return bool(np.linalg.norm(a[finite] - b[finite]) <= tolerance * np.linalg.norm(a[finite]))
