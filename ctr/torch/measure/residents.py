"""Count the memory that a step needs whatever is recomputed."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctr.torch import compat
from ctr.torch.footprint import Footprint
from ctr.torch.measure.allocator import Heap, block_size
from ctr.torch.measure.parts import storages_of
from ctr.torch.measure.rehearsal import Rehearsal
from ctr.torch.measure.trace import Trace, TraceEvent
from ctr.torch.measure.workspaces import CUBLAS_WORKSPACES
from ctr.torch.runtime.ledger import has_counter
from ctr.torch.runtime.objects import bytes_of, tensors_in


def resident_footprint(rehearsal: Rehearsal, used_storages: Iterable[Any]) -> tuple[Footprint, list[int]]:
    """Count what is on the device between steps, each storage once. The list has the sizes of their blocks."""
    counted: set[Any] = set()

    def storage_bytes(storages: Iterable[Any]) -> int:
        new = {storage for storage in storages if compat.is_on(storage, rehearsal.device)} - counted
        counted.update(new)
        return sum(storage.nbytes() for storage in new)

    def tensor_bytes(tensors: Iterable[Tensor]) -> int:
        return storage_bytes(storages_of(tensors))

    states = [state for optimizer in rehearsal.snapshot.optimizers for state in optimizer.state.values()]
    parameters, buffers = tensor_bytes(rehearsal.model.parameters()), tensor_bytes(rehearsal.model.buffers())
    state = tensor_bytes(tensor for entry in states for tensor in tensors_in(entry))
    wrapped = (p for wrapper in rehearsal.snapshot.parallel_wrappers for p in wrapper.parameters())
    buckets = bytes_of([parameter for parameter in wrapped if parameter.requires_grad])
    storage_bytes(used_storages)
    blocks = [block_size(storage.nbytes(), rehearsal.target) for storage in counted]
    if has_counter(rehearsal.device) and not rehearsal.is_fake:
        total = torch.cuda.memory_allocated(rehearsal.device)
    else:
        total = sum(blocks) + buckets + CUBLAS_WORKSPACES * has_counter(rehearsal.target)
    other = total - parameters - buffers - state - buckets
    return Footprint(parameters, buffers, state, other, buckets=buckets), blocks


def with_allocations(footprint: Footprint, trace: Trace, heap: Heap, renewed: int) -> Footprint:
    """Add what a traced step allocated. What it leaves behind, gradients aside, is there when the next one begins.

    The `renewed` bytes of that were allocated before the step, and are in the heap already.
    """
    is_gradient = np.zeros(len(heap.size), dtype=bool)
    for mark in trace.marks:
        if mark.event is TraceEvent.GRADIENT:
            is_gradient[heap.pause_blocks[mark.pause]] = True
    survives = heap.freed > heap.pause_ticks[trace.marks[-1].pause]
    gradients = int(heap.live(np.where(is_gradient, heap.freed, heap.born)).max())
    return replace(
        footprint,
        other=footprint.other + max(int(heap.size[survives & ~is_gradient].sum()) - renewed, 0),
        gradients=gradients,
        temporaries=int(heap.live().max()) - gradients,
    )
