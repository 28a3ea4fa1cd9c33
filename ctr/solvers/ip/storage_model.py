"""The integer program with prices for copies and with a disk, on a tree without `repeat`.

Every checkpoint and every segment of tape gets a second switch, which puts it on the disk. The disk has stacks of its
own, built as those of the memory are. The equations are in docs/internals.md.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import pyomo.core as pyo

from ctr.model.scheme import checkpoint
from ctr.model.scheme.choice import Choice, OnDisk
from ctr.model.scheme.ranges import Ends
from ctr.model.storage import DISK, NOWHERE
from ctr.solvers.ip.model import switched_on
from ctr.solvers.ip.scaled import LARGEST_BOUND, SLACK, ScaledProblem, unit_for
from ctr.solvers.ip.stretch_model import StackVariables, StretchModel


class StorageModel(StretchModel):
    def __init__(self, scaled: ScaledProblem) -> None:
        super().__init__(scaled)
        tree, model, disk = self.tree, self.model, (0, int(scaled.problem.tree.storage.has_disk))
        segments = [(call, number) for call, tape in enumerate(tree.tape) for number in range(len(tape))]
        model.on_disk = pyo.Var(pyo.Set(dimen=2, initialize=list(self.chosen)), domain=pyo.Binary, bounds=disk)
        model.tape_on_disk = pyo.Var(pyo.Set(dimen=2, initialize=segments), domain=pyo.Binary, bounds=disk)
        self.on_disk, self.tape_on_disk = model.on_disk, model.tape_on_disk
        for call, number in segments:
            model.tape_on_disk[call, number].setub(disk[1] if tree.tape[call][number] else 0)
        for ends, is_chosen in self.chosen.items():
            self.let.require("on_disk_is_chosen", ends, model.on_disk[ends] <= is_chosen)
        self.beginning: dict[int, list[Ends]] = defaultdict(list)
        """The checkpoints that begin at each call, the outermost first."""
        for ends in sorted(self.chosen, reverse=True):
            self.beginning[ends[0]].append(ends)

        self.disk: StackVariables | None = None
        if tree.disk_bound is not None:
            bound = min(tree.disk_bound, scaled.problem.size_sum)
            unit = unit_for(scaled.problem.size_step, bound, LARGEST_BOUND)
            self.disk_bound = bound / unit + SLACK
            size = partial(scaled.in_unit, unit=unit, bound=self.disk_bound)
            self.disk = StackVariables(self, self.let, size, "_on_disk", at=DISK)

    def snapshots(self, call: int, place: int) -> list[Any]:
        return [self.in_place(ends, place) for ends in self.beginning[call][:-1]]

    def add(self, call: int) -> None:
        super().add(call)
        if self.disk:
            self.disk.add(call)
            self.disk.add_peak(call, "disk_peak")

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
        settings = [(switch, int(key in written)) for key, switch in self.on_disk.items()]
        settings += [(switch, int(key in spilled)) for key, switch in self.tape_on_disk.items()]
        return super().settings(choice) + settings

    def read(self, value: Callable[[Any], float]) -> Choice:
        written, spilled = (switched_on(switches, value) for switches in (self.on_disk, self.tape_on_disk))
        joint, stretches = [a for a, z in written if a == z], [(a, z) for a, z in written if a < z]
        segments = [int(self.tree.shape.first_segment[call]) + number for call, number in spilled]
        return super().read(value)._replace(disk=OnDisk(joint, stretches, segments))
