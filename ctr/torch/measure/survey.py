"""Measure a step in three runs, none of which keeps a tape on the device.

The first watches every operator. The second runs the model exactly as it came, and is the reference. The third
records the allocator. The last two are timed, and their difference is the step's own run-to-run noise.
"""

from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ctr import InputError
from ctr.torch.footprint import Footprint
from ctr.torch.measure.accounting import Account, Lifetimes, freed_when_accumulating
from ctr.torch.measure.allocator import Meter
from ctr.torch.measure.outcome import Outcome
from ctr.torch.measure.overhead import Sizes, sizes_of
from ctr.torch.measure.rehearsal import Rehearsal, Step
from ctr.torch.measure.residents import resident_footprint, with_allocations
from ctr.torch.measure.trace import Trace
from ctr.torch.measure.tracing import Tracer
from ctr.torch.measure.watching import Watcher
from ctr.torch.runtime.kv_cache import caches_by_default
from ctr.torch.runtime.schedule import Schedule, path_of
from ctr.torch.runtime.stand_ins import modules_by_path

_CACHE_ROUNDING = 1e-4
"""Keys and values that pass through a cache have other strides, so kernels may round them differently."""


class Gradients(Enum):
    """What becomes of one step's gradients before the next."""

    CLEARED = auto()
    """The step sets them to None, at its start or at its end."""
    KEPT = auto()
    """They are still allocated during a forward pass: zeroed in place, or cleared late."""
    EITHER = auto()
    """That is up to the caller."""


@dataclass
class Pass:
    """One backward pass and the calls whose graph is there as it begins. The step itself is the first of them."""

    ids: list[str]
    names: list[str]
    parents: list[int]
    owners: list[int]
    """The call that each tape segment belongs to."""
    sizes: Sizes
    sizes_accumulating: Sizes | None
    """With the previous step's gradients still allocated, where that can happen."""
    seconds: np.ndarray
    """What replaying each call takes, callees included. For the step, all since the pass before."""
    flops: np.ndarray
    operators: np.ndarray
    is_reversed: np.ndarray
    """Whether this pass uses what the call saved."""
    lingering: list[str]
    """The outermost calls whose graph this pass goes past and leaves in place."""


@dataclass
class Survey:
    device: torch.device
    passes: list[Pass]
    unsafe: dict[str, str]
    schedule: Schedule
    """With no joint call yet."""
    gradients: Gradients
    footprint: Footprint
    plain_peak: int
    plain_peak_accumulating: int
    reference: Outcome
    repeat: Outcome
    epsilon: float
    has_own_hooks: bool
    checkpoints_itself: bool


@dataclass(frozen=True)
class Wishes:
    accumulating: bool = False
    """Measure for steps that begin with gradients allocated, even if this one clears them."""
    unrounded: bool = False
    """Give the sizes that tensors asked for, so that they can be extrapolated."""


def survey_step(rehearsal: Rehearsal, step: Step, wishes: Wishes) -> Survey:
    cached = [path for path, module in modules_by_path(rehearsal.model).items() if caches_by_default(module)]
    if cached:
        try:
            return _survey(rehearsal, step, Schedule(without_cache=tuple(cached)), wishes)
        except (_CacheIsUsedError, AttributeError, TypeError):  # The latter two are what reading a None raises.
            pass
    return _survey(rehearsal, step, Schedule(), wishes)


class _CacheIsUsedError(Exception):
    pass


def _trace(rehearsal: Rehearsal, step: Step, schedule: Schedule, meter: Meter) -> tuple[Tracer, Outcome]:
    tracer = Tracer(rehearsal.model, schedule, meter, rehearsal.file)
    return tracer, rehearsal.run(step, tracer, meter)


