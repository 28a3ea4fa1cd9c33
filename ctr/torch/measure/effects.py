"""Tell whether a call changes anything in Python that outlasts it, and would so do that twice under `checkpoint`.

What its module, its arguments and the user's code can reach is compared before and after the call.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

from ctr.torch import compat
from ctr.torch.measure.attributes import members_of, walk
from ctr.torch.measure.reach import is_library, names_in
from ctr.torch.runtime.objects import PLAIN_VALUES
from ctr.torch.runtime.randomness import GENERATORS, GLOBAL_SOURCES, source_of

Probe = Callable[[], list[Any]]
"""It gives what one object holds at present."""

_RANDOM = "it draws from a random generator that checkpoint does not rewind"
_OWN = "it changes the attributes of a module"
_ARGUMENT = "it changes an object that it is given, such as a key-value cache"
_OUTSIDE = "it changes a global, a class or a closure"
OF_INPUTS = {_OWN, _ARGUMENT}
"""The changes that a second run would be sure to see."""
_LARGEST_ARRAY = 2**20
_HOOKING_LIBRARIES = ("accelerate", "peft")


class Effects:
    def __init__(self) -> None:
        self._of_module: dict[nn.Module, list[tuple[str, Probe]]] = {}
        self._of_class: dict[type, list[tuple[str, Probe]]] = {}

    def watch(self, module: nn.Module, arguments: list[Any]) -> Callable[..., list[str]]:
        """As a call begins. What this returns names the effects that the call has had by then.

        With `of_plain_values=False`, it passes over a number, a string or None that has taken the place of another.
        """
        if (kind := type(module)) not in self._of_class:
            self._of_class[kind] = list(_probes([kind], _OUTSIDE, follows_code=True))
        if module not in self._of_module:
            self._of_module[module] = list(_probes([module], _OWN, follows_code=True))
            self._of_module[module] += [(_OWN, partial(members_of, child)) for child in module.children()]
        probes = [
            (_RANDOM, lambda: [hash(source.get()) for source in GLOBAL_SOURCES[:2]]),
            *self._of_module[module],
            *self._of_class[kind],
            *_probes([item for item in arguments if not isinstance(item, (*PLAIN_VALUES, Tensor))], _ARGUMENT),
        ]
        before = [(effect, probe, probe()) for effect, probe in probes]

        def effects(of_plain_values: bool = True) -> list[str]:
            return [effect for effect, probe, held in before if not _is_same(held, probe(), of_plain_values)]

        return effects


def has_users_hooks(module: nn.Module) -> bool:
    """What those do, such as logging, need not show in any object."""
    homes = (getattr(getattr(hook, "func", hook), "__module__", None) for hook in compat.forward_hooks(module))
    return any(not is_library(home) and not str(home).startswith(_HOOKING_LIBRARIES) for home in homes)


def _is_same(before: list[Any], after: list[Any], of_plain_values: bool) -> bool:
    def are_alike(a: Any, b: Any) -> bool:
        are_plain = type(a) in PLAIN_VALUES and type(b) in PLAIN_VALUES
        return are_plain and (not of_plain_values or (type(a) is type(b) and a == b))

    return len(before) == len(after) and all(a is b or are_alike(a, b) for a, b in zip(before, after, strict=True))


def _probes(roots: list[Any], effect: str, follows_code: bool = False) -> Iterator[tuple[str, Probe]]:
    seen: dict[int, Any] = {}
    while roots:
        further = []
        for item in walk(roots, seen):
            if (probe := _probe(item)) is not None:
                yield _RANDOM if isinstance(item, GENERATORS) else effect, probe
                if follows_code:
                    is_code = isinstance(item, type | FunctionType | MethodType)
                    further += [member for member in probe() if _leads_on(member, is_code)]
        roots, effect = [item for item in further if id(item) not in seen], _OUTSIDE


def _leads_on(member: Any, is_from_code: bool) -> bool:
    """A walk stops at code, and goes no further from there."""
    if isinstance(member, type | FunctionType):
        return not is_library(member.__module__)
    return isinstance(member, MethodType) or (is_from_code and not isinstance(member, (*PLAIN_VALUES, ModuleType)))


def _probe(item: Any) -> Probe | None:
    if isinstance(item, GENERATORS):
        return lambda: [hash(source_of(item).get())] if type(item).__name__ != "SystemRandom" else [object()]
    if isinstance(item, np.ndarray):
        return (lambda: [item.tobytes()]) if item.nbytes <= _LARGEST_ARRAY else None
    if isinstance(item, FunctionType):
        return partial(_variables, item, [] if is_library(item.__module__) else list(names_in(item.__code__)))
    if isinstance(item, MethodType):
        return lambda: [item.__func__, item.__self__]
    if isinstance(item, type):
        own = [base for base in item.__mro__ if not is_library(base.__module__)]
        return lambda: [value for base in own for value in vars(base).values()]
    return None if isinstance(item, Tensor) else partial(members_of, item)


def _variables(function: FunctionType, names: list[str]) -> list[Any]:
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            found.append(cell.cell_contents)
    return [*found, *(function.__defaults__ or ())]
