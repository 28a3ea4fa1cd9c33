"""The memory that a step needs whatever is recomputed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctr.torch.allocator import Heap
from ctr.torch.objects import is_plain, tensors_in
from ctr.torch.rehearsal import Rehearsal
from ctr.torch.trace import Event, Trace
from ctr.units import format_bytes


@dataclass(frozen=True)
class Footprint:
    """In bytes."""

    parameters: int
    buffers: int
    optimizer_state: int
    other: int
    """The batch, DDP's buckets, what the previous step left behind, and on CUDA everything else that is allocated."""
    gradients: int = 0
    temporaries: int = 0
    """What the step or the optimizer needs on top of all that, even if nothing at all is saved for backward."""

    @property
    def resident(self) -> int:
        """In use before a step begins."""
        return self.parameters + self.buffers + self.optimizer_state + self.other

    @property
    def floor(self) -> int:
        return self.resident + self.gradients + self.temporaries

    def __str__(self) -> str:
        return ", ".join(f"{name.replace('_', ' ')} {format_bytes(size)}" for name, size in vars(self).items() if size)


def resident_footprint(rehearsal: Rehearsal, used_storages: Iterable[Any]) -> Footprint:
    """Count what is on the device between steps, each storage once."""
    counted: set[Any] = set()

    def storage_bytes(storages: Iterable[Any]) -> int:
        new = {storage for storage in storages if storage.device == rehearsal.device} - counted
        counted.update(new)
        return sum(storage.nbytes() for storage in new)

    def tensor_bytes(tensors: Iterable[Tensor]) -> int:
        parts = (part for tensor in tensors for part in _plain_parts(tensor))
        return storage_bytes(part.untyped_storage() for part in parts)

    states = [state for optimizer in rehearsal.snapshot.optimizers for state in optimizer.state.values()]
    parameters, buffers = tensor_bytes(rehearsal.model.parameters()), tensor_bytes(rehearsal.model.buffers())
    state = tensor_bytes(tensor for entry in states for tensor in tensors_in(entry))
    if rehearsal.device.type == "cuda":
        other = torch.cuda.memory_allocated(rehearsal.device) - parameters - buffers - state
    else:
        wrapped = (p for wrapper in rehearsal.snapshot.parallel_wrappers for p in wrapper.parameters())
        buckets = sum(parameter.nbytes for parameter in wrapped if parameter.requires_grad)
        other = storage_bytes(used_storages) + buckets
    return Footprint(parameters, buffers, state, other)


def with_allocations(footprint: Footprint, trace: Trace, heap: Heap) -> Footprint:
    """Add what a traced step allocated. What it leaves behind, gradients aside, is there when the next one begins."""
    is_gradient = np.zeros(len(heap.size), dtype=bool)
    for mark in trace.marks:
        if mark.event is Event.GRADIENT:
            is_gradient[heap.pause_blocks[mark.pause]] = True
    survives = heap.freed > heap.pause_ticks[trace.marks[-1].pause]
    gradients = int(heap.live(np.where(is_gradient, heap.freed, heap.born)).max())
    return replace(
        footprint,
        other=footprint.other + int(heap.size[survives & ~is_gradient].sum()),
        gradients=gradients,
        temporaries=int(heap.live().max()) - gradients,
    )


def _plain_parts(tensor: Tensor) -> list[Tensor]:
    if tensor.is_sparse:
        return [tensor._indices(), tensor._values()]
    if tensor.layout is torch.sparse_csr:
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return [part for part in (tensor, *tensors_in(vars(tensor))) if is_plain(part)]
