"""Look inside the Python objects that a call receives or keeps."""

from collections import deque
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn, strided

PLAIN_VALUES = (type(None), bool, int, float, complex, str, bytes)
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_NOT_ENTERED = (Tensor, nn.Module, type, ModuleType, FunctionType, MethodType)
_MOST_ITEMS = 10_000  # an attribute may lead to a whole data set


def reachable(start: Any) -> Iterator[Any]:
    """Yield `start` and what it holds, nearest first, without entering modules or code."""
    queue, entered, room = deque([start]), set(), _MOST_ITEMS
    while queue:
        item = queue.popleft()
        yield item
        if isinstance(item, PLAIN_VALUES + _NOT_ENTERED) or id(item) in entered:
            continue
        entered.add(id(item))
        if isinstance(item, _COLLECTIONS):
            members = item
        else:
            members = (item if isinstance(item, dict) else getattr(item, "__dict__", {})).values()  # type: ignore[assignment]
        if len(members) <= room:
            room -= len(members)
            queue.extend(members)


def tensors_in(start: Any) -> list[Tensor]:
    return [item for item in reachable(start) if isinstance(item, Tensor)]


def fingerprint(start: Any) -> list[Any]:
    """A value that changes when an entry or attribute anywhere in `start` is set, added or removed."""
    return [
        item if isinstance(item, PLAIN_VALUES) else len(item) if isinstance(item, (dict, *_COLLECTIONS)) else id(item)
        for item in reachable(start)
    ]


def is_plain(tensor: Tensor) -> bool:
    """Whether the tensor is nothing but a strided view of bytes in one storage."""
    return (
        type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
        and tensor.layout is strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta or tensor.is_conj() or tensor.is_neg())
        and not tensor._is_zerotensor()
    )


def address(tensor: Tensor) -> int:
    """Where the tensor's storage begins, or 0 if it has none."""
    return tensor.untyped_storage().data_ptr() if is_plain(tensor) else 0
