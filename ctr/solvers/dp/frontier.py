"""The whole trade-off from the dynamic program."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fractions import Fraction
from itertools import chain

import numpy as np

from ctr.solvers.clock import Clock
from ctr.solvers.dp import COARSEST, GROWTH, SLOW_ROUND, limits
from ctr.solvers.dp.layout import Layout
from ctr.solvers.dp.rounds import Round, RoundCutShortError
from ctr.solvers.problem import Problem

SAMPLES = 64
"""How many schemes are replayed where the exact frontier is out of reach."""

Points = list[tuple[int, int]]
"""Peaks and extra costs, in ticks."""


class FrontierSearch:
    """Ends with schemes' `points`, and with a polyline `lower` that no scheme is below unless they are `exact`."""

    def __init__(self, problem: Problem, clock: Clock, gap: Fraction, threads: int) -> None:
        self.problem, self.clock, self.target_gap, self.threads = problem, clock, gap, threads
        ends = problem.leanest.choice, problem.groups.all_split()
        self.points: Points = _undominated([problem.measure(choice) for choice in ends])
        self.low, self.high = self.points[0][0], self.points[-1][0]
        self.lower: Points = [(self.low, self.points[-1][1])]
        self.exact = len(self.points) == 1

    def run(self) -> None:
        if self.exact or self.clock.expired:
            return
        layout = Layout(self.problem, self.low, self.high)
        quick = [COARSEST] if layout.merges > SLOW_ROUND else []
        with ThreadPoolExecutor(self.threads) as executor, suppress(RoundCutShortError):
            for done, limit in enumerate(chain(quick, limits(layout, exact=not self.target_gap))):
                started = self.clock.elapsed
                curves = Round(layout, limit, self.clock, executor, self.threads)
                nested = done >= len(quick)
                if nested:
                    curves.walk_callees()
                else:
                    curves.assume_nesting_is_free()
                steps = self._read(curves, final=nested)
                next_is_doubtful = 3 * GROWTH * (self.clock.elapsed - started) > self.clock.remaining
                if not self.exact and (steps or self.target_gap or next_is_doubtful or done <= len(quick)):
                    with self.clock.share(1 if steps else 0.2), suppress(RoundCutShortError):
                        self._sample(curves, steps)
                if steps or (self.target_gap and nested and self.gap <= self.target_gap):
                    return
                del curves

    @property
    def gap(self) -> float:
        """The most that any point is above the lower curve, as a share of its extra cost."""
        peaks, extras = np.array(self.points, float).T
        lower = np.interp(peaks, *np.array(self.lower, float).T)
        return 0.0 if self.exact else float(np.max((extras - lower) / np.maximum(extras, 1)))

    def _read(self, curves: Round, final: bool) -> list[int]:
        """Take the root's curve. If no finer round can change it, return the bounds at which it steps."""
        pieces, memory, cost = curves.root_curve(), curves.layout.memory, curves.layout.cost
        starts = [max(self.low, int(free) * memory.unit) for free in pieces["free"].tolist()]
        settled = final and not curves.thinned
        if settled and memory.exact and cost.exact:
            self.exact = True
            self.points = [(peak, int(c) * cost.unit) for peak, c in zip(starts, pieces["cost"].tolist(), strict=True)]
            return starts
        # One tick before the next piece starts, the rounded memory is still within this piece.
        ends = [start - 1 for start in starts[1:]] + [self.high]
        spans = np.diff(pieces["free"], append=memory.limit(self.high) + 1) - 1
        at_end = pieces["cost"] + pieces["slope"] * spans
        slack = 0 if memory.unit == 1 else np.abs(pieces["slope"])  # a line across a unit is above its stairs
        corners = chain.from_iterable(
            zip(zip(starts, pieces["cost"] - slack, strict=True), zip(ends, at_end - slack, strict=True), strict=True)
        )
        self.lower = sorted(
            {peak: curves.proven(value, round_up=False) for peak, value in corners if peak >= self.low}.items()
        )
        return ends if settled else []

    def _sample(self, curves: Round, bounds: list[int]) -> None:
        span = self.high - self.low
        bounds = bounds or [self.low + span * share**2 // SAMPLES**2 for share in range(SAMPLES)]
        found = list(self.points)
        try:
            for index in _coarse_to_fine(len(bounds)):
                if curves.walk_root(bounds[index]) is not None:
                    found.append(self.problem.measure(curves.scheme()))
        finally:
            self.points = _undominated(found)


def _coarse_to_fine(count: int) -> Iterator[int]:
    """0 to count - 1, in an order that covers the range evenly wherever it is cut off."""
    return iter(sorted(range(count), key=lambda index: -(index & -index) if index else -count))


def _undominated(points: Points) -> Points:
    kept: Points = []
    for peak, extra in sorted(points):
        if not kept or extra < kept[-1][1]:
            kept.append((peak, extra))
    return kept
