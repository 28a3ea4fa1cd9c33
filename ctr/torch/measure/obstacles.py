"""Tally the saved tensors that no scheme frees one call at a time, to say why a step saves less than expected."""

import weakref
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor, UntypedStorage, nn

from ctr.torch import compat
from ctr.torch.measure.parts import storages_of
from ctr.torch.measure.trace import ROOT_CALL, Trace, TraceEvent
from ctr.torch.runtime.objects import bytes_of
from ctr.torch.runtime.replay.values import Value

_SECOND_ORDER = "the graph of a derivative (create_graph=True), which is not recomputed"
_TRANSFORMED = "saved under a transform of torch.func, such as vmap or jvp, where nothing is recomputed"
_UNFOLLOWED = "saved within a backward pass, by reentrant checkpointing or outside the model"
_UNREPEATABLE = (
    "results of operators that are not run again, such as collectives, atomic sums on a GPU, "
    "kernels that write past PyTorch, or buffers from Tensor.new"
)
_LOOP = (
    "saved by {} in one piece, with no call of a module in between; if that is a loop, make its body an nn.Module of "
    "the model, so that it can be recomputed in stretches"
)
_FEWEST_IN_A_LOOP = 16
"""It takes this many times the largest of a piece's tensors to look like a loop."""
_FEWEST_IN_THE_BULK = 3
"""Or this many, if the piece has more than all others together."""
_SCRIPTED = "; calls of TorchScript do not count"


class _Save(NamedTuple):
    size: int
    call: int
    cause: str | None
    is_stashed: bool


class Obstacles:
    def __init__(self, model: nn.Module, device: torch.device, older: Iterable[UntypedStorage]) -> None:
        self._device = device
        self._counted = weakref.WeakSet[UntypedStorage]([*older, *storages_of([*model.parameters(), *model.buffers()])])
        self._has_scripted = any(isinstance(module, torch.jit.ScriptModule) for module in model.modules())
        self._needed: set[Value] = set()
        """What a replay would start from, since the operator that made it is not run again."""
        self._saves: dict[int, _Save] = {}
        self.is_differentiating = False
        """Whether a backward pass with `create_graph` is running."""
        self.transformed_calls = 0
        """How many modules are running under a transform. PyTorch hides that from a hook."""

    def note_save(self, mark: int, tensor: Tensor, call: int, is_stashed: bool) -> None:
        new = [s for s in storages_of([tensor]) if compat.is_on(s, self._device) and s not in self._counted]
        self._counted.update(new)
        if size := sum(storage.nbytes() for storage in new) + tensor.is_mkldnn * bytes_of([tensor]):
            self._saves[mark] = _Save(size, call, self._cause(tensor, call), is_stashed)

    def note_inputs(self, inputs: Iterable[Value]) -> None:
        """Of a call's replay."""
        self._needed.update(value for value in inputs if value.maker is None and value.born >= 0)

    def note_unpacked(self, tensor: Tensor) -> None:
        """It stands for one that is counted."""
        self._counted.add(tensor.untyped_storage())

    def _cause(self, tensor: Tensor, call: int) -> str | None:
        if self.is_differentiating:
            return _SECOND_ORDER
        if self.transformed_calls:
            return _TRANSFORMED
        if call == ROOT_CALL:
            return _UNFOLLOWED if compat.backward_pass() >= 0 else None
        return None if compat.is_plain(tensor) else f"{_kind_of(tensor)} tensors, which cannot be made again"

    def tally(self, trace: Trace) -> dict[str, int]:
        """For each cause, the most bytes that are saved at one time. The largest comes first."""
        causes, pieces = defaultdict(list), defaultdict(list)
        piece = list(
            accumulate(mark.event in (TraceEvent.ENTER, TraceEvent.EXIT, TraceEvent.BACKWARD) for mark in trace.marks)
        )
        for mark, save in self._saves.items():
            value = trace.saves.get(mark)
            if save.cause is not None:
                causes[save.cause].append(mark)
            elif value is not None and value.maker is None and value.born >= 0:
                causes[_UNREPEATABLE].append(mark)
            else:
                pieces[save.call, piece[mark]].append(mark)
        found = {cause: self._most_at_once(trace, marks) for cause, marks in causes.items()}
        if unsaved := sum(value.size for value in self._needed.difference(trace.saves.values())):
            found[_UNREPEATABLE] = found.get(_UNREPEATABLE, 0) + unsaved
        total = sum(save.size for save in self._saves.values())
        for (call, _), marks in pieces.items():
            sizes = [self._saves[mark].size for mark in marks]
            if sum(sizes) >= (_FEWEST_IN_THE_BULK if 2 * sum(sizes) > total else _FEWEST_IN_A_LOOP) * max(sizes):
                cause = _LOOP.format("the step" if call == ROOT_CALL else trace.calls[call].name)
                cause += _SCRIPTED * self._has_scripted
                found[cause] = max(found.get(cause, 0), sum(sizes))
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    def unstashed(self, trace: Trace) -> int:
        """The most saved bytes that stayed on the device."""
        return self._most_at_once(trace, [mark for mark, save in self._saves.items() if not save.is_stashed])

    def _most_at_once(self, trace: Trace, saves: list[int]) -> int:
        sizes = {mark: self._saves[mark].size for mark in saves}
        changes = (
            -sizes.get(mark.subject, 0) if mark.event is TraceEvent.RELEASE else sizes.get(number, 0)
            for number, mark in enumerate(trace.marks)
        )
        return max(accumulate(changes))


def _kind_of(tensor: Tensor) -> str:
    if type(tensor) is not Tensor and not compat.is_fake(tensor):
        return type(tensor).__name__
    if tensor.is_mkldnn:
        return "MKL-DNN"
    return "nested" if tensor.is_nested else "quantized" if tensor.is_quantized else str(tensor.layout)
