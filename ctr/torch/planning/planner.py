"""`profile` and `plan`."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

import torch
from torch import nn
from torch.optim import Optimizer

from ctr import InputError, Tree
from ctr._base.errors import quoted
from ctr._base.units import format_bytes
from ctr.torch.breakdown import Breakdown
from ctr.torch.executors import LOG, NATIVE
from ctr.torch.measure.confirming import ShortageError
from ctr.torch.measure.faking import hardware_for
from ctr.torch.measure.rehearsal import Rehearsal, Step, device_of
from ctr.torch.measure.survey import Gradients, Survey, Wishes
from ctr.torch.measure.timing import Timer, Timing
from ctr.torch.planning.advice import advice
from ctr.torch.planning.budget import read_budget
from ctr.torch.planning.modelling import StepModel, check_cost_model, costs_on, extrapolate, measure
from ctr.torch.planning.native import NativeSearch
from ctr.torch.planning.pricing import Pricing
from ctr.torch.planning.search import Found, PlanSearch
from ctr.torch.plans import BudgetError, Plan
from ctr.torch.printing import abridged
from ctr.torch.runtime.identity import Identity, unwrapped
from ctr.torch.runtime.native import modules_of

_TIMINGS = 3
_UNREPEATABLE = 0.05
_NOTABLE_OBSTACLE = 0.1
"""As a share of the peak."""
OWN_CHECKPOINTS = (
    "the step already checkpoints (torch.utils.checkpoint, or gradient_checkpointing left on), and recomputes those "
    "calls whatever the budget; turn that off to let the plan choose"
)


def profile(
    model: nn.Module,
    step: Step,
    *,
    optimizer: Optimizer | None = None,
    costs: str = "profile",
    sizes: Sequence[int] | None = None,
    size: int | None = None,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> Tree:
    """The call tree of `step()`, which runs the forward and the backward pass of `model`.

    Its peaks count all that a budget does; calls that cannot be recomputed are fixed as split. The arguments are
    those of `plan`. Of a step with several backward passes, this is the one that needs the most memory.
    """
    check_cost_model(costs, sizes, size)
    costs = costs_on(hardware := hardware_for(unwrapped(model), device), costs)
    with Rehearsal(model, step, optimizer, progress, hardware=hardware) as rehearsal:
        if costs == "empirical":
            modelled = extrapolate(rehearsal, step, sizes, size)
        else:
            modelled = measure(rehearsal, step, costs)
            modelled = modelled.calibrated() if costs == "profile" else modelled
    origin = f"A step of {type(rehearsal.model).__name__} on {rehearsal.target}, torch {torch.__version__}"
    return replace(modelled.tree().compact(), description=f"{origin}, {costs} costs")


def plan(
    model: nn.Module,
    step: Step,
    budget: int | str,
    *,
    optimizer: Optimizer | None = None,
    costs: str = "profile",
    sizes: Sequence[int] | None = None,
    size: int | None = None,
    candidates: int = 1,
    accumulate: bool = False,
    native: bool = False,
    device: str | torch.device | None = None,
    ranks: int = 1,
    progress: bool = True,
) -> Plan:
    """Choose what to recompute so that `step()` fits the budget, and confirm that by running it.

    `step` runs the forward and the backward pass. `budget` is a number of bytes, a size such as "6GiB", a share of
    the plain step's peak such as "60%", "min", or on CUDA "auto". Pass the `optimizer` to have its state counted; it
    is stepped after `step` unless that does so itself. The model, the optimizer and the random state are left as they
    were. With `accumulate`, the budget is also confirmed for a step that begins with gradients still allocated.

    `costs` is "profile" (measured times), "analytic" (FLOP counts) or "empirical", which measures `step(s)` for each
    small s in `sizes` and plans for `step(size)`. With `candidates` above 1, that many good schemes are timed, and
    the fastest is kept. Raises BudgetError if nothing fits.

    A `native` plan is carried out by PyTorch's own `checkpoint` around modules, and holds for no larger step.
    A model on the meta device is planned on fake tensors, by FLOP counts, for a `device` that this machine need not
    have; for several `ranks` of FSDP, natively.
    """
    check_cost_model(costs, sizes, size)
    hardware = hardware_for(unwrapped(model), device, ranks)
    read_budget(budget, device_of(unwrapped(model), hardware))
    if not isinstance(candidates, Integral) or candidates < 1:
        raise InputError(f"candidates: {quoted(candidates)} is not a whole number from 1 up")
    costs, native = costs_on(hardware, costs), native or ranks > 1
    with Rehearsal(model, step, optimizer, progress, native, hardware) as rehearsal:
        identity = Identity.of(rehearsal.model)  # A run may add modules.
        if costs == "empirical":
            modelled = extrapolate(rehearsal, step, sizes, size, accumulate)
        else:
            modelled = measure(rehearsal, step, costs, Wishes(accumulate))
        survey = modelled.survey
        # The scheme for the steps that need more comes first, since it decides whether the budget can be met.
        search = modelled.search(accumulating=accumulate and survey.gradients is not Gradients.KEPT)
        limit = read_budget(budget, survey.device, survey.margin.needed(search.plain_peak))
        is_least, timer = limit is None, Timer(rehearsal, modelled.step, survey, search.accumulating)
        if costs != "analytic" and not native and limit is not None and limit < search.plain_peak:
            search.plain_seconds = timer.plain_seconds()  # Beside a traced step, all schemes would look alike.
        found, limit = _fit(search, limit)
        usable = survey.margin.usable(limit)
        if isinstance(search, NativeSearch) and survey.is_compiled:
            found = search.with_policy(found, usable) if costs != "analytic" else found
        elif candidates > 1 and not survey.is_fake:
            found = _fastest(modelled, search, found, usable, candidates)
        other = _fit_other_steps(modelled, search, found, usable)
        notes = _notes(search, bool(rehearsal.snapshot.optimizers), found, other, is_least)
        made = _untimed_plan(identity, search, found, other, limit, costs)
        if isinstance(search, NativeSearch) and not survey.is_compiled:
            later = search.once_compiled(found, usable, _block_gradients(rehearsal.model))
            made = replace(made, schedule=replace(made.schedule, once_compiled=later))
        if native and any(type(module).train is not nn.Module.train for module in rehearsal.model.modules()):
            made = replace(made, schedule=replace(made.schedule, has_own_train=True))
        try:
            timing = None if survey.is_fake else timer.against_plain(made.apply)
            notes += () if survey.is_fake else _timing_notes(timing)
        except StopIteration:
            timing, notes = None, (*notes, "the step ran out of data, so the slowdown is only predicted")
    search.plain_seconds = timing and timing.plain
    predicted = search.slowdown(found.choice)
    return replace(
        made,
        predicted_slowdown=predicted,
        measured_slowdown=timing.slowdown if timing else predicted,
        notes=notes,
        advice=tuple(advice(search, found.choice, found.confirmation.memory, limit)),
        device=str(rehearsal.target),
        ranks=ranks,
    ).priced_by(Pricing(search, found.choice, limit, is_least))


def _block_gradients(model: nn.Module) -> int:
    """The most that one member of a list of modules has."""
    blocks = (module for path, module in model.named_modules() if path.rpartition(".")[2].isdigit())
    return max((sum(p.nbytes for p in block.parameters() if p.requires_grad) for block in blocks), default=0)


def _untimed_plan(
    model: Identity, search: PlanSearch, found: Found, other: Found | None, limit: int, costs: str
) -> Plan:
    """It lacks its slowdowns and its notes, since timing it takes a plan that can be applied."""
    survey = search.survey
    fresh, accumulating = (other or found, found) if search.accumulating else (found, other)
    schedule = replace(
        survey.schedule.following(fresh.scheme, accumulating.scheme if accumulating else None),
        baseline=fresh.confirmation.baseline,
        baseline_accumulating=accumulating.confirmation.baseline if accumulating and accumulating != fresh else None,
    )
    if survey.is_native:  # It names modules, and has one scheme for all steps.
        scheme = replace(found.scheme, joint=modules_of(found.scheme.joint))
        schedule = replace(survey.schedule.following(scheme, None), planned_in_eval=(), folded=())
    return Plan(
        budget=limit,
        plain_peak=search.plain_peak,
        predicted_peak=found.choice.peak,
        measured_peak=found.peak,
        predicted_slowdown=1.0,
        measured_slowdown=1.0,
        costs=costs,
        device=str(survey.device),
        footprint=survey.footprint,
        schedule=schedule,
        model=model,
        unsafe=search.unsafe,
        memory=found.confirmation.memory,
        alone=search.alone,
        in_stretches=search.members(fresh.scheme),
        proof=found.choice.proof,
        operator_gain=found.choice.gain,
        log_bytes=survey.log_bytes,
        executor=NATIVE if survey.is_native else LOG,
        confirmed=not survey.is_fake,
    )


def _timing_notes(timing: Timing | None) -> tuple[str, ...]:
    if timing is None:
        return ("the plain step fits neither the memory nor the temporary folder, so the slowdown is only predicted",)
    return ("the plain step does not fit, so it was timed with its activations moved away",) * timing.is_stashed


def _fit(search: PlanSearch, budget: int | None) -> tuple[Found, int]:
    """A scheme and its budget. The least one is that of whole calls and stretches, within which operators then gain."""
    survey = search.survey
    if budget is not None and (found := search.fit(survey.margin.usable(budget))):
        return found, budget
    # The prediction leans to the safe side, so only a real step can tell that the leanest scheme does not fit.
    try:
        found = search.fit_leanest()
    except ShortageError as error:
        raise _budget_error("the device", search.least(), search, error.memory) from None
    least = survey.margin.needed(found.peak)
    if budget is not None and least > budget:
        raise _budget_error(format_bytes(budget), least, search, found.confirmation.memory)
    limit = least if budget is None else budget
    return search.fit_operators(found.choice, survey.margin.usable(limit), search.counted) or found, limit


def _budget_error(room: str, least: int, search: PlanSearch, memory: Breakdown) -> BudgetError:
    footprint, unsafe = search.survey.footprint, search.unsafe
    floor = min(footprint.floor, least)
    message = (
        f"no scheme fits {room}; the least budget that would is {format_bytes(least)} ({least} bytes). "
        f"Of that, no checkpointing can save {format_bytes(floor)}: {footprint}."
    )
    if unsafe:
        reason = unsafe[max(unsafe, key=len)]
        calls = abridged(call for call in sorted(unsafe, key=len, reverse=True) if unsafe[call] == reason)
        message += f" {len(unsafe)} calls cannot be recomputed, such as {calls[0]}: {reason}."
    if search.survey.checkpoints_itself:
        message += f" Note that {OWN_CHECKPOINTS}."
    message += "".join(f" Of the activations, {obstacle}." for obstacle in _obstacles(search.survey, least))
    return BudgetError(f"{message}\n{memory}", least, floor, memory)


def _obstacles(survey: Survey, peak: int) -> list[str]:
    notable = ((cause, size) for cause, size in survey.obstacles.items() if size >= _NOTABLE_OBSTACLE * peak)
    return [f"{format_bytes(size)} are {cause}" for cause, size in notable]


def _fastest(modelled: StepModel, search: PlanSearch, found: Found, budget: int, candidates: int) -> Found:
    confirmed = (search.confirm(choice) for choice in search.alternatives(found, budget, candidates - 1))
    fitting = [found, *(other for other in confirmed if other and other.peak <= budget)]
    # In turns, so that a slow spell of the machine falls on all alike.
    turns = [[modelled.time_scheme(other.scheme) for other in fitting] for _ in range(_TIMINGS * (len(fitting) > 1))]
    return fitting[min(range(len(fitting)), key=lambda i: min((turn[i] for turn in turns), default=0))]


def _fit_other_steps(modelled: StepModel, search: PlanSearch, found: Found, budget: int) -> Found | None:
    """The scheme for steps that begin with gradients allocated; or, if that is the one found, for those that do not."""
    survey = search.survey
    # A step that stays within half of what its baseline leaves free is not even looked into.
    has_room = found.peak + 2 * survey.footprint.gradients <= budget
    if not search.accumulating and (survey.gradients is not Gradients.EITHER or has_room):
        return found
    if survey.is_native:
        is_enough = search.accumulating or found.peak + survey.footprint.gradients <= budget
        return found if is_enough else None
    other = modelled.search(accumulating=not search.accumulating)
    other.unsafe, other.alone, other.plain_seconds = search.unsafe, search.alone, search.plain_seconds
    return other.fit(budget)


def _notes(
    search: PlanSearch, has_optimizer: bool, found: Found, other: Found | None, is_least: bool
) -> tuple[str, ...]:
    survey, has_second = search.survey, other is not None and other.scheme != found.scheme
    confirmed = ", also confirmed" * (not survey.is_fake)
    lacking = "the budget may not hold for" if survey.is_native else "no scheme was found for"
    is_noisy = survey.reference.noise() > _UNREPEATABLE
    notes = {
        "no optimizer was passed or stepped, so none is counted": not has_optimizer,
        f"{lacking} steps that accumulate gradients; for those, pass accumulate=True": (
            other is None and not search.accumulating
        ),
        "a step that accumulates gradients follows a second scheme" + confirmed: has_second,
        "the peak, the slowdown and the proof are that second scheme's": has_second and search.accumulating,
        OWN_CHECKPOINTS: survey.checkpoints_itself,
        "the key-value cache is never read, so it keeps nothing while training": (
            survey.schedule.without_cache and not survey.is_native
        ),
        "the key-value cache is never read, so it is turned off while gradients are enabled": (
            survey.schedule.without_cache and survey.is_native
        ),
        "the model was in eval mode; plan in training mode if it is to train in that": survey.schedule.planned_in_eval,
        "the step's results differ from run to run, so mainly the recomputed values were compared": is_noisy,
        "whatever makes its runs differ is not put back, such as a loader, or a counter in a global or a closure": (
            is_noisy or not survey.reference.is_repeatable()
        ),
    }
    obstacles = _obstacles(survey, found.peak) if is_least or found.scheme else []
    return (*(note for note, holds in notes.items() if holds), *obstacles)
