"""The tree document: the one place where a tree is checked, whatever form it came in."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr._base.bulk import paused_gc
from ctr._base.errors import InputError, is_misspelt, located, quoted, unknown
from ctr._base.exact import read_number
from ctr._base.labels import NOT_FOUND, LabelFinder
from ctr._base.records import check_format
from ctr.formats.columns import ABSENT, BATCH, CALL_FIELDS, COST_LENGTHS, Columns, in_ticks
from ctr.formats.storage import storage_fields, with_storage
from ctr.model.arrays import (
    FREE,
    JOINT,
    MACHINE_LIMIT,
    Shape,
    Ticks,
    call_order,
    copies_of,
    costs_of,
    exact_sum,
    shape_of,
    sizes_of,
)
from ctr.model.bounds import as_number
from ctr.model.terms import MAX_CALLS, MAX_COPIES
from ctr.model.tree import CallTree

FORMATS = ("ctr-tree/1", "ctr-tree/2", "ctr-tree/3")
"""The second adds `state`, `repeat` and `cost` by segment, and the third `storage` and `adjoint_cost`."""
TOP_FIELDS = ("format", "description", "units", "hold_checkpoints", "storage", "adjoint_cost", "calls")
_NUMBERS = re.compile(r"\d[\d.,eE+ -]*")


def check_size(calls: int) -> None:
    if calls > MAX_CALLS:
        raise InputError(f"about {calls:,} calls are past the limit of {MAX_CALLS:,}")


@paused_gc()
def read_document(document: Mapping[str, Any]) -> CallTree:
    check_top(document)
    entries = document["calls"]
    given, columns = {"id", *_given_fields(entries)}, Columns()
    for start in range(0, len(entries), BATCH):
        columns.add({name: [entry.get(name) for entry in entries[start : start + BATCH]] for name in given})
    return assemble(document, columns)


def assemble(top: Mapping[str, Any], columns: Columns) -> CallTree:
    """From checked top fields and values: check how the calls fit together, and put them in call order."""
    finder = LabelFinder(columns.ids)
    order, parent, depth = _arrange(columns, finder)
    is_in_order = np.array_equal(order, np.arange(len(order)))

    def required(name: str, start: int = 0) -> NDArray[Any]:
        values = columns.by_row(name)
        for row in order[start:][values[order[start:]] == ABSENT]:
            raise columns.error(row, name, "it is missing")
        return values

    no_labels = [None] * len(order)

    def labels(name: str) -> list[Any]:
        if not any(columns.labels[name]):
            return no_labels
        return columns.labels[name] if is_in_order else list(map(columns.labels[name].__getitem__, order.data))

    tape_lengths, cost, checkpoint = required("tape"), required("cost"), required("checkpoint", start=1)
    checkpoint[order[0]] = max(0, checkpoint[order[0]])
    shape = shape_of(parent, depth, np.maximum(columns.by_row("fixed")[order], FREE).astype(np.int8))
    if shape.fixed[0] == JOINT:
        raise columns.error(order[0], "fixed", "the root is always split")
    memory_places, (states, *sizes) = in_ticks(
        columns.by_row("state")[order] if columns.gives("state") else np.zeros(0, np.int64),
        _segments(columns, "tape", tape_lengths, order, shape),
        _segments(columns, "overhead", columns.by_row("overhead"), order, shape),
        checkpoint[order],
        columns.by_row("result")[order],
    )
    cost_places, cost, segment_costs = _costs(columns, cost[order], order, shape)
    repeats = _repeats(columns, order, shape)
    with located("field 'adjoint_cost'"):
        adjoint_cost = None if top.get("adjoint_cost") is None else read_number(top["adjoint_cost"])
    tree = CallTree(
        ids=labels("id"),
        given_names=labels("name"),
        given_sites=labels("site"),
        shape=shape,
        sizes=sizes_of(*sizes),
        costs=costs_of(shape, cost, repeats),
        memory_places=memory_places,
        cost_places=cost_places,
        hold_checkpoints=top.get("hold_checkpoints", False),
        units=dict(top.get("units", {})),
        description=top.get("description", ""),
        states=states if len(states) else None,
        repeats=repeats,
        segment_costs=segment_costs,
        adjoint_cost=adjoint_cost,
    )
    if top.get("storage") is not None:
        tree = with_storage(tree, top["storage"])
    if is_in_order:
        vars(tree)["finder"] = finder  # It would take as long again to build.
    return tree


def top_fields(tree: CallTree) -> dict[str, Any]:
    optional = {"description": tree.description, "units": dict(tree.units), "hold_checkpoints": tree.hold_checkpoints}
    optional = {name: value for name, value in (optional | {"storage": storage_fields(tree)}).items() if value}
    if tree.adjoint_cost is not None:
        optional["adjoint_cost"] = as_number(Fraction(tree.adjoint_cost))
    is_second = tree.has_states or tree.has_loops or tree.segment_costs is not None
    return {"format": FORMATS[2 if optional.keys() & {"storage", "adjoint_cost"} else is_second]} | optional


def call_entries(tree: CallTree) -> Iterator[dict[str, Any]]:
    """Each call's fields, without those that have their default."""
    size = tree.as_memory if tree.memory_places else int
    for call, label in enumerate(tree.ids):
        result, state = tree.result[call], tree.state[call]
        costs = tree.segment_cost[call] if tree.segment_costs is not None else ()
        entry = {
            "id": label,
            "parent": tree.ids[tree.parent[call]] if call else None,
            "name": tree.given_names[call],
            "site": tree.given_sites[call],
            "tape": list(map(size, tree.tape[call])),
            "overhead": list(map(size, tree.overhead[call])) if any(tree.overhead[call]) else None,
            "checkpoint": size(tree.checkpoint[call]) if call or tree.checkpoint[0] else None,
            "result": None if result is None else size(result),
            "cost": list(map(tree.as_cost, costs)) if any(costs[1:]) else tree.as_cost(tree.cost[call]),
            "fixed": tree.fixed[call],
            "state": None if state is None else size(state),
            "repeat": None if tree.repeat[call] == 1 else tree.repeat[call],
        }
        yield {name: value for name, value in entry.items() if value is not None}


