"""Give each module call its id, and send the joint ones through a checkpoint.

A module's path is the expression that reaches it, such as `model.layers.3`. Its first call in a round has that
path as its id, and later ones `path#2`, `path#3`, ... A round is a forward pass and the backward pass after it.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn

from ctr.torch.joint import JointCall
from ctr.torch.kv_cache import leaves_cache_to_default
from ctr.torch.objects import tensors_in


def modules_by_path(model: nn.Module) -> dict[str, nn.Module]:
    """The modules whose calls can be intercepted, which those of TorchScript cannot."""
    found = model.named_modules(prefix="model")
    return {path: module for path, module in found if not isinstance(module, torch.jit.ScriptModule)}


def path_of(call_id: str) -> str:
    path, mark, number = call_id.rpartition("#")
    return path if mark and number.isdigit() else call_id


@dataclass(frozen=True)
class Schedule:
    """All that a model needs to follow a plan."""

    calls: dict[str, int] = field(default_factory=dict)
    """The modules to intercept, and how often a round calls each."""
    joint: tuple[str, ...] = ()
    joint_accumulating: tuple[str, ...] | None = ()
    """Used instead of `joint` in a round that begins with gradients allocated; None if nothing fits then."""
    without_cache: tuple[str, ...] = ()
    planned_in_eval: tuple[str, ...] = ()


class Router:
    """The state that a model's intercepted modules share."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.joint = frozenset(schedule.joint)
        self.counts: dict[str, int] = {}
        self.depth = 0
        self.active = True
        self.round_is_over = True

    def call(self, patch: "RoutedForward", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A call from within the backward pass is the model's own checkpointing at work, not a new round.
        outermost = self.depth == 0 and torch._C._current_graph_task_id() == -1
        if outermost:
            self._enter(patch)
        self.depth += 1
        try:
            if not self.active:
                return patch.original(*args, **kwargs)
            if patch.path in self.schedule.without_cache and leaves_cache_to_default(patch.original, args, kwargs):
                kwargs = self.turn_cache_off(patch.path, kwargs)
            result = self.run(self._next_id(patch.path), patch, args, kwargs)
        finally:
            self.depth -= 1
        if outermost:
            for tensor in tensors_in(result):
                if tensor.grad_fn is not None:
                    tensor.grad_fn.register_prehook(self._note_backward)
        return result

    def _enter(self, patch: "RoutedForward") -> None:
        self.active = self.applies_to(patch)
        limit = self.schedule.calls.get(patch.path)
        if self.active and (self.round_is_over or (limit and self.counts.get(patch.path, 0) >= limit)):
            self.begin_round(patch.module)

    def applies_to(self, patch: "RoutedForward") -> bool:
        """Whether the plan holds for an outermost call, given its module's mode."""
        planned_in_eval = patch.path in self.schedule.planned_in_eval
        if patch.module.training and planned_in_eval:
            warnings.warn("The plan was made in eval mode; training mode may exceed its budget.", stacklevel=1)
        return patch.module.training or planned_in_eval

    def _note_backward(self, gradients: object) -> None:
        if not torch.is_grad_enabled():  # with create_graph=True, differentiating is part of the forward pass
            self.round_is_over = True

    def _next_id(self, path: str) -> str:
        earlier = self.counts.get(path, 0)
        self.counts[path] = earlier + 1
        earlier %= self.schedule.calls.get(path, earlier + 1)  # a longer loop repeats the pattern
        return f"{path}#{earlier + 1}" if earlier else path

    def begin_round(self, module: nn.Module) -> None:
        self.counts, self.round_is_over = {}, False
        joint, accumulating = self.schedule.joint, self.schedule.joint_accumulating
        if accumulating != joint and any(parameter.grad is not None for parameter in module.parameters()):
            if accumulating is None:
                warnings.warn(
                    "This step begins with gradients still allocated, and no scheme fits the budget then. "
                    "Call zero_grad() between steps, or plan for a larger budget.",
                    stacklevel=1,
                )
            else:
                joint = accumulating
        self.joint = frozenset(joint)

    def turn_cache_off(self, path: str, kwargs: dict[str, Any]) -> dict[str, Any]:
        return kwargs | {"use_cache": False}

    def run(self, call_id: str, patch: "RoutedForward", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if call_id not in self.joint:
            return patch.original(*args, **kwargs)
        around = partial(self.around, self.counts.copy(), self.joint)
        return JointCall(call_id, patch.module, patch.original, around).run(args, kwargs)

    @contextmanager
    def around(self, counts: dict[str, int], joint: frozenset[str], call: JointCall, replaying: bool) -> Iterator[None]:
        """Let a replay number its inner calls as the first run did."""
        if not replaying:
            yield
            return
        present = self.counts, self.joint, self.depth, self.active
        self.counts, self.joint, self.depth, self.active = counts.copy(), joint, 1, True
        try:
            yield
        finally:
            self.counts, self.joint, self.depth, self.active = present


class RoutedForward:
    """Stands in for one module's `forward`. An object, not a closure, so that copies and pickles are their own."""

    def __init__(self, module: nn.Module, path: str, router: Router) -> None:
        self.module = module
        self.path = path
        self.router = router
        self.replaced = vars(module).get("forward")

    @property
    def original(self) -> Callable[..., Any]:
        return self.replaced or type(self.module).forward.__get__(self.module)

    __wrapped__ = original  # libraries choose what to pass by inspect.signature(model.forward)

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__", "__code__"):
            return getattr(self.original, name)
        raise AttributeError(name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return self.original(*args, **kwargs)
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self.router.call)(self, args, kwargs)
        return self.router.call(self, args, kwargs)


def intercept(model: nn.Module, router: Router, paths: Iterable[str]) -> None:
    modules = modules_by_path(model)
    for path in paths:
        modules[path].forward = RoutedForward(modules[path], path, router)


def release(model: nn.Module) -> None:
    """Undo `intercept`. A stand-in that something else has since wrapped stays, but only passes calls on."""
    for module in model.modules():
        patch = vars(module).get("forward")
        if isinstance(patch, RoutedForward):
            patch.router.schedule, patch.router.joint = Schedule(), frozenset()
            del module.forward
            if patch.replaced is not None:
                module.forward = patch.replaced
