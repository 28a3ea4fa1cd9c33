"""Estimate the plain step's peak if its batch were split into parts whose gradients accumulate."""

import numpy as np
from torch import nn

from ctr.torch.measure.accounting import Lifetimes
from ctr.torch.measure.trace import TraceEvent

_MOST_PARTS = 64


def split_peaks(model: nn.Module, batch: int, accumulating: Lifetimes, has_casts: bool) -> dict[int, int]:
    """By the number of parts, beyond what is resident. All shrinks but gradients, cast weights and the optimizer's."""
    if any(getattr(module, "track_running_stats", None) is not None and module.training for module in model.modules()):
        return {}  # Batch norm would compute something else.
    heap, marks = accumulating.heap, accumulating.trace.marks
    ends = [tick for mark, tick in zip(marks, accumulating.ticks, strict=True) if mark.event is TraceEvent.BACKWARD_END]
    stays = heap.born > max(ends, default=heap.ticks)
    for mark in marks:
        if mark.event is TraceEvent.GRADIENT:
            stays[heap.pause_blocks[mark.pause]] = True
    if has_casts:
        stays |= np.isin(heap.size, [2 * weight.numel() for weight in model.parameters() if weight.itemsize > 2])
    whole, fixed = heap.live(accumulating.plain_freed), heap.live(np.where(stays, accumulating.plain_freed, heap.born))
    counts = (parts for parts in range(2, _MOST_PARTS + 1) if parts <= batch and batch % parts == 0)
    return {parts: int((fixed + (whole - fixed) // parts).max()) for parts in counts}
