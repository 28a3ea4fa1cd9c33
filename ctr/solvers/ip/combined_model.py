"""The integer program with stretches and result checkpoints together, for tiny trees.

Joint calls and stretches are alike here, and are called checkpoints. A result waits until the second checkpoint around
it, from the inside, is recorded. Which one that is cannot be summed up call by call, so every moment gets a constraint
of its own, from the root down, with a variable for each result that may be waiting.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import pyomo.core as pyo

from ctr.solvers.ip.moments import Moment
from ctr.solvers.ip.scaled import ScaledProblem
from ctr.solvers.ip.stretch_model import StretchModel


class _Checkpoint(NamedTuple):
    first: int
    last: int
    """The same call, for a joint one."""
    end: int
    """The first call after it."""
    size: int
    run: int
    switch: Any

    def holds(self, other: _Checkpoint) -> bool:
        return other is not self and self.first <= other.first and other.end <= self.end


class CombinedModel(StretchModel):
    def __init__(self, scaled: ScaledProblem) -> None:
        super().__init__(scaled)
        tree = self.tree
        self.add_switches("stored", lambda _, call: (0, int(self.groups.storable[call])))
        self.results = {call: scaled.size(size) for call, size in enumerate(tree.result) if call and size}
        self.checkpoints = [
            _Checkpoint(call, call, tree.end[call], tree.checkpoint[call], tree.total_cost[call], self.joint(call))
            for call in range(1, len(tree))
        ] + [
            _Checkpoint(first, last, tree.end[last], tree.state[first] or 0, run, self.model.stretch[first, last])
            for (first, last), run in self.runs.items()
        ]
        self._in_use = cache(self._add_in_use)

    def add(self, call: int) -> None:
        super().add(call)
        tree, model = self.tree, self.model
        if call:
            again = self.scaled.cost(tree.cost[call]) + sum(model.rerun[callee] for callee in tree.callees[call])
            self.let.either("rerun", call, model.stored[call], 0, again)

    def finish(self) -> pyo.ConcreteModel:
        tree = self.tree
        for call, overheads in enumerate(tree.overhead):
            for segment, overhead in enumerate(overheads):
                memory = self._in_use(Moment(call, segment)) + self.scaled.size(overhead)
                self.let.require("fits_reversing", (call, segment), memory <= self.scaled.bound)
        for checkpoint in self.checkpoints:
            self._add_run(checkpoint)
        return super().finish()

    def extra_cost(self) -> Any:
        return pyo.quicksum(self.model.paid.values()) if self.checkpoints else 0

    def _around(self, call: int) -> list[_Checkpoint]:
        return [each for each in self.checkpoints if each.first <= call < each.end]

    def _add_in_use(self, moment: Moment) -> Any:
        """The stack, and the results that have two checkpoints around them which lie behind this moment."""
        tree, stacks = self.tree, self.stacks
        memory = sum(stacks.stack[at] + stacks.held.get(at.call, 0) for at in moment.path(tree))
        following = [*tree.callees[moment.call], tree.end[moment.call]][moment.segment]
        for call, size in self.results.items():
            behind = [c.switch for c in self._around(call) if c.end <= following and not c.first <= moment.call < c.end]
            if len(behind) > 1:
                memory += size * self.let.forced("behind", (call, *moment), behind, 2, 1 - self.model.stored[call])
        return memory

    def _add_run(self, checkpoint: _Checkpoint) -> None:
        """The cost of the run without taping. Memory is highest as it begins, if results are then restored."""
        tree, model, let, scaled = self.tree, self.model, self.let, self.scaled
        first, last = index = checkpoint.first, checkpoint.last
        outer = [each for each in self.checkpoints if each.holds(checkpoint)]
        is_nested = let.any("is_nested", index, [each.switch for each in outer]) if outer else 0
        calls = [call for call in tree.callees[tree.parent[first]] if first <= call <= last]
        between = scaled.cost(checkpoint.run - sum(tree.total_cost[call] for call in calls))
        again = let.either("again", index, checkpoint.switch, between + sum(model.rerun[call] for call in calls), 0)
        let.largest("paid", index, [again, scaled.cost(checkpoint.run) * (checkpoint.switch - is_nested)])
        if not outer:
            return

        caller = tree.parent[first]
        on_top = self.stacks.held[first] if tree.hold_checkpoints else scaled.size(checkpoint.size) * checkpoint.switch
        memory = on_top + self._in_use(Moment(caller, tree.callees[caller].index(first)))
        for call, size in self.results.items():
            # It waits if it lies in the checkpoint that is being recorded, and in another inside that.
            if first <= call < max(each.end for each in outer):
                inner = [each.switch for each in self._around(call) if not each.holds(checkpoint)]
                unless = 3 - model.stored[call] - checkpoint.switch - is_nested
                unless += sum(each.switch for each in outer if each.end <= call)
                memory += size * let.forced("ahead", (call, *index), inner, 1, unless)
        let.require("fits_running", index, memory <= scaled.bound)
