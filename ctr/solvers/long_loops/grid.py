"""Blocks of steps on a grid of memory: sizes are rounded down for a bound, and up for a scheme.

A snapshot of the dearest block is a whole number of cells, or a cell is a whole number of them. So the many snapshots
of a long loop lose nothing to rounding.
"""

from __future__ import annotations

from fractions import Fraction
from math import ceil, floor, inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctr.model.scheme.binomial import least_reruns
from ctr.model.storage import MEMORY, Storage
from ctr.solvers.long_loops.tables import BLOCK, ITEM, LAST, NONE, SERVED, SLOT, WAY, Grid
from ctr.solvers.stretches.graph import Staircase

MANY_ITEMS = 64
"""Where more than this many of one size fit, rounding each may lose more than taking them in fractions does."""
MOST_LEVELS = 1024
"""Steps are run this often only on two or three snapshots, where binomial checkpointing is within 0.3 % anyway."""
MOST_ENTRIES, FEWEST_CELLS = 2**21, 64
"""Levels x ranges x cells. Each entry takes about 100 bytes."""
WORK_PER_CELL = 400
"""Levels x sizes of items. A row that has more gets fewer cells."""

OPTION = np.dtype(
    [(name, "i8") for name in ("role", "group", "reruns", "kind")]
    + [(name, "f8") for name in ("kept", "reach", "extra", "heavy", "light", "edge")]
)
"""A way to record a step, in exact sizes."""
EXACT, RANGE, CORNER = range(3)
"""The kinds of option. A RANGE stands for all ways that keep up to `edge`. In fractions none of them is cheaper than
a mix of two CORNERs of their convex hull, so those replace it where it is fluid. A corner's `edge` is what the corner
before it keeps."""


class Block(NamedTuple):
    """Consecutive steps, which the tables do not tell apart."""

    steps: float
    run: float
    """What one run of all of them costs."""
    state: float
    """It is infinite if no stretch can begin here."""
    gap: float
    overhead: float
    gap_cost: float
    """These three describe the segment after a step."""
    options: NDArray[Any]
    storing: tuple[float, float]
    restoring: tuple[float, float]
    """These go by place, and are for a snapshot."""
    has_others: bool = False
    """Whether some steps have no options here, and so take no memory and earn nothing."""

    @property
    def least(self) -> float:
        return float(self.options["reach"][self.options["role"] == LAST].min(initial=inf))

    @property
    def sizes(self) -> NDArray[np.float64]:
        return np.unique(self.options["kept"][self.options["role"] == ITEM]) + self.gap

    def own(self, free: float) -> float:
        """No step has a smaller extra cost in this memory."""
        fitting = self.options[(self.options["role"] == LAST) & (self.options["reach"] <= free)]
        return max(0.0, float(fitting["extra"].min())) if len(fitting) else 0.0


