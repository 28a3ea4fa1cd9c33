"""A greedy pass over the calls, in the order of their own tapes."""

from __future__ import annotations

import numpy as np

from ctr._base.jit import compiled
from ctr._base.kernels import for_python
from ctr.model.arrays import FREE, JOINT, SPLIT
from ctr.model.scheme import Choice
from ctr.solvers.baselines.switching import StackProfile, switch_in_turn
from ctr.solvers.grid import memory_grid
from ctr.solvers.search import Search
from ctr.solvers.tour import Tour


def switch_greedily(search: Search, name: str, to_joint: bool, largest_first: bool, compile_above: int) -> None:
    """Offer the scheme that the pass ends with, if it fits and is cheaper than the best."""
    if search.clock.expired:
        return
    search.running = name
    problem, tree = search.problem, search.problem.tree
    tour, fixed = Tour(tree), problem.groups.fixed
    sizes = tour.before_events(tree.sizes.tape), tour.before_events(tree.sizes.overhead), tree.sizes.checkpoint
    bound, is_large = min(search.bound, problem.size_sum), len(tree) > compile_above
    if is_large and sizes[0].dtype == object:
        grid = memory_grid(problem, round_up=True)
        sizes, bound = (grid(sizes[0]), grid(sizes[1]), grid(sizes[2])), grid.limit(bound)

    events, calls = 1 << (2 * len(tree)).bit_length(), 1 << len(tree).bit_length()
    profile = StackProfile(
        tour.enter, tour.leave, *sizes, *np.zeros((2, 2 * events), sizes[0].dtype), np.zeros(2 * calls, np.int64)
    )
    free = np.flatnonzero(fixed == FREE)
    order = free[np.argsort(-tree.own_tape[free] if largest_first else tree.own_tape[free], kind="stable")]
    start = np.flatnonzero(fixed == JOINT if to_joint else fixed != SPLIT)
    arguments = profile, start, order, to_joint, tree.hold_checkpoints, bound, search.clock.flag
    if compiled(switch_in_turn)(*arguments) if is_large else switch_in_turn(*map(for_python, arguments)):
        joint = np.flatnonzero(profile.joint_leave[calls:])
        if search.best is None or tree.costs.total[joint].sum() < search.best.extra:
            search.offer(Choice(joint.tolist()))
