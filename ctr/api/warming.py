"""Loading and compiling ahead of a solve, so that it can be timed without that."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction

import numpy as np

from ctr._base import kernels
from ctr._base.clock import Clock
from ctr.api.tree import Tree
from ctr.model.problem import Problem
from ctr.model.replay.machine import measure
from ctr.model.scheme.choice import Choice
from ctr.solvers import SOLVERS, abilities, long_loops, portfolio
from ctr.solvers.dp.layout import Layout
from ctr.solvers.dp.pricing import priced_curves
from ctr.solvers.search import Search


def warm_up(solver: str, calls: int = 0, loops: bool = False, disk: bool = False) -> None:
    """Run tiny solves that bring in all that a solver may need for a tree of this many calls.

    `loops` says that the tree gives a `state` or a `repeat`.
    """
    wanted = abilities(solver)
    uses_all = solver not in SOLVERS or SOLVERS[solver].wants_start
    for each in SOLVERS.values():
        if uses_all or each.name == solver:
            each.solve(_search(max(3, each.changes_method_above)))
    if loops and wanted.loops:
        step = {"parent": "root", "checkpoint": 7, "state": 7, "cost": 1, "repeat": 100}
        steps = [step | {"id": number, "tape": 3 + number} for number in range(12)]
        tree = Tree.from_dict({"calls": [{"id": "root", "tape": [0] * 13, "cost": 1}, *steps]})
        search = Search(Problem(tree), 90, Clock(3600))
        if solver in ("auto", "dp"):
            long_loops.SOLVER.solve(search, rounds=1)
        portfolio.run(replace(search, gap=Fraction(1, 2)), solver)
        if disk and wanted.disk:
            tree = Tree.from_dict({"calls": [{"id": "root", "tape": [0, 0], "cost": 1}, steps[0] | {"repeat": 500}]})
            tree = tree.with_storage(disk=1)
            portfolio.run(Search(Problem(tree), 20, Clock(3600), gap=Fraction(1, 100)), solver)
    if calls > kernels.MOST_INTERPRETED:
        search = _search(kernels.MOST_INTERPRETED)
        problem = search.problem
        measure(problem.tree, Choice([1], [1]))
        _ = problem.leanest, problem.twin, problem.better_split
        if uses_all or solver == "dp":
            priced_curves(Layout(problem, search.bound, search.bound), np.zeros(1, np.int64), np.zeros(1))


def _search(callees: int) -> Search:
    leaves = [{"id": leaf, "parent": "root", "tape": 3, "checkpoint": 1, "cost": 1} for leaf in range(callees)]
    tree = Tree.from_dict({"calls": [{"id": "root", "tape": [0] * (callees + 1), "cost": 1}, *leaves]})
    return Search(Problem(tree), bound=3 * callees - 1, clock=Clock(3600))
