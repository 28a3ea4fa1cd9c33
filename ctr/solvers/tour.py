"""A tree laid out flat, in the order of its recording."""

from __future__ import annotations

import numpy as np

from ctr.model.arrays import Ticks
from ctr.model.tree import CallTree


class Tour:
    """The 2n events of entering and leaving the calls. One tape segment lies before each event but the first."""

    def __init__(self, tree: CallTree) -> None:
        shape, calls = tree.shape, np.arange(len(tree))
        self.enter = (2 * calls - shape.depth).astype(np.int32)
        self.leave = (self.enter + 2 * (shape.end - calls) - 1).astype(np.int32)
        self.call = np.empty(2 * len(tree), np.int32)
        self.call[self.enter] = self.call[self.leave] = calls
        self.segment = np.empty_like(self.call)
        self.segment[self.enter], self.segment[self.leave] = shape.segment_after - 1, shape.first_segment[1:] - 1

    def before_events(self, segments: Ticks) -> Ticks:
        """A tree's `tape` or `overhead` by event."""
        if not segments.any():
            return np.zeros(len(self.call), segments.dtype)  # Zeros that are only read take no memory.
        by_event = segments[self.segment]
        by_event[0] = 0
        return by_event
