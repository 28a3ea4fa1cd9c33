"""Custom autograd Functions, which compiled code is too.

One that is made of PyTorch's operators is logged like any other code. One that runs kernels of its own becomes a
single operation of the log, whose replay applies the Function again. No module's Python runs twice either way.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from heapq import nlargest
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from ctr.torch import compat
from ctr.torch.runtime.objects import flat_tensors
from ctr.torch.runtime.operators import Traits
from ctr.torch.runtime.randomness import GENERATORS, GLOBAL_SOURCES, RandomState, device_source, source_of
from ctr.torch.runtime.replay.checksums import fingerprint
from ctr.torch.runtime.replay.forms import Form, View, Whole
from ctr.torch.runtime.replay.log import Log
from ctr.torch.runtime.replay.values import Data, Operation, Value

_SEED_BYTES = 16


@dataclass
class _Habits:
    """What a Function's kernels do unseen. Checksums tell in its first application, and cost too much after that."""

    is_foreign: bool = False
    written: set[int] = field(default_factory=set)
    """Positions among its tensor arguments."""


_habits: weakref.WeakKeyDictionary[type, _Habits] = weakref.WeakKeyDictionary()
_logs: dict[int, list[Log]] = {}
"""By thread."""
_lock = threading.Lock()
_logged_nodes: weakref.WeakSet[Any] = weakref.WeakSet()


class FunctionOperation(Operation):
    """Its results are the storages that it wrote, then the tensors that it returned, then those that it saved."""

    is_operator = False

    def __init__(self, form: Form, forward: Callable[..., Any], device: torch.device) -> None:
        super().__init__(form, is_repeatable=True)
        self.forward: Callable[..., Any] | None = forward
        kinds = filter(torch.amp.is_autocast_available, {"cpu", device.type})
        self.autocast = [(kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)) for kind in kinds]
        self.largest_result = 0
        self.inner_gradients = 0
        """The bytes that its backward pass likely needs for those of the tensors that it saved and did not return."""

    @property
    def largest(self) -> int:
        """It may stand for a whole block, whose many results are never worked on all at once."""
        return max([self.largest_result, *(view.size for view in self.form.views)])

    def results(self, returned: Any) -> list[Tensor]:
        return returned

    def first_call(self, args: Any, kwargs: Any) -> Any:
        forward, self.forward = self.forward, None  # It refers to the graph's node, which refers to this.
        assert forward is not None
        return forward(*args, **kwargs)

    def operands(self, found: Sequence[Data]) -> list[Tensor]:
        return list(map(self._operand, self.form.views, self.reads, found))

    def _operand(self, view: View, value: Value, data: Data) -> Tensor:
        is_view = isinstance(data, Tensor) and not isinstance(view, Whole)  # Autograd restricts writes to a view.
        tensor = view.on(data.untyped_storage() if is_view else data)
        original = value.witness() if value.is_parameter and value.witness else None
        if original is not None and compat.is_plain(original) and original.is_set_to(tensor):
            return original  # Libraries keep attributes on their parameters.
        if view.requires_grad and any(self.reads[place] is value for place in self.written):
            return _NoLeaf.apply(torch.empty(0, requires_grad=True), [tensor])
        return tensor.requires_grad_() if view.requires_grad else tensor

    def repeat(self, args: Any, kwargs: Any) -> Any:
        saved: list[Tensor] = []
        args = [*args[:-1], *map(compat.without_mode_keys, args[-1:])]
        with ExitStack() as stack:
            for kind, dtype, enabled in self.autocast:
                stack.enter_context(torch.autocast(kind, dtype, enabled, cache_enabled=False))
            stack.enter_context(saved_tensors_hooks(lambda tensor: saved.append(tensor.detach()), lambda none: none))
            results = flat_tensors(compat.apply_function(self.form.function, args, kwargs))
        results = [tensor.detach() for tensor in results] + saved
        saved.clear()  # The graph refers to this list, and may outlive the replay.
        return results


