"""Where snapshots and tapes lie in the buffers."""

from __future__ import annotations

from typing import Any, NamedTuple

from jax import lax

from ctr.jax.lists import Values, blank, size

STATE, TAPE = 0, 1
_MOST_ROWS = 16


class _Item(NamedTuple):
    buffer: int
    offset: int
    rows: int
    shape: tuple[int, ...]


class Stack:
    """Arrays of one type share a buffer, whose rows have their shape and their sharding.

    A tape can take the place of a snapshot only in the same buffer. So if `may_reshape`, an array also goes into the
    buffer of a smaller one, where it fills a few whole rows.
    """

    def __init__(self, state: Values, tape: Values, may_reshape: bool) -> None:
        self._may_reshape, self._rows = may_reshape, list[Any]()
        for aval in *sorted(state, key=size, reverse=True), *sorted(tape, key=size):
            if not any(self._count(aval, row) for row in self._rows):
                self._rows.append(aval.update(weak_type=False))
        self.strides = [0] * len(self._rows), [0] * len(self._rows)
        """How many rows of each buffer a snapshot takes, and how many a tape."""
        self._items: tuple[list[_Item], list[_Item]] = [], []
        for items, strides, avals in zip(self._items, self.strides, (state, tape), strict=True):
            for aval in avals:
                count, buffer = min((n, at) for at, row in enumerate(self._rows) if (n := self._count(aval, row)))
                items.append(_Item(buffer, strides[buffer], count, aval.shape))
                strides[buffer] += count

    def _count(self, aval: Any, row: Any) -> int:
        """Return how many such rows the array fills, or 0 if it does not belong among them."""
        if aval.update(weak_type=False) == row:
            return 1
        count, rest = divmod(size(aval), size(row) or 1)
        is_whole = size(row) and aval.dtype == row.dtype and not rest
        return count if self._may_reshape and is_whole and count <= _MOST_ROWS else 0

    def bytes(self, heights: list[int]) -> int:
        return sum(height * size(row) for height, row in zip(heights, self._rows, strict=True))

    def empty(self, heights: list[int]) -> list[Any]:
        return [blank(row, height) for height, row in zip(heights, self._rows, strict=True)]

    def _places(self, kind: int, snapshots: Any, tapes: Any) -> list[tuple[_Item, Any]]:
        tops = [snapshots * state + tapes * tape for state, tape in zip(*self.strides, strict=True)]
        return [(item, tops[item.buffer] + item.offset) for item in self._items[kind]]

    def write(self, buffers: Values, kind: int, snapshots: Any, tapes: Any, values: Values) -> list[Any]:
        """Put a snapshot or a tape on top of so many others."""
        buffers = list(buffers)
        for ((at, _, count, _), row), value in zip(self._places(kind, snapshots, tapes), values, strict=True):
            rows = lax.reshape(value, (count, *self._rows[at].shape))
            buffers[at] = lax.dynamic_update_slice_in_dim(buffers[at], rows, row, 0, allow_negative_indices=False)
        return buffers

    def read(self, buffers: Values, kind: int, snapshots: Any, tapes: Any) -> list[Any]:
        return [
            lax.reshape(lax.dynamic_slice_in_dim(buffers[at], row, count, allow_negative_indices=False), shape)
            for (at, _, count, shape), row in self._places(kind, snapshots, tapes)
        ]
