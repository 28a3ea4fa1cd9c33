"""The least memory in which a tree can be reversed, exactly and without search."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from ctr.bulk import paused_gc
from ctr.scheme import Choice
from ctr.tree import Tree

# A way to reverse part of a call: (the peak, the stack it leaves, its joint calls as nested pairs).
# In a list of ways the peak rises and the stack falls.
_Way = tuple[int, int, Any]
_PEAK_AND_STACK = itemgetter(0, 1)
FEW_WAYS = 16
"""Lists up to this long keep the work linear in the tree, so they are kept whole even when the time is up."""


@dataclass(frozen=True)
class Leanest:
    of_call: list[int]
    """The least memory, in ticks, in which each call can be recorded and reversed."""
    choice: Choice
    """A scheme that needs no more than the root's."""
    proven: bool
    """If not, the time ran out, and less memory might do."""


@paused_gc()
def leanest(tree: Tree, is_late: Callable[[], bool] = lambda: False) -> Leanest:
    """Work up from the leaves, keeping each call's ways that no other beats in both peak and stack.

    A callee's recording is as high whether it is split or joint, so one way is best: the one with the lower stack.
    Only a held checkpoint raises a joint call's recording, and then each call can add a way. Results never help.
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
            as_joint = (peak + checkpoint if tree.hold_checkpoints else peak, checkpoint, (joint, call))
            ways = [as_joint] if tree.fixed[call] else _undominated([*ways, as_joint])
        ways_of[call] = ways
    return Leanest(least, Choice(_flatten(ways_of[0][0][2])), proven)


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


def _undominated(ways: list[_Way]) -> list[_Way]:
    ways.sort(key=_PEAK_AND_STACK)
    kept = ways[:1]
    for way in ways:
        if way[1] < kept[-1][1]:
            kept.append(way)
    return kept


def _flatten(nested: Any) -> list[int]:
    calls, pending = [], [nested]
    while pending:
        item = pending.pop()
        if type(item) is int:
            calls.append(item)
        elif item:
            pending += item
    return calls
