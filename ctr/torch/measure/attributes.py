"""Remember what objects and containers hold, to put the very same members back."""

import logging
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import cache, partial
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader, Dataset

from ctr.torch import compat
from ctr.torch.runtime.intercept.router import Router
from ctr.torch.runtime.objects import PLAIN_VALUES

Undo = Callable[[], object]

STATEFUL = (nn.Module, Optimizer, LRScheduler, GradScaler, Router)
"""They are searched for, so no walk goes from one into another."""
_CONTAINERS = (OrderedDict, dict, list, set, deque)
_NOT_ENTERED = (*PLAIN_VALUES, *STATEFUL, Enum, type, ModuleType, FunctionType, MethodType)
_DATA = (*_CONTAINERS, tuple, Tensor, np.ndarray)
_DEPTH, _MOST_MEMBERS = 6, 10_000
"""What lies deeper, or in larger containers, is a data set or the like."""
_UNSET = object()


def walk(roots: Iterable[Any], seen: dict[int, Any]) -> Iterator[Any]:
    """The roots and the containers, tensors, arrays and records in them, nearest first. It adds to `seen`."""
    level = list(roots)
    for _ in range(_DEPTH + 1):
        following = []
        for item in level:
            if id(item) not in seen:
                seen[id(item)] = item
                yield item
                following += members_of(item)
        unseen = {id(item): item for item in following if not issubclass(type(item), _NOT_ENTERED)}
        level = [item for key, item in unseen.items() if key not in seen and _can_rewind(item)]


def remember(item: Any) -> list[Undo]:
    """Its class, its attributes, its members and its hooks, but not what is inside those."""
    undo: list[Undo] = []
    for container in (item, _attributes(item)):
        if issubclass(type(container), _CONTAINERS):
            undo.append(partial(_refill, container, _contents(container)))
    undo += [partial(_set_slot, item, slot, _get_slot(item, slot)) for slot in _slots(type(item))]
    if issubclass(type(item), nn.Module | Tensor):  # Parametrizations and lazy layers change it.
        undo.append(partial(_set_class, item, type(item)))
    if issubclass(type(item), Tensor):
        undo.append(partial(_refill_hooks, item, [_contents(table or {}) for table in compat.hook_tables(item)]))
    return undo


def members_of(item: Any) -> list[Any]:
    if issubclass(type(item), Router):
        return []
    members = _contents(item) if issubclass(type(item), (*_CONTAINERS, tuple)) else []
    return [*(members if len(members) <= _MOST_MEMBERS else ()), *_fields(item)]


def _can_rewind(item: Any) -> bool:
    """Not an iterator, a file, a lock or a logger, nor an object that has one, since that would break it."""
    pending, seen = [item], set()
    while pending:
        kind = type(item := pending.pop())
        if id(item) not in seen and not issubclass(kind, (*_NOT_ENTERED, *_DATA)):
            if _is_resource(kind):  # type: ignore[arg-type]
                return False
            seen.add(id(item))
            pending += _fields(item)
    return True


@cache
def _is_resource(kind: type) -> bool:
    is_live = hasattr(kind, "__next__") or hasattr(kind, "__exit__")
    is_live |= kind.__module__.startswith("torch.distributed.")  # FSDP's state cannot be put back in part.
    return is_live or issubclass(kind, logging.Logger | DataLoader | Dataset)


def _attributes(item: Any) -> dict[str, Any] | None:
    """Without asking the object, which may be a proxy."""
    return object.__getattribute__(item, "__dict__") if type(item).__dictoffset__ else None


def _fields(item: Any) -> list[Any]:
    return [*(_attributes(item) or {}).values(), *(_get_slot(item, slot) for slot in _slots(type(item)))]


def _slots(kind: Any) -> list[Any]:
    owners = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    return [slot for owner in owners for slot in owner.values() if type(slot) is MemberDescriptorType]


def _get_slot(item: Any, slot: Any) -> Any:
    try:
        return slot.__get__(item)
    except AttributeError:
        return _UNSET


def _set_slot(item: Any, slot: Any, value: Any) -> None:
    if _get_slot(item, slot) is not value:
        slot.__delete__(item) if value is _UNSET else slot.__set__(item, value)


def _set_class(item: Any, kind: type) -> None:
    if type(item) is not kind:
        item.__class__ = kind


def _refill_hooks(tensor: Tensor, contents: list[list[Any]]) -> None:
    for table, hooks in zip(compat.hook_tables(tensor), contents, strict=True):
        if table is not None:
            _refill(table, hooks)


def _base_of(container: Any) -> Any:
    """Its methods are used, since a subclass's own may refuse, as those of a frozen configuration do."""
    return next(base for base in (*_CONTAINERS, tuple) if issubclass(type(container), base))


def _contents(container: Any) -> list[Any]:
    base = _base_of(container)
    if issubclass(base, dict):
        return [part for item in base.items(container) for part in item]
    return list(base.__iter__(container))


def _refill(container: Any, contents: list[Any]) -> None:
    if not (contents or len(container)):  # Most are a module's empty tables of hooks.
        return
    present, base = _contents(container), _base_of(container)
    if list(map(id, present)) == list(map(id, contents)):
        return
    base.clear(container)
    if issubclass(base, dict):
        for key, value in zip(contents[::2], contents[1::2], strict=True):
            base.__setitem__(container, key, value)
    else:
        (set.update if base is set else base.extend)(container, contents)
