"""A tied scheme as the per-routine or per-site decisions that source-transformation tools take."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ctr._base.errors import InputError, quoted
from ctr.formats.graph import as_call_tree
from ctr.formats.tied import Decisions
from ctr.model.replay.results import stored_results
from ctr.model.scheme.flat import as_parts
from ctr.model.scheme.parts import inner_first, uses_disk
from ctr.model.scheme.stored import Scheme
from ctr.model.tied_loops import TiedLoops
from ctr.model.ties import group_calls
from ctr.model.tree import CallTree

if TYPE_CHECKING:
    import networkx as nx

_ROUTINE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_FREE_FORM = ("f90", "f95", "f03", "f08", "f18")
_C = ("c", "h", "cc", "cpp", "cxx", "hpp")


@dataclass(frozen=True)
class BinomialLoop:
    """A loop of the source, by the call that is its step."""

    routine: str
    site: str | None
    steps: int
    """If the loop is run more than once, the most."""
    snapshots: int

    @property
    def directive(self) -> str:
        """The line to put before the loop. Its last number is the index of the first step."""
        first_step = 0 if _extension(self.site) in _C else 1
        return directive(f"BINOMIAL-CKP {self.steps + 1} {self.snapshots} {first_step}", self.site)


def directive(text: str, site: str | None) -> str:
    """As a comment in the language of the site's file. Where that is not known, in fixed-form Fortran."""
    if _extension(site) in _C:
        return f"/* $AD {text} */"
    return f"{'!' if _extension(site) in _FREE_FORM else 'C'}$AD {text}"


def split_groups(tree: CallTree | nx.DiGraph, scheme: Scheme, tie: str) -> list[str]:
    """The names or sites whose calls are split. The scheme must treat all calls of each alike."""
    return _split(_decisions(tree, scheme, tie))


def tapenade_option(tree: CallTree | nx.DiGraph, scheme: Scheme) -> str:
    """Tapenade's option that makes the split routines split; empty if there are none.

    Tapenade ignores names that it does not know, and the option is pasted into shells, so only identifiers pass.
    """
    decisions = _decisions(tree, scheme, "name")
    routines, names = _split(decisions), decisions.loops.groups.labels
    joint = {names[group].lower(): names[group] for group in decisions.joint}
    for routine in routines:
        if not _ROUTINE.fullmatch(routine):
            raise InputError(f"the name {quoted(routine)} is no Fortran or C identifier, so Tapenade cannot take it")
        if other := joint.get(routine.lower()):
            raise InputError(f"{routine!r} is split and {other!r} is joint, but in Fortran they are one routine")
    return f'-nocheckpoint "{" ".join(routines)}"' if routines else ""


def binomial_loops(tree: CallTree | nx.DiGraph, scheme: Scheme, tie: str) -> list[BinomialLoop]:
    """The loops that have snapshots, one for each site."""
    decisions = _decisions(tree, scheme, tie)
    loops, calls = decisions.loops, decisions.loops.tree
    found: dict[tuple[int, str | None], BinomialLoop] = {}
    for row in sorted(row for rows in loops.rows for row in rows if loops.is_loop(row)):
        group, site, steps = loops.group[row[0]], calls.given_sites[row[0]], loops.steps(row)
        if decisions.snapshots[group] and ((group, site) not in found or found[group, site].steps < steps):
            found[group, site] = BinomialLoop(
                calls.names[row[0]], site, steps, min(decisions.snapshots[group], steps - 1)
            )
    return list(found.values())


def _decisions(tree: CallTree | nx.DiGraph, scheme: Scheme, tie: str) -> Decisions:
    tree = as_call_tree(tree)
    groups, choice = group_calls(tree, tie), scheme.to_choice(tree)
    if stored_results(tree, choice):
        raise InputError("the scheme stores results, which this list cannot say; solve without --result-checkpoints")
    if tree.storage.has_disk and any(map(uses_disk, inner_first(as_parts(tree, choice)))):
        raise InputError("the scheme uses a disk, which this list cannot say; solve with --no-disk")
    return Decisions(TiedLoops(tree, groups)).read(choice)


def _split(decisions: Decisions) -> list[str]:
    return [label for group, label in enumerate(decisions.loops.groups.labels) if group in decisions.split]


def _extension(site: str | None) -> str:
    """Of the file in a site such as `src/main.F90:20`."""
    return "".join(re.findall(r"\.([a-z]\w*)", (site or "").lower())[-1:])
