"""One solve from end to end: the bound, the least memory, and the solver."""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from functools import cache

from ctr._base.exact import to_ticks
from ctr.model.bounds import Bound, BoundReader
from ctr.model.problem import Problem
from ctr.model.scheme.choice import Choice
from ctr.model.tied_loops import TiedLoops
from ctr.solvers import portfolio
from ctr.solvers.search import Incumbent, Search
from ctr.solvers.tied_loops.least_memory import least_tied_memory

TIED_SHARE, BRIEF_TIED_SHARE = 0.3, 0.05
"""Of the time, for the least memory where that is a search of its own. It is worth little once some scheme fits."""
LEAST_MEMORY_SECONDS = 60
"""The most for that search, where there is no time limit."""


def run_search(search: Search, solver: str, bound: Bound) -> tuple[Fraction, Choice | None, int | None]:
    """Returns the bound in the tree's unit, the leanest tied scheme found, and the least memory if that is proven."""
    problem = search.problem
    if problem.tie and problem.stretches and not TiedLoops(problem.tree, problem.groups).longest:
        # With ties only loops have stretches, so this tree has none.
        search.problem = replace(problem, stretches_allowed=False)
    found = _run(search, solver, bound)
    search.problem = problem
    return found


def _run(search: Search, solver: str, bound: Bound) -> tuple[Fraction, Choice | None, int | None]:
    problem = search.problem
    lean_peak = problem.leanest.peak  # This must not be cut short by a part of the time running out.
    leanest = cache(lambda: find_least_memory(search, BRIEF_TIED_SHARE if search.best else TIED_SHARE))
    exact_bound = BoundReader(problem, lambda: leanest()[0].peak if takes_search(problem) else lean_peak).read(bound)
    search.bound = to_ticks(exact_bound, problem.tree.memory_places)
    if not problem.tie:
        search.adopt(leanest()[0] if leanest.cache_info().currsize else None)
        portfolio.run(search, solver)
        if takes_search(problem) and (
            leanest.cache_info().currsize or (search.infeasible and not search.clock.expired)
        ):
            return exact_bound, leanest()[0].choice, leanest()[1]
        return exact_bound, None, problem.least_memory
    search.offer_obvious()
    had_little_time = search.best and not leanest.cache_info().currsize
    lean, least_memory = leanest()
    if not search.infeasible:
        search.adopt(lean)
        if least_memory is not None and least_memory > search.bound:
            search.infeasible, search.running = True, "ip"
    portfolio.run(search, solver)
    if least_memory is None and search.solved and had_little_time:
        lean, least_memory = least_tied_memory(search, TIED_SHARE)
    return exact_bound, lean.choice, least_memory


def bounds_of(search: Search) -> BoundReader:
    """For reading a bound outside a solve."""

    def least() -> int:
        return find_least_memory(search, TIED_SHARE, LEAST_MEMORY_SECONDS)[0].peak

    return BoundReader(search.problem, least if takes_search(search.problem) else None)


def takes_search(problem: Problem) -> bool:
    """Say whether the least memory does."""
    return bool(problem.tie) or (problem.tree.storage.has_disk and not problem.leanest.proven)


def find_least_memory(search: Search, share: float = 1, at_most: float = math.inf) -> tuple[Incumbent, int | None]:
    """Give the leanest scheme found in this share of the time, and its peak if that is proven to be the least."""
    problem = search.problem
    if problem.tie:
        return least_tied_memory(search, share, at_most)
    # With a disk, the bound is bisected. Any scheme that fits will do.
    lean = Incumbent(problem.leanest.choice, *problem.measure(problem.leanest.choice))
    refuted = missed = -1
    with search.clock.share(share, at_most):
        while missed + 1 < lean.peak and not search.clock.expired:
            bound = (missed + lean.peak) // 2
            probe = search.sub(is_stand_in=True, bound=bound)
            probe.gap, probe.lower = Fraction(1), 0
            with probe.turn(0.3):
                portfolio.run(probe, "auto")
            lean, missed = probe.best or lean, missed if probe.best else bound
            refuted = bound if probe.infeasible else refuted
    return lean, lean.peak if refuted + 1 == lean.peak else None
