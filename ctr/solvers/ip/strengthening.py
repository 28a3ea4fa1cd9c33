"""Additions that keep some cheapest scheme of an untied problem, and make it much quicker to prove.

They assume the plain objective and no further constraints, so a model handed to a researcher comes without them.
"""

from __future__ import annotations

from typing import Any

import pyomo.core as pyo

from ctr.solvers.ip.model import BasicModel


def pointless_checkpoints(built: BasicModel) -> set[int]:
    """The free calls whose checkpoint is no smaller than anything it could replace."""
    tree = built.tree
    most = [sum(tape) for tape in tree.tape]
    for call in range(len(tree) - 1, 0, -1):
        most[tree.parent[call]] += max(most[call], tree.checkpoint[call] if tree.fixed[call] == "joint" else 0)
    return {call for call in range(1, len(tree)) if not tree.fixed[call] and tree.checkpoint[call] >= most[call]}


def strengthen(built: BasicModel) -> None:
    for call in pointless_checkpoints(built):
        built.model.joint[call].setub(0)
    if built.outline.results:
        _separate_outermost(built)


def _separate_outermost(built: BasicModel) -> None:
    """Tell the outermost joint calls from the nested ones.

    The big Ms let a relaxed solution dodge both the memory and the cost of results. But the first pass is a plain
    knapsack in the outermost calls: it keeps their checkpoints, all tape outside them and every stored result. And
    each call inside one of them is paid for at least twice, whatever is stored.
    """
    model, let, outline, tree = built.model, built.let, built.outline, built.tree
    calls = range(1, len(tree))
    model.outermost = pyo.Var(calls, domain=pyo.Binary)
    inside: list[Any] = [0] * len(tree)  # 1 if the call is, or is in, a joint call
    nesting: list[Any] = [0] * len(tree)  # how many joint calls lie around it, less the outermost
    for call in calls:
        caller, outermost, stored = tree.parent[call], model.outermost[call], model.stored[call]
        nested = model.joint[call] - outermost
        inside[call] = let.sum("inside", call, inside[caller] + outermost, at_most=1)
        nesting[call] = let.sum("nesting", call, nesting[caller] + nested)
        let.require("outermost_is_joint", call, nested >= 0)
        let.require("nested_is_inside", call, nested <= inside[caller])
        let.require("stored_is_restored", call, stored <= nesting[call])
        let.require("stored_is_inside", call, stored <= inside[caller])
        again = let.either("run_again", call, nested, model.rerun[call], 0)
        let.require("run_again_unless_stored", call, again >= outline.cost(tree.cost[call]) * (nested - stored))

    def tape(call: int) -> float:
        return sum(map(outline.size, tree.tape[call]))

    first_pass = pyo.quicksum(
        tape(call) * (1 - inside[call])
        + built.checkpoint(call) * model.outermost[call]
        + outline.size(tree.result[call] or 0) * model.stored[call]
        for call in calls
    )
    model.first_pass_fits = pyo.Constraint(expr=tape(0) + outline.size(tree.overhead[0][-1]) + first_pass <= outline.bound)
    model.extra_cost.expr = pyo.quicksum(
        outline.cost(tree.total_cost[call]) * model.outermost[call] + model.run_again[call] for call in calls
    )
