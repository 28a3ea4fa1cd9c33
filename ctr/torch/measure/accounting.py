"""Decide whose tape or checkpoint each block of memory is.

A saved block goes on the tape of the innermost call whose checkpoint would free it. So one that a call receives,
or shares with another call, is charged once, to their common caller.
"""

from bisect import bisect_left
from collections import defaultdict
from functools import cached_property

import numpy as np

from ctr.torch.measure.allocator import Heap
from ctr.torch.measure.states import NEAR, copies, reaches, siblings
from ctr.torch.measure.trace import ROOT_CALL, Span, Trace, TraceEvent

# An unsaved input of several calls, such as a mask, is charged once to their caller instead of to each of their
# checkpoints if they are many, or if it is small beside their tapes.
_MANY_RECEIVERS = 4
_SMALL_SHARE = 1 / 8
_LINGERING_SHARE = 1 / 4
"""If less of a call's tape outlives a pass, such as a branch that no loss uses, it simply counts as overhead."""


def freed_when_accumulating(trace: Trace, heap: Heap) -> np.ndarray:
    """When blocks would die if each new gradient were added to an older one."""
    freed = heap.freed.copy()
    for mark in reversed(trace.marks):
        if mark.event is TraceEvent.GRADIENT:
            freed[heap.pause_blocks[mark.pause]] = heap.pause_ticks[mark.pause]
    return freed


