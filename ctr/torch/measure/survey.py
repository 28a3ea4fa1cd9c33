"""Measure a step in three runs, none of which keeps a tape on the device.

The first watches every operator, and alone sees the untouched model. The second runs the model exactly as it came,
and the third records the allocator. The last two are timed, and are the reference: their difference is the step's own
run-to-run noise.
"""

from bisect import bisect
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from itertools import groupby

import torch
from torch import Tensor

from ctr import InputError
from ctr.torch import compat
from ctr.torch.footprint import Footprint
from ctr.torch.measure.accounting import Lifetimes, freed_when_accumulating
from ctr.torch.measure.allocator import Meter
from ctr.torch.measure.effects import Effects
from ctr.torch.measure.graph import OperatorGraph, graph_of
from ctr.torch.measure.margins import Margin, margin_of
from ctr.torch.measure.native_tracing import NativeTracer
from ctr.torch.measure.obstacles import Obstacles
from ctr.torch.measure.outcome import Outcome, Reference
from ctr.torch.measure.passes import NativeCosts, OperatorCosts, Pass, pass_of
from ctr.torch.measure.refusals import check_first_run, explain_failure
from ctr.torch.measure.rehearsal import Rehearsal, Step, filled_gradient
from ctr.torch.measure.residents import resident_footprint, with_allocations
from ctr.torch.measure.splitting import split_peaks
from ctr.torch.measure.trace import ROOT, ROOT_CALL, Trace
from ctr.torch.measure.tracing import Tracer
from ctr.torch.measure.untouched import Untouched
from ctr.torch.measure.watching import Watcher
from ctr.torch.runtime.intercept.wrappers import modules_by_path
from ctr.torch.runtime.kv_cache import ForgottenError, caches_by_default
from ctr.torch.runtime.replay.folding import can_fold
from ctr.torch.runtime.schedule import StepSchedule, path_of

_SHORTEST_LOOP = 4
"""So many calls that the step itself makes in a row are logged as one, with the code between them."""
_FEWEST_FOLDED, _LARGEST_FOLDED = 16, 2**20
"""In calls of a module, and in the bytes that one of its operators allocates."""
_ENTRY_BYTES = 500
"""For an operation, a saved tensor or a call, by tracemalloc on cells and transformers."""
_GENERATOR_BYTES = 5500


class Gradients(Enum):
    """What becomes of one step's gradients before the next."""

    CLEARED = auto()
    """The step sets them to None, at its start or at its end."""
    KEPT = auto()
    """They are still allocated during a forward pass: zeroed in place, or cleared late."""
    EITHER = auto()
    """That is up to the caller."""


@dataclass
class Survey:
    device: torch.device
    passes: list[Pass]
    unsafe: dict[str, str]
    alone: dict[str, str]
    """The calls that must stay split, and those that must be in no stretch, and why."""
    schedule: StepSchedule
    """With no joint call yet."""
    gradients: Gradients
    footprint: Footprint
    margin: Margin
    plain_peak: int
    plain_peak_accumulating: int
    reference: Reference
    has_own_hooks: bool
    checkpoints_itself: bool
    obstacles: dict[str, int]
    """The saved bytes that no scheme frees one call at a time, by cause."""
    logged: tuple[int, int, int]
    """How many calls, operators and saved tensors a step has."""
    log_bytes: int
    graph: OperatorGraph | None
    """Where single operators can be chosen."""
    graph_accumulating: OperatorGraph | None
    is_native: bool
    is_fake: bool
    doubtful: frozenset[str]
    several_outputs: int
    largest_draw: int
    """As the tracer and the watcher have them."""
    batch: int
    split_peaks: dict[int, int]
    """The plain step's estimated peak, by the number of parts that its batch is split into."""

    @property
    def is_compiled(self) -> bool:
        return self.schedule.compiled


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
            survey = _survey(rehearsal, step, StepSchedule(without_cache=tuple(cached)), wishes)
            if survey.is_native and survey.schedule.without_cache:
                _probe_cache(rehearsal, step, survey.schedule)
            return survey
        except (ForgottenError, TypeError, AttributeError):  # The others come of using a stand-in for keys, or None.
            pass
    return _survey(rehearsal, step, StepSchedule(), wishes)


def _probe_cache(rehearsal: Rehearsal, step: Step, schedule: StepSchedule) -> None:
    """A native plan turns the cache off. A step that hands it on to a second call would take that silently."""
    rehearsal.reset("looking whether the key-value cache is read")
    tracer = NativeTracer(rehearsal.model, schedule, rehearsal.meter(), rehearsal.stash)
    tracer.probes_cache = True
    rehearsal.run(step, tracer, tracer.meter)


def _trace(
    rehearsal: Rehearsal, step: Step, schedule: StepSchedule, meter: Meter, obstacles: Obstacles | None = None
) -> tuple[Tracer, Outcome]:
    tracer = (NativeTracer if rehearsal.is_native else Tracer)(rehearsal.model, schedule, meter, rehearsal.stash)
    tracer.obstacles = obstacles
    return tracer, rehearsal.run(step, tracer, meter)


