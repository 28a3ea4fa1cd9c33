"""The least memory in which a tree can be reversed, exactly and without search."""

from __future__ import annotations

from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from ctr.bulk import paused_gc
from ctr.scheme import Choice
from ctr.tree import Tree

# A way to reverse part of a call: (the peak, the stack it leaves, its joint calls as nested pairs).
_Way = tuple[int, int, Any]
_PEAK_AND_STACK = itemgetter(0, 1)


@dataclass(frozen=True)
class Leanest:
    of_call: list[int]
    """The least memory, in ticks, in which each call can be recorded and reversed."""
    choice: Choice
    """A scheme that needs no more than the root's."""


@paused_gc()
def leanest(tree: Tree) -> Leanest:
    """Work up from the leaves, keeping each call's ways that no other beats in both peak and stack.

    A callee's recording is as high whether it is split or joint, so one way is best: the one with the lower stack.
    Only a held checkpoint raises a joint call's recording, and then a few ways remain. Results never help.
    """
    least = [0] * len(tree)
    ways_of: dict[int, list[_Way]] = {}
    for call in range(len(tree) - 1, -1, -1):
        tape, overhead = tree.tape[call], tree.overhead[call]
        ways: list[_Way] = [(tape[0] + overhead[0], tape[0], None)]
        for segment, callee in enumerate(tree.callees[call], 1):
            after, above = tape[segment], tape[segment] + overhead[segment]
            ways = _undominated(
                [
                    (max(peak, stack + its_peak, stack + kept + above), stack + kept + after, (joint, its_joint))
                    for its_peak, kept, its_joint in ways_of.pop(callee)
                    for peak, stack, joint in ways
                ]
            )
        peak, _, joint = ways[0]
        least[call] = peak
        if call and tree.fixed[call] != "split":
            checkpoint = tree.checkpoint[call]
            as_joint = (peak + checkpoint if tree.hold_checkpoints else peak, checkpoint, (joint, call))
            ways = [as_joint] if tree.fixed[call] else _undominated([*ways, as_joint])
        ways_of[call] = ways
    return Leanest(least, Choice(_flatten(ways_of[0][0][2])))


def _undominated(ways: list[_Way]) -> list[_Way]:
    if len(ways) == 1:
        return ways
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
