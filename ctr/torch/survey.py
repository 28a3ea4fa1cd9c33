"""Measure a step in three runs, none of which keeps a tape on the device.

The first watches every operator. The second runs the model exactly as it came, and is the reference. The third
records the allocator. The last two are timed, and their difference is the step's own run-to-run noise.
"""

from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
import torch
from torch import Tensor

from ctr import InputError
from ctr.torch.accounting import Account, Lifetimes, freed_when_accumulating
from ctr.torch.allocator import Meter
from ctr.torch.footprint import Footprint, resident_footprint, with_allocations
from ctr.torch.inspection import Inspector
from ctr.torch.kv_cache import caches_by_default
from ctr.torch.outcome import Outcome
from ctr.torch.overhead import Sizes, sizes_of
from ctr.torch.rehearsal import Rehearsal, Step
from ctr.torch.routing import Schedule, modules_by_path, path_of
from ctr.torch.trace import Event, OwnCosts, Trace
from ctr.torch.tracing import Tracer

_CACHE_ROUNDING = 1e-4
"""Keys and values that pass through a cache have other strides, so kernels may round them differently."""


class Gradients(Enum):
    """What becomes of one step's gradients before the next."""

    CLEARED = auto()
    """The step sets them to None, at its start or at its end."""
    KEPT = auto()
    """They are still allocated during a forward pass: zeroed in place, cleared late, or accumulated by the step."""
    EITHER = auto()
    """That is up to the caller."""


@dataclass
class Round:
    """One forward and backward pass. Each list has an entry for each call, with the step itself first."""

    ids: list[str]
    names: list[str]
    parents: list[int]
    owners: list[int]
    """The call that each tape segment belongs to."""
    sizes: Sizes
    sizes_accumulating: Sizes | None
    """With the previous step's gradients still allocated, where that is up to the caller."""
    seconds: np.ndarray
    flops: np.ndarray
    saves: np.ndarray
    """How many tensors the call itself saves."""


@dataclass
class Survey:
    device: torch.device
    rounds: list[Round]
    unsafe: dict[str, str]
    schedule: Schedule
    """With every module that is called, and no joint call yet."""
    outermost: list[str]
    gradients: Gradients
    footprint: Footprint
    plain_peak: int
    plain_peak_accumulating: int
    reference: Outcome
    repeat: Outcome


def survey_step(rehearsal: Rehearsal, step: Step) -> Survey:
    if not callable(step):
        raise InputError(f"the step must be a function that runs forward and backward, not {type(step).__name__}")
    cached = [path for path, module in modules_by_path(rehearsal.model).items() if caches_by_default(module)]
    if cached:
        try:
            return _survey(rehearsal, step, Schedule(without_cache=tuple(cached)))
        except (_CacheIsUsedError, AttributeError, TypeError):  # the latter two are what reading a None raises
            pass
    return _survey(rehearsal, step, Schedule())


class _CacheIsUsedError(Exception):
    pass


def _trace(rehearsal: Rehearsal, step: Step, schedule: Schedule, meter: Meter) -> tuple[Tracer, Outcome]:
    tracer = Tracer(schedule, rehearsal.model, meter, rehearsal.tape, meter.read_clock)
    return tracer, rehearsal.run(step, tracer, modules_by_path(rehearsal.model), meter)


def _inspect(rehearsal: Rehearsal, step: Step, schedule: Schedule) -> tuple[Inspector, Tracer]:
    rehearsal.reset()
    meter = Meter(rehearsal.device)
    inspector = Inspector(rehearsal.model, rehearsal.snapshot, meter)
    tracer = Tracer(schedule, rehearsal.model, meter, rehearsal.tape, lambda: inspector.flops, inspector.watching)
    with inspector:
        rehearsal.run(step, tracer, modules_by_path(rehearsal.model), meter, inspector.note_backward_end)
    if inspector.communicates:
        raise InputError(
            "the step communicates with other processes, whose planning runs would not match this one's; "
            "plan with a step that does not, and then apply the plan"
        )
    if not tracer.outermost:
        raise InputError("the step never calls the model, or one of its modules, with gradients enabled")
    if not any(mark.event is Event.BACKWARD for mark in tracer.trace.marks):
        raise InputError("the step never calls backward(); it must run the forward and the backward pass")
    if tracer.passes_cache_on:
        raise _CacheIsUsedError
    return inspector, tracer


