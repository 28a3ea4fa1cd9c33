"""The Lagrangian relaxation of a row's length, as a dynamic program on a grid of memory.

The row is cut into blocks. The relaxation drops the demand that a scheme cover each block's steps exactly, and keeps
only their order. Instead, each step that it covers earns a price, which is counted in runs of that step. A scheme is
then a last step, or a first item and a scheme in the memory that is left. An item is a step or a stretch, and the
inside of a stretch is a scheme whose steps have all run once more. So the tables have a level for each run, and no work
depends on the number of steps. With r runs due, the blocks a to z to come, and b free:

    H[r, a, z](b) = min( H[r, a + 1, z](b),                              leave the block
                         (r - price) run + extra + H[r, a, z](b - kept),  record a step in one of its ways
                         H[r + 1, a, k](b) + H[r, k, z](b - state) )      a stretch that ends in block k

An item that is too small for the grid is *fluid*: it is taken by the cell, in fractions. A bound takes one that has no
size at all apart from those, as often as its block has steps. That holds for every item on the disk, and so the best
price is at most that at which one of them breaks even.
"""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

import numpy as np

from ctr._base.jit import inlined, jitable
from ctr.model.scheme.checkpoint import found_after, kept
from ctr.model.storage import DISK, MEMORY, NOWHERE, Storage

BODY, ANY, INSIDE, PLAIN = range(4)
"""The tables. ANY is H. In a bound it has one cell of fluid items for free, since those may fill most of a cell before
it is taken, and BODY is H without that. INSIDE has two steps or more. If checkpoints are held, it goes by the memory
before its snapshot is stored, and PLAIN is what it would be otherwise. If not, PLAIN is the inside of a stretch on
the disk."""
ITEM, LAST, SERVED = range(3)
"""Where a way can stand: before other steps, at the end of a stretch, or first in one. That has a role for each place
in which it can find the snapshot, from SERVED on."""
NONE = -1

WAY = np.dtype(
    [(name, "i8") for name in ("role", "first_cell", "slot", "group", "reruns")]
    + [(name, "f8") for name in ("per_cell", "extra", "heavy", "light")]
)
"""It stands for steps whose runs cost between `light` and `heavy`. `per_cell` is 0 unless it is fluid."""
SLOT = np.dtype([("cells", "i8"), ("kept", "f8"), ("value", "f8"), ("way", "i8")])
"""The ways of one size, and while the tables are filled the best of them. `cells` is NONE for fluid ones."""
BLOCK = np.dtype(
    [(name, "i8") for name in ("first_way", "first_slot", "first_rest", "state_cells", "lift", "is_single", "is_loose")]
    + [(name, "f8") for name in ("steps", "state", "per_cell", "gap_cost")]
    + [("served_cells", "i8"), ("storing", "f8", 2), ("restoring", "f8", 2)]
)
"""A last block only ends the ways and the slots of the one before. Fluid stretches are valued `lift` cells higher:
for a bound where the first of those in a cell began, and for a scheme where the last ended. A stretch of a loose block
may hold fewer than two of its steps. The pairs go by place, and are for a snapshot."""


class Grid(NamedTuple):
    frees: Any
    """The memory of each cell."""
    blocks: Any
    ways: Any
    """They go by block, and then by the first cell in which they fit."""
    slots: Any
    stretch_cells: Any
    """It goes by the block in which a stretch begins, and that in which it ends."""
    storage: Storage
    """Its prices only say whether there are any. With a disk, the segments between steps take no memory."""
    is_bound: bool
    after_frees: Any
    after_costs: Any
    """For a bound, this is the staircase of what follows the row."""


class Tables(NamedTuple):
    """Flat arrays, by level from the deepest, range of blocks, table and cell.

    An entry is `times` the step `way` or the stretch around the entry `inside`, and then the entry `rest`.
    """

    value: Any
    times: Any
    way: Any
    inside: Any
    rest: Any
    shape: tuple[int, int, int, int]

    @staticmethod
    def new(grid: Grid, levels: int) -> Tables:
        blocks, count = len(grid.blocks) - 1, 3 + (grid.storage.hold or grid.storage.has_disk)
        shape = levels + 1, blocks * (blocks + 1) // 2, count, len(grid.frees)
        columns = (np.empty(np.prod(shape), kind) for kind in ("f8", "f8", "i4", "i4", "i4"))
        return Tables._make([*columns, shape])


