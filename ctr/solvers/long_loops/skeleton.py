"""A long row's schemes, by the exact recurrence over a few places in it.

The row is divided into `phases`. A range within a phase costs what its ladder says. Any other begins with a stretch up
to a later place, or with a *chain* of stretches or steps over a part of its first phase. Or it ends with *restarts*:
its last phase comes in pieces, each after a stretch over all that is before it. The costs are estimates, but every
option surely fits. With a disk, a whole phase can also be reversed in two levels.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, lru_cache, partial
from math import ceil, floor, inf, log2
from typing import Any

import numpy as np

from ctr._base.jit import compiled
from ctr._base.nested import Nested, finish
from ctr.model.scheme import checkpoint
from ctr.model.scheme.parts import Part, Restarts, Written, checkpointed, series
from ctr.solvers.long_loops import ranges
from ctr.solvers.long_loops.cutter import Cutter
from ctr.solvers.long_loops.ladder import estimate
from ctr.solvers.long_loops.leaving import InMemory, Leaving, PhaseReversal
from ctr.solvers.long_loops.phases import Detail, Phase, places_in
from ctr.solvers.routines import MOST_WRITTEN
from ctr.solvers.stretches.graph import NOTHING, Cursor, Graph, NodeCurve, NodeOption, Staircase, falling

WHOLE, STRETCH, CHAIN, RESTARTS, LEAVING = range(5)
SAMPLES = 96
"""A range's cost is estimated for about so many amounts of memory."""
_Pieces = tuple[int, float, int, float]
"""The ladder's table, the steps, the pieces, and how much less memory each has than the last."""


@lru_cache(1024)
def _counts(steps: int, places: int) -> list[int]:
    """List the numbers of pieces that are tried. They include all small numbers, and those of all short pieces."""
    some = np.unique(np.geomspace(1, steps, ceil(log2(steps) * (1 + places / 32)) + 1).round())
    return sorted({*some.astype(int).tolist(), *np.ceil(steps / some[some < 32]).astype(int).tolist()} - {1})


