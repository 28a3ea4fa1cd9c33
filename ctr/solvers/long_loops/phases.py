"""Dividing a long row into phases of like steps, with a few places in each at which a scheme may be cut."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import ceil, inf
from typing import NamedTuple

import numpy as np

from ctr._base.jit import compiled
from ctr.solvers.long_loops import ranges
from ctr.solvers.long_loops.cutter import Cutter
from ctr.solvers.long_loops.grid import Block
from ctr.solvers.long_loops.ladder import Ladder, ladder_of
from ctr.solvers.long_loops.steps import Steps
from ctr.solvers.long_loops.tables import ITEM
from ctr.solvers.long_loops.two_level import TwoLevel
from ctr.solvers.stretches.graph import Graph, falling, some_of

UNEVEN_CELLS = 512
"""One of many phases of unequal steps needs no more, since its typical step is only an average."""
CHAINED_WAYS = 8
"""A chain of steps tries so many of the ways that keep the least for their cost, and of those that reach the least."""


class Detail(NamedTuple):
    places: int
    cells: int
    """That is for a ladder of the whole row. One for a part of it has fewer."""
    rungs: int
    ceiling: float
    """Options that cost more are left out."""
    disk: float
    """The room that the row may take there."""


def places_in(steps: Steps, count: int) -> tuple[list[int], list[int]]:
    """Give the loops at which phases begin, and the places. Those lie closer together near the ends of a loop."""
    weight = steps.times * (steps.weight / (steps.weight @ steps.times or 1) + 1 / steps.start[-1])
    before, borders = np.append(0, np.cumsum(weight / weight.sum())), np.arange(len(steps) + 1)
    if count == 1:
        return [0, len(steps)], [0, int(steps.start[-1])]
    if len(steps) > count:
        even = np.searchsorted(before, np.linspace(0, 1, count + 1)).clip(0, len(steps))
        long = np.flatnonzero(np.diff(before) > 1 / count)
        with_state = np.append(np.flatnonzero(steps.state < inf), len(steps))
        even = with_state[np.searchsorted(with_state, even)] if len(with_state) > count else even
        borders = np.unique([0, 1, *even, *long, *(long + 1), len(steps) - 1, len(steps)])
    places = set(steps.start[borders].tolist())
    spare = max(0, count + 1 - len(borders))
    for loop in borders[:-1][(np.diff(borders) == 1) & (steps.times[borders[:-1]] > 1)]:
        first, stop = steps.start[loop : loop + 2].tolist()
        third = ceil(spare * (before[loop + 1] - before[loop] + 1 / len(borders)) / 6)
        near = np.geomspace(1, (stop - first) / 2, third).round().astype(np.int64) if third else np.ones(1, np.int64)
        even = np.linspace(first, stop, third + 2, dtype=np.int64)
        places.update(np.concatenate([first + near, stop - near, even]).tolist())
    return borders.tolist(), sorted(places)


@dataclass
class Phase:
    """One loop, or neighbouring steps that are taken as alike."""

    cutter: Cutter
    detail: Detail
    graph: Graph
    places: list[int]
    loops: range
    first: int
    stop: int
    """These are numbers of places."""

    @cached_property
    def typical(self) -> Block:
        return self.cutter.typical(self.loops.start, self.loops.stop)

    @cached_property
    def ladder(self) -> Ladder:
        block = self.typical
        row, cells, rungs = self.cutter.row, self.detail.cells, self.detail.rungs
        length = np.ptp(row.loops["length_before"][[self.loops.start, self.loops.stop]]) / block.steps
        length = row.loops["length"][self.loops.start] if len(self.loops) == 1 else length
        peak = compiled(ranges.chain)(row.loops, ranges.CHEAPEST, self.places[self.first], self.places[self.stop])[0]
        top = int(max(block.least, min(self.graph.high, peak + (block.state if block.state < inf else 0))))
        cells = max(min(cells, 1024), int(cells * block.steps / self.places[-1]))
        if 1 < len(self.loops) < len(self.cutter.steps):
            cells = min(cells, UNEVEN_CELLS)
        disk, is_periodic = self.on_disk, self.detail.disk == inf
        aim = (lambda ladder: disk.cost(ladder, top, 0)[1]) if disk else None
        return ladder_of(block, float(length), top, cells, rungs, row.storage, self.graph.clock, aim, is_periodic)

    @cached_property
    def on_disk(self) -> TwoLevel | None:
        share = (self.places[self.stop] - self.places[self.first]) / self.places[-1]
        return TwoLevel(self.cutter, self.loops, self.detail.disk * share) if self.detail.disk else None

    @cached_property
    def ways(self) -> list[tuple[int, int, float]]:
        """List what some ways of the typical step keep, reach, and cost in runs."""
        items = self.typical.options[self.typical.options["role"] == ITEM]
        items = items[items["reach"] <= self.graph.high]
        chosen, most = set(), CHAINED_WAYS * (4 if self.typical.steps == 1 else 1)
        for reruns, by in (0, ("kept", "reach")), (0, ("reach", "kept")), (1, ("reach", "kept")):
            some = np.sort(items[items["reruns"] == reruns], order=[by[0], "extra", by[1]])
            some = some_of(falling(some, some["extra"])[0], most)
            chosen |= {(int(each["kept"]), int(each["reach"]), float(each["extra"] + reruns)) for each in some}
        return sorted(chosen)