def _trace_plain(rehearsal: Rehearsal, step: Step, schedule: StepSchedule) -> tuple[Tracer, Outcome]:
    """Without a cache, attention may round differently. So a native plan's reference has none either."""
    return _trace(rehearsal, step, schedule if rehearsal.is_native else StepSchedule(), rehearsal.meter())


def plain_outcome(rehearsal: Rehearsal, step: Step, schedule: StepSchedule) -> Outcome:
    rehearsal.reset("running the plain step again")
    return _trace_plain(rehearsal, step, schedule)[1]


def _watch(rehearsal: Rehearsal, step: Step, schedule: StepSchedule) -> tuple[Watcher, Tracer, Outcome]:
    rehearsal.reset("watching what the step touches", is_cold=True)
    meter = rehearsal.meter()
    watcher = Watcher(rehearsal.snapshot, meter, rehearsal.is_sharded)
    kind = NativeTracer if rehearsal.is_native else Tracer
    tracer = kind(rehearsal.model, schedule, meter, rehearsal.stash, lambda: watcher.flops)
    if isinstance(tracer, NativeTracer):
        tracer.effects, watcher.tracer = Effects(), tracer
    try:
        with rehearsal.noting_renewed(), watcher:
            outcome = rehearsal.run(step, tracer, meter)
    except Exception as error:
        explain_failure(error)
        raise
    check_first_run(tracer, watcher.communicates, differentiates=bool(rehearsal.backward_passes))
    return watcher, tracer, outcome


def _run_as_it_came(rehearsal: Rehearsal, step: Step, schedule: StepSchedule) -> tuple[Tracer, Outcome, Gradients]:
    """Run with a small gradient in place for each optimizer, to see what the step does about it."""
    rehearsal.reset("running the plain step")
    leaves = {leaf: None for leaf in rehearsal.trained if leaf.is_floating_point() and leaf.requires_grad}
    groups = [[p for group in o.param_groups for p in group["params"]] for o in rehearsal.snapshot.optimizers]
    trained = [[leaf for leaf in group if leaf in leaves] for group in (*groups, leaves)]
    untouched: dict[Tensor, bool] = {}
    with ExitStack() as hooks:
        for probe in {min(group, key=Tensor.numel) for group in trained if group}:
            probe.grad = filled_gradient(probe, -0.0)  # It adds as nothing, yet differs from what zero_() writes.
            hooks.enter_context(probe.register_hook(partial(_note_probe, untouched, probe)))
            if rehearsal.is_sharded:  # Autograd never reaches a shard.
                hooks.enter_context(rehearsal.model.register_forward_pre_hook(partial(_note_probe, untouched, probe)))
        tracer, outcome = _trace_plain(rehearsal, step, schedule)
    if not (tracer.began_with_gradients and rehearsal.left_gradients):
        return tracer, outcome, Gradients.CLEARED
    return tracer, outcome, Gradients.EITHER if all(untouched.values()) else Gradients.KEPT


def _note_probe(untouched: dict[Tensor, bool], probe: Tensor, *given: object) -> None:
    untouched.setdefault(probe, probe.grad is not None and _is_as_filled(compat.local_part(probe.grad)))


def _is_as_filled(gradient: Tensor) -> bool:
    """A fake one has no signs, and has been written to once."""
    return compat.version_of(gradient) <= 1 if compat.is_fake(gradient) else bool(gradient.signbit().all())