class _NoLeaf(torch.autograd.Function):
    """Gives a tensor a history, since a Function may not write to a leaf."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, boxed: list[Tensor]) -> Tensor:
        return boxed[0]


class _Argument(NamedTuple):
    position: int
    value: Value
    data: Data
    tensor: Tensor


class Application:
    """Watches one Function as it runs, and then tells the log what it did."""

    def __init__(self, log: Log, operation: FunctionOperation, args: Any, kwargs: dict[str, Any]) -> None:
        self.log, self.operation, function = log, operation, operation.form.function
        self.is_first = function not in _habits
        self.habits = _habits.get(function) or _Habits()
        self.is_foreign = self.habits.is_foreign
        self._checksums: dict[Value, object] = {}
        self._changed: set[Value] = set()
        self._written_elsewhere: list[Value] = []
        """Storages that are no arguments, and that the log did not see allocated."""
        self._copies: dict[Value, Data] = {}

        log.read(operation, operands := flat_tensors((args, kwargs)))
        log.append(operation)
        self._pins = log.pins[-1][1] if log.pins else {}
        self._pins_before = len(self._pins)
        self._arguments: dict[int, _Argument] = {}
        for position, (value, tensor) in enumerate(zip(operation.reads, operands, strict=True)):
            if compat.is_plain(tensor):
                data = tensor.untyped_storage()
                self._arguments.setdefault(id(data), _Argument(position, value, data, tensor))
        given = [source_of(item) for item in (*args, *kwargs.values()) if isinstance(item, GENERATORS)]
        self._random = RandomState(filter(None, [*GLOBAL_SOURCES, device_source(log.ledger.device), *given]))
        self._inner_random: list[RandomState] = []
        for argument in self._arguments.values():
            self._prepare(argument)

    def _prepare(self, argument: _Argument) -> None:
        if argument.position in self.habits.written:
            self.log.overwrite(argument.value, argument.data)
        elif self.is_first and not argument.value.is_parameter:
            self._checksums[argument.value] = fingerprint(argument.data)
            if self.log.is_relied_on(argument.value):
                self._copies[argument.value] = argument.data.clone()

    def note_read(self, value: Value, data: Data) -> None:
        if isinstance(data, Tensor):
            return
        if data.resizable() != value.resizable:
            self.is_foreign = True
        if value in self._checksums and self._checksums[value] != fingerprint(data):
            del self._checksums[value]
            self._changed.add(value)
            self.is_foreign = True

    def note_operation(self, operation: Operation, traits: Traits, made: list[Value]) -> None:
        first = self.operation.number
        self.is_foreign |= any(value.maker is None and value.born > first for value in operation.reads)
        self.operation.is_repeatable &= not traits.communicates
        if operation.random is not None:
            self._inner_random.append(operation.random)
        for value in made:
            data = value.data()
            if value.born < first and id(data) not in self._arguments:
                self._written_elsewhere.append(value)
            if self.is_first and value.maker is not None:
                self._checksums[value] = fingerprint(data)

    def finish(self, result: Any, saved: list[Tensor], dirty: list[Tensor]) -> None:
        operation, log = self.operation, self.log
        made: dict[Value, int] = {}
        returned = flat_tensors(result)
        for argument in self._arguments.values():
            if (value := self._version_after(argument, dirty)) is not argument.value:
                made[value] = len(operation.written)
                operation.written += (argument.position,)
        for slot, tensor in enumerate(returned + saved, len(operation.written)):
            if compat.is_plain(tensor) and id(data := tensor.untyped_storage()) not in self._arguments:
                value = log.value_of(tensor, data)
                if value.is_parameter or 0 <= value.born < operation.number:
                    continue
                self.is_foreign |= value.maker is None
                value.born, value.resizable, value.witness = operation.number, data.resizable(), None
                operation.size += 0 if value in made else value.size
                made.setdefault(value, slot)
        inner = (value.size for value, slot in made.items() if slot >= len(operation.written) + len(returned))
        # One gradient comes to such a tensor and one leaves it, beside a neighbour's. A fused kernel has one buffer.
        first, second, *_ = *nlargest(2, inner), 0, 0
        operation.inner_gradients = first if self.is_foreign else 2 * first + second
        operation.largest_result = max((value.size for value in made), default=0)
        _habits.setdefault(operation.form.function, self.habits).is_foreign = self.is_foreign
        operation.is_repeatable &= self.is_foreign
        if self.is_foreign:
            for value, slot in made.items():
                value.is_checked &= not _may_be_scratch(value, slot < len(operation.written) + len(returned))
            self._replace_inner_operations(made)
            log.note_results(operation, operation.form.function.__name__, list(made))
        if not operation.is_repeatable:
            operation.form.args = operation.form.kwargs = ()  # They may hold anything.

    def _version_after(self, argument: _Argument, dirty: list[Tensor]) -> Value:
        """The value that an argument's storage has now."""
        value = self.log.value_of(argument.tensor, argument.data)
        is_marked = any(tensor is argument.tensor for tensor in dirty)
        if value in self._changed or (value is argument.value and is_marked):
            self.habits.written.add(argument.position)
            self.is_foreign = True
            value = self.log.overwrite(value, argument.data, self._copies.get(value), is_too_late=True)
        value.resizable = argument.data.resizable()
        return value

    def _replace_inner_operations(self, made: dict[Value, int]) -> None:
        operation = self.operation
        while len(self._pins) > self._pins_before:
            self._pins.popitem()
        # A compiler's own buffers are gone by now. What is still there is state, which a replay would change again.
        operation.is_repeatable &= all(value in made or value.data() is None for value in self._written_elsewhere)
        for value, slot in made.items():
            value.maker, value.slot = operation if operation.is_repeatable else None, slot
        if operation.is_repeatable:
            self.log.is_exact = False
            self._random.forget_unused()
            operation.random = RandomState.earliest([self._random, *self._inner_random])