def _watch(rehearsal: Rehearsal, step: Step, schedule: Schedule) -> tuple[Watcher, Tracer]:
    rehearsal.reset("watching what the step touches")
    meter = Meter(rehearsal.device)
    watcher = Watcher(rehearsal.model, rehearsal.snapshot, meter)
    tracer = Tracer(rehearsal.model, schedule, meter, rehearsal.file, lambda: watcher.flops)
    with rehearsal.noting_renewed(), watcher:
        rehearsal.run(step, tracer, meter)
    if watcher.communicates:
        raise InputError(
            "the step communicates with other processes, whose planning runs would not match this one's; "
            "plan with a step that does not, and then apply the plan"
        )
    if not tracer.outermost:
        raise InputError("the step never calls the model, or one of its modules, with gradients enabled")
    if not tracer.trace.passes():
        raise InputError("the step never calls backward(); it must run the forward and the backward pass")
    if tracer.passes_cache_on:
        raise _CacheIsUsedError
    return watcher, tracer


def _run_as_it_came(rehearsal: Rehearsal, step: Step) -> tuple[Tracer, Outcome, Gradients]:
    """Run with a small gradient in place for each optimizer, to see what the step does about it."""
    rehearsal.reset("running the plain step")
    leaves = {leaf: None for leaf in rehearsal.trained if leaf.is_floating_point() and leaf.requires_grad}
    groups = [[p for group in o.param_groups for p in group["params"]] for o in rehearsal.snapshot.optimizers]
    trained = [[leaf for leaf in group if leaf in leaves] for group in (*groups, leaves)]
    untouched: dict[Tensor, bool] = {}
    with ExitStack() as hooks:
        for probe in {min(group, key=Tensor.numel) for group in trained if group}:
            probe.grad = torch.full_like(probe, -0.0)  # It adds as nothing, yet differs from what zero_() writes.
            hooks.enter_context(probe.register_hook(partial(_note_probe, untouched, probe)))
        tracer, outcome = _trace(rehearsal, step, Schedule(), Meter(rehearsal.device))
    if not (tracer.began_with_gradients and rehearsal.left_gradients):
        return tracer, outcome, Gradients.CLEARED
    return tracer, outcome, Gradients.EITHER if all(untouched.values()) else Gradients.KEPT


def _note_probe(untouched: dict[Tensor, bool], probe: Tensor, gradient: Tensor) -> None:
    untouched.setdefault(probe, probe.grad is not None and bool(probe.grad.signbit().all()))


def _survey(rehearsal: Rehearsal, step: Step, schedule: Schedule, wishes: Wishes) -> Survey:
    watcher, watched = _watch(rehearsal, step, schedule)
    schedule = replace(schedule, without_cache=tuple(sorted(watched.uncached)))
    plain, reference, gradients = _run_as_it_came(rehearsal, step)

    rehearsal.reset("measuring its memory")
    resident = resident_footprint(rehearsal, watcher.older)
    meter = Meter(rehearsal.device)
    with meter.recording():
        renewed = rehearsal.allocate_leftovers(with_gradients=gradients is Gradients.KEPT)
        tracer, repeat = _trace(rehearsal, step, schedule, meter)
    if schedule.without_cache and reference.difference(repeat, reference, watcher.epsilon):
        # Either the step is noisy, or the cache matters to it. One more run tells which.
        rehearsal.reset("trying it without the key-value cache")
        _, again = _trace(rehearsal, step, schedule, Meter(rehearsal.device))
        if repeat.difference(reference, again, watcher.epsilon) and repeat.noise(reference) > _CACHE_ROUNDING:
            raise _CacheIsUsedError
        reference = again

    trace, heap = tracer.trace, meter.heap
    if not trace.passes():
        raise InputError("the step calls backward() only now and then; plan with one that always does")
    if wishes.unrounded and rehearsal.device.type == "cuda":
        heap = heap.as_requested(watcher.sizes)
    footprint = with_allocations(resident, trace, heap, renewed)
    lifetimes = Lifetimes(trace, heap, heap.freed)
    accumulating = Lifetimes(trace, heap, freed_when_accumulating(trace, heap))
    may_accumulate = gradients is Gradients.EITHER or (wishes.accumulating and gradients is Gradients.CLEARED)
    costs = _Costs(tracer, plain, watched.trace)
    in_eval = tuple(path for path, training in tracer.outermost.items() if not training)
    return Survey(
        device=rehearsal.device,
        passes=[
            _pass(n, lifetimes, accumulating if may_accumulate else None, costs) for n in range(len(trace.passes()))
        ],
        unsafe=watched.unsafe | tracer.unsafe,
        schedule=replace(schedule, calls=_calls_in_a_round(trace), planned_in_eval=in_eval),
        gradients=gradients,
        footprint=footprint,
        plain_peak=footprint.resident + lifetimes.plain_peak(),
        plain_peak_accumulating=footprint.resident + footprint.gradients + accumulating.plain_peak(),
        reference=reference,
        repeat=repeat,
        epsilon=watcher.epsilon,
        has_own_hooks=tracer.has_own_hooks,
        checkpoints_itself=tracer.checkpoints_itself,
    )


