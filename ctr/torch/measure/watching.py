"""Watch every operator of one step, forwards and backwards, to learn what it touches."""

import weakref
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from ctr.torch import compat
from ctr.torch.measure.allocator import Meter
from ctr.torch.measure.collectives import ANSWERED
from ctr.torch.measure.flops import flops
from ctr.torch.measure.native_tracing import NativeTracer
from ctr.torch.measure.parts import storages_of
from ctr.torch.measure.refusals import check_tensor
from ctr.torch.measure.snapshot import Snapshot
from ctr.torch.runtime.objects import flat_tensors
from ctr.torch.runtime.operators import argument, traits_of, updated_statistics

_DEVICE = torch.ops.prim.device.default
_GATHERS = "split_with_sizes_copy"
"""The operator with which FSDP fills in whole weights."""


def _draws(operator: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if (traits := traits_of(operator)) is None or not traits.is_random:
        return False
    return traits.probability is None or bool(argument(traits.probability, args, kwargs))


class Watcher(compat.Mode):
    """Adds to the snapshot whatever the step is about to change, and counts its FLOPs."""

    def __init__(self, snapshot: Snapshot, meter: Meter, is_sharded: bool = False) -> None:
        super().__init__()
        self._is_sharded = is_sharded
        self.snapshot, self.meter = snapshot, meter
        self.flops = 0
        self.communicates = False
        self.largest_draw = 0
        """The most random numbers that one operator in a module's call draws. Only a native plan asks."""
        self.epsilon = 0.0
        """That of the coarsest floating-point type in use. No kernel adds in one of eight bits or fewer."""
        self.sizes: list[int] = []
        """Of the storages that the step allocated, in order."""
        self.older: weakref.WeakSet[Any] = weakref.WeakSet()
        """The storages that the step used and did not allocate."""
        self.tracer: NativeTracer | None = None
        """It is told of each write."""
        self._newer: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        """The others, each with the number of that tracer's marks before it."""

    @compat.never_compiled
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is _DEVICE:  # A fake tensor is asked that all the time.
            return compat.fake_device(args[0]) if compat.is_fake(args[0]) else func(*args)
        is_constant = func is torch.ops.aten.lift_fresh.default
        is_watched = not self.meter.paused and not is_constant
        if is_watched:
            self._note_inputs(func, args, kwargs)
        result = func(*args, **kwargs)
        outputs = flat_tensors(result)
        for tensor in outputs if is_constant or traits_of(func) else ():
            for storage in storages_of([tensor]):
                if storage not in self.older and storage not in self._newer:
                    self._newer[storage] = len(self.tracer.trace.marks) if self.tracer else 0
                    self.sizes += [storage.nbytes()] * (is_watched and storage.device == self.meter.device)
            if tensor.is_floating_point() and tensor.element_size() > 1:
                self.epsilon = max(self.epsilon, torch.finfo(tensor.dtype).eps)
        if is_watched:
            self.flops += flops(func, args, kwargs, result, outputs)
            if self.tracer is not None and self.tracer.is_in_call and outputs and _draws(func, args, kwargs):
                self.largest_draw = max(self.largest_draw, outputs[0].numel())
        return result

    def _note_inputs(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        for item in (*args, *kwargs.values()):
            if isinstance(item, torch.Generator):
                self.snapshot.keep_generator(item)
        for tensor in flat_tensors([args, list(kwargs.values())]):
            if not self._is_sharded:
                check_tensor(tensor)
            if older := self._older_storages(tensor):
                self.older.update(older)
                if tensor.requires_grad and tensor.is_leaf and compat.base_of(tensor) is tensor:
                    self.snapshot.keep_gradient(tensor)
        if traits := traits_of(func):
            self.communicates |= traits.communicates and not (self._is_sharded and traits.name in ANSWERED)
            for place in (*traits.written, *updated_statistics(traits, args, kwargs)):
                for tensor in flat_tensors(argument(place, args, kwargs)):
                    if self._is_sharded and traits.name == _GATHERS:  # It frees these again, and must be left to.
                        self.older.discard(tensor.untyped_storage())
                        self._newer[tensor.untyped_storage()] = 0
                    self.snapshot.keep_bytes(older := self._older_storages(tensor))
                    if self.tracer is not None:
                        self.tracer.note_write(min((self._newer.get(s, 0) for s in storages_of([tensor])), default=0))
                    if older and not compat.is_plain(tensor):  # The write may give it other parts.
                        self.snapshot.keep_attributes([tensor])

    def _older_storages(self, tensor: Tensor) -> list[UntypedStorage]:
        return [storage for storage in storages_of([tensor]) if storage not in self._newer]
