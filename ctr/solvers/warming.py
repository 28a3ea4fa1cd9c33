"""Tiny solves that bring in a solver's libraries and kernels."""

from ctr.solvers import BASELINES, anneal, baselines, dp
from ctr.solvers.clock import Clock
from ctr.solvers.problem import Problem
from ctr.solvers.search import Search
from ctr.ties import group_calls
from ctr.tree import Tree


def exercise(solver: str) -> None:
    if solver in ("auto", *BASELINES):
        baselines.solve(_search(baselines.MAX_UNCOMPILED_CALLS), "lmd")
    if solver in ("auto", "ip", "dp"):
        dp.solve(_search(3))
    if solver in ("auto", "ip", "anneal"):
        anneal.solve(_search(3), patience=1)
    if solver in ("auto", "ip"):
        from ctr.solvers import ip

        ip.solve(_search(3))


def _search(callees: int) -> Search:
    leaves = [{"id": leaf, "parent": "root", "tape": 3, "checkpoint": 1, "cost": 1} for leaf in range(callees)]
    tree = Tree.from_dict({"calls": [{"id": "root", "tape": [0] * (callees + 1), "cost": 1}, *leaves]})
    return Search(Problem(tree, group_calls(tree)), bound=3 * callees - 1, clock=Clock(3600))
