"""Where the baselines' schemes lie beside a frontier."""

from __future__ import annotations

import math

from ctr._base.clock import Clock
from ctr._base.exact import read_number, to_ticks
from ctr.api.tradeoff import Frontier, Point
from ctr.model.problem import Problem
from ctr.solvers import SOLVERS, portfolio, solvers_for
from ctr.solvers.search import Search

SHARES = (8, 2, 12, 4, 0, 6, 10, 14, 1, 3, 5, 7, 9, 11, 13, 15)
"""The baselines' bounds, in sixteenths of the range of memory. Cut off anywhere, they still cover it evenly."""
BASELINE_SECONDS = 2
MOST_WRITTEN_OUT = 20_000
"""Calls. A baseline that knows no loops is left out where they make more, or the wait would grow with them."""


def baseline_points(frontier: Frontier, first_bound: float | None, time_limit: float | None) -> dict[str, list[Point]]:
    """The baselines' schemes at as many bounds across the frontier as BASELINE_SECONDS allow.

    Only a time limit or Ctrl-C cuts short the first bound.
    """
    tree, clock = frontier.tree, Clock(math.inf if time_limit is None else time_limit)
    problem = Problem(tree, stretches_allowed=frontier.stretches)
    is_too_long = tree.has_loops and tree.unrolled_calls > MOST_WRITTEN_OUT
    able = (SOLVERS[name] for name in solvers_for(stretches=problem.stretches, disk=tree.storage.has_disk))
    baselines = [solver.name for solver in able if solver.is_baseline and (solver.loops or not is_too_long)]
    low, high = (to_ticks(read_number(frontier.points[end].peak), tree.memory_places) for end in (0, -1))
    bounds = [] if first_bound is None else [to_ticks(read_number(first_bound), tree.memory_places)]
    found: dict[str, set[Point]] = {name: set() for name in baselines}
    with clock.running():
        for bound in dict.fromkeys([*bounds, *_spread(low, high, by_ratio=not problem.is_plain)]):
            round_started = clock.elapsed
            for name in baselines:
                search = Search(problem, bound, clock)
                portfolio.run(search, name)
                if search.best and not clock.expired:  # A baseline that was cut short has not reached its own scheme.
                    found[name].add(
                        Point(tree.as_memory(search.best.peak), tree.as_cost(tree.one_run + search.best.extra))
                    )
            if 2 * clock.elapsed - round_started > BASELINE_SECONDS:
                break
    return {name: sorted(points) for name, points in found.items() if points}


def _spread(low: int, high: int, by_ratio: bool) -> list[int]:
    """Nearly all of a loop's trade-off lies within a few snapshots of the least memory."""
    if by_ratio and low:
        return [max(low, round(low * (high / low) ** (share / 16))) for share in SHARES]
    return [low + (high - low) * share // 16 for share in SHARES]
