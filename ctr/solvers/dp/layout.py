"""A problem as the arrays that the walks read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr.solvers.dp.sizes import LARGEST_WIDE, encoded
from ctr.solvers.dp.walks import call_type, event_type, job_type
from ctr.solvers.grid import cost_grid, memory_grid
from ctr.solvers.problem import Problem
from ctr.solvers.tour import Tour


class Layout:
    """For bounds from `low` to `high` ticks. Where numbers must be rounded, `round_up` says which way."""

    def __init__(self, problem: Problem, low: int, high: int, round_up: bool = False) -> None:
        self.problem, tree = problem, problem.tree
        self.memory, self.cost = memory_grid(problem, round_up), cost_grid(problem, round_up)
        self.wide = not self.memory.exact
        if self.wide:
            self.memory = memory_grid(problem, round_up, LARGEST_WIDE)
        self.size_type: type = complex if self.wide else float
        whole = object if self.wide else np.int64

        tour = Tour(tree)
        tape = np.array(self.memory(tour.before_events(tree.tape)), whole)
        self.events = events = np.empty(2 * len(tree), event_type(self.size_type))
        events["call"], events["tape"] = tour.call, self.encoded(tape)
        events["overhead"] = self.encoded(self.memory(tour.before_events(tree.overhead)))

        self.calls = calls = np.empty(len(tree), call_type(self.size_type))
        calls["enter"], calls["leave"], calls["depth"], calls["twin"] = tour.enter, tour.leave, tree.depth, problem.twin
        calls["may_split"] = [mode != "joint" for mode in tree.fixed]
        calls["may_join"] = [mode != "split" for mode in tree.fixed]
        calls["run_cost"] = self.cost(tree.total_cost)
        checkpoint = np.array(self.memory([0, *tree.checkpoint[1:]]), whole)
        held = checkpoint * int(tree.hold_checkpoints)
        lowest = self._stack_on_entry(min, tape, checkpoint, 0 * held)
        highest = self._stack_on_entry(max, tape, checkpoint, held)
        calls["checkpoint"], calls["held"] = self.encoded(checkpoint), self.encoded(held)
        calls["lowest"], calls["highest"] = self.encoded(lowest), self.encoded(highest)
        self.size = (tour.leave - tour.enter + 1) // 2

        # A curve is needed only for the free memory that can occur at some call with that subtree.
        self.jobs = jobs = np.empty(len(tree), job_type(self.size_type))
        jobs["call"], jobs["low"], jobs["high"] = np.arange(len(tree)), np.inf, -np.inf
        np.minimum.at(jobs["low"], calls["twin"], self.encoded(self.memory.limit(low) - highest - held))
        np.maximum.at(jobs["high"], calls["twin"], self.encoded(self.memory.limit(high) - lowest))
        self.distinct = np.flatnonzero(calls["twin"] == jobs["call"])
        self.merges = int(self.size[self.distinct].sum())
        """How many merges one round takes."""

    def encoded(self, sizes: Any) -> NDArray[Any]:
        """Units of the memory grid, as the kernel holds them."""
        return encoded(sizes, self.wide)

    def _stack_on_entry(
        self, pick: Callable[[int, int], int], tape: NDArray[Any], checkpoint: NDArray[Any], held: NDArray[Any]
    ) -> NDArray[Any]:
        """If every call leaves what `pick` chooses of its checkpoint and its tape, and holds `held` while it lasts."""
        calls, parent = self.calls, self.problem.tree.parent
        recorded = np.cumsum(tape)
        inside = (recorded[calls["leave"]] - recorded[calls["enter"]]).tolist()
        checkpoints, change, below = checkpoint.tolist(), [0] * len(calls), [0] * len(calls)
        for call in range(len(calls) - 1, 0, -1):
            split = inside[call] + below[call]
            change[call] = pick(split, checkpoints[call]) - split
            below[parent[call]] += below[call] + change[call]
        rise = np.append(tape, np.zeros(1, tape.dtype))
        rise[calls["enter"] + 1] += held
        rise[calls["leave"] + 1] += np.array(change, tape.dtype) - held
        return np.cumsum(rise)[calls["enter"]]
