"""Turn one round of a trace into the sizes of a call tree.

A saved block goes on the tape of the innermost call whose checkpoint would free it. So one that a call receives,
or shares with another call, is charged once, to their common caller. Everything else that is live while a segment
is recorded, recomputed or reversed is that segment's overhead.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ctr.torch.allocator import Heap
from ctr.torch.tracing import Event, Trace

_SHARED_ARGUMENT = 1 / 8
_MANY_RECEIVERS = 4
"""An unsaved argument of several calls is charged once if they are this many, or it is that share of their tapes."""


@dataclass
class Sizes:
    """In bytes. Calls and segments are numbered from the start of the round."""

    tape: np.ndarray
    checkpoint: np.ndarray
    result: np.ndarray
    demands: np.ndarray
    """Memory outside the stack in each short stretch of the step; a segment's overhead is its largest."""
    demand_segments: np.ndarray

    def overhead(self) -> np.ndarray:
        overhead = np.zeros_like(self.tape)
        np.maximum.at(overhead, self.demand_segments, self.demands)
        return overhead

    def plain_peak(self) -> int:
        return int((np.cumsum(self.tape) + self.overhead()).max())


class Account:
    """`freed` is when the heap's blocks die if autograd saves nothing."""

    def __init__(self, trace: Trace, heap: Heap, marks: range, freed: np.ndarray) -> None:
        self.trace, self.heap, self.marks, self.freed = trace, heap, marks, freed
        self.ticks = np.array([heap.pause_ticks[mark.pause] for mark in trace.marks])
        self.root = trace.marks[marks.start].subject
        self.calls = range(self.root, self.root + 1 + len(self._marks_of(Event.ENTER)))
        self.segments = range(trace.marks[marks.start].segment, trace.marks[marks[-1]].segment + 1)
        self.backward = next(iter(self._marks_of(Event.BACKWARD)), marks.stop)
        self.depth = {self.root: 0}
        for call in self.calls[1:]:
            self.depth[call] = self.depth[trace.calls[call].parent] + 1

        self.released = {m.subject: self.ticks[i] for i, m in enumerate(trace.marks) if m.event is Event.RELEASE}
        self.plain_freed = freed.copy()
        for i, mark in enumerate(trace.marks):
            for block in self._blocks(mark.subject) if mark.event is Event.PACK else ():
                self.plain_freed[block] = max(self.plain_freed[block], self.released.get(i, heap.ticks))
        self.held_freed = self.plain_freed.copy()
        self.saves = [i for i in self._marks_of(Event.PACK) if self.released.get(i, np.inf) > self.ticks[self.backward]]
        self.last_release: dict[int, int] = defaultdict(int)
        self.last_save: dict[int, int] = {}
        for save in self.saves:
            for call in self._outwards(self._owner(save)):
                self.last_release[call] = max(self.last_release[call], self.released.get(save, heap.ticks))
                self.last_save[call] = save
        self.charged: dict[int, int] = {}
        """Block, and the segment on whose tape it is."""

    def _marks_of(self, event: Event) -> list[int]:
        return [i for i in self.marks if self.trace.marks[i].event is event]

    def _blocks(self, mark: int) -> list[int]:
        return self.heap.pause_blocks[self.trace.marks[mark].pause]

    def _owner(self, mark: int) -> int:
        return self.trace.owners[self.trace.marks[mark].segment]

    def _outwards(self, call: int) -> list[int]:
        """The call and its callers, without the root."""
        chain = []
        while call != self.root:
            chain.append(call)
            call = self.trace.calls[call].parent
        return chain

    def _segment_before(self, call: int) -> int:
        return self.trace.marks[self.trace.calls[call].first_mark].segment - 1

    def _last_segment(self, call: int) -> int:
        return self.trace.marks[self.trace.calls[call].last_mark].segment - 1

    def _began(self, call: int) -> int:
        return self.ticks[self.trace.calls[call].first_mark]

    def _lifted(self, block: int, segment: int) -> int:
        """The segment, or the one before the outermost call around it that the block is older than."""
        for call in self._outwards(self.trace.owners[segment]):
            if self._began(call) < self.heap.born[block]:
                break
            segment = self._segment_before(call)
        return segment

    def _charge(self, block: int, segment: int) -> None:
        choices = (segment, self.charged.get(block, segment))
        self.charged[block] = min(choices, key=lambda s: (self.depth[self.trace.owners[s]], s))

    def _dies_before_backward(self, block: int) -> bool:
        return self.freed[block] <= self.ticks[self.backward]

    def _charge_saved_blocks(self) -> None:
        for save in self.saves:
            mark = self.trace.marks[save]
            for block in filter(self._dies_before_backward, self._blocks(mark.subject)):
                self._charge(block, self._lifted(block, mark.segment))

    def _charge_arguments(self) -> np.ndarray:
        """Each call's checkpoint: the arguments that no tape below it holds anyway."""
        stack = np.cumsum(self._tape())
        receivers = defaultdict(list)
        for call in self.calls[1:]:
            for block in filter(self._dies_before_backward, self._blocks(self.trace.calls[call].first_mark)):
                receivers[block].append(call)
        checkpoint = np.zeros(len(self.calls), dtype=np.int64)
        for block, calls in receivers.items():
            before = sorted({self._lifted(block, self._segment_before(call)) for call in calls})
            outermost = [self.trace.owners[segment + 1] for segment in before]
            tapes = [stack[self._last_segment(c) - self.segments.start] - stack[s - self.segments.start]
                     for c, s in zip(outermost, before, strict=True)]  # fmt: skip
            is_small = self.heap.size[block] <= _SHARED_ARGUMENT * sum(tapes)
            shared = len(before) >= (2 if is_small else _MANY_RECEIVERS)
            home = self.trace.owners[self.charged[block]] if block in self.charged else None
            for segment in before:
                if shared or self.trace.owners[segment] == home:
                    self._charge(block, segment)
            for call in calls:
                if self._is_below(block, call):
                    self.held_freed[block] = max(self.held_freed[block], self.last_release[call])
                else:
                    checkpoint[call - self.root] += self.heap.size[block]
        for call in self.calls[1:]:
            checkpoint[call - self.root] += self.trace.calls[call].buffer_bytes
        return checkpoint

    def _is_below(self, block: int, call: int) -> bool:
        """Whether the block is on the stack whenever the call is."""
        segment = self.charged.get(block)
        if segment is None or segment > self._segment_before(call):
            return False
        return self.trace.owners[segment] in (self.root, *self._outwards(call))

    def _tape(self) -> np.ndarray:
        tape = np.zeros(len(self.segments), dtype=np.int64)
        for block, segment in self.charged.items():
            tape[segment - self.segments.start] += self.heap.size[block]
        return tape

    def _peaks(self, live: np.ndarray) -> np.ndarray:
        """The most bytes in use between each mark and the next."""
        return np.maximum.reduceat(live, self.ticks)

    def _unstacked_while_recording(self) -> np.ndarray:
        """Bytes in use at each tick that the stack is not sure to include, whichever earlier calls are joint."""
        segment_ticks = {self.trace.marks[i].segment: self.ticks[i] for i in reversed(self.marks)}
        saved_for_later = np.zeros(len(self.freed), dtype=bool)
        saved_for_later[list(self.charged)] = True
        live = self.heap.live(np.where(saved_for_later, self.freed, self.plain_freed))
        change = np.zeros(len(live) + 1, dtype=np.int64)
        for block, segment in self.charged.items():
            owner = self.trace.owners[segment]
            until = self.heap.ticks if owner == self.root else self.ticks[self.trace.calls[owner].last_mark]
            if segment_ticks[segment] < self.freed[block]:
                change[segment_ticks[segment]] -= self.heap.size[block]
                change[min(until, self.freed[block])] += self.heap.size[block]
        return live + np.cumsum(change)[:-1]

    def _reversed_segments(self) -> dict[int, int]:
        """For each mark of the backward pass, the segment being reversed from there on."""
        marks, first = self.trace.marks, self.segments.start
        unpacks = [i for i in self._marks_of(Event.UNPACK) if i > self.backward and marks[i].subject in self.marks]
        upcoming = [marks[marks[i].subject].segment for i in reversed(unpacks)]
        starts, in_use, current, segments = set(unpacks), set(), self.segments[-1], {}
        for i in range(self.backward, self.marks.stop):
            if i in starts:
                current = upcoming.pop()
                in_use.add(marks[i].subject)
            elif marks[i].event is Event.RELEASE:
                in_use.discard(marks[i].subject)
            elif marks[i].event is Event.BACKWARD_END:
                in_use.clear()
            following = upcoming[-1] if upcoming else first
            if not in_use and following < current:
                # Between two calls' nodes, neither's recomputed tape is in memory.
                current = min(range(following, current), key=lambda s: self.depth[self.trace.owners[s]])
            segments[i] = current
        return segments

    def sizes(self) -> Sizes:
        self._charge_saved_blocks()
        checkpoint = self._charge_arguments()
        tape = self._tape()
        stack = dict(zip(self.segments, np.cumsum(tape).tolist(), strict=True))
        held, plain = self.heap.live(self.held_freed), self.heap.live(self.plain_freed)
        held_peaks, plain_peaks = self._peaks(held), self._peaks(plain)
        recording_peaks = self._peaks(self._unstacked_while_recording())

        demands = [(segment, held_peaks[i] - stack[segment]) for i, segment in self._reversed_segments().items()]
        shifts = self._recomputation_shifts(stack, held, plain)
        for i in range(self.marks.start, self.backward):
            segment = self.trace.marks[i].segment
            demands.append((segment, recording_peaks[i]))
            replays = [
                shifts[call] for call in self._outwards(self._owner(i)) if call in shifts and i <= self.last_save[call]
            ]
            if replays:
                demands.append((segment, plain_peaks[i] - stack[segment] + max(replays)))
        segments, amounts = np.array(demands, dtype=np.int64).T
        results = [0] + [
            self.heap.size[self._blocks(self.trace.calls[call].last_mark)].sum() for call in self.calls[1:]
        ]
        return Sizes(tape, checkpoint, np.array(results, dtype=np.int64), amounts, segments - self.segments.start)

    def _recomputation_shifts(self, stack: dict[int, int], held: np.ndarray, plain: np.ndarray) -> dict[int, int]:
        """How much more is in use outside each call when it is recomputed than when it first ran."""
        first_unpack: dict[int, int] = {}
        for i in self._marks_of(Event.UNPACK):
            save = self.trace.marks[i].subject
            if i > self.backward and save in self.marks:
                for call in self._outwards(self._owner(save)):
                    first_unpack.setdefault(call, self.ticks[i])
        # What a call saves and also returns is gone by then, and comes back with the recomputation.
        returned: dict[int, set[int]] = defaultdict(set)
        for save in self.saves:
            for block in self._blocks(self.trace.marks[save].subject):
                for call in self._outwards(self._owner(save)):
                    if self._began(call) < self.heap.born[block] and self.charged.get(block, 0) > self._last_segment(
                        call
                    ):
                        returned[call].add(block)
        shifts = {}
        for call, tick in first_unpack.items():
            inside = [block for block in returned[call] if self.held_freed[block] > tick]
            outside_later = held[tick] - stack[self._last_segment(call)] - self.heap.size[inside].sum()
            outside_first = plain[self._began(call)] - stack[self._segment_before(call)]
            copies = self.trace.calls[call].buffer_bytes
            shifts[call] = outside_later + copies - outside_first
        return shifts
