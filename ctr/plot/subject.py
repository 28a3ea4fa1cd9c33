"""What a picture is of: a tree under a scheme."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from ctr import summary
from ctr.errors import InputError
from ctr.scheme import Choice, Scheme
from ctr.solution import Solution
from ctr.ties import group_calls
from ctr.tree import Tree, as_tree

if TYPE_CHECKING:
    import networkx as nx

Source: TypeAlias = "Solution | Tree | nx.DiGraph"


def resolve(source: Source, scheme: Scheme | None) -> tuple[Tree, Choice]:
    """A solution brings its own scheme. A tree without one is all split, as far as `fixed` allows."""
    if isinstance(source, Solution):
        scheme = scheme or source.scheme
        if scheme is None:
            raise InputError(f"a solution that is {source.status} has no scheme to draw")
        source = source.tree
    tree = as_tree(source)
    return tree, scheme.to_choice(tree) if scheme else group_calls(tree).all_split()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_scheme(tree: Tree, choice: Choice, peak: int, extra: int) -> str:
    """From the replay's peak and extra cost, in ticks."""
    joint = f"{len(choice.joint):,} of {counted(len(tree), 'call')} joint" if choice.joint else "All calls split"
    recomputed = summary.recomputation(tree, tree.as_cost(extra))
    return f"{joint}: peak {summary.memory(tree, tree.as_memory(peak))}, recomputing {recomputed} of one run."
