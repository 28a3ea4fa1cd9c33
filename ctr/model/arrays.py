"""A call tree's shape and numbers as flat arrays, which is what every pass over a tree reads.

Calls are numbered in call order, so a subtree is a range. For f, which calls g and then i, where g calls h:

    call            f=0       g=1    h=2  i=3
    parent          -1        0      1    0
    end             4         3      3    4
    first_segment   0         3      5    6    7
    tape            f0 f1 f2  g0 g1  h0   i0

The first callee of a call c is c + 1, and the callee after d is end[d].
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctr._base.kernels import run_kernel
from ctr.model.terms import MAX_COPIES

FREE, SPLIT, JOINT = range(3)
MODES = (None, "split", "joint")
"""The words for the codes in `fixed`."""
NO_RESULT = NO_STATE = -1
MACHINE_LIMIT = 2**61
"""Numbers whose sum stays below this are held as int64, with room for a pass to add a few such sums."""

Ticks = NDArray[Any]
"""Whole numbers: int64 where no sum that a pass forms can overflow, and else Python's integers in an object array."""


class Shape(NamedTuple):
    """Each array has an entry for each call."""

    parent: NDArray[np.int32]
    depth: NDArray[np.int32]
    end: NDArray[np.int32]
    """The first call after the subtree."""
    first_segment: NDArray[np.int32]
    """Where the call's segments start in the arrays that go by segment. A last entry ends the last call's."""
    segment_after: NDArray[np.int32]
    """The caller's segment that follows the call."""
    fixed: NDArray[np.int8]


class Sizes(NamedTuple):
    tape: Ticks
    """By segment, as is `overhead`. The others go by call."""
    overhead: Ticks
    checkpoint: Ticks
    result: Ticks


class Costs(NamedTuple):
    own: Ticks
    total: Ticks
    """Of one run, callees included."""


