"""`solve`: from a tree and a bound to a replayed solution."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import cache
from numbers import Integral
from typing import TYPE_CHECKING

from ctr import least
from ctr.bounds import Bound, Bounds, as_number
from ctr.errors import InputError, located, quoted
from ctr.exact import read_number, to_ticks
from ctr.scheme import Choice, Scheme
from ctr.solution import Progress, Shortfall, Solution, Status
from ctr.solvers import auto, check_options
from ctr.solvers.clock import Clock
from ctr.solvers.problem import Problem
from ctr.solvers.search import Incumbent, Search
from ctr.solvers.tied_memory import least_tied_memory
from ctr.ties import group_calls
from ctr.timeline import Timeline
from ctr.tree import Tree, as_tree

if TYPE_CHECKING:
    import networkx as nx

    from ctr.solvers.ip.program import Program


def solve(
    tree: Tree | nx.DiGraph,
    bound: Bound,
    solver: str = "auto",
    result_checkpoints: bool = False,
    tie: str | None = None,
    time_limit: float | Clock = 60,
    gap: float = 1e-4,
    seed: int = 0,
    *,
    threads: int | None = None,
    highs_options: Mapping[str, object] | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Solution:
    """Find the cheapest scheme whose peak is within the bound.

    `bound` is a number in the tree's unit, or a text such as "1.5GiB", "40%" (of the all-split peak) or "min".
    The search ends once the scheme is proven within `gap` of the least extra cost. At the time limit, or on Ctrl-C,
    it returns the best scheme so far, and `stopped` says so. `progress` is called on every improvement.
    """
    clock = read_clock(time_limit)
    check_options(solver, result_checkpoints, tie)
    if isinstance(seed, bool) or not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed: {quoted(seed)} is not a whole number from 0 up")
    tree = as_tree(tree)
    problem = Problem(tree, group_calls(tree, tie), clock.is_up)
    if options := dict(highs_options or {}):
        from ctr.solvers.ip.highs import configured

        configured(options)  # a misspelt one is refused even if HiGHS turns out not to be needed
    search = Search(
        problem, 0, clock, result_checkpoints, read_gap(gap), seed, read_threads(threads), options, progress
    )

    @cache
    def leanest() -> tuple[Incumbent, int | None]:
        if not tie:
            return Incumbent(problem.leanest.choice, problem.leanest.of_call[0], 0), problem.least_memory
        # Under ties this is a search of its own, which is worth little time once some scheme is known to fit.
        return least_tied_memory(search, 0.05 if search.best else 0.3)

    with clock.running():
        _ = problem.leanest  # It must not be cut short by a part of the time running out.
        exact_bound = Bounds(problem, lambda: leanest()[0].peak).read(bound)
        search.bound = to_ticks(exact_bound, tree.memory_places)
        if tie:
            search.offer_obvious()
        had_little_time = search.best and not leanest.cache_info().currsize
        lean, least_memory = leanest()
        if tie and not search.infeasible:
            search.adopt(lean)
            if least_memory is not None and least_memory > search.bound:
                search.infeasible, search.running = True, "ip"
        auto.run(search, solver)
        if tie and least_memory is None and search.solved and had_little_time:
            lean, least_memory = least_tied_memory(search, 0.3)
        shortfall = (
            find_shortfall(search, lean.choice) if (least_memory or 0) > search.bound or search.infeasible else None
        )
        return conclude(search, exact_bound, least_memory, shortfall)


def conclude(search: Search, bound: Fraction, least_memory: int | None, shortfall: Shortfall | None) -> Solution:
    tree, best, standing = search.problem.tree, search.best, search.progress()
    status: Status = "infeasible" if search.infeasible else "unknown"
    if best:
        status = "optimal" if search.solved else "feasible"
    scheme = Scheme.from_choice(tree, best.choice) if best else Scheme()
    return Solution(
        status=status,
        solver=best.solver if best else search.running,
        bound=as_number(bound),
        peak=tree.as_memory(best.peak) if best else None,
        cost=standing.cost,
        extra_cost=tree.as_cost(best.extra) if best else None,
        lower_bound=None if search.infeasible else standing.lower_bound,
        gap=standing.gap,
        least_memory=None if least_memory is None else tree.as_memory(least_memory),
        joint=list(scheme.joint),
        results=list(scheme.results),
        seconds=round(search.clock.elapsed, 6),
        build_seconds=round(search.build_seconds, 6),
        stopped=search.stopped,
        tree=tree,
        shortfall=shortfall,
    )


def find_shortfall(search: Search, leanest: Choice) -> Shortfall:
    """For a bound below the peak of the leanest scheme."""
    problem, tree = search.problem, search.problem.tree
    holders = Timeline.of(tree, leanest).holders_at_peak()
    if problem.leanest.of_call[0] <= search.bound:
        return Shortfall("ties", holders)
    if any(tree.fixed[1:]):
        freed = least.leanest(replace(tree, fixed=[None] * len(tree)), problem.is_late)
        if freed.of_call[0] <= search.bound:
            return Shortfall("fixed", holders)
    return Shortfall("tree", holders)


def integer_program(
    tree: Tree | nx.DiGraph, bound: Bound, result_checkpoints: bool = False, tie: str | None = None
) -> Program:
    """The problem as a Pyomo model to read, change, solve or write to a file."""
    from ctr.solvers.ip.program import Program

    return Program(as_tree(tree), bound, result_checkpoints, tie, Clock(math.inf))


def least_memory(tree: Tree | nx.DiGraph, tie: str | None = None, time_limit: float = 60) -> float | None:
    """The least bound at which any scheme fits. It is None if it was not proven in time, which mostly takes ties."""
    tree = as_tree(tree)
    clock = read_clock(time_limit)
    problem = Problem(tree, group_calls(tree, tie), clock.is_up)
    with clock.running():
        found = least_tied_memory(Search(problem, 0, clock))[1] if tie else problem.least_memory
    return None if found is None else tree.as_memory(found)


def bound_at(tree: Tree | nx.DiGraph, tightness: float) -> float:
    """The bound that is this share of the way from the all-split peak (0) down to the least memory (1)."""
    tree = as_tree(tree)
    return Bounds(Problem(tree, group_calls(tree))).at(tightness)


def read_clock(time_limit: float | Clock) -> Clock:
    """A command passes its own clock to make several steps share one limit."""
    return time_limit if isinstance(time_limit, Clock) else Clock(read_time_limit(time_limit))


def read_time_limit(seconds: float) -> float:
    with located("time limit"):
        return math.inf if seconds == math.inf else float(read_number(seconds))


def read_gap(gap: float | Decimal) -> Fraction:
    with located("gap"):
        return Fraction(read_number(gap))


def read_threads(threads: int | None) -> int:
    if threads is None:
        return min(4, os.cpu_count() or 1)
    if not isinstance(threads, Integral) or threads < 1:
        raise InputError(f"threads: {quoted(threads)} is not a whole number from 1 up")
    return int(threads)
