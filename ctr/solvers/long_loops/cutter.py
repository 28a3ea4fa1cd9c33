"""The schemes of a long row's ranges: the ladder for a phase of like steps, the kernel that cuts, and the parts."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr._base.clock import Clock
from ctr._base.jit import compiled
from ctr.model.scheme import checkpoint
from ctr.model.scheme.parts import JOINT_CALL, SPLIT_CALL, Checkpoint, Part, Written, binomial, series, times
from ctr.model.storage import MEMORY, NOWHERE
from ctr.solvers.long_loops import cutting
from ctr.solvers.long_loops.blocks import transfers
from ctr.solvers.long_loops.cutting import BINOMIAL, NO_NODE, NODE, PLAIN, STRETCH
from ctr.solvers.long_loops.greedy import greedy_stretches
from ctr.solvers.long_loops.grid import OPTION, Block
from ctr.solvers.long_loops.ladder import Ladder
from ctr.solvers.long_loops.ranges import ranges_of
from ctr.solvers.long_loops.step_costs import StepCosts
from ctr.solvers.long_loops.steps import NO_KIND, Steps
from ctr.solvers.long_loops.tables import ITEM, LAST, SERVED
from ctr.solvers.routines import MOST_WRITTEN
from ctr.solvers.stretches.graph import falling

FEW_LOOPS = 8
"""A range of more loops is written out step by step."""
MOST_SHARED = 2**16
"""Nodes of a range that is not written out. Each becomes two parts."""
DISTINCT_STRETCHES = 2048, 512, 128
"""A chain is made of fewer and fewer different stretches, until the scheme has at most a few nodes for each cell."""


class NoSchemeError(Exception):
    """A range would take too many parts, or its sizes are too large to be added exactly."""


class Cutter:
    def __init__(self, steps: Steps, kind: NDArray[Any], costs: Sequence[StepCosts], high: int, clock: Clock) -> None:
        self.steps, self.kind, self.costs, self.clock = steps, kind, costs, clock
        self._ways = [each.ways() for each in costs]
        self.row = ranges_of(steps, kind, self._ways, high)
        self._palette: dict[int, Part] = {0: SPLIT_CALL, 1: JOINT_CALL}

    def typical(self, start: int, stop: int) -> Block:
        """Describe the average step of these loops, with its costs in runs."""
        steps, own = self.steps, slice(start, stop)
        count, has_state = steps.times[own].astype(float), steps.state[own] < inf

        def mean(values: NDArray[Any]) -> float:
            return float(values[own] @ count / count.sum())

        weight, overhead = mean(steps.weight) or 1.0, mean(self.row.loops["overhead"][:-1])
        state = ceil(np.average(steps.state[own][has_state], weights=count[has_state])) if has_state.any() else inf
        ways = np.array([[mean(steps.kept), mean(steps.reach), 0]])
        if (kind := int(np.bincount(self.kind[own] + 1, count).argmax()) - 1) != NO_KIND:
            costs = self.costs[kind]
            scale = ways[0, 0] / costs.tape if stop - start > 1 and costs.tape else 1
            inner = self._ways[kind] * [scale, scale, 1 / (weight if stop - start == 1 else costs.run or 1)]
            ways = np.vstack([ways, inner[inner[:, 1] < inf]])
        kept, reach, extra = np.ceil(ways[:, 0] - 1e-6), np.ceil(np.maximum(ways[:, 1], overhead) - 1e-6), ways[:, 2]
        order = np.lexsort((extra, reach))
        own_ways = falling(order, extra[order])[0]

        def options(role: int, chosen: Any, size: float | None = None, found: int = NOWHERE) -> NDArray[Any]:
            made = np.zeros(len(chosen), OPTION)
            made["role"], made["heavy"], made["light"] = role, 1, 1
            made["kept"], made["reach"], made["extra"] = kept[chosen], reach[chosen], extra[chosen]
            if size is not None:
                made["kept"], made["reruns"] = size, 1
                made["reach"] = np.maximum(size, checkpoint.beneath(self.row.storage, size) + made["reach"])
                made["extra"] += (checkpoint.cost(storage, 0, arguments, MEMORY, found) - mean(steps.gap_cost)) / weight
            return made

        storage, arguments = steps.problem.tree.storage, ceil(mean(steps.checkpoint) - 1e-6)
        size, may_split = arguments, mean(steps.may_split) >= 0.5
        found = [options(LAST, own_ways, None if may_split else size)]
        found += [options(ITEM, np.flatnonzero((kept < kept[0]) | (extra == 0) | (reach < reach[0])))] * may_split
        found += [options(ITEM, own_ways, size)] * (mean(steps.may_join) >= 0.5 or not may_split)
        if state < inf and checkpoint.found_after(storage, MEMORY) != NOWHERE:
            found.append(options(SERVED, own_ways, state if storage.hold else size, MEMORY))
        gap = ceil(mean(steps.gap) - 1e-6), 0, mean(steps.gap_cost) / weight
        return Block(count.sum(), count.sum(), state, *gap, np.concatenate(found), **transfers(storage, state, weight))

    def read(self, ladder: Ladder, ends: Sequence[int], free: float, room: float = 0, is_opening: bool = False) -> Part:
        """Give the scheme of the range from the first of the `ends` to the last.

        With more than two, the ranges between them are cut one by one, and their checkpoints are left to the caller.
        """
        start, stop = int(ends[0]), int(ends[-1])
        loops = np.ptp(self.steps.loop_at([start, stop - 1]))
        is_written = len(ends) > 2 or (loops >= FEW_LOOPS and stop - start <= MOST_WRITTEN)
        for distinct in DISTINCT_STRETCHES:
            most = MOST_SHARED if distinct == DISTINCT_STRETCHES[-1] else 4 * max(1024, ladder.rungs.shape[2])
            most = min(most, MOST_SHARED)
            known = np.full(0 if is_written else min(4 * (stop - start), 2 * most) + 1, NO_NODE, np.int32)
            nodes, done, count = np.zeros(len(ends) + 256, NODE), 0, len(ends) - 1
            nodes[["first", "stop"]][:count] = np.rec.fromarrays([ends[:-1], ends[1:]])
            nodes[["free", "room", "is_opening", "table"]][:count] = free, room, is_opening, is_opening
            while is_written or count <= most:
                work = self.row, ladder, nodes, known, distinct
                done, count = compiled(cutting.cut)(*work, done, count, self.clock.flag)
                self.clock.check()
                if done == count:
                    return (self._written if is_written else self._shared)(nodes[:count])
                if done < 0:
                    raise NoSchemeError
                nodes.resize(len(nodes) * 5 // 4 + 256, refcheck=False)
        raise NoSchemeError

    def greedily(self, free: float) -> Part:
        """Give the greedy scheme of the whole row."""
        is_uneven = len(self.steps) > FEW_LOOPS and self.steps.start[-1] <= MOST_WRITTEN
        if not is_uneven or (stretches := greedy_stretches(self.row, free, self.clock)) is None:
            raise NoSchemeError
        is_joint = np.repeat(~self.steps.may_split, self.steps.times)
        return Written((SPLIT_CALL, JOINT_CALL), is_joint.astype(int), stretches)

    def _step(self, way: int) -> Part:
        if way not in self._palette and way % 2:
            self._palette[way] = Checkpoint(self._step(way - 1))
        elif way not in self._palette:
            number = way // 2 - 1
            for costs, ways in zip(self.costs, self._ways, strict=True):
                if 0 <= number < len(ways):
                    self._palette[way] = costs.part(number)
                number -= len(ways)
        return self._palette[way]

    def _shared(self, nodes: NDArray[Any]) -> Part:
        parts: dict[int, Part] = {}
        stretches: dict[int, Part] = {}
        rows, start = nodes.tolist(), self.steps.start
        # A stretch that must leave room can be as long as its range, and its inside has no room.
        for number in np.lexsort((nodes["room"], nodes["stop"] - nodes["first"])).tolist():
            first, stop, length, count, _, _, _, move, inside, rest, _, _ = rows[number]
            if move == PLAIN:
                loops = range(self.steps.loop_at(first), self.steps.loop_at(stop - 1) + 1)
                counts = np.diff(start[loops.start : loops.stop + 1].clip(first, stop)).tolist()
                part = series(map(times, (self._step(int(not self.steps.may_split[loop])) for loop in loops), counts))
            elif move == BINOMIAL:
                part = binomial(parts[inside], (stop - first) // length, count)
            else:
                unit = stretches.setdefault(inside, Checkpoint(parts[inside])) if move == STRETCH else self._step(move)
                part = times(unit, count)
            parts[number] = part if rest == NO_NODE else series([part, parts[rest]])
        return parts[0]

    def _written(self, nodes: NDArray[Any]) -> Written:
        start, stop = int(nodes["first"].min()), int(nodes["stop"].max())
        way = (~self.steps.may_split[self.steps.loop_at(np.arange(start, stop))]).astype(np.int32)
        first, count, move = (nodes[name][nodes["move"] >= 0] for name in ("first", "times", "move"))
        way[np.repeat(first - start - np.cumsum(count) + count, count) + np.arange(count.sum())] = move.repeat(count)
        used = np.flatnonzero(np.bincount(way))
        is_stretch = nodes["move"] == STRETCH
        stretches = np.column_stack([nodes["first"][is_stretch] - start, nodes["length"][is_stretch]])
        return Written(tuple(map(self._step, used.tolist())), np.searchsorted(used, way), stretches)