def _run_as_it_came(rehearsal: Rehearsal, step: Step) -> tuple[Trace, Outcome, Gradients]:
    """Run with one small gradient in place, to see what the step does about it."""
    rehearsal.reset()
    probe = min((leaf for leaf in rehearsal.trained if leaf.is_floating_point()), key=Tensor.numel, default=None)
    untouched = []
    with nullcontext() if probe is None else probe.register_hook(lambda _: untouched.append(_is_marked(probe))):
        if probe is not None:
            probe.grad = torch.full_like(probe, -0.0)  # adds as nothing, yet differs from what zero_() writes
        tracer, outcome = _trace(rehearsal, step, Schedule(), Meter(rehearsal.device))
    if not (tracer.began_with_gradients and rehearsal.left_gradients):
        return tracer.trace, outcome, Gradients.CLEARED
    up_to_caller = untouched[:1] == [True] and len(tracer.trace.rounds()) == 1
    return tracer.trace, outcome, Gradients.EITHER if up_to_caller else Gradients.KEPT


def _is_marked(probe: Tensor) -> bool:
    return probe.grad is not None and bool(probe.grad.signbit().all())


def _survey(rehearsal: Rehearsal, step: Step, schedule: Schedule) -> Survey:
    inspector, inspected = _inspect(rehearsal, step, schedule)
    schedule = replace(schedule, without_cache=tuple(sorted(inspected.uncached)))
    first_timing, reference, gradients = _run_as_it_came(rehearsal, step)

    rehearsal.reset()
    resident = resident_footprint(rehearsal, inspector.older)
    meter = Meter(rehearsal.device)
    with meter.recording():
        if gradients is Gradients.KEPT:
            rehearsal.allocate_gradients()
        tracer, repeat = _trace(rehearsal, step, schedule, meter)
    if schedule.without_cache and reference.difference(repeat, reference):
        # Either the step is noisy, or the cache matters to it. One more run tells which.
        rehearsal.reset()
        _, again = _trace(rehearsal, step, schedule, Meter(rehearsal.device))
        if repeat.difference(reference, again) and repeat.noise(reference) > _CACHE_ROUNDING:
            raise _CacheIsUsedError
        reference = again

    trace, heap = tracer.trace, meter.heap
    footprint = with_allocations(resident, trace, heap)
    lifetimes = Lifetimes(trace, heap, heap.freed)
    accumulating = Lifetimes(trace, heap, freed_when_accumulating(trace, heap))
    timings, flops = [trace.own_costs(), first_timing.own_costs()], inspected.trace.own_costs()
    rounds = [
        _round(number, lifetimes, accumulating if gradients is Gradients.EITHER else None, timings, flops)
        for number in range(len(trace.rounds()))
    ]
    calls = Counter[str]()
    for entry in rounds:
        calls |= Counter(map(path_of, entry.ids[1:]))
    uninspected = [call for number, entry in enumerate(rounds) for call in entry.ids if (number, call) not in flops]
    in_eval = tuple(path for path, training in tracer.outermost.items() if not training)
    return Survey(
        device=rehearsal.device,
        rounds=rounds,
        unsafe=inspector.unsafe | dict.fromkeys(uninspected, "the step does not make it every time"),
        schedule=replace(schedule, calls=dict(calls), planned_in_eval=in_eval),
        outermost=list(tracer.outermost),
        gradients=gradients,
        footprint=footprint,
        plain_peak=footprint.resident + lifetimes.plain_peak(),
        plain_peak_accumulating=footprint.resident + footprint.gradients + accumulating.plain_peak(),
        reference=reference,
        repeat=repeat,
    )


def _round(
    number: int, lifetimes: Lifetimes, accumulating: Lifetimes | None, timings: list[OwnCosts], flops: OwnCosts
) -> Round:
    trace, account = lifetimes.trace, Account(lifetimes, number)
    calls = [trace.calls[call] for call in account.calls]
    keys = [(number, call.id) for call in calls]
    saves = Counter(account.owner(save) for save in account.saves)
    return Round(
        ids=[call.id for call in calls],
        names=[call.name for call in calls],
        parents=[max(call.parent - account.root, -1) for call in calls],
        owners=[trace.owners[segment] - account.root for segment in account.segments],
        sizes=sizes_of(account),
        sizes_accumulating=sizes_of(Account(accumulating, number)) if accumulating else None,
        seconds=np.array([min(costs[key] for costs in timings if key in costs) for key in keys]),
        flops=np.array([flops.get(key, 0) for key in keys], dtype=float),
        saves=np.array([saves[call] for call in account.calls]),
    )
