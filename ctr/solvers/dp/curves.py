"""Curves: extra cost as a function of the free memory, which is a whole number.

A curve is a run of straight pieces in a pool, and is infinite below its first piece. An exact curve is a
staircase, all of whose pieces are flat; `lower_envelope` brings in slopes.
"""

from __future__ import annotations

from math import inf
from typing import Any

import numpy as np

from ctr._base.jit import inlined, jitable
from ctr.solvers.dp.sizes import below, distance, larger, minus, plus, smaller

NOISE = 1e-13
"""Sloped pieces that differ by less than this share count as equal. It is some hundred roundings of a float."""
LONG_MERGE = 32
"""Steps. A shorter merge would not repay the search for its middle."""


def piece_type(size: type) -> np.dtype[Any]:
    """A piece starts at `free` with `cost`, and lasts until the next one starts."""
    return np.dtype([("free", size), ("cost", "f8"), ("slope", "f8")])


def view_type(size: type) -> np.dtype[Any]:
    """The pieces pool[start:stop], moved right by `shift` and cut off below `least`; neither costs a copy."""
    return np.dtype([("start", "i8"), ("stop", "i8"), ("shift", size), ("least", size)])


@inlined
def put(pool: Any, index: int, free: Any, cost: float, slope: float) -> None:
    piece = pool[index]
    piece.free, piece.cost, piece.slope = free, cost, slope


@inlined
def set_view(view: Any, start: int, stop: int, shift: Any, least: Any) -> None:
    view.start, view.stop, view.shift, view.least = start, stop, shift, least


@inlined
def cost_at(piece: Any, free: Any) -> float:
    return piece.cost + piece.slope * distance(piece.free, free)


@inlined
def _next_start(pool: Any, index: int, stop: int, shift: Any) -> Any:
    return plus(pool[index + 1].free, shift) if index + 1 < stop else inf


@jitable
def _piece_at(pool: Any, start: int, stop: int, free: Any) -> int:
    while stop - start > 1:
        middle = (start + stop) // 2
        if below(free, pool[middle].free):
            stop = middle
        else:
            start = middle
    return start


@jitable
def value_at(pool: Any, curve: Any, free: Any) -> float:
    unshifted = minus(free, curve.shift)
    return cost_at(pool[_piece_at(pool, curve.start, curve.stop, unshifted)], unshifted)


@jitable
def cheaper_mode(
    pool: Any,
    split: Any,
    rest: Any,
    kept: Any,
    inside: Any,
    call: Any,
    span: Any,
    out: int,
    flips: Any,
    flip: int,
    stairs: bool,
) -> tuple[int, int]:
    """Write min(split, joint) over the span of free memory to pool[out:]; joint = the call's cost + inside + rest.

    `inside` lies in the pool `kept`. `rest` is read below the call's checkpoint. Unless `flip` is negative, each free
    memory at which the cheaper mode changes, starting from split, is written to flips[flip:].
    With `stairs`, all three curves are staircases and no flips are wanted. Returns where both outputs end.

    The loop passes through the ranges in which no curve changes its piece. All below `free` is written, and s, r and i
    are the pieces of `split`, `rest` and `inside` that hold there.
    """
    low, high = span
    split_shift, rest_shift, inside_shift = split.shift, plus(rest.shift, call.checkpoint), call.held
    split_stop, rest_stop, inside_stop, run_cost = split.stop, rest.stop, inside.stop, call.run_cost
    split_least = split.least if call.may_split else inf
    joint_least = larger(plus(rest.least, call.checkpoint), plus(inside.least, call.held)) if call.may_join else inf
    free, beyond = larger(low, smaller(split_least, joint_least)), plus(high, 1.0)
    if not below(free, beyond):
        return out, flip

    s = _piece_at(pool, split.start, split_stop, minus(free, split_shift))
    r = _piece_at(pool, rest.start, rest_stop, minus(free, rest_shift))
    i = _piece_at(kept, inside.start, inside_stop, minus(free, inside_shift))
    s_end = _next_start(pool, s, split_stop, split_shift)
    r_end = _next_start(pool, r, rest_stop, rest_shift)
    i_end = _next_start(kept, i, inside_stop, inside_shift)
    both_least = larger(split_least, joint_least)
    was_joint, last_source, last_level = False, -1, inf
    while below(free, beyond):
        end = smaller(smaller(s_end, r_end), smaller(i_end, beyond))
        split_cost, split_slope = cost_at(pool[s], minus(free, split_shift)), pool[s].slope
        joint_cost = run_cost + cost_at(pool[r], minus(free, rest_shift)) + cost_at(kept[i], minus(free, inside_shift))
        joint_slope = pool[r].slope + kept[i].slope
        if below(free, both_least):
            joint, end = below(free, split_least), smaller(end, both_least)
        elif split_slope == 0 and joint_slope == 0:
            joint = joint_cost < split_cost
        else:
            saving, trend = split_cost - joint_cost - NOISE * abs(split_cost), split_slope - joint_slope
            joint = saving > 0
            if joint != (saving + trend * (distance(free, end) - 1) > 0):
                end = smaller(end, plus(free, np.floor(-saving / trend) + 1))

        cost, slope = (joint_cost, joint_slope) if joint else (split_cost, split_slope)
        source = r + i if joint else s
        if (joint != was_joint or source != last_source) and (slope != 0 or cost != last_level):
            put(pool, out, free, cost, slope)
            out += 1
            last_level = cost if slope == 0 else inf
        if flip >= 0 and joint != was_joint:
            flips[flip] = free
            flip += 1
        if stairs and i + 1 == inside_stop and not below(free, both_least):
            sides = (split_stop, split_shift), (rest_stop, rest_shift), run_cost + kept[i].cost
            return _merge_stairs(pool, sides, s + 1, r + 1, beyond, last_level, out), flip
        was_joint, last_source, free = joint, source, end
        if s_end == end:
            s += 1
            s_end = _next_start(pool, s, split_stop, split_shift)
        if r_end == end:
            r += 1
            r_end = _next_start(pool, r, rest_stop, rest_shift)
        if i_end == end:
            i += 1
            i_end = _next_start(kept, i, inside_stop, inside_shift)
    return out, flip


