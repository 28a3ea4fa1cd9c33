"""What a split step of a long loop costs, by the stack that it may leave and the memory free after it."""

from __future__ import annotations

from math import inf

import numpy as np

from ctr._base.nested import finish
from ctr.model.parts import Part
from ctr.model.routines import Routine
from ctr.solvers.stretch_dp.graph import Curve
from ctr.solvers.stretch_dp.reading import Reader, cursor_at


class StepCosts:
    """costs[band, column] is the least extra cost of a step that leaves kept[column], with free[band] after it.

    More of either never costs more. So a bound may read it from above and a scheme from below.
    """

    def __init__(self, reader: Reader, step: Routine, high: int, pieces: int, detail: int) -> None:
        """The reader's graph is this table's own, and reaches to twice `high`."""
        self._reader, self._step, self._pieces = reader, step, pieces
        self._parts: dict[tuple[int, int], Part] = {}
        tape, peak = reader.recurrence.all_split[step].memory
        self.is_exact = not step.loops or max(tape, peak) <= detail
        self._most = most = min(tape, high)
        if step.fixed == "joint" or not step.loops:
            self.free, self.kept = (
                np.zeros(1, np.int64),
                np.array([tape] * (step.fixed != "joint" and tape <= high), int),
            )
            self.costs = np.zeros((1, len(self.kept)))
            return
        graph = reader.graph
        graph.evaluate(pieces, None, 0, graph.high)
        with graph.for_a_moment():
            least = self._onto(high).least - high
        self.free = np.unique([*_spread(0, min(peak, high), detail), high])
        self.kept = np.unique([*_spread(int(least), most - 1, detail), most]) if least <= most else np.zeros(0, int)
        self.costs = np.empty((len(self.free), len(self.kept)))
        for band, free in enumerate(self.free.tolist()):
            with graph.for_a_moment() as first:
                self.costs[band] = graph.sample(self._evaluated(free, first), free + self.kept)

    def part(self, band: int, column: int) -> Part:
        if not self._step.loops:
            return self._reader.recurrence.all_split[self._step].part
        if (band, column) not in self._parts:
            free = int(self.free[band])
            with self._reader.graph.for_a_moment() as first, self._reader.forgetting():
                cursor = cursor_at(self._evaluated(free, first), free + int(self.kept[column]))
                self._parts[band, column], _ = finish(self._reader.split(self._step, cursor))
        return self._parts[band, column]

    def useful_columns(self) -> list[int]:
        """Those that are cheaper in some band than the one before."""
        before = np.hstack([np.full((len(self.free), 1), inf), self.costs])[:, :-1]
        return np.flatnonzero((self.costs < before).any(axis=0)).tolist()

    def _onto(self, free: int) -> Curve:
        return finish(self._reader.recurrence.through(self._step, Curve(0, 0, free)))

    def _evaluated(self, free: int, first: int) -> Curve:
        curve = self._onto(free)
        self._reader.graph.evaluate(self._pieces, curve, free, free + self._most, first=first)
        return curve


def _spread(low: int, high: int, count: int) -> list[int]:
    return [low + (high - low) * part // count for part in range(count + 1)] if low <= high else []
