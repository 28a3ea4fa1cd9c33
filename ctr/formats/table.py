"""Call trees as CSV, read the way spreadsheets save them."""

from __future__ import annotations

import csv
import re
from decimal import Decimal
from typing import Any, TextIO

from ctr._base.errors import InputError, located, quoted
from ctr._base.table import MAX_TITLE_LINES, DecimalMarks, Row, column_name, find_table
from ctr._base.text import plain_text, spreadsheet_text
from ctr.formats.columns import CALL_FIELDS, LOOP_FIELDS, NUMBER_FIELDS, SEGMENT_FIELDS
from ctr.formats.document import call_entries, check_size, own_fields, read_document, top_fields
from ctr.formats.storage import DISK_FIELDS
from ctr.model.tree import CallTree

# The fields of the whole tree are columns too, filled in on any one row.
PRICE_COLUMNS = ("copy", *(f"disk_{name}" for name in DISK_FIELDS), "adjoint_cost")
TOP_COLUMNS = ("hold_checkpoints", "memory_unit", "cost_unit", "description", "format", *PRICE_COLUMNS)
_INDEX = "index"
_COLUMNS = (*CALL_FIELDS, *TOP_COLUMNS, _INDEX)
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,9})?|[+-]?(nan|inf|infinity)", re.IGNORECASE)
_LIST = re.compile(r"[\[(](.*?),?[])]")
"""As Python prints one."""
_THOUSANDS = re.compile(r"\d 0\d\d(?!\d)")
_Place = tuple[int, str | None, str]
"""The line, the call and the field."""


def read_table(text: str) -> CallTree:
    if not text or text.isspace():
        raise InputError("the file is empty")
    check_size(text.count("\n") - MAX_TITLE_LINES)
    table = find_table(text, lambda cells: len(set(map(column_name, cells)).intersection(CALL_FIELDS)) > 1)
    if not table:
        raise InputError("found no header line such as 'id,parent,tape,checkpoint,cost'")
    header, marks = _column_names(table.header), DecimalMarks(table.delimiter, _error_at)
    unfinished_line = text.count("\n") + 1
    top: dict[str, Any] = {}
    calls, others = [], {name: list[str]() for name in header if name not in _COLUMNS[:-1]}
    for line, cells in table.rows:
        if len(cells) < len(header) and line == unfinished_line:
            raise InputError(f"line {line}: it ends after {len(cells)} of {len(header)} cells; is the file cut off?")
        row = _named_cells(header, cells, line)
        for name in row.keys() & others:
            others[name].append(row.pop(name))
        for name in row.keys() & TOP_COLUMNS:
            value: Any = row.pop(name)
            if name in PRICE_COLUMNS:
                value = _read_price(value, marks, (line, row.get("id"), name))
            if top.setdefault(name, value) != value:
                raise InputError(f"line {line}, field {name!r}: it differs from an earlier line's")
        if row:
            calls.append(_read_call(row, marks, line))
    marks.check_unambiguous()
    own_fields(others, _COLUMNS)
    if not calls:
        raise InputError("there are no calls below the header line")
    return read_document({**_read_top(top), "calls": calls})


def write_table(tree: CallTree, file: TextIO, delimiter: str) -> None:
    top = {
        "hold_checkpoints": "true" if tree.hold_checkpoints else "",
        "memory_unit": tree.units.get("memory", ""),
        "cost_unit": tree.units.get("cost", ""),
        "description": tree.description.strip(),
    }
    top = {name: value for name, value in top.items() if value} | _price_cells(top_fields(tree))
    fields = [name for name in CALL_FIELDS if name not in LOOP_FIELDS or tree.has_states or tree.has_loops]
    writer = csv.DictWriter(file, [*fields, *top], delimiter=delimiter)
    writer.writeheader()
    for call, entry in enumerate(call_entries(tree)):
        writer.writerow({name: _cell(value) for name, value in (entry if call else entry | top).items()})


def _price_cells(top: dict[str, Any]) -> dict[str, Any]:
    storage = top.get("storage", {})
    cells = top | storage | {f"disk_{name}": value for name, value in storage.get("disk", {}).items()}
    return {name: cells[name] for name in PRICE_COLUMNS if name in cells}


