"""The small and large moves from one scheme to the next. A move is a list of switches to flip.

Switch 2g makes group g joint, and switch 2g + 1 stores its result. Lists keep their length in slot 0.
"""

from __future__ import annotations

import random
from typing import Any, NamedTuple

import numpy as np

from ctr._base.jit import inlined, jitable
from ctr.model.arrays import FREE
from ctr.model.problem import Problem
from ctr.solvers.anneal.circuit import grouped

MOST_SWITCHES = 48
"""The most that one move flips. A larger move would hardly ever be accepted."""
_FLIP_WITH_RESULT, _FLIP, _DROP, _SWAP = 0.1, 0.2, 0.3, 0.5
"""The running total of each small move's chance. Near a tight bound most of them overflow or only add cost, so the
other half are moves that keep the memory about level."""
_SLIDE, _TRADE = 0.5, 0.7
"""The same among those; the rest imitate a sibling."""
_SECOND_MOVE = 0.3
"""The chance of making two of those at once, so that one may use the memory that the other frees."""


class Moves(NamedTuple):
    free: Any
    """Whether each switch may be flipped."""
    switches: Any
    """Those that may."""
    caller_start: Any
    callers: Any
    """The groups that call each group."""
    callee_start: Any
    callees: Any
    extent: Any
    """How many groups, from each one on, make up its subtree; with ties, 1."""


def neighbourhood(problem: Problem, results: bool) -> Moves:
    tree, groups, of_call = problem.tree, problem.groups, problem.groups.of_call
    free = np.zeros(2 * len(groups), np.int64)
    free[::2] = groups.fixed == FREE
    free[::2][problem.better_split] = 0
    free[1::2] = groups.storable & results
    callers, callees = np.divmod(np.unique(of_call[tree.shape.parent[1:]] * len(groups) + of_call[1:]), len(groups))
    caller_lists, callee_lists = grouped(callees, callers, len(groups)), grouped(callers, callees, len(groups))
    extent = np.ones(len(groups), np.int64) if groups.tie else tree.shape.end - of_call
    return Moves(free, np.flatnonzero(free), *caller_lists, *callee_lists, extent)


@jitable
def propose(moves: Moves, on: Any, active: Any, move: Any) -> None:
    """`active` lists the free switches that are on."""
    move[0], kind = 0, random.random()
    anywhere = _draw(moves.switches, 0, len(moves.switches))
    if kind < _FLIP or not active[0]:
        append(move, anywhere)
        if kind < _FLIP_WITH_RESULT and anywhere % 2 == 0:
            _want(moves, on, move, anywhere + 1, 1 - on[anywhere])
    elif kind < _SWAP:
        append(move, _draw(active, 1, active[0] + 1))
        if kind > _DROP:
            _want(moves, on, move, anywhere, 1)
    else:
        for _ in range(1 if random.random() < 1 - _SECOND_MOVE else 2):
            switch, kind = _draw(active, 1, active[0] + 1), random.random()
            if kind < _SLIDE:
                _slide(moves, on, move, switch)
                continue
            group = switch // 2 if random.random() < 0.5 else _caller(moves, switch // 2)
            if kind < _TRADE:
                _trade_with_callees(moves, on, move, group)
            else:
                _imitate_sibling(moves, on, move, group)


@jitable
def _slide(moves: Moves, on: Any, move: Any, switch: int) -> None:
    """Move a checkpoint or a result up or down, mostly together with the call's other one.

    It takes a random walk, which more often than not ends after one level.
    """
    group = target = switch // 2
    while True:
        target = _callee(moves, target) if random.random() < 0.5 else _caller(moves, target)
        if random.random() < 0.6:
            break
    for offset in range(2):
        if on[2 * group + offset] and (offset == switch % 2 or random.random() < 0.9):
            _want(moves, on, move, 2 * group + offset, 0)
            _want(moves, on, move, 2 * target + offset, 1)


@jitable
def _trade_with_callees(moves: Moves, on: Any, move: Any, group: int) -> None:
    """Give up a call's checkpoint for some of its callees', or the other way round. Mostly it is for all of them."""
    joint, first, share = on[2 * group], moves.callee_start[group], 0.4 + random.random()
    _want(moves, on, move, 2 * group, 1 - joint)
    for index in range(first, min(moves.callee_start[group + 1], first + MOST_SWITCHES)):
        if random.random() < share:
            _want(moves, on, move, 2 * moves.callees[index], joint)


@jitable
def _imitate_sibling(moves: Moves, on: Any, move: Any, group: int) -> None:
    """Loops repeat a subtree: give one the scheme of another, or let the two exchange theirs."""
    other, exchange = _callee(moves, _caller(moves, group)), random.random() < 0.7
    if moves.extent[other] == moves.extent[group] and moves.extent[group] <= MOST_SWITCHES:
        for offset in range(2 * moves.extent[group]):
            _want(moves, on, move, 2 * other + offset, on[2 * group + offset])
            if exchange:
                _want(moves, on, move, 2 * group + offset, on[2 * other + offset])


@jitable
def _want(moves: Moves, on: Any, move: Any, switch: int, value: int) -> None:
    if on[switch] != value and moves.free[switch] and move[0] < MOST_SWITCHES:
        append(move, switch)


@jitable
def _caller(moves: Moves, group: int) -> int:
    start, stop = moves.caller_start[group], moves.caller_start[group + 1]
    return _draw(moves.callers, start, stop) if start < stop else group


@jitable
def _callee(moves: Moves, group: int) -> int:
    start, stop = moves.callee_start[group], moves.callee_start[group + 1]
    return _draw(moves.callees, start, stop) if start < stop else group


@inlined
def _draw(values: Any, start: int, stop: int) -> int:
    return values[start + int(random.random() * (stop - start))]


@inlined
def append(items: Any, item: int) -> None:
    items[0] += 1
    items[items[0]] = item
