"""Binomial checkpointing by the real sizes of uneven steps: each stretch takes as many as fit with so many reruns.

The steps before some place may run once more than those after it, or once less. A ladder takes neighbouring steps as
alike, so where sizes grow steadily this can be a percent cheaper.
"""

from __future__ import annotations

from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr._base.clock import Clock
from ctr._base.jit import compiled
from ctr.solvers.long_loops.ranges import CHEAPEST, RowArrays

MOST_RERUNS = 32
LEVEL = np.dtype([("first", "i8"), ("loop", "i8"), ("free", "f8"), ("paid", "f8")])
"""An open stretch, and the memory that is free before its snapshot."""


def greedy_stretches(row: RowArrays, free: float, clock: Clock) -> NDArray[np.int64] | None:
    """Give the first place and the length of each, if all steps fit in their cheapest way."""
    steps, tried = int(row.loops["start"][-1]), []
    levels, found = np.zeros(MOST_RERUNS + 2, LEVEL), np.empty((steps, 2), np.int64)

    def cost(rise: int, shift: int) -> tuple[float, int]:
        clock.check()
        extra, count = compiled(_parse)(row.loops, row.storage.hold, free, rise, shift, levels, found)
        tried.append((extra, rise, shift))
        return extra, count

    for rise in 1, -1:
        low, high = 0, steps
        while cost(rise, high)[0] == inf:
            if (low := high) >= MOST_RERUNS * steps:
                return None
            high *= 2
        while high - low > 1 + steps // 20_000:
            middle = (low + high) // 2
            low, high = (low, middle) if cost(rise, middle)[0] < inf else (middle, high)
    return found[: cost(*min(tried)[1:])[1]]


def _parse(loops: Any, hold: bool, free: float, rise: int, shift: int, levels: Any, found: Any) -> tuple[float, int]:
    """Give what the stretches cost, which is infinite if they do not reach the row's end, and their number."""
    steps, place, loop, depth, count, paid, extra = loops[-1].start, 0, 0, 0, 0, 0.0, 0.0
    gap = 0.0
    while True:
        step, held = loops[loop], 0.0
        size, reruns = max(step.state, step.checkpoint), (shift + (place if rise > 0 else steps - 1 - place)) // steps
        while depth < min(reruns, len(levels)) and size + step.chain_reach[CHEAPEST] <= free:
            level, depth, held = levels[depth], depth + 1, size if hold else 0.0
            level.first, level.loop, level.free, level.paid = place, loop, free, paid
        free, start = free - held, place
        while place < steps and step.chain_reach[CHEAPEST] <= free:
            free, paid, place = free - step.size[CHEAPEST], paid + step.run, place + 1
            gap, loop = step.gap, loop + (place == loops[loop + 1].start)
            step = loops[loop]
        if place == steps:
            return extra, count
        # A stretch after which the next step would not fit is not made. Its inside then ends the one around it.
        while start < place and depth and step.chain_reach[CHEAPEST] > free:
            level, depth = levels[depth - 1], depth - 1
            first = loops[level.loop]
            is_joint = place - level.first == 1
            free = level.free - (max(first.checkpoint, first.state * hold) if is_joint else first.state) - gap
            if step.chain_reach[CHEAPEST] <= free and (first.may_split or not is_joint):
                found[count, 0], found[count, 1] = level.first, place - level.first
                count, extra = count + 1, extra + paid - level.paid
        if start == place or step.chain_reach[CHEAPEST] > free:
            return inf, count
