"""What a solve gives back."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

from ctr._base.clock import Stop
from ctr._base.exact import read_number
from ctr._base.notebook import ShownAsHtml
from ctr._base.units import bytes_in
from ctr.api.tree import Tree
from ctr.model.bounds import as_number
from ctr.model.replay.holders import Holder
from ctr.model.replay.machine import Replay
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.lists import DiskLists
from ctr.model.scheme.stored import SOLUTION_FIELDS, STORAGE_FIELDS, Scheme
from ctr.model.tree import CallTree

Status = Literal["optimal", "feasible", "infeasible", "unknown"]


@dataclass(frozen=True)
class Shortfall:
    """Why no scheme fits."""

    cause: Literal["tree", "fixed", "ties", "model", "disk"]
    """The sizes themselves, or what keeps a scheme from fitting: `fixed`, ties, a changed model or the disk's bound."""
    holders: list[Holder]
    """What fills the memory at the peak of the leanest scheme, in ticks."""


@dataclass(frozen=True)
class Solution(ShownAsHtml):
    """A scheme with its replayed peak and cost, and what was proven about it."""

    status: Status
    """`optimal`: proven within the gap. `feasible`: fits. `infeasible`: proven that nothing fits. Else `unknown`."""
    solver: str
    """The one that found the scheme or, without a scheme, the last that ran."""
    bound: float
    peak: float | None
    cost: float | None
    extra_cost: float | None
    lower_bound: float | None
    """No scheme within the bound costs less."""
    gap: float | None
    """(cost - lower_bound) / extra_cost."""
    least_memory: float | None
    joint: list[str]
    results: list[str]
    stretches: list[list[str]] = field(default_factory=list, kw_only=True)
    """The first and the last call of each."""
    parts: list[dict[str, Any]] = field(default_factory=list, kw_only=True, repr=False)
    """For a tree with `repeat`, the whole scheme. `joint` and `results` then name what is so in some copy."""
    disk: DiskLists = field(default_factory=dict, kw_only=True, repr=False)
    """Unless there are `parts`: which `joint` calls, `stretches` and segments of `tape` lie on the disk."""
    disk_peak: float | None = field(default=None, kw_only=True, repr=False)
    copy_cost: float | None = field(default=None, kw_only=True, repr=False)
    disk_cost: float | None = field(default=None, kw_only=True, repr=False)
    """The parts of the extra cost that are paid for copies in memory and for the disk. The rest is for recomputing."""
    seconds: float
    build_seconds: float
    """The part of `seconds` spent on building an integer program."""
    stopped: Stop | None
    """Why the search ended early, if it did. "size" means that the problem is too large for a proof."""
    tree: Tree = field(repr=False, compare=False)
    shortfall: Shortfall | None = field(default=None, repr=False, compare=False)
    choice: Choice | None = field(default=None, repr=False, compare=False, kw_only=True)
    """The scheme by call number, which spares the summary reading it again."""

    @property
    def fits(self) -> bool:
        return self.status in ("optimal", "feasible")

    @property
    def disk_bound(self) -> float | None:
        return None if self.tree.disk_bound is None else self.tree.as_memory(self.tree.disk_bound)

    @property
    def gradient_cost(self) -> float | None:
        """What a gradient is predicted to take, if the tree gives an `adjoint_cost`."""
        return gradient_cost(self.tree, self.cost)

    @cached_property
    def scheme(self) -> Scheme | None:
        if not self.fits:
            return None
        tree, bounds = self.tree, {}
        if unit := bytes_in(tree.units.get("memory")):
            disk = None if tree.disk_bound is None else tree.disk_bound * unit // 10**tree.memory_places
            bounds = {"bound_bytes": int(self.bound * unit), "disk_bound_bytes": disk}
        return Scheme.unchecked(self.joint, self.results, self.stretches, self.parts, self.disk, **bounds)

    def to_dict(self) -> dict[str, Any]:
        """What `solve --json` prints."""
        return {name: getattr(self, name) for name in SOLUTION_FIELDS if applies(self.tree, name)}


def applies(tree: Tree, name: str) -> bool:
    """Say whether a field of an answer means anything for this tree."""
    if name in STORAGE_FIELDS:
        return not tree.storage.is_plain
    return {
        "stretches": tree.has_states and not tree.has_loops,
        "parts": tree.has_loops,
        "disk": tree.storage.has_disk and not tree.has_loops,
        "disk_bound": tree.disk_bound is not None,
        "gradient_cost": tree.adjoint_cost is not None,
    }.get(name, True)


def gradient_cost(tree: CallTree, cost: float | None) -> float | None:
    if cost is None or tree.adjoint_cost is None:
        return None
    return as_number(Fraction(read_number(cost)) + Fraction(tree.adjoint_cost))


def figures(tree: Tree, replay: Replay) -> dict[str, Any]:
    """Give those of a replay that mean anything for this tree."""
    every = asdict(replay) | {"gradient_cost": gradient_cost(tree, replay.cost)}
    return {name: value for name, value in every.items() if applies(tree, name)}
