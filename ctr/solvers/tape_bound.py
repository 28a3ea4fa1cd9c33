"""A lower bound for any tree, in linear time, from how much tape can be recorded without running anything often.

A recording with j checkpoints below it tapes at most B - j c, where c is the smallest checkpoint or state. Of those
whose calls have run at most q times before, there are at most C(q - 1 + j, j). All other tape belongs to code that is
run again more than q times, and at best that is the code with the least cost for its tape.

It is the counting behind binomial checkpointing (`ctr.model.scheme.binomial`), with tape in the place of steps, and a
fractional knapsack over that tape.
"""

from __future__ import annotations

from math import comb

import numpy as np

from ctr.model.arrays import NO_STATE, SPLIT, copies_of
from ctr.model.problem import Problem

MOST_RERUNS = 10_000
ROUNDING = 1e-9
"""Far above the error of summing millions of floats."""


def bound_by_tape(problem: Problem, bound: int, results: bool) -> int:
    """In ticks. Stored results can save all runs but the one that tapes, and a disk that one too."""
    tree, shape = problem.tree, problem.tree.shape
    states = np.full(len(tree), NO_STATE) if tree.states is None or not problem.stretches else tree.states
    may_join = (shape.fixed != SPLIT) & (shape.parent >= 0)
    sizes = tree.sizes.checkpoint[may_join], states[states != NO_STATE]
    smallest = min([bound + 1, *(int(each.min()) for each in sizes if len(each))])

    # A call's segments are taped together, unless stretches can part them.
    is_parted = np.zeros(len(tree), bool)
    is_parted[shape.parent[1:][states[1:] != NO_STATE]] = True
    segments = np.diff(shape.first_segment)
    begins = np.repeat(is_parted, segments)
    begins[shape.first_segment[:-1]] = True
    piece, copies = np.cumsum(begins) - 1, np.repeat(copies_of(shape, tree.repeat_counts).astype(float), segments)
    tape, cost = (np.bincount(piece, each.astype(float) * copies) for each in (tree.sizes.tape, tree.cost_by_segment))
    if has_disk := tree.storage.has_disk:
        cost = np.minimum(cost, tape * float(tree.storage.write + tree.storage.read))
    order = np.flatnonzero(tape)[np.argsort(cost[tape > 0] / tape[tape > 0])]
    dropped, paid = (np.append(0, np.cumsum(each[order])) for each in (tape, cost))

    total, taped = int(dropped[-1] * (1 - ROUNDING)), [bound]
    snapshots = bound // smallest if smallest else 0
    while smallest and not (results or has_disk) and taped[-1] < total and (reruns := len(taped)) < MOST_RERUNS:
        taped.append(
            bound * comb(reruns + snapshots, reruns) - smallest * reruns * comb(reruns + snapshots, reruns + 1)
        )
    return int(np.interp([float(max(0, total - each)) for each in taped], dropped, paid).sum() * (1 - ROUNDING))