def likely_levels(blocks: list[Block], free: int) -> int:
    """Estimate the highest price: Revolve's runs of a step, and those for its own extra cost."""
    steps, block = int(sum(block.steps for block in blocks)), max(blocks, key=lambda block: block.run)
    least, state = min(block.least, free), block.state if block.state < inf else min(each.state for each in blocks)
    runs = block.steps / (block.run or 1)
    if state == inf:
        return 4 + int(min(4 * block.own(least) * runs, MOST_LEVELS - 4))
    snapshots = int(max(1, min(steps, (free - least) // (state + block.gap or 1))))
    inner = min((block.own((free + least) / 2) + block.restoring[MEMORY]) * runs, MOST_LEVELS)
    return least_reruns(steps, snapshots) + 2 + int(2 * inner)


def affordable_cells(blocks: list[Block], levels: int, wanted: int) -> int:
    work = levels * (max(len(block.sizes) for block in blocks) + 2)
    entries = (levels + 1) * len(blocks) * (len(blocks) + 1) // 2
    return max(FEWEST_CELLS, min(wanted, wanted * WORK_PER_CELL // work, MOST_ENTRIES // entries))


class Cells:
    """A bound's grid ends exactly at `top`. A scheme's begins exactly at the least memory, and serves up to `top`."""

    def __init__(self, blocks: list[Block], top: int, count: int, is_bound: bool) -> None:
        self.blocks, self.top, self.is_bound = blocks, top, is_bound
        self.span = top - int(min(top, *(block.least for block in blocks)))
        self.size = self._size(max(blocks, key=lambda block: block.run), count)
        whole, part = divmod(self.size.numerator, self.size.denominator)
        apart = np.arange(floor(self.span / self.size) + 1)
        apart = apart * whole - apart * -part // self.size.denominator
        self.frees = float(top) - apart[::-1] if is_bound else float(top - self.span) + apart

    def _size(self, block: Block, count: int) -> Fraction:
        tapes = block.options["kept"][(block.options["role"] == ITEM) & (block.options["reruns"] == 0)] + block.gap
        tape = int(tapes[tapes <= self.top].max(initial=0))
        whole = (int(block.state + block.gap) if block.state <= self.top else 0) or tape or 1
        whole = whole if whole <= 2 * self.span else 1  # A far larger item fits in no cell, however it is rounded.
        if self.span <= count:
            return Fraction(1)
        if whole * count < self.span:
            return Fraction(whole * -(-self.span // (whole * count)))
        # Of the ways to divide that size, take the one that rounds the step's tape least.
        most = whole * count // self.span
        parts = np.arange(most, most // 2, -1)
        lost = (parts * ((tape if self.is_bound else -tape) % whole / whole) + 1e-9) % 1 / parts
        return Fraction(whole, int(parts[lost.argmin()]))

    def _whole(self, size: float) -> int:
        cells = int(min(size, self.top + 1)) / self.size
        return min(floor(cells) if self.is_bound else ceil(cells), len(self.frees))

    def _is_fluid(self, size: float, block: Block) -> bool:
        cells = int(min(size, self.top + 1)) / self.size
        lost = float(abs(cells - self._whole(size)) / cells) if cells else 0.0
        is_better = cells < 1 or (size * MANY_ITEMS < self.span and lost * self.span > size)
        return is_better and block.steps > 1

    def _per_cell(self, size: Any, block: Block) -> Any:
        return float(self.size) / np.maximum(size, float(self.size) / block.steps)

    def _lift(self, size: Any) -> Any:
        return np.clip(np.ceil(size / float(self.size)) - 1, 0, len(self.frees) * self.is_bound)

    def grid(self, storage: Storage, after: Staircase) -> tuple[Grid, NDArray[Any]]:
        """Also give the option behind each of its ways."""
        rows, laid, first_way, first_slot = [], [self._ways(block) for block in self.blocks], 0, 0
        for block, (ways, slots, _) in zip(self.blocks, laid, strict=True):
            snapshot = block.state + block.gap
            per_cell = self._per_cell(snapshot, block) if self._is_fluid(snapshot, block) else 0.0
            is_loose = self.is_bound and (
                block.has_others or storage.has_disk or per_cell > 0 or ways["per_cell"].any()
            )
            lift = self._lift(snapshot) if self.is_bound else -1
            cells = np.searchsorted(self.frees, block.overhead), self._whole(block.state), lift
            served = block.options["kept"][block.options["role"] == SERVED].min(initial=inf) + block.gap
            numbers = block.steps, block.state, per_cell, block.gap_cost, self._whole(served)
            flags = block.steps == 1, is_loose
            rows.append((first_way, first_slot, *cells, *flags, *numbers, block.storing, block.restoring))
            first_way, first_slot = first_way + len(ways), first_slot + len(slots)
        blocks = np.array([*rows, (first_way, first_slot, *rows[0][2:])], BLOCK)
        ways, slots, options = map(np.concatenate, zip(*laid, strict=True))
        stretch_cells = np.array([[self._whole(a.state + z.gap) for z in self.blocks] for a in self.blocks])
        after = np.ascontiguousarray(after[0], float), np.ascontiguousarray(after[1], float)
        grid = Grid(self.frees, blocks, ways, slots, stretch_cells, storage.in_outline(), self.is_bound, *after)
        return grid, options

    def _ways(self, block: Block) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        options, sizes = block.options, block.sizes
        is_item, kind = options["role"] == ITEM, options["kind"]
        size_of = np.searchsorted(sizes, options["kept"] + block.gap) * is_item
        cells = np.array([*(NONE if self._is_fluid(size, block) else self._whole(size) for size in sizes), 0])[size_of]
        is_fluid = is_item & ((cells == NONE) | (kind == CORNER))
        is_replaced = is_fluid & (kind == RANGE)
        is_kept = ~is_replaced & ((kind != CORNER) | (options["edge"] < options["edge"][is_replaced].max(initial=-1)))
        options, cells, is_fluid, is_item = (each[is_kept] for each in (options, cells, is_fluid, is_item))

        ways, size = np.zeros(len(options), WAY), options["kept"] + block.gap
        for name in "role", "group", "reruns", "extra", "heavy", "light":
            ways[name] = options[name]
        ways["per_cell"] = self._per_cell(size, block) * is_fluid
        first_cell = np.searchsorted(self.frees, options["reach"])
        ways["first_cell"] = first_cell - self._lift(size) * (is_fluid & (first_cell < len(self.frees)))
        # Whole items share a slot with those of as many cells, and come first.
        key = np.where(is_fluid, len(self.frees) + 1 + options["kept"], cells)
        distinct, ways["slot"][is_item] = np.unique(key[is_item], return_inverse=True)
        slots = np.zeros(len(distinct), SLOT)
        slots["cells"], slots["kept"] = np.where(distinct > len(self.frees), NONE, distinct), inf
        np.minimum.at(slots["kept"], ways["slot"][is_item], options["kept"][is_item])
        order = np.argsort(ways["first_cell"], kind="stable")
        return ways[order], slots, options[order]
