"""The integer programs without stretches.

Their equations are in docs/internals.md, under the same names.

Every quantity belongs to one call and is measured from the stack below that call, so it does not depend on where the
call stands. With ties, equal subtrees therefore share their variables. Variables are indexed by call number.
The switches `joint` and `stored` become `joint_group` and `stored_group` with ties, and are indexed by group.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import pyomo.core as pyo

from ctr.model.arrays import FREE, JOINT, SPLIT
from ctr.model.scheme.choice import Choice
from ctr.solvers.ip.copies import StackedCopies
from ctr.solvers.ip.linearizer import Linearizer
from ctr.solvers.ip.scaled import MeasuredSegment, ScaledProblem


def switched_on(switches: pyo.Var, value: Callable[[Any], float]) -> list[Any]:
    return [index for index, switch in switches.items() if value(switch) > 0.5]


class BasicModel:
    """Argument checkpoints alone. Call `add` for each of the scaled problem's calls, then `finish`."""

    def __init__(self, scaled: ScaledProblem) -> None:
        self.scaled, self.tree, self.groups = scaled, scaled.problem.tree, scaled.problem.groups
        self.model = pyo.ConcreteModel("call_tree_reversal")
        self.let = Linearizer(self.model)
        modes = {FREE: (0, 1), SPLIT: (0, 0), JOINT: (1, 1)}
        self.switches: dict[str, pyo.Var] = {}
        self.add_switches("joint", lambda _, group: modes[self.groups.fixed[group]])
        self._stacked = StackedCopies("piled", scaled, self.joint, scaled.size)

    def add_switches(self, name: str, bounds: Callable[[Any, int], tuple[int, int]]) -> None:
        """One for each group but the root's."""
        self.switches[name] = pyo.Var(range(1, len(self.groups)), domain=pyo.Binary, bounds=bounds)
        self.model.add_component(f"{name}_group" if self.scaled.tied else name, self.switches[name])

    def add(self, call: int) -> None:
        model, let, room = self.model, self.let, self.scaled.room(call)
        segments = list(self.scaled.measured_segments(call))
        stack: Any = 0
        moments = []
        for measured in segments:
            passed = sum(count * (self.piled(c) + model.kept[c]) for c, count in measured.passed.items())
            stack = let.sum("stack", (call, measured.segment), stack + passed + measured.tape, at_most=room)
            if measured.overhead or measured.callee is None:
                moments.append(stack + measured.overhead)
            if measured.callee is not None:
                moments.append(stack + self.piled(measured.callee) + self.reach(measured.callee))
        let.largest("peak", call, moments, at_most=room)
        if call:
            self.add_modes(call, segments, recorded=stack)

    def finish(self) -> pyo.ConcreteModel:
        model, scaled = self.model, self.scaled
        model.fits = pyo.Constraint(expr=model.peak[0] <= scaled.bound)
        model.extra_cost = pyo.Expression(expr=self.extra_cost())
        model.objective = pyo.Objective(expr=model.extra_cost)
        return model

    def extra_cost(self) -> Any:
        return pyo.quicksum(self.scaled.copies[call] * self.rerecording(call) for call in self.scaled.calls if call)

    def settings(self, choice: Choice) -> list[tuple[Any, int]]:
        """Each switch with its value in the scheme."""
        pairs = zip(self.switches.values(), map(self.groups.containing, choice[:2]), strict=False)
        return [(switch, min(int(group in on), switch.ub)) for kind, on in pairs for group, switch in kind.items()]

    def read(self, value: Callable[[Any], float]) -> Choice:
        return self.groups.choice(*(switched_on(kind, value) for kind in self.switches.values()))

    def piled(self, call: int) -> Any:
        """What a repeated call has left on the stack before its last copy."""
        earlier = self.tree.repeat[call] - 1
        return earlier and self._stacked.total(self.let, Counter([(call, earlier)]))

    def joint(self, call: int) -> Any:
        return self.switches["joint"][int(self.groups.of_call[call])]

    def checkpoint(self, call: int) -> float:
        return self.scaled.size(self.tree.checkpoint[call])

    def add_modes(self, call: int, segments: list[MeasuredSegment], recorded: Any) -> None:
        """What the call leaves in memory for its caller to build on."""
        self.let.either("kept", call, self.joint(call), self.checkpoint(call), recorded)

    def reach(self, call: int) -> Any:
        """The most memory during the call's reversal."""
        held = self.checkpoint(call) if self.tree.hold_checkpoints else 0
        return self.model.peak[call] + held * self.joint(call)

    def rerecording(self, call: int) -> Any:
        """The extra cost of the call's being joint."""
        return self.scaled.cost(self.tree.total_cost[call]) * self.joint(call)


class ResultModel(BasicModel):
    """Argument and result checkpoints.

    A result is stored if two joint calls lie around it. It waits until the outer of the nearest two is recorded.
    """

    def __init__(self, scaled: ScaledProblem) -> None:
        super().__init__(scaled)
        storable = self.groups.storable
        self.add_switches("stored", lambda _, group: (0, int(storable[group])))

    def add_modes(self, call: int, segments: list[MeasuredSegment], recorded: Any) -> None:
        model, let, scaled = self.model, self.let, self.scaled
        joint, stored = self.joint(call), self.switches["stored"][int(self.groups.of_call[call])]
        checkpoint, room = self.checkpoint(call), scaled.room(call)

        def over_callees(variables: str) -> Any:
            passed = (item for measured in segments for item in measured.passed.items())
            return sum(count * getattr(model, variables)[callee] for callee, count in passed)

        # Results at or inside the call: `near` with no joint call in between, `far` with one.
        near = let.either("near", call, stored, scaled.size(self.tree.result[call] or 0), over_callees("near_if_split"))
        near_if_split = let.either("near_if_split", call, joint, 0, near)
        near_if_joint = let.either("near_if_joint", call, joint, near, 0)
        let.require("near_is_split_or_joint", call, near_if_split + near_if_joint >= near)
        far_until = {}
        far: Any = 0
        for measured in segments:
            passed = sum(count * model.waiting[callee] for callee, count in measured.passed.items())
            far = far_until[measured.segment] = let.sum("far", (call, measured.segment), far + passed)
        let.sum("waiting", call, far + near_if_joint)
        let.either("kept", call, joint, checkpoint + far, recorded, at_most=max(room, checkpoint))

        # While a call is recorded again, the results of the callees still ahead are waiting on top of its stack.
        moments = [recorded]
        for segment, _, _, _, callee in segments[:-1]:
            ahead = far - far_until[segment] - model.waiting[callee]
            moments.append(model.stack[call, segment] + model.entering[callee] + ahead)
        surge = let.largest("surge", call, moments)
        let.either("entering", call, joint, checkpoint + far + near, surge)
        let.either("surge_if_joint", call, joint, surge, 0, at_most=room)
        let.largest("height", call, [model.peak[call], model.surge_if_joint[call]], at_most=room)

        cost = scaled.cost(self.tree.cost[call])
        rerun = let.either("rerun", call, stored, 0, cost + over_callees("rerun"))
        rerecord = let.sum("rerecord", call, cost + over_callees("share"))
        share = let.either("share", call, joint, rerun, rerecord)  # of its caller's `rerecord`
        let.require("share_covers_rerun", call, share >= rerun)
        let.either("paid", call, joint, rerecord, 0)

    def reach(self, call: int) -> Any:
        return super().reach(call) - self.model.peak[call] + self.model.height[call]

    def rerecording(self, call: int) -> Any:
        return self.model.paid[call]
