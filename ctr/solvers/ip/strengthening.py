"""Additions that keep some cheapest scheme, and make it much quicker to prove.

They assume the plain objective and no further constraints, so a model handed to a researcher comes without them.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

import pyomo.core as pyo

from ctr._base.clock import Clock
from ctr.solvers.ip.model import BasicModel
from ctr.solvers.ip.storage_model import StorageModel
from ctr.solvers.ip.stretch_model import StretchModel


def strengthen(built: BasicModel, clock: Clock) -> None:
    if isinstance(built, StorageModel):
        return
    if isinstance(built, StretchModel):
        _drop_last_stretches(built)
        return
    inside = _separate_outermost(built, clock)
    if built.scaled.tied:
        return  # what suits one call of a group may not suit another
    for call in built.scaled.problem.better_split:
        built.model.joint[call].setub(0)
    if built.scaled.results:
        _price_nesting(built, inside, clock)


def _drop_last_stretches(built: StretchModel) -> None:
    """The last thing in a stretch is recorded at once, so a checkpoint of it saves nothing.

    Only a held snapshot can: it serves in place of the checkpoint of a joint call, which may be larger.
    """
    tree, stretch = built.tree, built.model.stretch
    for last, closing in built.closing.items():
        needless = [f for f in closing if not tree.hold_checkpoints or tree.checkpoint[f] <= (tree.state[f] or 0)]
        for first in needless:
            built.let.require("is_longest", (first, last), stretch[first, last] <= closing[first])
        if tree.fixed[last] is None:
            built.let.require("last_is_split", last, built.joint(last) + sum(closing.values()) <= 1)


def _separate_outermost(built: BasicModel, clock: Clock) -> dict[int, Any]:
    """Tell the outermost joint calls from the nested ones. Returns for each call whether it is, or is in, one.

    The big Ms let a relaxed solution dodge much of the memory. But the first pass is a plain knapsack in the outermost
    joint calls: it keeps their checkpoints, all tape outside them, and every stored result.
    With ties, each variable here is a share of the copies of its call.
    """
    model, let, scaled, tree = built.model, built.let, built.scaled, built.tree
    calls = scaled.calls[-2::-1]
    model.outermost = pyo.Var(calls, domain=pyo.UnitInterval if scaled.tied else pyo.Binary)
    callers: dict[int, Counter[int]] = defaultdict(Counter)
    for caller in scaled.calls:
        for callee in tree.callees[caller]:
            callers[scaled.twin[callee]][caller] += scaled.copies[caller] * tree.repeat[callee]
    inside: dict[int, Any] = {0: 0}
    first_pass = [scaled.size(sum(tree.tape[0]) + tree.overhead[0][-1])]
    for call in calls:
        clock.check()
        copies, outermost = scaled.copies[call], model.outermost[call]
        above = sum(count / copies * inside[caller] for caller, count in callers[call].items())
        inside[call] = let.sum("inside", call, above + outermost, at_most=1)
        let.require("outermost_is_joint", call, outermost <= built.joint(call))
        let.require("nested_is_inside", call, built.joint(call) - outermost <= above)
        first_pass.append(scaled.size(copies * sum(tree.tape[call])) * (1 - inside[call]))
        first_pass.append(scaled.size(copies * tree.checkpoint[call]) * outermost)
        if scaled.results and not scaled.tied:
            first_pass.append(scaled.size(tree.result[call] or 0) * model.stored[call])
    model.first_pass_fits = pyo.Constraint(expr=pyo.quicksum(first_pass) <= scaled.bound)
    return inside


def _price_nesting(built: BasicModel, inside: dict[int, Any], clock: Clock) -> None:
    """Restate the cost: an outermost joint call costs one whole run whatever is stored, and a nested one a rerun."""
    model, let, scaled, tree = built.model, built.let, built.scaled, built.tree
    nesting: list[Any] = [0] * len(tree)  # how many joint calls lie around each call, less the outermost
    extra = []
    for call, outermost in model.outermost.items():
        clock.check()
        caller, stored, nested = tree.parent[call], model.stored[call], model.joint[call] - outermost
        nesting[call] = let.sum("nesting", call, nesting[caller] + nested)
        let.require("stored_is_restored", call, stored <= nesting[call])
        let.require("stored_is_inside", call, stored <= inside[caller])
        again = let.either("run_again", call, nested, model.rerun[call], 0)
        let.require("run_again_unless_stored", call, again >= scaled.cost(tree.cost[call]) * (nested - stored))
        extra.append(scaled.cost(tree.total_cost[call]) * outermost + again)
    model.extra_cost.expr = pyo.quicksum(extra)
