"""Find the tensors in what a call receives or returns."""

from collections import deque
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn

from ctr.torch.compat import is_plain

PLAIN_VALUES = (type(None), bool, int, float, complex, str, bytes)
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_NOT_ENTERED = (*PLAIN_VALUES, nn.Module, type, ModuleType, FunctionType, MethodType)
_MOST_ITEMS = 10_000  # An attribute may lead to a whole data set.


def tensors_in(start: Any) -> list[Tensor]:
    """Those in `start` and in what it holds, nearest first, without entering modules or code."""
    tensors, queue, entered, room = [], deque([start]), set(), _MOST_ITEMS
    while queue:
        item = queue.popleft()
        if isinstance(item, Tensor):
            tensors.append(item)
        elif not isinstance(item, _NOT_ENTERED) and id(item) not in entered:
            entered.add(id(item))
            members: Any = item
            if not isinstance(item, _COLLECTIONS):
                members = (item if isinstance(item, dict) else getattr(item, "__dict__", {})).values()
            if len(members) <= room:
                room -= len(members)
                queue.extend(members)
    return tensors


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
    return tensor.untyped_storage().data_ptr() if is_plain(tensor) else 0
