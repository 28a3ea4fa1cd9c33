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

from ctr._base.errors import InputError
from ctr.torch import compat
from ctr.torch.runtime.identity import is_compiled_module
from ctr.torch.runtime.kv_cache import CACHE_ARGUMENTS
from ctr.torch.runtime.schedule import OnceCompiled, StepSchedule, path_of, site_of

Forward = Callable[..., Any]
_VERSIONS = 64
"""Blocks that are compiled one by one take a version for each way in which their parts are checkpointed."""
_NO_ROOM = (
    "this plan was made for the eager step, and its budget leaves too little room for a model that is compiled {}. "
    "Compile the model first, and plan with a step that calls it."
)


class NoRoomToCompileError(InputError, AssertionError):
    """The compiler hides most kinds of error in one of its own, but lets an AssertionError through."""


class _Mode:
    """The wrappers of one model share it."""

    def __init__(self) -> None:
        self.is_compiled = False


class _Wrapper:
    def __init__(self, inner: Forward) -> None:
        self.inner = inner
        self.replaces_own = False
        """Whether the module had that as an attribute of its own."""

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class Checkpointed(_Wrapper):
    """In compiled code, the results of the `kept` operators stay. Eagerly, that would cost more time than it saves."""

    def __init__(self, inner: Forward, kept: tuple[str, ...] = (), mode: _Mode | None = None) -> None:
        super().__init__(inner)
        self.kept, self.mode = kept, mode or _Mode()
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
            _prepare_compiler("" if is_compiled else self.refusal)
            if self.kept:
                operators = [getattr(torch.ops.aten, name).default for name in self.kept]
                options["context_fn"] = partial(create_selective_checkpoint_contexts, operators)

        def run(*values: Any) -> Any:
            return self.inner(*values[:count], **dict(zip(names, values[count:], strict=True)))

        # Only among the arguments by position does it look for the device whose random state it must keep.
        return checkpoint(run, *args, *kwargs.values(), use_reentrant=False, **options)


@compat.run_while_tracing
def _prepare_compiler(refusal: str) -> None:
    """Planning has seen that no effect outlasts a joint call."""
    if refusal:
        raise NoRoomToCompileError(refusal)
    compat.allow_effects_in_checkpoints()
    compat.allow_versions(_VERSIONS)


class _Parts:
    """The blocks that the step calls, and the modules outside them."""

    def __init__(self, modules: dict[str, nn.Module], called: Iterable[str]) -> None:
        splits = [split for path in called if site_of((split := path.rpartition("."))[0]) == split[0]]
        self.places = [(modules[parent], name) for parent, _, name in splits if parent]
        self.compiled_before = [split[2] for split in splits if is_compiled_module(modules["".join(split)])]
        """The plan's own wrappers may hide these."""

    def compiled(self) -> list[str]:
        """Each by the last part of its path."""
        now = [name for parent, name in self.places if is_compiled_module(getattr(parent, name))]
        return self.compiled_before + now


class Switch(_Wrapper):
    """Around the step's first call. Once the model has been compiled, it turns to the scheme for that, for good."""

    def __init__(self, inner: Forward, mode: _Mode, scheme: OnceCompiled, parts: _Parts) -> None:
        super().__init__(inner)
        self.mode, self.parts = mode, parts
        self.refusal_of_blocks = "" if scheme.fits_in_blocks else _NO_ROOM.format("block by block")
        self.refusal_of_whole = "" if scheme.fits_as_a_whole else _NO_ROOM.format("as a whole")

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled():
            if torch.compiler.is_compiling():
                _prepare_compiler(self.refusal_of_whole)
                self.mode.is_compiled = True
            elif not self.mode.is_compiled and (names := self.parts.compiled()):
                if refusal := self.refusal_of_blocks if all(map(str.isdigit, names)) else self.refusal_of_whole:
                    raise NoRoomToCompileError(refusal)
                self.mode.is_compiled = True
        return self.inner(*args, **kwargs)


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
    modules, scheme, mode = dict(model.named_modules(prefix="model")), schedule.fresh, _Mode()
    eager, later, parts = modules_of(scheme.joint), schedule.once_compiled, _Parts(modules, schedule.calls)
    for path in dict.fromkeys((*eager, *(later.joint if later else ()))):
        kept = scheme.selections[path].kept if path in scheme.selections else ()
        wrapper = Checkpointed(modules[path].forward, kept, mode)
        wrapper.acts_eagerly, wrapper.acts_once_compiled = path in eager, later is None or path in later.joint
        if any(inner.startswith(f"{path}.") for inner in eager):  # The compiler would ignore those inside it.
            wrapper.refusal = _NO_ROOM.format(f"around {path}")
        _install(wrapper, modules[path], is_in_block=site_of(path) != path)
    for path in schedule.without_cache:
        _install(Uncached(modules[path].forward), modules[path], is_in_block=False)
    if later is not None and (later.joint != eager or not later.fits_as_a_whole):
        first = modules[next(iter(schedule.calls))]
        _install(Switch(first.forward, mode, later, parts), first, is_in_block=False)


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
