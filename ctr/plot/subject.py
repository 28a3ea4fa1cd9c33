"""What a picture is of: a tree under a scheme."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from ctr._base.errors import InputError
from ctr.api import summary
from ctr.api.solution import Solution
from ctr.api.tree import Tree, as_tree
from ctr.model.replay.machine import measure_all
from ctr.model.replay.tally import count_choices
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.stored import Scheme
from ctr.model.ties import group_calls
from ctr.model.tree import CallTree

if TYPE_CHECKING:
    import networkx as nx

Source: TypeAlias = "Solution | Tree | nx.DiGraph"
Chosen: TypeAlias = Scheme | Solution | None


def solution_in(*arguments: object) -> Solution | None:
    return next((argument for argument in arguments if isinstance(argument, Solution)), None)


def resolve(source: Source, scheme: Chosen) -> tuple[Tree, Choice]:
    """A solution brings its own scheme. A tree without one is all split, as far as `fixed` allows."""
    tree = source.tree if isinstance(source, Solution) else as_tree(source)
    scheme = scheme or solution_in(source)
    if isinstance(scheme, Solution):
        if not scheme.fits:
            raise InputError(f"a solution that is {scheme.status} has no scheme to draw")
        scheme = scheme.scheme
    choice = scheme.to_choice(tree) if scheme else group_calls(tree).all_split()
    # The pictures ask of each call whether it is among these.
    return tree, choice._replace(joint=set(choice.joint), results=set(choice.results))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_scheme(tree: CallTree, choice: Choice, peak: int, extra: int) -> str:
    """From the replay's peak and extra cost, in ticks."""
    joint, stretches = count_choices(tree, choice)
    chosen = [f"{joint:,} of {counted(tree.unrolled_calls, 'call')} joint"] if joint else []
    chosen += [f"{stretches:,} stretch{'es' * (stretches > 1)}"] if stretches else []
    recomputed = summary.recomputation(tree, tree.as_cost(extra))
    size = summary.memory(tree, tree.as_memory(peak))
    if tree.storage.has_disk:
        size += (
            f" in memory and {summary.memory(tree, tree.as_memory(measure_all(tree, choice).disk_peak))} on the disk"
        )
    extra_cost = "recomputing" if tree.storage.is_plain else "at an extra cost of"
    return f"{', and '.join(chosen) or 'All calls split'}: peak {size}, {extra_cost} {recomputed} of one run."
