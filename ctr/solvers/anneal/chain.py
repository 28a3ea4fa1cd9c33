"""One Metropolis chain over schemes."""

from __future__ import annotations

import random
from math import log
from typing import Any, NamedTuple

from ctr.solvers.anneal.circuit import Circuit, State, evaluate, propagate, roll_back, toggle
from ctr.solvers.jit import inlined, jitable

BATCH = 64
"""Moves between changes of the temperature and the penalty."""
MOST_SWITCHES = 32
"""In one move."""


class Moves(NamedTuple):
    """The neighbourhood of a scheme."""

    free: Any
    """Whether each switch may be flipped."""
    switches: Any
    """Those that may."""
    caller_start: Any
    callers: Any
    """The groups that call each group."""
    callee_start: Any
    callees: Any


class Tracks(NamedTuple):
    """A chain's working lists. Each has its length in slot 0."""

    move: Any
    active: Any
    """The free switches that are on, for drawing one."""
    place: Any
    """Where each is in `active`."""
    changed: Any
    """The switches flipped since `best` was brought up to date."""
    is_changed: Any
    best: Any


def run_chain(
    circuit: Circuit, moves: Moves, state: State, tracks: Tracks, bound: int, fit_only: bool,
    hot: float, cold: float, penalty: float, batches: int, seed: int, halt: Any,
) -> tuple[int, int]:  # fmt: skip
    """Cool from `hot` to `cold`, leaving the best scheme in `tracks.best`. Returns its overshoot and its extra cost.

    The energy is the extra cost plus a penalty for each unit over the bound. The penalty rises while the scheme
    does not fit and falls while it does, which keeps the chain on the edge where the best schemes lie.
    With `fit_only` the energy is the overshoot alone, and the first fit ends the chain.
    """
    random.seed(seed)
    for gate in range(1, len(circuit.gates)):
        evaluate(circuit.gates, state.on, state.summaries, gate)
    for switch in moves.switches:
        if state.on[switch]:
            _note(state.on, tracks, switch)
    root = state.summaries[len(circuit.gates) - 1]
    best_over = over = max(0, root.peak - bound)
    best_extra = extra = root.extra
    weight, adjustment, first_penalty = 0.0 if fit_only else 1.0, min(1.05, 1 + 200 / batches), penalty

    for batch in range(batches):
        if halt[0] or (fit_only and not best_over):
            break
        temperature = hot * (cold / hot) ** (batch / batches)
        if not fit_only:
            penalty = penalty * adjustment if over else penalty / adjustment
            penalty = min(max(penalty, 1e-6 * first_penalty), 1e9 * first_penalty)
        for _ in range(BATCH):
            _propose(moves, state.on, tracks)
            for slot in range(1, tracks.move[0] + 1):
                toggle(circuit, state, tracks.move[slot])
            logged = propagate(circuit, state)
            new_over = max(0, root.peak - bound)
            rise = weight * (root.extra - extra) + penalty * (new_over - over)
            is_best = new_over < best_over or (new_over == best_over and root.extra < best_extra)
            if rise > 0 and not is_best and rise > -temperature * log(1 - random.random()):
                roll_back(state, logged)
                for slot in range(1, tracks.move[0] + 1):
                    state.on[tracks.move[slot]] ^= 1
                continue
            over, extra = new_over, root.extra
            for slot in range(1, tracks.move[0] + 1):
                _note(state.on, tracks, tracks.move[slot])
            if is_best:
                best_over, best_extra = over, extra
                for slot in range(1, tracks.changed[0] + 1):
                    switch = tracks.changed[slot]
                    tracks.best[switch], tracks.is_changed[switch] = state.on[switch], 0
                tracks.changed[0] = 0
    return best_over, best_extra


@inlined
def _append(items: Any, item: int) -> None:
    items[0] += 1
    items[items[0]] = item


@inlined
def _draw(values: Any, start: int, stop: int) -> int:
    return values[start + int(random.random() * (stop - start))]


@jitable
def _note(on: Any, tracks: Tracks, switch: int) -> None:
    """Bring the lists up to date with one switch."""
    if not tracks.is_changed[switch]:
        tracks.is_changed[switch] = 1
        _append(tracks.changed, switch)
    if on[switch] and not tracks.place[switch]:
        _append(tracks.active, switch)
        tracks.place[switch] = tracks.active[0]
    elif not on[switch] and tracks.place[switch]:
        last = tracks.active[tracks.active[0]]
        tracks.active[tracks.place[switch]], tracks.place[last] = last, tracks.place[switch]
        tracks.active[0] -= 1
        tracks.place[switch] = 0


@jitable
def _want(moves: Moves, on: Any, move: Any, switch: int, value: int) -> None:
    if moves.free[switch] and on[switch] != value and move[0] < MOST_SWITCHES:
        _append(move, switch)


@jitable
def _neighbour(moves: Moves, group: int) -> int:
    """A caller or a callee."""
    if random.random() < 0.5 and moves.callee_start[group] < moves.callee_start[group + 1]:
        return _draw(moves.callees, moves.callee_start[group], moves.callee_start[group + 1])
    if moves.caller_start[group] < moves.caller_start[group + 1]:
        return _draw(moves.callers, moves.caller_start[group], moves.caller_start[group + 1])
    return group


@jitable
def _propose(moves: Moves, on: Any, tracks: Tracks) -> None:
    move, kind = tracks.move, random.random()
    move[0] = 0
    anywhere = _draw(moves.switches, 0, len(moves.switches))
    active = _draw(tracks.active, 1, tracks.active[0] + 1) if tracks.active[0] else anywhere
    group = active // 2
    if kind < 0.2:  # flip a call, or toggle a result
        _append(move, anywhere)
        if kind < 0.1 and anywhere % 2 == 0:
            _want(moves, on, move, anywhere + 1, 1 - on[anywhere])
    elif kind < 0.3:
        _append(move, active)
    elif kind < 0.55:  # swap
        _append(move, active)
        _want(moves, on, move, anywhere, 1)
    elif kind < 0.9:  # move a checkpoint or a result up or down, and at times a second one elsewhere
        for _ in range(1 if kind < 0.8 else 2):
            target = _neighbour(moves, group)
            while random.random() < 0.4:
                target = _neighbour(moves, target)
            for offset in range(2):
                if on[2 * group + offset] and (offset == active % 2 or random.random() < 0.9):
                    _append(move, 2 * group + offset if moves.free[2 * group + offset] else active)
                    _want(moves, on, move, 2 * target + offset, 1)
            active = _draw(tracks.active, 1, tracks.active[0] + 1) if tracks.active[0] else anywhere
            group = active // 2
    else:  # trade a checkpoint for those of the callees, or back
        if kind < 0.95 and moves.caller_start[group] < moves.caller_start[group + 1]:
            group = _draw(moves.callers, moves.caller_start[group], moves.caller_start[group + 1])
        joint = on[2 * group]
        _want(moves, on, move, 2 * group, 1 - joint)
        for index in range(
            moves.callee_start[group], min(moves.callee_start[group + 1], moves.callee_start[group] + MOST_SWITCHES)
        ):
            if random.random() < 0.8:
                _want(moves, on, move, 2 * moves.callees[index], joint)
