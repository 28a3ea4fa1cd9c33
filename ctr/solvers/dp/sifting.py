"""Shortening a staircase from above: the steps that remain are still those of real schemes.

Keeping evenly spaced steps would add an error with every call of a loop. So of each cluster of steps, the one is kept
that is the best bargain at the going price of memory there, which later calls build on without loss.
"""

from __future__ import annotations

from typing import Any

from ctr.solvers.dp.curves import put
from ctr.solvers.dp.sizes import distance
from ctr.solvers.jit import jitable


@jitable
def sift(pool: Any, start: int, stop: int, limit: int) -> int:
    """Bring pool[start:stop] to about half of `limit` steps, both ends among them, and return its new end."""
    last = stop - 1
    leanest, cheapest = pool[start], pool[last]
    out = index = start + 1
    while index < last:
        first, end = pool[index], index + 1
        # Clusters are finer towards both ends, where small differences are large shares.
        width = 7 * (distance(leanest.free, first.free) + distance(leanest.free, cheapest.free) / 1000)
        height = 5 * (first.cost - cheapest.cost + (leanest.cost - cheapest.cost) / 100)
        while end < last:
            if distance(first.free, pool[end].free) / width + (first.cost - pool[end].cost) / height >= 4 / limit:
                break
            end += 1
        price = (pool[out - 1].cost - pool[end].cost) / distance(pool[out - 1].free, pool[end].free)
        best = first
        for other in range(index + 1, end):
            if pool[other].cost + price * distance(best.free, pool[other].free) < best.cost:
                best = pool[other]
        put(pool, out, best.free, best.cost, 0.0)
        out, index = out + 1, end
    put(pool, out, pool[last].free, pool[last].cost, 0.0)
    return out + 1
