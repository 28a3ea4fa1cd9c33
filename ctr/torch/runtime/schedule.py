"""What a model needs to know to follow a plan.

A module's path is the expression that reaches it, such as `model.layers.3`. Its first call in a round has that
path as its id, and later ones `path#2`, `path#3`, ... A round is a forward pass and the backward pass after it.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

_LOSS_SHARE = 3
"""A loss such as the cross-entropy holds about three tensors like the model's output."""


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


def site_of(call_id: str) -> str:
    """The same for a module's calls and for its counterparts in other layers."""
    return re.sub(r"\.\d+(?=\.|$)", ".*", path_of(call_id))


def parents_of(paths: Iterable[str]) -> set[str]:
    """All modules that these lie in."""
    return {path.rsplit(".", depth)[0] for path in set(paths) for depth in range(1, path.count(".") + 1)}


def block_of(path: str) -> str | None:
    """The outermost member of a list of modules that this module is, or lies in."""
    return match[0] if (match := re.match(r".*?\.\d+(?=\.|$)", path)) else None


@dataclass(frozen=True)
class Baseline:
    """What the step that confirmed a scheme used, in bytes. A step that uses no more is known to fit."""

    usage: dict[str, Usage] = field(default_factory=dict)
    """A call that is not among them counts as larger than planned."""
    peak: int = 0
    trainable: int = 0
    retains_graph: bool = False
    unseen: int = 0
    """In use as the model is called, and not shown to the ledger: the optimizer's state, DDP's buckets, other data."""
    data: int = 0
    """Further tensors, which are unseen as far as the model is not given them."""
    outside: int = 0
    """The most that the step's own code, such as its loss, needed after a call of the model."""
    returned: int = 0
    """What the model had returned by then."""
    afterwards: int = 0
    """The most that was in use beside the weights after the last backward pass, as in the optimizer's step."""
    read_outside: int = 0
    """The unseen tensors that the step's own code read before its backward pass, such as a loss's targets."""
    made_outside: int = 0
    """The most that it held of its own results by then."""
    idle_state: dict[str, int] = field(default_factory=dict)
    """For each trained parameter that this step left out, the state that its optimizer has yet to make."""

    @staticmethod
    def unknown(parameters: int, optimizer_state: int, data: int) -> "Baseline":
        """It knows no call, so that every step counts as a larger one."""
        return Baseline(
            trainable=parameters,
            unseen=optimizer_state,
            data=data,
            outside=_LOSS_SHARE,
            returned=1,
            read_outside=data,
            made_outside=_LOSS_SHARE,
        )

    @cached_property
    def saved_within(self) -> Counter[str]:
        """By all calls of each module, with their callees."""
        saved = Counter[str]()
        for call, usage in self.usage.items():
            saved.update(dict.fromkeys([path := path_of(call), *parents_of([path])], usage.saved))
        return saved

    @cached_property
    def lasting(self) -> int:
        """In use throughout."""
        return self.unseen + min((usage.before for usage in self.usage.values()), default=0)

    @cached_property
    def missed_backward(self) -> int:
        """The most of any call, or 0."""
        return max([0, *(usage.missed_backward for usage in self.usage.values())])


@dataclass(frozen=True)
class Selection:
    """The operators of a joint call that is recomputed in pieces. All others are run again once, when first needed."""

    kept: tuple[str, ...] = ()
    """Their results stay."""
    lazy: tuple[str, ...] = ()
    """They are run for each piece that needs them, so that their results do not wait in memory."""


@dataclass(frozen=True)
class ModuleScheme:
    """What is recomputed."""

    joint: tuple[str, ...] = ()
    stretches: tuple[tuple[str, str], ...] = ()
    """The first and the last call of each."""
    selections: dict[str, Selection] = field(default_factory=dict, hash=False)

    def __bool__(self) -> bool:
        return bool(self.joint or self.stretches)


@dataclass(frozen=True)
class OnceCompiled:
    """What a native plan that was made for the eager step does if the model is compiled afterwards."""

    joint: tuple[str, ...] = ()
    """The modules that compiled code recomputes. None lies inside another."""
    fits_in_blocks: bool = False
    fits_as_a_whole: bool = False
    """Whether that leaves the compiler the room that it needs, for each block by itself and for one graph of all."""


@dataclass(frozen=True)
class StepSchedule:
    calls: dict[str, int] = field(default_factory=dict)
    """How often a round calls each module."""
    fresh: ModuleScheme = ModuleScheme()
    accumulating: ModuleScheme | None = None
    """For a round that begins with gradients allocated. If none was found to fit then, it follows the fresh one."""
    baseline: Baseline = Baseline()
    baseline_accumulating: Baseline | None = None
    """None if such a round is held against the other baseline."""
    without_cache: tuple[str, ...] = ()
    """The modules whose key-value cache nothing reads."""
    planned_in_eval: tuple[str, ...] = ()
    continued: tuple[str, ...] = ()
    """The calls in the step's own loop, but for the last. The log runs on from each of them to the next."""
    folded: tuple[str, ...] = ()
    """The small modules of loops, each of whose calls becomes one operation of the log."""
    compiled: bool = False
    """Whether a native plan was confirmed on the compiled step."""
    once_compiled: OnceCompiled | None = None
    has_own_train: bool = False
    """Whether a module of a native plan's model overrides `train`, in which it may replace any `forward`."""

    @property
    def schemes(self) -> tuple[ModuleScheme, ModuleScheme]:
        """For a round that begins without gradients, and for one that begins with them."""
        return self.fresh, self.fresh if self.accumulating is None else self.accumulating

    def following(self, fresh: ModuleScheme, accumulating: ModuleScheme | None) -> "StepSchedule":
        return replace(self, fresh=fresh, accumulating=accumulating)


class Schedule:
    """A `StepSchedule` as older pickles have it, until `routing` converts it."""


@dataclass(frozen=True)
class Limits:
    """What a step must keep to."""

    budget: int
    optimizer_state: int = 0
    counts_buckets: bool = False
    kept_split: frozenset[str] = frozenset()
    """The paths of the modules that must not be recomputed."""
    kept_alone: frozenset[str] = frozenset()
    """Those of the modules whose calls must be in no stretch."""
