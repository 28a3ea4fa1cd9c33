"""How many steps fit in any memory at each of a ladder of prices, for a loop of one typical step.

The rungs just below and just above a range's length tell what it costs, and how its best scheme begins. Costs are
counted in runs of a step.
"""

from __future__ import annotations

from collections.abc import Callable
from math import ceil, inf, sqrt
from typing import Any, NamedTuple

import numpy as np

from ctr._base.clock import Clock
from ctr._base.jit import compiled, inlined, jitable
from ctr.model.storage import DISK, Storage
from ctr.solvers.long_loops import tables
from ctr.solvers.long_loops.grid import MOST_LEVELS, WORK_PER_CELL, Block, Cells, affordable_cells, likely_levels
from ctr.solvers.long_loops.tables import ANY, INSIDE, ITEM, LAST, NONE, Tables

STRETCH, JOINT, NO_MOVE = -1.0, -2.0, -3.0
"""The first moves other than a split step, for which a move is the share of its whole tape that it keeps."""
JUST_ABOVE = 1e-5
"""A price this far above a whole number takes the longest of the schemes that are equally good at that number."""
SPARE_LEVELS = 48
"""A ladder has so many if they are cheap, since it also serves for less memory."""
LONG_PERIOD = 100
"""The steps between two snapshots on the disk hardly take more than this many times what one of those costs."""
SAMPLED_PIECES = 8
ENDLESS = 1e100
"""At the highest prices, schemes can grow beyond what floats hold."""
CLOSE = 2e-5
"""Rungs are added until the cost of the whole loop is known to this share."""


RUNG = np.dtype([(name, "f8") for name in ("steps", "extra", "move")])


class Ladder(NamedTuple):
    rungs: Any
    """It goes by table, rung and cell. The second table is for the inside of a stretch."""
    rungs_per_run: int
    least: float
    cell: float
    snapshot: float
    lean_size: float
    lean_extra: float
    """These describe the way that keeps the least."""
    length: float
    """That of the typical step."""