def call_order(caller: NDArray[np.int64], root: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For rows in any order, each with its caller's row: the rows below `root` in call order, and their depths."""
    first_callee, next_sibling = np.full((2, len(caller)), -1)
    order, depth = np.empty((2, len(caller)), np.int64)
    reached = run_kernel(_visit, len(caller), caller, root, first_callee, next_sibling, order, depth)
    return order[:reached].copy(), depth[:reached].copy()


def _visit(caller: Any, root: int, first_callee: Any, next_sibling: Any, order: Any, depth: Any) -> int:
    """Depth first. `first_callee` loses each callee as it is entered, so the walk needs no stack."""
    for row in range(len(caller) - 1, -1, -1):
        if row != root:
            next_sibling[row], first_callee[caller[row]] = first_callee[caller[row]], row
    order[0], depth[0] = root, 0
    row, level, reached = root, 0, 1
    while level >= 0:
        callee = first_callee[row]
        if callee < 0:
            row, level = caller[row], level - 1
        else:
            first_callee[row] = next_sibling[callee]
            row, level = callee, level + 1
            order[reached], depth[reached] = row, level
            reached += 1
    return reached


def shape_of(parent: NDArray[np.int64], depth: NDArray[np.int64], fixed: NDArray[np.int8]) -> Shape:
    """From calls that are in call order."""
    calls = len(parent)
    first_segment = np.concatenate([[0], np.cumsum(np.bincount(parent[1:], minlength=calls) + 1)])
    columns = parent, depth, np.arange(1, calls + 1), first_segment, np.zeros(calls)
    shape = Shape._make([*(column.astype(np.int32) for column in columns), fixed])
    run_kernel(_link, calls, shape, shape.first_segment[1:] - 1)
    return shape


def _link(shape: Shape, last_open_segment: Any) -> None:
    """Backwards, a call is met after all below it and after its later siblings."""
    for call in range(len(shape.parent) - 1, 0, -1):
        caller = shape.parent[call]
        shape.end[caller] = max(shape.end[caller], shape.end[call])
        shape.segment_after[call] = last_open_segment[caller]
        last_open_segment[caller] -= 1


def sizes_of(tape: Ticks, overhead: Ticks, checkpoint: Ticks, result: Ticks) -> Sizes:
    """No peak is above the sum of all sizes, so that decides their type."""
    columns = tape, overhead, checkpoint, result
    kind = np.int64 if sum(map(exact_sum, columns)) < MACHINE_LIMIT else object
    return Sizes(*(column.astype(kind, copy=False) for column in columns))


def costs_of(shape: Shape, own: Ticks, repeat: NDArray[np.int64] | None = None) -> Costs:
    """A call runs at most once for each caller above it, and once more, so that decides their type."""
    one_run = exact_sum(own) if repeat is None else subtree_sums(shape, own.astype(float), repeat)[0]
    own = own.astype(np.int64 if one_run * (int(shape.depth.max()) + 1) < MACHINE_LIMIT else object, copy=False)
    return Costs(own, subtree_sums(shape, own, repeat))


def subtree_sums(shape: Shape, values: Ticks, repeat: NDArray[np.int64] | None = None) -> Ticks:
    """Sum the values over one copy of each call, with all copies of the calls below it."""
    if repeat is None:
        running = np.cumsum(values)
        return running[shape.end - 1] - running + values
    run_kernel(_add_copies, len(values), shape.parent, repeat, sums := values.copy())
    return sums


def _add_copies(parent: Any, repeat: Any, sums: Any) -> None:
    for call in range(len(sums) - 1, 0, -1):
        sums[parent[call]] += repeat[call] * sums[call]


def sums_with_choice(shape: Shape, own: Ticks, instead: Ticks, takes_larger: bool) -> Ticks:
    """As `subtree_sums`, but each callee adds the smaller, or the larger, of its sum and what it could add instead."""
    run_kernel(_add_choices, len(own), shape.parent, instead, takes_larger, sums := own.copy())
    return sums


def _add_choices(parent: Any, instead: Any, takes_larger: bool, sums: Any) -> None:
    for call in range(len(sums) - 1, 0, -1):
        sums[parent[call]] += max(sums[call], instead[call]) if takes_larger else min(sums[call], instead[call])


def sums_above(shape: Shape, values: Ticks) -> Ticks:
    """Sum the values over each call and all its callers."""
    change = np.append(values, np.zeros(1, values.dtype))
    np.subtract.at(change, shape.end, values)
    return np.cumsum(change[:-1])


def stack_on_entry(shape: Shape, tape: Ticks, checkpoint: Ticks, is_highest: bool) -> Ticks:
    """Give the stack below each call, if every call leaves the smaller, or the larger, of its checkpoint and tape."""
    recorded = sums_with_choice(shape, np.add.reduceat(tape, shape.first_segment[:-1]), checkpoint, is_highest)
    return sums_above(shape, sums_before(shape, (np.maximum if is_highest else np.minimum)(recorded, checkpoint), tape))


def sums_before(shape: Shape, values: Ticks, by_segment: Ticks | None = None) -> Ticks:
    """Sum for each call the values of its earlier siblings, and those of its caller's segments before it."""
    steps = np.zeros(shape.first_segment[-1], values.dtype) if by_segment is None else by_segment.astype(values.dtype)
    np.add.at(steps, shape.segment_after[1:], values[1:])
    running = np.cumsum(steps, out=steps)  # It may wrap around, which leaves the differences exact.
    earlier = np.append(0, running[shape.first_segment[1:-1] - 1])
    return np.append(0, running[shape.segment_after[1:] - 1] - earlier[shape.parent[1:]])


def copies_of(shape: Shape, repeat: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count how often one run of the program makes each call. Any count past the limit is given as one more than it."""
    copies = repeat.copy()
    run_kernel(_multiply_copies, len(copies), shape.parent, copies)
    return copies


def _multiply_copies(parent: Any, copies: Any) -> None:
    for call in range(1, len(copies)):
        outer = copies[parent[call]]
        copies[call] = copies[call] * outer if outer <= MAX_COPIES // copies[call] else MAX_COPIES + 1


class Unrolled(NamedTuple):
    """The shape of a tree whose loops are written out. Its calls are *copies*, numbered in call order."""

    origin: NDArray[np.int32]
    """The call of which each is a copy. A last entry of -1 follows."""
    parent: NDArray[np.int32]
    siblings: NDArray[np.int32]
    """The root, and then the callees of each copy in turn. A place in this array is a *slot*."""
    first_slot: NDArray[np.int32]
    """Where each copy's callees start among the siblings. A last entry ends the last copy's."""
    size: NDArray[np.int32]
    """This alone goes by call: the number of copies in the subtree of one copy of it."""


def unrolled_shape(shape: Shape, repeat: NDArray[np.int64]) -> Unrolled:
    size = subtree_sums(shape, np.ones(len(repeat), np.int64), repeat).astype(np.int32)
    origin, parent, siblings, first_slot = np.zeros((4, size[0] + 1), np.int32)
    origin[-1], parent[0], first_slot[-1] = -1, -1, size[0]
    unrolled = Unrolled(origin, parent[:-1], siblings[:-1], first_slot, size)
    run_kernel(_unroll, int(size[0]), shape, repeat, unrolled)
    return unrolled


def _unroll(shape: Shape, repeat: Any, unrolled: Unrolled) -> None:
    slot = 1
    for caller in range(len(unrolled.parent)):
        call, copy, unrolled.first_slot[caller] = unrolled.origin[caller], caller + 1, slot
        callee = call + 1
        while callee < shape.end[call]:
            for _ in range(repeat[callee]):
                unrolled.origin[copy], unrolled.parent[copy], unrolled.siblings[slot] = callee, caller, copy
                copy, slot = copy + unrolled.size[callee], slot + 1
            callee = shape.end[callee]


def exact_sum(values: Ticks) -> int:
    """Where int64 would overflow, too."""
    if values.dtype == object:
        return sum(values.tolist())
    return (int((values >> 32).sum()) << 32) + int((values & (2**32 - 1)).sum())
