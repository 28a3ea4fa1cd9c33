"""The calls' fields, checked and turned into arrays.

Millions of values are too many to check one by one. So the calls come in batches, and each field of a batch is tested
in bulk for the usual case. Only one that fails is read value by value, which converts what is unusual and names the
call that is wrong.
"""

from __future__ import annotations

from collections import defaultdict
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
from ctr.model.arrays import MODES, NO_RESULT, Ticks
from ctr.model.terms import MAX_REPEAT

LABEL_FIELDS = ("id", "parent", "name", "site")
SEGMENT_FIELDS = ("tape", "overhead")
NUMBER_FIELDS = ("checkpoint", "result", "cost", "state", "repeat")
LOOP_FIELDS = ("state", "repeat")
CALL_FIELDS = (*LABEL_FIELDS, *SEGMENT_FIELDS, "checkpoint", "result", "cost", "fixed", *LOOP_FIELDS)
COST_LENGTHS = "cost lengths"
"""Under this name, `by_row` has how many segments each `cost` lists. Such a call's bare cost counts as 0."""
BATCH = 2000
"""Calls. The objects of this many stay in the processor's cache, and their memory serves the next batch."""
JOINED = 64 * BATCH
"""The arrays of this many calls become one. A thousand small ones would leave the heap full of holes."""
ABSENT = NO_RESULT
"""Stands for the number, the mode or the count of segments of a call that does not give the field."""


class Columns:
    """Rows are calls in the order of the input. Numbers are int64, or else an object array of ints and Decimals."""

    def __init__(self) -> None:
        self.labels: dict[str, list[Any]] = {name: [] for name in LABEL_FIELDS}
        self.ids: list[str] = self.labels["id"]
        self._by_row: dict[str, list[NDArray[Any]]] = defaultdict(list)
        self._segments: dict[str, list[NDArray[Any]]] = defaultdict(list)

    def error(self, row: int, name: str, problem: object) -> InputError:
        return InputError(f"call {quoted(self.ids[row])}, field {name!r}: {problem}")

    def add(self, batch: dict[str, list[Any]]) -> None:
        """A list for `id` and each other field that some call of the batch gives, with None for those that do not."""
        ids = batch["id"]
        if set(map(type, ids)) != {str} or not all(ids):
            ids = [_read_id(number, label) for number, label in enumerate(ids, len(self.ids) + 1)]
        self.ids += ids
        for name in LABEL_FIELDS[1:]:
            labels = self._labels(name, batch[name]) if name in batch else [None] * len(ids)
            # Equal labels of a batch share one text, and most callers have theirs among its ids.
            texts = dict(zip(ids, ids, strict=True)) if name == "parent" else {}
            self.labels[name] += map(texts.setdefault, labels, labels) if name in batch else labels
        absent = np.full(len(ids), ABSENT, np.int8)
        self._by_row[COST_LENGTHS].append(absent)
        special = {"fixed": self._modes, "cost": self._costs, "repeat": self._repeats}
        for name in (*SEGMENT_FIELDS, *NUMBER_FIELDS, "fixed"):
            read = self._lengths if name in SEGMENT_FIELDS else special.get(name, self._numbers)
            self._by_row[name].append(read(name, batch[name]) if name in batch else absent)
        earlier, beyond = divmod(len(self.ids) - JOINED, JOINED)
        for arrays in () if beyond or earlier < 0 else (*self._by_row.values(), *self._segments.values()):
            arrays[earlier:] = [np.concatenate(arrays[earlier:])] if arrays[earlier:] else []

    def gives(self, name: str) -> bool:
        return any(batch.max() != ABSENT for batch in self._by_row[name])

    def by_row(self, name: str) -> NDArray[Any]:
        """Each call's number, its mode, or how many segments it gives. A field can be taken once."""
        return np.concatenate([np.zeros(0, np.int64), *self._by_row.pop(name)])

    def segments(self, name: str) -> NDArray[Any]:
        """All that are given, row after row."""
        return np.concatenate([np.zeros(0, np.int64), *self._segments.pop(name, ())])

    def _labels(self, name: str, column: list[Any]) -> list[Any]:
        is_usual = set(map(type, column)) <= {str, NoneType} and "" not in column
        return column if is_usual else self._read(name, column, read_label, None)

    def _modes(self, name: str, column: list[Any]) -> NDArray[Any]:
        return np.array(self._read(name, column, _read_mode, ABSENT))

    def _numbers(self, name: str, column: list[Any]) -> NDArray[Any]:
        numbers = _plain_integers(column)
        return _as_array(self._read(name, column, read_number, ABSENT)) if numbers is None else numbers

    def _repeats(self, name: str, column: list[Any]) -> NDArray[Any]:
        numbers = _plain_integers(column)
        if numbers is not None and numbers.all() and numbers.max() <= MAX_REPEAT:
            return numbers
        return np.array(self._read(name, column, _read_repeat, ABSENT))

    def _costs(self, name: str, column: list[Any]) -> NDArray[Any]:
        if (numbers := _plain_integers(column)) is not None:
            return numbers
        lists = [value if _is_list(value) else None for value in column]
        self._by_row[COST_LENGTHS][-1] = self._lengths(name, lists)
        return self._numbers(name, [bare if listed is None else 0 for bare, listed in zip(column, lists, strict=True)])

    def _lengths(self, name: str, column: list[Any]) -> NDArray[Any]:
        is_given = np.ones(len(column), bool)
        if (kinds := set(map(type, column))) != {list}:
            is_given[:] = [sizes is not None for sizes in column] if NoneType in kinds else True
            column = [
                sizes if type(sizes) is list else (sizes,) if type(sizes) is int else _as_list(sizes)
                for sizes in column
            ]
        numbers = _plain_integers(list(chain.from_iterable(column)))
        if numbers is None or (len(numbers) and numbers.min() == ABSENT):
            column = self._read(name, column, lambda sizes: list(map(read_number, sizes)), ())
            numbers = _as_array(list(chain.from_iterable(column)))
        self._segments[name].append(numbers)
        return np.where(is_given, np.fromiter(map(len, column), np.int64, len(column)), ABSENT)

    def _read(self, name: str, column: list[Any], convert: Callable[[Any], Any], absent: object) -> list[Any]:
        """The last batch's column, value by value."""
        converted = []
        for row, value in enumerate(column, len(self.ids) - len(column)):
            try:
                converted.append(absent if value is None else convert(value))
            except InputError as problem:
                raise self.error(row, name, problem) from None
        return converted


