"""Where snapshots and tapes lie in the buffers."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

from jax import lax

from ctr.jax.lists import Values, blank, size

STATE, TAPE = 0, 1


class Stack:
    """Arrays of one type share a buffer, which has their sharding. If it is flat, all of one dtype do.

    Flat buffers waste nothing, since a tape can take the place of a snapshot of any shape, but cannot be sharded.
    """

    def __init__(self, state: Values, tape: Values, is_flat: bool) -> None:
        self._is_flat, self._items = is_flat, (list[Any](), list[Any]())
        numbers: dict[Any, int] = {}
        self.strides: tuple[list[int], list[int]] = [], []
        """How many rows of each buffer a snapshot takes, and how many a tape."""
        for kind, avals in (STATE, state), (TAPE, tape):
            for aval in avals:
                row = aval.update(weak_type=False)
                row = row.update(shape=(), sharding=None) if is_flat else row
                if (buffer := numbers.setdefault(row, len(numbers))) == len(self.strides[kind]):
                    self.strides[STATE].append(0)
                    self.strides[TAPE].append(0)
                self._items[kind].append((buffer, self.strides[kind][buffer], aval.shape))
                self.strides[kind][buffer] += prod(aval.shape) if is_flat else 1
        self._rows = list(numbers)

    def bytes(self, heights: list[int]) -> int:
        return sum(height * size(row) for height, row in zip(heights, self._rows, strict=True))

    def empty(self, heights: list[int]) -> list[Any]:
        return [blank(row, height) for height, row in zip(heights, self._rows, strict=True)]

    def _places(self, kind: int, snapshots: Any, tapes: Any) -> Iterator[tuple[int, Any, tuple[int, ...]]]:
        tops = [snapshots * state + tapes * tape for state, tape in zip(*self.strides, strict=True)]
        return ((buffer, tops[buffer] + offset, shape) for buffer, offset, shape in self._items[kind])

    def write(self, buffers: Values, kind: int, snapshots: Any, tapes: Any, values: Values) -> list[Any]:
        """Put a snapshot or a tape on top of so many others."""
        buffers = list(buffers)
        for (buffer, row, shape), value in zip(self._places(kind, snapshots, tapes), values, strict=True):
            rows = lax.reshape(value, (prod(shape),)) if self._is_flat else lax.expand_dims(value, [0])
            buffers[buffer] = lax.dynamic_update_slice_in_dim(
                buffers[buffer], rows, row, 0, allow_negative_indices=False
            )
        return buffers

    def read(self, buffers: Values, kind: int, snapshots: Any, tapes: Any) -> list[Any]:
        values = []
        for buffer, row, shape in self._places(kind, snapshots, tapes):
            count = prod(shape) if self._is_flat else 1
            rows = lax.dynamic_slice_in_dim(buffers[buffer], row, count, allow_negative_indices=False)
            values.append(lax.reshape(rows, shape) if self._is_flat else lax.squeeze(rows, [0]))
        return values
