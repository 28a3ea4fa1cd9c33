"""A whole phase as one node, with all that follows it. The phase leaves the room that makes both the cheapest."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from typing import Any, Protocol

import numpy as np

from ctr._base.jit import compiled
from ctr.model.scheme.parts import Part
from ctr.solvers.long_loops.cutter import Cutter
from ctr.solvers.long_loops.ladder import Ladder, estimate
from ctr.solvers.long_loops.ranges import need_keeping
from ctr.solvers.stretches.graph import NOTHING, Cursor, Graph, NodeCurve, Staircase, falling, some_of


class PhaseReversal(Protocol):
    least: float
    samples: tuple[int, int]
    """The cost is estimated for so many amounts of memory, and for so many that are left to what follows."""

    def costs(self, ladder: Ladder, frees: Any, rooms: Any) -> Any: ...

    def read(self, ladder: Ladder, free: int, room: int, spilled: list[int]) -> Part: ...


@dataclass
class InMemory:
    """That of a row that is one phase."""

    cutter: Cutter
    least: float
    samples: tuple[int, int] = 96, 8

    def costs(self, ladder: Ladder, frees: Any, rooms: Any) -> Any:
        steps, row, count = self.cutter.steps, self.cutter.row, int(self.cutter.steps.start[-1])
        # Only whole snapshots count, since the ladder would take a part of one for a part of its stretch.
        kept = frees - rooms
        usable = kept // ladder.snapshot * ladder.snapshot if 0 < ladder.snapshot < inf else kept
        compiled(estimate)(ladder, 0, float(count), 1, 0.0, frees, frees - usable, runs := np.empty(len(frees)))
        needs = [compiled(need_keeping)(row.loops, row.storage.hold, 0, count, most, False) for most in kept]
        return np.where(needs <= frees, runs.clip(0) * (steps.weight @ steps.times) / count, inf)

    def read(self, ladder: Ladder, free: int, room: int, spilled: list[int]) -> Part:
        return self.cutter.read(ladder, [0, self.cutter.steps.start[-1]], free, room)


class Leaving:
    def __init__(self, graph: Graph, reversal: PhaseReversal, ladder: Ladder, after: NodeCurve) -> None:
        self.graph, self.reversal, self.ladder, self.after = graph, reversal, ladder, after
        self.curve = graph.add_given(max(reversal.least, after.least), [after], self._estimate)

    def _estimate(self, low: int, high: int) -> Staircase:
        if high < self.curve.least:
            return np.zeros(0), np.zeros(0)
        frees = np.unique(np.linspace(max(low, self.curve.least), high, self.reversal.samples[0]).round())
        return falling(frees, self._best(frees)[0])

    def _best(self, frees: Any) -> tuple[Any, Any]:
        """Give the cost and the room for each amount of memory. A phase that ends on the disk can leave it all."""
        starts = self.graph.pieces(self.after)["free"].clip(self.after != NOTHING)
        tried = np.unique(some_of(starts, self.reversal.samples[1]))
        rooms = np.minimum.outer(np.append(tried, inf), frees)
        own = self.reversal.costs(self.ladder, np.tile(frees, len(rooms)), rooms.ravel())
        costs = (np.floor(own) + 1 + self.graph.sample(self.after, rooms.ravel())).reshape(rooms.shape)
        return costs.min(axis=0), rooms[costs.argmin(axis=0), np.arange(len(frees))]

    def read(self, free: int, spilled: list[int]) -> tuple[Part, Cursor]:
        room = int(self._best(np.array([free], float))[1][0])
        return self.reversal.read(self.ladder, free, room, spilled), self.after.at(room)
