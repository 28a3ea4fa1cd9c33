"""The question turned round: the least memory within a limit on the recomputation.

The least cost never rises with the bound, so the answer is found by bisecting the bound with ordinary solves.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from ctr._base.clock import Clock
from ctr._base.errors import InputError, located, quoted
from ctr._base.exact import TOO_LARGE, read_number, to_ticks
from ctr._base.units import seconds_in, split_quantity
from ctr.api.solution import Solution, Status
from ctr.api.tree import Tree
from ctr.model.bounds import Bound, as_number

ROUGH_GAPS = tuple(Fraction(1, 10**digits) for digits in (2, 3, 4, 5))
"""Most bounds are far from the answer, and a rough solve tells on which side. Each pass looks closer."""
PROBE_SHARE = 0.3
"""Of the time that is left, for one solve. A bound that is hard to decide must not use up all of it."""

SolveAt = Callable[[Bound, float], Solution]
"""Solves at a bound, to within a gap."""


@dataclass(frozen=True, kw_only=True)
class CostLimitedSolution(Solution):
    """Its `bound` is its peak. It is `optimal` if the peak, and the cost at that peak, are proven within the gap."""

    max_extra_cost: float
    peak_lower_bound: float | None
    """No scheme within `max_extra_cost` has a lower peak."""

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "max_extra_cost": self.max_extra_cost, "peak_lower_bound": self.peak_lower_bound}


def read_cost_limit(tree: Tree, limit: Bound) -> Fraction:
    """In the tree's unit, from a number, a time such as `250ms`, or a share of one run such as `10%`."""
    with located("max extra cost"):
        if not isinstance(limit, str):
            return Fraction(read_number(limit))
        number, unit = split_quantity(limit) or (None, "")
        own_unit = tree.units.get("cost")
        if number is not None and unit in ("", own_unit):
            return number
        if number is not None and unit == "%":
            return number / 100 * Fraction(tree.one_run, 10**tree.cost_places)
        if number is None or not (seconds := seconds_in(unit)):
            raise InputError(f"{quoted(limit)} is not a number, a time such as 250ms, or a share such as 10%")
        if not (own_seconds := seconds_in(own_unit)):
            raise InputError(f"{quoted(limit)} is a time, but the tree's costs are not; give a number or a share")
        return number * seconds / own_seconds


def least_peak(tree: Tree, limit: Bound, gap: Fraction, clock: Clock, solve_at: SolveAt) -> CostLimitedSolution:
    extra_cost = read_cost_limit(tree, limit)
    with clock.running():
        search = _Bisection(tree, tree.one_run + to_ticks(extra_cost, tree.cost_places), gap, clock, solve_at)
        roomiest = search.start()
        if search.best:
            search.narrow()
        stopped = search.obstacle or clock.stopped

    status: Status
    if search.best:
        status = "optimal" if search.peak_is_proven and search.cost_is_proven else "feasible"
        answer = replace(search.best, bound=search.best.peak or 0)
    else:
        status = "infeasible" if search.is_refuted_by(roomiest) else "unknown"
        answer = replace(roomiest, peak=None, cost=None, extra_cost=None, gap=None)
        answer = replace(answer, joint=[], results=[], stretches=[], parts=[], disk={})
        answer = replace(answer, disk_peak=None, copy_cost=None, disk_cost=None)
    changes: dict[str, Any] = {
        "status": status,
        "seconds": round(clock.elapsed, 6),
        "stopped": None if status in ("optimal", "infeasible") and not clock.interrupted else stopped,
        "max_extra_cost": as_number(extra_cost),
        "peak_lower_bound": tree.as_memory(search.refuted + 1) if search.best else None,
    }
    return CostLimitedSolution(**vars(answer) | changes)


class _Bisection:
    """Sizes and costs are in ticks."""

    def __init__(self, tree: Tree, most_cost: int, gap: Fraction, clock: Clock, solve_at: SolveAt) -> None:
        self.tree, self.most_cost, self.gap, self.clock, self.solve_at = tree, most_cost, gap, clock, solve_at
        self.best: Solution | None = None
        """The leanest so far that is cheap enough."""
        self.peak = 0
        self.refuted = -1
        """The largest bound at which every scheme is proven to cost too much."""
        self.obstacle: str | None = None

    @property
    def to_refute(self) -> int:
        """Once this bound is refuted, the best peak is within the gap of the least."""
        return math.ceil(self.peak * (1 - self.gap)) - 1

    @property
    def peak_is_proven(self) -> bool:
        return self.refuted >= self.to_refute

    @property
    def cost_is_proven(self) -> bool:
        return self.best is not None and self.best.gap is not None and self.best.gap <= float(self.gap)

    def is_refuted_by(self, solution: Solution) -> bool:
        lower = solution.lower_bound
        return solution.status == "infeasible" or (lower is not None and self._cost(lower) > self.most_cost)

    def start(self) -> Solution:
        """Solve where memory is no obstacle."""
        solution = self.solve_at("100%", float(ROUGH_GAPS[0]))
        if not self._keep(solution):
            # Stored results can make fixed joint calls cheaper, at more than the all-split peak.
            solution = self.solve_at(TOO_LARGE - 1, 0)
            self._keep(solution)
            solution = replace(solution, bound=solution.peak or 0)
        return solution

    def narrow(self) -> None:
        for gap in (*ROUGH_GAPS, Fraction(0)):
            if not self._bisect(gap):
                break
        if self.best and not self.cost_is_proven and not self.clock.expired:
            self._keep(self.solve_at(self.tree.as_memory(self.peak), float(self.gap)))

    def _bisect(self, gap: Fraction) -> bool:
        """One pass. Returns whether it left a bound undecided that a closer look could decide."""
        missed, streak, is_worth_another = self.refuted, 0, False
        while missed < self.to_refute and not self.clock.expired:
            # The frontier is a staircase. After three answers alike, the end of the range may well be on this stair.
            if streak <= -3:
                bound, streak = self.to_refute, 0
            elif streak >= 3:
                bound, streak = missed + 1, 0
            else:
                bound = min(math.isqrt((missed + 1) * self.peak), self.to_refute)
            with self.clock.share(PROBE_SHARE):
                solution = self.solve_at(self.tree.as_memory(bound), float(gap))
            if self._keep(solution):
                streak = max(streak, 0) + 1
                continue
            missed, streak = bound, min(streak, 0) - 1
            if self.is_refuted_by(solution):
                self.refuted = max(self.refuted, bound)
            else:
                is_worth_another |= solution.lower_bound is not None
                self.obstacle = solution.stopped or self.obstacle
        return is_worth_another and not self.peak_is_proven

    def _keep(self, solution: Solution) -> bool:
        """Returns whether it is cheap enough."""
        if solution.least_memory is not None:
            self.refuted = max(self.refuted, self._size(solution.least_memory) - 1)
        if solution.peak is None or solution.cost is None or self._cost(solution.cost) > self.most_cost:
            return False
        peak = self._size(solution.peak)
        if not self.best or peak < self.peak or self._cost(solution.cost) <= self._cost(self.best.cost or 0):
            self.best, self.peak = solution, peak
        return True

    def _size(self, size: float) -> int:
        return to_ticks(read_number(size), self.tree.memory_places)

    def _cost(self, cost: float) -> int:
        return to_ticks(read_number(cost), self.tree.cost_places)
