"""A long row as one node of a graph of lower bounds.

Its curve is the highest of some cuts. Each is the bound at the best prices for one amount of memory, its anchor, and
holds for all less. A cut is added wherever the best way through the graph turns out to enter the row.
"""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field
from math import ceil, comb, inf, log

import numpy as np
from numpy.typing import NDArray

from ctr.model.storage import Storage
from ctr.solvers.long_loops.grid import MOST_LEVELS, Block, Cells, affordable_cells, likely_levels
from ctr.solvers.long_loops.prices import ROUNDING, PriceSearch
from ctr.solvers.long_loops.tables import ITEM
from ctr.solvers.stretches.graph import IMPOSSIBLE, Graph, NodeCurve, Staircase, falling

ROUGH_CELLS, OUTLINE_RATIO, OUTLINE_PRICES = 1024, 4, 12
"""Of the cuts that only outline the curve: their cells, the ratio of their anchors, and the prices that each tries."""
CUT_STEPS = 512
"""Only its anchor decides a bound, so a cut is kept more coarsely than its grid."""
LEVELS_WITH_DISK = 32
"""Only a disk that takes thousands of steps' time for a snapshot lets a step run more often."""
MOST_COUNTED = 64
"""Snapshots. With more, no loop needs over a dozen runs of a step."""


@dataclass
class RelaxedRow:
    graph: Graph
    blocks: list[Block]
    weights: NDArray[np.float64]
    storage: Storage
    cells: int
    tries: int
    """How many sets of prices the cutting planes may try."""
    tolerance: float
    nodes: dict[int, RowNode] = field(default_factory=dict)

    @property
    def has_states(self) -> bool:
        return any(block.state < inf for block in self.blocks)

    def through(self, after: NodeCurve) -> NodeCurve:
        least = max(block.least for block in self.blocks)
        if max(least, after.least) > self.graph.high:
            return IMPOSSIBLE
        node = RowNode(self, after, int(max(least, after.least)))
        curve = self.graph.add_given(node.least, [after], node.curve)
        self.nodes[curve.node] = node
        return curve


class RowNode:
    def __init__(self, row: RelaxedRow, after: NodeCurve, least: int) -> None:
        self.row, self.after, self.least = row, after, least
        self._cuts: dict[int, Staircase] = {}
        """By anchor: the memory at which each step ends, and its cost."""
        self._fine: set[int] = set()
        self._price = 0.0

    def curve(self, low: int, high: int) -> Staircase:
        low = max(low, self.least)
        if high < low:
            return np.zeros(0), np.zeros(0)
        if not self._cuts:
            self._outline(low, high)
        ends = np.unique(np.concatenate([np.linspace(low, high, CUT_STEPS).astype(np.int64), list(self._cuts)]))
        ends = ends[(ends >= low) & (ends <= high)]
        costs = self.row.graph.sample(self.after, ends)
        for its_ends, its_costs in self._cuts.values():
            costs = np.maximum(costs, np.append(its_costs, 0)[np.searchsorted(its_ends, ends)])
        return falling(np.append(low, ends[:-1] + 1), np.maximum.accumulate(costs[::-1])[::-1])

    def _outline(self, low: int, high: int) -> None:
        """Make rough cuts from the least memory up. Each also tries higher prices, for the memory below its anchor."""
        smallest = min(min([block.state, *block.sizes[:1]]) for block in self.row.blocks)
        base = self.least - max(1, int(min(smallest, self.least)) // 2)
        count = ceil(log((high - base) / (low - base), OUTLINE_RATIO) - 0.01)
        for size in np.geomspace(low - base, high - base, count + 1)[:-1]:
            self._cut(base + round(size), ROUGH_CELLS, self._price)
        if low == high:
            self.refine(high)
        else:
            self._cut(high, ROUGH_CELLS, self._price)

    def refine(self, free: int) -> bool:
        """Say whether that is a new cut."""
        if free in self._fine:
            return False
        self._fine.add(free)
        self._cut(free, self.row.cells, tries=self.row.tries)
        return True

    def _cut(self, anchor: int, cells: int, highest: float = 0, tries: int = 0) -> None:
        row, levels = self.row, likely_levels(self.row.blocks, anchor) if self.row.has_states else 1
        levels = min(levels, LEVELS_WITH_DISK) if row.storage.has_disk else levels
        ends, costs = np.array([anchor]), np.zeros(1)
        if row.weights.any() and levels <= 2 * MOST_LEVELS:
            layout = Cells(row.blocks, anchor, affordable_cells(row.blocks, levels, min(cells, row.cells)), True)
            search = PriceSearch(layout.grid(row.storage, self._after())[0], row.weights, row.graph.clock)
            self._price = search.one_price(self._price)
            if tries and len(row.weights) > 1:
                search.own_prices(tries, row.tolerance)
            for price in np.linspace(self._price, highest, OUTLINE_PRICES)[1:] if highest > self._price else ():
                search.at(price)
            kept = np.unique(np.linspace(len(layout.frees) - 1, 0, CUT_STEPS).astype(int))
            ends, costs = layout.frees[kept], np.max([plane.bounds[kept] for plane in search.planes], axis=0)
        if not row.storage.has_disk:
            counted = sum(_counted(row.blocks[: last + 1], anchor, row.storage.hold) for last in range(len(row.blocks)))
            costs[-1] = max(costs[-1], counted * (1 - ROUNDING))
        self._cuts[anchor] = ends, np.ceil(costs)

    def _after(self) -> Staircase:
        """A sloping piece is taken in short steps, each as low as its end."""
        graph, pieces = self.row.graph, self.row.graph.pieces(self.after)
        starts = pieces["free"]
        if pieces["slope"].any():
            starts = np.unique([*starts, *np.linspace(starts[0], graph.high, 4 * CUT_STEPS).round()])
        return starts, graph.sample(self.after, np.append(starts[1:] - 1, graph.high)[: len(starts)])


def _counted(blocks: list[Block], free: int, hold: bool) -> float:
    """Bound the cost of the last block by counting, which also serves where steps run too often for the tables.

    If m_j steps fit beside j snapshots, at most sum m_j C(q - 1 + j, j) steps are run again q times or less.
    """
    block, steps = blocks[-1], int(blocks[-1].steps)
    if block.has_others:
        return 0.0
    own, snapshot = steps * block.own(free), block.state + block.gap
    if not 0 < snapshot < inf:
        return own
    # The first snapshot may be that of an earlier call, and a joint step that takes no less counts as a stretch.
    room = free - block.least + block.state - min(each.state for each in blocks)
    items = block.options[block.options["role"] == ITEM]
    leaner = items[(items["reruns"] == 0) | (items["kept"] < block.state)]
    kept, snapshots = leaner["kept"].min(initial=room + 1) + block.gap, int(room // snapshot)
    if not kept or not 0 < snapshots <= MOST_COUNTED:
        return own
    spare = 1 + bool(hold and leaner["reruns"].any())
    at_once = [int((room - used * snapshot) // kept) + spare for used in range(snapshots + 1)]

    def reached(reruns: int) -> int:
        return sum(each * comb(reruns - 1 + used, used) for used, each in enumerate(at_once)) if reruns else at_once[0]

    if not (reruns := bisect_left(range(steps), steps, key=reached)):
        return own
    spared = at_once[0] + sum(each * comb(reruns - 1 + used, used + 1) for used, each in enumerate(at_once))
    runs, light = reruns * steps - spared, float(block.options["light"].min())
    return own + max(0.0, runs * (light - block.gap_cost), runs * light - steps * block.gap_cost)