_Entry = tuple[float, float, int, int, int]


@inlined
def row_of(grid: Grid, tables: Tables, depth: int, first: int, last: int, table: int) -> int:
    """An entry stands after all those that it is made of, if the tables of one range are read cell by cell."""
    later = len(grid.blocks) - 2 - first
    _, ranges, count, cells = tables.shape
    return ((depth * ranges + later * (later + 1) // 2 + last - first) * count + table) * cells


@inlined
def _get(tables: Tables, at: int) -> Any:
    way, inside, rest = np.int64(tables.way[at]), np.int64(tables.inside[at]), np.int64(tables.rest[at])
    return tables.value[at], tables.times[at], way, inside, rest


@inlined
def _set(tables: Tables, at: int, entry: _Entry) -> None:
    tables.value[at], tables.times[at], tables.way[at], tables.inside[at], tables.rest[at] = entry


@inlined
def _better(best: _Entry, value: float, times: float, way: int, inside: int, rest: int) -> _Entry:
    return (value, times, way, inside, rest) if value < best[0] else best


@inlined
def _weight(way: Any, prices: Any, level: int) -> float:
    return way.heavy if level + way.reruns < prices[way.group] else way.light


def fill(grid: Grid, prices: Any, tables: Tables, halt: Any) -> None:
    """At the deepest level no step earns anything. A scheme has no stretch there, and a bound has the cheapest."""
    blocks, cells, two_steps = len(grid.blocks) - 1, len(grid.frees), inf
    for way in grid.ways:
        two_steps = min(two_steps, 2 * (tables.shape[0] - 1 - prices[way.group]) * way.light)
    for block in grid.blocks:
        two_steps = 0.0 if block.is_loose else two_steps
    for depth in range(tables.shape[0]):
        is_top = grid.is_bound and depth == tables.shape[0] - 1
        for first in range(blocks - 1, -1, -1):
            for last in range(blocks - 1 if is_top else first, blocks):
                start = row_of(grid, tables, depth, first, last, BODY)
                deepest = max(grid.blocks[last].gap_cost, two_steps) if grid.is_bound and not depth else inf
                for at in range(start, start + cells * (1 if depth else tables.shape[2])):
                    _set(tables, at, (deepest, 0.0, NONE, NONE, NONE))
                if depth and not halt[0]:
                    _stretches_to_later_blocks(grid, tables, depth, first, last)
                    _own_block(grid, prices, tables, depth, first, last)


@inlined
def _inside(grid: Grid, place: int) -> int:
    return INSIDE if place == MEMORY or grid.storage.hold else PLAIN


@jitable
def _stretches_to_later_blocks(grid: Grid, tables: Tables, depth: int, first: int, last: int) -> None:
    body, value, own = row_of(grid, tables, depth, first, last, BODY), tables.value, grid.blocks[first]
    for end in range(first + 1, last + 1 if own.state < inf else 0):
        block = grid.blocks[end]
        for place in range(1 + grid.storage.has_disk if end + block.is_single <= last else 0):
            taken = kept(grid.stretch_cells[first, end], place)
            fixed = own.storing[place] + own.restoring[place] - block.gap_cost
            inside = row_of(grid, tables, depth - 1, first, end, _inside(grid, place))
            rest = row_of(grid, tables, depth, end + block.is_single, last, ANY) - taken
            for cell in range(taken + block.first_rest, len(grid.frees)):
                cost = value[inside + cell] + fixed + value[rest + cell]
                if cost < value[body + cell]:
                    _set(tables, body + cell, (cost, 1.0, NONE, inside + cell, rest + cell))


@jitable
def _own_block(grid: Grid, prices: Any, tables: Tables, depth: int, first: int, last: int) -> None:
    block, cells, value, level = grid.blocks[first], len(grid.frees), tables.value, tables.shape[0] - 1 - depth
    slots = grid.slots[block.first_slot : grid.blocks[first + 1].first_slot]
    body = row_of(grid, tables, depth, first, last, BODY)
    later = row_of(grid, tables, depth, first + 1, last, ANY) if first < last else NONE
    again, anew = (later, later) if block.is_single else (body, body + ANY * cells)
    own = row_of(grid, tables, depth - 1, first, first, INSIDE)
    whole = row_of(grid, tables, depth - 1, first, last, INSIDE)
    has_stretches, is_top = block.state < inf and not block.is_single, grid.is_bound and not level
    taken, lowest = grid.stretch_cells[first, first], block.first_rest if again != NONE else cells

    storage, to_disk = grid.storage, (_inside(grid, DISK) - INSIDE) * cells
    in_memory = block.storing[MEMORY] + block.restoring[MEMORY] - block.gap_cost
    on_disk = block.storing[DISK] + block.restoring[DISK] - block.gap_cost
    is_reused = found_after(storage, MEMORY) != NOWHERE
    weightless = block.steps * (1 - 1e-9) if grid.is_bound else inf

    nothing = (inf, 0.0, NONE, NONE, NONE)
    fluid_step, weightless_step, last_step, next_way = nothing, nothing, nothing, block.first_way
    served, served_by_disk = nothing, nothing
    for slot in slots:
        slot.value = inf
    for cell in range(cells):
        while next_way < grid.blocks[first + 1].first_way and grid.ways[next_way].first_cell <= cell:
            way = grid.ways[next_way]
            cost = way.extra + (level + way.reruns - prices[way.group]) * _weight(way, prices, level)
            if way.role == LAST:
                last_step = _better(last_step, cost, 1.0, next_way, NONE, NONE)
            elif way.role == SERVED:
                served = _better(served, cost, 1.0, next_way, NONE, NONE)
            elif way.role == SERVED + DISK:
                served_by_disk = _better(served_by_disk, cost, 1.0, next_way, NONE, NONE)
            elif cost < slots[way.slot].value:
                slots[way.slot].value, slots[way.slot].way = cost, next_way
            if way.per_cell >= weightless:
                weightless_step = _better(weightless_step, way.per_cell * cost, way.per_cell, next_way, NONE, NONE)
            elif way.per_cell:
                fluid_step = _better(fluid_step, way.per_cell * cost, way.per_cell, next_way, NONE, NONE)
            next_way += 1

        best = crossing = _get(tables, body + cell)
        fluid, free = fluid_step, weightless_step
        stretch = value[own + cell] + in_memory if has_stretches else inf
        written = value[own + to_disk + cell] + on_disk if has_stretches and storage.has_disk else inf
        free = _better(free, block.steps * written, block.steps, NONE, own + to_disk + cell, NONE)
        if has_stretches and block.per_cell >= weightless:
            free = _better(free, block.per_cell * stretch, block.per_cell, NONE, own + cell, NONE)
        elif has_stretches and block.per_cell:
            at = own + max(0, min(cells - 1, cell + block.lift))
            fluid = _better(fluid, block.per_cell * (value[at] + in_memory), block.per_cell, NONE, at, NONE)
        elif cell - taken >= lowest:
            best = _better(best, stretch + value[again + cell - taken], 1.0, NONE, own + cell, again + cell - taken)
        if cell > lowest:
            best = _better(best, fluid[0] + value[again + cell - 1], fluid[1], fluid[2], fluid[3], again + cell - 1)
        for slot in slots:
            if slot.cells == NONE or cell - slot.cells < lowest:
                break
            rest = again + cell - slot.cells
            best = _better(best, slot.value + value[rest], 1.0, slot.way, NONE, rest)

        # A stretch at the very end saves nothing, unless its snapshot serves for a larger checkpoint.
        if block.state < inf and (is_top or (grid.is_bound and (is_reused or storage.has_disk))):
            for place in range(1 + storage.has_disk):
                at = whole + place * to_disk + cell
                cost = value[at] + block.storing[place] + block.restoring[place] - grid.blocks[last].gap_cost
                cost += _after(grid, grid.frees[cell] - kept(block.state, place)) if is_top else 0.0
                best = _better(best, cost, 1.0, NONE, at, NONE)
        several = best
        if is_top:
            for slot in slots:
                best = _better(best, slot.value + _after(grid, grid.frees[cell] - slot.kept), 1.0, slot.way, NONE, NONE)
        elif last_step[0] <= best[0]:
            best = last_step
        if later != NONE:
            best = _better(best, value[later + cell], 0.0, NONE, NONE, later + cell)
        _set(tables, body + cell, best)
        if grid.is_bound and fluid[0] < 0:
            best = (best[0] + fluid[0], fluid[1], fluid[2], fluid[3], body + cell)
        if free[0] < 0:
            best = (best[0] + free[0], free[1], free[2], free[3], body + cell)
        _set(tables, body + ANY * cells + cell, best)

        # The first item of a stretch can find the snapshot there already.
        plain = best if block.is_loose else several
        if storage.hold:
            entry = body + PLAIN * cells + cell
            _set(tables, entry, plain)
            plain = _get(tables, entry - block.state_cells) if cell >= block.state_cells else nothing
        for place in range(1 + (storage.has_disk and not storage.hold)):
            opening, found = plain, served_by_disk if place == DISK else served
            if found_after(storage, place) != NOWHERE:
                saved, again_stored = block.storing[place], written if place == DISK else stretch
                opening = _better(opening, crossing[0] - saved, crossing[1], crossing[2], crossing[3], crossing[4])
                if cell - kept(block.served_cells, place) >= lowest:
                    rest = anew + cell - kept(block.served_cells, place)
                    opening = _better(opening, found[0] + value[rest], 1.0, found[2], NONE, rest)
                if cell - kept(taken, place) >= lowest:
                    rest, at = anew + cell - kept(taken, place), own + place * to_disk + cell
                    opening = _better(opening, again_stored - saved + value[rest], 1.0, NONE, at, rest)
            _set(tables, body + _inside(grid, place) * cells + cell, opening)


@jitable
def _after(grid: Grid, free: float) -> float:
    step = np.searchsorted(grid.after_frees, free, side="right")
    return grid.after_costs[step - 1] if step else inf


def count_steps(tables: Tables, is_whole: bool, steps: Any) -> None:
    """Find how many steps each entry's scheme covers, with or without the fraction of one in each stretch."""
    levels, ranges, count, cells = tables.shape
    for start in range(0, levels * ranges * count * cells, count * cells):
        for cell in range(cells):
            for at in range(start + cell, start + count * cells, cells):
                inside, rest = tables.inside[at], tables.rest[at]
                each = 1.0 if inside == NONE else np.floor(steps[inside] + 1e-6) if is_whole else steps[inside]
                steps[at] = tables.times[at] * each
                steps[at] += 0.0 if rest == NONE else steps[rest]


def weigh_groups(grid: Grid, prices: Any, tables: Tables, top: int, uses: Any, covered: Any) -> None:
    """Add up what one run costs of the steps that the scheme at `top` covers in each group.

    `uses` is left as it was: zeros above the deepest level.
    """
    levels, ranges, count, cells = tables.shape
    uses[top] = 1
    for number in range(levels * ranges - 1, ranges - 1, -1):
        start, level = number * count * cells, levels - 1 - number // ranges
        for cell in range(cells - 1, -1, -1):
            for table in range(count - 1, -1, -1):
                at = start + table * cells + cell
                if uses[at]:
                    if tables.rest[at] != NONE:
                        uses[tables.rest[at]] += uses[at]
                    if tables.inside[at] != NONE:
                        uses[tables.inside[at]] += uses[at] * tables.times[at]
                    elif tables.way[at] != NONE:
                        way = grid.ways[tables.way[at]]
                        covered[way.group] += uses[at] * tables.times[at] * _weight(way, prices, level)
                    uses[at] = 0