def own_fields(values: Mapping[Any, Iterable[object]], known: Sequence[str]) -> set[Any]:
    """Find the columns or attributes that users keep beside ours, such as notes. A misspelt one of ours is refused.

    Numbers may be meant for a field with quite another name, so a warning says that they are left out.
    """
    own = set(values.keys() - known)
    for name in sorted(own, key=str):
        if is_misspelt(name, known):
            raise unknown("field", name, known)
        if any(_NUMBERS.fullmatch(str(value)) for value in values[name]):
            warnings.warn(f"{quoted(name)} is no field of a tree, so its numbers are left out", stacklevel=2)
    return own


def check_top(document: Mapping[str, Any]) -> None:
    """Check all but the content of the calls."""
    if not isinstance(document, Mapping):
        raise InputError('a tree is an object of the form {"calls": [...]}')
    check_format(document, *FORMATS)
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


def _given_fields(entries: Sequence[Any]) -> set[str]:
    if all(map(isinstance, entries, repeat(dict))) and (given := set(chain.from_iterable(entries))) <= {*CALL_FIELDS}:
        return given
    number, entry = next(
        (number, entry)
        for number, entry in enumerate(entries, 1)
        if not isinstance(entry, dict) or entry.keys() - CALL_FIELDS
    )
    if not isinstance(entry, dict):
        raise InputError(f"call number {number}: {quoted(entry)} is not an object with fields")
    with located(f"call number {number}" if entry.get("id") is None else f"call {quoted(entry['id'])}"):
        raise unknown("field", next(name for name in entry if name not in CALL_FIELDS), CALL_FIELDS)


