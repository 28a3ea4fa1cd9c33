"""The whole trade-off from the dynamic program."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fractions import Fraction

import numpy as np

from ctr.solvers.clock import Clock
from ctr.solvers.dp import COARSEST, GROWTH, SLOW_ROUND, limits
from ctr.solvers.dp.layout import Layout
from ctr.solvers.dp.rounds import Round, RoundCutShortError
from ctr.solvers.problem import Problem

MOST_REPLAYED = 2_000_000
"""Calls, over all points, that are replayed to restore the digits of a tree whose numbers had to be rounded."""

Points = list[tuple[int, int]]
"""Peaks and extra costs, in ticks."""


class FrontierSearch:
    """Ends with `points` that schemes reach and, unless they are `exact`, a polyline `lower` that none is below."""

    def __init__(self, problem: Problem, clock: Clock, gap: Fraction, threads: int) -> None:
        self.problem, self.clock, self.target_gap, self.threads = problem, clock, gap, threads
        self.points = _undominated(
            [problem.measure(problem.leanest.choice), problem.measure(problem.groups.all_split())]
        )
        self.low, self.high = self.points[0][0], self.points[-1][0]
        self.lower: Points = [(self.low, self.points[-1][1])]
        self.exact = len(self.points) == 1

    @property
    def gap(self) -> float:
        """The most that a point is above the lower curve, as a share of its extra cost or of 1 % of one run."""
        peaks, extras = np.array(self.points, float).T
        above = extras - np.interp(peaks, *np.array(self.lower, float).T)
        return 0.0 if self.exact else float(np.max(above / np.maximum(extras, self.problem.tree.total_cost[0] / 100)))

    def run(self) -> None:
        if self.exact or self.clock.expired:
            return
        above = below = Layout(self.problem, self.low, self.high, round_up=True)
        if not (above.memory.exact and above.cost.exact):
            below = Layout(self.problem, self.low, self.high)
        with ThreadPoolExecutor(self.threads) as executor, suppress(RoundCutShortError):

            def start(layout: Layout, limit: int, from_above: bool = False) -> Round:
                return Round(layout, limit, self.clock, executor, self.threads, from_above)

            if below.merges > SLOW_ROUND:
                self._sketch(start(below, COARSEST))
            for done, limit in enumerate(limits(below, exact=not self.target_gap)):
                started = self.clock.elapsed
                settled = self._find_upper(start(above, limit, from_above=True))
                self.exact = settled and above is below
                next_is_doubtful = 4 * GROWTH * (self.clock.elapsed - started) > self.clock.remaining
                if not self.exact and (settled or self.target_gap or next_is_doubtful or not done):
                    self._find_lower(start(below, limit))
                if settled or (self.target_gap and self.gap <= self.target_gap):
                    return

    def _sketch(self, curves: Round) -> None:
        """Where a full round may never end: a bound that ignores nesting, and a few schemes that it points to."""
        curves.assume_nesting_is_free()
        self._read_lower(curves)
        with self.clock.share(0.2), suppress(RoundCutShortError):
            self._replay(curves, [self.low + (self.high - self.low) * part // 16 for part in (8, 4, 2, 12, 1, 6, 10)])

    def _find_upper(self, curves: Round) -> bool:
        """Returns whether no finer round can change it."""
        curves.walk_callees()
        steps, layout = curves.root_curve()[["free", "cost"]].tolist(), curves.layout
        self._add([(int(free) * layout.memory.unit, int(cost) * layout.cost.unit) for free, cost in steps])
        return not curves.thinned

    def _find_lower(self, curves: Round) -> None:
        curves.walk_callees()
        ends = self._read_lower(curves)
        if not curves.thinned and len(ends) * len(self.problem.tree) <= MOST_REPLAYED:
            self._replay(curves, ends)

    def _read_lower(self, curves: Round) -> list[int]:
        """Returns the last bound of each piece."""
        pieces, memory = curves.root_curve(), curves.layout.memory
        starts = [max(self.low, int(free) * memory.unit) for free in pieces["free"].tolist()]
        ends = [start - 1 for start in starts[1:]] + [self.high]
        lengths = np.diff(pieces["free"], append=memory.limit(self.high) + 1) - 1
        first = pieces["cost"] - (memory.unit > 1) * np.abs(pieces["slope"])  # a line across a unit is above its stairs
        corners = [*zip(starts, first, strict=True), *zip(ends, first + pieces["slope"] * lengths, strict=True)]
        proven = {peak: curves.proven(value, round_up=False) for peak, value in corners if peak >= self.low}
        self.lower = sorted(proven.items())
        return ends

    def _replay(self, curves: Round, bounds: list[int]) -> None:
        found = []
        try:
            for bound in bounds:
                if curves.walk_root(bound) is not None:
                    found.append(self.problem.measure(curves.scheme()))
        finally:
            self._add(found)

    def _add(self, points: Points) -> None:
        self.points = _undominated(self.points + points)


def _undominated(points: Points) -> Points:
    kept: Points = []
    for peak, extra in sorted(points):
        if not kept or extra < kept[-1][1]:
            kept.append((peak, extra))
    return kept