def _survey(rehearsal: Rehearsal, step: Step, schedule: StepSchedule, wishes: Wishes) -> Survey:
    watcher, watched, first = _watch(rehearsal, step, schedule)
    untouched = Untouched(rehearsal, first)
    is_native = rehearsal.is_native
    continued = () if is_native else _continued(watched.trace)
    schedule = replace(schedule, without_cache=tuple(sorted(watched.uncached)), continued=continued)
    plain, second, gradients = _run_as_it_came(rehearsal, step, schedule)
    untouched.note_later_run()

    rehearsal.reset("measuring its memory")
    resident, blocks = resident_footprint(rehearsal, watcher.older)
    meter, obstacles = rehearsal.meter(), Obstacles(rehearsal.model, rehearsal.device, watcher.older)
    with meter.recording():
        renewed = rehearsal.allocate_leftovers(with_gradients=gradients is Gradients.KEPT)
        tracer, third = _trace(rehearsal, step, schedule, meter, obstacles)
    untouched.note_later_run()
    reference = Reference([second, third], watcher.epsilon)
    untouched.check(reference, lambda: _watch(rehearsal, step, schedule)[2])

    trace, heap = tracer.trace, meter.heap
    if not trace.passes():
        raise InputError("the step calls backward() only now and then; plan with one that always does")
    if wishes.unrounded and rehearsal.device.type == "cuda":
        heap = heap.as_requested(watcher.sizes)
    footprint = with_allocations(resident, trace, heap, renewed)
    # The run has kept what the step's own hooks saved. That need not stay, and cannot be told from the temporaries.
    kept = footprint.temporaries if tracer.has_own_hooks or tracer.checkpoints_itself else obstacles.unstashed(trace)
    footprint = replace(footprint, temporaries=max(footprint.temporaries - kept, 0))
    lifetimes = Lifetimes(trace, heap, heap.freed)
    accumulating = Lifetimes(trace, heap, freed_when_accumulating(trace, heap))
    may_accumulate = gradients is Gradients.EITHER or (wishes.accumulating and gradients is Gradients.CLEARED)
    costs = (NativeCosts if is_native else OperatorCosts)(tracer, plain, watched.trace)
    in_eval = tuple(path for path, training in tracer.outermost.items() if not training)
    passes = [
        pass_of(n, lifetimes, accumulating if may_accumulate else None, costs) for n in range(len(trace.passes()))
    ]
    # A graph is of one pass that lets go of what it has used, and of saved tensors that are the operators' own.
    has_graph = len(passes) == 1 and len(passes[0].ids) == len(trace.calls)
    has_graph &= not (passes[0].lingering or tracer.has_own_hooks or wishes.unrounded or is_native)
    folded = _small_and_repeated(trace)
    unsafe = watched.unsafe | tracer.unsafe
    graph = partial(graph_of, seconds=costs.seconds, flops=costs.flops, step_flops=costs.pass_flops[0])
    is_compiled = watched.is_compiled and not rehearsal.is_fake
    has_casts = watcher.epsilon > torch.finfo(torch.float32).eps
    splits = {} if rehearsal.is_sharded else split_peaks(rehearsal.model, tracer.batch, accumulating, has_casts)
    lasting = footprint.resident + footprint.gradients * (gradients is not Gradients.KEPT)
    return Survey(
        device=rehearsal.device,
        passes=passes,
        unsafe={call: reason for call, reason in unsafe.items() if call != ROOT},
        alone={call.id: unsafe[ROOT] for call in trace.calls if call.parent == ROOT_CALL and ROOT in unsafe},
        schedule=replace(
            schedule, calls=_calls_in_a_round(trace), planned_in_eval=in_eval, folded=folded, compiled=is_compiled
        ),
        gradients=gradients,
        footprint=footprint,
        margin=margin_of(rehearsal.target, rehearsal.is_fake, blocks, heap),
        plain_peak=footprint.resident + lifetimes.plain_peak(),
        plain_peak_accumulating=footprint.resident + footprint.gradients + accumulating.plain_peak(),
        reference=reference,
        has_own_hooks=tracer.has_own_hooks,
        checkpoints_itself=tracer.checkpoints_itself,
        obstacles=obstacles.tally(trace),
        logged=(len(trace.calls) - 1, len(trace.operators), len(trace.saves)),
        log_bytes=0 if is_native else _log_bytes(trace, folded, rehearsal.device),
        graph=graph(lifetimes) if has_graph else None,
        graph_accumulating=graph(accumulating) if has_graph and may_accumulate else None,
        is_native=is_native,
        is_fake=rehearsal.is_fake,
        doubtful=frozenset(watched.doubtful),
        several_outputs=tracer.several_outputs,
        largest_draw=watcher.largest_draw,
        batch=tracer.batch,
        split_peaks={parts: lasting + peak for parts, peak in splits.items()},
    )


def _log_bytes(trace: Trace, folded: tuple[str, ...], device: torch.device) -> int:
    """The Python objects of the full log of a step."""
    random = sum(operator.operation.random is not None for operator in trace.operators) * (device.type == "cpu")
    entries, folded_until = len(trace.operators) + len(trace.saves), 0
    for call in trace.calls[1:]:
        if call.first_mark >= folded_until:
            entries += 1
            if path_of(call.id) in folded:
                entries, folded_until = entries - (call.stop_operator - call.first_operator - 1), call.last_mark
    return _ENTRY_BYTES * entries + _GENERATOR_BYTES * random


def _small_and_repeated(trace: Trace) -> tuple[str, ...]:
    """The modules that a loop calls, and whose log is not small beside their tensors."""
    calls = defaultdict(list)
    for call in trace.calls[1:]:
        calls[path_of(call.id)].append(call)
    paths = []
    for path, (first, *later) in calls.items():
        operations = [operator.operation for operator in trace.operators[first.first_operator : first.stop_operator]]
        is_small = all(can_fold(operation) and operation.size <= _LARGEST_FOLDED for operation in operations)
        if len(later) >= _FEWEST_FOLDED and len(operations) > 1 and is_small:
            paths.append(path)
    return tuple(paths)


def _continued(trace: Trace) -> tuple[str, ...]:
    begins = [span.backward for span in trace.passes()]
    outermost = (call for call in trace.calls if call.parent == ROOT_CALL)
    loops = [list(calls) for _, calls in groupby(outermost, lambda call: bisect(begins, call.first_mark))]
    return tuple({call.id: None for calls in loops if len(calls) >= _SHORTEST_LOOP for call in calls[:-1]})


def _calls_in_a_round(trace: Trace) -> dict[str, int]:
    rounds: dict[int, Counter[str]] = defaultdict(Counter)
    for call in trace.calls[1:]:
        rounds[call.round][path_of(call.id)] += 1
    most = Counter[str]()
    for counts in rounds.values():
        most |= counts
    return dict(most)
