"""Make a call joint: let go of what it saved, and make that again from the log when the backward pass asks for it."""

from __future__ import annotations

import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import accumulate, groupby

import torch
from torch import Tensor, UntypedStorage

from ctr.torch import compat
from ctr.torch.runtime import checksums
from ctr.torch.runtime.calls import Call
from ctr.torch.runtime.functions import FunctionOperation
from ctr.torch.runtime.keeping import Keeper
from ctr.torch.runtime.ledger import Ledger
from ctr.torch.runtime.objects import flat_tensors
from ctr.torch.runtime.values import Data, Hold, Operation, Value, filled, gone

OVERWRITTEN = "an input of it is overwritten before the backward pass"
DIFFERENT = "recomputing it gives other values"


class ReplayError(RuntimeError):
    """A call cannot be made again as it first ran."""

    def __init__(self, call: str, reason: str) -> None:
        super().__init__(call, reason)
        self.call, self.reason = call, reason

    def __str__(self) -> str:
        return f"{self.call} cannot be recomputed: {self.reason}. Plan again with this step, or remove the plan."


def needed_for(values: Iterable[Value], is_made: Callable[[Value], bool]) -> tuple[list[Operation], list[Value]]:
    """The operations that make the values, in order, and the values that those start from."""
    operations: set[Operation] = set()
    inputs: dict[Value, None] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        if value.maker is None or not is_made(value):
            inputs[value] = None
        elif value.maker not in operations:
            operations.add(value.maker)
            pending += value.maker.reads
    return sorted(operations, key=lambda operation: operation.number), list(inputs)


def drop(
    call: Call,
    holds: Sequence[Hold],
    operations: Sequence[Operation],
    keeper: Keeper | None,
    only_for_gain: bool,
    checks_all: bool,
) -> list[Frame]:
    """Make a finished call joint, as far as the log can make its `holds` again. Return the frames that do so.

    With a `keeper`, its values stay, and the rest is made again piece by piece.

    This also works within a joint call that has not been replayed yet, whose replay then gets leaner. Unless it
    `checks_all`, a tensor gets no checksum if another one is computed from it by PyTorch's own operators.
    """
    outer = [frame for caller in call.outwards() if caller is not call for frame in caller.live_frames()]
    staying = keeper.kept() if keeper else ()
    repeatable: set[Operation] = set()

    def remaker(value: Value) -> Frame | None:
        return next((frame for frame in outer if value.maker in frame.operations and value not in frame.inputs), None)

    def is_made(value: Value) -> bool:
        return value.maker in repeatable and (value.born >= call.start or value.data() is None) and value not in staying

    def is_at_hand(value: Value) -> bool:
        return (value.data() is not None and value.is_intact()) or remaker(value) is not None

    for operation in operations[call.start : call.stop]:
        if operation.is_repeatable and all(is_made(value) or is_at_hand(value) for value in operation.reads):
            repeatable.add(operation)

    inner = [hold for hold in holds if hold.frame is not None and not hold.frame.call.encloses(call)]
    targets = {
        hold: hold.value
        for hold in holds
        if (hold.frame is None or hold.frame.call.encloses(call))
        and hold.value is not None
        and hold.value.born >= call.start
        and is_made(hold.value)
        and (hold.data is None or hold.data.resizable() == hold.value.resizable)
    }
    needed, inputs = needed_for(targets.values(), is_made)
    for hold in inner:
        hold.release()
    if not targets or (only_for_gain and _unheld_bytes(inputs) >= sum(value.size for value in {*targets.values()})):
        return []

    frames = _pieces(call, targets, is_made, keeper) if keeper else [Frame(call, needed, inputs, targets)]
    for frame in frames:
        for value, hold in frame.inputs.items():
            if hold.frame is None and (source := remaker(value)) is not None:
                source.adopt(hold)
    call.frames = [weakref.ref(frame) for frame in frames]
    passed_on = set() if checks_all else {value for operation in needed for value in operation.reads}
    for hold, value in targets.items():
        is_checked = value.maker is not None and value.maker.is_checked(value.slot, value in passed_on)
        if is_checked and hold.data is not None and value.checksum is None:
            value.checksum = checksums.checksum(hold.data, value.dtype)
        hold.release()
    for hold in holds:
        hold.spare = ()
    return frames


