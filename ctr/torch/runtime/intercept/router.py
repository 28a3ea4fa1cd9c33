"""Give each module call its id, log it, and drop what the joint ones saved."""

from __future__ import annotations

import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, UntypedStorage, nn

from ctr.torch import compat
from ctr.torch.runtime.guard import BudgetWarning, Guard
from ctr.torch.runtime.guard.drift import CLEARLY_LESS
from ctr.torch.runtime.guard.inventory import Inventory
from ctr.torch.runtime.guard.monitor import StepMonitor
from ctr.torch.runtime.intercept import step_code, wrappers
from ctr.torch.runtime.intercept.wrappers import ForwardWrapper
from ctr.torch.runtime.kv_cache import forgetting, leaves_cache_to_default
from ctr.torch.runtime.ledger import Ledger
from ctr.torch.runtime.objects import bytes_of, tensors_in
from ctr.torch.runtime.replay.calls import ModuleCall
from ctr.torch.runtime.replay.folding import Folder, Routines
from ctr.torch.runtime.replay.functions import is_logging_here, is_reversing_logged_function
from ctr.torch.runtime.replay.selective import Selector, numbered
from ctr.torch.runtime.replay.stretches import Opening, parts_of
from ctr.torch.runtime.replay.tape import Tape
from ctr.torch.runtime.schedule import Limits, ModuleScheme, StepSchedule, parents_of, path_of
from ctr.torch.runtime.stack import with_roomy_stack

_NOTHING = nullcontext()
_SHARDED = (
    "This model is sharded by FSDP. Its plan's calls are recomputed, but the budget is that of the whole model in one "
    "process, so no shard is held to it. For a budget that holds, plan the sharded model with native=True."
)


class _Lookup:
    """A scheme, arranged for the questions that each call asks."""

    def __init__(self, scheme: ModuleScheme) -> None:
        self.joint = frozenset(scheme.joint)
        self.selections = scheme.selections
        self.lasts: dict[str, list[str]] = defaultdict(list)
        for first, last in scheme.stretches:
            self.lasts[first].append(last)
        joint = set(map(path_of, self.joint))
        self.recomputing = joint | parents_of([*joint, *map(path_of, self.lasts)])
        """The modules in which anything is recomputed."""


def _is_recomputation() -> bool:
    """Whether a call is the step's own checkpointing at work, or that of a reversible layer."""
    return compat.backward_pass() >= 0 and (compat.is_checkpoint_recomputing() or is_reversing_logged_function())