def in_ticks(*columns: NDArray[Any]) -> tuple[int, list[Ticks]]:
    """The decimal places that the columns need, and the columns in that many. ABSENT stays as it is."""
    decimals = {number for column in columns if column.dtype == object for number in column if type(number) is Decimal}
    if not decimals:
        return 0, list(columns)
    places = max(map(decimal_places, decimals))
    return places, [np.array([n if n < 0 else to_ticks(n, places) for n in c.tolist()], object) for c in columns]


def _plain_integers(values: list[Any]) -> NDArray[np.int64] | None:
    """None counts as ABSENT."""
    if not (kinds := set(map(type, values))) <= {int, NoneType}:
        return None
    absent = values.count(None) if NoneType in kinds else 0
    with suppress(OverflowError):
        numbers = np.fromiter([ABSENT if v is None else v for v in values] if absent else values, np.int64, len(values))
        if np.count_nonzero(numbers < 0) == absent:
            return numbers
    return None


def _as_array(numbers: list[int | Decimal]) -> NDArray[Any]:
    fits = all(type(number) is int and number < 2**63 for number in numbers)
    return np.array(numbers, np.int64 if fits else object)


def _is_list(value: Any) -> bool:
    if (kind := type(value)) in (list, int):
        return kind is list
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set)


def _as_list(value: Any) -> list[Any]:
    """A leaf may give its one segment as a bare number."""
    return [] if value is None else list(value) if _is_list(value) else [value]


def _read_repeat(value: object) -> int:
    number = read_number(value)
    if number < 1 or number != int(number):
        raise InputError(f"{quoted(value)} is not a whole number from 1 up")
    if number > MAX_REPEAT:
        raise InputError(f"{quoted(value)} is past the limit of {MAX_REPEAT:,} steps")
    return int(number)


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
