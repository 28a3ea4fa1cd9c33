"""The integer program with prices for copies and with a disk, on a tree without `repeat`.

Every checkpoint and every segment of tape gets a second switch, which puts it on the disk. The disk has stacks of its
own, built as those of the memory are. The equations are in docs/internals.md.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pyomo.core as pyo

from ctr.model.scheme import checkpoint
from ctr.model.scheme.choice import Choice, OnDisk
from ctr.model.scheme.ranges import Ends
from ctr.model.storage import DISK, MEMORY, NOWHERE
from ctr.solvers.ip.scaled import LARGEST_BOUND, SLACK, ScaledProblem, unit_for
from ctr.solvers.ip.stretch_model import Stacks, StretchModel


class StorageModel(StretchModel):
    """A joint call is known here as a checkpoint that begins and ends with it."""

    def __init__(self, scaled: ScaledProblem) -> None:
        super().__init__(scaled)
        tree, model, disk = self.tree, self.model, (0, int(scaled.problem.tree.storage.has_disk))
        self.chosen = {(call, call): self.joint(call) for call in range(1, len(tree))} | dict(model.stretch.items())
        segments = [(call, number) for call, tape in enumerate(tree.tape) for number in range(len(tape))]
        model.on_disk = pyo.Var(pyo.Set(dimen=2, initialize=list(self.chosen)), domain=pyo.Binary, bounds=disk)
        model.tape_on_disk = pyo.Var(pyo.Set(dimen=2, initialize=segments), domain=pyo.Binary, bounds=disk)
        for call, number in segments:
            model.tape_on_disk[call, number].setub(disk[1] if tree.tape[call][number] else 0)
        for ends, is_chosen in self.chosen.items():
            self.let.require("on_disk_is_chosen", ends, model.on_disk[ends] <= is_chosen)
        self.beginning: dict[int, list[Ends]] = defaultdict(list)
        """The checkpoints that begin at each call, the outermost first."""
        for ends in sorted(self.chosen, reverse=True):
            self.beginning[ends[0]].append(ends)

        self.stacks.share = lambda switches, key: 1 - getattr(model, switches)[key]
        self.disk: Stacks | None = None
        if tree.disk_bound is not None:
            bound = min(tree.disk_bound, scaled.problem.size_sum)
            self.disk_unit = unit = unit_for(scaled.problem.size_step, bound, LARGEST_BOUND)
            self.disk_bound = bound / unit + SLACK
            self.disk = Stacks(self, self.let, lambda ticks: scaled.in_unit(ticks, unit, self.disk_bound), "_on_disk")
            self.disk.share, self.disk.holds = lambda switches, key: getattr(model, switches)[key], False

    def in_place(self, ends: Ends, place: int) -> Any:
        return self.model.on_disk[ends] if place == DISK else self.chosen[ends] - self.model.on_disk[ends]

    def add(self, call: int) -> None:
        self.stacks.add(call)
        moments = self._moments(call, self.stacks, MEMORY, self.model.peak if self.tree.callees[call] else None)
        # A segment from the disk is in memory while it is pushed, and while it is reversed.
        for number, (tape, overhead) in enumerate(zip(self.tree.tape[call], self.tree.overhead[call], strict=True)):
            is_spilled = self.model.tape_on_disk[call, number]
            moments.append(
                self.stacks.stack[call, number] + self.scaled.size(tape) * is_spilled + self.scaled.size(overhead)
            )
        self.let.largest("peak", call, moments, at_most=self.scaled.bound)
        if self.disk:
            self.disk.add(call)
            moments = self._moments(call, self.disk, DISK, self.model.disk_peak if self.tree.callees[call] else None)
            segments = (self.disk.stack[call, number] for number in range(len(self.tree.tape[call])))
            self.let.largest("disk_peak", call, [*moments, *segments])

    def _moments(self, call: int, stacks: Stacks, place: int, peak: Any) -> list[Any]:
        """List what is in this place inside each callee, and just after each checkpoint is put there."""
        moments = []
        for number, callee in enumerate(self.tree.callees[call]):
            stack = stacks.stack[call, number]
            moments.append(stack + stacks.held[callee] + peak[callee])
            for ends in self.beginning[callee][:-1]:
                moments.append(stack + stacks.size(self.tree.state[callee] or 0) * self.in_place(ends, place))
            if callee in self.closing:
                moments.append(stack + stacks.left[callee])
        return moments

    def finish(self) -> pyo.ConcreteModel:
        if self.disk:
            self.model.fits_disk = pyo.Constraint(expr=self.model.disk_peak[0] <= self.disk_bound)
        return super().finish()

    def extra_cost(self) -> Any:
        tree, storage, cost = self.tree, self.tree.storage, self.scaled.cost
        terms = [
            cost(checkpoint.spilling(storage, tree.tape[call][number])) * is_spilled
            for (call, number), is_spilled in self.model.tape_on_disk.items()
        ]
        for call, checkpoints in self.beginning.items():
            # For each place: whether the stretch directly around the next checkpoint has no snapshot there.
            lacks: list[Any] = [1, 1]
            for number, ends in enumerate(checkpoints):
                size = checkpoint.size(1 + (ends[1] > call), tree.checkpoint[call], tree.state[call] or 0)
                terms.append(cost(self.runs.get(ends, tree.total_cost[call])) * self.chosen[ends])
                for place in storage.places:
                    index, is_there = (*ends, place), self.in_place(ends, place)
                    is_stored = self.let.largest("is_stored", index, [is_there + lacks[place] - 1, 0])
                    terms.append(cost(checkpoint.restoring(storage, size, place, NOWHERE)) * is_there)
                    terms.append(cost(checkpoint.storing(storage, size, place, NOWHERE)) * is_stored)
                    # A held snapshot is in memory wherever it came from, and serves all that begins with it.
                    gives = self.chosen[ends] if storage.hold else is_there
                    lacks[place] = self.let.either("lacks", index, self.chosen[ends], 1 - gives, lacks[place])
                for outer in checkpoints[:number] if storage.hold else ():
                    self.let.require("is_served", (*ends, outer[1]), self.model.on_disk[ends] + self.chosen[outer] <= 1)
        return pyo.quicksum(terms)

    def settings(self, choice: Choice) -> list[tuple[Any, int]]:
        written = {*choice.disk.stretches, *((call, call) for call in choice.disk.joint)}
        spilled = {(call, number) for call, numbers in self.tree.by_call(choice.disk.segments) for number in numbers}
        given = (self.model.on_disk, written), (self.model.tape_on_disk, spilled)
        return super().settings(choice) + [
            (switch, int(key in on)) for each, on in given for key, switch in each.items()
        ]

    def read(self, value: Callable[[Any], float]) -> Choice:
        written, spilled = (
            [key for key, switch in switches.items() if value(switch) > 0.5]
            for switches in (self.model.on_disk, self.model.tape_on_disk)
        )
        joint, stretches = [a for a, z in written if a == z], [(a, z) for a, z in written if a < z]
        segments = [int(self.tree.shape.first_segment[call]) + number for call, number in spilled]
        return super().read(value)._replace(disk=OnDisk(joint, stretches, segments))
