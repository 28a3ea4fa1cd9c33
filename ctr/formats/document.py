"""The tree document: the one place where a tree is checked, whatever form it came in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import chain
from numbers import Real
from typing import Any

from ctr.bulk import paused_gc
from ctr.errors import InputError, located, quoted, unknown
from ctr.exact import TOO_LARGE, decimal_places, read_number, to_ticks
from ctr.tree import Tree

FORMAT = "ctr-tree/1"
MAX_CALLS = 5_000_000
TOP_FIELDS = ("format", "description", "units", "hold_checkpoints", "calls")
CALL_FIELDS = ("id", "parent", "name", "site", "tape", "overhead", "checkpoint", "result", "cost", "fixed")


def check_size(calls: int) -> None:
    if calls > MAX_CALLS:
        raise InputError(f"about {calls:,} calls are past the limit of {MAX_CALLS:,}")


def check_format(document: Mapping[str, Any], expected: str) -> None:
    if document.get("format", expected) != expected:
        raise InputError(f"field 'format': found {quoted(document['format'])} where this release reads {expected!r}")


def read_label(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | Real | Decimal):
        raise InputError(f"{quoted(value)} is neither text nor a number")
    if value == "":
        raise InputError("it is empty")
    return str(value)


@paused_gc()
def read_document(document: Mapping[str, Any]) -> Tree:
    entries = _checked_entries(document)
    ids = _read_ids(entries)
    order, parent = _call_order(ids, _Columns(entries, ids).labels("parent"))
    columns = _Columns([entries[row] for row in order], [ids[row] for row in order])

    segments = [1] * len(order)
    for caller in parent[1:]:
        segments[caller] += 1
    columns.require("tape")
    columns.require("cost")
    columns.require("checkpoint", start=1)
    tape, overhead = columns.segments("tape", segments), columns.segments("overhead", segments)
    checkpoint, result, cost = columns.numbers("checkpoint"), columns.numbers("result"), columns.numbers("cost")
    checkpoint[0] = checkpoint[0] or 0

    memory_places, in_ticks = _scale(chain(*map(chain.from_iterable, (tape, overhead)), checkpoint, result))
    if in_ticks:
        tape, overhead = ([tuple(map(in_ticks, sizes)) for sizes in column] for column in (tape, overhead))
        checkpoint, result = list(map(in_ticks, checkpoint)), list(map(in_ticks, result))
    cost_places, in_ticks = _scale(cost)
    if in_ticks:
        cost = list(map(in_ticks, cost))

    fixed = columns.read("fixed", _read_mode)
    if fixed[0] == "joint":
        raise columns.error(0, "fixed", "the root is always split")
    return Tree(
        ids=columns.ids,
        parent=parent,
        tape=tape,
        overhead=overhead,
        checkpoint=checkpoint,
        result=result,
        cost=cost,
        fixed=fixed,
        given_names=columns.labels("name"),
        given_sites=columns.labels("site"),
        memory_places=memory_places,
        cost_places=cost_places,
        hold_checkpoints=document.get("hold_checkpoints", False),
        units=dict(document.get("units", {})),
        description=document.get("description", ""),
    )


def top_fields(tree: Tree) -> dict[str, Any]:
    optional = {"description": tree.description, "units": dict(tree.units), "hold_checkpoints": tree.hold_checkpoints}
    return {"format": FORMAT} | {name: value for name, value in optional.items() if value}


def call_entries(tree: Tree) -> Iterator[dict[str, Any]]:
    """Each call's fields, without those that have their default."""
    size = tree.as_memory if tree.memory_places else int
    for call, label in enumerate(tree.ids):
        result = tree.result[call]
        entry = {
            "id": label,
            "parent": tree.ids[tree.parent[call]] if call else None,
            "name": tree.given_names[call],
            "site": tree.given_sites[call],
            "tape": list(map(size, tree.tape[call])),
            "overhead": list(map(size, tree.overhead[call])) if any(tree.overhead[call]) else None,
            "checkpoint": size(tree.checkpoint[call]) if call or tree.checkpoint[0] else None,
            "result": None if result is None else size(result),
            "cost": tree.as_cost(tree.cost[call]),
            "fixed": tree.fixed[call],
        }
        yield {name: value for name, value in entry.items() if value is not None}


def _checked_entries(document: Mapping[str, Any]) -> list[dict[str, Any]]:
    if not isinstance(document, Mapping):
        raise InputError('a tree is an object of the form {"calls": [...]}')
    check_format(document, FORMAT)
    for name in document:
        if name not in TOP_FIELDS:
            raise unknown("field", name, TOP_FIELDS)
    if not isinstance(document.get("description", ""), str):
        raise InputError("field 'description': it must be text")
    if not isinstance(document.get("hold_checkpoints", False), bool):
        raise InputError("field 'hold_checkpoints': it must be true or false")
    with located("field 'units'"):
        units = document.get("units", {})
        if not isinstance(units, Mapping) or not all(isinstance(unit, str) for unit in units.values()):
            raise InputError('it must look like {"memory": "B", "cost": "us"}')
        for name in units.keys() - {"memory", "cost"}:
            raise unknown("field", name, ("memory", "cost"))
    entries = document.get("calls")
    if not isinstance(entries, list) or not entries:
        raise InputError("field 'calls': it must be a list of at least one call")
    check_size(len(entries))
    return entries


