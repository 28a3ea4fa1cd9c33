"""Shortening a staircase from above: the steps that remain are still those of real schemes.

Keeping evenly spaced steps would add an error with every call of a loop. So of each cluster of steps, the one is kept
that lies lowest when memory is priced at the curve's slope there, which later calls build on without loss.
"""

from __future__ import annotations

from typing import Any

from ctr._base.jit import jitable
from ctr.solvers.dp.curves import put
from ctr.solvers.dp.sizes import distance

_LEAST_SHARE_OF_MEMORY, _LEAST_SHARE_OF_COST = 1 / 1000, 1 / 100
"""Steps are spaced evenly on logarithmic axes, which start at these shares of the curve's width and height."""
_MEMORY_AXIS, _COST_AXIS = 7, 5
"""The lengths of those axes, ln(1000) and ln(100) rounded up, by which each is scaled to 1."""


@jitable
def shorten_from_above(pool: Any, start: int, stop: int, limit: int) -> int:
    """Bring pool[start:stop] to about half of `limit` steps, both ends among them, and return its new end."""
    last = stop - 1
    leanest, cheapest = pool[start], pool[last]
    out = index = start + 1
    while index < last:
        first, end = pool[index], index + 1
        # Clusters are finer towards both ends, where small differences are large shares.
        width = _MEMORY_AXIS * (
            distance(leanest.free, first.free) + distance(leanest.free, cheapest.free) * _LEAST_SHARE_OF_MEMORY
        )
        height = _COST_AXIS * (first.cost - cheapest.cost + (leanest.cost - cheapest.cost) * _LEAST_SHARE_OF_COST)
        while end < last:  # Both axes together are 2 long, so half of `limit` clusters have 4 / limit each.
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
