"""The peak and the cost of a scheme in parts, in time linear in their number."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

from ctr.model.scheme import checkpoint
from ctr.model.scheme.binomial import spine
from ctr.model.scheme.fold import Algebra, Stored, fold
from ctr.model.scheme.parts import Binomial, Part
from ctr.model.storage import DISK
from ctr.model.tree import CallTree


class Memory(NamedTuple):
    """Both count from the stack below the part."""

    kept: int
    """Left on the stack by its recording."""
    reach: int
    """The most during its recording and reversal."""

    def then(self, later: Memory) -> Memory:
        return Memory(self.kept + later.kept, max(self.reach, self.kept + later.reach))

    def times(self, count: int) -> Memory:
        return Memory(count * self.kept, (count - 1) * self.kept + self.reach) if count else Memory(0, 0)


Figures = tuple[Memory, int]
"""A part's memory and its extra cost."""


def measure_parts(tree: CallTree, root: Part) -> tuple[int, int, int]:
    """Return the peak, the extra cost and the disk's peak, in ticks. Results play no part."""
    memory, extra = fold(root, Measuring(tree))
    return memory.reach, extra, fold(root, _MeasuringDisk(tree))[0].reach if tree.storage.has_disk else 0


class Measuring(Algebra[Figures]):
    def segment(self, call: int, segment: int, is_spilled: bool) -> Figures:
        tape = self.tree.tape[call][segment]
        memory = Memory(0 if is_spilled else tape, tape + self.tree.overhead[call][segment])
        return memory, checkpoint.spilling(self.storage, tape) if is_spilled else 0

    def in_turn(self, values: list[Figures]) -> Figures:
        memories, extras = zip(*values, strict=True)
        return reduce(Memory.then, memories), sum(extras)

    def times(self, unit: Figures, count: int) -> Figures:
        return unit[0].times(count), count * unit[1]

    def checkpoint(self, stored: Stored, inside: Figures) -> Figures:
        reach = checkpoint.reach(self.storage, stored.size, inside[0].reach, stored.place)
        return Memory(checkpoint.kept(stored.size, stored.place), reach), inside[1] + stored.cost

    def restarts(self, stored: Stored, after: Figures, unit: Figures, count: int) -> Figures:
        memory, extra = self.checkpoint(stored, after)
        return memory.then(unit[0]), extra + count * unit[1]

    def binomial(self, part: Binomial, single: Stored, several: Stored, unit: Figures, is_served: bool) -> Figures:
        first = 0 if is_served else None
        below = below_unit(part.times, part.snapshots, single.size, several.size, self.storage.hold, first)
        return Memory(below.kept + unit[0].kept, below.reach + unit[0].reach), part.times * unit[1] + single.cost


class _MeasuringDisk(Measuring):
    """Its memory is the disk, from which all that is read is gone."""

    def segment(self, call: int, segment: int, is_spilled: bool) -> Figures:
        size = self.tree.tape[call][segment] * is_spilled
        return Memory(size, size), 0

    def checkpoint(self, stored: Stored, inside: Figures) -> Figures:
        size = stored.size * (stored.place == DISK)
        return Memory(size, max(size, inside[0].reach)), 0

    def binomial(self, part: Binomial, single: Stored, several: Stored, unit: Figures, is_served: bool) -> Figures:
        return unit


def below_unit(steps: int, snapshots: int, single: int, several: int, hold: bool, first: int | None) -> Memory:
    """Return what lies below a binomial part's unit: when the last is recorded, and at the most.

    A checkpoint takes `single` for one unit, and `several` for more. The first takes `first` instead, if a held one
    serves for it.
    """
    (cuts, left), stack, highest, kept = spine(steps, snapshots), 0, 0, None
    for free, reruns, is_first_full in cuts:
        size = several if first is None else first
        on_top, at_most = (single, single) if reruns == 2 else (several, max(single, several))
        if is_first_full:
            highest = max(highest, stack + (size if hold else at_most) + (free - 1) * at_most)
            stack, first = stack + size, None
        else:
            highest = max(highest, stack + size + (free - 1) * at_most)
            kept = stack + size + (free - 1) * on_top if kept is None else kept
            first = size if hold else None
    stack += (single if first is None else first) + (left - 2) * single if left > 1 else 0
    return Memory(stack if kept is None else kept, max(highest, stack))
