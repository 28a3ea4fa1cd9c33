"""Replaying any scheme."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from ctr.api.tree import Tree, as_tree
from ctr.model.replay.actions import Action, actions_of
from ctr.model.replay.machine import Replay
from ctr.model.scheme import unrolling
from ctr.model.scheme.stored import Scheme
from ctr.model.ties import group_calls

if TYPE_CHECKING:
    import networkx as nx


def replay(tree: Tree | nx.DiGraph, scheme: Scheme) -> Replay:
    """The exact peak and cost of a scheme, in time linear in the tree."""
    tree = as_tree(tree)
    return Replay.of(tree, scheme.to_choice(tree))


def actions(tree: Tree | nx.DiGraph, scheme: Scheme) -> Iterator[Action]:
    """Everything that the reversal does, in order, with each run of each call spelt out."""
    tree = as_tree(tree)
    return actions_of(tree, scheme.to_choice(tree))


def unroll(tree: Tree | nx.DiGraph, scheme: Scheme | None = None) -> tuple[Tree, Scheme]:
    """The tree with each copy in a loop as a call of its own, such as `step[3]`, and the same scheme for that tree.

    Without a scheme, it is the one that splits every call.
    """
    tree = as_tree(tree)
    flat, choice = unrolling.unroll(tree, scheme.to_choice(tree) if scheme else group_calls(tree).all_split())
    return cast(Tree, flat), Scheme.from_choice(flat, choice)
