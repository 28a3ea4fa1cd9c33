"""Give each module call its id, decide whether to log it, and drop what the joint ones saved."""

from __future__ import annotations

import threading
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from ctr.torch import compat
from ctr.torch.runtime import stand_ins
from ctr.torch.runtime.calls import Call
from ctr.torch.runtime.guard import Guard
from ctr.torch.runtime.inventory import Inventory
from ctr.torch.runtime.kv_cache import leaves_cache_to_default
from ctr.torch.runtime.ledger import Ledger
from ctr.torch.runtime.objects import bytes_of, tensors_in
from ctr.torch.runtime.precedents import Precedents, signature
from ctr.torch.runtime.schedule import Limits, Schedule, path_of
from ctr.torch.runtime.stand_ins import StandIn
from ctr.torch.runtime.tape import Tape


class Router:
    """The state that a model's stand-ins share. Without `limits`, the schedule is followed whatever that takes."""

    def __init__(self, model: nn.Module, schedule: Schedule, limits: Limits | None = None) -> None:
        self.modules, self.schedule, self.limits = stand_ins.modules_by_path(model), schedule, limits
        self.is_applied = True
        chosen = {path_of(call) for call in (*schedule.joint, *(schedule.joint_accumulating or ()))}
        self._around_joint = {".".join(path.split(".")[:n]) for path in chosen for n in range(path.count(".") + 2)}
        self.never_compiled = {"model", *self._around_joint, *schedule.without_cache}
        self._begin()

    def _begin(self) -> None:
        self.ledger = Ledger(torch.device("cpu"))
        self.guard: Guard | None = None
        self.tape: Tape | None = None
        self.joint: frozenset[str] = frozenset()
        self.counts: dict[str, int] = {}
        self.round_is_over = True
        self._thread = 0
        self._open: list[StandIn] = []
        self.precedents = Precedents()

    def __getstate__(self) -> dict[str, Any]:
        kept = ("modules", "schedule", "limits", "is_applied", "_around_joint", "never_compiled")
        return {name: vars(self)[name] for name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._begin()

    def intercept(self) -> None:
        self._compiled = stand_ins.intercept(self.modules, self)

    def call(self, stand_in: StandIn, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.tape is None:
            # A call from within the backward pass is the step's own checkpointing at work.
            if compat.backward_pass() < 0 and compat.can_intercept():
                return self._call_outermost(stand_in, args, kwargs)
        elif self.tape.expected is not None and stand_in.path not in self._always_followed:
            self.counts[stand_in.path] = self.counts.get(stand_in.path, 0) + 1
        elif self._is_inner_call(stand_in):
            return self._call(self.tape, stand_in, args, kwargs)
        return stand_in.original(*args, **kwargs)

    def _is_inner_call(self, stand_in: StandIn) -> bool:
        outer = self._open[-1]
        is_wrapped = outer.module is stand_in.module and outer is not stand_in
        is_ours = self._thread == threading.get_ident() and compat.backward_pass() < 0
        return is_ours and not is_wrapped and not compat.is_transforming()

    # Rounds

    def begin_round(self) -> None:
        self.intercept()
        self.counts, self.round_is_over = {}, False
        self.inventory = Inventory(self.modules.values())
        if self.inventory.device != self.ledger.device:
            self.ledger, self.guard = Ledger(self.inventory.device), None
        self._sharded = {path for path, module in self.modules.items() if compat.is_sharded(module)}
        joint, baseline = self.schedule.joint, self.schedule.baseline
        if self.schedule.joint_accumulating is not None and self.inventory.has_gradients():
            joint, baseline = self.schedule.joint_accumulating, self.schedule.baseline_accumulating or baseline
        self.joint = frozenset(joint)
        self._always_followed = {*self._around_joint, *self.schedule.without_cache, *self._sharded}
        if self.limits is None or self._sharded:  # A budget is for the whole model, and says nothing of a shard.
            self.guard = None
        else:
            self.guard = self.guard or Guard(self.limits, self.ledger)
            self.inventory.show(self.ledger)
            self.guard.begin_round(baseline, self.inventory)

    def new_tape(self) -> Tape:
        return Tape(self.ledger, self.guard)

    def _note_backward(self, gradients: object) -> None:
        if not torch.is_grad_enabled():  # With create_graph=True, differentiating is part of the forward pass.
            self.round_is_over = True

    def _next_id(self, path: str) -> str:
        earlier = self.counts.get(path, 0)
        self.counts[path] = earlier + 1
        earlier %= self.schedule.calls.get(path, earlier + 1)  # A longer loop repeats the pattern.
        return f"{path}#{earlier + 1}" if earlier else path

    # Calls

    def _call_outermost(self, stand_in: StandIn, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        limit = self.schedule.calls.get(stand_in.path)
        if self.round_is_over or (limit and self.counts.get(stand_in.path, 0) >= limit):
            self.begin_round()
        guard, given = self.guard, tensors_in((args, kwargs))
        if guard is not None and guard.has_parked:
            self.precedents.distrust()
        key = self.joint, signature(stand_in.module, self.inventory, given, (*args, *kwargs.values()))
        tape = self.new_tape()
        tape.expected = self.precedents.find(key)
        self._is_on_trust = has_precedent = tape.expected is not None
        tape.log.fills_ledger = not has_precedent
        if guard is not None:
            self._show(given)
            guard.note_tape(tape, bytes_of(given))
            tape.log.before_operator = lambda *operator: guard.before_operator(tape.current, *operator)
        self.tape, self._thread, self._depth = tape, threading.get_ident(), compat.mode_depth()
        returned: list[Tensor] = []
        try:
            result = self._call(tape, stand_in, args, kwargs)
            returned = tensors_in(result)
        except BaseException:
            self.round_is_over = True
            raise
        finally:
            self.tape = tape.log.before_operator = None
            if tape.is_logging:
                tape.stop_log(returned)
        for tensor in returned:
            if tensor.grad_fn is not None:
                tensor.grad_fn.register_prehook(self._note_backward)
        if guard is not None:
            self._check_trust(tape)
            self._show(returned)
            guard.note_return(tape, bytes_of(returned))
        has_grown = guard is not None and guard.drift.has_grown
        if has_precedent and has_grown:
            self.precedents.distrust()
        elif not (has_precedent or has_grown):
            self.precedents.add(key, tape, stand_in.module)
        return result

    def _show(self, tensors: list[Tensor]) -> None:
        for tensor in filter(compat.has_storage, tensors):
            self.ledger.add(tensor.untyped_storage())

    def _call(self, tape: Tape, stand_in: StandIn, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        guard, path, log = self.guard, stand_in.path, tape.log
        if path in self.schedule.without_cache and self._may_skip_cache(stand_in, args, kwargs):
            kwargs = self.turn_cache_off(path, kwargs)
        call = tape.enter(self._next_id(path), path)
        call.hides_callees = path in self._compiled or tape.expected is not None
        call.is_joint = self._is_joint(call)
        if guard is not None:
            guard.note_entry(call, stand_in.module, bytes_of(tensors_in((args, kwargs))))
            self._check_trust(tape)
        is_alert = guard is not None and guard.is_alert
        starts_log = not tape.is_logging and (tape.expected is None or call.is_joint)
        if starts_log:
            tape.start_log()
        if path in self._sharded and tape.is_logging:
            self._note_gathered(tape, stand_in.module)
        keeps_inputs = call.is_joint or is_alert
        if keeps_inputs:
            log.pins.append((call.start, {}))
        self._open.append(stand_in)
        result = None
        try:
            try:
                with tape.hooks() or nullcontext():
                    result = self.run(call, stand_in, args, kwargs)
            finally:
                self._open.pop()
                tape.leave(call)
                pins = log.pins.pop()[1] if keeps_inputs else {}
            self._settle(tape, call, pins)
            return result
        finally:
            # A log that was begun under a dispatch mode of the step's must end before that does.
            if starts_log and not (tape.expected is None and compat.mode_depth() == self._depth + 1):
                tape.stop_log(tensors_in(result))

    def _check_trust(self, tape: Tape) -> None:
        """From the first sign that a call is not like its precedent, all is logged and counted."""
        if self._is_on_trust and self.guard is not None and (tape.expected is None or self.guard.is_alert):
            self.guard.drift.has_grown |= tape.expected is None
            self._is_on_trust, tape.expected = False, None
            tape.show_unlogged()

    def run(self, call: Call, stand_in: StandIn, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return stand_in.original(*args, **kwargs)

    def _settle(self, tape: Tape, call: Call, pins: dict[Any, Any]) -> None:
        """Drop what a joint call saved, and let go of the inputs that nothing needs."""
        is_part = not (call.is_stack or call.is_block) or any(outer.is_joint for outer in list(call.outwards())[1:])
        if pins and tape.log.pins and is_part:
            first, outer = tape.log.pins[-1]
            outer.update((value, data) for value, data in pins.items() if value.maker is None or value.born < first)
        if call.is_joint:
            tape.drop(call)
        elif pins and not call.is_stack:
            tape.keep_inputs(call, pins)
        pins.clear()
        if self.guard is not None:
            self.guard.note_exit(tape, call)

    def _is_joint(self, call: Call) -> bool:
        if call.path in self._compiled:
            return call.path in self._around_joint
        if self._sharded:
            # A replay finds only the parameters of the unit that the backward pass is in.
            if any(unit.startswith(f"{call.path}.") for unit in self._sharded):
                return False
            if call.path in self._sharded and any(outer.id in self.joint for outer in call.outwards()):
                return True
        return call.id in self.joint

    @staticmethod
    def _note_gathered(tape: Tape, unit: nn.Module) -> None:
        for parameter in filter(compat.is_plain, unit.parameters()):
            tape.log.value_of(parameter, parameter.untyped_storage()).is_current = True

    def _may_skip_cache(self, stand_in: StandIn, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        is_training = self.is_training(self._open[0] if self._open else stand_in)
        return is_training and leaves_cache_to_default(stand_in.module.forward, args, kwargs)

    def is_training(self, outermost: StandIn) -> bool:
        return outermost.module.training or outermost.path in self.schedule.planned_in_eval

    def turn_cache_off(self, path: str, kwargs: dict[str, Any]) -> dict[str, Any]:
        return kwargs | {"use_cache": False}


def follow(model: nn.Module, router: Router) -> None:
    """Make the model follow this router, in place of any other."""
    stand_ins.release(model)
    router.intercept()