def _calls_in_a_round(trace: Trace) -> dict[str, int]:
    rounds: dict[int, Counter[str]] = defaultdict(Counter)
    for call in trace.calls[1:]:
        rounds[call.round][path_of(call.id)] += 1
    most = Counter[str]()
    for counts in rounds.values():
        most |= counts
    return dict(most)


class _Costs:
    """The seconds and FLOPs of each replay and of each pass. Of two timings, the shorter one counts."""

    def __init__(self, tracer: Tracer, other: Tracer, counted: Trace) -> None:
        trace = tracer.trace
        self.replays, self.passes = self._seconds(tracer)
        replays, passes = self._seconds(other)
        self.replays = {key: min(seconds, replays.get(key, seconds)) for key, seconds in self.replays.items()}
        if len(passes) == len(self.passes):
            self.passes = list(map(min, passes, self.passes))
        self.flops = np.array([operator.flops for operator in trace.operators], dtype=float)
        totals = [counted.marks[span.stop].flops - counted.marks[span.start].flops for span in counted.passes()]
        self.pass_flops = np.resize(totals, len(self.passes))

    @staticmethod
    def _seconds(tracer: Tracer) -> tuple[dict[tuple[int, str], float], list[float]]:
        trace, at = tracer.trace, tracer.meter.clock.seconds()
        seconds = np.array([at[operator.ended] - at[operator.began] for operator in trace.operators])
        replays = {(call.round, call.id): float(seconds[call.replayed].sum()) for call in trace.calls}
        return replays, [
            at[trace.marks[span.stop].stamp] - at[trace.marks[span.start].stamp] for span in trace.passes()
        ]


def _pass(number: int, lifetimes: Lifetimes, accumulating: Lifetimes | None, costs: _Costs) -> Pass:
    trace, span = lifetimes.trace, lifetimes.trace.passes()[number]
    account = Account(lifetimes, span)
    calls, position = [trace.calls[call] for call in account.calls], {call: i for i, call in enumerate(account.calls)}
    used = {call for save in account.unpacks.values() for call in account.outwards(account.owner(save))}
    return Pass(
        ids=[call.id for call in calls],
        names=[call.name for call in calls],
        parents=[position.get(call.parent, -1) for call in calls],
        owners=[position[owner] for owner in account.owners],
        sizes=sizes_of(account),
        sizes_accumulating=sizes_of(Account(accumulating, span)) if accumulating else None,
        seconds=np.array([costs.passes[number], *(costs.replays[call.round, call.id] for call in calls[1:])]),
        flops=np.array([costs.pass_flops[number], *(costs.flops[call.replayed].sum() for call in calls[1:])]),
        operators=np.array([len(call.replayed) for call in calls]),
        is_reversed=np.array([call in used for call in account.calls]),
        lingering=[trace.calls[call].id for call in account.lingering],
    )
