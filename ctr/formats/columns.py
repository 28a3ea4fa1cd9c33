"""The calls' fields, checked a column at a time and turned into arrays.

Millions of values are too many to check one by one. So each column is first tested in bulk for the usual case, and
only one that fails is read value by value, which converts what is unusual and names the call that is wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr._base.errors import InputError, located, quoted, unknown
from ctr._base.exact import decimal_places, read_number, to_ticks
from ctr._base.records import read_label
from ctr.model.arrays import FREE, MODES, Ticks


class Columns:
    """Each column can be taken once. Numbers come as int64, or else as an object array of ints and Decimals."""

    def __init__(self, values: dict[str, list[Any]]) -> None:
        self._values, self.ids = values, values.pop("id")
        self._types = {name: set(map(type, column)) for name, column in values.items()}
        if set(map(type, self.ids)) != {str} or not all(self.ids):
            self.ids = [_read_id(number, label) for number, label in enumerate(self.ids, 1)]

    def error(self, row: int, name: str, problem: object) -> InputError:
        return InputError(f"call {quoted(self.ids[row])}, field {name!r}: {problem}")

    def reorder(self, rows: list[int]) -> None:
        for column in self.ids, *self._values.values():
            column[:] = map(column.copy().__getitem__, rows)

    def require(self, name: str, start: int = 0) -> None:
        for row in self._gaps(name, self._values[name]) if name in self._values else range(len(self.ids)):
            if row >= start:
                raise self.error(row, name, "it is missing")

    def labels(self, name: str) -> list[Any]:
        if name not in self._values:
            return [None] * len(self.ids)
        column = self._values.pop(name)
        is_usual = self._types[name] <= {str, NoneType} and "" not in column
        return column if is_usual else self._read(name, column, read_label)

    def modes(self, name: str) -> NDArray[np.int8]:
        if name not in self._values:
            return np.full(len(self.ids), FREE, np.int8)
        return np.array([code or FREE for code in self._read(name, self._values.pop(name), _read_mode)], np.int8)

    def numbers(self, name: str, absent: int) -> NDArray[Any]:
        if name not in self._values:
            return np.full(len(self.ids), absent)
        column = self._values.pop(name)
        gaps = self._gaps(name, column)
        for row in gaps:
            column[row] = 0
        numbers = _plain_integers(column, self._types[name] - {NoneType})
        if numbers is None:
            numbers = np.array(self._read(name, column, read_number), object)
        numbers[gaps] = absent
        return numbers

    def segments(self, name: str, counts: NDArray[np.int64]) -> NDArray[Any]:
        """All calls' segments in one array. A call that gives none has zeros."""
        if name not in self._values:
            return np.zeros(counts.sum(), np.int64)
        column = self._values.pop(name)
        if self._types[name] != {list}:
            pairs = zip(column, counts.tolist(), strict=True)
            column = [[0] * count if sizes is None else _as_list(sizes) for sizes, count in pairs]
        flat = list(chain.from_iterable(column))
        numbers = _plain_integers(flat, set(map(type, flat)))
        if numbers is None:
            column = self._read(name, column, lambda sizes: list(map(read_number, sizes)))
            numbers = np.array(list(chain.from_iterable(column)), object)
        for row in np.flatnonzero(np.fromiter(map(len, column), np.int64, len(column)) != counts):
            needed = f"a call with {counts[row] - 1} callee(s) needs {counts[row]}"
            raise self.error(int(row), name, f"it has {len(column[row])} segment(s), but {needed}")
        return numbers

    def _gaps(self, name: str, column: list[Any]) -> list[int]:
        """The rows that do not give this field."""
        if NoneType not in self._types[name]:
            return []
        if self._types[name] == {int, NoneType} and column[0] is None and column.count(None) == 1:
            return [0]  # Mostly it is the root alone.
        return [row for row, value in enumerate(column) if value is None]

    def _read(self, name: str, column: list[Any], convert: Callable[[Any], Any]) -> list[Any]:
        for row, value in enumerate(column):
            if value is not None:
                try:
                    column[row] = convert(value)
                except InputError as problem:
                    raise self.error(row, name, problem) from None
        return column


def in_ticks(*columns: NDArray[Any]) -> tuple[int, list[Ticks]]:
    """The decimal places that the columns need, and the columns in that many. A negative mark stays as it is."""
    decimals = {number for column in columns if column.dtype == object for number in column if type(number) is Decimal}
    if not decimals:
        return 0, list(columns)
    places = max(map(decimal_places, decimals))
    return places, [np.array([n if n <= -1 else to_ticks(n, places) for n in c.tolist()], object) for c in columns]


def _plain_integers(values: list[Any], types: set[type]) -> NDArray[np.int64] | None:
    with suppress(OverflowError):
        if types == {int} and (numbers := np.fromiter(values, np.int64, len(values))).min() >= 0:
            return numbers
    return None


def _as_list(value: Any) -> list[Any]:
    """A leaf may give its one segment as a bare number."""
    is_list = (
        type(value) is not int and isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set)
    )
    return list(value) if is_list else [value]


def _read_id(number: int, label: object) -> str:
    if type(label) is str and label:
        return label
    with located(f"call number {number}, field 'id'"):
        if label is None:
            raise InputError("it is missing")
        return read_label(label)


def _read_mode(value: object) -> int:
    if value not in MODES:
        raise unknown("mode", value, filter(None, MODES))
    return MODES.index(value)
