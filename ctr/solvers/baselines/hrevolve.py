"""H-Revolve with two levels: Revolve in memory, between snapshots on the disk. As published, no tape goes there."""

from __future__ import annotations

from bisect import bisect
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import ceil, inf

import numpy as np

from ctr._base.nested import finish
from ctr.model.scheme import checkpoint
from ctr.model.scheme.binomial import extra_runs, least_reruns, most_steps
from ctr.model.scheme.parts import Part
from ctr.model.storage import DISK
from ctr.solvers.baselines.revolve import StepRow, Surroundings
from ctr.solvers.disk_level import HULL, MOST_READS, Builder, DiskPlan, Level, plan_by_prices, plan_exactly
from ctr.solvers.search import Search

MOST_EXACT_STEPS, MOST_EXACT_WORK = 10_000, 2_000_000_000
"""The second is the disk's snapshots x steps x steps, which then takes about a second."""
CELLS = 128


def hrevolve(search: Search) -> None:
    if not search.offer(search.problem.groups.all_split()) and search.problem.stretches:
        around = Surroundings(search)
        for others_joint in around.modes:
            # As for Revolve, the memory has room for some snapshots beside one step. Here that may be none.
            snapshots = around.most_snapshots(others_joint)
            with suppress(_TooSmallError):
                search.offer(around.scheme(others_joint, partial(_in_two_levels, search, around, snapshots)))


class _TooSmallError(Exception):
    """Neither place has room for a snapshot."""


def _in_two_levels(search: Search, around: Surroundings, snapshots: int, row: StepRow) -> Part:
    tree, steps = search.problem.tree, row.ends[-1]
    size = max(max(loop.step.state or 0, loop.step.checkpoint) for loop in row.loops)
    run = sum(loop.run for loop in row.loops) / steps or 1
    write, read = (price(tree.storage, size, DISK) / run for price in (checkpoint.storing, checkpoint.restoring))
    slots = steps if tree.disk_bound is None or not size else min(steps, tree.disk_bound // size // around.count)
    plan = _plan(search, steps, snapshots, slots if tree.storage.has_disk else 0, write, read)
    if not (part := plan and finish(Builder(_RevolvedRow(row, snapshots)).part(plan, 0))):
        raise _TooSmallError
    return part


@dataclass
class _RevolvedRow:
    row: StepRow
    snapshots: int

    def in_memory(self, start: int, stop: int, is_inside: bool, is_whole: bool) -> Part:
        return self.row.revolve(self.snapshots, start, stop)

    def taped(self, start: int) -> None:
        return None

    def equal_until(self, start: int) -> int:
        return self.row.ends[bisect(self.row.ends, start)]

    def may_begin(self, start: int) -> bool:
        return True


def _plan(search: Search, steps: int, snapshots: int, slots: int, write: float, read: float) -> DiskPlan | None:
    is_exact = steps <= MOST_EXACT_STEPS and (slots == steps or slots * steps**2 <= MOST_EXACT_WORK)
    reruns = range(1 + min(least_reruns(steps, snapshots), steps if is_exact else MOST_READS) if snapshots else 1)
    lengths = [min(steps, most_steps(snapshots, each)) for each in reruns]
    if is_exact:
        # Each further step adds as many runs as it takes reruns to reach it.
        counts = np.arange(steps + 1)
        in_memory = np.where(counts <= lengths[-1], np.cumsum(np.searchsorted(lengths, counts)), inf)
        return plan_exactly(in_memory, slots, write, read, search.clock)
    hull = np.array([(length, extra_runs(length, snapshots)) for length in lengths], HULL)
    batch = ceil(slots / CELLS) if slots < steps else slots
    level = Level(float(batch), 0.0, write, read, 0.0, not search.problem.tree.storage.hold, 1)
    return plan_by_prices(level, slots // (batch or 1), hull, hull, steps, search.clock)