@jitable
def _merge_stairs(pool: Any, sides: Any, s: int, r: int, beyond: Any, level: float, out: int) -> int:
    """The rest of `cheaper_mode` once the callee's curve is level, which is nearly all of a long merge.

    Each step must wait for the loads of the one before it. So a long merge is cut at its middle, and the two halves
    advance in one loop, where the processor overlaps them.
    """
    (split_stop, split_shift), (rest_stop, rest_shift), joint_cost = sides
    s_middle = (s + split_stop) // 2
    middle = plus(pool[s_middle].free, split_shift) if split_stop - s > LONG_MERGE else beyond
    if not below(middle, beyond):
        return _finish(pool, sides, (s, r, level, out, True), beyond)
    r_middle = _piece_at(pool, r - 1, rest_stop, minus(plus(middle, -1.0), rest_shift)) + 1
    upper_start = out + (s_middle - s) + (r_middle - r) + 1
    level_there = min(pool[s_middle - 1].cost, pool[r_middle - 1].cost + joint_cost)
    lower, upper = (s, r, level, out, True), (s_middle, r_middle, level_there, upper_start, True)
    while lower[-1] and upper[-1]:
        lower, upper = _step(pool, sides, lower, middle), _step(pool, sides, upper, beyond)
    return move(pool, upper_start, _finish(pool, sides, upper, beyond), _finish(pool, sides, lower, middle))


@inlined
def _finish(pool: Any, sides: Any, merge: Any, beyond: Any) -> int:
    while merge[-1]:
        merge = _step(pool, sides, merge, beyond)
    return merge[-2]


@inlined
def _step(pool: Any, sides: Any, merge: Any, beyond: Any) -> Any:
    """A merge is the next step of each side, the lowest cost so far, where to write, and whether it goes on.

    Which side comes next cannot be predicted, so there is no branch on it: every step is written, and `out` passes only
    those that are lower.
    """
    (split_stop, split_shift), (rest_stop, rest_shift), joint_cost = sides
    s, r, level, out, _ = merge
    split_free = plus(pool[s].free, split_shift) if s < split_stop else beyond
    joint_free = plus(pool[r].free, rest_shift) if r < rest_stop else beyond
    free = smaller(split_free, joint_free)
    if not below(free, beyond):
        return s, r, level, out, False
    s, r = s + (not below(joint_free, split_free)), r + (not below(split_free, joint_free))
    cost = min(pool[s - 1].cost, pool[r - 1].cost + joint_cost)
    put(pool, out, free, cost, 0.0)
    return s, r, cost, out + (cost < level), True


@jitable
def move(pool: Any, start: int, stop: int, target: int) -> int:
    """Copy pieces to a place that is lower or apart, and return where they end there."""
    for offset in range(stop - start):
        piece = pool[start + offset]
        put(pool, target + offset, piece.free, piece.cost, piece.slope)
    return target + stop - start
