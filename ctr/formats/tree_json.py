"""Call trees as JSON."""

from __future__ import annotations

import json
from codecs import BOM_UTF8
from collections.abc import Iterable
from decimal import Decimal
from operator import attrgetter
from typing import Any, TextIO

import msgspec

from ctr._base.exact import dumps
from ctr._base.reading import as_text, parse_json
from ctr.formats.document import (
    CALL_FIELDS,
    TOP_FIELDS,
    call_entries,
    check_size,
    check_top,
    read_columns,
    read_document,
    top_fields,
)
from ctr.model.terms import MAX_CALLS
from ctr.model.tree import CallTree

_ABSENT = msgspec.UNSET
# Records take a third of the time and memory of dictionaries. Their values are checked with those of any other source.
_Call = msgspec.defstruct("_Call", [(name, Any, _ABSENT) for name in CALL_FIELDS], forbid_unknown_fields=True, gc=False)
_Top = msgspec.defstruct(
    "_Top",
    [(name, list[_Call] if name == "calls" else Any, _ABSENT) for name in TOP_FIELDS],  # type: ignore[valid-type]
    forbid_unknown_fields=True,
)
_DECODER = msgspec.json.Decoder(_Top, float_hook=Decimal)
_LABEL_FIELDS = ("id", "parent", "name", "site")
_USUAL_FIELDS_FIRST = tuple(dict.fromkeys(("id", "parent", "tape", "checkpoint", "cost", "result", *CALL_FIELDS)))
_SHORTEST_CALL = len('{"id":1,"tape":1}')


def read_json(content: bytes) -> CallTree:
    if len(content) > _SHORTEST_CALL * MAX_CALLS and content.count(b"{") > MAX_CALLS:
        check_size(min(content.count(b'"id"'), content.count(b'"tape"')))  # Refuse before the parser spends gigabytes.
    decoded = _decode(content.removeprefix(BOM_UTF8))
    if decoded is None:
        return read_document(parse_json(as_text(content)))
    del content
    return read_columns(*decoded)


def write_json(tree: CallTree, file: TextIO) -> None:
    """One call a line, so that the file reads and diffs well."""
    file.write(dumps(top_fields(tree)).removesuffix("}") + ', "calls": [')
    encode = dumps if tree.memory_places or tree.cost_places else json.dumps  # the same for integers, and faster
    for call, entry in enumerate(call_entries(tree)):
        file.write((",\n" if call else "\n") + encode(entry))
    file.write("\n]}\n")


def _decode(content: bytes) -> tuple[dict[str, Any], dict[str, list[Any]]] | None:
    """The top fields and the columns. None leaves the file to the slower parser, which can say what is wrong.

    msgspec keeps the last of a repeated field without a word. But each field has one colon, and all other colons stand
    in texts. So the columns are whole, and no field is repeated, once every colon is accounted for.
    """
    try:
        fields = msgspec.structs.asdict(_DECODER.decode(content))
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError, ArithmeticError):
        return None
    top = {name: value for name, value in fields.items() if value is not _ABSENT}
    check_top(top)
    units = top.get("units", {})
    in_top_texts = _colons_in([top.get("description"), *units.values()])
    unexplained = content.count(b":") - len(top) - len(units) - in_top_texts
    calls = top.pop("calls")
    values: dict[str, list[Any]] = {}
    for name in _USUAL_FIELDS_FIRST:
        if not unexplained and values:
            break
        column = list(map(attrgetter(name), calls))
        absent = column.count(_ABSENT)
        if absent < len(calls) or name == "id":
            values[name], unexplained = _with_none(column, absent), unexplained - (len(calls) - absent)
    if unexplained or in_top_texts:
        if b"\\u003" in content:  # A colon that is written as an escape would be counted in place of a field's.
            return None
        unexplained -= sum(_colons_in(values.get(name, ())) for name in _LABEL_FIELDS) if unexplained else 0
    return None if unexplained else (top, values)


def _colons_in(values: Iterable[object]) -> int:
    return "".join([value for value in values if type(value) is str]).count(":")


def _with_none(column: list[Any], absent: int) -> list[Any]:
    row = 0
    for _ in range(absent):
        row = column.index(_ABSENT, row)
        column[row] = None
    return column
