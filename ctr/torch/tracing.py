"""Follow a step in which nothing is recomputed, yet nothing is kept: what autograd saves waits in a file.

The arithmetic is that of the plain step, so this is also the reference that schemes are compared with. The memory
that the plain step would need follows from when each block is saved and when autograd lets go of it.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from ctr.torch.allocator import Meter
from ctr.torch.joint import is_copied
from ctr.torch.kv_cache import CACHE_ARGUMENTS
from ctr.torch.objects import address, is_plain, tensors_in
from ctr.torch.routing import RoutedForward, Router, Schedule
from ctr.torch.spill import Spilled, SpillFile
from ctr.torch.trace import ROOT, Call, Event, Mark, Trace


@dataclass(eq=False)
class _Saved:
    """What autograd holds in place of a tensor. It lets go of this when it would have let go of that."""

    tracer: "Tracer"
    mark: int
    value: Spilled | Tensor

    def __del__(self) -> None:
        if self.tracer.running:
            with self.tracer.marking(Event.RELEASE, self.mark):
                pass


class Tracer(Router):
    """Marks a trace as the step runs. `clock` reads the cost so far, and `watch` encloses each call."""

    def __init__(
        self,
        schedule: Schedule,
        model: nn.Module,
        meter: Meter,
        tape: SpillFile,
        clock: Callable[[], float],
        watch: Callable[[str, nn.Module, Any], AbstractContextManager[None]] = lambda *_: nullcontext(),
    ) -> None:
        super().__init__(schedule)
        self.model, self.meter, self.tape, self.clock, self.watch = model, meter, tape, clock, watch
        self.trace = Trace()
        self.running = False
        self.outermost: dict[str, bool] = {}
        """The modules that the step itself calls, and whether they were always in training mode."""
        self.uncached: set[str] = set()
        self.passes_cache_on = False
        self.began_with_gradients: bool | None = None
        self._resident = {address(tensor) for tensor in (*model.parameters(), *model.buffers())}
        self._origins: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._written: weakref.WeakKeyDictionary[Any, dict[object, Spilled | Tensor]] = weakref.WeakKeyDictionary()
        self._current = -1

    @contextmanager
    def tracing(self) -> Iterator[None]:
        self.tape.clear()
        self.running = True
        try:
            self._open_round()
            with torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack):
                yield
            with self.marking(Event.END):
                pass
        finally:
            self.running = False

    @contextmanager
    def marking(self, event: Event, subject: int = -1) -> Iterator[list[int]]:
        with self.meter.pause() as addresses:
            self.trace.marks.append(
                Mark(event, subject, len(self.trace.owners) - 1, self.clock(), self.meter.pauses - 1)
            )
            yield addresses

    def _open_round(self) -> None:
        self._current = len(self.trace.calls)
        self.trace.calls.append(Call(ROOT, ROOT, -1, len(self.trace.marks)))
        self.trace.owners.append(self._current)
        with self.marking(Event.ROUND, self._current):
            pass

    def begin_round(self, module: nn.Module) -> None:
        super().begin_round(module)
        if self.began_with_gradients is None:
            self.began_with_gradients = any(parameter.grad is not None for parameter in self.model.parameters())
        else:
            self._open_round()

    def call(self, patch: RoutedForward, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if torch._C._current_graph_task_id() != -1:
            return patch.original(*args, **kwargs)
        return super().call(patch, args, kwargs)

    def applies_to(self, patch: RoutedForward) -> bool:
        self.outermost[patch.path] = self.outermost.get(patch.path, True) and patch.module.training
        return True

    def turn_cache_off(self, path: str, kwargs: dict[str, Any]) -> dict[str, Any]:
        self.passes_cache_on |= path in self.uncached and any(name in kwargs for name in CACHE_ARGUMENTS)
        self.uncached.add(path)
        return super().turn_cache_off(path, kwargs)

    def run(self, call_id: str, patch: RoutedForward, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trace, number = self.trace, len(self.trace.calls)
        call = Call(call_id, type(patch.module).__name__, self._current, len(trace.marks))
        trace.calls.append(call)
        trace.owners.append(number)
        with self.marking(Event.ENTER, number) as addresses:
            addresses += map(address, tensors_in((args, kwargs)))
            call.buffer_bytes = sum(b.nbytes for b in patch.module.buffers() if is_plain(b) and is_copied(b))
        self._current, result = number, None
        try:
            with self.watch(call_id, patch.module, (args, kwargs)):
                result = patch.original(*args, **kwargs)
            return result
        finally:
            self._current, call.last_mark = call.parent, len(trace.marks)
            trace.owners.append(call.parent)
            with self.marking(Event.EXIT, number) as addresses:
                addresses += map(address, tensors_in(result))

    def _pack(self, tensor: Tensor) -> _Saved:
        mark = len(self.trace.marks)
        with self.marking(Event.PACK, mark) as addresses:
            where = address(tensor)
            if not where or where in self._resident or tensor.device != self.meter.device:
                return _Saved(self, mark, tensor.detach())
            addresses.append(where)
            # Differentiating twice saves again what was unpacked, which in a plain step is the very same block.
            self.trace.marks[mark].subject = self._origins.get(tensor.untyped_storage(), mark)
            return _Saved(self, mark, self._spill(tensor))

    def _spill(self, tensor: Tensor) -> Spilled | Tensor:
        """Write the same bytes only once, though one operator's output is often the next one's saved input."""
        if not tensor.is_contiguous():
            return self.tape.put(tensor)
        written = self._written.setdefault(tensor.untyped_storage(), {})
        key = tensor.storage_offset(), tensor.numel(), tensor.dtype, tensor._version
        if isinstance(earlier := written.get(key), Spilled):
            return replace(earlier, shape=tensor.shape, stride=tensor.stride())
        written[key] = self.tape.put(tensor)
        return written[key]

    def _unpack(self, saved: _Saved) -> Tensor:
        with self.marking(Event.UNPACK, saved.mark):
            tensor = self.tape.get(saved.value)
            if tensor is not saved.value:
                self._origins[tensor.untyped_storage()] = self.trace.marks[saved.mark].subject
            return tensor
