"""The least memory under ties, which takes a search."""

from __future__ import annotations

import math

from ctr.solvers import ip
from ctr.solvers.search import Incumbent, Search


def least_tied_memory(search: Search, share: float = 1, at_most: float = math.inf) -> tuple[Incumbent, int | None]:
    """The leanest tied scheme found, and its peak if that is proven to be the least.

    Only the clock is shared, and this takes the given share of its time.
    """
    problem = search.problem
    lean, proven = Incumbent(problem.leanest_tied, *problem.measure(problem.leanest_tied)), False
    if lean.peak != problem.least_memory and not search.clock.expired and ip.SOLVER.reaches(problem, False):
        own = Search(problem, lean.peak, search.clock, threads=search.threads)
        with own.within_memory(), search.clock.share(share, at_most):
            from ctr.solvers.ip.optimise import least_peak

            lean, proven = least_peak(own, lean)
    return lean, lean.peak if proven or lean.peak == problem.least_memory else None
