"""The cheapest tied scheme, by branch and bound over the numbers of snapshots."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from heapq import heappop, heappush

from ctr.solvers import baselines
from ctr.solvers.progress import DIRECT
from ctr.solvers.search import Search
from ctr.solvers.tied_loops.ranges import Range, SnapshotRanges, exactly, fewest, halves, open_groups
from ctr.solvers.tied_loops.stand_in import TiedTree

STAND_IN_SHARE = 0.3
"""Of the time that is left, the most for one stand-in. One that needs more gets another turn."""


@dataclass(order=True)
class _Node:
    lower: float
    shallowness: int
    """Among equal bounds, the narrowest ranges come first."""
    ranges: SnapshotRanges = field(compare=False)
    of_modes: int = field(compare=False)
    """The part of `lower` that the joint groups cost."""
    joint: set[int] | None = field(compare=False)
    """The best that is known for ranges that hold these."""


class Branching:
    def __init__(self, search: Search, choose_modes: Callable[[Search], None], proves: bool) -> None:
        self.search, self.choose_modes, self.proves = search, choose_modes, proves
        self.tied = TiedTree(search.problem)
        self.queue = [_Node(0, 0, self.tied.all_ranges, 0, None)]
        self.settled = math.inf
        """The least bound of the single numbers that are done with."""
        self.filled: list[set[int]] = []

    def run(self) -> None:
        search, tied = self.search, self.tied
        lean = tied.stand_in(exactly(dict.fromkeys(tied.all_ranges, 1)))
        for choice in lean.problem.groups.all_split(), lean.problem.leanest_tied:
            self._fill(lean.joint_groups(choice), tied.all_ranges)
        while self.queue and not search.over and self.queue[0].lower < self._worth_finding():
            self._branch(heappop(self.queue))
            lower = min(self.settled, *(node.lower for node in self.queue[:1]), self._best())
            if self.proves and lower < math.inf:
                search.prove(int(lower))
            search.infeasible = self.proves and lower == math.inf

    def _best(self) -> float:
        return self.search.best.extra if self.search.best else math.inf

    def _worth_finding(self) -> float:
        """A bound this high closes the gap."""
        return math.ceil(self.search.best.extra * (1 - self.search.gap)) if self.search.best else math.inf

    def _of_snapshots(self, ranges: SnapshotRanges) -> int:
        return sum(self.tied.extra(group, snapshots) for group, snapshots in ranges.items())

    def _branch(self, node: _Node) -> None:
        ranges, extra, unsettled = node.ranges, self.tied.extra, open_groups(node.ranges)
        was_cut_short = self._choose_modes(node)
        if node.lower == math.inf:
            return
        if node.joint is not None:
            self._fill(node.joint, ranges)
        if unsettled:

            def at_stake(group: int) -> tuple[bool, int]:
                low = max(1, ranges[group].low)
                return ranges[group].is_undecided, extra(group, Range(low, low)) - extra(group, ranges[group])

            for half in halves(ranges, max(unsettled, key=at_stake)):
                lower = max(node.lower, node.of_modes + self._of_snapshots(half))
                heappush(self.queue, replace(node, lower=lower, shallowness=node.shallowness - 1, ranges=half))
        elif was_cut_short:
            heappush(self.queue, node)
        else:
            self.settled = min(self.settled, node.lower)

    def _choose_modes(self, node: _Node) -> bool:
        """Raise the node's bounds and find its joint groups. Returns whether more time could tell more."""
        search, stand_in = self.search, self.tied.stand_in(node.ranges)
        elsewhere, to_beat = self._of_snapshots(node.ranges) - stand_in.surplus, self._worth_finding()
        own = search.sub(stand_in.problem, results=False, is_stand_in=True)
        own.lower, own.elsewhere = node.of_modes + stand_in.surplus, elsewhere
        own.to_beat = int(to_beat) - elsewhere if search.best else None
        if node.joint is not None and not any(node.ranges[group].low for group in node.joint & node.ranges.keys()):
            own.offer(stand_in.choice(node.joint))
        was_cut_short = False
        with own.turn(STAND_IN_SHARE if node.ranges else 1):
            self.choose_modes(own)
            was_cut_short = search.clock.expired and not own.solved
        search.running = own.best.solver if own.best else own.running
        node.joint = own.best and stand_in.joint_groups(own.best.choice)
        # The annealer proves nothing, so what it finds has to pass for the best there is.
        lower = own.lower if self.proves else own.best and own.best.extra
        if own.infeasible or lower is None:
            node.lower = math.inf
            return False
        node.of_modes, node.lower = lower - stand_in.surplus, max(node.lower, lower + elsewhere)
        return was_cut_short

    def _fill(self, joint: set[int], ranges: SnapshotRanges) -> None:
        """Offer these modes: at first with as many snapshots as fit, and later only with settled numbers."""
        is_new, snapshots = joint not in self.filled, fewest(ranges, joint)
        if (is_new or not open_groups(ranges)) and self._fits(joint, snapshots):
            if is_new:
                self.filled.append(joint)
                snapshots = self._raised(joint, snapshots)
            if sum(self.tied.price[g] for g in joint) + self._of_snapshots(exactly(snapshots)) < self._best():
                if self.search.running == DIRECT and any(snapshots.values()):
                    self.search.running = baselines.REVOLVE.name
                self.search.offer(self.tied.loops.choice(joint, snapshots))

    def _fits(self, joint: set[int], snapshots: Mapping[int, int]) -> bool:
        stand_in = self.tied.stand_in(exactly(snapshots))
        return stand_in.problem.measure(stand_in.choice(joint))[0] <= self.search.bound

    def _raised(self, joint: set[int], snapshots: dict[int, int]) -> dict[int, int]:
        """The loops that gain the most go first. Their strides double until one does not fit, and then halve."""
        tied = self.tied
        for group in snapshots:
            if snapshots[group] and self._fits(joint, snapshots | {group: 0}):
                snapshots = snapshots | {group: 0}
        strides, has_failed = {group: count for group, count in snapshots.items() if count}, set()

        def raised(group: int) -> int:
            return min(snapshots[group] + strides[group], tied.all_ranges[group].high)

        def gain(group: int) -> Fraction:
            now, then = (tied.extra(group, Range(count, count)) for count in (snapshots[group], raised(group)))
            return Fraction(now - then, strides[group])

        while strides and not self.search.clock.expired:
            group = max(strides, key=gain)
            if raised(group) > snapshots[group] and self._fits(joint, snapshots | {group: raised(group)}):
                snapshots[group] = raised(group)
            else:
                has_failed.add(group)
            strides[group] = strides[group] // 2 if group in has_failed else strides[group] * 2
            strides = {group: stride for group, stride in strides.items() if stride}
        return snapshots
