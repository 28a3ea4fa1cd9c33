"""A tied scheme as the per-routine or per-site decisions that source-transformation tools take."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from ctr._base.errors import InputError, quoted
from ctr.formats.graph import as_call_tree
from ctr.model.results import stored_results
from ctr.model.scheme import Scheme
from ctr.model.ties import group_calls
from ctr.model.tree import CallTree

if TYPE_CHECKING:
    import networkx as nx

_ROUTINE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def split_groups(tree: CallTree | nx.DiGraph, scheme: Scheme, tie: str) -> list[str]:
    """The names or sites whose calls are split. The scheme must treat all calls of each alike."""
    tree = as_call_tree(tree)
    groups, choice = group_calls(tree, tie), scheme.to_choice(tree)
    if stored_results(tree, choice):
        raise InputError("the scheme stores results, which this list cannot say; solve without --result-checkpoints")
    of_call, joint = groups.of_call.tolist(), set(choice.joint)
    joint_member = {of_call[call]: call for call in sorted(joint, reverse=True)}
    for call, group in enumerate(of_call):
        if group in joint_member and call not in joint:
            raise InputError(
                f"the scheme is not tied by {tie}: of {quoted(groups.labels[group])}, call "
                f"{quoted(tree.ids[joint_member[group]])} is joint and call {quoted(tree.ids[call])} is split; "
                f"solve with --tie {tie}"
            )
    return [label for group, label in enumerate(groups.labels) if group and group not in joint_member]


def tapenade_option(tree: CallTree | nx.DiGraph, scheme: Scheme) -> str:
    """Tapenade's option that makes the split routines split; empty if there are none.

    Tapenade ignores names that it does not know, and the option is pasted into shells, so only identifiers pass.
    """
    tree = as_call_tree(tree)
    routines = split_groups(tree, scheme, "name")
    joint = {tree.names[tree.index[label]].lower(): label for label in scheme.joint}
    for routine in routines:
        if not _ROUTINE.fullmatch(routine):
            raise InputError(f"the name {quoted(routine)} is no Fortran or C identifier, so Tapenade cannot take it")
        if routine.lower() in joint:
            other = tree.names[tree.index[joint[routine.lower()]]]
            raise InputError(f"{routine!r} is split and {other!r} is joint, but in Fortran they are one routine")
    return f'-nocheckpoint "{" ".join(routines)}"' if routines else ""
