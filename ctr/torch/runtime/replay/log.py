"""Note each operator of a forward pass, so that any value can be made again without running the user's code."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor, UntypedStorage

from ctr.torch import compat
from ctr.torch.runtime.composites import flattened
from ctr.torch.runtime.ledger import Ledger
from ctr.torch.runtime.objects import flat_tensors
from ctr.torch.runtime.operators import Traits, argument, traits_of, updated_statistics
from ctr.torch.runtime.randomness import RandomState, device_source, source_of
from ctr.torch.runtime.replay.forms import Blank, Whole, blank_like, form_of, tensor_on
from ctr.torch.runtime.replay.values import (
    BLANK,
    Allocation,
    Data,
    Operation,
    Value,
    detached,
    empty,
    gone,
    is_weight,
    shared,
)

_META = torch.device("meta")


class Observer(Protocol):
    """Follows the log through one custom Function."""

    is_foreign: bool

    def note_read(self, value: Value, data: Data) -> None: ...
    def note_operation(self, operation: Operation, traits: Traits, made: list[Value]) -> None: ...


class Follower(Protocol):
    """Follows the log through one call."""

    def note(self, operation: Operation, name: str, made: Iterable[Value]) -> None: ...


class Log(compat.Mode):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self.ledger = ledger
        self.operations: list[Operation] = []
        self.last_node = -1
        """The autograd node on whose behalf the last of them ran."""
        self.allocated = 0
        self.is_paused = False
        self.is_exact = ledger.device.type == "cpu"
        """Whether all that it has logged gives the same bits when it is run again."""
        self.pins: list[tuple[int, dict[Value, Data]]] = []
        """For each open call that may become joint: its first operation, and what it read and cannot make."""
        self.followers: list[Follower] = []
        self.observers: list[Observer] = []
        self.before_operator: Callable[[Any, Traits, Sequence[Any], dict[str, Any]], None] | None = None
        self._values: dict[int, Value] = {}

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = was_paused

    def look_away(self, escaping: Iterable[Tensor]) -> None:
        """From here on only version counters tell of writes, and every storage is new to the log."""
        for tensor in filter(compat.is_plain, flattened(list(escaping))):
            if value := self.known(tensor.untyped_storage()):
                self._set_witness(value, tensor)
        for value in self._values.values():
            witness = value.witness and value.witness()
            if witness is not None:
                value.version = compat.version_of(witness)
                if not value.is_parameter and compat.is_plain(witness):  # It may be written and then let go of.
                    value.witness = _constant(witness)
        self._values.clear()

    def forget(self, tensors: Iterable[Tensor], start: int) -> None:
        """Forget their storages, and any that was read from operation `start` on and has since lost its memory.

        No later checkpoint relies on those, and no later write to them concerns an earlier checkpoint.
        """
        read = (value.data() for operation in self.operations[start:] for value in operation.reads)
        emptied = [data for data in read if type(data) is UntypedStorage and not data.nbytes()]
        for data in (*emptied, *(tensor.untyped_storage() for tensor in tensors if compat.is_plain(tensor))):
            if (value := self._values.pop(id(data), None)) is not None:
                value.data = gone

    def known(self, data: Data) -> Value | None:
        value = self._values.get(id(data))
        return value if value is not None and value.data() is data else None

    def has_made(self, tensor: Tensor) -> bool:
        """Whether one of its operations allocated the storage of this plain tensor."""
        value = self.known(tensor.untyped_storage())
        return value is not None and value.born >= 0

    def value_of(self, tensor: Tensor, data: Data) -> Value:
        value = self._values.get(id(data))
        if value is None or value.data() is not data:
            value = self._values[id(data)] = Value(data, tensor.dtype)
            value.is_parameter = is_weight(tensor)
            self._set_witness(value, tensor)
            if data is not tensor:
                self.ledger.borrow(data)
        elif data is not tensor and not self.observers and _was_touched(value, data):
            value = self.overwrite(value, data, is_too_late=True)
        for observer in self.observers:
            observer.note_read(value, data)
        return value

    @staticmethod
    def _set_witness(value: Value, tensor: Tensor) -> None:
        if not tensor.is_inference():
            value.witness = weakref.ref(compat.base_of(tensor))

    def read(self, operation: Operation, operands: Sequence[Tensor]) -> None:
        """Find the values that it reads, and let the innermost open call hold those that it cannot make."""
        reads, found = [], []
        for view, tensor in zip(operation.form.views, operands, strict=True):
            if type(view) is Whole:
                # Holding one that has a graph could close a cycle that no collector sees.
                operation.is_repeatable &= tensor.is_leaf
                data: Data = tensor
            else:
                data = tensor.untyped_storage()
            reads.append(self.value_of(tensor, data))
            found.append(data)
        operation.reads = tuple(reads)
        if self.pins and operation.is_repeatable and not any(observer.is_foreign for observer in self.observers):
            first, pins = self.pins[-1]
            for value, data in zip(reads, found, strict=True):
                if (value.born < first or value.maker is None) and not value.is_parameter:
                    pins[value] = data

    def pass_on(self, pins: dict[Value, Data]) -> None:
        """Of what a finished call read, let the call around it hold what that cannot make either."""
        if self.pins:
            first, outer = self.pins[-1]
            outer.update((value, data) for value, data in pins.items() if value.maker is None or value.born < first)

    def is_relied_on(self, value: Value) -> bool:
        """Whether a replay would read the storage as it is now."""
        is_input = any(hold.tensor is None and hold.data is not None for hold in value.live_holds())
        return is_input or any(value in pins for _, pins in self.pins)

    def overwrite(self, old: Value, data: Data, copy: Data = None, is_too_late: bool = False) -> Value:
        """Begin the next version of a storage. Whoever relies on the old one gets a copy."""
        new = self._values[id(data)] = Value(data, old.dtype, old.born)
        new.is_parameter, new.witness, old.witness = old.is_parameter, old.witness, None
        if copy is None and self.is_relied_on(old):
            # After the write, a copy is right only if nothing was changed. If not, the replay's checksum will tell.
            with self.paused():
                copy = data if is_too_late else data.clone()
        old.data = gone if copy is None else weakref.ref(copy)
        if copy is not None and not isinstance(copy, Tensor):
            self.ledger.add(copy)
        for _, pins in self.pins:
            if old in pins:
                pins[old] = copy
        for hold in old.live_holds():
            if hold.tensor is not None:  # As in plain autograd, a saved tensor sees later writes.
                hold.value, hold.data, hold.frame = new, data, None
                new.add(hold)
            elif hold.data is not None:
                hold.data = copy
        return new

    def append(self, operation: Operation) -> None:
        operation.number, self.last_node = len(self.operations), compat.next_node_number()
        self.operations.append(operation)

    @compat.never_compiled
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        traits = traits_of(func)
        if traits is None or self.is_paused:
            return func(*args, **kwargs) if kwargs else func(*args)
        if types and any(map(compat.has_own_dispatch, types)):
            return NotImplemented  # The subclass goes first, and its operators on plain tensors come back here.
        return self._record(func, traits, args, kwargs or {})

    def _record(self, func: Any, traits: Traits, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.before_operator is not None:
            self.before_operator(func, traits, args, kwargs)
        is_repeatable = traits.is_repeatable and not (
            (traits.is_atomic and not args[0].is_cpu) or (traits.dropout and argument(traits.dropout, args, kwargs))
        )
        if traits.written or traits.statistics or traits.reads_shape_only or traits.is_unfilled:
            operation, made = self._with_effects(func, traits, args, kwargs, is_repeatable)
        else:
            form, operands = form_of(func, args, kwargs)
            operation, made = Operation(form, is_repeatable), []
            self.read(operation, operands)
        if traits.is_random and (traits.probability is None or argument(traits.probability, args, kwargs)):
            self._keep_generator(operation, args, kwargs)
        if traits.is_unordered:
            self.is_exact = False

        if is_repeatable:  # Another library's operator may have ranges of its own to show.
            result = compat.passed_on(self.run, operation, args, kwargs)
        else:
            result = self.run(operation, args, kwargs)

        self.append(operation)
        size = 0
        for slot, value in enumerate(made):
            value.slot = slot
            if (data := value.data()) is not None and not isinstance(data, Tensor):
                # An `out` argument is resized, and so are the parts of a sparse tensor, which then have room to spare.
                value.is_checked = value.size in (0, data.nbytes())
                value.size = shared(data.nbytes())
                size += self.ledger.add(data)
        is_dense = type(result) is Tensor and compat.is_plain(result)
        for slot, tensor in enumerate((result,) if is_dense else operation.results(result), len(operation.written)):
            if (is_dense or compat.is_plain(tensor)) and self.known(data := tensor.untyped_storage()) is None:
                value = self._values[id(data)] = Value(data, tensor.dtype, operation.number)
                value.slot, value.is_unfilled = slot, type(operation) is Allocation
                if not is_dense:  # A sparse result may have more room than entries.
                    is_scratch = traits.has_scratch and slot > len(operation.written)
                    value.is_checked = not is_scratch and tensor.nbytes >= value.size
                made.append(value)
                size += self.ledger.add(data)
        if operation.is_repeatable:
            for value in made:
                value.maker = operation
        operation.size = shared(size)
        self.allocated += size
        for observer in self.observers:
            observer.note_operation(operation, traits, made)
        self.note_results(operation, traits.name, made)
        return result

    def note_results(self, operation: Operation, name: str, made: list[Value]) -> None:
        for follower in self.followers:
            follower.note(operation, name, made)

    def run(self, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        return operation.first_call(args, kwargs)

    def _with_effects(
        self, func: Any, traits: Traits, args: Any, kwargs: dict[str, Any], is_repeatable: bool
    ) -> tuple[Operation, list[Value]]:
        """For an operator that writes to some arguments, or ignores their contents. The values are the new versions."""
        logged, keywords, statistics = list(args), kwargs, []
        for position, _ in updated_statistics(traits, args, kwargs):
            if args[position] is not None:  # A replay updates scratch memory. With none, it would round differently.
                statistics.append(args[position])
                logged[position] = blank_like(args[position])
        if traits.reads_shape_only and compat.is_plain(args[0]):
            logged[0], keywords = (
                blank_like(args[0], _META),
                kwargs | {"device": kwargs.get("device") or args[0].device},
            )
        if traits.overwrites and _fills_its_storage(args[0]):
            logged[0] = blank_like(args[0])
        written = flattened(flat_tensors([argument(place, args, kwargs) for place in traits.written]))
        form, operands = form_of(func, logged, keywords)
        are_plain = all(map(compat.is_plain, written))
        operation = (Allocation if self._is_buffer(traits, kwargs) else Operation)(form, is_repeatable and are_plain)
        if operation.is_repeatable and written and type(logged[0]) is not Blank:
            for tensor in written:
                self._begin_filling(tensor.untyped_storage())
        self.read(operation, operands)

        made, places = {}, list[int]()
        for number, tensor in enumerate(written + statistics):
            data = tensor.untyped_storage() if compat.has_storage(tensor) else tensor
            if id(data) not in made:
                made[id(data)] = self.overwrite(old := self.value_of(tensor, data), data)
                if number < len(written) and are_plain:
                    is_blank = traits.overwrites and type(logged[0]) is Blank
                    places.append(BLANK if is_blank else operation.reads.index(old))
        operation.written = shared(tuple(places))
        return operation, list(made.values())[: len(places)]

    def _is_buffer(self, traits: Traits, kwargs: dict[str, Any]) -> bool:
        """Whether the step's Python allocates it, which always says `pin_memory`.

        PyTorch's kernels fill theirs at once, and a custom Function more likely has a kernel of its own do so.
        """
        return traits.is_unfilled and "pin_memory" in kwargs and not self.observers

    def _begin_filling(self, storage: Data) -> None:
        """A buffer that an operator is the first to write to, as a solver's stages are, can be made again.

        Had a kernel that the log cannot see written there before, the replay's checksum would tell. On the host it
        costs no wait to look.
        """
        value = self.known(storage)
        if value is None or not value.is_unfilled or _was_touched(value, storage):
            return
        with compat.without_modes():
            if storage.device.type == "cpu" and tensor_on(storage, torch.uint8).any():
                return
        value.maker = self.operations[value.born]
        value.maker.is_repeatable = True
        for first, pins in self.pins:
            if first <= value.born:
                pins.pop(value, None)

    @staticmethod
    def _keep_generator(operation: Operation, args: Any, kwargs: dict[str, Any]) -> None:
        given = next((item for item in (*args, *kwargs.values()) if isinstance(item, torch.Generator)), None)
        devices = [kwargs.get("device"), *(tensor.device for tensor in flat_tensors(args)), torch.device("cpu")]
        source = device_source(next(filter(None, devices))) if given is None else source_of(given)
        if source is None:
            operation.is_repeatable = False
        else:
            with compat.without_modes():
                operation.random = RandomState([source])


def _constant(witness: Tensor) -> Callable[[], Tensor]:
    alias = empty(detached(witness))
    return lambda: alias


def _was_touched(value: Value, storage: Data) -> bool:
    """Whether something had access past the dispatcher. Handing a storage to NumPy makes it unresizable."""
    return storage.resizable() != value.resizable or storage.nbytes() != value.size


def _fills_its_storage(tensor: Tensor) -> bool:
    return (
        compat.is_plain(tensor)
        and tensor.storage_offset() == 0
        and 0 not in tensor.stride()
        and tensor.nbytes == tensor.untyped_storage().nbytes()
    )
