"""The least memory in which a tree can be reversed, exactly and without search."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctr._base.bulk import paused_gc
from ctr._base.kernels import run_kernel
from ctr._base.pareto import undominated
from ctr.model.arrays import FREE, JOINT, Shape, Sizes, Ticks
from ctr.model.scheme import Choice
from ctr.model.tree import CallTree

# A way to reverse part of a call: (the peak, the stack it leaves, its joint calls as nested pairs).
# In a list of ways the peak rises and the stack falls.
_Way = tuple[int, int, Any]
FEW_WAYS = 16
"""Lists up to this long keep the work linear in the tree, so they are kept whole even when the time is up."""


@dataclass(frozen=True)
class Leanest:
    of_call: Ticks
    """The least memory, in ticks, in which each call can be recorded and reversed."""
    choice: Choice
    """A scheme that needs no more than the root's."""
    proven: bool
    """If not, the time ran out, and less memory might do."""

    @property
    def peak(self) -> int:
        return int(self.of_call[0])


def leanest(tree: CallTree, is_late: Callable[[], bool] = lambda: False) -> Leanest:
    """Stored results never lower the peak, so they play no part."""
    if tree.hold_checkpoints:
        return _with_held_checkpoints(tree, is_late)
    least, left_on_stack = np.zeros((2, len(tree)), tree.sizes.tape.dtype)
    joint = np.zeros(len(tree), bool)
    run_kernel(_keep_stack_low, len(tree), tree.shape, tree.sizes, least, left_on_stack, joint)
    return Leanest(least, Choice(np.flatnonzero(joint).tolist()), proven=True)


def _keep_stack_low(shape: Shape, sizes: Sizes, least: Any, left_on_stack: Any, joint: Any) -> None:
    """A callee's recording reaches as high whether it is split or joint, so the mode that leaves less is best.

    Backwards, each call finds `least` and `left_on_stack` final for all its callees.
    """
    for call in range(len(least) - 1, -1, -1):
        stack = peak = 0
        callee = call + 1
        for segment in range(shape.first_segment[call], shape.first_segment[call + 1]):
            stack += sizes.tape[segment]
            peak = max(peak, stack + sizes.overhead[segment])
            if callee < shape.end[call]:
                peak = max(peak, stack + least[callee])
                stack += left_on_stack[callee]
                callee = shape.end[callee]
        mode = shape.fixed[call]
        joint[call] = call > 0 and (mode == JOINT or (mode == FREE and sizes.checkpoint[call] < stack))
        least[call], left_on_stack[call] = peak, sizes.checkpoint[call] if joint[call] else stack


@paused_gc()
def _with_held_checkpoints(tree: CallTree, is_late: Callable[[], bool]) -> Leanest:
    """A held checkpoint raises a joint call's recording, so a lower stack may cost a higher peak.

    Work up from the leaves, keeping each call's ways that no other beats in both. Each call can add one.
    """
    least, proven = [0] * len(tree), True
    ways_of: dict[int, list[_Way]] = {}
    for call in range(len(tree) - 1, -1, -1):
        tape, overhead = tree.tape[call], tree.overhead[call]
        # Parts are joined once they are of like length, as in a merge sort, so that a loop is not quadratic.
        parts: list[list[_Way]] = [[(tape[0] + overhead[0], tape[0], None)]]
        for segment, callee in enumerate(tree.callees[call], 1):
            ways = _in_turn(ways_of.pop(callee), [(tape[segment] + overhead[segment], tape[segment], None)])
            while parts and len(parts[-1]) <= 2 * len(ways):
                ways = _in_turn(parts.pop(), ways)
            parts.append(ways)
        ways = parts.pop()
        while parts:
            ways = _in_turn(parts.pop(), ways)
        peak, _, joint = ways[0]
        least[call] = peak
        if call and len(ways) > FEW_WAYS and is_late():
            ways, proven = [ways[0], ways[-1]], False
        if call and tree.fixed[call] != "split":
            checkpoint = tree.checkpoint[call]
            as_joint = (peak + checkpoint, checkpoint, (joint, call))
            ways = [as_joint] if tree.fixed[call] else undominated([*ways, as_joint])
        ways_of[call] = ways
    return Leanest(np.array(least, tree.sizes.tape.dtype), Choice(_flatten(ways_of[0][0][2])), proven)


def _in_turn(first: list[_Way], second: list[_Way]) -> list[_Way]:
    """The ways of one part after another. As the memory grows, either part moves on to its next way when that fits."""
    ways: list[_Way] = []
    i = j = 0
    while True:
        (peak, stack, joint), (its_peak, kept, its_joint) = first[i], second[j]
        peak = max(peak, stack + its_peak)
        while ways and ways[-1][0] >= peak:
            ways.pop()
        ways.append((peak, stack + kept, (joint, its_joint) if joint and its_joint else joint or its_joint))
        if j + 1 < len(second) and (i + 1 == len(first) or stack + second[j + 1][0] < first[i + 1][0]):
            j += 1
        elif i + 1 < len(first):
            i += 1
        else:
            return ways


def _flatten(nested: Any) -> list[int]:
    calls, pending = [], [nested]
    while pending:
        item = pending.pop()
        if type(item) is int:
            calls.append(item)
        elif item:
            pending += item
    return calls
