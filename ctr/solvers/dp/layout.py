"""A problem as the arrays that the walks read."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr.model.arrays import JOINT, SPLIT, stack_on_entry, sums_above
from ctr.model.problem import Problem
from ctr.model.storage import DISK
from ctr.solvers.dp.sizes import LARGEST_WIDE, encoded
from ctr.solvers.dp.walks import call_type, event_type, job_type
from ctr.solvers.scale import cost_grid, memory_grid
from ctr.solvers.tour import Tour

SMALL_SUBTREE = 64
"""Subtrees up to this size are walked in batches, since a thread's task costs more than one such walk."""


class Layout:
    """For bounds from `low` to `high` ticks. Where numbers must be rounded, `round_up` says which way."""

    def __init__(self, problem: Problem, low: int, high: int, round_up: bool = False) -> None:
        self.problem, tree = problem, problem.tree
        self.memory, self.cost = memory_grid(problem, round_up), cost_grid(problem, round_up)
        self.wide = not self.memory.exact
        if self.wide:
            self.memory = memory_grid(problem, round_up, LARGEST_WIDE)
        self.size_type: type = complex if self.wide else float

        tour, shape = Tour(tree), tree.shape
        tape, checkpoint = self.memory(tree.sizes.tape), self.memory(tree.sizes.checkpoint).copy()
        self.events = events = np.empty(2 * len(tree), event_type(self.size_type))
        events["call"], events["tape"] = tour.call, self.encoded(tour.before_events(tape))
        events["overhead"] = self.encoded(self.memory(tour.before_events(tree.sizes.overhead)))

        self.calls = calls = np.empty(len(tree), call_type(self.size_type))
        calls["enter"], calls["leave"], calls["depth"] = tour.enter, tour.leave, shape.depth
        calls["may_split"], calls["may_join"] = shape.fixed != JOINT, shape.fixed != SPLIT
        calls["twin"], calls["run_cost"], checkpoint[0] = problem.twin, self.cost(problem.joint_costs()), 0
        held = checkpoint * int(tree.hold_checkpoints)
        lowest = stack_on_entry(shape, tape, checkpoint, is_highest=False) * (not tree.storage.has_disk)
        highest = stack_on_entry(shape, tape, checkpoint, is_highest=True) + sums_above(shape, held) - held
        calls["checkpoint"], calls["held"] = self.encoded(checkpoint), self.encoded(held)
        calls["lowest"], calls["highest"] = self.encoded(lowest), self.encoded(highest)
        self.tour = tour if tree.storage.has_disk else None
        self.to_disk: NDArray[Any] = self._to_disk(tour) if self.tour else calls[:0].copy()
        self.size = (tour.leave - tour.enter + 1) // 2

        # A curve is needed only for the free memory that can occur at some call with that subtree.
        self.jobs = jobs = np.empty(len(tree), job_type(self.size_type))
        jobs["call"], jobs["low"], jobs["high"] = np.arange(len(tree)), np.inf, -np.inf
        np.minimum.at(jobs["low"], calls["twin"], self.encoded(self.memory.limit(low) - highest - held))
        np.maximum.at(jobs["high"], calls["twin"], self.encoded(self.memory.limit(high) - lowest))
        self.distinct = np.flatnonzero(calls["twin"] == jobs["call"]).astype(np.int32)
        self.merges = int(self.size[self.distinct].sum(dtype=np.int64))
        """How many merges one round takes."""

    def _to_disk(self, tour: Tour) -> NDArray[Any]:
        """Describe putting each call's checkpoint there, and the segment before each event, as joint calls."""
        segments: Any = np.zeros(len(self.events), self.calls.dtype)
        sizes = self.problem.tree.sizes
        segments["held"] = self.encoded(sum(self.memory(tour.before_events(each)) for each in sizes[:2]))
        segments["run_cost"], segments["may_join"] = self.cost(tour.before_events(self.problem.spilling_costs())), True
        decisions = np.concatenate([self.calls, segments])
        decisions["run_cost"][: len(self.calls)] = self.cost(self.problem.joint_costs(DISK))
        decisions["checkpoint"], decisions["may_split"] = 0, True
        return decisions

    @cached_property
    def large_callees(self) -> dict[int, list[int]]:
        """Each call's callees that are too large for a batch, if it has any."""
        large, found = np.flatnonzero(self.size > SMALL_SUBTREE)[1:], defaultdict(list)
        for call, caller in zip(large.tolist(), self.problem.tree.shape.parent[large].tolist(), strict=True):
            found[caller].append(call)
        return found

    def encoded(self, sizes: Any) -> NDArray[Any]:
        """Units of the memory grid, as the kernel holds them."""
        return encoded(sizes, self.wide)