def _pieces(call: Call, targets: dict[Hold, Value], is_made: Callable[[Value], bool], keeper: Keeper) -> list[Frame]:
    """A frame for each operation whose saved tensors are not there yet when the backward pass comes to it.

    What a frame makes on the way waits for the later ones, unless it is of a lazy operation.
    """
    frames: list[Frame] = []
    sources: dict[Operation | None, Frame] = {}

    def source_of(value: Value) -> Frame | None:
        return None if value.data is gone else sources.get(value.maker)

    for _, group in groupby(sorted(targets, key=_due, reverse=True), _due):
        wanted = []
        for hold in group:
            if (source := source_of(targets[hold])) is None:
                wanted.append(hold)
            else:
                source.adopt(hold)
        if wanted:
            values = [targets[hold] for hold in wanted]
            needed, inputs = needed_for(values, lambda value: is_made(value) and source_of(value) is None)
            frames.append(frame := Frame(call, needed, inputs, wanted, is_piece=True))
            for value, hold in frame.inputs.items():
                if is_made(value) and (source := source_of(value)) is not None:
                    source.adopt(hold)
                    hold.release()
            sources |= dict.fromkeys([*(set(needed) - keeper.lazy), *(value.maker for value in values)], frame)
    return frames


def _due(hold: Hold) -> int:
    return hold.due if hold.position is None else hold.position


def _unheld_bytes(values: Iterable[Value]) -> int:
    return sum(value.size for value in values if value.born >= 0 and not value.live_holds())


class Frame:
    """A joint call's checkpoint. It lives as long as one of the holds that it stands in for."""

    def __init__(
        self,
        call: Call,
        operations: Iterable[Operation],
        inputs: Iterable[Value],
        targets: Collection[Hold],
        is_piece: bool = False,
    ) -> None:
        self.call, self.operations, self.is_piece = call, set(operations), is_piece
        self.inputs = {value: Hold(value, compat.claimed(value.data())) for value in inputs}
        due = max(map(_due, targets))
        for hold in self.inputs.values():
            hold.due = due
        self._targets: list[weakref.ref[Hold]] = []
        for hold in targets:
            self.adopt(hold)

    def adopt(self, hold: Hold) -> None:
        hold.frame = self
        self._targets.append(weakref.ref(hold))

    def targets(self) -> list[Hold]:
        return [hold for reference in self._targets if (hold := reference()) is not None and hold.frame is self]

    def release(self) -> None:
        for hold in self.targets():
            hold.release()


