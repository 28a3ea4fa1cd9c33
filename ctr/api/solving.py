"""`solve`: from a tree and a bound to a replayed solution."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from ctr._base.clock import Clock
from ctr._base.errors import InputError
from ctr.api.conclusion import conclude, find_shortfall
from ctr.api.cost_limit import least_peak
from ctr.api.options import read_clock, read_gap, read_seed, read_threads
from ctr.api.solution import Solution
from ctr.api.tree import Tree, as_tree
from ctr.formats.storage import Disk
from ctr.model.bounds import Bound, BoundReader
from ctr.model.problem import Problem
from ctr.model.tree import CallTree
from ctr.solvers import Progress, check_options
from ctr.solvers.running import bounds_of, find_least_memory, run_search, takes_search
from ctr.solvers.search import Search

if TYPE_CHECKING:
    import networkx as nx

    from ctr.api.program import Program


def solve(
    tree: Tree | nx.DiGraph,
    bound: Bound | None = None,
    solver: str = "auto",
    result_checkpoints: bool = False,
    tie: str | None = None,
    time_limit: float | Clock = 60,
    gap: float = 1e-4,
    seed: int = 0,
    *,
    max_extra_cost: Bound | None = None,
    stretches: bool = True,
    copy: float | str | None = None,
    disk: Disk = None,
    threads: int | None = None,
    highs_options: Mapping[str, object] | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Solution:
    """Find the cheapest scheme whose peak is within the bound.

    `bound` is a number in the tree's unit, or a text such as "1.5GiB", "40%" (of the all-split peak) or "min".
    Stretches are used wherever the tree gives a `state`, unless `stretches` is false.
    `copy` and `disk` take the place of the tree's own storage, as in `Tree.with_storage`.
    The search ends once the scheme is proven within `gap` of the least extra cost. At the time limit, or on Ctrl-C,
    it returns the best scheme so far, and `stopped` says so. `progress` is called on every improvement.

    With `max_extra_cost` in place of a bound, such as "10%" (of one run), it finds the least peak at that price.
    """
    clock = read_clock(time_limit)
    seed = read_seed(seed)
    tree = as_tree(tree).with_storage(copy, disk)
    check_options(solver, result_checkpoints, tie, tree.storage.has_disk)
    if bound is None and max_extra_cost is not None:
        again = partial(solve, stretches=stretches, threads=threads, highs_options=highs_options, progress=progress)
        return least_peak(
            tree,
            max_extra_cost,
            read_gap(gap),
            clock,
            lambda bound, gap: again(tree, bound, solver, result_checkpoints, tie, clock, gap, seed),
        )
    if bound is None or max_extra_cost is not None:
        raise InputError("give either a bound or max_extra_cost")
    problem = Problem(tree, tie, clock.is_up, stretches)
    if options := dict(highs_options or {}):
        from ctr.solvers.ip.highs import configured

        configured(options)  # a misspelt one is refused even if HiGHS turns out not to be needed
    search = Search(
        problem, 0, clock, result_checkpoints, read_gap(gap), seed, read_threads(threads), options, progress
    )

    with clock.running():
        exact_bound, leanest, least_memory = run_search(search, solver, bound)
        is_too_tight = (least_memory or 0) > search.bound or search.infeasible
        shortfall = find_shortfall(search, leanest or problem.leanest.choice) if is_too_tight else None
        return conclude(tree, search, exact_bound, least_memory, shortfall)


def integer_program(
    tree: Tree | nx.DiGraph,
    bound: Bound,
    result_checkpoints: bool = False,
    tie: str | None = None,
    *,
    stretches: bool = True,
) -> Program:
    """The problem as a Pyomo model to read, change, solve or write to a file."""
    from ctr.api.program import Program

    return Program(as_tree(tree), bound, result_checkpoints, tie, Clock(math.inf), stretches)


def least_memory(
    tree: Tree | nx.DiGraph, tie: str | None = None, time_limit: float = 60, *, stretches: bool = True
) -> float | None:
    """The least bound at which any scheme fits. It is None if its search, for ties or a disk, ran out of time."""
    tree = as_tree(tree)
    clock = read_clock(time_limit)
    check_options("auto", False, tie, tree.storage.has_disk)
    problem = Problem(tree, tie, clock.is_up, stretches)
    with clock.running():
        found = find_least_memory(Search(problem, 0, clock))[1] if takes_search(problem) else problem.least_memory
    return None if found is None else tree.as_memory(found)


def bound_at(tree: Tree | nx.DiGraph, tightness: float, *, stretches: bool = True) -> float:
    """The bound that is this share of the way from the all-split peak (0) down to the least memory (1)."""
    return bounds_for(as_tree(tree), stretches).at(tightness)


def bounds_for(tree: CallTree, stretches: bool = True) -> BoundReader:
    return bounds_of(Search(Problem(tree, stretches_allowed=stretches), 0, Clock(math.inf)))
