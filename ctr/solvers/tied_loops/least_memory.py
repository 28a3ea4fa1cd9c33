"""The least memory under ties, which takes a search."""

from __future__ import annotations

import math
from heapq import heappop, heappush
from itertools import count

from ctr.solvers import ip
from ctr.solvers.search import Incumbent, Search
from ctr.solvers.tied_loops.ranges import SnapshotRanges, exactly, fewest, halves, open_groups
from ctr.solvers.tied_loops.stand_in import TiedTree


def least_tied_memory(search: Search, share: float = 1, at_most: float = math.inf) -> tuple[Incumbent, int | None]:
    """The leanest tied scheme found, and its peak if that is proven to be the least.

    This takes the given share of the search's time, and leaves its state alone.
    """
    problem = search.problem
    lean, proven = Incumbent(problem.leanest_tied, *problem.measure(problem.leanest_tied)), False
    if lean.peak != problem.least_memory:
        own = search.sub(results=False, is_stand_in=True)
        own.bound, own.highs_options = lean.peak, {}
        with own.within_memory(), search.clock.share(share, at_most):
            lean, proven = (_with_snapshots if problem.stretches else _by_modes)(own, lean)
    return lean, lean.peak if proven or lean.peak == problem.least_memory else None


def _by_modes(search: Search, lean: Incumbent) -> tuple[Incumbent, bool]:
    if search.clock.expired or not ip.SOLVER.reaches(search.problem, False):
        return lean, False
    from ctr.solvers.ip.optimise import least_peak

    return least_peak(search, lean)


def _with_snapshots(search: Search, lean: Incumbent) -> tuple[Incumbent, bool]:
    """Branch and bound, in which a range's bound is the least memory of its stand-in."""
    problem, tied, order = search.problem, TiedTree(search.problem), count()
    least, found, unproven = lean.peak, None, math.inf
    queue: list[tuple[int, int, SnapshotRanges]] = [(problem.least_memory or 0, 0, tied.all_ranges)]

    def consider(joint: set[int], snapshots: dict[int, int]) -> None:
        nonlocal least, found
        stand_in = tied.stand_in(exactly(snapshots))
        if (peak := stand_in.problem.measure(stand_in.choice(joint))[0]) < least:
            least, found = peak, (joint, snapshots)

    one_each = dict.fromkeys(tied.all_ranges, 1)
    stand_in = tied.stand_in(exactly(one_each))
    consider(stand_in.joint_groups(stand_in.problem.leanest_tied), one_each)
    while queue and queue[0][0] < least and not search.clock.expired:
        lower, _, ranges = heappop(queue)
        stand_in = tied.stand_in(ranges)
        if (lower := max(lower, stand_in.problem.least_memory or 0)) >= least:
            continue
        its_lean, its_least = least_tied_memory(search.sub(stand_in.problem, is_stand_in=True), 0.5)
        joint, lower = stand_in.joint_groups(its_lean.choice), max(lower, its_least or 0)
        consider(joint, fewest(ranges, joint))
        if unsettled := open_groups(ranges):
            for half in halves(ranges, min(unsettled, key=lambda group: (ranges[group].low, -ranges[group].high))):
                heappush(queue, (lower, -next(order), half))
        else:
            unproven = min(unproven, lower)
    if found:
        choice = tied.loops.choice(*found)
        lean = Incumbent(choice, *problem.measure(choice))
    return lean, lean.peak <= min([unproven, *(lower for lower, _, _ in queue[:1])])
