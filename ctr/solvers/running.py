"""One solve from end to end: the bound, the least memory, and the solver."""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction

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
_Lean = tuple[Incumbent, int | None]
"""The leanest scheme that a search found, and its peak if that is proven to be the least."""


def run_search(search: Search, solver: str, bound: Bound) -> tuple[Fraction, Choice | None, int | None]:
    """Return the bound in the tree's unit, the leanest scheme if it took a search, and the least memory if proven."""
    problem, lean = search.problem, None
    if problem.tie and problem.stretches and not TiedLoops(problem.tree, problem.groups).longest:
        # With ties only loops have stretches, so this tree has none.
        search.problem = replace(problem, stretches_allowed=False)
    _ = search.problem.leanest  # This must not be cut short by a part of the time running out.

    def least() -> int:
        nonlocal lean
        lean = find_least_memory(search, TIED_SHARE)
        return lean[0].peak

    exact_bound = BoundReader(search.problem, least if takes_search(problem) else None).read(bound)
    search.bound = to_ticks(exact_bound, problem.tree.memory_places)
    lean = (_with_ties if problem.tie else _without_ties)(search, solver, lean)
    search.problem = problem
    return (exact_bound, lean[0].choice, lean[1]) if lean else (exact_bound, None, problem.least_memory)


def _without_ties(search: Search, solver: str, lean: _Lean | None) -> _Lean | None:
    search.adopt(lean[0] if lean else None)
    portfolio.run(search, solver)
    if not lean and search.infeasible and takes_search(search.problem) and not search.clock.expired:
        return find_least_memory(search, TIED_SHARE)
    return lean


def _with_ties(search: Search, solver: str, lean: _Lean | None) -> _Lean:
    search.offer_obvious()
    is_brief = search.best and not lean
    scheme, least = lean or find_least_memory(search, BRIEF_TIED_SHARE if is_brief else TIED_SHARE)
    if not search.infeasible:
        search.adopt(scheme)
        if least is not None and least > search.bound:
            search.infeasible, search.running = True, "ip"
    portfolio.run(search, solver)
    return find_least_memory(search, TIED_SHARE) if least is None and search.solved and is_brief else (scheme, least)


def bounds_of(search: Search) -> BoundReader:
    """For reading a bound outside a solve."""

    def least() -> int:
        return find_least_memory(search, TIED_SHARE, LEAST_MEMORY_SECONDS)[0].peak

    return BoundReader(search.problem, least if takes_search(search.problem) else None)


def takes_search(problem: Problem) -> bool:
    """Say whether the least memory does."""
    return bool(problem.tie) or (problem.tree.storage.has_disk and not problem.leanest.proven)


def find_least_memory(search: Search, share: float = 1, at_most: float = math.inf) -> _Lean:
    """It takes this share of the time."""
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
