"""The annotated call tree."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ctr.bulk import paused_gc
from ctr.exact import from_ticks

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, repr=False)
class Tree:
    """A call tree. Get one from `ctr.load`, `Tree.from_dict` or `Tree.from_networkx`, which check their input.

    Calls are numbered in call order: the root is 0, and the calls below `c` are `c + 1` to `end[c] - 1`.
    Each sequence has one entry for each call. Sizes and costs are whole ticks (see `ctr.exact`);
    `as_memory` and `as_cost` turn those into the tree's own units.
    """

    ids: Sequence[str]
    parent: Sequence[int]
    """The caller; -1 for the root."""
    tape: Sequence[tuple[int, ...]]
    overhead: Sequence[tuple[int, ...]]
    checkpoint: Sequence[int]
    result: Sequence[int | None]
    cost: Sequence[int]
    fixed: Sequence[str | None]
    given_names: Sequence[str | None]
    given_sites: Sequence[str | None]
    memory_places: int = 0
    cost_places: int = 0
    hold_checkpoints: bool = False
    units: Mapping[str, str] = field(default_factory=dict)
    description: str = ""

    @staticmethod
    def from_dict(document: Mapping[str, Any]) -> Tree:
        """Read the content of a tree file."""
        from ctr.formats.document import read_document

        return read_document(document)

    @staticmethod
    def from_networkx(graph: nx.DiGraph) -> Tree:
        """Read a graph whose nodes carry the calls' fields, with callees in edge order."""
        from ctr.formats.graph import read_graph

        return read_graph(graph)

    def to_dict(self) -> dict[str, Any]:
        from ctr.formats.document import call_entries, top_fields

        return {**top_fields(self), "calls": list(call_entries(self))}

    def to_networkx(self) -> nx.DiGraph:
        from ctr.formats.graph import write_graph

        return write_graph(self)

    def as_memory(self, ticks: int) -> float:
        return from_ticks(ticks, self.memory_places)

    def as_cost(self, ticks: int) -> float:
        return from_ticks(ticks, self.cost_places)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Tree of {len(self):,} calls, depth {max(self.depth):,}, root {self.ids[0]!r}>"

    def _repr_html_(self) -> str:
        from ctr.plot.display import tree_html

        return tree_html(self)

    @cached_property
    def index(self) -> dict[str, int]:
        return {label: call for call, label in enumerate(self.ids)}

    @cached_property
    def names(self) -> list[str]:
        return [name or label for name, label in zip(self.given_names, self.ids, strict=True)]

    @cached_property
    def sites(self) -> list[str]:
        return [site or label for site, label in zip(self.given_sites, self.ids, strict=True)]

    @cached_property
    @paused_gc()
    def callees(self) -> list[list[int]]:
        callees: list[list[int]] = [[] for _ in self.ids]
        for call in range(1, len(self)):
            callees[self.parent[call]].append(call)
        return callees

    @cached_property
    def depth(self) -> list[int]:
        """How many callers are above each call."""
        depth = [0] * len(self)
        for call in range(1, len(self)):
            depth[call] = depth[self.parent[call]] + 1
        return depth

    @cached_property
    def end(self) -> list[int]:
        """The first call after each call's subtree."""
        return [call + size for call, size in enumerate(self.subtree_sums([1] * len(self)))]

    @cached_property
    def total_cost(self) -> list[int]:
        """The cost of one run of each call, callees included."""
        return self.subtree_sums(self.cost)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of everything that can change a solution."""
        digest = hashlib.sha256()
        for name, value in vars(self).items():
            if name in self.__dataclass_fields__ and name not in ("description", "units"):
                digest.update(ascii(value).encode())
        return digest.hexdigest()

    def subtree_sums(self, values: Sequence[int]) -> list[int]:
        sums, parent = list(values), self.parent
        for call in range(len(sums) - 1, 0, -1):
            sums[parent[call]] += sums[call]
        return sums


def as_tree(tree: Tree | nx.DiGraph) -> Tree:
    return tree if isinstance(tree, Tree) else Tree.from_networkx(tree)
