"""The choices of a tree with stretches, written down as a graph of curves.

A row of calls is walked backwards, as in `dp`. Each call has a node: the least cost of it and all that follows. Its
options are split, joint, and a stretch up to any later call j. That costs one more run, plus the curve of the same walk
from j back to here with nothing after it, plus the curve of what follows j, beneath the snapshot.

With a disk, each checkpoint has an option for each place, and each segment has a node with two. The walk inside a
stretch is then done once for each place in which its first checkpoint can find the snapshot.
"""

from __future__ import annotations

from functools import cache, partial
from math import ceil, inf
from typing import Protocol

from ctr._base.clock import Clock
from ctr._base.nested import Nested, finish
from ctr.model.problem import Problem
from ctr.model.scheme import checkpoint
from ctr.model.scheme.parts import Part
from ctr.model.storage import MEMORY, NOWHERE, Storage
from ctr.solvers.routines import Routine, Segment
from ctr.solvers.stretches.graph import NOTHING, Graph, NodeCurve, NodeOption
from ctr.solvers.stretches.rows import EVERY_CHOICE, Breadth, Siblings, open_storage

SPLIT, SPILLED = range(2)
"""The tags of a call or a segment that stays in memory, and of a segment on the disk. A checkpoint's is twice the
number of its calls, plus its place."""
ALL_SPLIT = -2
"""The call is split, and so is all inside it. No nodes follow for its callees."""


class LongRow(Protocol):
    """A row that has too many stretches to write them all down."""

    def through(self, after: NodeCurve) -> NodeCurve:
        """Add its nodes to the graph, with `after` following."""


def _places(storage: Storage, size: int, found: int) -> list[tuple[int, int, int, int]]:
    """List where a checkpoint can lie, with its cost beyond the run, and its memory during and after its calls."""
    places, room = ((MEMORY,), 0) if checkpoint.is_served(storage, found) else (storage.places, size)
    held = checkpoint.beneath(storage, room)
    return [(at, checkpoint.cost(storage, 0, size, at, found), held, checkpoint.kept(room, at)) for at in places]


class Recurrence:
    def __init__(self, problem: Problem, high: int, clock: Clock, breadth: Breadth = EVERY_CHOICE) -> None:
        self.problem, self.graph, self.breadth = problem, Graph(high, clock), breadth
        self.storage = storage = open_storage(problem.tree)
        self._found = {place: checkpoint.found_after(storage, place) for place in storage.places}
        self._places = cache(partial(_places, storage))
        self.long_rows: dict[Routine, LongRow] = {}
        self.rows: dict[Routine, Siblings] = {}
        self.own: dict[Routine, NodeCurve] = {}
        """The curve of recording and reversing each routine."""
        self._insides: dict[Routine, dict[int, dict[tuple[int, int], NodeCurve]]] = {}
        """The same for each stretch of a routine, by where it finds a snapshot and by `Siblings.key`."""
        self.parts: dict[object, Part] = {}
        """All schemes that are read from the graph share their equal parts, so that a replay meets each once."""

    def add(self, routines: list[Routine]) -> Recurrence:
        """Callees come before their callers, and the long rows must be known."""
        for routine in routines:
            if not routine.long_row:
                self.rows[routine] = Siblings(routine, self.breadth.fan)
                self._insides[routine] = {found: {} for found in (NOWHERE, *self._found.values())}
                finish(self._add_insides(routine))
                self.own[routine] = finish(self.through(routine, NOTHING))
        self.root = routines[-1]
        self.curve = self.own[self.root]
        return self

    def lower_bound(self, bound: int, pieces: int, ceiling: float = inf, first: int = 1) -> float:
        """Evaluate the nodes from `first` on. The result is infinite if nothing fits for less than the ceiling."""
        self.graph.evaluate(pieces, self.curve, bound, bound, ceiling, first)
        value = self.graph.value(self.curve, bound)
        return value if value == inf else max(0, ceil(value - self.graph.error(value)))

    def through(self, routine: Routine, after: NodeCurve) -> Nested[NodeCurve]:
        """Give the curve of the routine, split, and then of what follows it."""
        row = self.rows[routine]
        curve, following = self._behind(after, row.segments[-1]), {}
        for place in range(len(row.steps) - 1, -1, -1):
            self.graph.clock.check()
            following[place] = curve
            if long_row := self.long_rows.get(row.steps[place]):
                curve = long_row.through(curve)
            else:
                curve = self.graph.add((yield self._options(routine, place, following, len(row.steps))))
            curve = self._behind(curve, row.segments[place])
        return curve

    def may_spill(self, segment: Segment) -> bool:
        """Say whether the segment has a node."""
        return self.storage.has_disk and segment.tape > 0

    def _behind(self, curve: NodeCurve, segment: Segment) -> NodeCurve:
        if not self.may_spill(segment):
            return curve.behind(segment)
        passing = NOTHING.behind(segment)._replace(shift=0)
        spilled = SPILLED, checkpoint.spilling(self.storage, segment.tape), passing, curve
        return self.graph.add([(SPLIT, 0, NOTHING, curve.behind(segment)), spilled])

    def _add_insides(self, routine: Routine) -> Nested[None]:
        row, ((_, walks), *openings) = self.rows[routine], self._insides[routine].items()
        behind = cache(self._behind) if self.storage.has_disk else NodeCurve.behind
        for last, earliest in row.earliest.items():
            self.graph.clock.check()
            following = {last: NOTHING}
            for place in range(last, earliest - 1, -1):
                key = row.key(place, last)
                if key not in walks:
                    for found, insides in openings if place < last and row.steps[place].state is not None else ():
                        insides[key] = self.graph.add((yield self._options(routine, place, following, last - 1, found)))
                    # A stretch at the very end saves nothing, unless its snapshot serves for a larger checkpoint.
                    walks[key] = self.graph.add((yield self._options(routine, place, following, last - (not openings))))
                following[place - 1] = behind(walks[key], row.segments[place])

    def _options(
        self, routine: Routine, first: int, following: dict[int, NodeCurve], limit: int, found: int = NOWHERE
    ) -> Nested[list[NodeOption]]:
        """Stretches end at `limit` at the latest."""
        row, storage, after = self.rows[routine], self.storage, following[first]
        step, options = row.steps[first], list[NodeOption]()
        if step.fixed == "joint":
            pass
        elif after == NOTHING:
            options.append((SPLIT, 0, NOTHING, self.own[step]))
        elif self.breadth.is_shallow if step.loops else not storage.has_disk:
            kept, reach, extra = (int(column[step.call]) for column in self.problem.split)
            options.append((ALL_SPLIT, extra, NodeCurve(0, 0, reach), after.above(kept)))
        else:
            options.append((SPLIT, 0, NOTHING, (yield self.through(step, after))))
        if step.fixed != "split":
            for place, cost, held, kept in self._places(step.checkpoint, found):
                options.append((2 + place, step.run + cost, self.own[step].above(held), after.above(kept)))
        lasts = row.lasts(first, limit)
        for place, cost, held, kept in self._places(step.state or 0, found) if lasts else ():
            insides = self._insides[routine][self._found[place]]
            for last in lasts:
                if inside := insides.get(row.key(first, last)):
                    tag, inside = 2 * (last - first + 1) + place, inside.above(held) if held else inside
                    options.append((tag, row.run(first, last) + cost, inside, following[last].above(kept)))
        return options
