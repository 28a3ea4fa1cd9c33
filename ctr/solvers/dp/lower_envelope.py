"""Replacing a long curve by a shorter one that is nowhere higher, and starts at the same memory.

Dropping steps from a staircase adds an error with every call. Here small bumps are cut off by chords instead, which
can never take a curve below its convex hull however often it is done, while the large bumps that large calls cause
stay. Only where the curve is convex, and so has few bumps left to cut, are neighbouring edges merged.

Meanwhile, a curve is a polyline whose corners use the `slope` field for the error of the edge before them.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ctr._base.jit import inlined, jitable
from ctr.solvers.dp.curves import NOISE, cost_at, put
from ctr.solvers.dp.sizes import below, distance, plus, smaller


@jitable
def shorten_from_below(pool: Any, start: int, stop: int, high: Any, limit: int, registers: Any) -> int:
    """Bring pool[start:stop] to about half of `limit` pieces, and return its new end.

    It needs room for three times its length. `registers` remembers the errors that it took the last time.
    """
    first = last = stop
    for index in range(start, stop):
        piece = pool[index]
        end = plus(pool[index + 1].free, -1.0) if index + 1 < stop else high
        put(pool, last, piece.free, piece.cost, 0.0)
        last += 1
        if below(piece.free, end):
            put(pool, last, end, cost_at(piece, end), 0.0)
            last += 1

    # No chord is farther from the curve than `largest`, and an error below `smallest` is that of rounding.
    largest = 4 * (1 + abs(pool[first].cost))
    smallest = NOISE * largest
    # Neighbouring calls have like curves, so each search starts a little below the last one's tolerance.
    registers.bump = max(smallest, registers.bump / 2)
    last, bumps = _cut_bumps(pool, first, last, registers.bump)
    while bumps > limit // 16:  # A bump takes two corners, so they get a quarter of those that are kept.
        registers.bump *= 2
        last, bumps = _cut_bumps(pool, first, last, registers.bump)
    registers.edge = max(smallest, registers.edge / 4)
    while last - first > limit // 2 and registers.edge < largest:
        registers.edge *= 2
        last = _merge_edges(pool, first, last, registers.edge)
        last, _ = _cut_bumps(pool, first, last, registers.edge)

    out = start
    for index in range(first, last - 1):
        left, right = pool[index], pool[index + 1]
        width = distance(left.free, right.free)
        if width > 1 or out == start:
            put(pool, out, left.free, left.cost, (right.cost - left.cost) / width)
            out += 1
        elif distance(pool[index - 1].free, left.free) == 1:  # else the piece before covers this single point
            put(pool, out, left.free, left.cost, 0.0)
            out += 1
    put(pool, out, pool[last - 1].free, pool[last - 1].cost, 0.0)
    return out + 1


@inlined
def _height(left: Any, middle: Any, right: Any) -> float:
    """How far a corner is above the chord between its neighbours."""
    rise = (right.cost - left.cost) * distance(left.free, middle.free) / distance(left.free, right.free)
    return middle.cost - left.cost - rise


@jitable
def _cut_bumps(pool: Any, first: int, last: int, tolerance: float) -> tuple[int, int]:
    """Drop the corners that lie above a chord by no more than the tolerance. Returns the end and the bumps left."""
    out = first + 1
    for index in range(first + 1, last):
        corner = pool[index]
        error = corner.slope
        while out - first > 1:
            height = _height(pool[out - 2], pool[out - 1], corner)
            if height < 0 or height + max(error, pool[out - 1].slope) > tolerance:
                break
            error = height + max(error, pool[out - 1].slope)
            out -= 1
        put(pool, out, corner.free, corner.cost, error)
        out += 1
    bumps = 0
    for index in range(first + 1, out - 1):
        bumps += _height(pool[index - 1], pool[index], pool[index + 1]) >= 0
    return out, bumps


@jitable
def _merge_edges(pool: Any, first: int, last: int, tolerance: float) -> int:
    """Where the curve is convex, drop an edge by extending the two beside it until they meet."""
    out, index = first + 1, first + 1
    while index < last:
        left = pool[index]
        free, cost, error = left.free, left.cost, left.slope
        if index + 2 < last:
            before, right, after = pool[out - 1], pool[index + 1], pool[index + 2]
            steep = (left.cost - before.cost) / distance(before.free, left.free)
            own = (right.cost - left.cost) / distance(left.free, right.free)
            gentle = (after.cost - right.cost) / distance(right.free, after.free)
            if steep < own < gentle:
                ahead = np.floor(distance(left.free, right.free) * (gentle - own) / (gentle - steep) + 0.5)
                corner = smaller(plus(left.free, ahead), right.free)
                meeting = min(left.cost + steep * ahead, right.cost - gentle * distance(corner, right.free))
                depth = left.cost + own * ahead - meeting + max(left.slope, right.slope)
                if depth <= tolerance:
                    free, cost, error = corner, meeting, depth
                    index += 1
        put(pool, out, free, cost, error)
        out, index = out + 1, index + 1
    return out
