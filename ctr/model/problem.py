"""A tree with the variant of the problem that is posed on it."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctr.model.arrays import FREE, JOINT, Ticks, copies_of, exact_sum, sums_with_choice
from ctr.model.least.plain import Leanest, leanest
from ctr.model.replay.machine import Measurement, measure_all
from ctr.model.scheme import checkpoint
from ctr.model.scheme.choice import Choice, flags
from ctr.model.scheme.ranges import outer_first
from ctr.model.split import AllSplit, all_split
from ctr.model.storage import MEMORY, Storage
from ctr.model.ties import Groups, group_calls
from ctr.model.tree import CallTree
from ctr.model.twins import find_twins


@dataclass(frozen=True)
class Problem:
    """Holds what several solvers need to know about a tree, so that each fact is worked out once."""

    tree: CallTree
    tie: str | None = None
    is_late: Callable[[], bool] = field(default=lambda: False, repr=False, compare=False)
    """Whether the time is up, for the one fact whose work can grow faster than the tree."""
    stretches_allowed: bool = True
    groups: Groups = field(init=False, repr=False, compare=False)
    _replayed: dict[object, Measurement] = field(init=False, default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        vars(self)["groups"] = group_calls(self.tree, self.tie)

    @property
    def stretches(self) -> bool:
        """Whether a scheme may have any."""
        return self.stretches_allowed and self.tree.has_states

    @property
    def is_plain(self) -> bool:
        """Whether it has neither stretches nor loops."""
        return not (self.stretches or self.tree.has_loops)

    def priced(self, prices: Storage, disk_bound: int | None = None) -> Problem:
        return replace(self, tree=self.tree.priced(prices, disk_bound))

    def outcome(self, choice: Choice) -> Measurement:
        """That of the replay. It is remembered, since solvers meet the same scheme again."""
        if choice.flat or choice.disk:  # Remembering it would keep its arrays alive.
            return measure_all(self.tree, choice)
        chosen = np.packbits([flags(calls, len(self.tree)) for calls in (choice.joint, choice.results)])
        key = choice.parts or hashlib.sha256(chosen.tobytes() + outer_first(choice.stretches).tobytes()).digest()
        if key not in self._replayed:
            self._replayed[key] = measure_all(self.tree, choice)
        return self._replayed[key]

    def measure(self, choice: Choice) -> tuple[int, int]:
        """The peak and the extra cost."""
        return self.outcome(choice)[:2]

    def joint_costs(self, place: int = MEMORY) -> Ticks:
        """What each call adds to the cost if it is joint, and finds no snapshot."""
        tree = self.tree
        if tree.storage.is_plain:
            return tree.costs.total
        return checkpoint.cost(tree.storage, tree.costs.total, self._priceable(tree.sizes.checkpoint), place)

    def spilling_costs(self) -> Ticks:
        """What each segment adds to the cost if it lies on the disk."""
        return checkpoint.spilling(self.tree.storage, self._priceable(self.tree.sizes.tape))

    def _priceable(self, sizes: Ticks) -> Ticks:
        return sizes.astype(np.result_type(sizes, self.tree.costs.total))

    @property
    def distinct_calls(self) -> int:
        """With ties, equal subtrees are decided alike and count once."""
        return len(np.unique(self.twin)) if self.tie else len(self.tree)

    @cached_property
    def leanest(self) -> Leanest:
        """The leanest scheme if there were no ties."""
        return leanest(self.tree, self.stretches, self.is_late)

    @property
    def least_memory(self) -> int | None:
        """The least memory if there were no ties. It is None if the time ran out before it was proven."""
        return self.leanest.peak if self.leanest.proven else None

    @cached_property
    def leanest_tied(self) -> Choice:
        """The leanest scheme bent to the ties: a free group is joint if any of its members is."""
        groups = self.groups
        wanted = flags(groups.containing(self.leanest.choice.joint), len(groups))
        return Choice(groups.members_where((groups.fixed == JOINT) | ((groups.fixed == FREE) & wanted)))

    @cached_property
    def split(self) -> AllSplit:
        return all_split(self.tree)

    @cached_property
    def all_split_peak(self) -> int:
        return self.measure(self.groups.all_split())[0] if self.tie else int(all_split(self.tree).reach[0])

    @property
    def all_split_is_cheapest(self) -> bool:
        """A fixed joint call's checkpoint can be cheaper on the disk, or after a snapshot."""
        return self.tree.storage.is_plain or not (self.tree.shape.fixed == JOINT).any()

    @cached_property
    def better_split(self) -> list[int]:
        """The free calls whose checkpoint is no smaller than anything it could replace. Ties or a disk leave none."""
        if self.tie or self.tree.storage.has_disk:
            return []
        shape, checkpoint = self.tree.shape, self.tree.sizes.checkpoint
        most = sums_with_choice(shape, self.tree.own_tape, checkpoint * (shape.fixed == JOINT), takes_larger=True)
        return np.flatnonzero((self.groups.fixed == FREE) & (checkpoint >= most)).tolist()

    @cached_property
    def size_sum(self) -> int:
        """No peak is above the sum of all sizes."""
        once = sum(exact_sum(np.maximum(column, 0)) for column in self._size_columns)
        return once * int(copies_of(self.tree.shape, self.tree.repeat_counts).max())

    @cached_property
    def size_step(self) -> int:
        """Every size is a multiple of this, and so is every peak."""
        return math.gcd(*(_common_divisor(np.maximum(column, 0)) for column in self._size_columns)) or 1

    @property
    def _size_columns(self) -> list[Ticks]:
        states = self.tree.states if self.stretches else None
        return [*self.tree.sizes, *([] if states is None else [states])]

    @cached_property
    def cost_step(self) -> int:
        """Every cost is a multiple of this."""
        by_segment = self.tree.segment_costs if self.stretches else None
        of_runs, prices = _common_divisor(self.tree.costs.own if by_segment is None else by_segment), self.tree.prices
        of_sizes = 0 if prices.is_plain else math.gcd(prices.copy, prices.write, prices.read) * self.size_step
        return math.gcd(of_runs, of_sizes, prices.latency) or 1

    @cached_property
    def twin(self) -> NDArray[np.int64]:
        """For each call, the last call whose subtree has the same numbers and, with ties, the same groups."""
        tree = self.tree
        by_call = [self.groups.of_call if self.tie else tree.shape.fixed, tree.repeats, tree.costs.own]
        by_segment: list[Ticks | None] = [tree.sizes.tape, tree.sizes.overhead]
        if self.stretches:
            by_call, by_segment = [*by_call, tree.states], [*by_segment, tree.segment_costs]
        return find_twins(tree.shape, [*by_call, tree.sizes.checkpoint, tree.sizes.result], by_segment)


def _common_divisor(values: Ticks) -> int:
    """A few values mostly show that it is 1, which saves the pass over all."""
    return 1 if math.gcd(*values[:64].tolist()) == 1 else int(np.gcd.reduce(values))
