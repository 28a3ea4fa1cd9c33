"""What a value on the tape holds: its arrays, and the processes that share it."""

from __future__ import annotations

import sys
import weakref
import zlib
from array import array
from collections.abc import Callable, Iterator
from numbers import Number
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from pyadjoint import Block
from pyadjoint.block_variable import BlockVariable
from pyadjoint.overloaded_type import OverloadedType

_BUFFERS = (bytes, bytearray, array)
_NO_DATA = (str, type, type(None), FunctionType, MethodType, ModuleType, Block, BlockVariable, np.dtype)
_BOOKKEEPING = {"_block_variable", "block_variable"}
_DEPTH = 4


def size_of(value: object, original: object = None) -> int | None:
    """The bytes of its arrays, but for those that it shares with the original. None if its data cannot be seen."""
    leaves = list(_leaves(value, original))
    size = sum(map(_bytes, leaves))
    return size if size or all(isinstance(leaf, Number) or _is_array(leaf) for leaf in leaves) else None


def checksum(value: object, original: object = None) -> int | None:
    """Of its arrays, or None unless all of them are NumPy's."""
    found = None
    for leaf in filter(_is_array, _leaves(value, original)):
        if not isinstance(leaf, np.ndarray) or leaf.dtype.hasobject:
            return None
        found = zlib.crc32(np.ascontiguousarray(leaf).data, found or 0)
    return found


def has_changed(value: object, copy: object) -> bool:
    """Whether it has NumPy arrays of the same shapes as its copy has, and they are no longer equal."""
    mine, its = _own_values(value, copy), _own_values(copy, value)
    if [each.shape for each in mine] != [each.shape for each in its]:
        return False
    return any((a != b).any() and not np.array_equal(a, b, equal_nan=True) for a, b in zip(mine, its, strict=True))


def fingerprint(value: object) -> int:
    """Of its floating-point values."""
    found = 0
    for each in _own_values(value, None):
        found = zlib.crc32(np.ascontiguousarray(each).data, found)
    return found


def watched(value: object, original: object) -> weakref.ref | None:
    """A weak reference to one of its arrays."""
    return next((weakref.ref(leaf) for leaf in _leaves(value, original) if isinstance(leaf, np.ndarray)), None)


def variables_in(checkpoint: object) -> list[BlockVariable]:
    """Firedrake saves no copy of an assigned function or a boundary condition, but the variable that it came from."""
    parts = [checkpoint, *getattr(checkpoint, "__dict__", {}).values()]
    return [part for part in parts if isinstance(part, BlockVariable) and part.output is not checkpoint]


def finite_element_arrays(value: Any) -> list[np.ndarray] | None:
    if hasattr(value, "dat"):  # Firedrake
        return [each._data for each in value.dat]
    if hasattr(getattr(value, "x", None), "array"):  # DOLFINx
        return [value.x.array]
    return None


def shared_with(original: object) -> Callable[[object], bool]:
    """Tells whether a part of its checkpoint is none of that checkpoint's own data."""
    parts = {id(part) for part in (original, *(_parts(original) or ()))}
    return lambda part: id(part) in parts or (isinstance(part, _NO_DATA) and not isinstance(part, str))


def communicator(value: Any) -> Any:
    """That of a function of Firedrake or DOLFINx, or None."""
    mesh = getattr(getattr(value, "function_space", None), "mesh", value)
    return getattr(mesh, "comm", None)


def _own_values(value: Any, original: object) -> list[np.ndarray]:
    """Without the ghost values of other ranks, which a library brings up to date whenever it needs them."""
    if hasattr(value, "dat"):  # Firedrake
        return [each._data[: each.dataset.size] for each in value.dat]
    if hasattr(getattr(value, "x", None), "index_map"):  # DOLFINx
        return [value.x.array[: value.x.index_map.size_local * value.x.block_size]]
    return [leaf for leaf in _leaves(value, original) if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "fc"]


def _leaves(value: Any, original: object, depth: int = _DEPTH, seen: set[int] | None = None) -> Iterator[Any]:
    """The arrays and numbers in it, and the objects that cannot be looked into."""
    if seen is None:
        seen = {id(part) for part in _parts(original) or ()} if original is not None else set()
    if isinstance(value, _NO_DATA) or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, OverloadedType) and (arrays := finite_element_arrays(value)) is not None:
        yield from arrays
    elif isinstance(value, Number) or _is_array(value) or (parts := _parts(value)) is None:
        yield value
    elif depth:
        for part in parts:
            yield from _leaves(part, None, depth - 1, seen)


def _parts(value: Any) -> list[Any] | None:
    if isinstance(value, list | tuple | set):
        return list(value)
    if isinstance(value, dict):
        return list(value.values())
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    if not slots and not hasattr(value, "__dict__"):
        return None
    names = [*getattr(value, "__dict__", ()), *slots]
    return [getattr(value, name, None) for name in names if name not in _BOOKKEEPING and not name.endswith("__")]


def _is_array(value: object) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], float) and len(value) > 1
    has_bytes = isinstance(getattr(value, "nbytes", None), int) and not isinstance(value, Number)
    return has_bytes or isinstance(value, _BUFFERS)


def _bytes(leaf: Any) -> int:
    if not _is_array(leaf):
        return 0
    if isinstance(leaf, list | tuple):
        return sys.getsizeof(leaf) + len(leaf) * sys.getsizeof(leaf[0])
    return sys.getsizeof(leaf) if isinstance(leaf, _BUFFERS) else leaf.nbytes
