"""A problem as the arrays that the walks read."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ctr.solvers.dp.walks import CALL, EVENT, JOB
from ctr.solvers.grid import cost_grid, memory_grid
from ctr.solvers.problem import Problem
from ctr.solvers.tour import Tour


class Layout:
    """For bounds from `low` to `high` ticks. Where numbers must be rounded, `round_up` says which way."""

    def __init__(self, problem: Problem, low: int, high: int, round_up: bool = False) -> None:
        self.problem, tree = problem, problem.tree
        self.memory, self.cost = memory_grid(problem, round_up), cost_grid(problem, round_up)
        tour = Tour(tree)
        self.events = events = np.empty(2 * len(tree), EVENT)
        events["call"] = tour.call
        events["tape"] = self.memory(tour.before_events(tree.tape))
        events["overhead"] = self.memory(tour.before_events(tree.overhead))

        self.calls = calls = np.empty(len(tree), CALL)
        calls["enter"], calls["leave"], calls["depth"], calls["twin"] = tour.enter, tour.leave, tree.depth, problem.twin
        calls["may_split"] = [mode != "joint" for mode in tree.fixed]
        calls["may_join"] = [mode != "split" for mode in tree.fixed]
        calls["checkpoint"] = self.memory([0, *tree.checkpoint[1:]])
        calls["held"] = calls["checkpoint"] * tree.hold_checkpoints
        calls["run_cost"] = self.cost(tree.total_cost)
        calls["lowest"] = self._stack_on_entry(min, np.zeros(len(tree)))
        calls["highest"] = self._stack_on_entry(max, calls["held"])
        self.size = (tour.leave - tour.enter + 1) // 2

        # A curve is needed only for the free memory that can occur at some call with that subtree.
        self.jobs = jobs = np.empty(len(tree), JOB)
        jobs["call"], jobs["low"], jobs["high"] = np.arange(len(tree)), np.inf, -1
        np.minimum.at(jobs["low"], calls["twin"], self.memory.limit(low) - calls["highest"] - calls["held"])
        np.maximum.at(jobs["high"], calls["twin"], self.memory.limit(high) - calls["lowest"])
        self.distinct = np.flatnonzero(calls["twin"] == jobs["call"])
        self.merges = int(self.size[self.distinct].sum())
        """How many merges one round takes."""

    def _stack_on_entry(self, pick: Callable[[float, float], float], held: NDArray[np.float64]) -> NDArray[np.float64]:
        """If every call leaves what `pick` chooses of its checkpoint and its tape, and holds `held` while it lasts."""
        calls, tape, parent = self.calls, self.events["tape"], self.problem.tree.parent
        recorded = np.cumsum(tape)
        inside = (recorded[calls["leave"]] - recorded[calls["enter"]]).tolist()
        checkpoint, change, below = calls["checkpoint"].tolist(), [0.0] * len(calls), [0.0] * len(calls)
        for call in range(len(calls) - 1, 0, -1):
            split = inside[call] + below[call]
            change[call] = pick(split, checkpoint[call]) - split
            below[parent[call]] += below[call] + change[call]
        rise = np.append(tape, 0)
        rise[calls["enter"] + 1] += held
        rise[calls["leave"] + 1] += change - held
        return np.cumsum(rise)[calls["enter"]]