class Lifetimes:
    """When blocks die: `freed` if autograd saves nothing, and `plain_freed` if it keeps all that it saves."""

    def __init__(self, trace: Trace, heap: Heap, freed: np.ndarray) -> None:
        self.trace, self.heap, self.freed = trace, heap, freed
        self.ticks = np.array([heap.pause_ticks[mark.pause] for mark in trace.marks])
        self.released = {i: heap.ticks for i, mark in enumerate(trace.marks) if mark.event is TraceEvent.PACK}
        self.released |= {m.subject: self.ticks[i] for i, m in enumerate(trace.marks) if m.event is TraceEvent.RELEASE}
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
    """The tapes and checkpoints of one backward pass.

    Its tree has the calls that were made since the pass before, and the earlier ones whose graph is still there.
    """

    def __init__(self, lifetimes: Lifetimes, span: Span) -> None:
        self.lifetimes, self.trace, self.heap, self.span = lifetimes, lifetimes.trace, lifetimes.heap, span
        marks, began = self.trace.marks, lifetimes.ticks[span.backward]
        alive = [i for i in range(span.backward) if marks[i].event is TraceEvent.PACK and lifetimes.released[i] > began]
        self.calls = self._calls_with(alive)
        self.segment, self.owners, inside = self._number_segments()
        """The segment that is being recorded from each mark on, and the call that each segment belongs to."""
        self.depth = {call: len(self.outwards(call)) for call in self.calls}
        self.saves = [save for save in alive if inside[save]]
        known = set(self.saves)
        self.unpacks = {
            i: marks[i].subject
            for i in range(span.backward, span.stop)
            if marks[i].event is TraceEvent.UNPACK and marks[i].subject in known
        }
        """The marks at which this pass fetches a saved tensor, and the marks at which that was saved."""

        self.charged: dict[int, int] = {}
        """Block, and the segment on whose tape it is."""
        self.checkpoint = {call: self.trace.calls[call].private_inputs for call in self.calls}
        self.held_freed = lifetimes.plain_freed.copy()
        """When blocks die if checkpoints hold their inputs too."""
        for save in self.saves:
            for block in filter(self._dies_before_backward, lifetimes.saved_blocks(save)):
                if save not in self.trace.lasting:
                    self._charge(block, self._lifted(block, self.segment[save]))
        self.siblings = {} if self.trace.is_native else siblings(self.trace, self.calls)
        self._reaches = {caller: list(reaches(self.trace, self.heap, of)) for caller, of in self.siblings.items()}
        self._charge_long_lived()
        self._charge_inputs()
        first_used = min((self.segment[save] for save in self.unpacks.values()), default=len(self.owners) - 1)
        self.floor = max(s for s in range(first_used + 1) if self.owners[s] == ROOT_CALL)
        """The pass pops the stack down to this segment."""
        self.lingering = self._set_lingering_aside()

    def _calls_with(self, saves: list[int]) -> list[int]:
        calls, span = self.trace.calls, self.span
        outermost: dict[str, int] = {}  # Of two with one id, the later. A scheme cannot tell them apart.
        for number, call in enumerate(calls):
            if call.parent == ROOT_CALL and call.first_mark < span.backward:
                has_saves = bisect_left(saves, call.first_mark) < bisect_left(saves, call.last_mark)
                if has_saves or call.first_mark >= span.start:
                    outermost[call.id] = number
        chosen, ids = {ROOT_CALL}, set[str]()
        for number in sorted(outermost.values(), reverse=True):
            end = bisect_left(calls, calls[number].last_mark, key=lambda call: call.first_mark)
            inner = {call.id for call in calls[number:end]}
            if ids.isdisjoint(inner):
                chosen.update(range(number, end))
                ids |= inner
        return sorted(chosen)

    def _number_segments(self) -> tuple[list[int], list[int], list[bool]]:
        segments, owners, inside, chosen, left_out = [], [ROOT_CALL], [], set(self.calls), 0
        for mark in self.trace.marks[: self.span.backward + 1]:
            if mark.event is TraceEvent.ENTER or mark.event is TraceEvent.EXIT:
                is_entry = mark.event is TraceEvent.ENTER
                if mark.subject in chosen:
                    owners.append(mark.subject if is_entry else self.trace.calls[mark.subject].parent)
                else:
                    left_out += 1 if is_entry else -1
            segments.append(len(owners) - 1)
            inside.append(not left_out)
        return segments, owners, inside

    def owner(self, mark: int) -> int:
        return self.owners[self.segment[mark]]

    def outwards(self, call: int) -> list[int]:
        """The call and its callers, without the root."""
        chain = []
        while call != ROOT_CALL:
            chain.append(call)
            call = self.trace.calls[call].parent
        return chain

    def segment_before(self, call: int) -> int:
        return self.segment[self.trace.calls[call].first_mark] - 1

    def last_segment(self, call: int) -> int:
        return self.segment[self.trace.calls[call].last_mark] - 1

    def began(self, call: int) -> int:
        return self.lifetimes.ticks[self.trace.calls[call].first_mark]

    def tape(self) -> np.ndarray:
        tape = np.zeros(len(self.owners), dtype=np.int64)
        for block, segment in self.charged.items():
            tape[segment] += self.heap.size[block]
        return tape

    def stack(self) -> list[int]:
        """The plain step's tape up to and including each segment."""
        return np.cumsum(self.tape()).tolist()

    def held_stack(self) -> list[int]:
        """As `stack`, without the blocks that are set aside."""
        tape, began = np.zeros(len(self.owners), dtype=np.int64), self.lifetimes.ticks[self.span.backward]
        for block, segment in self.charged.items():
            tape[segment] += self.heap.size[block] * (self.held_freed[block] > began)
        return np.cumsum(tape).tolist()

    def _set_lingering_aside(self) -> list[int]:
        """The outermost calls whose tape this pass goes past and leaves in place, as under `retain_graph`.

        A call tree pops whatever it goes past, so their blocks are left out of the pass's overheads. That is right
        where the call is joint, since what a replay has made is let go of once it is used.
        """
        ticks, stack = self.lifetimes.ticks, self.stack()
        end = ticks[next(i for i in range(self.span.backward, self.span.stop + 1) if self._ends_pass(i))]
        left = defaultdict(list)
        for block, segment in self.charged.items():
            if segment > self.floor and self.owners[segment] != ROOT_CALL and self.held_freed[block] > end:
                left[self.outwards(self.owners[segment])[-1]].append(block)
        lingering = []
        for call, blocks in left.items():
            tape = stack[self.last_segment(call)] - stack[self.segment_before(call)]
            if self.heap.size[blocks].sum() > _LINGERING_SHARE * tape:
                lingering.append(call)
                self.held_freed[blocks] = ticks[self.span.backward]
        return lingering

    def _ends_pass(self, mark: int) -> bool:
        return self.trace.marks[mark].event in (TraceEvent.BACKWARD_END, TraceEvent.END)

    def _dies_before_backward(self, block: int) -> bool:
        """If not, the step itself holds it, and no checkpoint changes that."""
        return self.lifetimes.freed[block] <= self.lifetimes.ticks[self.span.backward]

    def _lifted(self, block: int, segment: int) -> int:
        """The segment, or the one before the outermost call around it that began after the block was made."""
        for call in self.outwards(self.owners[segment]):
            if self.began(call) < self.heap.born[block]:
                break
            segment = self.segment_before(call)
        return segment

    def _charge(self, block: int, segment: int) -> None:
        choices = (segment, self.charged.get(block, segment))
        self.charged[block] = min(choices, key=lambda s: (self.depth[self.owners[s]], s))

    @cached_property
    def _reversed_by(self) -> dict[int, int]:
        """The tick at which the last of a call's saved tensors is let go of."""
        ticks: dict[int, int] = defaultdict(int)
        for save in self.saves:
            for call in self.outwards(self.owner(save)):
                ticks[call] = max(ticks[call], self.lifetimes.released[save])
        return ticks

    def _charge_long_lived(self) -> None:
        """What lasts across many calls, as a loop's inputs and outputs do, goes before them all, out of any stretch."""
        for caller, callees in self.siblings.items():
            beginning = self.segment_before(callees[0])
            reversed_by = max(self._reversed_by[call] for call in callees)
            for block, first, last in self._reaches[caller]:
                if last - first > NEAR and self._dies_before_backward(block):
                    self._charge(block, self._lifted(block, beginning))
                    self.held_freed[block] = max(self.held_freed[block], reversed_by)
                elif (
                    first + NEAR < len(callees) and block in self.charged and self.owners[self.charged[block]] == caller
                ):
                    outlives = self.lifetimes.freed[block] > self.began(callees[first + NEAR])
                    self._charge(block, beginning if outlives else self.charged[block])

    def states(self) -> dict[int, int]:
        """Of each call at which a stretch can begin: the bytes that it would hold beyond the tape below it."""
        states: dict[int, int] = {}
        for caller, callees in self.siblings.items():
            sizes, beginning = np.zeros(len(callees), dtype=np.int64), self.segment_before(callees[0])
            places = {self.segment_before(call): place for place, call in enumerate(callees)}
            for block, first, last in self._reaches[caller]:
                segment = self.charged.get(block, -1)
                if self._dies_before_backward(block) and not (
                    segment <= beginning and self._is_below(block, callees[0])
                ):
                    sizes[first : last + 1] += self.heap.size[block]
                    if first <= places.get(segment, -1) <= last:
                        sizes[places[segment]] -= self.heap.size[block]
            for block, first, last in copies(self.trace, self.heap, callees):
                sizes[first : last + 1] += self.heap.size[block] * (block in self.charged)
            states |= {call: max(int(size), self.checkpoint[call]) for call, size in zip(callees, sizes, strict=True)}
        return states

    def _charge_inputs(self) -> None:
        """A call's checkpoint is the inputs of its replay that no tape below it holds anyway."""
        receivers = defaultdict(list)
        for call in self.calls[1:]:
            for block in filter(self._dies_before_backward, self.heap.pause_blocks[self.trace.calls[call].inputs]):
                receivers[block].append(call)

        stack = self.stack()
        for block, calls in receivers.items():
            before = {self._lifted(block, self.segment_before(call)) for call in calls}
            tapes = sum(stack[self.last_segment(self.owners[s + 1])] - stack[s] for s in before)
            is_shared = len(before) >= (2 if self.heap.size[block] <= _SMALL_SHARE * tapes else _MANY_RECEIVERS)
            keeper = self.owners[self.charged[block]] if block in self.charged else None
            for segment in before:
                if is_shared or self.owners[segment] == keeper:
                    self._charge(block, segment)
            for call in calls:
                if self._is_below(block, call):
                    self.held_freed[block] = max(self.held_freed[block], self._reversed_by[call])
                else:
                    self.checkpoint[call] += self.heap.size[block]

    def _is_below(self, block: int, call: int) -> bool:
        """Whether the block is on the stack whenever the call is."""
        segment = self.charged.get(block)
        if segment is None or segment > self.segment_before(call):
            return False
        return self.owners[segment] in (ROOT_CALL, *self.outwards(call))
