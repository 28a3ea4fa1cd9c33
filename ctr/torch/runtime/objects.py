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
    """Those in nested lists and tuples, in order, as an operator takes and returns them."""
    if isinstance(item, Tensor):
        return [item]
    return [tensor for member in item for tensor in flat_tensors(member)] if isinstance(item, list | tuple) else []


def bytes_of(tensors: list[Tensor]) -> int:
    return sum([tensor.numel() * tensor.element_size() for tensor in tensors])


def address(tensor: Tensor) -> int:
    """Where the tensor's storage begins, or 0 if it has none."""
    return tensor.untyped_storage().data_ptr() if is_plain(tensor) else 0
