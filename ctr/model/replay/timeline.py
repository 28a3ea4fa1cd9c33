"""The replay's memory, step by step. A step runs the calls behind a checkpoint, or changes what is stored.

The steps are held as a binary tree, whose nodes sum up their steps, so a question need only follow a few paths down.
The stack machine's log is halved as needed. The fold makes equal sequences one node, and a repetition by doubling.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from operator import add
from typing import NamedTuple

import numpy as np

from ctr.model.replay.fold import Memory
from ctr.model.replay.machine import ARGUMENTS, KINDS, STATE, Kind, measure, replay
from ctr.model.scheme import checkpoint
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.flat import as_flat, as_parts, uses_machine
from ctr.model.scheme.fold import Algebra, Stored, fold
from ctr.model.storage import DISK
from ctr.model.tree import CallTree

USES = ("tape", "checkpoints", "results", "overhead", "snapshots")
TAPE, CHECKPOINTS, RESULTS, OVERHEAD, SNAPSHOTS = range(len(USES))
ACTIVITIES = ("record", "run only", "interpret")
_RECORDING, _RUNNING, _INTERPRETING = range(len(ACTIVITIES))
_STEPS = {
    Kind.PUSH: (TAPE, _RECORDING),
    Kind.RUN: (TAPE, _RUNNING),
    Kind.STORE_ARGUMENTS: (CHECKPOINTS, _RUNNING),
    Kind.FREE_ARGUMENTS: (CHECKPOINTS, _INTERPRETING),
    Kind.STORE_STATE: (SNAPSHOTS, _RUNNING),
    Kind.FREE_STATE: (SNAPSHOTS, _INTERPRETING),
    Kind.STORE_RESULT: (RESULTS, _RUNNING),
    Kind.FREE_RESULT: (RESULTS, _RUNNING),
    Kind.REVERSE: (TAPE, _INTERPRETING),
    Kind.WRITE_ARGUMENTS: (CHECKPOINTS, _RUNNING),
    Kind.READ_ARGUMENTS: (CHECKPOINTS, _INTERPRETING),
    Kind.WRITE_STATE: (SNAPSHOTS, _RUNNING),
    Kind.READ_STATE: (SNAPSHOTS, _INTERPRETING),
    Kind.WRITE_TAPE: (TAPE, _RECORDING),
    Kind.READ_TAPE: (TAPE, _INTERPRETING),
}
"""The kinds of step, with the use of memory that each changes and its activity."""
MOST_WRITTEN_OUT = 100
"""Calls. Up to here loops are written out, so that a picture can name each step's copy."""


class Column(NamedTuple):
    """Consecutive steps of a timeline."""

    sizes: list[int]
    """The memory of each use, at the fullest of the steps."""
    activities: list[int]
    """How many of the steps belong to each."""
    disk: int
    """The most that is on the disk."""


class Instant(NamedTuple):
    kind: Kind
    call: int
    subject: int
    """As in the machine's log."""
    marks: str = ""


@dataclass(slots=True, eq=False)
class Interval:
    """Sizes go by use, and count from the memory before the first step."""

    length: int
    activities: tuple[int, ...]
    change: tuple[int, ...]
    fullest: tuple[int, ...]
    peak_step: int
    disk: Memory
    """What it leaves on the disk, and the most that it has there."""
    inner: tuple[Interval, ...] = ()
    instant: Instant | None = None
    """Only a single step has one."""

    def halves(self) -> tuple[Interval, ...]:
        return self.inner


