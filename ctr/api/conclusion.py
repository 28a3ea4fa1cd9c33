"""From a finished search to a solution."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from ctr.api.solution import Shortfall, Solution, Status
from ctr.api.tree import Tree
from ctr.model.arrays import FREE
from ctr.model.bounds import as_number
from ctr.model.replay.holders import holders_at_peak
from ctr.model.replay.machine import Replay
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.entries import table_of
from ctr.model.scheme.flat import as_parts
from ctr.model.scheme.lists import disk_lists, ends_of, labels_of
from ctr.solvers.search import Search


def conclude(
    tree: Tree, search: Search, bound: Fraction, least_memory: int | None, shortfall: Shortfall | None
) -> Solution:
    best, standing = search.best, search.progress()
    status: Status = "infeasible" if search.infeasible else "unknown"
    if best:
        status = "optimal" if search.solved else "feasible"
    choice = best.choice if best else Choice()
    replay: Any = best and (Replay(0, 0, 0) if tree.storage.is_plain else Replay.of(tree, choice))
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
        joint=labels_of(tree, choice.joint),
        results=labels_of(tree, choice.results),
        stretches=ends_of(tree, choice.stretches),
        disk={} if tree.has_loops else disk_lists(tree, choice.disk),
        disk_peak=replay and replay.disk_peak,
        copy_cost=replay and replay.copy_cost,
        disk_cost=replay and replay.disk_cost,
        parts=table_of(tree, as_parts(tree, choice)) if best and tree.has_loops else [],
        seconds=round(search.clock.elapsed, 6),
        build_seconds=round(search.build_seconds, 6),
        stopped=search.stopped,
        tree=tree,
        shortfall=shortfall,
        choice=choice,
    )


def find_shortfall(search: Search, leanest: Choice) -> Shortfall:
    """For a bound below the peak of the leanest scheme."""
    problem, tree = search.problem, search.problem.tree
    holders = holders_at_peak(tree, leanest)
    if tree.disk_bound is not None and problem.priced(tree.prices).leanest.peak <= search.bound:
        return Shortfall("disk", holders)
    if problem.leanest.peak <= search.bound:
        return Shortfall("ties", holders)
    if tree.shape.fixed[1:].any():
        freed = replace(tree, shape=tree.shape._replace(fixed=np.full_like(tree.shape.fixed, FREE)))
        if replace(problem, tree=freed, tie=None).leanest.peak <= search.bound:
            return Shortfall("fixed", holders)
    return Shortfall("tree", holders)
