"""Keep tensors in a temporary file, so that planning needs no room for them on the device."""

import ctypes
import tempfile
from dataclasses import dataclass

import torch
from torch import Tensor

from ctr.torch.objects import is_plain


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


def _bytes_of(dense: Tensor) -> ctypes.Array[ctypes.c_char]:
    # Tensor.numpy() would do, but it makes the storage unresizable for good.
    return (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())


@dataclass(frozen=True, slots=True)
class Spilled:
    offset: int
    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


class SpillFile:
    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.end = 0

    def close(self) -> None:
        self.file.close()

    def clear(self) -> None:
        self.end = 0

    def put(self, tensor: Tensor) -> Spilled | Tensor:
        """Store the tensor's values. One that is more than plain bytes is copied in memory instead."""
        tensor = tensor.detach()
        if not is_plain(tensor) or tensor.numel() == 0:
            return tensor.clone()
        spilled = Spilled(self.end, tensor.shape, tensor.stride(), tensor.dtype, tensor.device)
        values = _without_repeats(tensor)
        values = (values if _is_dense(values) else values.contiguous()).cpu()
        self.file.seek(self.end)
        self.end += self.file.write(_bytes_of(values))
        return spilled

    def get(self, spilled: Spilled | Tensor) -> Tensor:
        """A tensor with the stored values and strides, since kernels round differently for other strides."""
        if isinstance(spilled, Tensor):
            return spilled
        tensor = torch.empty_strided(spilled.shape, spilled.stride, dtype=spilled.dtype, device=spilled.device)
        self.fill(tensor, spilled)
        return tensor

    def fill(self, tensor: Tensor, spilled: Spilled | Tensor) -> None:
        """Write the stored values into a tensor that has the shape and strides they were stored with."""
        if isinstance(spilled, Tensor):
            tensor.copy_(spilled)
            return
        target = _without_repeats(tensor)
        if not _is_dense(target):
            staging = torch.empty(target.shape, dtype=target.dtype, device="cpu")
        else:
            staging = target if target.is_cpu else torch.empty_like(target, device="cpu")
        self.file.seek(spilled.offset)
        self.file.readinto(_bytes_of(staging))
        if staging is not target:
            target.copy_(staging)
