"""Run a scheme for real, and note what later steps are to be held against."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import nn

from ctr.torch import compat
from ctr.torch.measure.allocator import Meter
from ctr.torch.measure.rehearsal import Rehearsal, Step
from ctr.torch.measure.survey import Gradients, Survey
from ctr.torch.runtime.calls import Call
from ctr.torch.runtime.forecast import BackwardForecast, Need
from ctr.torch.runtime.frames import Replay, ReplayError
from ctr.torch.runtime.guard import Guard
from ctr.torch.runtime.inventory import Inventory
from ctr.torch.runtime.ledger import Ledger
from ctr.torch.runtime.routing import Router
from ctr.torch.runtime.schedule import AFTER, ALLOCATED, BEFORE, GIVEN, SAVED, USAGE_FIGURES, Baseline, Limits, Schedule
from ctr.torch.runtime.tape import Tape


@dataclass(frozen=True)
class Confirmation:
    baseline: Baseline
    slowdown: float
    """The step's time over what it took without dropping and replaying."""

    @property
    def peak(self) -> int:
        return self.baseline.peak


@dataclass(frozen=True)
class Refutation:
    reason: str
    """What went wrong, such as "recomputing it changes the loss"."""
    culprit: str | None = None
    """The call whose replay failed."""


class _Recorder(Guard):
    """Takes down what a guard would look at, and never steps in."""

    is_alert = False

    def __init__(self, ledger: Ledger, meter: Meter) -> None:
        super().__init__(Limits(0), ledger)
        self.meter = meter
        self.usage: dict[str, list[int]] = {}
        self.trainable = self.most_returned = 0
        self.retains_graph = False
        self.moments: list[tuple[str, int, int]] = []
        """What began, at which pause, and what the ledger had then."""

    def _moment(self, kind: str) -> None:
        with self.meter.pause():
            self.moments.append((kind, self.meter.pauses - 1, self.ledger.live))

    def _raise_usage(self, call: Call, figures: dict[int, int]) -> None:
        usage = self.usage.setdefault(call.id, [0] * USAGE_FIGURES)
        for place, figure in figures.items():
            usage[place] = max(usage[place], figure)

    def begin_round(self, baseline: Baseline | None, inventory: Inventory) -> None:
        self.inventory, self.returned, self.trainable = inventory, 0, max(self.trainable, inventory.trainable)

    def note_entry(self, call: Call, given: int) -> None:
        self._raise_usage(call, {GIVEN: given, BEFORE: self.ledger.live})
        if call.caller is None:
            self._moment("model")

    def note_exit(self, tape: Tape, call: Call) -> None:
        self._raise_usage(call, {SAVED: call.saved, ALLOCATED: call.allocated, AFTER: self.ledger.live})

    def note_return(self, tape: Tape, returned: int) -> None:
        self.returned += returned
        self.most_returned = max(self.most_returned, self.returned)
        self._moment("outside")

    def watches(self, tape: Tape) -> bool:
        super().watches(tape)
        return compat.backward_pass() >= 0

    def begin_pass(self) -> None:
        self.retains_graph |= compat.retains_graph()
        self._moment("backward")
        compat.after_backward(lambda: self._moment("after"))

    def forecast(self, tape: Tape) -> tuple[BackwardForecast, int]:
        with self.meter.pause():
            return super().forecast(tape)

    def free(self, need: Need, in_use: Tape | None, position: int) -> int:
        return 0

    def as_baseline(self, resident: int) -> Baseline:
        heap = self.meter.heap
        live = resident + heap.live()
        starts = [heap.pause_ticks[pause] for _, pause, _ in self.moments]
        spans = list(zip(self.moments, starts, [*starts[1:], heap.ticks], strict=True))
        unseen = max((live[start] - seen for (kind, _, seen), start, _ in spans if kind == "model"), default=0)
        outside = [live[start:stop].max() - seen for (kind, _, seen), start, stop in spans if kind == "outside"]
        backward = [live[start:stop].max() for (kind, _, _), start, stop in spans if kind == "backward"]
        return Baseline(
            usage={call: tuple(usage) for call, usage in self.usage.items()},
            peak=int(live.max()),
            trainable=self.trainable,
            retains_graph=self.retains_graph,
            unseen=int(unseen),
            outside=int(max([unseen, *outside]) - unseen),
            returned=self.most_returned,
            missed=int(max(backward) - unseen - self.needed) if backward else 0,
        )


class _TimedTape(Tape):
    def __init__(self, router: "_Confirmer") -> None:
        super().__init__(router.ledger, router.guard)
        self.clock, self.extra = router.meter.clock, router.extra

    @contextmanager
    def _timed(self) -> Iterator[None]:
        began = self.clock.stamp()
        yield
        self.extra.append((began, self.clock.stamp()))

    def drop(self, call: Call, only_for_gain: bool = False) -> bool:
        with self._timed():
            return super().drop(call, only_for_gain)

    def replay(self, replay: Replay) -> None:
        with self._timed():
            super().replay(replay)


class _Confirmer(Router):
    def __init__(self, model: nn.Module, schedule: Schedule, meter: Meter) -> None:
        super().__init__(model, schedule, Limits(0))
        self.meter, self._steady = meter, None
        self.ledger = Ledger(meter.device)
        self.guard = self.recorder = _Recorder(self.ledger, meter)
        self.extra: list[tuple[int, int]] = []
        """The stamps around each drop and each replay."""

    def new_tape(self) -> Tape:
        return _TimedTape(self)


def _schedule(survey: Survey, joint: Collection[str]) -> Schedule:
    return replace(survey.schedule, joint=tuple(joint), joint_accumulating=tuple(joint))


def confirm(
    rehearsal: Rehearsal, step: Step, survey: Survey, joint: Collection[str], accumulating: bool, compare: bool
) -> Confirmation | Refutation:
    """Measure the peak of a step under the scheme, and `compare` its results with the reference."""
    rehearsal.reset(f"confirming a scheme with {len(joint)} recomputed calls")
    meter = Meter(rehearsal.device)
    router = _Confirmer(rehearsal.model, _schedule(survey, joint), meter)
    try:
        with meter.recording():
            rehearsal.allocate_leftovers(with_gradients=accumulating or survey.gradients is Gradients.KEPT)
            outcome = rehearsal.run(step, router, meter)
    except (RuntimeError, MemoryError) as error:
        # On CPU, PyTorch reports a failed allocation as a plain RuntimeError.
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            raise torch.OutOfMemoryError(str(error)) from None
        if isinstance(error, ReplayError):
            return Refutation(error.reason, error.call)
        raise
    if compare and (changed := survey.repeat.difference(outcome, survey.reference, survey.epsilon)):
        return Refutation(f"recomputing it changes {changed}")
    at = meter.clock.seconds()
    extra = sum(at[ended] - at[began] for began, ended in router.extra)
    return Confirmation(router.recorder.as_baseline(survey.footprint.resident), float(at[-1] / (at[-1] - extra)))


def time_scheme(rehearsal: Rehearsal, step: Step, survey: Survey, joint: Collection[str]) -> float:
    """The seconds of one step under the scheme, without the profiler."""
    rehearsal.reset("timing a scheme")
    meter = Meter(rehearsal.device)
    rehearsal.allocate_leftovers(with_gradients=survey.gradients is Gradients.KEPT)
    rehearsal.run(step, Router(rehearsal.model, _schedule(survey, joint)), meter)
    return meter.seconds
