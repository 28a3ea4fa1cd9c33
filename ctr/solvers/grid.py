"""Fitting a tree's exact numbers into the machine numbers of a kernel."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from ctr.solvers.problem import Problem

LARGEST = 2**52
"""Sums up to this are exact both as int64 and as float64."""


@dataclass(frozen=True)
class Grid:
    """Counts ticks in multiples of `unit`. Unless `exact`, a proof needs them rounded down, and a fit rounded up."""

    unit: int
    exact: bool
    round_up: bool = False
    largest: int = LARGEST
    """No sum of the numbers is above this many units."""

    @staticmethod
    def covering(values: Iterable[int], total: int, round_up: bool = False, largest: int = LARGEST) -> Grid:
        divisor = math.gcd(*values) or 1
        coarser = -(-total // (divisor * largest))
        return Grid(divisor * max(1, coarser), coarser <= 1, round_up, largest)

    def __call__(self, values: Iterable[int]) -> list[int]:
        if self.unit == 1:
            return list(values)
        pad = self.unit - 1 if self.round_up else 0
        return [(value + pad) // self.unit for value in values]

    def limit(self, bound: int) -> int:
        return min(bound // self.unit, 2 * self.largest - 2)


def memory_grid(problem: Problem, round_up: bool = False, largest: int = LARGEST) -> Grid:
    return Grid.covering(problem.sizes, sum(problem.sizes), round_up, largest)


def cost_grid(problem: Problem, round_up: bool = False) -> Grid:
    """Covers the extra cost of making every call joint."""
    return Grid.covering(problem.tree.cost, sum(problem.tree.total_cost), round_up)
