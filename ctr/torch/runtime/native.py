"""Carry a plan out with PyTorch's own `checkpoint` around modules. Nothing is logged or guarded.

What takes the place of a module's `forward` can be copied, pickled and compiled, and has no state. Whatever differs
for compiled code is settled while the compiler traces it.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial, update_wrapper
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from ctr._base.errors import InputError
from ctr.torch import compat
from ctr.torch.runtime.kv_cache import CACHE_ARGUMENTS
from ctr.torch.runtime.schedule import OnceCompiled, StepSchedule, block_of, parents_of, path_of

Forward = Callable[..., Any]

_VERSIONS = 64
"""Blocks that are compiled one by one take a version for each way in which their parts are checkpointed."""
_NO_ROOM = (
    "this plan was made for the eager step, and its budget leaves too little room for a model that is compiled {}. "
    "Compile the model first, and plan with a step that calls it."
)


class NoRoomToCompileError(InputError, AssertionError):
    """The compiler hides most kinds of error in one of its own, but lets an AssertionError through."""


@compat.run_while_tracing
def _refuse(way: str) -> None:
    raise NoRoomToCompileError(_NO_ROOM.format(way))


@compat.run_while_tracing
def _prepare_compiler() -> None:
    """Planning has seen that no effect outlasts a joint call."""
    compat.allow_effects_in_checkpoints()
    compat.allow_versions(_VERSIONS)


class _Wrapper:
    def __init__(self, inner: Forward) -> None:
        self.inner = inner
        self.replaces_own = False
        """Whether the module had that as an attribute of its own."""

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class Checkpointed(_Wrapper):
    """In compiled code, the results of the `kept` operators stay. Eagerly, that would cost more time than it saves."""

    def __init__(
        self, inner: Forward, kept: tuple[str, ...] = (), acts_eagerly: bool = True, acts_compiled: bool = True
    ) -> None:
        super().__init__(inner)
        self.kept, self.acts_eagerly, self.acts_compiled = kept, acts_eagerly, acts_compiled

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        is_traced = torch.compiler.is_compiling()
        if not (torch.is_grad_enabled() and (self.acts_compiled if is_traced else self.acts_eagerly)):
            return self.inner(*args, **kwargs)
        count, names = len(args), list(kwargs)
        options: dict[str, Any] = {}
        if is_traced:
            _prepare_compiler()
            if self.kept:
                operators = [getattr(torch.ops.aten, name).default for name in self.kept]
                options["context_fn"] = partial(create_selective_checkpoint_contexts, operators)

        def run(*values: Any) -> Any:
            return self.inner(*values[:count], **dict(zip(names, values[count:], strict=True)))

        # Only among the arguments by position does it look for the device whose random state it must keep.
        return checkpoint(run, *args, *kwargs.values(), use_reentrant=False, **options)


class EagerOnly(_Wrapper):
    """Compiled for training, this module would pass the budget. `way` says how the model is compiled then."""

    def __init__(self, inner: Forward, way: str) -> None:
        super().__init__(inner)
        self.way = way

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() and torch.is_grad_enabled():
            _refuse(self.way)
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


class _Rewrapping(_Wrapper):
    """Around `train`. Transformers chooses its modules' `forward` anew whenever the mode changes."""

    def __init__(self, inner: Forward, places: list["_Place"]) -> None:
        super().__init__(inner)
        self.places = places

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        before = [vars(place.module).get("forward") for place in self.places]
        result = self.inner(*args, **kwargs)
        for place, earlier in zip(self.places, before, strict=True):
            present = vars(place.module).get("forward")
            if present is not earlier and _wrapper_of(present) is None:
                place.wrap()
        return result


class _Place(NamedTuple):
    module: nn.Module
    is_in_block: bool
    wrappers: list[Callable[[Forward], _Wrapper]]
    """What makes them, from the inside out."""

    def wrap(self) -> None:
        """Blocks share compiled code only if it is a method. Elsewhere libraries choose what to pass by signature."""
        for make in self.wrappers:
            wrapper = make(self.module.forward)
            wrapper.replaces_own, method = "forward" in vars(self.module), wrapper.forward
            self.module.forward = (
                method if self.is_in_block else update_wrapper(partial(method), wrapper.inner, updated=())
            )


def modules_of(calls: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(path_of, calls)))


def apply(model: nn.Module, schedule: StepSchedule) -> None:
    modules, scheme, later = dict(model.named_modules(prefix="model")), schedule.fresh, schedule.once_compiled
    eager, compiled = set(modules_of(scheme.joint)), set(later.joint if later else ())
    refused = _eager_only(list(schedule.calls), eager, later) if later else {}
    # A wrapper around a `forward` that has been compiled already is never traced.
    untraced = {path for path in (*compiled, *refused) if compat.is_compiled(modules[path].forward)}
    for path in untraced & refused.keys():
        _refuse(refused[path])
    # The compiler ignores a checkpoint inside another. The others stay, since only a part of a block may be compiled.
    yielding, acting = parents_of(compiled), eager | untraced
    wrappers: dict[str, list[Callable[[Forward], _Wrapper]]] = defaultdict(list)
    for path in eager | compiled:
        kept = scheme.selections[path].kept if path in scheme.selections else ()
        wrappers[path].append(
            partial(Checkpointed, kept=kept, acts_eagerly=path in acting, acts_compiled=path not in yielding)
        )
    for path in schedule.without_cache:
        wrappers[path].append(Uncached)
    for path, way in refused.items():
        wrappers[path].append(partial(EagerOnly, way=way))
    places = [_Place(modules[path], block_of(path) is not None, makers) for path, makers in wrappers.items()]
    for place in places:
        place.wrap()
    rewrapping = _Rewrapping(model.train, places)
    rewrapping.replaces_own, vars(model)["train"] = "train" in vars(model), rewrapping.forward


def _eager_only(called: list[str], joint: set[str], later: OnceCompiled) -> dict[str, str]:
    blocks = set(filter(None, map(block_of, called)))
    parts = () if later.fits_in_blocks else blocks | (joint & parents_of(joint))
    whole = () if later.fits_as_a_whole else parents_of(blocks).intersection(called) or called[:1]
    return dict.fromkeys(parts, "block by block") | dict.fromkeys(whole, "as a whole")


def remove(model: nn.Module) -> None:
    for attributes, name in product(map(vars, model.modules()), ("forward", "train")):
        while (wrapper := _wrapper_of(attributes.get(name))) is not None:
            del attributes[name]
            if wrapper.replaces_own:
                attributes[name] = wrapper.inner


def _wrapper_of(method: object) -> _Wrapper | None:
    owner = getattr(method.func if isinstance(method, partial) else method, "__self__", None)
    return owner if isinstance(owner, _Wrapper) else None
