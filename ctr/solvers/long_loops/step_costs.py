"""What the calls inside a step cost, by the stack that the step may leave and the memory that is free after it."""

from __future__ import annotations

from functools import cached_property
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr._base.nested import finish
from ctr.model.least.spilled import all_on_disk
from ctr.model.replay.machine import measure
from ctr.model.scheme.flat import as_parts
from ctr.model.scheme.parts import Part
from ctr.solvers.stretches.graph import NodeCurve
from ctr.solvers.stretches.reading import read_scheme
from ctr.solvers.stretches.recurrence import Recurrence

HULL_PIECES = 2048
"""The hull takes one curve of the many, and in plenty of memory it alone decides the bound."""


class StepCosts:
    """costs[band, column] is the least extra cost of a step that leaves kept[column], with free[band] after it.

    More of either never costs more. So a bound may read it from above, and a scheme from below.
    """

    def __init__(self, recurrence: Recurrence, pieces: int, detail: int) -> None:
        """The step is the root of this graph, which reaches to twice the memory in question."""
        self._recurrence, self._pieces, graph = recurrence, min(pieces, 4 * detail), recurrence.graph
        self._parts: dict[int, Part] = {}
        self.tape, peak, self._fixed_extra = (int(column[0]) for column in recurrence.problem.split)
        self.run, high = recurrence.root.run, graph.high // 2
        self._most = most = min(self.tape, high)
        graph.evaluate(pieces, None, 0, graph.high)
        starts = graph.pieces(recurrence.curve)["free"]
        spread = _spread(int(starts[0]), min(peak, high), 4 * detail) if len(starts) else []
        self.peaks = np.unique([*starts[starts <= high], *spread]).astype(int)
        self.own = graph.sample(recurrence.curve, self.peaks)
        """The least extra cost within each of the `peaks`, whatever the step leaves."""
        self.own_below = graph.sample(recurrence.curve, np.append(self.peaks[1:] - 1, high)[: len(self.peaks)])
        """The same just below the next peak."""

        with graph.for_a_moment() as first:
            roomy = graph.pieces(self._evaluated(high, first, HULL_PIECES))
        self.hull = _convex_hull(roomy, high, most)
        """The stack and the cost of each way that is best at some price of memory, where there is room enough."""
        self.free = np.unique([*_spread(0, min(peak, high), detail), high])
        # Columns on both sides of a step in the curve lose nothing there, be they read from above or from below.
        steps = [kept for kept, _ in self.hull] if len(roomy) > detail else (roomy["free"] - high).astype(int).tolist()
        steps = [kept for kept in steps[:: len(steps) // detail + 1] if kept <= most]
        columns = [*_spread(steps[0], most - 1, detail), *steps, most] if steps else []
        self.kept = np.unique(np.array([*columns, *(kept - 1 for kept in steps[1:])], int))
        costs = np.full((len(self.free) + 1, len(self.kept) + 1), inf)
        for band, free in enumerate(self.free.tolist()):
            with graph.for_a_moment() as first:
                costs[band + 1, 1:] = graph.sample(self._evaluated(free, first, self._pieces), free + self.kept)
        self.bands, self.columns = np.nonzero(costs[1:, 1:] < np.minimum(costs[:-1, 1:], costs[1:, :-1]))
        """The entries that are cheaper than those with less of either."""
        self.costs = costs[1:, 1:][self.bands, self.columns]

    def ways(self) -> NDArray[np.float64]:
        """List what each of the schemes keeps at most, reaches at most, and costs more than all split."""
        kept, falls = self.kept[self.columns], self.own < np.append(inf, self.own[:-1])
        tabled = np.column_stack([kept, kept + self.free[self.bands], self.costs])
        self._alone = self.peaks[falls]
        alone = np.column_stack([self._alone.clip(max=self.tape), self._alone, self.own[falls]])
        return (np.vstack([tabled, alone]) - [0, 0, float(self._fixed_extra)]).clip(0)

    @cached_property
    def spilled(self) -> tuple[Part, float]:
        """The step with all on the disk, and what that costs more than all split."""
        tree = self._recurrence.problem.tree
        return as_parts(tree, all_on_disk(tree)), max(0, measure(tree, all_on_disk(tree))[1] - self._fixed_extra)

    def part(self, way: int) -> Part:
        recurrence = self._recurrence
        if way not in self._parts and way >= len(self.costs):
            self._parts[way] = read_scheme(recurrence, recurrence.curve, int(self._alone[way - len(self.costs)]))
        elif way not in self._parts:
            free, kept = int(self.free[self.bands[way]]), int(self.kept[self.columns[way]])
            with recurrence.graph.for_a_moment() as first:
                self._parts[way] = read_scheme(recurrence, self._evaluated(free, first, self._pieces), free + kept)
        return self._parts[way]

    def _evaluated(self, free: int, first: int, pieces: int) -> NodeCurve:
        curve = finish(self._recurrence.through(self._recurrence.root, NodeCurve(0, 0, free)))
        self._recurrence.graph.evaluate(pieces, curve, free, free + self._most, first=first)
        return curve


def _spread(low: int, high: int, count: int) -> list[int]:
    return [low + (high - low) * part // count for part in range(count + 1)] if low <= high else []


def _convex_hull(pieces: NDArray[Any], origin: int, most: int) -> list[tuple[int, float]]:
    """Its corners up to `most`, where memory counts from `origin`."""
    hull: list[tuple[int, float]] = []
    starts = [int(free) - origin for free in pieces["free"]]
    for start, stop, (_, cost, slope) in zip(starts, [*starts[1:], most + 1], pieces.tolist(), strict=False):
        end = min(stop - 1, most)
        for x, y in [(start, cost), (end, cost + slope * (end - start))][: 2 * (start <= most)]:
            if hull and y >= hull[-1][1]:
                continue
            while len(hull) > 1 and _slope(hull[-2], hull[-1]) >= _slope(hull[-1], (x, y)):
                hull.pop()
            hull.append((x, y))
    return hull


def _slope(left: tuple[int, float], right: tuple[int, float]) -> float:
    return (right[1] - left[1]) / (right[0] - left[0])
