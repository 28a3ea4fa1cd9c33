"""Make a call joint: let go of what it saved, and make that again from the log when the backward pass asks for it."""

from __future__ import annotations

import weakref
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import accumulate, groupby

import torch
from torch import Tensor

from ctr.torch import compat
from ctr.torch.runtime.ledger import Ledger
from ctr.torch.runtime.operators import traits_of
from ctr.torch.runtime.replay import checksums
from ctr.torch.runtime.replay.calls import ModuleCall
from ctr.torch.runtime.replay.functions import FunctionOperation
from ctr.torch.runtime.replay.log import Log
from ctr.torch.runtime.replay.rerun import Rerun, needed_for, number_of, storage_of
from ctr.torch.runtime.replay.selective import Selector
from ctr.torch.runtime.replay.values import Data, Hold, Operation, Value, gone

OVERWRITTEN = "an input of it is overwritten before the backward pass"
DIFFERENT = "recomputing it gives other values"
_REORDERING = 1e-5
"""The relative difference that another order of summing may cause in single precision."""
_TF32 = 2.0**-10
"""Its rounding. On a GPU, convolutions and many kernels multiply in it when they are given single precision."""


class ReplayError(RuntimeError):
    """A call cannot be made again as it first ran."""

    def __init__(self, call: str, reason: str) -> None:
        super().__init__(call, reason)
        self.call, self.reason = call, reason

    def __str__(self) -> str:
        return f"{self.call} cannot be recomputed: {self.reason}. Plan again with this step, or remove the plan."


def drop(
    call: ModuleCall,
    holds: Sequence[Hold],
    log: Log,
    selector: Selector | None,
    only_for_gain: bool,
) -> list[Frame]:
    """Make a finished call joint, as far as the log can make its `holds` again. Return the frames that do so.

    With a `selector`, its values stay, and the rest is made again piece by piece.

    This also works within a joint call that has not been replayed yet, whose replay then gets leaner.
    """
    outer = [frame for caller in call.outwards() if caller is not call for frame in caller.live_frames()]
    staying = selector.kept() if selector else ()
    repeatable: set[Operation] = set()

    def remaker(value: Value) -> Frame | None:
        return next((frame for frame in outer if frame.makes(value)), None)

    def is_made(value: Value) -> bool:
        return value.maker in repeatable and (value.born >= call.start or value.data() is None) and value not in staying

    def is_at_hand(value: Value) -> bool:
        return (value.data() is not None and value.is_intact()) or remaker(value) is not None

    for operation in log.operations[call.start : call.stop]:
        if operation.is_repeatable:
            for value in operation.reads:
                if not (is_made(value) or is_at_hand(value)):
                    break
            else:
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

    frames = _pieces(call, targets, is_made, selector) if selector else [Frame(call, needed, inputs, targets)]
    for frame in frames:
        frame.is_exact = log.is_exact
        for value, hold in frame.inputs.items() if outer else ():
            if hold.frame is None and (source := remaker(value)) is not None:
                source.adopt(hold)
    call.frames = tuple(map(weakref.ref, frames))
    for hold, value in targets.items():
        if value.is_checked and hold.data is not None and value.checksum is None and compat.has_real_kernels():
            value.checksum = checksums.checksum(hold.data, value.dtype, log.is_exact)
        hold.release()
    for hold in holds:
        hold.spare = ()
    for operation in needed:
        for value in operation.reads:
            value.forget_if_freed()
    return frames


def _pieces(
    call: ModuleCall, targets: dict[Hold, Value], is_made: Callable[[Value], bool], selector: Selector
) -> list[Frame]:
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
            sources |= dict.fromkeys([*(set(needed) - selector.lazy), *(value.maker for value in values)], frame)
    return frames


def _due(hold: Hold) -> int:
    return hold.position or 0


def _unheld_bytes(values: Iterable[Value]) -> int:
    return sum(value.size for value in values if value.born >= 0 and not value.live_holds())


class Frame:
    """A joint call's checkpoint. It lives as long as one of the holds that it stands in for."""

    __slots__ = ("__weakref__", "_targets", "call", "inputs", "is_exact", "is_piece", "operations")

    def __init__(
        self,
        call: ModuleCall,
        operations: Sequence[Operation],
        inputs: Iterable[Value],
        targets: Collection[Hold],
        is_piece: bool = False,
    ) -> None:
        self.call, self.operations, self.is_piece = call, tuple(operations), is_piece
        self.is_exact = False
        """Whether its log was, which saves asking each operation."""
        due = max(map(_due, targets))
        self.inputs = {value: _input(value, due) for value in inputs}
        self._targets = tuple(map(weakref.ref, targets))
        for hold in targets:
            hold.frame = self

    def makes(self, value: Value) -> bool:
        if value.maker is None or value in self.inputs:
            return False
        place = bisect_left(self.operations, value.maker.number, key=number_of)
        return value.maker in self.operations[place : place + 1]

    def adopt(self, hold: Hold) -> None:
        hold.frame = self
        self._targets += (weakref.ref(hold),)

    def targets(self) -> list[Hold]:
        return [hold for reference in self._targets if (hold := reference()) is not None and hold.frame is self]

    def release(self) -> None:
        for hold in self.targets():
            hold.release()