class Timeline:
    """All numbers are ticks."""

    def __init__(self, tree: CallTree, choice: Choice) -> None:
        if uses_machine(tree, choice) or tree.unrolled_calls <= MOST_WRITTEN_OUT:
            whole = _logged(tree, choice)
        else:
            whole = _joined(*fold(as_parts(tree, choice), _Stepping(tree)))
        self.tree, self._whole = tree, whole if whole.length else _single(Instant(Kind.PUSH, 0, 0), 0)
        self.steps, self.peak, self.extra_cost = self._whole.length, sum(whole.fullest), measure(tree, choice)[1]
        self.peak_step = whole.peak_step
        """The first at which the most memory is in use."""

    def cut_at(self, step: int) -> tuple[list[Interval], Instant]:
        """Return all that comes before a step, and the step itself."""
        before, steps = [], self._whole
        while not steps.instant:
            first, second = steps.halves()
            if step < first.length:
                steps = first
            else:
                before.append(first)
                steps, step = second, step - first.length
        return before, steps.instant

    def instant(self, step: int) -> Instant:
        return self.cut_at(step)[1]

    def label(self, step: int) -> str:
        instant = self.instant(step)
        return self.tree.ids[instant.call] + instant.marks

    def columns(self, edges: list[int]) -> list[Column]:
        columns = [Column([], [0] * len(ACTIVITIES), 0) for _ in edges[1:]]
        pending, start, held, written = [self._whole], 0, _NOTHING.change, 0
        while pending:
            steps, column = pending.pop(), bisect(edges, start) - 1
            if start + steps.length > edges[column + 1]:
                pending += reversed(steps.halves())
                continue
            sizes, activities, disk = columns[column]
            fullest = max(filter(None, (tuple(sizes), _plus(held, steps.fullest))), key=sum)
            disk = max(disk, written + steps.disk.reach)
            columns[column] = Column(list(fullest), list(_plus(activities, steps.activities)), disk)
            start, held, written = start + steps.length, _plus(held, steps.change), written + steps.disk.kept
        return columns


_NOTHING = Interval(0, (0,) * len(ACTIVITIES), (0,) * len(USES), (0,) * len(USES), 0, Memory(0, 0))


def _plus(a: Iterable[int], b: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(add, a, b))


def _single(instant: Instant, change: int, overhead: int = 0, written: int = 0) -> Interval:
    """A segment that is reversed stays in memory until its step is over."""
    use, activity = _STEPS[instant.kind]
    changes = tuple(change * (each == use) for each in range(len(USES)))
    during = tuple(overhead * (each == OVERHEAD) for each in range(len(USES)))
    activities = tuple(int(each == activity) for each in range(len(ACTIVITIES)))
    fullest = during if instant.kind is Kind.REVERSE else changes
    return Interval(1, activities, changes, fullest, 0, Memory(written, written), instant=instant)


