"""What a scheme does to each call of a tree, counted over all its copies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ctr.model.arrays import NO_STATE, Sizes, Ticks
from ctr.model.replay.machine import measure
from ctr.model.replay.results import plan_results
from ctr.model.scheme.binomial import most_steps, spine
from ctr.model.scheme.choice import Choice, Flat
from ctr.model.scheme.flat import as_flat, as_parts, uses_machine
from ctr.model.scheme.fold import Algebra, Stored, fold
from ctr.model.scheme.parts import Binomial, Call
from ctr.model.storage import DISK, Storage
from ctr.model.tree import CallTree


class Copies(NamedTuple):
    number: int
    least: int
    most: int
    """How often one of them is visited before it is recorded: run, or restored from its result."""

    def plus(self, other: Copies | None) -> Copies:
        if other is None:
            return self
        return Copies(self.number + other.number, min(self.least, other.least), max(self.most, other.most))


@dataclass(frozen=True)
class Tally:
    """The first six arrays go by group. A group is some copies of one call, all or none of which are ever visited."""

    call: Any
    is_joint: Any
    stores_result: Any
    number: Any
    least: Any
    most: Any
    stretches: Ticks
    """By call, how many begin at it."""
    recomputed: Ticks
    """By call, the cost of the runs that are added by its being joint, and by those stretches."""
    written: Ticks
    spilled: Ticks
    """By call, how many checkpoints that begin at it, and how many of its tape segments, go to the disk."""

    @cached_property
    def joint(self) -> Ticks:
        """By call, how many of its copies are joint."""
        return _by_call(len(self.stretches), self.call[self.is_joint], self.number[self.is_joint])

    @cached_property
    def storing(self) -> Ticks:
        return _by_call(len(self.stretches), self.call[self.stores_result], self.number[self.stores_result])

    def copies(self, is_chosen: Any) -> Copies | None:
        """Sum up some of the groups."""
        if not is_chosen.any():
            return None
        number, least, most = (column[is_chosen] for column in (self.number, self.least, self.most))
        return Copies(int(number.sum()), int(least.min()), int(most.max()))


def tally(tree: CallTree, choice: Choice) -> Tally:
    if uses_machine(tree, choice):
        return _of_copies(tree, as_flat(tree, choice))
    counting = _Counting(tree.priced(Storage(has_disk=tree.prices.has_disk)) if any(tree.prices) else tree)
    fold(as_parts(tree, choice), counting)
    return counting.handed_down()


def _by_call(calls: int, call: Any, values: Ticks) -> Ticks:
    sums = np.zeros(calls, values.dtype)
    np.add.at(sums, call, values)
    return sums


def _of_copies(tree: CallTree, flat: Flat) -> Tally:
    """Each copy is a group."""
    plan, origin, joint = plan_results(tree, flat, with_visits=True), flat.copies.origin[:-1], flat.joint.nonzero()[0]
    count, first, visits = len(origin), origin[np.append(joint, flat.first)], plan.visits[: len(origin)]
    run = np.append(tree.costs.total[origin[joint]] - plan.saved[joint], flat.run - plan.saved[count:])
    cost = run.astype(object if run.sum(dtype=float) > 2**62 else run.dtype)
    groups = origin, flat.joint, plan.is_stored[:count], np.broadcast_to(1, count), visits, visits
    counted: list[Any] = [flat.first, flat.first[:0], flat.first[:0]]
    if len(flat.on_disk):
        copies = np.arange(count)
        counted[1:] = np.append(copies, flat.first)[flat.on_disk], np.append(copies, flat.copies.parent)[flat.spilled]
    stretches, written, spilled = (np.bincount(origin[each], minlength=len(tree)) for each in counted)
    return Tally(*groups, stretches, _by_call(len(tree), first, cost), written, spilled)


_Use = tuple[int, bool, Copies]
"""A node, whether it is a joint call there, and the visits that the checkpoints around it add."""
_ONCE, _RUN_ONCE = Copies(1, 0, 0), Copies(1, 1, 1)


class _Counting(Algebra[int]):
    """Each part becomes a numbered node, which comes after all that it uses. Segments are node 0."""

    def __init__(self, tree: CallTree) -> None:
        super().__init__(tree)
        self._nodes: list[tuple[list[_Use], int, bool, tuple[int, ...]]] = [([], 0, False, ())]

    def _node(self, uses: list[_Use], first: int = 0, is_call: bool = False, *sums: int) -> int:
        """The sums are what it adds to the tally's last arrays, in their order."""
        self._nodes.append((uses, first, is_call, sums))
        return len(self._nodes) - 1

    def segment(self, call: int, segment: int, is_spilled: bool) -> int:
        return 0

    def call(self, part: Call, call: int, body: int) -> int:
        return self._node([(body, False, _ONCE)], call, True, 0, 0, 0, len(part.spilled))

    def in_turn(self, values: list[int]) -> int:
        return self._node([(value, False, _ONCE) for value in values if value])

    def times(self, unit: int, count: int) -> int:
        return self._node([(unit, False, Copies(count, 0, 0))])

    def checkpoint(self, stored: Stored, inside: int) -> int:
        sums = stored.calls > 1, stored.cost, stored.place == DISK
        return self._node([(inside, stored.calls == 1, _RUN_ONCE)], stored.call, False, *sums)

    def restarts(self, stored: Stored, after: int, unit: int, count: int) -> int:
        uses = [(after, Copies(1, count, count)), (unit, _ONCE), (unit, Copies(count - 1, 1, count - 1))]
        return self._node([(node, False, copies) for node, copies in uses], stored.call, False, count, stored.cost)

    def binomial(self, part: Binomial, single: Stored, several: Stored, unit: int, is_served: bool) -> int:
        uses = [(unit, is_alone and single.calls == 1, some) for is_alone, some in _binomial_steps(part)]
        stretches = part.times - 1 - sum(copies.number for _, is_joint, copies in uses if is_joint)
        return self._node(uses, single.call, False, stretches, single.cost)

    def handed_down(self) -> Tally:
        """From the root down, a node is met after all that use it."""
        totals, groups = np.zeros((4, len(self.tree)), object), []
        used: dict[int, dict[tuple[bool, bool], Copies]] = defaultdict(dict)
        used[len(self._nodes) - 1][False, False] = _ONCE
        for node in range(len(self._nodes) - 1, 0, -1):
            uses, first, is_call, sums = self._nodes[node]
            for (is_joint, _), (number, least, most) in used.pop(node, {}).items():
                groups += [(first, is_joint, False, number, least, most)] * is_call
                for total, each in zip(totals, sums, strict=False):
                    total[first] += number * each
                for inner, is_made_joint, more in uses:
                    copies = Copies(number * more.number, least + more.least, most + more.most)
                    key = is_made_joint, copies.most > 0
                    used[inner][key] = copies.plus(used[inner].get(key))
        table = np.array(groups, object).T
        return Tally(table[0].astype(int), table[1] != 0, table[2] != 0, *table[3:], *totals)


