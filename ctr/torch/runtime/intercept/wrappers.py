"""Intercept the calls of a model's modules, by putting objects in the place of their `forward`.

They are objects, not closures, so that a copy or a pickle of the model has its own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import nn

from ctr.torch import compat

WRAPPED = ("forward", compat.COMPILED_CALL, "train")


class Receiver(Protocol):
    """The router, as its wrappers know it."""

    is_applied: bool
    modules: dict[str, nn.Module]
    never_compiled: set[str]

    def call(self, wrapper: ForwardWrapper, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
    def intercept(self) -> None: ...
    def suspended(self) -> dict[str, Any]: ...
    def resume(self, state: dict[str, Any]) -> None: ...


def modules_by_path(model: nn.Module) -> dict[str, nn.Module]:
    """The modules whose calls can be intercepted, which those of TorchScript cannot."""
    found = model.named_modules(prefix="model")
    return {path: module for path, module in found if not isinstance(module, torch.jit.ScriptModule)}


class _Replacement:
    def __init__(self, module: nn.Module, attribute: str, router: Receiver) -> None:
        self.module, self.attribute, self.router = module, attribute, router
        self.replaced = vars(module).get(attribute)

    @property
    def original(self) -> Callable[..., Any]:
        return self.replaced or getattr(type(self.module), self.attribute).__get__(self.module)

    __wrapped__ = original  # Libraries choose what to pass by inspect.signature(model.forward).

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any] | None]:
        return vars(self), self.router.suspended() if self.module is self.router.modules.get("model") else None

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any] | None]) -> None:
        attributes, plan = state
        vars(self).update(attributes)
        if plan is not None:
            self.router.resume(plan)

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__", "__code__"):
            return getattr(self.original, name)
        raise AttributeError(name)


class ForwardWrapper(_Replacement):
    def __init__(self, module: nn.Module, attribute: str, router: Receiver, path: str) -> None:
        super().__init__(module, attribute, router)
        self.path = path

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not (torch.is_grad_enabled() and self.router.is_applied):
            return self.original(*args, **kwargs)
        if not torch.compiler.is_compiling():
            return self.router.call(self, args, kwargs)
        if self.path in self.router.never_compiled:
            return torch.compiler.disable(self.router.call)(self, args, kwargs)
        return self.original(*args, **kwargs)


class TrainWrapper(_Replacement):
    """Some models put back their modules' `forward` whenever they change mode."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self.original(*args, **kwargs)
        if self.router.is_applied:
            self.router.intercept()
        return result


def intercept(modules: dict[str, nn.Module], router: Receiver, enters_compiled: bool = False) -> set[str]:
    """Give each module a wrapper unless it has one, and return the compiled blocks, which count as one call each.

    While they are made to run eagerly, it `enters_compiled` blocks like any others.
    """
    compiled: list[str] = []
    later = _later_wrappers(modules)
    for path, module in modules.items():
        if compiled and path.startswith(f"{compiled[-1]}."):
            _restore(module, "forward")  # The compiler would compile each block anew for its own wrappers.
            continue
        if module in later and _is_block(path, modules):
            _restore(module, "forward")
            module = later[module]
        attributes, attribute = vars(module), "forward"
        is_in_place = attributes.get(compat.COMPILED_CALL) is not None
        if (
            (is_in_place or _is_compiled(attributes.get("forward")))
            and _is_block(path, modules)
            and not enters_compiled
        ):
            compiled.append(path)
            if is_in_place:
                attribute = compat.COMPILED_CALL
                _restore(module, "forward")
        if getattr(attributes.get(attribute), "router", None) is not router:
            attributes[attribute] = ForwardWrapper(module, attribute, router, path)
    model = modules.get("model")
    if model is not None and not isinstance(vars(model).get("train"), TrainWrapper):
        vars(model)["train"] = TrainWrapper(model, "train", router)
    return set(compiled)


def _later_wrappers(modules: dict[str, nn.Module]) -> dict[nn.Module, nn.Module]:
    """The modules that have been replaced by what `torch.compile` made of them since the plan was applied."""
    if not compat.has_compiled():
        return {}
    known = set(modules.values())
    children = {child for module in known for child in compat.own_modules(module) if child is not None}
    return {inner: child for child in children - known if (inner := compat.inside_compile(child)) is not None}


def _is_compiled(forward: Any) -> bool:
    return forward is not None and compat.is_compiled(
        forward.replaced if isinstance(forward, ForwardWrapper) else forward
    )


def _is_block(path: str, modules: dict[str, nn.Module]) -> bool:
    """Recomputing most of a model in one piece would save nothing."""
    return 2 * sum(1 for _ in modules[path].modules()) <= len(modules)


def release(model: nn.Module) -> None:
    """Undo `intercept`. A wrapper that something else has since wrapped stays, but only passes calls on."""
    for module in model.modules():
        for attribute in WRAPPED:
            if isinstance(replacement := vars(module).get(attribute), _Replacement):
                replacement.router.is_applied = False
                _restore(module, attribute)


def _restore(module: nn.Module, attribute: str) -> None:
    if isinstance(replacement := vars(module).get(attribute), _Replacement):
        del vars(module)[attribute]
        if replacement.replaced is not None:
            vars(module)[attribute] = replacement.replaced
