"""What a model needs to know to follow a plan.

A module's path is the expression that reaches it, such as `model.layers.3`. Its first call in a round has that
path as its id, and later ones `path#2`, `path#3`, ... A round is a forward pass and the backward pass after it.
"""

from dataclasses import dataclass, field
from typing import NamedTuple


class Usage(NamedTuple):
    """One call's bytes."""

    given: int = 0
    before: int = 0
    """In the ledger as it begins."""
    saved: int = 0
    """By its own code, as is what it `allocated`."""
    allocated: int = 0
    after: int = 0
    missed_forward: int = 0
    """How far the true peak in its own code lay above the estimate; negative if below."""
    missed_backward: int = 0


def path_of(call_id: str) -> str:
    path, mark, number = call_id.rpartition("#")
    return path if mark and number.isdigit() else call_id


@dataclass(frozen=True)
class Baseline:
    """What the step that confirmed a scheme used, in bytes. A step that uses no more is known to fit."""

    usage: dict[str, Usage]
    peak: int
    trainable: int
    retains_graph: bool
    unseen: int
    """In use as the model is called, and not shown to the ledger: the optimizer's state, DDP's buckets, other data."""
    outside: int
    """The most that the step's own code, such as its loss, needed after a call of the model."""
    returned: int
    """What the model had returned by then."""
    afterwards: int
    """The most that was in use beside the weights after the last backward pass, as in the optimizer's step."""


@dataclass(frozen=True)
class Schedule:
    calls: dict[str, int] = field(default_factory=dict)
    """How often a round calls each module."""
    joint: tuple[str, ...] = ()
    joint_accumulating: tuple[str, ...] | None = ()
    """Used instead of `joint` in a round that begins with gradients allocated; None if none was found to fit then."""
    without_cache: tuple[str, ...] = ()
    planned_in_eval: tuple[str, ...] = ()
    baseline: Baseline | None = None
    baseline_accumulating: Baseline | None = None


@dataclass(frozen=True)
class Limits:
    """What a step must keep to."""

    budget: int
    optimizer_state: int = 0
    other: int = 0
    counts_buckets: bool = False
    kept_split: frozenset[str] = frozenset()
    """The paths of the modules that must not be recomputed."""
