"""Ties: groups of calls that are decided together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ctr.errors import InputError, quoted, unknown
from ctr.scheme import Choice
from ctr.tree import Tree

TIE_FIELDS = ("name", "site")


@dataclass(frozen=True)
class Groups:
    """The decisions that a solver makes. Without ties each call is a group; the root is always group 0, alone."""

    tie: str | None
    of_call: Sequence[int]
    labels: Sequence[str]
    fixed: Sequence[str | None]
    storable: Sequence[bool]
    """Whether every member has a result size."""

    def __len__(self) -> int:
        return len(self.labels)

    def members(self, groups: Iterable[int]) -> list[int]:
        chosen = set(groups)
        return sorted(chosen) if self.tie is None else [c for c, group in enumerate(self.of_call) if group in chosen]

    def choice(self, joint: Iterable[int], results: Iterable[int] = ()) -> Choice:
        """The scheme that makes these groups joint and stores those groups' results."""
        return Choice(self.members(joint), self.members(results))

    def containing(self, calls: Iterable[int]) -> set[int]:
        return {self.of_call[call] for call in calls}

    def all_split(self) -> Choice:
        """As far as `fixed` allows."""
        return self.choice(group for group, mode in enumerate(self.fixed) if mode == "joint")

    def all_joint(self) -> Choice:
        """As far as `fixed` allows."""
        return self.choice(group for group, mode in enumerate(self.fixed) if mode != "split")


def group_calls(tree: Tree, tie: str | None = None) -> Groups:
    if tie is None:
        has_result = [call > 0 and size is not None for call, size in enumerate(tree.result)]
        return Groups(None, range(len(tree)), tree.ids, ["split", *tree.fixed[1:]], has_result)
    if tie not in TIE_FIELDS:
        raise unknown("field to tie by", tie, TIE_FIELDS)
    given, labels = (tree.given_names, tree.names) if tie == "name" else (tree.given_sites, tree.sites)
    if not any(given):
        raise InputError(f"cannot tie by field {tie!r}: no call has one")

    number: dict[str, int] = {}
    of_call = [0] + [number.setdefault(label, len(number) + 1) for label in labels[1:]]
    fixed_by: dict[int, int] = {}
    storable = [False] + [True] * len(number)
    for call in range(1, len(tree)):
        group = of_call[call]
        if tree.result[call] is None:
            storable[group] = False
        if tree.fixed[call] and tree.fixed[other := fixed_by.setdefault(group, call)] != tree.fixed[call]:
            raise InputError(
                f"call {quoted(tree.ids[call])}, field 'fixed': it is {tree.fixed[call]}, but call "
                f"{quoted(tree.ids[other])} of the same {tie} {quoted(labels[call])} is {tree.fixed[other]}"
            )
    fixed = [tree.fixed[fixed_by[group]] if group in fixed_by else None for group in range(1, len(storable))]
    return Groups(tie, of_call, [labels[0], *number], ["split", *fixed], storable)
