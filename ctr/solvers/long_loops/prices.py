"""Finding the prices that prove the most. The bound is concave in them, and each relaxed scheme is a tangent."""

from __future__ import annotations

from math import ceil, inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctr._base.clock import Clock
from ctr._base.jit import compiled
from ctr.solvers.long_loops import tables
from ctr.solvers.long_loops.grid import MOST_ENTRIES, MOST_LEVELS
from ctr.solvers.long_loops.tables import ANY, Grid, Tables

MOST_TRIES = 60
"""One price for all mostly takes ten. This ends the search where no scheme on the grid is long enough at any price."""
WORK_PER_TRY = 1_000_000
"""Entries of the tables, which take about 20 ms. Larger tables get fewer tries."""
OVERFLOW = 1e100
"""At far too high a price, the relaxed schemes grow beyond what floats can hold."""
CLOSE = 1e-9
ROUNDING = 1e-10
"""Of what the steps earn: the most that the sums in the tables can be off, if each cell adds one rounding."""
FIRST_BOX, SMALLEST_BOX, LARGEST_BOX = 0.3, 0.03, 0.5
"""How far the cutting planes may move the prices at once, as a share of the highest."""


class Plane(NamedTuple):
    prices: NDArray[np.float64]
    bounds: NDArray[np.float64]
    """The lower bound in each cell."""
    slope: NDArray[np.float64]

    @property
    def bound(self) -> float:
        return float(self.bounds[-1])

    def at(self, prices: NDArray[np.float64]) -> float:
        return self.bound + float(self.slope @ (prices - self.prices))


class PriceSearch:
    def __init__(self, grid: Grid, weights: NDArray[np.float64], clock: Clock) -> None:
        """`weights` says what one run of each group's steps costs."""
        self.grid, self.weights, self.clock = grid, weights, clock
        self._has_stretches = bool((grid.blocks["state"] < inf).any())
        ranges = len(grid.blocks) * (len(grid.blocks) - 1) // 2
        levels = min(MOST_LEVELS, 2 * MOST_ENTRIES // (ranges * len(grid.frees)))
        self.highest = max(1, levels - 2) if self._has_stretches else 1e12
        self.work = 0
        self.planes: list[Plane] = []
        self._tables: tuple[Tables, NDArray[np.float64]] | None = None

    @property
    def best(self) -> Plane:
        return max(self.planes, key=lambda plane: plane.bound)

    def at(self, prices: Any) -> Plane:
        grid, prices = self.grid, np.clip(prices * np.ones(len(self.weights)), 0, self.highest)
        levels = ceil(prices.max()) + 1 if self._has_stretches else 1
        if not self._tables or self._tables[0].shape[0] != levels + 1:
            self._tables = (made := Tables.new(grid, levels)), np.zeros(len(made.value))
        filled, uses = self._tables
        self.work += len(uses)
        compiled(tables.fill)(grid, prices, filled, self.clock.flag)
        self.clock.check()
        start = tables.row_of(grid, filled, levels, 0, len(grid.blocks) - 2, ANY)
        covered = np.zeros(len(prices))
        compiled(tables.weigh_groups)(grid, prices, filled, start + len(grid.frees) - 1, uses, covered)
        bounds = filled.value[start : start + len(grid.frees)] + prices @ self.weights * (1 - ROUNDING)
        if not covered.sum() < OVERFLOW:
            return Plane(prices, np.full(1, -OVERFLOW), np.full(len(prices), -OVERFLOW))
        self.planes.append(Plane(prices, bounds, self.weights - covered))
        return self.planes[-1]

    def one_price(self, guess: float) -> float:
        """Search with the same price for all. The next one is where the tangents on the two sides of the best meet."""
        short, long, is_meeting = None, None, False
        price, factor = (guess, 1.02) if guess else (1.5, 2.0)
        for _ in range(MOST_TRIES):
            found = self.at(price := min(price, self.highest))
            is_short = found.slope.sum() > 0
            if found.bound == inf or (price == self.highest if is_short else not price):
                break
            if short and is_meeting and short.at(found.prices) - found.bound <= CLOSE * abs(found.bound):
                break
            short, long = (found, long) if is_short else (short, found)
            if short and long:
                low, high = short.prices[0], long.prices[0]
                ahead = (long.at(short.prices) - short.bound) / (short.slope - long.slope).sum()
                # The schemes grow steeply with the price, so far from the best the tangents meet close to the higher.
                is_meeting = high - low <= 2 or 2 * ahead <= high - low
                price = min(max(low + ahead, low), high if is_meeting else (low + high) / 2)
            else:
                price = price * factor if short else price / factor if factor < 4 else 0.0
                factor = min(factor**4, 2.0) if short else factor**4
        return price

    def own_prices(self, tries: int, tolerance: float) -> None:
        """Go on with a price for each group, by Kelley's cutting planes within a box around the best prices so far."""
        import highspy

        groups, scale, box, added = len(self.weights), self.weights.sum(), FIRST_BOX, 0
        program, columns = highspy.Highs(), np.arange(groups + 1, dtype=np.int32)
        program.silent()
        program.addVars(groups + 1, np.full(groups + 1, -inf), np.full(groups + 1, inf))
        program.changeColCost(groups, -1)
        last = self.work + tries * WORK_PER_TRY
        while self.work < last and len(self.planes) < tries + MOST_TRIES and self.best.bound < inf:
            for plane in self.planes[added:]:
                row = np.append(-plane.slope, scale) / (size := max(scale, np.abs(plane.slope).max() / 100))
                program.addRow(-inf, plane.at(np.zeros(groups)) / size, groups + 1, columns, row)
            best, added = self.best, len(self.planes)
            reach = box * max(1, best.prices.max())
            limits = (np.clip(best.prices + side, 0, self.highest) for side in (-reach, reach))
            program.changeColsBounds(groups, columns[:-1], *limits)
            program.run()
            *prices, hope = program.getSolution().col_value
            is_solved = program.getModelStatus() == highspy.HighsModelStatus.kOptimal
            if not is_solved or hope * scale - best.bound <= tolerance * abs(best.bound):
                return
            is_better = self.at(np.array(prices)).bound > best.bound
            box = min(LARGEST_BOX, box * 1.3) if is_better else max(SMALLEST_BOX, box * 0.9)
