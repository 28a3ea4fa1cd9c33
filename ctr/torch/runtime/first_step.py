"""Measure a step that planning could not run, from its call of the model to its gradients."""

import warnings
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Any, cast

import torch
from torch import nn

from ctr._base.units import format_bytes
from ctr.torch import compat
from ctr.torch.runtime.guard import BudgetWarning
from ctr.torch.runtime.identity import unwrapped
from ctr.torch.runtime.ledger import has_counter
from ctr.torch.runtime.objects import bytes_of, tensors_in

_OVER = (
    "The first real step needed {}, where planning on fake tensors predicted {} within a budget of {}. "
    "Plan again with this step's sizes, types and device, or for a smaller budget."
)
_OTHER_DEVICE = 'This plan was made for the CPU, and a step on CUDA needs other memory. Plan again with device="cuda".'


@dataclass
class Reading:
    """It is shared with the plan."""

    peak: int | None = None


class FirstStep:
    """For a plan made on fake tensors: a hook before the step's first call, which goes once it has measured a step."""

    def __init__(
        self, model: nn.Module, budget: int, predicted: int, unseen: int, reading: Reading, device: str
    ) -> None:
        """`unseen` is what later steps will have beside the model and its batch: the optimizer's state."""
        self.model, self.budget, self.predicted, self.unseen, self.reading = model, budget, predicted, unseen, reading
        self.planned_for = torch.device(device).type

    def attach(self, first: nn.Module, outermost: nn.Module) -> None:
        """Compiled code cannot be measured from within, so that of a whole model is measured from outside."""
        self._first = first
        wrappers = [module for module in outermost.modules() if _compiles(module, self.model)]
        for module in (first, *wrappers):
            module.register_forward_pre_hook(self, prepend=True, with_kwargs=True)
        if (compiled := vars(self.model).get(compat.COMPILED_CALL)) is not None:
            vars(self.model)[compat.COMPILED_CALL] = _AroundCompiled(self, compiled)

    def __call__(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        if not torch.compiler.is_compiling() and (measurement := self.begin(args, kwargs)):
            measurement.follow(module)

    def begin(self, args: Any, kwargs: Any) -> "Measurement | None":
        # The hook on a wrapper around the model outlasts the plan, since the model does not know its wrappers.
        if self not in compat.forward_hooks(self._first) or not Measurement.can_begin(self.model):
            return None
        return Measurement(self.model, (args, kwargs), self._conclude, self.unseen)

    def _conclude(self, peak: int) -> None:
        remove(self.model)
        self.reading.peak = peak
        if peak > self.budget:
            sizes = map(format_bytes, (peak, self.predicted, self.budget))
            warnings.warn(_OVER.format(*sizes), BudgetWarning, stacklevel=1)
        if self.planned_for == "cpu" and any(weight.is_cuda for weight in self.model.parameters()):
            warnings.warn(_OTHER_DEVICE, BudgetWarning, stacklevel=1)


def _compiles(module: nn.Module, model: nn.Module) -> bool:
    return compat.inside_compile(module) is not None and unwrapped(module) is model


class _AroundCompiled:
    """For `model.compile()`, which compiles the model's hooks too."""

    def __init__(self, check: FirstStep, inner: Callable[..., Any]) -> None:
        vars(self).update(vars(inner))  # By these it is known as compiled.
        self.check, self.inner = check, inner

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        measurement, result = self.check.begin(args, kwargs), None
        try:
            return (result := self.inner(*args, **kwargs))
        finally:
            if measurement is not None:
                measurement.note_result(result)


class Measurement:
    """Of the weights, the `given` tensors, what else CUDA has in use, and all that is allocated from now on.

    It ends with the next backward pass, or without a result once none can follow.
    """

    def __init__(self, model: nn.Module, given: object, conclude: Callable[[int], None], state: int = 0) -> None:
        """`state` is the size of an optimizer's state, which may be there already or still to come."""
        weights = [*model.parameters(), *model.buffers()]
        present = [*weights, *(weight.grad for weight in weights if weight.grad is not None), *tensors_in(given)]
        self._resident = bytes_of([compat.local_part(each) for each in dict.fromkeys(present) if not each.is_nested])
        self._conclude, self._events, device = conclude, list[compat.Allocation](), weights[0].device
        others = max(torch.cuda.memory_allocated(device) - self._resident, 0) if has_counter(device) else 0
        self._resident += others + state * (others < state)
        self._running = ExitStack()
        compat.start_profiler()
        self._running.callback(lambda: self._events.extend(compat.stop_profiler(device, "")))
        self._running.enter_context(compat.around_backward(self._run_backward))
        self._witness: Callable[[], _Witness | None] = lambda: None
        self._is_over = False

    @staticmethod
    def can_begin(model: nn.Module) -> bool:
        """There is only one profiler."""
        if not torch.is_grad_enabled() or compat.is_profiling() or compat.backward_pass() >= 0:
            return False
        first = next(chain(model.parameters(), model.buffers()), None)
        return first is not None and not first.is_meta

    def follow(self, module: nn.Module) -> None:
        hook = module.register_forward_hook(lambda module, args, result: self.note_result(result), always_call=True)
        self._running.enter_context(hook)

    def note_result(self, result: Any) -> None:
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
        is_traced = torch.compiler.is_compiling() or compat.is_faking()  # Older compilers show only the latter.
        if self._is_over or creates_graph or compat.backward_pass() >= 0 or is_traced:
            return engine(*args, **kwargs)
        try:
            result = engine(*args, **kwargs)
        finally:
            self._end()
        live, in_use, most = dict[int, int](), 0, 0
        for _, address, change, _ in self._events:
            in_use += live.setdefault(address, change) if change > 0 else -live.pop(address, 0)
            most = max(most, in_use)
        self._conclude(self._resident + most)
        return result


class _Witness:
    """It lives as long as the graph of a call's results."""


def remove(model: nn.Module) -> None:
    for module in model.modules():
        compat.remove_pre_hooks(module, FirstStep)
        if isinstance(around := vars(module).get(compat.COMPILED_CALL), _AroundCompiled):
            vars(module)[compat.COMPILED_CALL] = around.inner
