"""One Metropolis chain over schemes."""

from __future__ import annotations

import random
from math import exp, log
from typing import Any, NamedTuple

from ctr._base.jit import inlined, jitable
from ctr.solvers.anneal.circuit import Circuit, CircuitState, evaluate, propagate, roll_back, toggle
from ctr.solvers.anneal.moves import Moves, append, propose

STAGES = 100
"""A chain cools in this many steps, since each change of softness means evaluating every gate again."""


class ChainLists(NamedTuple):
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


class Cooling(NamedTuple):
    """Each pair is a value at the start and at the end of a chain, between which it changes geometrically."""

    temperature: tuple[float, float]
    softness: tuple[float, float]
    """Of the bound: over how much memory the penalty sets in."""
    price: tuple[float, float]
    peak_softness: float
    """The softness of the peak, as a share of the bound's."""
    cost_weight: float
    """0 to look for a fit only, and stop at the first."""
    moves: int


def run_chain(
    circuit: Circuit,
    moves: Moves,
    state: CircuitState,
    lists: ChainLists,
    bound: int,
    cooling: Cooling,
    seed: int,
    halt: Any,
) -> tuple[int, int]:
    """Leave the best scheme that was met in `lists.best`, and return its overshoot and its extra cost.

    Between moves, `state` is the circuit of the current scheme, and `best` differs from it only in `changed`.
    """
    random.seed(seed)
    for switch in moves.switches:
        if state.on[switch]:
            _update_lists(state.on, lists, switch)
    root = state.summaries[len(circuit.gates) - 1]
    best_over = best_extra = 0

    for stage in range(STAGES):
        temperature, softness = _at(cooling.temperature, stage), _at(cooling.softness, stage)
        price = _at(cooling.price, stage)
        for gate in range(1, len(circuit.gates)):
            evaluate(circuit.gates, state.on, state.summaries, gate, softness * cooling.peak_softness)
        if not stage:
            best_over, best_extra = max(0, root.peak - bound), root.extra
        extra, penalty = root.extra, _penalty(root.pressure - bound, softness, price)
        for _ in range(cooling.moves // STAGES):
            if halt[0] or not (best_over or cooling.cost_weight):
                return best_over, best_extra
            propose(moves, state.on, lists.active, lists.move)
            for slot in range(1, lists.move[0] + 1):
                toggle(circuit, state, lists.move[slot])
            logged = propagate(circuit, state, softness * cooling.peak_softness)
            over, new_penalty = max(0, root.peak - bound), _penalty(root.pressure - bound, softness, price)
            rise = cooling.cost_weight * (root.extra - extra) + (new_penalty - penalty)
            is_best = over < best_over or (over == best_over and root.extra < best_extra)
            if rise > 0 and not is_best and rise > -temperature * log(1 - random.random()):
                roll_back(state, logged)
                for slot in range(1, lists.move[0] + 1):
                    state.on[lists.move[slot]] ^= 1
                continue
            extra, penalty = root.extra, new_penalty
            for slot in range(1, lists.move[0] + 1):
                _update_lists(state.on, lists, lists.move[slot])
            if is_best:
                best_over, best_extra = over, extra
                for slot in range(1, lists.changed[0] + 1):
                    switch = lists.changed[slot]
                    lists.best[switch], lists.is_changed[switch] = state.on[switch], 0
                lists.changed[0] = 0
    return best_over, best_extra


@jitable
def _at(ends: tuple[float, float], stage: int) -> float:
    return ends[0] * (ends[1] / ends[0]) ** (stage / (STAGES - 1))


@inlined
def _penalty(overshoot: float, softness: float, price: float) -> float:
    """Memory costs `price` a unit at the bound, ever less below it, and ever more above.

    Above, the exponential gives way to the start of its series, which cannot overflow.
    """
    z = overshoot / softness
    return price * softness * (exp(z) if z < 0 else 1 + z + z * z / 2 + z * z * z / 6)


@jitable
def _update_lists(on: Any, lists: ChainLists, switch: int) -> None:
    """Bring the lists up to date with one switch."""
    if not lists.is_changed[switch]:
        lists.is_changed[switch] = 1
        append(lists.changed, switch)
    if on[switch] and not lists.place[switch]:
        append(lists.active, switch)
        lists.place[switch] = lists.active[0]
    elif not on[switch] and lists.place[switch]:
        last = lists.active[lists.active[0]]
        lists.active[lists.place[switch]], lists.place[last] = last, lists.place[switch]
        lists.active[0] -= 1
        lists.place[switch] = 0