def ladder_of(
    block: Block,
    length: float,
    top: int,
    cells: int,
    rungs: int,
    storage: Storage,
    clock: Clock,
    aim: Callable[[Ladder], float] | None,
    is_periodic: bool,
) -> Ladder:
    """The block's options are counted in runs. It gets up to `rungs` for each run, of which half are evenly apart.

    The others lie near the price of the whole loop. It gets half as many again at the prices that `aim` asks for. The
    scheme `is_periodic` if the disk has no bound, and then needs only the rungs for one period.
    """
    items = block.options[block.options["role"] == ITEM]
    lean = items[np.lexsort((items["extra"] + items["reruns"], items["kept"]))[0]]
    spare = min(SPARE_LEVELS, WORK_PER_CELL // (len(block.sizes) + 2), ceil(block.steps) + 1)
    levels = max(spare, likely_levels([block], top))
    levels = levels if levels <= MOST_LEVELS else max(spare, 3)
    if is_periodic:
        period = min(block.steps, LONG_PERIOD * (1 + block.storing[DISK] + block.restoring[DISK]))
        levels = min(levels, 2 + likely_levels([block._replace(steps=period, run=period)], top))
    layout = Cells([block], top, affordable_cells([block], levels, cells), is_bound=False)
    grid, options = layout.grid(storage, (np.zeros(0), np.zeros(0)))
    share = options["kept"] / (block.options["kept"][block.options["reruns"] == 0].max(initial=0) or 1)
    moves = np.where(options["role"] == LAST, NO_MOVE, np.where(options["reruns"], JOINT, share))
    # A stretch does not run the segment after it, so its steps can earn one level beyond the price.
    filled, columns = Tables.new(grid, levels + 1), dict[float, Any]()

    def add_rung(offset: float) -> None:
        compiled(tables.fill)(grid, np.array([levels - 1 + offset]), filled, clock.flag)
        clock.check()
        counts = np.empty((2, len(filled.value)))
        for is_whole in False, True:
            compiled(tables.count_steps)(filled, is_whole, counts[int(is_whole)])
        way: Any
        earning, steps, value, way = (
            each.reshape(filled.shape)[2:, 0, [ANY, INSIDE]] for each in (*counts, filled.value, filled.way)
        )
        made = columns[offset] = np.zeros(steps.shape, RUNG)
        made["steps"], made["move"] = steps.clip(max=ENDLESS), np.where(way == NONE, STRETCH, moves[way])
        with np.errstate(invalid="ignore", divide="ignore"):
            each = value / earning + (np.arange(levels) + offset)[:, None, None]
        made["extra"] = np.where(np.isfinite(each), each, 0) * made["steps"]

    def stacked() -> Ladder:
        by_price = np.stack([columns[each].swapaxes(0, 1) for each in sorted(columns)], axis=2)
        sizes = grid.frees[0], layout.size, block.state + block.gap, lean["kept"] + block.gap
        numbers = *sizes, lean["extra"] + lean["reruns"]
        return Ladder._make([by_price.reshape(2, -1, len(grid.frees)), len(columns), *map(float, numbers), length])

    for offset in JUST_ABOVE, *np.arange(1, even := max(2, rungs // 2)) / even:
        add_rung(offset)
    while len(columns) < rungs:
        offsets = np.array(sorted(columns))
        whole = np.column_stack([columns[each][:, 0, -1] for each in offsets]).ravel()
        if not 0 < (rung := int(np.searchsorted(whole["steps"], block.steps))) < len(whole):
            break
        (short, cheap, _), (long, dear, _) = whole[rung - 1 : rung + 1].tolist()
        # The cost lies below the chord between the two rungs, and above the tangent at either.
        slope, prices = (dear - cheap) / (long - short), np.add.outer(np.arange(levels), offsets).ravel()
        doubt = min((slope - prices[rung - 1]) * (block.steps - short), (prices[rung] - slope) * (long - block.steps))
        if doubt <= CLOSE * (cheap + slope * (block.steps - short)) or slope % 1 in columns:
            break
        add_rung(slope % 1)
    for _ in range(rungs // 2 if aim else 0):
        if aim and np.abs(np.array([*columns]) - (offset := aim(stacked()) % 1)).min() > JUST_ABOVE:
            add_rung(offset)
    return stacked()


@inlined
def cell_of(ladder: Ladder, free: float) -> int:
    """It is negative if the typical step does not fit."""
    return int(np.floor(min((free - ladder.least) / ladder.cell + 1e-9, ladder.rungs.shape[2] - 1)))


@jitable
def capacity(ladder: Ladder, table: int, rung: int, free: float, room: float) -> float:
    """A scheme that must leave room lacks the steps that it would have recorded in that room."""
    cell, below = cell_of(ladder, free), cell_of(ladder, room) if room else -1
    if rung < 0 or cell < 0:
        return 0.0
    steps = ladder.rungs[table, rung, cell].steps
    if ladder.snapshot < ladder.cell and cell + 1 < ladder.rungs.shape[2]:
        # Snapshots are taken in fractions then, and each of those within a cell counts.
        within = max(0, (free - ladder.least) / ladder.cell - cell)
        steps += (ladder.rungs[table, rung, cell + 1].steps - steps) * within
    return steps - (ladder.rungs[0, rung, below].steps if below >= 0 else 1.0 if room else 0.0)


@jitable
def rung_for(ladder: Ladder, table: int, steps: float, free: float, room: float) -> int:
    """Give the lowest at which so many steps fit, or the number of rungs if there is none."""
    low, high = 0, ladder.rungs.shape[1]
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if capacity(ladder, table, middle, free, room) >= steps - 1e-6 else (middle + 1, high)
    return low


@jitable
def binomially(ladder: Ladder, steps: float, free: float) -> tuple[float, float, float, float]:
    """Beyond the ladder, Revolve on as many steps at a time as fit is nearly the best.

    Give about what that costs, its snapshots, the steps at a time, and the share of the steps in its first stretch.
    """
    spare, best = free - ladder.least, (inf, 1.0, 1.0, 1.0)
    most = max(1.0, min(np.floor(spare / ladder.snapshot), steps)) if ladder.snapshot else steps
    for fewer in range(int(min(most, 3))):
        snapshots = most - fewer
        left = max(0.0, spare - snapshots * ladder.snapshot)
        at_once = min(steps, 1 + np.floor(left / ladder.lean_size)) if ladder.lean_size else steps
        units = steps / at_once
        reruns, reached = (units - 1 if snapshots == 1 else sqrt(2 * units) - 1.5, inf) if snapshots < 3 else (0.0, 1.0)
        while reached < units:
            reruns += 1
            reached *= (snapshots + reruns) / reruns
        alone = ladder.rungs[0, 0, max(0, cell_of(ladder, ladder.least + left))]
        own = ladder.lean_extra if at_once > 1 else alone.extra / max(1, alone.steps)
        cost = steps * (max(0.0, reruns) * snapshots / (snapshots + 1) + own)
        if cost < best[0]:
            best = cost, snapshots, at_once, reruns / (snapshots + reruns)
    return best


@jitable
def cost_of(ladder: Ladder, table: int, steps: float, free: float, room: float, pieces: int, stride: float) -> float:
    """Estimate what so many steps cost, if they come in pieces that each have `stride` less memory than the last."""
    rungs, samples = ladder.rungs.shape[1], min(pieces, SAMPLED_PIECES) if stride else 1
    low, high, short, cheap, long, dear = 0, rungs, 0.0, 0.0, inf, inf
    while low < high:
        rung, covered, cost = (low + high) // 2, 0.0, 0.0
        for sample in range(samples):
            cell = cell_of(ladder, free - stride * ((2 * sample + 1) * pieces // (2 * samples)))
            entry = ladder.rungs[table, rung, max(0, cell)]
            covered, cost = covered + entry.steps * pieces / samples, cost + entry.extra * pieces / samples
        if room and cell_of(ladder, room) >= 0:
            entry = ladder.rungs[0, rung, cell_of(ladder, room)]
            covered, cost = covered - entry.steps, cost - entry.extra
        if covered >= steps - 1e-6:
            high, long, dear = rung, covered, cost
        else:
            low, short, cheap = rung + 1, covered, cost
    if high < rungs:
        return cheap + (dear - cheap) * (steps - short) / (long - short)
    if ladder.snapshot == inf:
        return steps * ladder.lean_extra
    return pieces * binomially(ladder, steps / pieces, free - stride * (pieces // 2))[0] + (steps if room else 0.0)


def estimate(
    ladder: Ladder, table: int, steps: float, pieces: int, stride: float, frees: Any, rooms: Any, costs: Any
) -> None:
    for index in range(len(frees)):
        costs[index] = cost_of(ladder, table, steps, frees[index], rooms[index], pieces, stride)