def _read_ids(entries: Sequence[dict[str, Any]]) -> list[str]:
    known, ids = frozenset(CALL_FIELDS), []
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict):
            raise InputError(f"call number {number}: {quoted(entry)} is not an object with fields")
        label = entry.get("id")
        if not known.issuperset(entry):
            with located(f"call number {number}" if label is None else f"call {quoted(label)}"):
                raise unknown("field", next(name for name in entry if name not in known), CALL_FIELDS)
        if type(label) is not str or not label:
            with located(f"call number {number}, field 'id'"):
                if label is None:
                    raise InputError("it is missing")
                label = read_label(label)
        ids.append(label)
    return ids


def _call_order(ids: list[str], callers: list[str | None]) -> tuple[list[int], list[int]]:
    """The rows in call order, and the position of each one's caller in that order."""

    def error(row: int, name: str, problem: str) -> InputError:
        return InputError(f"call {quoted(ids[row])}, field {name!r}: {problem}")

    row_of: dict[str, int] = {}
    for row, label in enumerate(ids):
        if row_of.setdefault(label, row) != row:
            raise error(row, "id", f"it is repeated (calls number {row_of[label] + 1} and {row + 1})")
    roots: list[int] = []
    callees: dict[int, list[int]] = {}
    for row, caller in enumerate(callers):
        if caller is None:
            roots.append(row)
        elif caller in row_of:
            callees.setdefault(row_of[caller], []).append(row)
        else:
            raise error(row, "parent", f"unknown parent {quoted(caller)}")
    if len(roots) > 1:
        raise error(roots[1], "parent", f"it is missing, which makes two roots: {quoted(ids[roots[0]])} and this call")

    order: list[int] = []
    parent: list[int] = []
    pending = [(root, -1) for root in roots]
    while pending:
        row, position = pending.pop()
        if row in callees:
            pending += [(callee, len(order)) for callee in reversed(callees[row])]
        order.append(row)
        parent.append(position)
    if len(order) < len(ids):
        row, seen = min(set(range(len(ids))).difference(order)), set()
        while row not in seen:
            seen.add(row)
            row = row_of[str(callers[row])]
        raise error(row, "parent", f"the callers form a cycle, through {quoted(callers[row])} back to this call")
    return order, parent


def _read_mode(value: object) -> str:
    if value not in ("split", "joint"):
        raise unknown("mode", value, ("split", "joint"))
    return str(value)


def _read_numbers(value: Any) -> tuple[int | Decimal, ...]:
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set)
    return tuple(map(read_number, value if is_list else [value]))


def _are_plain_integers(values: Iterable[Any]) -> bool:
    """The common case, checked in bulk: millions of numbers are too many to check one at a time."""
    present = [value for value in values if value is not None]
    return not present or (set(map(type, present)) == {int} and min(present) >= 0 and max(present) < TOO_LARGE)


def _scale(numbers: Iterable[int | Decimal | None]) -> tuple[int, Callable[[Any], Any] | None]:
    """The decimal places that the numbers need, and the conversion to ticks unless all are integers already."""
    decimals = {number for number in numbers if type(number) is Decimal}
    if not decimals:
        return 0, None
    places = max(map(decimal_places, decimals))
    return places, lambda number: None if number is None else to_ticks(number, places)


class _Columns:
    """The calls' fields, one at a time, with errors that name the call."""

    def __init__(self, entries: Sequence[dict[str, Any]], ids: list[str]) -> None:
        self.entries, self.ids = entries, ids

    def error(self, row: int, name: str, problem: object) -> InputError:
        return InputError(f"call {quoted(self.ids[row])}, field {name!r}: {problem}")

    def raw(self, name: str) -> list[Any]:
        return [entry.get(name) for entry in self.entries]

    def require(self, name: str, start: int = 0) -> None:
        for row in range(start, len(self.entries)):
            if self.entries[row].get(name) is None:
                raise self.error(row, name, "it is missing")

    def read(self, name: str, convert: Callable[[Any], Any]) -> list[Any]:
        values = self.raw(name)
        for row, value in enumerate(values):
            if value is not None:
                try:
                    values[row] = convert(value)
                except InputError as problem:
                    raise self.error(row, name, problem) from None
        return values

    def labels(self, name: str) -> list[Any]:
        return self.read(name, lambda value: value if type(value) is str and value else read_label(value))

    def numbers(self, name: str) -> list[Any]:
        values = self.raw(name)
        return values if _are_plain_integers(values) else self.read(name, read_number)

    def segments(self, name: str, counts: list[int]) -> list[tuple[Any, ...]]:
        values = self.raw(name)
        present = [sizes for sizes in values if sizes is not None]
        flat = list(chain.from_iterable(present)) if set(map(type, present)) <= {list} else [None]
        if None in flat or not _are_plain_integers(flat):
            values = self.read(name, _read_numbers)
        zeros = {count: (0,) * count for count in set(counts)}
        for row, (sizes, count) in enumerate(zip(values, counts, strict=True)):
            if sizes is not None and len(sizes) != count:
                problem = f"it has {len(sizes)} segment(s), but a call with {count - 1} callee(s) needs {count}"
                raise self.error(row, name, problem)
            values[row] = zeros[count] if sizes is None else tuple(sizes)
        return values