class Router:
    """The state that a model's wrappers share. Without `limits`, the schedule is followed whatever that takes."""

    enters_compiled = False

    def __init__(self, model: nn.Module, schedule: StepSchedule, limits: Limits | None = None) -> None:
        self.modules, self.schedule, self.limits = wrappers.modules_by_path(model), schedule, limits
        self.is_applied = True
        self._begin()

    def _begin(self) -> None:
        self._lookups = [*map(_Lookup, self.schedule.schemes)]
        self._lookup = self._lookups[0]
        ends = {path_of(call) for scheme in self.schedule.schemes for stretch in scheme.stretches for call in stretch}
        recomputing = (lookup.recomputing for lookup in self._lookups)
        self.never_compiled = {"model", *ends, *self.schedule.without_cache}.union(*recomputing)
        self._continued = frozenset(self.schedule.continued)
        self._sharded: set[str] = set()
        self.ledger = Ledger(torch.device("cpu"))
        self.guard: Guard | None = None
        self.tape: Tape | None = None
        self.counts: dict[str, int] = {}
        self.round_is_over = True
        self._thread = 0
        self._enclosing_pass = self._pass_around_round = -1
        """The backward passes from whose hooks the latest call and the round's first were made, or -1."""
        self._open: list[ForwardWrapper] = []
        self._routines: Routines = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy is idle until `resume`, so that a copy of one block does not take the whole model along."""
        return {"is_applied": False, "modules": {}}

    def suspended(self) -> dict[str, Any]:
        """What a copy of the whole model needs to follow the plan."""
        return {name: vars(self)[name] for name in ("modules", "schedule", "limits", "is_applied")}

    def resume(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._begin()

    @property
    def is_in_call(self) -> bool:
        return self.tape is not None

    def intercept(self) -> None:
        self._compiled = wrappers.intercept(self.modules, self, self.enters_compiled)
        self._around_compiled = self._compiled | parents_of(self._compiled)
        """A selection names the eager operators, so none holds in these."""

    def call(self, wrapper: ForwardWrapper, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.tape is None:
            if compat.can_intercept() and not _is_recomputation():
                return with_roomy_stack(self._call_outermost, wrapper, args, kwargs)
        elif self._is_inner_call(wrapper):
            return self._call(self.tape, wrapper, args, kwargs)
        return wrapper.original(*args, **kwargs)

    def _is_inner_call(self, wrapper: ForwardWrapper) -> bool:
        outer = self._open[-1]
        is_wrapped = outer.module is wrapper.module and outer is not wrapper
        is_ours = self._thread == threading.get_ident() and compat.backward_pass() == self._enclosing_pass
        return is_ours and not is_wrapped and not compat.is_transforming()

    # Rounds

    def begin_round(self) -> None:
        self.intercept()
        was_sharded = bool(self._sharded)
        self._sharded = {path for path, module in self.modules.items() if compat.is_sharded(module)}
        if self._sharded and not was_sharded and self.limits is not None:
            warnings.warn(_SHARDED, BudgetWarning, stacklevel=1)
        if self.round_is_over:
            self.ledger.give_back()
        self.counts, self.round_is_over, self._pass_around_round = {}, False, compat.backward_pass()
        self.inventory = Inventory(self.modules)
        if self.inventory.device != self.ledger.device:
            self.ledger, self.guard = Ledger(self.inventory.device), None
        accumulates = self.schedule.accumulating is not None and self.inventory.has_gradients()
        self._lookup = self._lookups[accumulates]
        baseline = (self.schedule.baseline_accumulating if accumulates else None) or self.schedule.baseline
        if self.limits is None or self._sharded:
            self.guard = None
        else:
            self.guard = self.guard or Guard(self.limits, self.ledger)
            self.inventory.show(self.ledger)
            calls = self.schedule.calls
            self.guard.hidden = {path: baseline.saved_within[path] // calls.get(path, 1) for path in self._compiled}
            self.guard.begin_round(baseline, self.inventory)

    def new_tape(self) -> Tape:
        return Tape(self.ledger, self.guard)

    def _note_backward(self, gradients: object = None) -> None:
        # With create_graph=True, differentiating is part of the forward pass.
        if not torch.is_grad_enabled() and compat.backward_pass() >= 0:
            self.round_is_over = True

    def _next_id(self, path: str) -> str:
        earlier = self.counts.get(path, 0)
        self.counts[path] = earlier + 1
        period = self.schedule.calls.get(path, earlier + 1)  # A longer loop repeats the pattern.
        if earlier >= period and self.guard is not None:
            self.guard.drift.has_longer_loop = True
        return numbered(path, earlier % period)

    # Calls

    def _call_outermost(self, wrapper: ForwardWrapper, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        limit = self.schedule.calls.get(wrapper.path)
        is_new_round = self.round_is_over or (limit and self.counts.get(wrapper.path, 0) >= limit)
        tape = step_code.leave(None if is_new_round else self)
        if is_new_round:
            self.begin_round()
        guard, given = self.guard, tensors_in((args, kwargs))
        tape = tape or self.new_tape()
        tape.log.before_operator = None
        if guard is not None:
            self._show(given, self.ledger.borrow)
            guard.note_tape(tape, bytes_of(given))
        self.tape, self._thread, self._enclosing_pass = tape, threading.get_ident(), compat.backward_pass()
        tape.start_log()
        number = len(tape.calls)
        try:
            result = self._call(tape, wrapper, args, kwargs)
            returned = tensors_in(result)
        except BaseException:
            self.round_is_over, self.tape = True, None
            self._forget_stretches(tape, None)
            self.finish(tape)
            raise
        self.tape = None
        goes_on = tape.calls[number].id in self._continued and tape.is_alone()
        ends_round = self._enclosing_pass == self._pass_around_round  # If not, an earlier call's graph is waiting.
        if goes_on:
            # A hook on each call's results would take more room than its log.
            tape.on_use = self._note_backward if ends_round else None
        else:
            self.finish(tape, returned)
            for tensor in returned:
                if ends_round and tensor.grad_fn is not None:
                    tensor.grad_fn.register_prehook(self._note_backward)
        if guard is not None:
            self._show(returned, self.ledger.add)
            guard.note_return(tape, bytes_of(returned))
        if goes_on:
            step_code.keep_logging(tape, self, self._end_loop)
        if guard is not None and guard.needs_monitor:
            if is_logging_here():
                guard.note_unmonitored()
            else:
                step_code.keep_monitoring(StepMonitor(guard), tape)
        return result

    def _end_loop(self, tape: Tape) -> None:
        """The step's own loop has ended before the planned one's last call. The next may well do the same."""
        self.finish(tape)
        if self.guard is not None:
            self.guard.expects_less = sum(self.counts.values()) <= CLEARLY_LESS * sum(self.schedule.calls.values())

    def finish(self, tape: Tape, escaping: Iterable[Tensor] = ()) -> None:
        """No more calls come onto this tape."""
        tape.log.before_operator = None
        self._end_stretches(tape, None)
        if tape.is_logging:
            tape.stop_log(escaping)

    @staticmethod
    def _show(tensors: list[Tensor], count: Callable[[UntypedStorage], object]) -> None:
        for tensor in filter(compat.has_storage, tensors):
            count(tensor.untyped_storage())

    def _call(self, tape: Tape, wrapper: ForwardWrapper, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        guard, path, log = self.guard, wrapper.path, tape.log
        forgets = path in self.schedule.without_cache and self.forgets_cache(wrapper, args, kwargs)
        call = tape.enter(self._next_id(path), path)
        # No call inside a compiled block can be seen, so the block takes over their checkpoints.
        call.is_joint = call.id in self._lookup.joint or (path in self._compiled and path in self._lookup.recomputing)
        if guard is not None:
            guard.note_entry(call, wrapper.module, bytes_of(tensors_in((args, kwargs) if kwargs else args)))
            self._show_operators(tape, guard)
        if call.id in self._lookup.lasts:
            self._begin_stretches(tape, call)
        if borrows_weights := path in self._sharded:
            # They are gathered for this call alone, so it takes over the checkpoints around it.
            call.is_joint = bool(tape.openings) or any(outer.is_joint for outer in call.outwards())
            tape.last_borrower = call
            log.forget(wrapper.module.parameters(), call.start)
        keeps_inputs = call.is_joint or (guard is not None and guard.is_alert)
        if keeps_inputs:
            log.pins.append((call.start, {}))
        selector = folder = None
        if call.is_joint and call.id in self._lookup.selections and path not in self._around_compiled:
            log.followers.append(selector := Selector(self._lookup.selections[call.id]))
        elif path in self.schedule.folded and not log.followers:
            tape.folder = folder = Folder(call.start)
            log.followers.append(folder)
        self._open.append(wrapper)
        try:
            with tape.hooks() or _NOTHING, forgetting() if forgets else _NOTHING:
                result = self.run(call, wrapper, args, kwargs)
            self._end_stretches(tape, call)
        finally:
            self._open.pop()
            self._forget_stretches(tape, call)
            tape.leave(call)
            pins = log.pins.pop()[1] if keeps_inputs else {}
            if selector or folder:
                log.followers.pop()
            if folder is not None:
                tape.folder = None
        if folder is not None:
            tape.fold(call, folder, self._routines)
        self._settle(tape, call, pins, selector)
        selector = folder = None
        if borrows_weights:
            log.forget(wrapper.module.parameters(), call.start)
        self._end_stretches(tape, call.caller, call)
        if guard is not None:
            guard.note_exit(tape, call)
            self._show_operators(tape, guard)
        return result

    @staticmethod
    def _show_operators(tape: Tape, guard: Guard) -> None:
        """Only as a call begins or ends can the guard come to need them."""
        is_wanted = guard.estimates_operators(tape.current)
        tape.log.before_operator = partial(guard.before_operator, tape) if is_wanted else None

    def run(self, call: ModuleCall, wrapper: ForwardWrapper, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return wrapper.original(*args, **kwargs)

    def _settle(self, tape: Tape, call: ModuleCall, pins: dict[Any, Any], selector: Selector | None) -> None:
        """Drop what a joint call saved, and let go of the inputs that nothing needs."""
        if pins and tape.log.pins:
            is_part = not (call.is_stack or call.is_block) or tape.openings
            if is_part or any(outer.is_joint for outer in list(call.outwards())[1:]):
                tape.log.pass_on(pins)
        if call.is_joint:
            self._checkpoint(tape, call, pins, selector)
        elif pins and not call.is_stack:
            tape.keep_inputs(call, pins)
        pins.clear()

    def _checkpoint(self, tape: Tape, call: ModuleCall, pins: dict[Any, Any], selector: Selector | None = None) -> None:
        if (borrower := tape.last_borrower) is not None and borrower is not call and borrower.number >= call.number:
            return
        if self.guard is None or not self.guard.puts_off(tape, call, pins, selector):
            tape.drop(call, selector=selector)

    # Stretches

    def _begin_stretches(self, tape: Tape, call: ModuleCall) -> None:
        tape.openings.append(Opening(call, call.caller, set(self._lookup.lasts[call.id])))
        tape.log.pins.append((call.start, {}))

    def _end_stretches(self, tape: Tape, caller: ModuleCall | None, last: ModuleCall | None = None) -> None:
        """End those among the caller's callees that end at `last`. Without one, the loop is over and all of them do."""
        openings = tape.openings
        while openings and openings[-1].caller is caller:
            if last is not None and not any(last.id in opening.lasts for opening in openings):
                return
            first, _, lasts = openings[-1]
            parts = list(parts_of(caller, tape.calls, first.number))
            if len(parts) > 1:
                self._checkpoint(tape, ModuleCall.around(parts), tape.log.pins[-1][1])
            if last is not None and last.id in lasts and len(lasts) > 1:
                lasts.remove(last.id)
                return
            openings.pop()
            tape.log.pass_on(tape.log.pins.pop()[1])

    @staticmethod
    def _forget_stretches(tape: Tape, caller: ModuleCall | None) -> None:
        """After an error, nothing more is dropped."""
        while tape.openings and tape.openings[-1].caller is caller:
            tape.openings.pop()
            tape.log.pins.pop()

    def forgets_cache(self, wrapper: ForwardWrapper, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        is_training = self.is_training(self._open[0] if self._open else wrapper)
        return is_training and leaves_cache_to_default(wrapper.module.forward, args, kwargs)

    def is_training(self, outermost: ForwardWrapper) -> bool:
        return outermost.module.training or outermost.path in self.schedule.planned_in_eval


def follow(model: nn.Module, router: Router) -> None:
    """Make the model follow this router, in place of any other."""
    release(model)
    router.intercept()


def release(model: nn.Module) -> None:
    step_code.leave()
    wrappers.release(model)
