"""Follow a step in which nothing is recomputed, yet nothing is kept: what autograd saves waits in a stash.

The arithmetic is that of the plain step, so this is also the reference that schemes are compared with. The memory
that the plain step would need follows from when each block is saved and when autograd lets go of it.
"""

import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, UntypedStorage, nn
from torch.autograd.graph import saved_tensors_hooks

from ctr.torch import compat
from ctr.torch.measure.allocator import Meter
from ctr.torch.measure.flops import flops
from ctr.torch.measure.obstacles import Obstacles
from ctr.torch.measure.stash import Stash, Stashed
from ctr.torch.measure.trace import ROOT, ROOT_CALL, Birth, Mark, Trace, TracedCall, TracedOperator, TraceEvent
from ctr.torch.runtime.intercept.router import Router
from ctr.torch.runtime.intercept.wrappers import ForwardWrapper
from ctr.torch.runtime.objects import address, flat_tensors, tensors_in
from ctr.torch.runtime.replay.calls import ModuleCall
from ctr.torch.runtime.replay.frames import OVERWRITTEN
from ctr.torch.runtime.replay.functions import FunctionOperation
from ctr.torch.runtime.replay.log import Log
from ctr.torch.runtime.replay.rerun import needed_for
from ctr.torch.runtime.replay.tape import Tape
from ctr.torch.runtime.replay.values import Data, Hold, Operation, Value, detached, empty
from ctr.torch.runtime.schedule import StepSchedule


class _Saved(Hold):
    """What autograd holds in place of a tensor. It lets go of this when it would have let go of that."""

    data = property(lambda self: None, lambda self, data: None)

    def __init__(self, tracer: "Tracer", mark: int, stored: Stashed | Tensor, value: Value | None, alias: Tensor):
        super().__init__(value, None, alias)
        self.tracer, self.mark, self.stored = tracer, mark, stored

    def __del__(self) -> None:
        if self.tracer.is_running:
            with self.tracer.marking(TraceEvent.RELEASE, self.mark):
                pass