def _arrange(columns: Columns, finder: LabelFinder) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """The rows in call order, and in that order, each call's caller and depth."""
    ids, callers = columns.ids, columns.labels.pop("parent")
    if repeated := finder.first_repeat():
        first, row = repeated
        raise columns.error(row, "id", f"it is repeated (calls number {first + 1} and {row + 1})")

    caller = finder.find(callers)
    # pandas makes floats of numeric callers, since the root has none.
    if len(rows := np.flatnonzero(caller == NOT_FOUND).tolist()) > 1:
        caller[rows] = finder.find([callers[row] and re.sub(r"[.,]0$", "", callers[row]) for row in rows])
    roots = np.flatnonzero(caller == NOT_FOUND).tolist()
    for row in roots:
        if callers[row] is not None:
            raise columns.error(row, "parent", f"unknown parent {quoted(callers[row])}")
    if len(roots) > 1:
        problem = f"it is missing, which makes two roots: {quoted(ids[roots[0]])} and this call"
        raise columns.error(roots[1], "parent", problem)

    position = np.full(len(ids), -1)
    if roots:
        order, depth = call_order(caller, roots[0])
        position[order] = np.arange(len(order))
    if position.min() < 0:
        row, seen = int(position.argmin()), set()
        while row not in seen:
            seen.add(row)
            row = int(caller[row])
        raise columns.error(
            row, "parent", f"the callers form a cycle, through {quoted(callers[row])} back to this call"
        )
    parent = position[caller[order]]
    parent[0] = -1
    return order, parent, depth


def _costs(columns: Columns, bare: NDArray[Any], order: Ticks, shape: Shape) -> tuple[int, Ticks, Ticks | None]:
    """The decimal places, each call's own cost, and the costs by segment unless all lie in first segments."""
    if not columns.gives(COST_LENGTHS):
        places, [own] = in_ticks(bare)
        return places, own, None
    places, (own, listed) = in_ticks(bare, _segments(columns, "cost", columns.by_row(COST_LENGTHS), order, shape))
    kind = np.int64 if exact_sum(own) + exact_sum(listed) < MACHINE_LIMIT else object
    by_segment, first = listed.astype(kind), shape.first_segment[:-1]
    by_segment[first] += own.astype(kind)
    own = np.add.reduceat(by_segment, first)
    return places, own, None if np.array_equal(own, by_segment[first]) else by_segment


def _repeats(columns: Columns, order: Ticks, shape: Shape) -> NDArray[np.int64] | None:
    if not columns.gives("repeat"):
        return None
    repeats = np.maximum(columns.by_row("repeat")[order], 1)
    if repeats[0] > 1:
        raise columns.error(order[0], "repeat", "the root runs once; put the loop under a caller of its own")
    copies = copies_of(shape, repeats)
    for call in np.flatnonzero(copies > MAX_COPIES):
        made = int(copies[shape.parent[call]]) * int(repeats[call])
        problem = f"with the loops around it, it is made {made:,} times, past the limit of {MAX_COPIES:,}"
        raise columns.error(order[call], "repeat", problem)
    return repeats if repeats.max() > 1 else None


def _segments(columns: Columns, name: str, lengths: Ticks, order: Ticks, shape: Shape) -> NDArray[Any]:
    """A field's segments in call order, from how many each row gives. A call that gives none has zeros."""
    given, needed = columns.segments(name), np.diff(shape.first_segment)
    is_given = lengths[order] != ABSENT
    for call in np.flatnonzero(is_given & (lengths[order] != needed)):
        row, count = order[call], needed[call]
        problem = f"it has {lengths[row]} segment(s), but a call with {count - 1} callee(s) needs {count}"
        raise columns.error(row, name, problem)
    if not len(given):
        return np.zeros(shape.first_segment[-1], np.int64)
    # How far each call's segments lie from their place in call order
    shifts = np.cumsum(np.maximum(lengths, 0))[order] - shape.first_segment[1:]
    if is_given.all() and not shifts.any():
        return given
    segments, places = np.zeros(shape.first_segment[-1], given.dtype), np.flatnonzero(np.repeat(is_given, needed))
    segments[places] = given[places + np.repeat(shifts, needed)[places]]
    return segments
