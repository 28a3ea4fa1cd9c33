"""Loops under ties. All loops of a group get the same number of snapshots, and are then reversed as by Revolve."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from ctr._base.bulk import paused_gc
from ctr.model.scheme.binomial import cuts
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.flat import as_choice
from ctr.model.scheme.parts import SPLIT_CALL, Call, Part, Written, binomial, checkpointed, series, times
from ctr.model.ties import Groups
from ctr.model.tree import CallTree

TiedRow = tuple[int, ...]
"""Consecutive callees that make one loop, or one callee alone."""


@dataclass(frozen=True)
class TiedLoops:
    """A loop is a call with `repeat`, or a run of calls of one group without. Its steps give a state, and are free."""

    tree: CallTree
    groups: Groups
    stretches: bool = True
    """Where they are not allowed, there are no such loops."""

    @cached_property
    def group(self) -> list[int]:
        return self.groups.of_call.tolist()

    @cached_property
    @paused_gc()
    def rows(self) -> list[list[TiedRow]]:
        """Each call's callees."""
        tree = self.tree

        def run_of(call: int) -> int:
            return self.group[call] if tree.repeat[call] == 1 and self._is_step(call) else -call

        return [[tuple(run) for _, run in groupby(callees, run_of)] for callees in tree.callees]

    @cached_property
    def longest(self) -> dict[int, int]:
        """For each group that has loops, the steps of the longest."""
        longest: dict[int, int] = {}
        for row in (row for rows in self.rows for row in rows if self.is_loop(row)):
            longest[self.group[row[0]]] = max(longest.get(self.group[row[0]], 0), self.steps(row))
        return longest

    def _is_step(self, call: int) -> bool:
        return self.stretches and self.tree.state[call] is not None and not self.groups.fixed[self.group[call]]

    def steps(self, row: TiedRow) -> int:
        return len(row) * self.tree.repeat[row[0]]

    def is_loop(self, row: TiedRow) -> bool:
        return self.steps(row) > 1 and self._is_step(row[0])

    @paused_gc()
    def choice(self, joint: Collection[int], snapshots: Mapping[int, int]) -> Choice:
        """Both go by group. One that has snapshots is not joint."""
        tree = self.tree
        if not any(snapshots.values()):
            return self.groups.choice(joint)
        of_call: dict[int, Part] = {}
        for call in range(len(tree) - 1, -1, -1):
            parts = []
            for row in self.rows[call]:
                steps, count = [of_call.pop(callee) for callee in row], snapshots.get(self.group[row[0]], 0)
                if not (count and self.is_loop(row)):
                    parts += [times(step, tree.repeat[row[0]]) for step in steps]
                elif row[1:]:
                    parts.append(Written(tuple(steps), np.arange(len(row)), cuts(len(row), count)))
                else:
                    parts.append(binomial(steps[0], self.steps(row), count))
            split = Call(inside=series(parts)) if parts else SPLIT_CALL
            of_call[call] = checkpointed(split) if self.group[call] in joint else split
        return as_choice(tree, of_call[0])
