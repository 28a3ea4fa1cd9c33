"""Run a scheme for real."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import torch

from ctr.torch.allocator import Meter
from ctr.torch.rehearsal import Rehearsal, Step
from ctr.torch.routing import Router, Schedule, path_of
from ctr.torch.survey import Gradients, Survey
from ctr.torch.verification import Verifier

_NONDETERMINISM = 0.02
"""How far a replay may stray where the step does not repeat itself exactly: a few roundings in bfloat16."""


@dataclass(frozen=True)
class Trial:
    peak: int
    seconds: float
    slowdown: float
    """The step's time over what it took without its checkpoints."""
    difference: str | None
    """What went wrong, such as "changes the loss"."""
    culprits: frozenset[str]
    """The calls whose replay failed, or saved other values than their first run."""


def schedule_for(survey: Survey, joint: Collection[str], accumulating: Collection[str] | None) -> Schedule:
    """The schedule that intercepts no more modules than the schemes need."""
    needed = {*survey.outermost, *survey.schedule.without_cache, *map(path_of, (*joint, *(accumulating or ())))}
    return replace(
        survey.schedule,
        calls={path: count for path, count in survey.schedule.calls.items() if path in needed},
        joint=tuple(joint),
        joint_accumulating=None if accumulating is None else tuple(accumulating),
    )


def try_scheme(
    rehearsal: Rehearsal, step: Step, survey: Survey, joint: Collection[str], accumulating: bool, compare: bool
) -> Trial:
    """Measure the peak of a step under the scheme, check its replays, and `compare` its results with the reference."""
    schedule, meter = schedule_for(survey, joint, joint), Meter(rehearsal.device)
    verifier = Verifier(schedule, meter, _NONDETERMINISM if survey.reference.noise(survey.repeat) else 1e-6)
    rehearsal.reset()
    try:
        with meter.recording():
            if accumulating or survey.gradients is Gradients.KEPT:
                rehearsal.allocate_gradients()
            outcome = rehearsal.run(step, verifier, schedule.calls, meter)
    except Exception as error:  # a replay runs the user's code, which may fail in any way
        # On CPU, PyTorch reports a failed allocation as a plain RuntimeError.
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            raise torch.OutOfMemoryError(str(error)) from None
        if not joint:
            raise
        return Trial(0, 0.0, 0.0, f"raises {type(error).__name__}", frozenset(verifier.differing))
    changed = survey.repeat.difference(outcome, survey.reference) if compare else None
    return Trial(
        peak=survey.footprint.resident + int(meter.heap.live().max()),
        seconds=meter.seconds,
        slowdown=meter.seconds / (meter.seconds - verifier.extra_seconds),
        difference="gives other values" if verifier.differing else changed and f"changes {changed}",
        culprits=frozenset(verifier.differing),
    )


def time_scheme(rehearsal: Rehearsal, step: Step, survey: Survey, joint: Collection[str]) -> float:
    """The seconds of one step under the scheme, with neither the profiler nor the checks of replays."""
    schedule, meter = schedule_for(survey, joint, joint), Meter(rehearsal.device)
    rehearsal.reset()
    if survey.gradients is Gradients.KEPT:
        rehearsal.allocate_gradients()
    rehearsal.run(step, Router(schedule), schedule.calls, meter)
    return meter.seconds
