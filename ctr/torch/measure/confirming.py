"""Run a scheme for real, and note what later steps are to be held against."""

import re
from dataclasses import dataclass, replace
from functools import partial
from textwrap import shorten
from typing import Any

import torch
from torch import nn

from ctr.torch.breakdown import Breakdown
from ctr.torch.measure.allocator import Meter, is_shortage
from ctr.torch.measure.attribution import break_down
from ctr.torch.measure.native_recording import CompiledRecorder, NativeRecorder
from ctr.torch.measure.outcome import Outcome
from ctr.torch.measure.recording import Doing, MeteredPhase, Recorder
from ctr.torch.measure.rehearsal import Rehearsal, Step
from ctr.torch.measure.survey import Gradients, Survey, plain_outcome
from ctr.torch.runtime import native
from ctr.torch.runtime.intercept.router import Router
from ctr.torch.runtime.ledger import Ledger
from ctr.torch.runtime.replay.frames import ReplayError
from ctr.torch.runtime.schedule import Baseline, Limits, ModuleScheme, StepSchedule

_MOST_RETRIALS = 3
_COMPILED_TIMINGS = 3


@dataclass(frozen=True)
class Confirmation:
    baseline: Baseline
    memory: Breakdown
    seconds: float = 0.0
    """Of a compiled step."""

    @property
    def peak(self) -> int:
        return self.baseline.peak


@dataclass(frozen=True)
class Refutation:
    reason: str
    """What went wrong, such as "recomputing it changes the loss"."""
    culprit: str | None = None
    """The call or stretch whose replay failed."""


class ShortageError(torch.OutOfMemoryError):
    """`memory` is what the step had when the device gave it no more."""

    def __init__(self, message: str, memory: Breakdown) -> None:
        super().__init__(message)
        self.memory = replace(memory, moment=f"{memory.moment}, before the device runs out")


class _Confirmer(Router):
    def __init__(self, model: nn.Module, schedule: StepSchedule, meter: Meter) -> None:
        super().__init__(model, schedule, Limits(0))
        self.meter = meter
        self.ledger = Ledger(meter.device)
        self.guard = self.recorder = Recorder(self.ledger, meter)
        self.phases = self.recorder.phases

    def resume(self, state: dict[str, Any]) -> None:
        """A copy of the model that the step makes has no budget to keep."""


def confirm(
    rehearsal: Rehearsal, step: Step, survey: Survey, scheme: ModuleScheme, accumulating: bool, compare: bool
) -> Confirmation | Refutation:
    """Measure the peak of a step under the scheme, and `compare` its results with the reference.

    A difference of a few roundings may be noise that the reference's runs happened not to show, so both are run again.
    """
    reference, retrials = survey.reference, 0
    while not isinstance(result := _run(rehearsal, step, survey, scheme, accumulating), Refutation):
        confirmation, outcome = result
        changed = compare and reference.difference(outcome)
        if changed and retrials < _MOST_RETRIALS and not reference.difference(outcome, is_lenient=True):
            retrials += 1
            reference.runs.append(plain_outcome(rehearsal, step, survey.schedule))
            if reference.difference(outcome):
                continue
        elif changed:
            return Refutation(f"recomputing it changes {changed}")
        return _run_compiled(rehearsal, step, survey, scheme, accumulating) if survey.is_compiled else confirmation
    return result


def _run_compiled(
    rehearsal: Rehearsal, step: Step, survey: Survey, scheme: ModuleScheme, accumulating: bool
) -> Confirmation:
    """Only its peak counts, since a compiler rounds, and draws random numbers, in its own way."""
    torch.compiler.reset()  # The compiler keeps only a few versions of a function, and then gives up.
    rehearsal.reset("compiling the step")
    native.apply(rehearsal.model, schedule := survey.schedule.following(scheme, scheme))
    rehearsal.run_unwatched(step, rehearsal.meter(), compiled=True)
    applied = rehearsal.applied()
    rehearsal.reset("measuring the compiled step")
    applied()
    router = CompiledRecorder(rehearsal.model, schedule, rehearsal.meter())
    _record(rehearsal, step, survey, router, accumulating)
    phases = router.phases + [MeteredPhase(Doing.OTHER, "", each.begin, 0, 0) for each in rehearsal.backward_passes]
    memory, times = break_down(rehearsal, router.meter.heap, phases, survey.footprint), []
    for _ in range(_COMPILED_TIMINGS):
        rehearsal.reset("timing the compiled step")
        applied()
        rehearsal.run_unwatched(step, meter := rehearsal.meter(), compiled=True)
        times.append(meter.seconds)
    return Confirmation(Baseline(peak=memory.peak), memory, min(times))


def _record(
    rehearsal: Rehearsal, step: Step, survey: Survey, router: _Confirmer | NativeRecorder, accumulating: bool
) -> Outcome:
    meter = router.meter
    try:
        with meter.recording():
            rehearsal.allocate_leftovers(with_gradients=accumulating or survey.gradients is Gradients.KEPT)
            for leaf in rehearsal.trained:
                with meter.pause() as addresses:
                    rehearsal.look_up_gradient(leaf, meter, addresses)
            return rehearsal.run(step, router, meter, compiled=isinstance(router, CompiledRecorder))
    except (RuntimeError, MemoryError) as error:
        if not is_shortage(error):
            raise
        meter.salvage()
        raise ShortageError(str(error), break_down(rehearsal, meter.heap, router.phases, survey.footprint)) from None


def _run(
    rehearsal: Rehearsal, step: Step, survey: Survey, scheme: ModuleScheme, accumulating: bool
) -> tuple[Confirmation, Outcome] | Refutation:
    rehearsal.reset(f"confirming a scheme with {len(scheme.joint) + len(scheme.stretches)} checkpoints")
    meter = rehearsal.meter()
    schedule = survey.schedule.following(scheme, scheme)
    kind = partial(NativeRecorder, doubtful=survey.doubtful) if survey.is_native else _Confirmer
    router = kind(rehearsal.model, schedule, meter)
    try:
        outcome = _record(rehearsal, step, survey, router, accumulating)
    except ReplayError as error:
        return Refutation(error.reason, error.call)
    except Exception as error:
        if is_shortage(error) or not (survey.is_native and scheme):
            raise
        return Refutation(f"its second run fails with {type(error).__name__}: {_first_sentence(error)}")
    memory = break_down(rehearsal, meter.heap, router.phases, survey.footprint)
    if isinstance(router, NativeRecorder):
        return Confirmation(Baseline(peak=memory.peak), memory), outcome
    baseline = replace(router.recorder.as_baseline(survey.footprint.resident), idle_state=rehearsal.idle_state())
    return Confirmation(baseline, memory), outcome


def _first_sentence(error: Exception) -> str:
    return shorten(re.split(r"\.\s|\n", str(error).removeprefix("torch.utils.checkpoint: "))[0], 120)


def time_scheme(rehearsal: Rehearsal, step: Step, survey: Survey, scheme: ModuleScheme) -> float:
    """The seconds of one step under the scheme, without the profiler."""
    rehearsal.reset("timing a scheme")
    meter = rehearsal.meter()
    rehearsal.allocate_leftovers(with_gradients=survey.gradients is Gradients.KEPT)
    if survey.is_native:
        native.apply(rehearsal.model, survey.schedule.following(scheme, scheme))
        rehearsal.run_unwatched(step, meter, compiled=survey.is_compiled)
    else:
        rehearsal.run(step, Router(rehearsal.model, survey.schedule.following(scheme, scheme)), meter)
    return meter.seconds
