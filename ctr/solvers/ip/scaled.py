"""What the integer program needs to know of a problem: which calls get variables, and numbers HiGHS can trust."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ctr.model.arrays import stack_on_entry
from ctr.model.problem import Problem
from ctr.model.scheme import checkpoint

LARGEST_BOUND = 2**14
"""HiGHS's tolerances are absolute, about 1e-6, and it calls wrong answers optimal on sizes such as 1e9."""
LARGEST_COST = 2**13
"""Of one run, for the same reason."""
SLACK = 0.0625
"""Added to the bound, so that no tolerance can lose a scheme that fits exactly. The replay rejects what overflows."""
NEGLIGIBLE = 2e-4
"""Smaller scaled sizes come too near those tolerances. They count as 0, which errs in the same safe direction."""


class MeasuredSegment(NamedTuple):
    """A tape segment of one call at which memory is measured."""

    segment: int
    tape: float
    """Pushed since the measured segment before, this segment included."""
    passed: Counter[int]
    """The callees since the measured segment before."""
    overhead: float
    callee: int | None
    """The one that follows the segment."""


class ScaledProblem:
    def __init__(self, problem: Problem, bound: int, results: bool) -> None:
        tree = problem.tree
        self.problem, self.results, self.tied = problem, results, problem.tie is not None
        self.twin = problem.twin.tolist() if self.tied else range(len(tree))
        self.copies = Counter[int]()
        for twin, copies in zip(self.twin, tree.copies, strict=True):
            self.copies[twin] += copies
        self.calls = sorted(self.copies, reverse=True)
        """One of each distinct subtree, callees first."""

        step = problem.size_step
        bound = min(bound, problem.size_sum) // step * step
        self.memory_unit = unit_for(step, bound, LARGEST_BOUND)
        stored = checkpoint.cost(tree.storage, 0, problem.size_sum, tree.storage.places[-1])
        self.cost_unit = unit_for(problem.cost_step, tree.one_run + stored, LARGEST_COST)
        self.bound = bound / self.memory_unit + SLACK
        self._negligible = NEGLIGIBLE / max(Counter(self.twin).values())
        self._lowest = np.zeros(len(tree), tree.sizes.tape.dtype)
        """The least stack below each call, at that one of its copies where this is most."""
        lowest = stack_on_entry(tree.shape, tree.sizes.tape, tree.sizes.checkpoint, is_highest=False)
        np.maximum.at(self._lowest, self.twin, lowest)

    def size(self, ticks: int) -> float:
        return self.in_unit(ticks, self.memory_unit, self.bound)

    def in_unit(self, ticks: int, unit: int, bound: float) -> float:
        size = ticks / unit
        return 0 if size < self._negligible else min(size, math.ceil(bound) + 1)

    def cost(self, ticks: int) -> float:
        return ticks / self.cost_unit

    def room(self, call: int) -> float:
        """The most memory that can be free when the call is recorded."""
        return self.bound - int(self._lowest[call]) / self.memory_unit

    def measured_segments(self, call: int) -> Iterator[MeasuredSegment]:
        tree = self.problem.tree
        callees = [self.twin[callee] for callee in tree.callees[call]]
        tape, overhead, start = tree.tape[call], tree.overhead[call], 0
        for segment in sorted(self._critical_segments(call, callees)) if self.tied else range(len(tape)):
            pushed, passed = sum(tape[start : segment + 1]), Counter(callees[max(0, start - 1) : segment])
            callee = callees[segment] if segment < len(callees) else None
            yield MeasuredSegment(segment, self.size(pushed), passed, self.size(overhead[segment]), callee)
            start = segment + 1

    def _critical_segments(self, call: int, callees: list[int]) -> set[int]:
        """The segments of a loop at which memory can be highest. The constraints of all others follow from these."""
        tape, overhead = self.problem.tree.tape[call], self.problem.tree.overhead[call]
        critical, higher_later = {len(callees)}, 0
        for segment in reversed(range(len(tape))):
            if overhead[segment] > higher_later:
                critical.add(segment)
            higher_later = max(higher_later, overhead[segment]) + tape[segment]
        places = defaultdict(list)
        for place, callee in enumerate(callees):
            places[callee].append(place)
        for same in places.values():
            critical.add(same[-1])  # the stack only grows
            if self.results:  # waiting results shrink meanwhile, but linearly so across equal gaps
                critical.add(same[0])
                for a, b, c in zip(same, same[1:], same[2:], strict=False):
                    if b - a != c - b or callees[a:b] != callees[b:c] or tape[a + 1 : b + 1] != tape[b + 1 : c + 1]:
                        critical.add(b)
        return critical


def unit_for(divisor: int, total: int, largest: int) -> int:
    """1 for small numbers; else their common divisor, times a power of two that brings the total below `largest`."""
    return 1 if total < largest else divisor << (total // (divisor * largest)).bit_length()
