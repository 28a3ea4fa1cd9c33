"""Find the objects that a step can get at, without running it and without touching any."""

import gc
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from torch import Tensor

# Their own globals lead to every object of the process, and hold no state of a training run.
_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "transformers", "diffusers", "ctr", "IPython"}


def reachable_instances(roots: Iterable[Any], classes: tuple[type, ...]) -> list[Any]:
    """Follow references, and from a function only the globals that its code names."""
    seen: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        item = pending.pop()
        if id(item) not in seen:
            seen[id(item)] = item
            pending += [other for other in _referents(item) if gc.is_tracked(other) or issubclass(type(other), classes)]
    return [item for item in seen.values() if issubclass(type(item), classes)]


def _referents(item: Any) -> list[Any]:
    kind = type(item)
    if issubclass(kind, Tensor | ModuleType | FrameType) or (kind is dict and "__builtins__" in item):
        return []
    if issubclass(kind, type):
        return [] if is_library(vars(item).get("__module__")) else [*vars(item).values(), *item.__bases__]
    if kind is not FunctionType:
        return gc.get_referents(item)
    own = [item.__closure__, item.__defaults__, item.__kwdefaults__, vars(item)]
    if is_library(item.__globals__.get("__name__")):
        return own
    names = set(names_in(item.__code__))
    found = [space[name] for space in (item.__globals__, sys.modules) for name in names if name in space]
    modules: set[int] = set()
    for other in found:  # The list grows, since `package.module.generator` takes several steps.
        if issubclass(type(other), ModuleType) and id(other) not in modules:
            modules.add(id(other))
            space = object.__getattribute__(other, "__dict__")
            if not is_library(space.get("__name__")):
                found += [space[name] for name in names if name in space]
    return own + found


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def is_library(module: object) -> bool:
    return not isinstance(module, str) or (module != "__main__" and module.partition(".")[0] in _LIBRARIES)
