"""From the graph to a scheme: go forwards with the memory that is really free, and take the best option at each call.

Only costs are ever relaxed, so some option always fits.
"""

from __future__ import annotations

from typing import Protocol, cast

from ctr._base.nested import Nested, finish
from ctr.model.scheme.parts import SPLIT_CALL, Call, Checkpoint, Part, series
from ctr.solvers.routines import Routine, Segment
from ctr.solvers.stretches.graph import Cursor, NodeCurve
from ctr.solvers.stretches.recurrence import ALL_SPLIT, SPILLED, SPLIT, Recurrence


class ReadableRow(Protocol):
    """A long row in a graph of schemes. One in a graph of bounds has none."""

    def read(self, cursor: Cursor, spilled: list[int], is_greedy: bool) -> tuple[Part, Cursor]:
        """Give its scheme and the cursor after it. List the steps before which a segment goes to the disk.

        A greedy one tapes as many steps as really fit, where the graph's estimates would leave memory unused.
        """


def read_scheme(recurrence: Recurrence, curve: NodeCurve, free: int, is_greedy: bool = False) -> Part:
    """The curve is one through the root. It must have been evaluated, and be finite at `free`."""
    return finish(_Reader(recurrence, is_greedy).split(recurrence.root, curve.at(free)))[0]


class _Reader:
    def __init__(self, recurrence: Recurrence, is_greedy: bool) -> None:
        self.recurrence, self.graph, self.is_greedy = recurrence, recurrence.graph, is_greedy
        self._read: dict[object, tuple[Part, list[int]]] = {}

    def split(self, routine: Routine, cursor: Cursor) -> Nested[tuple[Part, Cursor]]:
        """Also give the cursor after the call."""
        row, spilled, inside = self.recurrence.rows[routine], list[int](), None
        cursor = self._segment(row.segments[0], cursor, 0, spilled)
        if routine.loops:
            inside, cursor = yield self._calls(routine, 0, len(row.steps), cursor, spilled)
            cursor = self._segment(row.segments[-1], cursor, inside.length, spilled)
        segments = frozenset(self.recurrence.problem.tree.segment_before(routine.call, each) for each in spilled)
        part = self._once((Call, inside, segments), Call(inside=inside, spilled=segments))
        return part if inside or segments else SPLIT_CALL, cursor

    def _segment(self, segment: Segment, cursor: Cursor, calls_before: int, spilled: list[int]) -> Cursor:
        if self.recurrence.may_spill(segment):
            tag, _, cursor = self.graph.decide(*cursor)
            spilled += [calls_before] * (tag == SPILLED)
        return cursor

    def _calls(
        self, routine: Routine, first: int, stop: int, cursor: Cursor, spilled: list[int]
    ) -> Nested[tuple[Part, Cursor]]:
        """List each segment among them that goes to the disk, by the number of these calls that come before it."""
        row, parts, done = self.recurrence.rows[routine], list[Part](), 0
        while first < stop:
            self.graph.clock.check()
            if parts:
                cursor = self._segment(row.segments[first], cursor, done, spilled)
            step, calls, within = row.steps[first], 1, list[int]()
            if long_row := self.recurrence.long_rows.get(step):
                part, cursor = cast(ReadableRow, long_row).read(cursor, within, self.is_greedy)
            else:
                tag, inside, cursor = self.graph.decide(*cursor)
                if tag == ALL_SPLIT:
                    part = SPLIT_CALL
                elif tag == SPLIT:
                    part, cursor = yield self.split(step, cursor)
                else:
                    calls, place = divmod(tag, 2)
                    part, within = yield self._behind_checkpoint(routine, first, calls, inside)
                    part = part if isinstance(part, Checkpoint) else self._once((part, place), Checkpoint(part, place))
            parts.append(part)
            spilled += [done + each for each in within]
            first, done = first + calls, done + part.length
        return self._once(tuple(parts), series(parts)), cursor

    def _behind_checkpoint(
        self, routine: Routine, first: int, calls: int, cursor: Cursor
    ) -> Nested[tuple[Part, list[int]]]:
        row, spilled = self.recurrence.rows[routine], list[int]()
        key = (row.steps[first], cursor) if calls == 1 else (routine, row.key(first, first + calls - 1), cursor)
        if key not in self._read:
            several = self._calls(routine, first, first + calls, cursor, spilled)
            read = self.split(row.steps[first], cursor) if calls == 1 else several
            self._read[key] = (yield read)[0], spilled
        return self._read[key]

    def _once(self, key: object, part: Part) -> Part:
        """Equal parts must be the same object, so that `series` can count them."""
        return self.recurrence.parts.setdefault(key, part)
