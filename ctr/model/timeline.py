"""The replay's memory, step by step and by what holds it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from ctr.model.reversal import Kind, steps
from ctr.model.scheme import Choice
from ctr.model.tree import CallTree

PARTS = ("tape", "checkpoints", "results", "overhead")
_TAPE, _OVERHEAD = PARTS.index("tape"), PARTS.index("overhead")
_PART_CHANGED = {
    Kind.PUSH: _TAPE,
    Kind.RUN: _TAPE,
    Kind.STORE_ARGUMENTS: PARTS.index("checkpoints"),
    Kind.FREE_ARGUMENTS: PARTS.index("checkpoints"),
    Kind.STORE_RESULT: PARTS.index("results"),
    Kind.FREE_RESULT: PARTS.index("results"),
    Kind.REVERSE: _OVERHEAD,
}


class Holder(NamedTuple):
    """A routine's share of memory."""

    name: str
    calls: int
    parts: list[int]


@dataclass(frozen=True)
class Timeline:
    """The steps that run a joint call or change memory, in ticks. Each list has one entry for each step."""

    tree: CallTree
    kinds: list[Kind]
    calls: list[int]
    memory: list[int]
    part: list[int]
    """Which of PARTS the step changes."""
    change: list[int]
    """By how much. Overhead lasts for its step only."""
    popped: list[int]
    """The tape that is freed once the step is over."""
    peak_step: int
    """The first at which the most memory is in use."""
    extra_cost: int

    @staticmethod
    def of(tree: CallTree, choice: Choice) -> Timeline:
        kinds, calls, memories, parts, changes, popped = [], [], [], [], [], []
        stored = cost = 0
        for kind, call, segment, memory, cost in steps(tree, choice):  # noqa: B007 (the last cost is the total)
            part = _PART_CHANGED.get(kind)
            if part is None:
                continue
            kinds.append(kind)
            calls.append(call)
            memories.append(memory)
            parts.append(part)
            changes.append(memory - stored)
            popped.append(tree.tape[call][segment or 0] if part == _OVERHEAD else 0)
            stored = stored - popped[-1] if part == _OVERHEAD else memory
        peak_step = memories.index(max(memories))
        return Timeline(tree, kinds, calls, memories, parts, changes, popped, peak_step, cost - tree.one_run)

    @property
    def peak(self) -> int:
        return self.memory[self.peak_step]

    def parts_at(self, chosen: list[int]) -> list[list[int]]:
        """The memory in each of PARTS at these steps, which are in order."""
        held, found, start = [0] * len(PARTS), [], 0
        for step in chosen:
            for passed in range(start, step + 1):
                held[self.part[passed]] += self.change[passed]
            held[_TAPE] -= sum(self.popped[max(0, start - 1) : step])
            held[_OVERHEAD] = self.change[step] if self.part[step] == _OVERHEAD else 0
            found.append(list(held))
            start = step + 1
        return found

    def holders_at_peak(self) -> list[Holder]:
        """The routines whose calls hold memory at the peak, the largest first."""
        held: dict[int, list[int]] = defaultdict(lambda: [0] * len(PARTS))
        for step in range(self.peak_step + 1):
            if self.part[step] == _OVERHEAD and step < self.peak_step:
                held[self.calls[step]][_TAPE] -= self.popped[step]
            else:
                held[self.calls[step]][self.part[step]] += self.change[step]
        routines: dict[str, list[list[int]]] = defaultdict(list)
        for call, parts in held.items():
            if any(parts):
                routines[self.tree.names[call]].append(parts)
        holders = (Holder(name, len(each), list(map(sum, zip(*each, strict=True)))) for name, each in routines.items())
        return sorted(holders, key=lambda holder: -sum(holder.parts))


def recomputed_by_call(tree: CallTree, choice: Choice) -> list[int]:
    """What each joint call adds to the cost, its callees' runs included."""
    recomputed, paid = [0] * len(tree), 0
    for kind, call, _, _, cost in steps(tree, choice):
        if kind is Kind.RUN:
            recomputed[call] += cost - paid
        paid = cost
    return recomputed