def _binomial_steps(part: Binomial) -> Iterator[tuple[bool, Copies]]:
    """Yield groups of units: whether each has a checkpoint to itself, and the visits that all checkpoints add."""

    def full(snapshots: int, reruns: int, around: int) -> Iterator[tuple[bool, Copies]]:
        yield False, Copies(1, around, around)
        if snapshots:
            yield True, Copies(most_steps(snapshots - 1, reruns), around + reruns, around + reruns)
            if reruns > 1:
                yield False, Copies(most_steps(snapshots, reruns - 1) - 1, around + 1, around + reruns - 1)

    (cuts, left), around = spine(part.times, part.snapshots), 0
    for snapshots, reruns, is_first_full in cuts:
        yield from full(snapshots - (not is_first_full), reruns - 1, around + is_first_full)
        around += not is_first_full
    yield from full(left - 1, 1, around)


def most_snapshots(tree: CallTree, choice: Choice) -> int:
    """Count the most that are in memory at once, with the checkpoints of the calls that give a state."""
    if tree.states is None:
        return 0
    nothing, is_step = np.zeros(len(tree.sizes.tape), np.int64), (tree.states != NO_STATE).astype(np.int64)
    sizes = Sizes(nothing, nothing, is_step, np.minimum(tree.sizes.result, 0).astype(np.int64))
    return measure(replace(tree, sizes=sizes, states=np.where(is_step, 1, NO_STATE)), choice._replace(results=()))[0]


def count_choices(tree: CallTree, choice: Choice) -> tuple[int, int]:
    """Count the joint calls and the stretches, over all copies."""
    if not tree.has_loops:
        return len(choice.joint), len(choice.stretches)
    counts = tally(tree, choice)
    return int(counts.joint.sum()), int(counts.stretches.sum())