def _may_be_scratch(value: Value, is_returned: bool) -> bool:
    """Kernels save workspaces of bytes, and return or save seeds, which may hold memory that was never written."""
    is_seed = value.size <= _SEED_BYTES and not (value.dtype.is_floating_point or value.dtype.is_complex)
    return is_seed or (value.dtype is torch.uint8 and not is_returned)


def _run(function: type, forward: Callable[..., Any], context: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A Function with `setup_context` gets no context, and saves nothing but its arguments and results here."""
    logs = _logs.get(threading.get_ident())
    if not logs or logs[-1].is_paused or compat.is_transforming() or torch.compiler.is_compiling():
        return forward(*args, **kwargs)
    log = logs[-1]
    if context is not None:
        _logged_nodes.add(context)
    grad_enabled = not log.observers and (context is None or any(context.needs_input_grad))
    operation = FunctionOperation(Form(function, args, kwargs, grad_enabled), forward, log.ledger.device)
    with log.paused():
        application = Application(log, operation, args, kwargs)
    log.observers.append(application)
    try:
        result = log.run(operation, args, kwargs)
        is_saving = context is not None and grad_enabled
        saved, dirty = is_saving and context.to_save, context is not None and context.dirty_tensors
        with log.paused():
            application.finish(result, flat_tensors(saved), flat_tensors(dirty))
    finally:
        log.observers.pop()
    return result


def is_reversing_logged_function() -> bool:
    """Whether the backward pass is in a custom Function that a logged call has applied."""
    return compat.running_node() in _logged_nodes


def is_logging_here() -> bool:
    """Whether the log of some plan is running in this thread."""
    return threading.get_ident() in _logs


@contextmanager
def watching_functions(log: Log) -> Iterator[None]:
    thread = threading.get_ident()
    with _lock:
        if not _logs:
            compat.route_functions(_run)
        _logs.setdefault(thread, []).append(log)
    try:
        yield
    finally:
        with _lock:
            _logs[thread].pop()
            if not _logs[thread]:
                del _logs[thread]
            if not _logs:
                compat.route_functions(None)