def _joined(*each: Interval) -> Interval:
    if len(each) == 1:
        return each[0]
    a, b = _joined(*each[: len(each) // 2]), _joined(*each[len(each) // 2 :])
    if not (a.length and b.length):
        return a if a.length else b
    later = _plus(a.change, b.fullest)
    fullest, step = (later, a.length + b.peak_step) if sum(later) > sum(a.fullest) else (a.fullest, a.peak_step)
    sums = _plus(a.activities, b.activities), _plus(a.change, b.change)
    return Interval(a.length + b.length, *sums, fullest, step, a.disk.then(b.disk), (a, b))


def _logged(tree: CallTree, choice: Choice) -> Interval:
    log, sizes = replay(tree, as_flat(tree, choice), is_listed=True)[0], tree.summable[0]
    is_reverse, overhead, after = log.kind == KINDS.index(Kind.REVERSE), np.zeros_like(log.memory), log.memory.copy()
    overhead[is_reverse] = sizes.overhead[log.subject[is_reverse]]
    after[is_reverse] -= overhead[is_reverse] + sizes.tape[log.subject[is_reverse]]
    change, written = np.diff(after, prepend=0), np.zeros_like(after)
    tape = Kind.WRITE_TAPE, Kind.READ_TAPE
    for size, kinds in (sizes.checkpoint, ARGUMENTS[DISK]), (tree.summable[1], STATE[DISK]), (sizes.tape, tape):
        for sign, code in zip((1, -1), map(KINDS.index, kinds), strict=False):
            written[log.kind == code] = sign * size[log.subject[log.kind == code]]
    is_step = (change != 0) | (overhead != 0) | (written != 0) | (log.kind == KINDS.index(Kind.RUN))
    columns = *log[2:6], change, overhead, written
    kind, copy, subject, memory, change, overhead, written = (column[is_step] for column in columns)
    use, activity = np.array([_STEPS.get(each, (0, 0)) for each in KINDS], np.int8)[kind].T

    def summed(start: int, stop: int) -> tuple[int, ...]:
        sums = np.zeros(len(USES), change.dtype)
        np.add.at(sums, use[start:stop], change[start:stop])
        return tuple(sums.tolist())

    def single(step: int) -> Interval:
        call, marks = int(tree.unrolled.origin[copy[step]]), tree.marks_of(copy[step])
        instant = Instant(KINDS[kind[step]], call, subject[step], marks)
        return _single(instant, int(change[step]), int(overhead[step]), int(written[step]))

    class Logged(Interval):
        def __init__(self, start: int, stop: int) -> None:
            self.start, peak = start, start + int(memory[start:stop].argmax())
            activities = tuple(np.bincount(activity[start:stop], minlength=len(ACTIVITIES)).tolist())
            fullest = _plus(summed(start, peak), single(peak).fullest)
            on_disk = np.cumsum(written[start:stop])
            disk = Memory(int(on_disk[-1]), int(on_disk.max()))
            super().__init__(stop - start, activities, summed(start, stop), fullest, peak - start, disk)

        def halves(self) -> tuple[Interval, ...]:
            middle = self.start + self.length // 2
            self.inner = self.inner or (between(self.start, middle), between(middle, self.start + self.length))
            return self.inner

    def between(start: int, stop: int) -> Interval:
        return Logged(start, stop) if stop > start + 1 else single(start) if stop > start else _NOTHING

    return between(0, len(kind))


_Phases = tuple[Interval, Interval]
"""A part's recording and its reversal."""


class _Stepping(Algebra[_Phases]):
    def __init__(self, tree: CallTree) -> None:
        super().__init__(tree)
        self._single, self._joined, self._repeated = cache(_single), cache(_joined), cache(self._doubled)

    def _step(self, kind: Kind, call: int, subject: int, change: int, overhead: int = 0, written: int = 0) -> Interval:
        is_step = change or overhead or written or kind is Kind.RUN
        return self._single(Instant(kind, call, subject), change, overhead, written) if is_step else _NOTHING

    def _doubled(self, steps: Interval, count: int) -> Interval:
        if count < 2:
            return steps if count else _NOTHING
        return self._joined(self._repeated(steps, count // 2), self._repeated(steps, count - count // 2))

    def segment(self, call: int, segment: int, is_spilled: bool) -> _Phases:
        tape, overhead = self.tree.tape[call][segment], self.tree.overhead[call][segment]
        subject = int(self.tree.shape.first_segment[call]) + segment
        step, written = partial(self._step, call=call, subject=subject), tape * is_spilled
        push, reverse = step(Kind.PUSH, change=tape), step(Kind.REVERSE, change=-tape, overhead=overhead)
        write = step(Kind.WRITE_TAPE, change=-written, written=written)
        read = step(Kind.READ_TAPE, change=written, written=-written)
        return self._joined(push, write), self._joined(read, reverse)

    def in_turn(self, values: list[_Phases]) -> _Phases:
        recordings, reversals = zip(*values, strict=True)
        return self._joined(*recordings), self._joined(*reversals[::-1])

    def times(self, unit: _Phases, count: int) -> _Phases:
        return self._repeated(unit[0], count), self._repeated(unit[1], count)

    def checkpoint(self, stored: Stored, inside: _Phases) -> _Phases:
        call, (store, restore, free) = stored.call, (STATE if stored.calls > 1 else ARGUMENTS)[stored.place]
        written = stored.size - (kept := checkpoint.kept(stored.size, stored.place))
        recording = self._joined(self._step(store, call, call, kept, 0, written), self._step(Kind.RUN, call, call, 0))
        held = checkpoint.beneath(self.storage, written)
        read, freed = self._step(restore, call, call, held, 0, -written), self._step(free, call, call, -kept - held)
        return recording, self._joined(read, *((*inside, freed) if self.storage.hold else (freed, *inside)))

    def restarts(self, stored: Stored, after: _Phases, unit: _Phases, count: int) -> _Phases:
        """A run is one step however long it is, so all restarts are alike."""
        recording, reversal = self.in_turn([self.checkpoint(stored, (_NOTHING, _NOTHING)), unit])
        return recording, self._joined(reversal, self._repeated(self._joined(recording, reversal), count - 1), *after)
