"""LMI, LMD and SMI: the greedy baselines, as published and with no repairs."""

from __future__ import annotations

from typing import Any

import numpy as np

from ctr.scheme import Choice
from ctr.solvers.baselines.switching import State, switch_in_turn
from ctr.solvers.grid import Grid, memory_grid
from ctr.solvers.jit import compiled
from ctr.solvers.search import Search
from ctr.solvers.tour import Tour

MAX_UNCOMPILED_CALLS = 2000


def solve(search: Search, *names: str) -> None:
    """Run the named baselines, and offer the cheapest scheme that any of them ends with."""
    if search.clock.expired:
        return
    tree = search.problem.tree
    small = len(tree) <= MAX_UNCOMPILED_CALLS
    grid = Grid(1, exact=True) if small else memory_grid(search.problem, round_up=True)
    bound = search.bound if small else grid.limit(search.bound)
    tour = Tour(tree)
    events, calls = (1 << (2 * len(tree)).bit_length()), (1 << len(tree).bit_length())
    shape = {
        "enter": tour.enter.tolist(),
        "leave": tour.leave.tolist(),
        "tape": grid(tour.before_events(tree.tape)),
        "overhead": grid(tour.before_events(tree.overhead)),
        "checkpoint": grid(tree.checkpoint),
    }
    own_tape = list(map(sum, tree.tape))
    free = [call for call in range(1, len(tree)) if not tree.fixed[call]]

    fitting = []
    for name in names:
        if search.clock.expired:
            break
        search.running = name
        start = search.problem.groups.all_split() if name == "lmd" else search.problem.groups.all_joint()
        order = sorted(free, key=own_tape.__getitem__, reverse=name != "smi")
        state = State(**shape, rise=[0] * 2 * events, high=[0] * 2 * events, joint_leave=[0] * 2 * calls)
        turns: Any = list(start.joint), order
        if not small:
            state, turns = State(*map(np.array, state)), tuple(np.array(turn, np.int64) for turn in turns)
        kernel: Any = switch_in_turn if small else compiled(switch_in_turn)
        if kernel(state, *turns, name == "lmd", tree.hold_checkpoints, bound, search.clock.flag):
            fitting.append((np.flatnonzero(state.joint_leave[calls:]).tolist(), name))
    if fitting:
        extra, joint, name = min((sum(tree.total_cost[call] for call in joint), joint, name) for joint, name in fitting)
        if search.best is None or extra < search.best.extra:
            search.running = name
            search.offer(Choice(joint))
