"""Measure the first real step of a plan that was made on fake tensors, from its call of the model to its gradients."""

import warnings
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import nn

from ctr._base.units import format_bytes
from ctr.torch import compat
from ctr.torch.runtime.guard import BudgetWarning
from ctr.torch.runtime.objects import bytes_of, tensors_in

_OVER = (
    "The first real step needed {}, where planning on fake tensors predicted {} within a budget of {}. "
    "Plan again with this step's sizes, types and device, or for a smaller budget."
)


@dataclass
class Reading:
    """It is shared with the plan."""

    peak: int | None = None


class FirstStep:
    """A hook before the first module that the step calls. It takes itself out once it has measured a step."""

    def __init__(self, model: nn.Module, budget: int, predicted: int, unseen: int, reading: Reading) -> None:
        """`unseen` is what later steps will have beside the model and its batch: the optimizer's state."""
        self.model, self.budget, self.predicted, self.unseen, self.reading = model, budget, predicted, unseen, reading

    def __call__(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        # Compiled code cannot be measured from within, and there is only one profiler.
        if torch.compiler.is_compiling() or not torch.is_grad_enabled() or compat.is_profiling():
            return
        weights = [*self.model.parameters(), *self.model.buffers()]
        if weights and not weights[0].is_meta and compat.backward_pass() < 0:
            present = [*weights, *(weight.grad for weight in weights if weight.grad is not None)]
            given = {tensor: None for tensor in tensors_in((args, kwargs)) if not tensor.is_nested}
            resident = bytes_of([*map(compat.local_part, present), *given]) + self.unseen
            _Measurement(module, weights[0].device, lambda growth: self._conclude(resident + growth))

    def _conclude(self, peak: int) -> None:
        remove(self.model)
        self.reading.peak = peak
        if peak > self.budget:
            sizes = map(format_bytes, (peak, self.predicted, self.budget))
            warnings.warn(_OVER.format(*sizes), BudgetWarning, stacklevel=1)


class _Measurement:
    """It ends with the next backward pass, or without a result once none can follow."""

    def __init__(self, module: nn.Module, device: torch.device, conclude: Callable[[int], None]) -> None:
        self._conclude, self._events = conclude, list[compat.Allocation]()
        self._running = ExitStack()
        compat.start_profiler()
        self._running.callback(lambda: self._events.extend(compat.stop_profiler(device, "")))
        self._running.enter_context(compat.around_backward(self._run_backward))
        self._running.enter_context(module.register_forward_hook(self._note_result, always_call=True))
        self._witness: Callable[[], _Witness | None] = lambda: None
        self._is_over = False

    def _note_result(self, module: nn.Module, args: Any, result: Any) -> None:
        if (witness := self._witness()) is None:
            self._witness = weakref.ref(witness := _Witness())
            weakref.finalize(witness, self._end).atexit = False
        for node in (tensor.grad_fn for tensor in tensors_in(result) if tensor.grad_fn is not None):
            cast(Any, node).metadata[_Witness] = witness

    def _end(self) -> None:
        self._is_over = True
        self._running.close()

    def _run_backward(self, engine: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        creates_graph = args[3]
        if self._is_over or creates_graph or compat.backward_pass() >= 0 or torch.compiler.is_compiling():
            return engine(*args, **kwargs)
        try:
            result = engine(*args, **kwargs)
        finally:
            self._end()
        live, in_use, most = dict[int, int](), 0, 0
        for _, address, change, _ in self._events:
            in_use += live.setdefault(address, change) if change > 0 else -live.pop(address, 0)
            most = max(most, in_use)
        self._conclude(most)
        return result


class _Witness:
    """It lives as long as the graph of a call's results."""


def remove(model: nn.Module) -> None:
    for module in model.modules():
        compat.remove_pre_hooks(module, FirstStep)
