"""The tree that users hold."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from ctr._base.notebook import ShownAsHtml
from ctr.formats.document import call_entries, read_document, top_fields
from ctr.formats.examples import file_or_example
from ctr.formats.files import read_tree, write_tree
from ctr.formats.graph import read_graph, write_graph
from ctr.formats.storage import Disk, with_options
from ctr.model.tree import CallTree

if TYPE_CHECKING:
    import networkx as nx


class Tree(CallTree, ShownAsHtml):
    """A call tree. Get one from `ctr.load`, `Tree.from_dict` or `Tree.from_networkx`, which check their input."""

    @staticmethod
    def from_dict(document: Mapping[str, Any]) -> Tree:
        """Read the content of a tree file."""
        return _for_users(read_document(document))

    @staticmethod
    def from_networkx(graph: nx.DiGraph) -> Tree:
        """Read a graph whose nodes carry the calls' fields, with callees in edge order."""
        return _for_users(read_graph(graph))

    def with_storage(self, copy: float | str | None = None, disk: Disk = None) -> Tree:
        """Return this tree with a price for copies, or with a disk. A price is a number, or a rate such as "500MB/s".

        `disk` is one price for writing and reading, or a mapping with some of `write`, `read`, `latency` and `bound`,
        or False for no disk. What is not given stays as it is.
        """
        return with_options(self, copy, disk)

    def to_dict(self) -> dict[str, Any]:
        return {**top_fields(self), "calls": list(call_entries(self))}

    def to_networkx(self) -> nx.DiGraph:
        return write_graph(self)


def as_tree(tree: Tree | nx.DiGraph) -> Tree:
    return tree if isinstance(tree, Tree) else Tree.from_networkx(tree)


def load(path: str | PathLike[str]) -> Tree:
    """Read a tree: CSV if the name ends in .csv or .tsv, and otherwise JSON. A word such as "gpt2" is an example."""
    return _for_users(read_tree(file_or_example(path)))


def save(tree: Tree | nx.DiGraph, path: str | PathLike[str]) -> None:
    """Write a tree: as .json, .csv or .tsv, and as JSON if the name has no extension."""
    write_tree(as_tree(tree), path)


def _for_users(read: CallTree) -> Tree:
    """The same arrays, and all that the reader has derived from them."""
    tree = Tree.__new__(Tree)
    vars(tree).update(vars(read))
    return tree
