"""A call's callees with their loops written out, and the stretches that they can have."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from math import inf
from typing import NamedTuple

from ctr.model.problem import Problem
from ctr.model.scheme import checkpoint
from ctr.model.storage import NOWHERE, Storage
from ctr.model.tree import CallTree
from ctr.solvers.routines import Routine

LONG_ROW_OPTIONS = 10_000
"""A long row takes about as much time as this many options."""
MOST_STEPS = 5000
"""A longer loop is never written out, so that no time or memory follows its length."""


class Breadth(NamedTuple):
    """How many of the choices are written down. Only a graph that has them all proves anything."""

    fan: float = inf
    """A stretch of over this many calls begins and ends at even places, one of over twice as many at multiples of four,
    and so on. That leaves about calls x fan of them."""
    is_shallow: bool = False
    """Whether a split call with others after it is split all the way down."""


EVERY_CHOICE = Breadth()


class Siblings:
    def __init__(self, routine: Routine, fan: float) -> None:
        self.fan = fan
        self.steps = [loop.step for loop in routine.loops for _ in range(loop.times)]
        self.segments = [routine.segments[0]]
        """One stands before each step, and one after the last."""
        for loop, after in zip(routine.loops, routine.segments[1:], strict=True):
            self.segments += [*[loop.gap] * (loop.times - 1), after]
        self._loop_of = [number for number, loop in enumerate(routine.loops) for _ in range(loop.times)]

    @cached_property
    def _paid_before(self) -> list[int]:
        costs = (step.run + after.cost for step, after in zip(self.steps, self.segments[1:], strict=True))
        return list(accumulate(costs, initial=0))

    def run(self, first: int, last: int) -> int:
        """Give the cost of running a stretch."""
        return self._paid_before[last + 1] - self._paid_before[first] - self.segments[last + 1].cost

    @cached_property
    def _barrier(self) -> list[int]:
        """For each step, this is the first from it on that no stretch may hold."""
        barriers = [len(self.steps)]
        for place in range(len(self.steps) - 1, -1, -1):
            barriers.append(place if self.steps[place].fixed == "split" else barriers[-1])
        return barriers[::-1]

    def lasts(self, first: int, limit: int) -> Sequence[int]:
        """Give the places up to `limit` at which a stretch that begins at `first` can end."""
        stop = first if self.steps[first].state is None else min(self._barrier[first], limit + 1)
        if stop - first <= self.fan:
            return range(first + 1, stop)
        fan, width = int(self.fan), 2
        lasts = list(range(first + 1, first + fan))
        while not first % width and first + fan * width // 2 < stop:
            lasts += range(first + (fan // 2 + 1) * width - 1, min(stop, first + fan * width), width)
            width *= 2
        return lasts

    @cached_property
    def earliest(self) -> dict[int, int]:
        """For each place at which stretches end, this is where the longest begins."""
        earliest: dict[int, int] = {}
        for first in range(len(self.steps) - 1, -1, -1):
            earliest.update(dict.fromkeys(self.lasts(first, len(self.steps)), first))
        return dict(sorted(earliest.items()))

    def key(self, first: int, last: int) -> tuple[int, int]:
        """Ranges within one loop are equal if their lengths are."""
        loop = self._loop_of[first]
        return (~loop, last - first) if self._loop_of[last] == loop else (first, last)


def open_storage(tree: CallTree) -> Storage:
    """Give the storage that a graph can use. Its curves go by the memory alone, so it cannot keep a disk's bound."""
    return tree.storage if tree.disk_bound is None else tree.storage.without_disk()


def count_options(problem: Problem, routines: Iterable[Routine], breadth: Breadth = EVERY_CHOICE) -> float:
    """Estimate how many options the graph will have, without building it."""
    walk: dict[Routine, float] = {}
    total = 0.0
    for routine in routines:
        steps = sum(loop.times for loop in routine.loops)
        longest = max((loop.times for loop in routine.loops), default=0)
        if longest > MOST_STEPS:
            return inf
        starts = sum(times for step, times, _ in routine.loops if step.state is not None)
        inner = sum(times * (2 + walk[step] * (not breadth.is_shallow)) for step, times, _ in routine.loops)
        fan = min(steps, breadth.fan)
        tried = starts * (steps / 2 if fan == steps else 1.5 * fan)
        walk[routine] = LONG_ROW_OPTIONS if routine.long_row else tried + inner
        # Each end of a stretch takes a walk back to the earliest start, but for those that equal an earlier one.
        share = 1 / 2 if fan == steps else fan * (1 + (steps // int(fan)).bit_length() / 2) / steps
        total += walk[routine] * (1 + (steps - longest + 1) * share * bool(starts))
        # A walk over half the row tries a quarter of the stretches, so on average it is a third and not half.
        total -= tried * (steps - longest) / 6 * (fan == steps)
    storage = open_storage(problem.tree)
    found = {NOWHERE, *(checkpoint.found_after(storage._replace(hold=False), place) for place in storage.places)}
    return total * len(storage.places) * len(found)