class Skeleton:
    """Ranges go from one place to a later one. An opening range's curve counts the snapshot that is held for it."""

    def __init__(self, graph: Graph, cutter: Cutter, detail: Detail) -> None:
        self.graph, self.cutter, self.detail, self.hold = graph, cutter, detail, cutter.row.storage.hold
        steps = cutter.steps
        self._cost = partial(checkpoint.cost, steps.problem.tree.storage)
        borders, self.places = places_in(steps, detail.places)
        ends = np.searchsorted(self.places, steps.start[borders]).tolist()
        spans = zip(map(range, borders, borders[1:]), ends, ends[1:], strict=False)
        phases = [Phase(cutter, detail, graph, self.places, *span) for span in spans]
        self._phase = [phase for phase in phases for _ in range(phase.first, phase.stop)]

        # All that follows goes by place. The segment is the one before the place.
        places = np.array(self.places)
        loop, before = steps.loop_at(places[:-1]), steps.loop_at(places - 1)
        self._step = cutter.row.loops[loop]
        self._state = [int(each) if each <= graph.high else None for each in steps.state[loop]]
        self._gap, self._gap_cost = [int(each) for each in steps.gap[before]], steps.gap_cost[before].tolist()
        fixed_extra = steps.extra + self._cost(steps.run, steps.checkpoint) * ~steps.may_split
        self._paid, self._extra = (steps.sums_before(each, places).tolist() for each in (steps.weight, fixed_extra))
        self._moves: list[tuple[int, int, int]] = [(STRETCH, place, 0) for place in range(len(places))]
        """An option's tag is the number of its move, which has a kind, the place where it ends, and a number."""
        self._restarts_over = cache(lambda *key: list(self._new_restarts(*key)))
        self._pieces: dict[object, NodeCurve] = {}
        self._ranges: dict[tuple[int, int, bool], NodeCurve] = {}
        self._chains_over = cache(lambda *key: list(self._new_chains(*key)))
        self._leavings: list[Leaving] = []
        self._last_segment: dict[int, NodeCurve | None] = {}
        """By node: what follows the row, if it is only a segment. A last chain need not leave more than it takes."""

        # A step's graph drops again what `through` adds, so all that is used more than once is added now.
        last = len(self.places) - 1
        for stop in range(1, last + 1):
            self.graph.clock.check()
            following: dict[int, NodeCurve] = {}
            for first in range(stop - 1, -1, -1):
                for is_opening in {False, self.hold and self._state[first] is not None}:
                    options = self._options(first, stop, following, is_opening)
                    options += self._on_disk(first, following) if stop == last and not is_opening else []
                    self._ranges[first, stop, is_opening] = self.graph.add(options)
                following[first] = self._ranges[first, stop, False].above(self._gap[first])
                for end in {first + 1, self._phase[first].stop} if stop == last else ():
                    self._chains_over(first, end, False)

    def through(self, after: NodeCurve) -> NodeCurve:
        last = len(self.places) - 1
        following, curve = {last: after}, self._ranges[0, last, False]
        for first in range(last - 1, -1, -1) if after != NOTHING else ():
            options = self._options(first, last, following, False) + self._on_disk(first, following)
            if last == 1 and after.least <= self.graph.high:
                options.append(self._leaving(0, InMemory(self.cutter, self._ranges[0, 1, False].least), after))
            curve = self.graph.add(options)
            following[first] = curve.above(self._gap[first])
            self._last_segment[curve.node] = None if after.node else after
        return curve

    def _on_disk(self, first: int, following: dict[int, NodeCurve]) -> list[NodeOption]:
        phase = self._phase[first]
        if first != phase.first or not phase.on_disk:
            return []
        return [self._leaving(first, phase.on_disk, following.get(phase.stop, NOTHING))]

    def _leaving(self, first: int, reversal: PhaseReversal, after: NodeCurve) -> NodeOption:
        phase, tag = self._phase[first], self._tag(LEAVING, self._phase[first].stop, len(self._leavings))
        self._leavings.append(Leaving(self.graph, reversal, phase.ladder, after))
        return tag, int(self._extra[phase.stop] - self._extra[first]), NOTHING, self._leavings[-1].curve

    def _tag(self, move: int, place: int, number: int = 0) -> int:
        self._moves.append((move, place, number))
        return len(self._moves) - 1

    def _options(self, first: int, stop: int, following: dict[int, NodeCurve], is_opening: bool) -> list[NodeOption]:
        """`following` has the curve of what comes after each later place, and after `stop` only at the top level."""
        phase, state, places, paid = self._phase[first], self._state[first], self.places, self._paid
        if stop <= phase.stop and stop not in following:
            return [(self._tag(WHOLE, stop), 0, NOTHING, self._in_pieces(first, stop, 1, is_opening))]
        options: list[Any] = []
        for end, after in following.items():
            cost = paid[end] - paid[first] - self._gap_cost[end]
            if places[end] - places[first] > 1 and state is not None:
                options.append((end, self._cost(cost, state), self._ranges[first, end, self.hold], after.above(state)))
            elif places[end] - places[first] == 1 and self._step[first]["may_split"] and self._step[first]["may_join"]:
                size = state or 0 if is_opening else int(self._step[first]["checkpoint"])
                inside = self._ranges[first, end, False].above(size * self.hold)
                options.append((end, self._cost(cost, size), inside, after.above(size)))
        for end in {first + 1, phase.stop} & following.keys():
            for *chain, kept in self._chains_over(first, end, is_opening):
                options.append((*chain, following[end].above(kept)))

        start = max(self._phase[stop - 1].first, first + 1)
        start += places[start] - places[first] == 1
        if state is not None and stop not in following and start < stop:
            inside, before = self._ranges[first, start, self.hold], self._cost(paid[start] - paid[first], state / 2)
            for tag, count, within, pieces in self._restarts_over(start, stop):
                if count * before + within < self.detail.ceiling:
                    options.append((tag, count * before + within, inside, pieces.above(state)))
        return options

    def _new_restarts(self, first: int, stop: int) -> Iterator[tuple[int, int, float, NodeCurve]]:
        """Yield each option's tag, its number of pieces, what the stretches over those cost, and their curve."""
        phase, steps = self._phase[first], self.places[stop] - self.places[first]
        gap = max(self._gap[first], int(self.cutter.steps.gap[phase.loops.start : phase.loops.stop].max()))
        for count in _counts(steps, self.detail.places) if len(phase.loops) == 1 else [steps] * (steps <= MOST_WRITTEN):
            if (within := (count - 1) * (self._paid[stop] - self._paid[first]) / 2) < self.detail.ceiling:
                yield self._tag(RESTARTS, first, count), count, within, self._in_pieces(first, stop, count).above(gap)

    def _new_chains(self, first: int, stop: int, is_opening: bool) -> Iterator[tuple[int, float, NodeCurve, int]]:
        """Yield each chain's tag, fixed cost and curve, and what it leaves on the stack."""
        phase, row, start, end = self._phase[first], self.cutter.row, self.places[first], self.places[stop]
        steps, paid, block = end - start, self._paid[stop] - self._paid[first], phase.typical
        held, fixed_extra = self._state[first] or 0 if is_opening else 0, self._extra[stop] - self._extra[first]

        def chain(cost: float, curve: NodeCurve, kept: float) -> tuple[int, float, NodeCurve, int]:
            need = compiled(ranges.need_keeping)
            least = need(row.loops, self.hold, start, end, float(kept), is_opening) if steps > 1 else 0
            return self._tag(CHAIN, stop, int(kept)), cost, curve._replace(least=max(curve.least, least)), int(kept)

        reach, kept = compiled(ranges.chain)(row.loops, ranges.CHEAPEST, start, end)
        yield chain(fixed_extra, NodeCurve(0, 0, held + reach), held + kept - self._gap[stop])
        is_fixed = not self._step[first]["may_split"]
        for kept, reach, runs in phase.ways:
            if runs > 0:
                before = held + (steps - 1) * (kept + block.gap)
                cost = fixed_extra + max(0.0, runs - is_fixed) * paid
                yield chain(cost, NodeCurve(0, 0, before + reach), before + kept)
        for count in _counts(steps, self.detail.places) if self._state[first] is not None else ():
            before = (count - 1) * (block.state + block.gap)
            if 2 * count <= steps and before < self.graph.high:
                pieces = self._in_pieces(first, stop, count, self.hold, block.state + block.gap)
                yield chain(paid + count * self._cost(-self._gap_cost[stop], block.state), pieces, before + block.state)

    def _in_pieces(self, first: int, stop: int, count: int, is_opening: bool = False, stride: float = 0) -> NodeCurve:
        """Give the curve of a range within one phase, as so many pieces that each have `stride` less than the last."""
        phase, row, start, end = self._phase[first], self.cutter.row, self.places[first], self.places[stop]
        key = phase.first, end - start, count, is_opening, stride
        if key not in self._pieces:
            longest = start + ceil((end - start) / count) if len(phase.loops) == 1 else end
            held, below = (self._state[first] or 0) * is_opening, (count - 1) * stride
            plain = compiled(ranges.chain)(row.loops, ranges.CHEAPEST, start, longest)[0] + held + below
            least = min(plain, compiled(ranges.need)(row.loops, self.hold, start, longest, is_opening) + below)
            if count == end - start:
                least = row.loops["least"][phase.loops.start : phase.loops.stop].max()
            pieces = int(is_opening), float(end - start), count, float(stride)
            provide = partial(self._estimate, first, stop, pieces, least, plain)
            self._pieces[key] = self.graph.add_given(least, [NOTHING], provide)
        return self._pieces[key]

    def _estimate(
        self, first: int, stop: int, pieces: _Pieces, least: float, plain: float, low: int, high: int
    ) -> Staircase:
        """The samples lie whole snapshots below the highest memory, or just above the least."""
        phase, low, top = self._phase[first], max(low, int(least)), int(min(high, plain - 1))
        frees, costs = np.zeros(0), np.zeros(0)
        if low <= top:
            ladder = phase.ladder
            unit = ladder.snapshot if 0 < ladder.snapshot < inf else 1
            stride = max(1, unit * 2.0 ** ceil(log2(max(1, high - low) / (unit * SAMPLES))))
            even = high - np.floor(stride * np.arange(floor((high - top) / stride), (high - low) / stride))
            near = np.round((top - low + 1.0) ** (np.arange(0, SAMPLES, 2) / SAMPLES)) + low - 1
            frees = np.unique(np.concatenate([even, near, ladder.least + unit * np.arange(8)]).clip(low, top))
            compiled(estimate)(ladder, *pieces, frees, 0 * frees, costs := np.empty(len(frees)))
            run_cost = (self._paid[stop] - self._paid[first]) / (self.places[stop] - self.places[first])
            costs = costs.clip(0) * run_cost + 1
        if plain <= high:
            frees, costs = np.append(frees, max(low, plain)), np.append(costs, 0)
        return falling(frees, np.floor(costs) + self._extra[stop] - self._extra[first])

    def read(self, cursor: Cursor, spilled: list[int], is_greedy: bool) -> tuple[Part, Cursor]:
        if is_greedy and len(self.places) == 2 and cursor[0] == self._ranges[0, 1, False].node:
            return self.cutter.greedily(cursor[1]), (0, 0)
        return finish(self._range(0, len(self.places) - 1, cursor, False, spilled, is_greedy))

    def _range(
        self, first: int, stop: int, cursor: Cursor, is_opening: bool, spilled: list[int], is_greedy: bool
    ) -> Nested[tuple[Part, Cursor]]:
        parts, places, read = [], self.places, self.cutter.read
        while first < stop:
            (node, free), (tag, inside, cursor) = cursor, self.graph.decide(*cursor)
            move, end, number = self._moves[tag]
            if move == CHAIN and end == stop and (after := self._last_segment.get(node)) and after.least:
                number, cursor = free - int(after.least), after.at(int(after.least))
            if is_greedy and move in (STRETCH, CHAIN) and (spare := self._spare(first, end, cursor)):
                kept = number if move == CHAIN else self._state[first] or 0
                move, number, cursor = CHAIN, kept + spare, (cursor[0], cursor[1] - spare)
            if move == LEAVING:
                part, cursor = self._leavings[number].read(free, spilled)
                parts.append(part)
            elif move in (WHOLE, CHAIN):
                room = free - number if move == CHAIN else 0
                parts.append(read(self._phase[first].ladder, [places[first], places[end]], free, room, is_opening))
                cursor = (0, 0) if move == WHOLE else cursor
            else:
                is_held = self.hold and places[end] - places[first] > 1
                within, _ = yield self._range(first, end, inside, is_held, spilled, is_greedy)
                part = checkpointed(within) if move == STRETCH else self._restarts(within, end, stop, number, cursor[1])
                parts.append(part)
            first, is_opening = stop if move == RESTARTS else end, False
        return series(parts), cursor

    def _spare(self, first: int, stop: int, after: Cursor) -> int:
        """Give the memory that what follows a range within one phase can do without, if that would tape a step."""
        pieces = self.graph.pieces(NodeCurve(after[0], 0, 0))
        pieces = pieces[pieces["free"] <= after[1]]
        spare = int(after[1] - pieces["free"][-1]) if after[0] and len(pieces) and not pieces["slope"][-1] else 0
        return spare if stop <= self._phase[first].stop and spare >= self._step[first]["kept"] else 0

    def _restarts(self, before: Part, first: int, stop: int, count: int, free: int) -> Part:
        phase, start, steps = self._phase[first], self.places[first], self.places[stop] - self.places[first]
        if len(phase.loops) > 1:
            each: Any = self.cutter.read(phase.ladder, range(start, start + steps + 1), free)
            stretches = np.column_stack([np.zeros(steps, int), np.arange(1, steps + 1)])
            return Written((before, *each.palette), np.append(0, each.way + 1), stretches)
        length, longer = divmod(steps, count)
        for its_length, its_count in (length, count - longer), (length + 1, longer):
            if its_count:
                before = Restarts(before, self.cutter.read(phase.ladder, [start, start + its_length], free), its_count)
        return before
