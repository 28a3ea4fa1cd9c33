"""Replaying any scheme."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ctr.api.tree import Tree, as_tree
from ctr.model.actions import Action, actions_of
from ctr.model.reversal import Replay, measure
from ctr.model.scheme import Scheme

if TYPE_CHECKING:
    import networkx as nx


def replay(tree: Tree | nx.DiGraph, scheme: Scheme) -> Replay:
    """The exact peak and cost of a scheme, in time linear in the tree."""
    tree = as_tree(tree)
    return Replay.from_ticks(tree, *measure(tree, scheme.to_choice(tree)))


def actions(tree: Tree | nx.DiGraph, scheme: Scheme) -> Iterator[Action]:
    """Everything that the reversal does, in order, with each run of each call spelt out."""
    tree = as_tree(tree)
    return actions_of(tree, scheme.to_choice(tree))
