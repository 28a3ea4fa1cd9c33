"""The kernels of the graph of curves. The pool holds the nodes' curves in order, and all above them is free."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

import numpy as np

from ctr._base.jit import inlined, jitable
from ctr.solvers.dp.curves import cheaper_mode, move, set_view, value_at, view_type
from ctr.solvers.dp.lower_envelope import shorten_from_below

OPTION = np.dtype([(name, "f8") for name in ("tag", "cost", "least", "inside", "inside_shift", "rest", "rest_shift")])
"""All are floats, so that options can be appended to one plain array."""
NEED = np.dtype([("low", "f8"), ("high", "f8"), ("ceiling", "f8")])
"""A node's curve matters only in this span of memory, and below this cost."""
GIVEN = -1
"""The tag of a given node's options, which only say what it reads."""


class Scratch(NamedTuple):
    """Records in the form that the functions of `dp` take."""

    views: Any
    call: Any
    tolerances: Any

    @staticmethod
    def new() -> Scratch:
        fields = [(name, "f8") for name in ("checkpoint", "held", "run_cost")] + [("may_split", "?"), ("may_join", "?")]
        tolerances = np.zeros(1, [("bump", "f8"), ("edge", "f8")])
        return Scratch(np.zeros(3, view_type(float)), np.ones(1, fields), tolerances)


def pass_down_needs(options: Any, ends: Any, needs: Any, first: int) -> None:
    for node in range(len(needs) - 1, first - 1, -1):
        need = needs[node]
        for option in options[ends[node] : ends[node + 1]]:
            if option.least <= need.high and option.cost < need.ceiling:
                low = -inf if option.tag == GIVEN else max(need.low, option.least)
                ceiling = inf if option.tag == GIVEN else need.ceiling - option.cost
                _widen(needs[int(option.inside)], low - option.inside_shift, need.high - option.inside_shift, ceiling)
                _widen(needs[int(option.rest)], low - option.rest_shift, need.high - option.rest_shift, ceiling)


@inlined
def _widen(need: Any, low: float, high: float, ceiling: float) -> None:
    need.low, need.high, need.ceiling = max(0.0, min(need.low, low)), max(need.high, high), max(need.ceiling, ceiling)


def merge_options(
    options: Any,
    ends: Any,
    needs: Any,
    curves: Any,
    pool: Any,
    scratch: Scratch,
    first: int,
    limit: int,
    longest: int,
    halt: Any,
) -> tuple[int, int]:
    """Find the curves from node `first` on. None so far is longer than `longest`.

    Returns the node at which it stopped, and the room in the pool that this needs; that is 0 for a given node.
    """
    best, inside, rest, call = scratch.views[0], scratch.views[1], scratch.views[2], scratch.call[0]
    call.checkpoint = 0.0
    for node in range(first, len(curves)):
        need, bottom = needs[node], curves[node - 1].stop
        set_view(best, bottom, bottom, 0.0, inf)
        for option in options[ends[node] : ends[node + 1]]:
            if option.least > need.high or option.cost >= need.ceiling:
                continue
            if option.tag == GIVEN or halt[0]:
                return node, 0
            a, b = curves[int(option.inside)], curves[int(option.rest)]
            least = max(option.least, a.least + option.inside_shift, b.least + option.rest_shift, need.low)
            if least > need.high:
                continue
            cheapest = _cost(option, curves, pool, need.high)
            if cheapest >= need.ceiling or (least >= best.least and cheapest >= value_at(pool, best, least)):
                continue

            # A merge makes at most two pieces of each, and shortening needs three times their room.
            most = 2 * (best.stop - best.start + 2 * longest + 2)
            out = bottom if best.start - bottom >= 3 * most else max(best.stop, bottom + 4 * most)
            if out + 3 * most > len(pool):
                return node, out + 3 * most - bottom
            set_view(inside, a.start, a.stop, 0.0, a.least)
            set_view(rest, b.start, b.stop, option.rest_shift, least)
            call.held, call.run_cost = option.inside_shift, option.cost
            stop, _ = cheaper_mode(
                pool, best, rest, pool, inside, call, (need.low, need.high), out, pool["free"], -1, False
            )
            while out + 1 < stop and _last_cost(pool, out) >= need.ceiling:
                out += 1
            if stop - out > 2 * limit:
                stop = shorten_from_below(pool, out, stop, need.high, 2 * limit, scratch.tolerances[0])
            set_view(best, out, stop, 0.0, pool[out].free)

        stop = best.stop
        if stop - best.start > limit:
            stop = shorten_from_below(pool, best.start, stop, need.high, limit, scratch.tolerances[0])
        set_view(curves[node], bottom, move(pool, best.start, stop, bottom), 0.0, best.least)
        longest = max(longest, stop - best.start)
    return len(curves), 0


@inlined
def _last_cost(pool: Any, piece: int) -> float:
    return pool[piece].cost + pool[piece].slope * (pool[piece + 1].free - 1 - pool[piece].free)


@jitable
def _cost(option: Any, curves: Any, pool: Any, free: float) -> float:
    inside, rest = curves[int(option.inside)], curves[int(option.rest)]
    if free < max(option.least, inside.least + option.inside_shift, rest.least + option.rest_shift):
        return inf
    cost = option.cost + value_at(pool, inside, free - option.inside_shift)
    return cost + value_at(pool, rest, free - option.rest_shift)


def best_option(options: Any, curves: Any, pool: Any, free: float) -> int:
    """Of equally cheap ones the first, which is the plainest."""
    best, lowest = 0, inf
    for index in range(len(options)):
        cost = _cost(options[index], curves, pool, free)
        if cost < lowest:
            best, lowest = index, cost
    return best
