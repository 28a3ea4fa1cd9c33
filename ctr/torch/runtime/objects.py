"""Find the tensors in what a call receives or returns."""

from collections import deque
from collections.abc import Callable, Collection
from functools import lru_cache
from operator import methodcaller
from types import FunctionType, MethodType, ModuleType
from typing import Any, cast

import torch
from torch import Tensor, nn

from ctr.torch.compat import address_of, is_plain

PLAIN_VALUES = (type(None), bool, int, float, complex, str, bytes)
_PLAIN_TYPES = frozenset((*PLAIN_VALUES, torch.dtype, torch.device, torch.Size))
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_NOT_ENTERED = (*PLAIN_VALUES, nn.Module, type, ModuleType, FunctionType, MethodType)
_MOST_ITEMS = 10_000  # An attribute may lead to a whole data set.


def tensors_in(start: Any) -> list[Tensor]:
    """Those in `start` and in what it holds, nearest first, without entering modules or code."""
    tensors, queue, entered, room = [], [start], set(), _MOST_ITEMS
    for item in queue:  # It grows as it is read.
        if type(item) in _PLAIN_TYPES:
            continue
        if isinstance(item, Tensor):
            tensors.append(item)
        elif id(item) not in entered and len(members := _members_of(cast(type, type(item)))(item)) <= room:
            entered.add(id(item))
            room -= len(members)
            queue += members
    return tensors


@lru_cache(maxsize=1024)
def _members_of(kind: Any) -> Callable[[Any], Collection[Any]]:
    """Each call of a module looks through its arguments, and asking for their classes would take most of that time."""
    if issubclass(kind, _NOT_ENTERED):
        return lambda item: ()
    if issubclass(kind, _COLLECTIONS):
        return lambda item: item
    return methodcaller("values") if issubclass(kind, dict) else lambda item: getattr(item, "__dict__", {}).values()


def flat_tensors(item: Any) -> list[Tensor]:
    """Those in a list or tuple, and in plain lists, tuples and dicts within it, in the order of the log."""
    if isinstance(item, Tensor):
        return [item]
    tensors: list[Tensor] = []
    for member in item if isinstance(item, list | tuple) else ():
        if isinstance(member, Tensor):
            tensors.append(member)
        elif type(member) in (list, tuple, dict):
            tensors += flat_tensors([*member.values()] if type(member) is dict else member)
    return tensors


def bytes_of(tensors: list[Tensor]) -> int:
    return sum([tensor.numel() * tensor.element_size() for tensor in tensors])


def address(tensor: Tensor) -> int:
    """Where the tensor's storage begins, or 0 if it has none."""
    return address_of(tensor.untyped_storage()) if is_plain(tensor) else 0
