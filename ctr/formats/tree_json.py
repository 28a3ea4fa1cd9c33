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
from ctr.formats.columns import BATCH, CALL_FIELDS, LABEL_FIELDS, Columns
from ctr.formats.document import (
    TOP_FIELDS,
    assemble,
    call_entries,
    check_size,
    check_top,
    read_document,
    top_fields,
)
from ctr.model.terms import MAX_CALLS
from ctr.model.tree import CallTree

_UNSET = msgspec.UNSET
# The values are checked with those of any other source. The calls stay as bytes until their batch has its turn.
_Call = msgspec.defstruct("_Call", [(name, Any, _UNSET) for name in CALL_FIELDS], forbid_unknown_fields=True, gc=False)
_Top = msgspec.defstruct(
    "_Top",
    [(name, list[msgspec.Raw] if name == "calls" else Any, _UNSET) for name in TOP_FIELDS],
    forbid_unknown_fields=True,
)
_TOP_DECODER = msgspec.json.Decoder(_Top, float_hook=Decimal)
_CALLS_DECODER = msgspec.json.Decoder(list[_Call], float_hook=Decimal)  # type: ignore[valid-type]
_USUAL_FIELDS_FIRST = tuple(dict.fromkeys(("id", "parent", "tape", "checkpoint", "cost", "result", *CALL_FIELDS)))
_SHORTEST_CALL = len('{"id":1,"tape":1}')


class _MayRepeatError(Exception):
    """A field may be given twice."""


def read_json(content: bytes) -> CallTree:
    if len(content) > _SHORTEST_CALL * MAX_CALLS and content.count(b"{") > MAX_CALLS:
        check_size(min(content.count(b'"id"'), content.count(b'"tape"')))  # Refuse before the parser spends gigabytes.
    try:
        top, columns = _decode(content.removeprefix(BOM_UTF8))
    except (msgspec.MsgspecError, _MayRepeatError, UnicodeDecodeError, RecursionError, ArithmeticError):
        columns = None
    if columns is None:  # The slower parser can say what is wrong, and where.
        return read_document(parse_json(as_text(content)))
    del content
    return assemble(top, columns)


def write_json(tree: CallTree, file: TextIO) -> None:
    """One call a line, so that the file reads and diffs well."""
    file.write(dumps(top_fields(tree)).removesuffix("}") + ', "calls": [')
    encode = dumps if tree.memory_places or tree.cost_places else json.dumps  # the same for integers, and faster
    for call, entry in enumerate(call_entries(tree)):
        file.write((",\n" if call else "\n") + encode(entry))
    file.write("\n]}\n")


def _decode(content: bytes) -> tuple[dict[str, Any], Columns]:
    """msgspec keeps the last of a repeated field without a word. But each field has one colon, and all other colons
    stand in texts. So no field is repeated, and none overlooked, once every colon is accounted for.
    """
    if b"\\" in content and (b"\\u003a" in content or b"\\u003A" in content):
        raise _MayRepeatError  # A colon that is written as an escape would be counted in place of a field's.
    fields = msgspec.structs.asdict(_TOP_DECODER.decode(content))
    top = {name: value for name, value in fields.items() if value is not _UNSET}
    check_top(top)
    calls, columns = top.pop("calls"), Columns()
    colons = content.count(b":") - 1 - _colons_within(top)
    for start in range(0, len(calls), BATCH):
        batch = b"[%b]" % b",".join(calls[start : start + BATCH])
        colons -= (own_colons := batch.count(b":"))
        columns.add(_by_field(_CALLS_DECODER.decode(batch), own_colons))
    if colons:
        raise _MayRepeatError
    return top, columns


def _by_field(calls: list[Any], colons: int) -> dict[str, list[Any]]:
    values: dict[str, list[Any]] = {}
    for name in _USUAL_FIELDS_FIRST:
        column = list(map(attrgetter(name), calls))
        given = len(column) - column.count(_UNSET)
        if given or name == "id":
            values[name] = column if given == len(column) else [None if v is _UNSET else v for v in column]
        if not (colons := colons - given):
            return values
    if colons != sum(_colons_in(values.get(name, ())) for name in LABEL_FIELDS):
        raise _MayRepeatError
    return values


def _colons_in(values: Iterable[object]) -> int:
    return "".join([value for value in values if type(value) is str]).count(":")


def _colons_within(fields: dict[str, Any]) -> int:
    inner = sum(_colons_within(value) for value in fields.values() if isinstance(value, dict))
    return len(fields) + _colons_in(fields.values()) + inner
