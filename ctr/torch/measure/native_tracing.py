"""Follow a step for a native plan, which needs no log of its operators.

PyTorch's `checkpoint` holds all of a call's arguments, and runs its Python again until the last tensor is saved.
"""

import threading
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ctr.torch import compat
from ctr.torch.measure.allocator import Meter
from ctr.torch.measure.effects import OF_INPUTS, Effects, has_users_hooks
from ctr.torch.measure.stash import Stash
from ctr.torch.measure.trace import ROOT_CALL, TracedCall
from ctr.torch.measure.tracing import Tracer
from ctr.torch.runtime import native
from ctr.torch.runtime.intercept.wrappers import ForwardWrapper
from ctr.torch.runtime.kv_cache import forgetting, leaves_cache_to_default
from ctr.torch.runtime.objects import address, bytes_of, tensors_in
from ctr.torch.runtime.replay.selective import numbered
from ctr.torch.runtime.replay.values import is_weight
from ctr.torch.runtime.schedule import StepSchedule, path_of

_WRITES = "it writes to a buffer or an input, as batch norm does in training"
_HOOKS = "the hooks of the modules in it would fire twice"
CHANGED = "its attributes or arguments are changed before its second run"
_UNITS = "it has sharded modules in it"


class NativeTracer(Tracer):
    """A step is one round, so that each of its calls has an id of its own."""

    enters_compiled = True

    def __init__(
        self,
        model: nn.Module,
        schedule: StepSchedule,
        meter: Meter,
        stash: Stash,
        count_flops: Callable[[], int] = int,
    ) -> None:
        super().__init__(model, schedule, meter, stash, count_flops)
        self.trace.is_native, self._thread = True, threading.get_ident()
        self.effects: Effects | None = None
        """In the run that looks for them."""
        self._ended: list[tuple[int, Callable[..., list[str]]]] = []
        self.probes_cache = False
        """Whether the key-value cache stays on, and raises if it is read."""
        self._generator_bytes = torch.get_rng_state().nbytes * (meter.device.type == "cpu")

    @property
    def is_in_call(self) -> bool:
        return self.current != ROOT_CALL

    def is_resident(self, tensor: Tensor, where: int) -> bool:
        return is_weight(tensor) or super().is_resident(tensor, where)  # FSDP frees and gathers weights by itself.

    def unpack(self, saved: Any) -> Tensor:
        """On fake tensors, no comparison of values will tell of a call whose second run begins from another state."""
        while self._ended:
            number, effects = self._ended.pop()
            if OF_INPUTS.intersection(effects()):
                call = self.trace.calls[number].id
                if self.counts[path_of(call)] > 1 or OF_INPUTS.intersection(effects(of_plain_values=False)):
                    self.unsafe.setdefault(call, CHANGED)
                else:  # It may never read what has changed, such as an entry of a config that the loss fills in.
                    self.doubtful.add(call)
        return super().unpack(saved)

    def note_write(self, born: int) -> None:
        """The step is about to write to a storage that it made before this mark."""
        call = self.current
        while call != ROOT_CALL and self.trace.calls[call].first_mark >= born:
            self.unsafe.setdefault(self.trace.calls[call].id, _WRITES)
            call = self.trace.calls[call].parent

    def _keep_split(self, call: int, reason: str) -> None:
        """With all calls around it."""
        while call != ROOT_CALL:
            if reason == _UNITS or self.trace.calls[call].id not in self.unsafe:  # Gathering counts as a write too.
                self.unsafe[self.trace.calls[call].id] = reason
            call = self.trace.calls[call].parent

    def call(self, wrapper: ForwardWrapper, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        hooks, forward = compat.saved_tensor_hooks(), wrapper.original
        self.calls_transformed |= compat.is_transforming()
        is_again = compat.backward_pass() >= 0 and compat.is_checkpoint_recomputing()
        self.checkpoints_itself |= is_again or (hooks is not None and compat.is_checkpoint_hook(hooks[0]))
        self.has_own_hooks |= hooks is not None and hooks[0] != self.pack
        if is_again or not compat.can_intercept() or self._thread != threading.get_ident():
            return forward(*args, **kwargs)
        if wrapper.path in self.schedule.without_cache and leaves_cache_to_default(forward, args, kwargs):
            self.uncached.add(wrapper.path)
            forward = forgetting()(forward) if self.probes_cache else native.Uncached(forward).forward

        with self.meter.pause() as addresses:
            traced, number = self._new_call(wrapper, args, kwargs), len(self.trace.calls) - 1
            addresses += map(address, tensors_in((args, kwargs)))
            effects = self._watch(wrapper.module, [*args, *kwargs.values()]) if self.effects else None
        self.begin_call(traced, number)
        result = None
        try:
            result = forward(*args, **kwargs)
            if traced.parent == ROOT_CALL and len(outputs := [t for t in tensors_in(result) if t.requires_grad]) > 1:
                self.several_outputs = max(self.several_outputs, bytes_of(outputs))
            return result
        finally:
            if effects is not None and (reasons := effects()):
                self._keep_split(number, reasons[0])
            elif effects is not None and not compat.has_real_kernels():
                self._ended.append((number, effects))
            self.end_call(traced, number, result)

    def _new_call(self, wrapper: ForwardWrapper, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TracedCall:
        path, module = wrapper.path, wrapper.module
        if self.began_with_gradients is None:
            self.began_with_gradients = any(p.grad is not None for p in self.parameters)
        if not self.is_in_call:
            self.note_outermost(path, module, args, kwargs)
        self.counts[path] = self.counts.get(path, 0) + 1
        traced = TracedCall(numbered(path, self.counts[path] - 1), type(module).__name__, self.current, 0, 0)
        traced.inputs, traced.private_inputs = self.meter.pauses - 1, self._generator_bytes
        self.trace.calls.append(traced)
        return traced

    def _watch(self, module: nn.Module, arguments: list[Any]) -> Callable[..., list[str]]:
        assert self.effects is not None
        if compat.is_sharded(module):
            self._keep_split(self.current, _UNITS)
        elif has_users_hooks(module):
            self._keep_split(self.current, _HOOKS)
        if compat.has_compiled() and not self.is_compiled:
            self.is_compiled = any(compat.is_compilers(frame) for frame, _ in traceback.walk_stack(None))
        return self.effects.watch(module, arguments)
