"""Decide whose tape or checkpoint each block of memory is.

A saved block goes on the tape of the innermost call whose checkpoint would free it. So one that a call receives,
or shares with another call, is charged once, to their common caller.
"""

from collections import defaultdict

import numpy as np

from ctr.torch.allocator import Heap
from ctr.torch.trace import Event, Trace

# An unsaved argument of several calls, such as a mask, is charged once to their caller instead of to each of their
# checkpoints if they are many, or if it is small beside their tapes.
_MANY_RECEIVERS = 4
_SMALL_SHARE = 1 / 8


def freed_when_accumulating(trace: Trace, heap: Heap) -> np.ndarray:
    """When blocks would die if each new gradient were added to an older one."""
    freed = heap.freed.copy()
    for mark in reversed(trace.marks):
        if mark.event is Event.GRADIENT:
            freed[heap.pause_blocks[mark.pause]] = heap.pause_ticks[mark.pause]
    return freed


class Lifetimes:
    """When blocks die: `freed` if autograd saves nothing, and `plain_freed` if it keeps all that it saves."""

    def __init__(self, trace: Trace, heap: Heap, freed: np.ndarray) -> None:
        self.trace, self.heap, self.freed = trace, heap, freed
        self.ticks = np.array([heap.pause_ticks[mark.pause] for mark in trace.marks])
        self.released = {i: heap.ticks for i, mark in enumerate(trace.marks) if mark.event is Event.PACK}
        self.released |= {m.subject: self.ticks[i] for i, m in enumerate(trace.marks) if m.event is Event.RELEASE}
        self.plain_freed = freed.copy()
        for save, tick in self.released.items():
            for block in self.saved_blocks(save):
                self.plain_freed[block] = max(self.plain_freed[block], tick)

    def blocks(self, mark: int) -> list[int]:
        return self.heap.pause_blocks[self.trace.marks[mark].pause]

    def saved_blocks(self, save: int) -> list[int]:
        """One block, or none if the tensor is older than the step."""
        return self.blocks(self.trace.marks[save].subject)

    def plain_peak(self) -> int:
        return int(self.heap.live(self.plain_freed).max())


class Account:
    """The tapes and checkpoints of one round."""

    def __init__(self, lifetimes: Lifetimes, number: int) -> None:
        self.lifetimes, self.trace, self.heap = lifetimes, lifetimes.trace, lifetimes.heap
        self.marks = self.trace.rounds()[number]
        first, last = self.trace.marks[self.marks[0]], self.trace.marks[self.marks[-1]]
        self.root = first.subject
        self.calls = range(self.root, self.root + 1 + len(self.marks_of(Event.ENTER)))
        self.segments = range(first.segment, last.segment + 1)
        self.backward = next(iter(self.marks_of(Event.BACKWARD)), self.marks.stop)
        self.depth = {call: len(self.outwards(call)) for call in self.calls}
        self.saves = [i for i in self.marks_of(Event.PACK) if lifetimes.released[i] > lifetimes.ticks[self.backward]]

        self.charged: dict[int, int] = {}
        """Block, and the segment on whose tape it is."""
        self.checkpoint = {call: self.trace.calls[call].buffer_bytes for call in self.calls}
        self.held_freed = lifetimes.plain_freed.copy()
        """When blocks die if checkpoints hold their arguments too."""
        for save in self.saves:
            for block in filter(self._dies_before_backward, lifetimes.saved_blocks(save)):
                self._charge(block, self._lifted(block, self.trace.marks[save].segment))
        self._charge_arguments()

    def marks_of(self, event: Event) -> list[int]:
        return [i for i in self.marks if self.trace.marks[i].event is event]

    def owner(self, mark: int) -> int:
        return self.trace.owners[self.trace.marks[mark].segment]

    def outwards(self, call: int) -> list[int]:
        """The call and its callers, without the root."""
        chain = []
        while call != self.root:
            chain.append(call)
            call = self.trace.calls[call].parent
        return chain

    def segment_before(self, call: int) -> int:
        return self.trace.marks[self.trace.calls[call].first_mark].segment - 1

    def last_segment(self, call: int) -> int:
        return self.trace.marks[self.trace.calls[call].last_mark].segment - 1

    def began(self, call: int) -> int:
        return self.lifetimes.ticks[self.trace.calls[call].first_mark]

    def tape(self) -> np.ndarray:
        tape = np.zeros(len(self.segments), dtype=np.int64)
        for block, segment in self.charged.items():
            tape[segment - self.segments.start] += self.heap.size[block]
        return tape

    def stack(self) -> dict[int, int]:
        """The plain step's tape up to and including each segment."""
        return dict(zip(self.segments, np.cumsum(self.tape()).tolist(), strict=True))

    def _dies_before_backward(self, block: int) -> bool:
        """If not, the step itself holds it, and no checkpoint changes that."""
        return self.lifetimes.freed[block] <= self.lifetimes.ticks[self.backward]

    def _lifted(self, block: int, segment: int) -> int:
        """The segment, or the one before the outermost call around it that began after the block was made."""
        for call in self.outwards(self.trace.owners[segment]):
            if self.began(call) < self.heap.born[block]:
                break
            segment = self.segment_before(call)
        return segment

    def _charge(self, block: int, segment: int) -> None:
        choices = (segment, self.charged.get(block, segment))
        self.charged[block] = min(choices, key=lambda s: (self.depth[self.trace.owners[s]], s))

    def _charge_arguments(self) -> None:
        """A call's checkpoint is the arguments that no tape below it holds anyway."""
        reversed_by: dict[int, int] = defaultdict(int)
        for save in self.saves:
            for call in self.outwards(self.owner(save)):
                reversed_by[call] = max(reversed_by[call], self.lifetimes.released[save])
        receivers = defaultdict(list)
        for call in self.calls[1:]:
            for block in filter(self._dies_before_backward, self.lifetimes.blocks(self.trace.calls[call].first_mark)):
                receivers[block].append(call)

        stack = self.stack()
        for block, calls in receivers.items():
            before = {self._lifted(block, self.segment_before(call)) for call in calls}
            tapes = sum(stack[self.last_segment(self.trace.owners[s + 1])] - stack[s] for s in before)
            is_shared = len(before) >= (2 if self.heap.size[block] <= _SMALL_SHARE * tapes else _MANY_RECEIVERS)
            keeper = self.trace.owners[self.charged[block]] if block in self.charged else None
            for segment in before:
                if is_shared or self.trace.owners[segment] == keeper:
                    self._charge(block, segment)
            for call in calls:
                if self._is_below(block, call):
                    self.held_freed[block] = max(self.held_freed[block], reversed_by[call])
                else:
                    self.checkpoint[call] += self.heap.size[block]

    def _is_below(self, block: int, call: int) -> bool:
        """Whether the block is on the stack whenever the call is."""
        segment = self.charged.get(block)
        if segment is None or segment > self.segment_before(call):
            return False
        return self.trace.owners[segment] in (self.root, *self.outwards(call))