def _cell(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(repr, value))
    if not isinstance(value, str):
        return repr(value)
    if value != value.strip() or "\r" in value:
        raise InputError(f"CSV would lose the white space in {quoted(value)}; save as JSON")
    return spreadsheet_text(value)


def _column_names(header: Row) -> list[str]:
    """pandas writes its index first and without a name, and calls such a column "Unnamed: 0" once it has read it."""
    names = [_INDEX if name.startswith("unnamed:") else name for name in map(column_name, header.cells)]
    levels = next(column for column, name in enumerate(names) if name)
    names[:levels] = [_INDEX] * levels
    with located(f"line {header.line}"):
        own_fields(dict.fromkeys(filter(None, names), ()), _COLUMNS)
        for name in _COLUMNS[:-1]:
            if names.count(name) > 1:
                raise InputError(f"field {name!r} has two columns")
    return names


def _named_cells(header: list[str], cells: list[str], line: int) -> dict[str, str]:
    for column, cell in enumerate(cells):
        if cell and (column >= len(header) or not header[column]):
            raise InputError(
                f"line {line}: cell {column + 1}, {quoted(cell)}, is under no column name; "
                "put spaces between a list's numbers, and write decimals with a point"
            )
    return {name: cell for name, cell in zip(header, cells, strict=False) if cell}


def _read_call(row: dict[str, str], marks: DecimalMarks[_Place], line: int) -> dict[str, Any]:
    call: dict[str, Any] = {}
    for name, cell in row.items():
        place = (line, row.get("id"), name)
        if name in (*SEGMENT_FIELDS, "cost") and (listed := _LIST.fullmatch(cell)):
            cell = listed[1].replace(", ", " ").strip()
        if name in SEGMENT_FIELDS or (name == "cost" and " " in cell):
            if _THOUSANDS.search(cell):
                raise _error_at(
                    place, f"{quoted(cell)} has a space between thousands, but spaces part a list's numbers"
                )
            call[name] = [_read_number(word, marks, place) for word in cell.split(" ") if word]
        elif name in NUMBER_FIELDS:
            call[name] = _read_number(cell, marks, place)
        else:
            call[name] = cell.lower() if name == "fixed" else plain_text(cell)
    return call


def _read_price(cell: str, marks: DecimalMarks[_Place], place: _Place) -> int | Decimal | str:
    """A unit may follow the number."""
    number = _NUMBER.match(cell)
    if number and number.end() < len(cell) and cell[number.end() :].lstrip()[0].isalpha():
        return f"{_read_number(number[0], marks, place)}{cell[number.end() :]}"
    return _read_number(cell, marks, place)


def _read_top(cells: dict[str, Any]) -> dict[str, Any]:
    top: dict[str, Any] = {name: cell if name in PRICE_COLUMNS else plain_text(cell) for name, cell in cells.items()}
    disk = {name: top.pop(f"disk_{name}") for name in DISK_FIELDS if f"disk_{name}" in top}
    if disk or "copy" in top:
        top["storage"] = {"copy": top.pop("copy", None), "disk": disk or None}
    top["units"] = {kind: top.pop(f"{kind}_unit") for kind in ("memory", "cost") if f"{kind}_unit" in top}
    top["hold_checkpoints"] = TRUTH.get(cells.get("hold_checkpoints", "false").lower())
    return top


def _read_number(word: str, marks: DecimalMarks[_Place], place: _Place) -> int | Decimal:
    if word.isdecimal() and len(word) < 20:
        return int(word)
    if _NUMBER.fullmatch(word) and not word.endswith(",") and "," not in (plain := marks.with_point(word, place)):
        return Decimal(plain)
    hint = "write it with a decimal point and no unit or thousands separator, with spaces between numbers"
    raise _error_at(place, f"{quoted(word)} is not a plain number; {hint}")


def _error_at(place: _Place, problem: str) -> InputError:
    line, label, name = place
    return InputError(f"line {line}, call {quoted(label)}, field {name!r}: {problem}")
