"""A tree without stretches that needs as much memory as the real one does under given numbers of snapshots.

A binomial loop becomes its last step, with the snapshots added to the segment before it. If an equal step has
more below it, the difference is overhead. Each other kind of step stands before the last, inside a joint call that
leaves nothing on the stack, on a tape as large as its own snapshots. Costs are weighted by the number of steps.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from ctr._base.bulk import paused_gc
from ctr.model.arrays import JOINT, NO_RESULT, SPLIT, shape_of
from ctr.model.problem import Problem
from ctr.model.scheme.choice import Choice
from ctr.model.tied_loops import TiedLoops
from ctr.solvers.tied_loops.demands import LoopDemands
from ctr.solvers.tied_loops.ranges import Range, SnapshotRanges

_Segment = tuple[int, int]
"""Tape and overhead."""


class _Copy(NamedTuple):
    """A call of the stand-in."""

    call: int
    weight: int
    repeat: int = 1
    on_top_of: int | None = None
    """If given, this is the joint call around the step, with so much tape before it."""
    lift: int = 0
    """Overhead that is added to every segment at or below the call."""


class TiedStandIn(NamedTuple):
    problem: Problem
    group: list[int]
    """The real group of each call, or -1."""
    surplus: int
    """The extra cost of the joint calls around steps, which are none of the real tree's."""

    def choice(self, joint: Collection[int]) -> Choice:
        return Choice([call for call, group in enumerate(self.group) if group < 0 or group in joint])

    def joint_groups(self, choice: Choice) -> set[int]:
        return {self.group[call] for call in choice.joint} - {-1}


class TiedTree:
    """What all stand-ins of a problem share. Equal subtrees are looked at once."""

    @paused_gc()
    def __init__(self, problem: Problem) -> None:
        self.problem, tree = problem, problem.tree
        self.loops = loops = TiedLoops(tree, problem.groups, problem.stretches)
        self.all_ranges: SnapshotRanges = {group: Range(0, steps - 1) for group, steps in loops.longest.items()}
        self.price = Counter[int]()
        """The extra cost of each group's being joint."""
        self._twin, self._least_kept = [0] * len(tree), [0] * len(tree)
        self._demands: dict[int, LoopDemands] = {}
        """By the first call of each loop in a distinct subtree."""
        distinct: dict[object, int] = {}
        copies = Counter[int]()
        for call in range(len(tree) - 1, -1, -1):
            own = tree.checkpoint[call], tree.state[call], tree.tape[call], tree.overhead[call], tree.segment_cost[call]
            callees = tuple((self._twin[callee], tree.repeat[callee]) for callee in tree.callees[call])
            twin = self._twin[call] = distinct.setdefault((loops.group[call], own, callees), call)
            self._least_kept[call] = self._look_at(call) if twin == call else self._least_kept[twin]
            copies[twin] += tree.copies[call]
            self.price[loops.group[call]] += tree.copies[call] * tree.total_cost[call]
        self._of_group: dict[int, list[tuple[LoopDemands, int]]] = defaultdict(list)
        for first, demands in self._demands.items():
            self._of_group[loops.group[first]].append((demands, copies[tree.parent[first]]))

    def _look_at(self, call: int) -> int:
        """Note the call's loops. Returns a lower bound on what it leaves on the stack."""
        tree, least_kept, segment = self.problem.tree, self._least_kept, 0
        recorded = tree.tape[call][0]
        for row in self.loops.rows[call]:
            if self.loops.is_loop(row):
                earlier = sum(tree.repeat[step] * least_kept[step] for step in row) - least_kept[row[-1]]
                self._demands[row[0]] = LoopDemands(tree, row, segment + 1, self._twin, earlier)
            segment += len(row)
            recorded += least_kept[row[-1]] + tree.tape[call][segment]
        return min(recorded, tree.checkpoint[call])

    def extra(self, group: int, snapshots: Range) -> int:
        """The least that a group's snapshots cost."""
        return sum(copies * demands.extra(snapshots) for demands, copies in self._of_group[group])

    @paused_gc()
    def stand_in(self, ranges: SnapshotRanges) -> TiedStandIn:
        """It needs no more memory than any numbers in these ranges do."""
        tree, groups = self.problem.tree, self.problem.groups
        copies: list[_Copy] = []
        parent, depth, segments, pending = [], [], [], [(_Copy(0, 1), -1, 0)]
        while pending:
            copy, caller, level = pending.pop()
            callees, its_segments = self._inside(copy, ranges)
            pending += [(c._replace(lift=c.lift + copy.lift), len(copies), level + 1) for c in reversed(callees)]
            copies.append(copy)
            parent.append(caller)
            depth.append(level)
            segments.append([(tape, overhead + copy.lift) for tape, overhead in its_segments])

        group = [self.loops.group[copy.call] if copy.on_top_of is None else -1 for copy in copies]
        fixed = np.append(groups.fixed, JOINT).astype(np.int8)
        fixed[[stepping for stepping, (low, _) in ranges.items() if low]] = SPLIT
        shape = shape_of(np.array(parent), np.array(depth), np.append(0, fixed[group[1:]]).astype(np.int8))
        real = [
            (tree.checkpoint[c.call], c.weight * tree.cost[c.call]) if c.on_top_of is None else (0, 0) for c in copies
        ]
        (checkpoint, cost), (tape, overhead) = np.array(real, object).T, np.array([*chain(*segments)], object).T
        repeats, names = np.array([copy.repeat for copy in copies]), list(map(str, group))
        labels = {"ids": list(map(str, range(len(copies)))), "given_names": names, "given_sites": names}
        sizes = tape, overhead, checkpoint, np.full(len(copies), NO_RESULT)
        made = tree.reshaped(shape, sizes, cost, repeats=repeats if repeats.max() > 1 else None, **labels)
        surplus = sum(made.copies[call] * made.total_cost[call] for call, its in enumerate(group) if its < 0)
        return TiedStandIn(replace(self.problem, tree=made), group, surplus)

    def _inside(self, copy: _Copy, ranges: SnapshotRanges) -> tuple[list[_Copy], list[_Segment]]:
        tree, call, weight = self.problem.tree, self._twin[copy.call], copy.weight
        if copy.on_top_of is not None:
            return [_Copy(call, weight)], [(copy.on_top_of, 0), (0, 0)]
        first, *later = zip(tree.tape[call], tree.overhead[call], strict=True)
        callees, segments, done = list[_Copy](), [first], 0
        for row in self.loops.rows[call]:
            loop, after, done = self._demands.get(row[0]), later[done : done + len(row)], done + len(row)
            if loop and (snapshots := ranges[self.loops.group[row[0]]]).high:
                demand, last = loop.memory(snapshots), self._twin[row[-1]]
                for step, below in demand.earlier.items():
                    if step != last:
                        callees.append(_Copy(step, weight * loop.earlier[step], on_top_of=below))
                        segments.append((0, 0))
                lift = max(0, demand.earlier.get(last, 0) - demand.last)
                callees.append(_Copy(last, weight * (loop.earlier[last] + 1), lift=lift))
                tape, overhead = segments.pop()
                segments += [(tape + demand.last, max(0, max(overhead, demand.between) - demand.last)), after[-1]]
            elif loop and loop.is_even:
                callees.append(_Copy(row[0], weight, loop.steps))
                segments.append(after[-1])
            else:
                callees += [_Copy(callee, weight, tree.repeat[callee]) for callee in row]
                segments += after
        return callees, segments
