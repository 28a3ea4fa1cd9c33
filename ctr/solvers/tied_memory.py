"""The least memory under ties, which takes a search."""

from __future__ import annotations

from ctr.solvers.search import Incumbent, Search


def least_tied_memory(search: Search) -> tuple[Incumbent, int | None]:
    """The leanest tied scheme found, and its peak if that is proven to be the least. Only the clock is shared."""
    problem = search.problem
    lean = Incumbent(problem.leanest_tied, *problem.measure(problem.leanest_tied))
    floor = problem.leanest.of_call[0]
    if lean.peak > floor and not search.clock.expired:
        from ctr.solvers import ip

        lean, proven = ip.least_peak(Search(problem, lean.peak, search.clock, threads=search.threads), lean)
        return lean, lean.peak if proven or lean.peak == floor else None
    return lean, floor if lean.peak == floor else None
