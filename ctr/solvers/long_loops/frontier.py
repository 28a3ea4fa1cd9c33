"""The whole trade-off of a tree with stretches or loops."""

from __future__ import annotations

from contextlib import suppress
from itertools import pairwise
from math import floor, inf

import numpy as np

from ctr._base.pareto import undominated
from ctr.model.scheme.flat import as_choice
from ctr.solvers.dp.frontier import MOST_REPLAYED, FrontierSearch, TickPoints
from ctr.solvers.long_loops.rounds import ROUNDS, LongRows, Resolution, bound_at, scheme_at
from ctr.solvers.routines import routines_of
from ctr.solvers.scale import Scaled
from ctr.solvers.stretches.reading import read_scheme
from ctr.solvers.stretches.recurrence import Recurrence
from ctr.solvers.stretches.rounds import AT_ONCE, MOST_OPTIONS, exact_options, lengths
from ctr.solvers.tape_bound import bound_by_tape

SAMPLES = 64
"""The bounds at which schemes are read, where the curve is not exact."""
PRICED_ROUNDS = 2
"""Each sample takes a search for its prices, so the finer rounds are left to `solve`."""


class StretchFrontierSearch(FrontierSearch):
    def _refine(self) -> None:
        self.clock.check()
        below, above = Scaled.both(self.problem, self.high)
        options = exact_options(self.problem)
        if options > AT_ONCE:
            self._raise_lower([(bound, bound_by_tape(self.problem, bound, False)) for bound in self._samples(1)])
            rows = LongRows(below.problem)
            for resolution in ROUNDS[:PRICED_ROUNDS] if rows.steps or options > MOST_OPTIONS else ():
                with suppress(MemoryError):
                    self._priced_round(resolution, below, rows, rows if above is below else LongRows(above.problem))
                if self._is_done:
                    return
        with suppress(MemoryError):
            for pieces in lengths(self.problem, routines_of(below.problem)) if options <= MOST_OPTIONS else ():
                is_last = [self._round(pieces, scaled) for scaled in dict.fromkeys([below, above])][-1]
                if self._is_done:
                    return
                if is_last:
                    break
        self.stopped = "size"

    @property
    def _is_done(self) -> bool:
        return self.exact or bool(self.target_gap and self.gap <= self.target_gap)

    def _samples(self, unit: int) -> list[int]:
        """Half are even and half by ratio, as the cost is steep near the least memory. Coarse ones come first."""
        low, high = -(-self.low // unit), self.high // unit
        count = max(4, min(SAMPLES, MOST_REPLAYED // (10 * len(self.problem.tree)))) // 2
        shares = sorted(range(1, count), key=lambda part: -(part & -part))
        even = (low + (high - low) * part // count for part in shares)
        by_ratio = (floor(max(low, 1) * (high / max(low, 1)) ** (part / count)) for part in shares)
        return list(dict.fromkeys([*(bound for pair in zip(by_ratio, even, strict=True) for bound in pair), low]))

    def _round(self, length: int, scaled: Scaled) -> bool:
        """Say whether a finer one has nothing to add."""
        recurrence = Recurrence(scaled.problem, scaled.high, self.clock).add(routines_of(scaled.problem))
        graph, curve = recurrence.graph, recurrence.curve
        graph.evaluate(length, curve, self.low // scaled.unit, scaled.high)
        pieces = graph.pieces(curve)
        starts = [max(self.low, int(free) * scaled.unit) for free in pieces["free"]]
        costs, bounds = pieces["cost"].tolist(), self._samples(scaled.unit)
        if scaled.is_exact and not graph.error(max(costs)):
            self._add(list(zip(starts, map(int, costs), strict=True)))
            self.exact = self.problem.leanest.proven
            return True
        if not scaled.round_up:
            ends = [start - 1 for start in starts[1:]] + [self.high]
            lowest = graph.sample(curve, np.array([end // scaled.unit for end in ends])).tolist()
            self._raise_lower([(end, floor(cost - graph.error(cost))) for end, cost in zip(ends, lowest, strict=True)])
        if graph.is_exact and len(pieces) * len(self.problem.tree) <= MOST_REPLAYED // 10:
            bounds = list(map(int, pieces["free"]))
        for bound in bounds:
            if graph.value(curve, bound) < inf:
                self._add([self.problem.measure(as_choice(self.problem.tree, read_scheme(recurrence, curve, bound)))])
        return graph.is_exact

    def _priced_round(self, resolution: Resolution, scaled: Scaled, below: LongRows, above: LongRows) -> None:
        earlier, found, bounds = self.points[1:-1], [], self._samples(scaled.unit)
        for bound in bounds:
            graph = above.graph(bound, resolution, False, self.clock)
            if choice := scheme_at(self.problem, graph, bound, resolution.pieces):
                found.append(self.problem.measure(choice))
                self._add(found[-1:])
            with suppress(MemoryError):
                graph = below.graph(bound, resolution, True, self.clock, float(self.target_gap))
                if (lower := bound_at(graph, bound, resolution.pieces)) < inf:
                    self._raise_lower([(min(self.high, (bound + 1) * scaled.unit - 1), int(lower))])
        # A coarser round's schemes waste memory, and so lie between these, where they would only add to the gap.
        fitting = ([each for each in (*earlier, *found) if each[0] <= bound * scaled.unit] for bound in bounds)
        best = [min(points, key=lambda point: point[::-1]) for points in fitting if points]
        self.points = undominated([*(set(self.points) - {*earlier, *found}), *best, self.points[0], self.points[-1]])

    def _raise_lower(self, proven: TickPoints) -> None:
        """Each is a bound on the cost at that memory, and so at any less. `lower` is the staircase that they give."""
        steps: TickPoints = []
        for peak, extra in sorted([*self.lower, *proven, (self.high, self.least_extra)], reverse=True):
            if peak >= self.low and (not steps or extra > steps[-1][1]):
                steps.append((peak, extra))
        corners: dict[int, int] = {}
        for (end, extra), (before, _) in pairwise([*steps, (self.low - 1, 0)]):
            corners |= {before + 1: extra, end: extra}
        self.lower = sorted(corners.items())