class Replay:
    """One run of a frame, for the `wanted` holds and for all others that this backward pass may still use."""

    def __init__(self, frame: Frame, wanted: Sequence[Hold]) -> None:
        self.frame = frame
        this_pass = compat.backward_pass()
        later = [h for h in frame.targets() if h.data is None and h.taken_in != this_pass] if this_pass >= 0 else []
        self.targets: dict[Value, list[Hold]] = defaultdict(list)
        for hold in dict.fromkeys((*wanted, *later)):
            if hold.value is not None and not hold.refill():
                self.targets[hold.value].append(hold)
        self.operations, inputs = needed_for(self.targets, lambda value: value not in frame.inputs)
        self.inputs = [frame.inputs[value] for value in inputs]
        self._uses = Counter(value for operation in self.operations for value in operation.reads)
        self._results: dict[Operation | None, list[Value]] = defaultdict(list)
        for value in self._uses.keys() | self.targets.keys():
            if value not in frame.inputs:
                self._results[value.maker].append(value)

    def missing_inputs(self) -> list[Hold]:
        """Those that an enclosing frame has to make first."""
        return [hold for hold in self.inputs if hold.data is None]

    def peak(self, workspace: Callable[[Operation], int]) -> int:
        """The most bytes that the replay has in use."""
        uses, live, peak = self._uses.copy(), 0, 0
        for operation in self.operations:
            peak = max(peak, live + operation.size + workspace(operation))
            live += sum(value.size for value in self._results[operation])
            for value in operation.reads:
                uses[value] -= 1
                if not uses[value] and value not in self.targets and value not in self.frame.inputs:
                    live -= value.size
            peak = max(peak, live)
        return peak

    def remaining(self) -> list[tuple[int, int]]:
        """For each operation whose saved tensors the replay makes: its number, and the bytes still held at its turn."""
        released: Counter[int] = Counter()
        for value, holds in self.targets.items():
            positions = [value.born if hold.position is None else hold.position for hold in holds]
            released.update(dict.fromkeys(positions, 0) | {min(positions): value.size})
        order = sorted(released)
        return list(zip(order, accumulate(released[position] for position in order), strict=True))

    def run(self, ledger: Ledger) -> None:
        made = {hold.value: self._checked_input(hold) for hold in self.inputs}
        with compat.without_autocast(), torch.no_grad():
            for operation in self.operations:
                try:
                    self._repeat(operation, made)
                except (torch.OutOfMemoryError, MemoryError, ReplayError):
                    raise
                except Exception as error:  # A Function's own code may fail in any way.
                    raise ReplayError(self.frame.call.id, f"recomputing it raises {error!r}") from error
        tolerance = self._tolerance(ledger.device)
        for value, holds in self.targets.items():
            data = _storage(made[value])
            if data.nbytes() != value.size or not _is_as_first_made(value, data, tolerance):
                raise ReplayError(self.frame.call.id, DIFFERENT)
            ledger.add(data)
            value.data, value.witness, value.resizable = weakref.ref(data), None, data.resizable()
            for hold in holds:
                hold.data = data
        if compat.backward_pass() >= 0 and self.frame.is_piece and not compat.retains_graph():
            for hold in self.frame.targets():  # They are as if never dropped, so that the inputs can go at once.
                hold.frame = self.frame if hold.data is None else None
        elif compat.backward_pass() >= 0:
            # A pass that keeps the graph, or covers only part of it, would leave the rest behind.
            compat.after_backward(_releasing(weakref.ref(self.frame)))

    def _checked_input(self, hold: Hold) -> Data:
        value, data = hold.value, hold.take()
        assert value is not None
        if not value.is_intact():
            raise ReplayError(self.frame.call.id, OVERWRITTEN)
        if not isinstance(data, Tensor) and data.nbytes() < value.size:
            raise ReplayError(self.frame.call.id, "the memory of a parameter or an input of it has been taken away")
        return data

    def _repeat(self, operation: Operation, made: dict[Value | None, Data]) -> None:
        found: dict[Value | None, Data] = {}
        for value in operation.reads:
            found[value] = made[value]
            self._uses[value] -= 1
            if not self._uses[value] and value not in self.targets:
                del made[value]
        for view in operation.written:
            if view.value is None:
                found[None] = UntypedStorage(view.size, device=view.geometry.device)
            elif view.value in made or view.value in self.frame.inputs:
                found[view.value] = _storage(found[view.value]).clone()
        if torch.is_grad_enabled() != operation.grad_enabled:  # Some kernels keep more for a backward pass.
            torch.set_grad_enabled(operation.grad_enabled)
        args = filled(operation.args, found, operation.tensor)
        kwargs = filled(operation.kwargs, found, operation.tensor) if operation.kwargs else {}
        if operation.random is None:
            returned = flat_tensors(operation.repeat(args, kwargs))
        else:
            with operation.random.rewound():
                returned = flat_tensors(operation.repeat(args, kwargs))
        results = [found[view.value] for view in operation.written] + returned
        for value in self._results[operation]:
            if value.slot >= len(results):
                raise ReplayError(self.frame.call.id, DIFFERENT)
            made[value] = results[value.slot]

    def _tolerance(self, device: torch.device) -> float:
        """PyTorch's kernels on CPU repeat themselves. Others may round differently, in the coarsest type in use."""
        if device.type == "cpu" and not any(isinstance(entry, FunctionOperation) for entry in self.operations):
            adds_in_threads = any("index_put" in entry.function.name() for entry in self.operations)
            return checksums.ROUNDING * adds_in_threads
        types = {value.dtype for value in (*self._uses, *self.targets)}
        halves = [torch.finfo(dtype).eps for dtype in types if dtype.is_floating_point and dtype.itemsize == 2]
        return max([checksums.ROUNDING, *halves])


def _storage(made: Tensor | UntypedStorage) -> UntypedStorage:
    return made.untyped_storage() if isinstance(made, Tensor) else made


def _is_as_first_made(value: Value, data: UntypedStorage, tolerance: float) -> bool:
    if value.checksum is None:
        return True
    return checksums.agree(value.checksum, checksums.checksum(data, value.dtype), value.dtype, tolerance)


def _releasing(reference: Callable[[], Frame | None]) -> Callable[[], None]:
    def release() -> None:
        if (frame := reference()) is not None:
            frame.release()

    return release
