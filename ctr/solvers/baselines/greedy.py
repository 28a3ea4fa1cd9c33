"""A greedy pass over the calls, in the order of their own tapes."""

from __future__ import annotations

import numpy as np

from ctr._base.jit import compiled
from ctr._base.kernels import for_python
from ctr.model.arrays import FREE, JOINT, SPLIT
from ctr.model.scheme.choice import Choice
from ctr.solvers import baselines
from ctr.solvers.baselines.switching import StackProfile, switch_in_turn
from ctr.solvers.scale import cost_grid, memory_grid
from ctr.solvers.search import Search
from ctr.solvers.tour import Tour


def switch_greedily(search: Search, to_joint: bool = False, largest_first: bool = True) -> None:
    """Offer the scheme that the pass ends with, if it fits and is cheaper than the best."""
    problem, tree = search.problem, search.problem.tree
    tour, fixed = Tour(tree), problem.groups.fixed
    tape, overhead = tour.before_events(tree.sizes.tape), tour.before_events(tree.sizes.overhead)
    checkpoint, run_cost, bound = tree.sizes.checkpoint, problem.joint_costs(), min(search.bound, problem.size_sum)
    allowance = search.best.extra if search.best else int(run_cost.sum()) + 1
    is_large = len(tree) > baselines.MAX_UNCOMPILED_CALLS
    if is_large and tape.dtype == object:
        grid = memory_grid(problem, round_up=True)
        tape, overhead, checkpoint, bound = grid(tape), grid(overhead), grid(checkpoint), grid.limit(bound)
    if is_large and run_cost.dtype == object:
        grid = cost_grid(problem)
        run_cost, allowance = grid(run_cost), allowance // grid.unit + 1

    events, calls = 1 << (2 * len(tree) - 1).bit_length(), 1 << len(tree).bit_length()
    (rise, high), joint_leave = np.zeros((2, 2 * events), tape.dtype), np.zeros(2 * calls, np.int32)
    joint_leave[calls : calls + len(tree)] = tour.leave * (fixed == JOINT if to_joint else fixed != SPLIT)
    profile = StackProfile(tour.call, tour.enter, tour.leave, tape, overhead, checkpoint, rise, high, joint_leave)
    free = np.flatnonzero(fixed == FREE)
    order = free[np.argsort(-tree.own_tape[free] if largest_first else tree.own_tape[free], kind="stable")]
    del tour, free  # On a large tree, `dp` needs the memory meanwhile.
    arguments = profile, order, run_cost, to_joint, tree.hold_checkpoints, bound, allowance, search.clock.flag
    if compiled(switch_in_turn)(*arguments) if is_large else switch_in_turn(*map(for_python, arguments)):
        joint = np.flatnonzero(joint_leave[calls:])
        if search.best is None or problem.joint_costs()[joint].sum() < search.best.extra:
            search.offer(Choice(joint.tolist()))