class _TimedLog(Log):
    def __init__(self, tracer: "Tracer") -> None:
        super().__init__(tracer.ledger)
        self.tracer, self.meter, self.trace = tracer, tracer.meter, tracer.trace
        self.numbers: dict[Operation, int] = {}

    def run(self, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        operators, clock = self.trace.operators, self.meter.clock
        first, pause, began = len(operators), self.meter.pauses - 1, clock.stamp()
        result = super().run(operation, args, kwargs)
        ended, tensors = clock.stamp(), flat_tensors(result)
        if isinstance(operation, FunctionOperation):
            work = sum(inner.flops for inner in operators[first:]) + sum(tensor.numel() for tensor in tensors)
        else:
            work = flops(operation.form.function, args, kwargs, result, tensors)
        self.numbers[operation] = len(operators)
        operators.append(TracedOperator(operation, self.tracer.current, began, ended, work, pause, self.meter.pauses))
        return result

    def note_results(self, operation: Operation, name: str, made: list[Value]) -> None:
        self.trace.operators[self.numbers[operation]].name = name
        for value in made:
            self._note_birth(value)

    def value_of(self, tensor: Tensor, data: Data) -> Value:
        value = super().value_of(tensor, data)
        if value not in self.trace.births:
            self._note_birth(value)
        return value

    def _note_birth(self, value: Value) -> None:
        if self.meter.is_recording and not value.is_parameter and type(data := value.data()) is UntypedStorage:
            allocator = self.numbers.get(self.operations[value.born], -1) if value.born >= 0 else -1
            self.trace.births[value] = Birth(self.meter.pauses, allocator)
            with self.meter.pause() as addresses:
                addresses.append(compat.address_of(data))


class _StashingTape(Tape):
    log: _TimedLog

    def __init__(self, tracer: "Tracer") -> None:
        self.tracer = tracer
        super().__init__(tracer.ledger, None)
        self.inputs: dict[str, list[Value]] = {}
        """Of each call's replay."""
        self.saves: dict[int, Value | None] = {}
        self._checked_in = -1

    def new_log(self) -> Log:
        return _TimedLog(self.tracer)

    def ignores(self, pack: Callable[..., Any]) -> bool:
        return pack == self.tracer.pack

    def hold(self, tensor: Tensor) -> Hold:
        is_logged = compat.is_plain(tensor) and not self.log.is_paused
        value = self.log.value_of(tensor, tensor.untyped_storage()) if is_logged else None
        with self.log.paused():
            saved = self.tracer.pack(tensor, value)
        self.saves[saved.mark] = value
        self.add_hold(saved)
        self.tracer.trace.positions[saved.mark] = self._position()
        return saved

    def take(self, hold: Hold) -> Tensor:
        assert isinstance(hold, _Saved)
        if self._checked_in != compat.backward_pass():
            self._checked_in = compat.backward_pass()
            for call, inputs in self.inputs.items():
                if not all(value.is_intact() for value in inputs):
                    self.tracer.unsafe[call] = OVERWRITTEN
        with self.log.paused():
            return self.tracer.unpack(hold)


class Tracer(Router):
    """Marks a trace as the step runs. `count_flops` reads the work so far."""

    def __init__(
        self,
        model: nn.Module,
        schedule: StepSchedule,
        meter: Meter,
        stash: Stash,
        count_flops: Callable[[], int] = int,
    ) -> None:
        super().__init__(model, schedule)
        self.meter, self.stash, self.count_flops = meter, stash, count_flops
        self.trace = Trace()
        self.is_running = False
        self.outermost: dict[str, bool] = {}
        """The modules that the step itself calls, and whether they were always in training mode."""
        self.unsafe: dict[str, str] = {}
        self.uncached: set[str] = set()
        self.has_own_hooks = self.checkpoints_itself = False
        self.calls_transformed = False
        """Whether a module was called under a transform of `torch.func`, where no call is followed."""
        self.obstacles: Obstacles | None = None
        self.began_with_gradients: bool | None = None
        self.is_compiled = False
        """Whether a module was called from compiled code. Only a native plan asks."""
        self.doubtful: set[str] = set()
        """The modules whose second run, on fake tensors, must be compared with the first."""
        self.several_outputs = 0
        """The bytes of the differentiable results of a call by the step, if it has more than one."""
        self.batch = 0
        """The first dimension of the first tensor that the step gives to a module."""
        self.parameters = list(model.parameters())
        self._resident = {address(tensor) for tensor in (*self.parameters, *model.buffers())}
        self._origins: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.current = self._round = self._tapes = 0
        self._is_in_pass = False
        self._interrupted_pass: int | None = None

    def resume(self, state: dict[str, Any]) -> None:
        """A copy of the model that the step makes, such as an average of its weights, is not traced."""

    @contextmanager
    def tracing(self) -> Iterator[None]:
        self.stash.clear()
        self.is_running = True
        try:
            self._mark(TraceEvent.BEGIN)
            with saved_tensors_hooks(self.pack, self.unpack):
                yield
            self._mark(TraceEvent.END)
        finally:
            self.is_running = False

    @contextmanager
    def marking(self, event: TraceEvent, subject: int = -1) -> Iterator[list[int]]:
        if event is TraceEvent.UNPACK and not self._is_in_pass and compat.backward_pass() == self._interrupted_pass:
            self._mark(TraceEvent.BACKWARD)
        with self.meter.pause() as addresses:
            if event is not TraceEvent.BACKWARD_END or self._is_in_pass:
                stamp = self.meter.clock.stamp()
                self.trace.marks.append(Mark(event, subject, self.meter.pauses - 1, stamp, self.count_flops()))
            if event in (TraceEvent.BACKWARD, TraceEvent.BACKWARD_END):
                self._is_in_pass = event is TraceEvent.BACKWARD
            yield addresses

    def is_in_hook(self) -> bool:
        """Whether the running backward pass waits for code that has called the model."""
        return not self.is_in_call and not self._is_in_pass and compat.backward_pass() == self._interrupted_pass

    @contextmanager
    def inner_pass(self) -> Iterator[None]:
        self._mark(TraceEvent.BACKWARD)
        yield
        self._mark(TraceEvent.BACKWARD_END)

    def _mark(self, event: TraceEvent, subject: int = -1) -> None:
        with self.marking(event, subject):
            pass

    def call(self, wrapper: ForwardWrapper, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.calls_transformed |= compat.is_transforming()
        if self.tape is None and compat.backward_pass() >= 0 and not self.checkpoints_itself:
            callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
            self.checkpoints_itself = "torch.utils.checkpoint" in callers  # The reentrant kind sets no hooks.
        if self.obstacles is None or not compat.is_transforming():
            return super().call(wrapper, args, kwargs)
        self.obstacles.transformed_calls += 1
        try:
            return super().call(wrapper, args, kwargs)
        finally:
            self.obstacles.transformed_calls -= 1

    def begin_round(self) -> None:
        super().begin_round()
        self._round += 1
        if self.began_with_gradients is None:
            self.began_with_gradients = self.inventory.has_gradients()

    def new_tape(self) -> Tape:
        self._tapes += 1
        return _StashingTape(self)

    def finish(self, tape: Tape, escaping: Iterable[Tensor] = ()) -> None:
        assert isinstance(tape, _StashingTape)
        with self.meter.pause():
            self.trace.saves |= tape.saves
            self.trace.lasting |= {mark for mark, value in tape.saves.items() if _is_lasting(value)}
            self.has_own_hooks |= tape.has_own_hooks
            self.checkpoints_itself |= tape.checkpoints_itself
            for call, traced in zip(tape.calls, self.trace.calls[-len(tape.calls) :], strict=False):
                traced.is_stack = call.is_stack
            operations, inputs = needed_for(filter(None, tape.saves.values()), lambda value: True)
            self.trace.calls[ROOT_CALL].replayed += [tape.log.numbers[operation] for operation in operations]
            if sum(call.caller is None for call in tape.calls) > 1:
                tape.inputs[ROOT] = inputs
        super().finish(tape, escaping)

    def is_training(self, outermost: ForwardWrapper) -> bool:
        return True

    def forgets_cache(self, wrapper: ForwardWrapper, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if forgets := super().forgets_cache(wrapper, args, kwargs):
            self.uncached.add(wrapper.path)
        return forgets

    def run(self, call: ModuleCall, wrapper: ForwardWrapper, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trace, number, module, tape = self.trace, len(self.trace.calls), wrapper.module, self.tape
        assert isinstance(tape, _StashingTape)
        traced = TracedCall(call.id, type(module).__name__, self.current, self._round, len(trace.marks))
        traced.first_operator, traced.tape = len(trace.operators), self._tapes
        trace.calls.append(traced)
        if call.caller is None:
            self.note_outermost(call.path, module, args, kwargs)
        self.begin_call(traced, number)
        result = None
        try:
            result = wrapper.original(*args, **kwargs)
            return result
        finally:
            with self.meter.pause() as addresses:
                traced.inputs = self.meter.pauses - 1
                addresses += self._note_replay(tape, call, traced)
                if self.obstacles is not None:
                    self.obstacles.note_inputs(tape.inputs[call.id])
            self.end_call(traced, number, result)

    def note_outermost(self, path: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self.outermost:
            given = (tensor for tensor in tensors_in([*args, *kwargs.values()]) if not tensor.is_nested)
            self.batch = next((len(tensor) for tensor in given if tensor.dim()), 0)
        self.outermost[path] = self.outermost.get(path, True) and module.training

    def begin_call(self, traced: TracedCall, number: int) -> None:
        if self._is_in_pass:  # Passes do not nest in a trace. This one ends here, and begins anew if it goes on.
            self._interrupted_pass = compat.backward_pass()
            self._mark(TraceEvent.BACKWARD_END)
        self.current, traced.first_mark = number, len(self.trace.marks)
        self._mark(TraceEvent.ENTER, number)

    def end_call(self, traced: TracedCall, number: int, result: object) -> None:
        trace = self.trace
        self.current, traced.last_mark, traced.stop_operator = traced.parent, len(trace.marks), len(trace.operators)
        with self.marking(TraceEvent.EXIT, number) as addresses:
            addresses += map(address, tensors_in(result))

    @staticmethod
    def _note_replay(tape: _StashingTape, call: ModuleCall, traced: TracedCall) -> list[int]:
        """Work out what making the call joint would take. Return the addresses of the older blocks that it needs."""

        def is_made(value: Value) -> bool:
            is_inside = value.maker is not None and value.maker.number >= call.start
            return is_inside and (value.born >= call.start or value.data() is None)

        saved = {hold.value for hold in tape.holds_of(call) if hold.value is not None}
        operations, inputs = needed_for([v for v in saved if v.born >= call.start and is_made(v)], is_made)
        traced.replayed = [tape.log.numbers[operation] for operation in operations]
        tape.inputs[call.id] = inputs
        addresses = []
        for value in inputs:
            data = value.data()
            if data is None or value.born >= call.start:
                traced.private_inputs += 0 if value in saved else value.size
            elif not isinstance(data, Tensor):
                addresses.append(compat.address_of(data))
        return addresses

    def is_resident(self, tensor: Tensor, where: int) -> bool:
        return where in self._resident

    def pack(self, tensor: Tensor, value: Value | None = None) -> _Saved:
        mark = len(self.trace.marks)
        with self.marking(TraceEvent.PACK, mark) as addresses:
            where = address(tensor)
            is_stashed = bool(where) and not self.is_resident(tensor, where) and tensor.device == self.meter.device
            if self.obstacles is not None:
                self.obstacles.note_save(mark, tensor, self.current, is_stashed)
            if not is_stashed:
                alias = tensor.detach()
                return _Saved(self, mark, alias, value, alias)
            addresses.append(where)
            # Differentiating twice saves again what was unpacked, which in a plain step is the very same block.
            self.trace.marks[mark].subject = self._origins.get(tensor.untyped_storage(), mark)
            return _Saved(self, mark, self.stash.put_once(tensor), value, empty(detached(tensor)))

    def unpack(self, saved: _Saved) -> Tensor:
        with self.marking(TraceEvent.UNPACK, saved.mark):
            if isinstance(saved.stored, Tensor):
                return saved.stored
            tensor = self.stash.get(saved.stored)
            self._origins[tensor.untyped_storage()] = self.trace.marks[saved.mark].subject
            if self.obstacles is not None:
                self.obstacles.note_unpacked(tensor)
            return tensor


def _is_lasting(value: Value | None) -> bool:
    return value is None or (value.maker is None and (value.born >= 0 or value.data() is None))
