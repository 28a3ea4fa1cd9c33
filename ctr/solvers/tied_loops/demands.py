"""What the snapshots of one loop take in memory and in cost: exactly for one number, and at the least for a range."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from ctr.model.replay.fold import Memory, below_unit
from ctr.model.scheme.binomial import extra_runs, ordered_cuts
from ctr.model.tied_loops import TiedRow
from ctr.model.tree import CallTree
from ctr.solvers.tied_loops.ranges import Range

SHORT_RANGE = 4096
"""On unequal steps the bound for a range is weak. So in a narrow one, up to this length, every number is priced."""


class LoopMemory(NamedTuple):
    """All counts from the stack below the loop."""

    last: int
    """What lies below the last step, and stays when the loop is over."""
    earlier: dict[int, int]
    """The most that lies below the other steps, for each distinct one."""
    between: int = 0
    """The most while a segment between two steps is reversed."""


class LoopDemands:
    def __init__(self, tree: CallTree, row: TiedRow, first_gap: int, twin: Sequence[int], least_kept: int) -> None:
        """`first_gap` is the caller's segment after the first step. `least_kept` is for all steps but the last."""
        self.tree, self.row, self.twin, self.least_kept = tree, row, twin, least_kept
        caller, copies, gaps = tree.parent[row[0]], tree.repeat[row[0]], slice(first_gap, first_gap + len(row) - 1)
        self.steps = len(row) * copies
        self.tape, self.overhead, self.cost = (
            each[caller][gaps] or (0,) for each in (tree.tape, tree.overhead, tree.segment_cost)
        )
        self.earlier = Counter(twin[step] for step in row[:-1]) or Counter({twin[row[0]]: copies - 1})
        """How many of each distinct step come before the last."""
        self.is_even = set(self.earlier) == {twin[row[-1]]} and not any([*self.tape, *self.overhead, *self.cost])
        """Whether the steps are equal, with nothing between them."""
        self._single = min(tree.checkpoint[step] for step in self.earlier) + min(self.tape)
        self._several = min(tree.state[step] or 0 for step in self.earlier) + min(self.tape)
        self._once = sum(count * tree.total_cost[step] for step, count in self.earlier.items())
        """Every step but the last is run again."""
        self._cheapest = min(tree.total_cost[step] for step in self.earlier) + min(self.cost)
        self._run_before = [0, *accumulate(tree.total_cost[s] + gap for s, gap in zip(row, self.cost, strict=False))]
        self._closed_form, self._walked, self._priced = cache(self._as_if_even), cache(self._walk), cache(self._price)

    def extra(self, snapshots: Range) -> int:
        if not snapshots.low:
            return 0
        low, high = self._useful(snapshots)
        if not self.is_even and high - low < min(low, SHORT_RANGE):
            return min(map(self._priced, range(low, high + 1)))
        return self._once + self._cheapest * (extra_runs(self.steps, high) - (self.steps - 1))

    def memory(self, snapshots: Range) -> LoopMemory:
        low, high = self._useful(snapshots)
        if snapshots.low and low == high and not self.is_even:
            return self._walked(low)
        # Each snapshot takes at least the smaller of two sizes. What they take beyond that may rise with their number
        # and then fall, as ever more of them stand for a single step. So it is least at an end of the range.
        smaller = min(self._single, self._several)
        at_low, at_high = self._closed_form(low), self._closed_form(high)
        last, most = (min(a, b - (high - low) * smaller) for a, b in zip(at_low, at_high, strict=True))
        if not snapshots.low:
            last = most = min(last, self.least_kept)
        return LoopMemory(last, dict.fromkeys(self.earlier, most if self.is_even else 0))

    def _useful(self, snapshots: Range) -> Range:
        return Range(*(min(max(1, count), self.steps - 1) for count in snapshots))

    def _as_if_even(self, snapshots: int) -> Memory:
        return below_unit(self.steps, snapshots, self._single, self._several, self.tree.hold_checkpoints, None)

    def _price(self, snapshots: int) -> int:
        """The one run that every step has more is, for the last of a stretch, that of the stretch."""
        stretches, before = ordered_cuts(self.steps, snapshots), self._run_before
        return self._once + sum(before[stop - 1] - before[start] for start, stop in stretches)

    def _walk(self, snapshots: int) -> LoopMemory:
        """Each step but the first follows exactly one checkpoint, which lies on what its own first step found."""
        tree, row, hold = self.tree, self.row, self.tree.hold_checkpoints
        follows, outermost = {}, dict[int, int]()
        for start, stop in ordered_cuts(self.steps, snapshots):
            size = tree.checkpoint[row[start]] if stop == start + 1 else tree.state[row[start]] or 0
            outermost.setdefault(start, size)
            follows[stop] = start, outermost[start] if hold else size
        stack, earlier = [0], dict.fromkeys(self.earlier, 0)
        for place, tape in enumerate(self.tape):
            step, (start, size) = self.twin[row[place]], follows[place + 1]
            earlier[step] = max(earlier[step], stack[place] + hold * outermost.get(place, 0))
            stack.append(stack[start] + size + tape)
        between = max(below + overhead for below, overhead in zip(stack[1:], self.overhead, strict=True))
        return LoopMemory(stack[-1], earlier, between)
