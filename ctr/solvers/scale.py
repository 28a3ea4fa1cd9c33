"""Fitting a tree's exact numbers into the machine numbers of a kernel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctr.model.arrays import Ticks
from ctr.model.problem import Problem

LARGEST = 2**52
"""Sums up to this are exact both as int64 and as float64."""


@dataclass(frozen=True)
class Scale:
    """Counts ticks in multiples of `unit`. Unless `exact`, a proof needs them rounded down, and a fit rounded up."""

    unit: int
    exact: bool
    round_up: bool = False
    largest: int = LARGEST
    """No sum of the numbers is above this many units."""

    @staticmethod
    def covering(step: int, total: int, round_up: bool = False, largest: int = LARGEST) -> Scale:
        """For multiples of `step` that add up to at most `total`."""
        coarser = -(-total // (step * largest))
        return Scale(step * max(1, coarser), coarser <= 1, round_up, largest)

    def __call__(self, ticks: Ticks) -> Ticks:
        """In units: as int64, unless the grid is too wide for that."""
        if self.unit > 1:
            ticks = -(-ticks // self.unit) if self.round_up else ticks // self.unit
        return ticks.astype(np.int64 if self.largest <= LARGEST else object, copy=False)

    def limit(self, bound: int) -> int:
        return min(bound // self.unit, 2 * self.largest - 2)


def memory_grid(problem: Problem, round_up: bool = False, largest: int = LARGEST) -> Scale:
    return Scale.covering(problem.size_step, problem.size_sum, round_up, largest)


def cost_grid(problem: Problem, round_up: bool = False) -> Scale:
    """Covers the extra cost of making every call joint, in each place, and of putting all tape on the disk."""
    storage = problem.tree.storage
    total = sum(int(problem.joint_costs(place).sum()) for place in storage.places)
    return Scale.covering(
        problem.cost_step, total + (storage.has_disk and int(problem.spilling_costs().sum())), round_up
    )
