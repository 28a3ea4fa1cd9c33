"""A confirmed plan: applying it, printing it and storing it."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from numbers import Integral
from os import PathLike
from pathlib import Path

from torch import nn

from ctr._base.atomic import check_output, replacing
from ctr._base.errors import InputError, located, quoted, unknown
from ctr._base.records import read_record
from ctr._base.text import printable
from ctr._base.units import format_bytes
from ctr.api.budgets import TradeOff
from ctr.torch.breakdown import Breakdown
from ctr.torch.executors import EXECUTORS, LOG, NATIVE, remove_plans
from ctr.torch.footprint import Footprint
from ctr.torch.printing import MOST_LINES, abridged, long_prefix, merged, plain_pytorch
from ctr.torch.runtime.first_step import FirstStep, Reading
from ctr.torch.runtime.identity import Identity, unwrapped
from ctr.torch.runtime.schedule import Limits, StepSchedule, path_of
from ctr.torch.storage import FORMAT, read_plan

_MOST_ROWS = 100
_MOST_STRETCHES = 4
_NOTABLE_LOG = 0.05
_NOT_CONFIRMED = "not confirmed, since it was made on fake tensors; the first real step is checked against it"
_MEASURES = {"flop": "FLOPs", "us": "time"}
_SUPERLATIVES = {"flop": "fewest FLOPs", "us": "least time"}


class BudgetError(InputError):
    """No scheme fits. `least` is the budget that would do, and `floor` how much of it no checkpointing can save.

    `memory` is what fills it.
    """

    def __init__(self, message: str, least: int = 0, floor: int = 0, memory: Breakdown | None = None) -> None:
        super().__init__(message)
        self.least, self.floor, self.memory = least, floor, memory


@dataclass(frozen=True)
class Proof:
    """No scheme of whole calls and stretches whose predicted peak is within `bound` costs less by more than `gap`."""

    bound: int
    unit: str
    gap: float
    """As a share of the recomputation."""

    def __str__(self) -> str:
        return self.among("whole calls and stretches")

    def among(self, choices: str) -> str:
        margin = f"within {self.gap:.2%} of the" if self.gap >= 5e-5 else "the"
        least = f"{margin} {_SUPERLATIVES.get(self.unit, 'least cost')}"
        return f"{least} among {choices} that are predicted to fit {format_bytes(self.bound)}"


@dataclass(frozen=True)
class Gain:
    """The share of the recomputation of those calls and stretches that single operators are predicted to save."""

    unit: str
    share: float

    def __str__(self) -> str:
        return (
            f"save {self.share:.0%} of the recomputed {_MEASURES.get(self.unit, 'work')} of whole calls and stretches"
        )


@dataclass(frozen=True, repr=False)
class Plan:
    """Which calls to recompute, and what a real step under that choice measured. Sizes are in bytes."""

    budget: int
    plain_peak: int
    predicted_peak: int
    measured_peak: int
    predicted_slowdown: float
    measured_slowdown: float
    """The time of a step under the plan, over that of the plain step."""
    costs: str
    device: str
    footprint: Footprint
    schedule: StepSchedule
    model: Identity
    unsafe: dict[str, str] = field(default_factory=dict)
    """The calls that must stay split, and why."""
    notes: tuple[str, ...] = ()
    memory: Breakdown | None = None
    """What fills the measured peak. A plan from a file of an earlier format lacks it."""
    alone: dict[str, str] = field(default_factory=dict)
    """The calls that must be in no stretch, and why."""
    in_stretches: tuple[str, ...] = ()
    """The calls that the stretches are made of."""
    proof: Proof | None = None
    """None where nothing is recomputed, or nothing is proven, as of a step with several backward passes."""
    operator_gain: Gain | None = None
    log_bytes: int = 0
    """About what the log of a step takes on the host, as Python objects. The budget is for tensors alone."""
    executor: str = LOG
    """The name of what carries it out."""
    confirmed: bool = True
    """If not, it was made on fake tensors, and its measured figures are those of a run on them."""
    advice: tuple[str, ...] = ()
    """The changes to the step that would be cheaper than this plan."""
    ranks: int = 1
    """Over how many processes planning on fake tensors has sharded the model."""

    def __post_init__(self) -> None:
        if self.executor not in EXECUTORS:
            raise unknown("executor", self.executor, EXECUTORS)
        schedule = self.schedule
        for scheme in schedule.schemes:
            for call in (*scheme.joint, *scheme.selections, *chain(*scheme.stretches)):
                if path_of(call) not in schedule.calls:
                    raise InputError(f"the joint call {call!r} is of no module in the schedule")
        later = schedule.once_compiled.joint if schedule.once_compiled else ()
        if missing := {*schedule.without_cache, *later} - self.model.modules.keys():
            raise InputError(f"the schedule's module {min(missing)!r} is not one of the model's")
        for path, count in schedule.calls.items():
            if path not in self.model.modules or count < 1:
                raise InputError(f"the schedule's module {path!r} is not one that the model calls")

    @property
    def joint(self) -> tuple[str, ...]:
        """The calls that are recomputed: alone, in part, or in a stretch."""
        return tuple(dict.fromkeys((*self.schedule.fresh.joint, *self.in_stretches)))

    @property
    def stretches(self) -> tuple[tuple[str, str], ...]:
        """The first and the last of the consecutive calls that are recomputed as one."""
        return self.schedule.fresh.stretches

    @property
    def code(self) -> str:
        """The lines of plain PyTorch that apply a native plan to `model`, for a job that does without `ctr`."""
        if self.executor != NATIVE:
            raise InputError("only a native plan can be written in plain PyTorch; plan with native=True")
        schedule = self.schedule
        kept = {path: selection.kept for path, selection in schedule.fresh.selections.items()}
        return plain_pytorch(self.joint, kept, schedule.without_cache, schedule.compiled, schedule.has_own_train)

    @property
    def first_step_peak(self) -> int | None:
        """Of a plan that is not confirmed, what its first real step has needed until the end of its backward pass."""
        return vars(self).get("_reading", Reading()).peak

    def priced_by(self, pricing: Callable[[int], TradeOff]) -> "Plan":
        """It is no field, since it holds all of planning's measurements, which are neither stored nor compared."""
        vars(self)["_pricing"] = pricing
        return self

    def with_notes(self, *notes: str) -> "Plan":
        noted = replace(self, notes=(*self.notes, *notes))
        return noted.priced_by(vars(self)["_pricing"]) if "_pricing" in vars(self) else noted

    def trade_off(self, rows: int = 8) -> TradeOff:
        """What about this many budgets would cost, from the least to the plain step's peak. It runs no step."""
        if not isinstance(rows, Integral) or not 2 <= rows <= _MOST_ROWS:
            raise InputError(f"rows: {quoted(rows)} is not a whole number from 2 to {_MOST_ROWS}")
        if "_pricing" not in vars(self):
            raise InputError("a plan's file lacks the measurements for this; ask the plan that ctr.torch.plan returns")
        return vars(self)["_pricing"](rows)

    def apply(self, model: nn.Module) -> None:
        """Make the model follow this plan, in place of any other. It must be built like the one that was planned."""
        outermost, model = model, unwrapped(model)
        self.model.check(model)
        footprint = self.footprint
        barred = (frozenset(map(path_of, calls)) for calls in (self.unsafe, self.alone))
        limits = Limits(self.budget, footprint.optimizer_state, footprint.buckets > 0, *barred)
        self.remove(model)
        EXECUTORS[self.executor].apply(model, self.schedule, limits)
        if not self.confirmed:
            reading = vars(self).setdefault("_reading", Reading())
            check = FirstStep(model, self.budget, self.measured_peak, footprint.optimizer_state, reading, self.device)
            first = dict(model.named_modules(prefix="model"))[next(iter(self.schedule.calls), "model")]
            check.attach(first, outermost)

    @staticmethod
    def remove(model: nn.Module) -> None:
        """Leave the model as it was before any plan was applied."""
        remove_plans(model)

    def save(self, path: str | PathLike[str]) -> None:
        check_output(path, ".json")
        with replacing(path) as temporary:
            temporary.write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=1) + "\n", encoding="utf-8")

    @staticmethod
    def load(path: str | PathLike[str]) -> "Plan":
        with located(path):
            return read_record(read_plan(Path(path)), Plan)

    def __repr__(self) -> str:
        scheme, is_native = self.schedule.fresh, self.executor == NATIVE
        prefix = long_prefix([*self.joint, *self.unsafe, *self.alone])

        def named(calls: Iterable[str]) -> list[str]:
            lines = abridged(calls)
            return merged(line.removeprefix(prefix) for line in lines) if prefix else lines

        stretches = [" to ".join(call.removeprefix(prefix) for call in ends) for ends in self.stretches]
        if len(stretches) > _MOST_STRETCHES:
            stretches = [f"{len(stretches)} of them, over these calls:", *named(self.in_stretches)]
        peaks = map(format_bytes, (self.predicted_peak, self.measured_peak, self.plain_peak))
        is_log_large = self.log_bytes > _NOTABLE_LOG * self.budget
        sections = {
            "peak": ["{} predicted, {} measured ({} without the plan)".format(*peaks)],
            "slowdown": [
                f"{self.predicted_slowdown:.2f}x predicted ({self.costs} costs), {self.measured_slowdown:.2f}x measured"
            ],
            "counted": [f"{self.footprint}, and saved activations"],
            "log": [f"about {format_bytes(self.log_bytes)} of Python objects on the host, beside the budget"]
            * is_log_large,
            "within": [prefix.removesuffix(".")] * bool(prefix),
            "recomputed": named(call for call in scheme.joint if call not in scheme.selections)
            or ["nothing"] * (not self.joint),
            "in part": named(scheme.selections),
            "stretches": stretches,
            "proven": [self.proof.among("whole modules") if is_native else str(self.proof)] if self.proof else [],
            "operators": [f"{self.operator_gain}; not proven to be the most"] * (self.operator_gain is not None),
            "kept split": _with_reasons(self.unsafe, named),
            "no stretch": _with_reasons(self.alone, named),
            "note": list(self.notes),
            "cheaper": list(self.advice),
        }
        if not self.confirmed:
            sections["peak"] = [
                f"{format_bytes(self.measured_peak)} predicted ({format_bytes(self.plain_peak)} without the plan)"
            ]
            sections["slowdown"] = [f"{self.predicted_slowdown:.2f}x predicted ({self.costs} costs)"]
            if (first := self.first_step_peak) is not None:
                sections["peak"].append(f"{format_bytes(first)} measured in the first real step")
            sections["note"] = [_NOT_CONFIRMED, *self.notes]
        title = f"{'Native plan' if is_native else 'Plan'} for {self.model.modules['model']} on {self.device}"
        lines = [
            f"{title}{', compiled' * self.schedule.compiled}, within {format_bytes(self.budget)}"
            + f" on each of {self.ranks} ranks" * (self.ranks > 1)
        ]
        for heading, entries in sections.items():
            more = [f"and {len(entries) - MOST_LINES} more"] * (len(entries) > MOST_LINES)
            lines += [f"  {'' if i else heading:12}{line}" for i, line in enumerate(entries[:MOST_LINES] + more)]
        if is_native and self.joint:
            lines += ["", "In plain PyTorch:", "", *(f"    {line}".rstrip() for line in self.code.split("\n"))]
        return "\n".join(map(printable, lines))


def _with_reasons(calls: dict[str, str], named: Callable[[Iterable[str]], list[str]]) -> list[str]:
    groups = defaultdict(list)
    for call, reason in calls.items():
        groups[reason].append(call)
    return [f"{line}: {reason}" for reason, group in groups.items() for line in named(group)]
