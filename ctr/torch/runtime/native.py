"""Carry a plan out with PyTorch's own `checkpoint` around modules. Nothing is logged or guarded.

What takes the place of a module's `forward` can be copied, pickled and compiled.
"""

import inspect
from collections.abc import Callable, Iterable
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from ctr.torch.runtime.compiled_later import Mode, Transition, no_room, prepare_compiler
from ctr.torch.runtime.kv_cache import CACHE_ARGUMENTS
from ctr.torch.runtime.schedule import Limits, StepSchedule, path_of, site_of

Forward = Callable[..., Any]


class _Wrapper:
    def __init__(self, inner: Forward) -> None:
        self.inner = inner
        self.replaces_own = False
        """Whether the module had that as an attribute of its own."""

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class Checkpointed(_Wrapper):
    """In compiled code, the results of the `kept` operators stay. Eagerly, that would cost more time than it saves."""

    def __init__(self, inner: Forward, kept: tuple[str, ...] = (), mode: Mode | None = None) -> None:
        super().__init__(inner)
        self.kept, self.mode = kept, mode or Mode()
        self.acts_eagerly = self.acts_once_compiled = True
        self.refusal = ""
        """Why it must not be compiled while it follows the eager scheme."""

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        is_compiled = self.mode.is_compiled
        if not (torch.is_grad_enabled() and (self.acts_once_compiled if is_compiled else self.acts_eagerly)):
            return self.inner(*args, **kwargs)
        count, names = len(args), list(kwargs)
        options: dict[str, Any] = {}
        if torch.compiler.is_compiling():
            prepare_compiler("" if is_compiled else self.refusal)
            if self.kept:
                operators = [getattr(torch.ops.aten, name).default for name in self.kept]
                options["context_fn"] = partial(create_selective_checkpoint_contexts, operators)

        def run(*values: Any) -> Any:
            return self.inner(*values[:count], **dict(zip(names, values[count:], strict=True)))

        # Only among the arguments by position does it look for the device whose random state it must keep.
        return checkpoint(run, *args, *kwargs.values(), use_reentrant=False, **options)


class Outermost(_Wrapper):
    """Around the step's first call, to notice that the model has been compiled."""

    def __init__(self, inner: Forward, transition: Transition) -> None:
        super().__init__(inner)
        self.transition = transition

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.transition.call(self.inner, args, kwargs)


class Uncached(_Wrapper):
    """A block that runs twice would fill the key-value cache twice."""

    def __init__(self, inner: Forward) -> None:
        super().__init__(inner)
        self.others = next(n for n, name in enumerate(inspect.signature(inner).parameters) if name in CACHE_ARGUMENTS)
        """How many arguments come before those of the cache."""

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        is_default = len(args) <= self.others and all(kwargs.get(name) is None for name in CACHE_ARGUMENTS)
        if is_default and torch.is_grad_enabled():
            kwargs["use_cache"] = False
        return self.inner(*args, **kwargs)


def modules_of(calls: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(path_of, calls)))


def apply(model: nn.Module, schedule: StepSchedule, limits: Limits | None = None) -> None:
    """Without `limits`, the model follows the one scheme whether it is compiled or not."""
    modules, scheme = dict(model.named_modules(prefix="model")), schedule.fresh
    eager, later = modules_of(scheme.joint), schedule.once_compiled if limits else None
    transition = Transition(modules, schedule.calls, later, limits) if later and limits else None
    mode = transition.mode if transition else Mode()
    for path in dict.fromkeys((*eager, *(later.joint if later else ()))):
        kept = scheme.selections[path].kept if path in scheme.selections else ()
        wrapper = Checkpointed(modules[path].forward, kept, mode)
        wrapper.acts_eagerly, wrapper.acts_once_compiled = path in eager, later is None or path in later.joint
        if any(inner.startswith(f"{path}.") for inner in eager):  # The compiler would ignore those inside it.
            wrapper.refusal = no_room(f"around {path}")
        _install(wrapper, modules[path], is_in_block=site_of(path) != path)
    for path in schedule.without_cache:
        _install(Uncached(modules[path].forward), modules[path], is_in_block=False)
    if transition is not None:
        first = modules[next(iter(schedule.calls))]
        _install(Outermost(first.forward, transition), first, is_in_block=False)


def _install(wrapper: _Wrapper, module: nn.Module, is_in_block: bool) -> None:
    """Blocks share their compiled code only if it is a method. Elsewhere libraries choose what to pass by signature."""
    wrapper.replaces_own = "forward" in vars(module)
    method = wrapper.forward
    module.forward = method if is_in_block else update_wrapper(partial(method), wrapper.inner, updated=())


def remove(model: nn.Module) -> None:
    for attributes in map(vars, model.modules()):
        while isinstance(wrapper := _wrapper_of(attributes.get("forward")), _Wrapper):
            del attributes["forward"]
            if wrapper.replaces_own:
                attributes["forward"] = wrapper.inner


def _wrapper_of(forward: object) -> object:
    return getattr(forward.func if isinstance(forward, partial) else forward, "__self__", None)
