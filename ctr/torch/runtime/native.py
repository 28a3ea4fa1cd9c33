"""Carry a plan out with PyTorch's own `checkpoint` around modules. Nothing is logged or guarded.

What takes the place of a module's `forward` can be copied, pickled and compiled.
"""

import inspect
import warnings
from collections.abc import Callable, Iterable
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from ctr.torch import compat
from ctr.torch.runtime.guard import BudgetWarning
from ctr.torch.runtime.kv_cache import CACHE_ARGUMENTS
from ctr.torch.runtime.schedule import StepSchedule, path_of, site_of

Forward = Callable[..., Any]
_VERSIONS = 64
"""Blocks that are compiled one by one take a version for each way in which their parts are checkpointed."""
_PLANNED_EAGERLY = (
    "This plan was made for the eager step, and the compiler has its own needs. To have the budget confirmed for the "
    "compiled step, compile the model first, and plan with a step that calls it."
)


class _Wrapper:
    def __init__(self, inner: Forward) -> None:
        self.inner = inner
        self.replaces_own = False
        """Whether the module had that as an attribute of its own."""

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class Checkpointed(_Wrapper):
    """In compiled code, the results of the `kept` operators stay. Eagerly, that would cost more time than it saves."""

    def __init__(self, inner: Forward, kept: tuple[str, ...] = (), is_for_compiling: bool = False) -> None:
        super().__init__(inner)
        self.kept, self.is_for_compiling = kept, is_for_compiling
        self.gives_way = False
        """Whether it is left out of compiled code, where it would put those of the blocks in it out of action."""

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled() or (self.gives_way and torch.compiler.is_compiling()):
            return self.inner(*args, **kwargs)
        count, names = len(args), list(kwargs)
        options: dict[str, Any] = {}
        if torch.compiler.is_compiling():
            _prepare_compiler(self.is_for_compiling)
            if self.kept:
                operators = [getattr(torch.ops.aten, name).default for name in self.kept]
                options["context_fn"] = partial(create_selective_checkpoint_contexts, operators)

        def run(*values: Any) -> Any:
            return self.inner(*values[:count], **dict(zip(names, values[count:], strict=True)))

        # Only among the arguments by position does it look for the device whose random state it must keep.
        return checkpoint(run, *args, *kwargs.values(), use_reentrant=False, **options)


@compat.run_while_tracing
def _prepare_compiler(is_expected: bool) -> None:
    """Planning has seen that no effect outlasts a joint call."""
    compat.allow_effects_in_checkpoints()
    compat.allow_versions(_VERSIONS)
    if not is_expected:
        warnings.warn(_PLANNED_EAGERLY, BudgetWarning, stacklevel=1)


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


def apply(model: nn.Module, schedule: StepSchedule) -> None:
    modules, scheme = dict(model.named_modules(prefix="model")), schedule.fresh
    for path in (paths := modules_of(scheme.joint)):
        kept = scheme.selections[path].kept if path in scheme.selections else ()
        wrapper = Checkpointed(modules[path].forward, kept, schedule.compiled)
        is_in_block = site_of(path) != path
        wrapper.gives_way = not is_in_block and any(inner.startswith(f"{path}.") for inner in paths)
        _install(wrapper, modules[path], is_in_block)
    for path in schedule.without_cache:
        _install(Uncached(modules[path].forward), modules[path], is_in_block=False)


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
