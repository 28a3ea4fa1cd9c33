"""A phase of a long row with the disk as a second level. Its ladder says what the steps cost in memory alone."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from math import ceil, inf
from typing import Any

import numpy as np

from ctr._base.nested import finish
from ctr.model.scheme import checkpoint
from ctr.model.scheme.parts import Call, Part
from ctr.model.storage import DISK
from ctr.solvers.disk_level import HULL, Builder, Level, cost_by_prices, plan_by_prices
from ctr.solvers.long_loops.cutter import Cutter, NoSchemeError
from ctr.solvers.long_loops.ladder import Ladder, cell_of
from ctr.solvers.long_loops.steps import NO_KIND

PLANNED_CELLS, ESTIMATED_CELLS = 128, 8
"""A bounded disk is divided into at most so many."""
SPILLED_LEAF = Call(spilled=frozenset([0]))


class TwoLevel:
    samples = 12, 3

    def __init__(self, cutter: Cutter, loops: range, room: float) -> None:
        """`room` is the part of the disk that these loops may take."""
        self.cutter, self.room, self.storage = cutter, room, cutter.steps.problem.tree.storage
        steps, own = cutter.steps, slice(loops.start, loops.stop)
        self.start, self.stop = steps.start[[loops.start, loops.stop]].tolist()
        count, has_state = steps.times[own].astype(float), steps.state[own] < inf
        self.weight = np.average(steps.weight[own], weights=count) or 1.0
        self.has_states = has_state @ count > count.sum() / 2
        self.may_join = steps.may_join[own].all()
        sizes = np.where(has_state & self.has_states, steps.state[own], steps.checkpoint[own])
        self.size, gap = np.average(sizes, weights=count), steps.gap[own]
        # A step that is taped to the disk is there with the segment after it. So is a stretch.
        kinds = cutter.kind[own]
        scale = np.array([*(each.spilled[1] / (each.tape or 1) for each in cutter.costs), 0])[kinds] * steps.kept[own]
        taping = np.where(kinds == NO_KIND, checkpoint.spilling(self.storage, steps.kept[own]), scale)
        self.gap_cost = np.average(checkpoint.spilling(self.storage, gap) * (gap > 0), weights=count)
        self.taping = np.average(taping, weights=count) + self.gap_cost
        self.may_tape = steps.may_split[own].all() and (~steps.has_callees[own] | (kinds != NO_KIND)).all()
        self.tape_room = (steps.kept[own] + gap).max() or 1
        self.snapshot_room = (np.maximum(sizes, steps.checkpoint[own]) + gap).max() or 1
        self.least = max(cutter.row.loops["least"][own].max(), (gap + steps.overhead[own]).max())

    def _posed(self, ladder: Ladder, free: float, room: float, most_cells: int) -> tuple[Level, int, Any, Any, int]:
        """Give what the upper level takes, if the phase must leave `room` free."""
        storage, steps, (inside, last) = self.storage, self.stop - self.start, self._hulls(ladder, free, free - room)
        is_ample = self.room >= steps * max(self.snapshot_room, self.tape_room)
        slots = steps if is_ample else self.room // self.snapshot_room
        batch, nests = max(1.0, slots if is_ample else ceil(slots / most_cells)), self.has_states and not storage.hold
        cells = max(1, int(slots // batch))
        write = (checkpoint.storing(storage, self.size, DISK) + self.gap_cost) / self.weight
        read = checkpoint.restoring(storage, self.size, DISK) / self.weight
        tapes = min(self.room / cells / self.tape_room, steps) * self.may_tape
        snapshots = min(batch, slots) * (self.may_join and inside["steps"].any())
        numbers = map(float, (snapshots, tapes, write, read, self.taping / self.weight))
        return Level._make([*numbers, bool(nests), ladder.rungs_per_run]), cells, inside, last, steps

    def _hulls(self, ladder: Ladder, free: float, last: float) -> tuple[Any, Any]:
        """Give those of the steps behind a checkpoint on the disk, and of the last steps, which have `last` memory."""

        def hull(table: int, free: float) -> Any:
            cell = cell_of(ladder, free)
            rungs = ladder.rungs[table, :, max(0, cell)][: None if cell >= 0 else 0]
            return np.array(rungs[["steps", "extra"]].astype(HULL))

        if self.has_states:
            return hull(int(self.storage.hold), free), hull(0, last)
        single = hull(0, free - checkpoint.beneath(self.storage, self.size))[:1]
        single["extra"], single["steps"] = single["extra"] / single["steps"].clip(1), single["steps"].clip(0, 1)
        return single, hull(0, last)

    def cost(self, ladder: Ladder, free: float, room: float) -> tuple[float, float]:
        """Estimate the extra cost if the phase must leave `room` free. Also give the price of a step, in runs."""
        if free < self.least or cell_of(ladder, free) < 0:
            return inf, 0.0
        runs, price = cost_by_prices(*self._posed(ladder, free, room, ESTIMATED_CELLS))
        return runs * self.weight, price

    def costs(self, ladder: Ladder, frees: Any, rooms: Any) -> Any:
        return np.array([self.cost(ladder, *each)[0] for each in zip(frees, rooms, strict=True)])

    def read(self, ladder: Ladder, free: int, room: int, spilled: list[int]) -> Part:
        steps, builder = self.cutter.steps, Builder(_CutRow(self, ladder, free, room))
        plan = plan_by_prices(*self._posed(ladder, free, room, PLANNED_CELLS), self.cutter.clock)
        if not (part := plan and finish(builder.part(plan, self.start))):
            raise NoSchemeError
        spilled += [end for end in builder.borders if end < self.stop and steps.gap[steps.loop_at(end - 1)]]
        return part


@dataclass
class _CutRow:
    phase: TwoLevel
    ladder: Ladder
    free: float
    room: float

    def in_memory(self, start: int, stop: int, is_inside: bool, is_whole: bool) -> Part | None:
        cutter, is_held = self.phase.cutter, is_whole and self.phase.storage.hold
        is_joint = is_held and stop == start + 1
        free = self.free - is_joint * cutter.steps.checkpoint[cutter.steps.loop_at(start)]
        with suppress(NoSchemeError):
            room = 0 if is_inside else self.room
            return cutter.read(self.ladder, [start, stop], free, room, is_held and not is_joint)
        return None

    def taped(self, start: int) -> Part:
        cutter = self.phase.cutter
        kind = cutter.kind[cutter.steps.loop_at(start)]
        return SPILLED_LEAF if kind == NO_KIND else cutter.costs[kind].spilled[0]

    def equal_until(self, start: int) -> int:
        steps = self.phase.cutter.steps
        return start if steps.gap[loop := steps.loop_at(start)] else int(steps.start[loop + 1])

    def may_begin(self, start: int) -> bool:
        steps = self.phase.cutter.steps
        return bool(steps.state[steps.loop_at(start)] < inf)
