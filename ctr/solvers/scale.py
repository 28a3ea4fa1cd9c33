"""Fitting a tree's exact numbers into the machine numbers of a kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ctr.model.arrays import MACHINE_LIMIT, Ticks, sizes_of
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
        return self.rounded(ticks).astype(np.int64 if self.largest <= LARGEST else object, copy=False)

    def rounded(self, ticks: Ticks) -> Ticks:
        if self.unit == 1:
            return ticks
        ticks = ticks.astype(object) if self.unit >= MACHINE_LIMIT else ticks
        return -(-ticks // self.unit) if self.round_up else ticks // self.unit

    def limit(self, bound: int) -> int:
        return min(bound // self.unit, 2 * self.largest - 2)


def memory_grid(problem: Problem, round_up: bool = False, largest: int = LARGEST) -> Scale:
    return Scale.covering(problem.size_step, problem.size_sum, round_up, largest)


def cost_grid(problem: Problem, round_up: bool = False) -> Scale:
    """Covers the extra cost of making every call joint, in each place, and of putting all tape on the disk."""
    storage = problem.tree.storage
    total = sum(int(problem.joint_costs(place).sum()) for place in storage.places)
    total += int(problem.spilling_costs().sum()) if storage.has_disk else 0
    return Scale.covering(problem.cost_step, total, round_up)


class Scaled:
    """A problem with its sizes in a unit in which a few times `high` ticks are exact as a float."""

    def __init__(self, problem: Problem, high: int, round_up: bool = False) -> None:
        tree, scale = problem.tree, Scale.covering(problem.size_step, high, round_up, LARGEST // 4)
        self.unit, self.is_exact, self.round_up, self.high = scale.unit, scale.exact, round_up, high // scale.unit

        def scaled(sizes: Ticks) -> Ticks:
            return np.where(sizes < 0, sizes, scale.rounded(sizes))

        if scale.unit > 1:
            states = None if tree.states is None else scaled(tree.states)
            prices = {name: getattr(tree.prices, name) * scale.unit for name in ("copy", "write", "read")}
            tree = replace(tree, sizes=sizes_of(*map(scaled, tree.sizes)), states=states)
            tree = tree.priced(tree.prices._replace(**prices), tree.disk_bound and tree.disk_bound // scale.unit)
        self.problem = replace(problem, tree=tree) if scale.unit > 1 else problem

    @staticmethod
    def both(problem: Problem, high: int) -> tuple[Scaled, Scaled]:
        """Give the one for bounds and the one for schemes. They are the same unless sizes must be rounded."""
        below = Scaled(problem, high)
        return below, below if below.is_exact else Scaled(problem, high, round_up=True)
