"""A tree with the variant of the problem that is posed on it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from ctr.bulk import paused_gc
from ctr.least import Leanest, leanest
from ctr.reversal import measure
from ctr.scheme import Choice
from ctr.ties import Groups
from ctr.tree import Tree

QUICK_REPLAY = 50_000
"""Up to this many calls, solvers can afford to have each improvement replayed as they go."""
MOST_MODELLED = 50_000
"""Distinct calls. A larger integer program would take gigabytes, and HiGHS would prove nothing on it."""


@dataclass(frozen=True)
class Problem:
    """Holds what several solvers need to know about a tree, so that each fact is worked out once."""

    tree: Tree
    groups: Groups
    is_late: Callable[[], bool] = field(default=lambda: False, repr=False, compare=False)
    """Whether the time is up, for the one fact whose work can grow faster than the tree."""
    _replayed: dict[bytes, tuple[int, int]] = field(default_factory=dict, repr=False, compare=False)

    def measure(self, choice: Choice) -> tuple[int, int]:
        """The replay's peak and extra cost. Solvers meet the same scheme again, and a large replay takes seconds."""
        key = hashlib.sha256(repr([sorted(calls) for calls in choice]).encode()).digest()
        if key not in self._replayed:
            self._replayed[key] = measure(self.tree, choice)
        return self._replayed[key]

    def suits_integer_program(self, results: bool) -> bool:
        """Result checkpoints make the model about five times as large."""
        calls = len(set(self.twin)) if self.groups.tie else len(self.tree)
        return calls * (5 if results else 1) <= MOST_MODELLED

    @cached_property
    def leanest(self) -> Leanest:
        """Ties aside."""
        return leanest(self.tree, self.is_late)

    @property
    def least_memory(self) -> int | None:
        """Ties aside. None if the time ran out before it was proven."""
        return self.leanest.of_call[0] if self.leanest.proven else None

    @cached_property
    def leanest_tied(self) -> Choice:
        """The leanest scheme bent to the ties: a free group is joint if any of its members is."""
        groups = self.groups
        wanted = groups.containing(self.leanest.choice.joint)
        modes = (mode or ("joint" if group in wanted else "split") for group, mode in enumerate(groups.fixed))
        return groups.choice(group for group, mode in enumerate(modes) if mode == "joint")

    @cached_property
    def all_split_peak(self) -> int:
        return self.measure(self.groups.all_split())[0]

    @cached_property
    def better_split(self) -> list[int]:
        """The free calls whose checkpoint is no smaller than anything it could replace. With ties, none."""
        tree = self.tree
        most = [sum(tape) for tape in tree.tape]
        for call in range(len(tree) - 1, 0, -1):
            most[tree.parent[call]] += max(most[call], tree.checkpoint[call] if tree.fixed[call] == "joint" else 0)
        free = [] if self.groups.tie else [call for call in range(1, len(tree)) if not tree.fixed[call]]
        return [call for call in free if tree.checkpoint[call] >= most[call]]

    @cached_property
    def sizes(self) -> list[int]:
        """Every size that is not zero. No peak is above their sum."""
        tree = self.tree
        return list(
            filter(None, chain(*map(chain.from_iterable, (tree.tape, tree.overhead)), tree.checkpoint, tree.result))
        )

    @cached_property
    @paused_gc()
    def twin(self) -> list[int]:
        """For each call, the last call whose subtree has the same numbers and, with ties, the same groups."""
        tree, twin = self.tree, [0] * len(self.tree)
        last_with: dict[tuple, int] = {}
        group = self.groups.of_call if self.groups.tie else tree.fixed
        for call in range(len(tree) - 1, -1, -1):
            own = tree.tape[call], tree.overhead[call], tree.checkpoint[call], tree.result[call], tree.cost[call]
            twin[call] = last_with.setdefault((*own, group[call], *[twin[c] for c in tree.callees[call]]), call)
        return twin
