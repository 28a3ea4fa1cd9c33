"""The whole trade-off from the dynamic program."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fractions import Fraction
from itertools import pairwise

import numpy as np

from ctr._base.bulk import paused_gc
from ctr._base.clock import Clock, OutOfTimeError, Stop
from ctr._base.pareto import undominated
from ctr._base.shortage import is_out_of_memory
from ctr.model.problem import Problem
from ctr.solvers.dp.layout import Layout
from ctr.solvers.dp.refinement import COARSEST, limits, refine
from ctr.solvers.dp.rounds import Round, TooLongError
from ctr.solvers.dp.walks import FROM_ABOVE, FROM_BELOW, NEVER

MOST_REPLAYED = 2_000_000
"""Calls, over all points, that are replayed to restore the digits of a tree whose numbers had to be rounded."""
EXACT_WORK = 300_000_000
"""Pieces that the first attempt may merge in all. It gives up at the first curve that is too long for that."""
FIRST_WORK = 3_000_000
"""The same for the first round that shortens curves, which must end within the few seconds that a picture has."""
SLOW_ROUND = 3_000_000
"""With more merges than this, a full round takes longer than a picture can wait, so a sketch comes first."""
HEAD_START = 0.2
"""Of the time, for the exact attempt or the sketch's schemes. Either may come to nothing, so the rounds keep most."""
SKETCH_BOUNDS = (8, 4, 2, 12, 1, 6, 10)
"""In sixteenths of the range of memory. Cut off anywhere they still cover it, most closely where the curve is steep."""

TickPoints = list[tuple[int, int]]
"""Peaks and extra costs, in ticks."""


class FrontierSearch:
    """Ends with `points` that schemes reach and, unless they are `exact`, a polyline `lower` that none is below."""

    def __init__(self, problem: Problem, clock: Clock, gap: Fraction, threads: int) -> None:
        self.problem, self.clock, self.target_gap, self.threads = problem, clock, gap, threads
        self.points = undominated(list(map(problem.measure, (problem.leanest.choice, problem.groups.all_split()))))
        self.low, self.high = self.points[0][0], self.points[-1][0]
        self.least_extra = self.points[-1][1]
        if not problem.all_split_is_cheapest:
            self.high, self.least_extra = problem.size_sum, 0
        self.lower: TickPoints = [(self.low, self.least_extra)]
        self.exact = self.points[0][1] == self.least_extra and problem.leanest.proven
        self.stopped: Stop | None = None

    @property
    def gap(self) -> float:
        """The most that a point is above the lower curve, as a share of its extra cost or of 1 % of one run."""
        peaks, extras = np.array(self.points, float).T
        above = extras - np.interp(peaks, *np.array(self.lower, float).T)
        return 0.0 if self.exact else float(np.max(above / np.maximum(extras, self.problem.tree.one_run / 100)))

    def run(self) -> None:
        try:
            if not self.exact:
                self._refine()
        except OutOfTimeError:
            self.stopped = self.clock.stopped
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            self.stopped = "memory"

    def _refine(self) -> None:
        if self.clock.expired:
            raise OutOfTimeError
        above = below = Layout(self.problem, self.low, self.high, round_up=True)
        if not (above.memory.exact and above.cost.exact):
            below = Layout(self.problem, self.low, self.high)
        with ThreadPoolExecutor(self.threads) as executor:

            def start(layout: Layout, limit: int, shortening: int = FROM_BELOW) -> Round:
                return Round(layout, limit, self.clock, executor, self.threads, shortening)

            def is_last(limit: int) -> bool:
                settled = self._find_upper(start(above, limit, FROM_ABOVE))
                self.exact = settled and above is below
                if not self.exact:
                    self._find_lower(start(below, limit))
                return settled or bool(self.target_gap and self.gap <= self.target_gap)

            if below.merges > SLOW_ROUND:
                self._sketch(start(below, COARSEST))
            elif above is below:
                with self.clock.share(HEAD_START), suppress(OutOfTimeError, TooLongError, MemoryError):
                    self.exact = self._find_upper(start(above, next(limits(above, EXACT_WORK)), NEVER))
            if not self.exact:
                refine(limits(below, FIRST_WORK), is_last)

    def _sketch(self, curves: Round) -> None:
        """Where a full round may never end: a bound that ignores nesting, and a few schemes that it points to."""
        curves.assume_nesting_is_free()
        self._read_lower(curves)
        with self.clock.share(HEAD_START), suppress(OutOfTimeError):
            self._replay(curves, [self.low + (self.high - self.low) * part // 16 for part in SKETCH_BOUNDS])

    def _find_upper(self, curves: Round) -> bool:
        """Returns whether no finer round can change it."""
        curves.walk_callees()
        (frees, costs, _), layout = curves.root_curve(), curves.layout
        steps = zip(frees, costs.astype(np.int64).tolist(), strict=False)
        with paused_gc():
            self._add([(free * layout.memory.unit, cost * layout.cost.unit) for free, cost in steps])
        return not curves.shortened

    def _find_lower(self, curves: Round) -> None:
        curves.walk_callees()
        ends = self._read_lower(curves)
        if not curves.shortened and len(ends) * len(self.problem.tree) <= MOST_REPLAYED:
            self._replay(curves, ends)

    def _read_lower(self, curves: Round) -> list[int]:
        """Returns the last bound of each piece."""
        (frees, costs, slopes), memory = curves.root_curve(), curves.layout.memory
        starts = [max(self.low, free * memory.unit) for free in frees]
        ends = [start - 1 for start in starts[1:]] + [self.high]
        lengths = np.array([end - start - 1 for start, end in pairwise([*frees, memory.limit(self.high) + 1])], float)
        first = costs - (memory.unit > 1) * np.abs(slopes)  # a line across a unit is above its stairs
        corners = [*zip(starts, first, strict=True), *zip(ends, first + slopes * lengths, strict=True)]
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

    def _add(self, points: TickPoints) -> None:
        self.points = undominated(self.points + points)