def _input(value: Value, due: int) -> Hold:
    """No frame makes a parameter, so all share one hold on it."""
    if value.is_parameter and value.maker is None:
        for hold in value.live_holds():
            if hold.tensor is None and hold.data is not None:
                return hold
    hold = Hold(value, compat.claimed(value.data()))
    hold.position = due
    return hold


class Recomputation:
    """One run of a frame, for the `wanted` holds and for all others that this backward pass may still use."""

    def __init__(self, frame: Frame, wanted: Sequence[Hold]) -> None:
        self.frame = frame
        this_pass = compat.backward_pass()
        later = [h for h in frame.targets() if h.data is None and h.taken_in != this_pass] if this_pass >= 0 else []
        self.targets: dict[Value, list[Hold]] = defaultdict(list)
        for hold in dict.fromkeys((*wanted, *later)):
            if hold.value is not None and not hold.refill():
                self.targets[hold.value].append(hold)
        self.rerun = Rerun(self.targets, frame.inputs)
        self.operations = self.rerun.operations
        self.inputs = [frame.inputs[value] for value in self.rerun.inputs]

    def missing_inputs(self) -> list[Hold]:
        """Those that an enclosing frame has to make first."""
        return [hold for hold in self.inputs if hold.data is None]

    def remaining(self) -> list[tuple[int, int]]:
        """For each operation whose saved tensors the replay makes: its number, and the bytes still held at its turn."""
        released: Counter[int] = Counter()
        for value, holds in self.targets.items():
            positions = [value.born if hold.tensor is None else _due(hold) for hold in holds]
            released.update(dict.fromkeys(positions, 0) | {min(positions): value.size})
        order = sorted(released)
        return list(zip(order, accumulate(released[position] for position in order), strict=True))

    def run(self, ledger: Ledger) -> None:
        made = dict(zip(self.rerun.inputs, map(self._checked_input, self.inputs), strict=True))
        with compat.without_autocast(), torch.no_grad():
            try:
                self.rerun.run(made)
            except (torch.OutOfMemoryError, MemoryError, ReplayError):
                raise
            except Exception as error:  # A Function's own code may fail in any way.
                raise ReplayError(self.frame.call.id, f"recomputing it raises {error!r}") from error
        tolerance, fail = self._tolerance(), partial(_raise_different, self.frame.call.id)
        for value, holds in self.targets.items():
            data, value.tolerance = storage_of(made[value]), tolerance
            if data.nbytes() != value.size:
                fail()
            if value.checksum is not None and not (tolerance and _may_flip(value)):
                checksums.verify(value.checksum, data, value.dtype, tolerance, fail)
            ledger.add(data)
            value.data, value.witness, value.resizable = weakref.ref(data), None, data.resizable()
            for hold in holds:
                hold.data = data
        if compat.backward_pass() >= 0 and self.frame.is_piece and not compat.retains_graph():
            for hold in self.frame.targets():  # They are as if never dropped, so that the inputs can go at once.
                hold.frame = self.frame if hold.data is None else None
        elif compat.backward_pass() >= 0:
            # A pass that keeps the graph, or covers only part of it, would leave the rest behind.
            compat.after_backward(partial(_release, weakref.ref(self.frame)))

    def _checked_input(self, hold: Hold) -> Data:
        value, data = hold.value, hold.take()
        assert value is not None
        if not value.is_intact():
            raise ReplayError(self.frame.call.id, OVERWRITTEN)
        if not isinstance(data, Tensor) and data.nbytes() < value.size:
            raise ReplayError(self.frame.call.id, "the memory of a parameter or an input of it has been taken away")
        return data

    def _tolerance(self) -> float:
        """PyTorch's kernels on CPU repeat themselves. Others may round differently, in the coarsest type in use."""
        if self.frame.is_exact:
            return 0
        operations = list(self.rerun.unfolded())
        kinds = {(view.dtype, view.device.type) for operation in operations for view in operation.form.views}
        inherited = max((value.tolerance for value in self.rerun.inputs), default=0)
        if not inherited and all(kind == "cpu" for _, kind in kinds) and all(map(_repeats_itself, operations)):
            return 0
        types = {dtype for dtype, _ in kinds} | {value.dtype for value in self.targets}
        halves = [torch.finfo(dtype).eps for dtype in types if dtype.is_floating_point and dtype.itemsize == 2]
        has_tf32 = any(dtype in (torch.float32, torch.complex64) and kind != "cpu" for dtype, kind in kinds)
        return max(_REORDERING, inherited, _TF32 * has_tf32, *halves)


def _repeats_itself(operation: Operation) -> bool:
    traits = traits_of(operation.form.function) if operation.is_operator else None
    return traits is not None and not traits.is_unordered


def _may_flip(value: Value) -> bool:
    """Whether it holds masks or indices that an operator took from numbers, so that a rounding can change them."""
    maker, dtype = value.maker, value.dtype
    if maker is None or isinstance(maker, FunctionOperation) or maker.random is not None:
        return False
    return not checksums.is_rounded(dtype) and any(view.dtype.is_floating_point for view in maker.form.views)


def _raise_different(call: str) -> None:
    raise ReplayError(call, DIFFERENT)


def _release(reference: Callable[[], Frame | None]) -> None:
    if (frame := reference()) is not None:
        frame.release()
