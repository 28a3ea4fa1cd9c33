"""Call trees as CSV, read the way spreadsheets save them."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import Any, TextIO

from ctr.errors import InputError, located, quoted, unknown
from ctr.formats.document import CALL_FIELDS, call_entries, check_size, read_document
from ctr.text import plain_text, spreadsheet_text
from ctr.tree import Tree

# The fields of the whole tree are columns too, filled in on any one row.
TOP_COLUMNS = ("hold_checkpoints", "memory_unit", "cost_unit", "description", "format")
LIST_COLUMNS = ("tape", "overhead")
NUMBER_COLUMNS = ("checkpoint", "result", "cost")
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
MAX_TITLE_LINES = 50

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,9})?|[+-]?(nan|inf|infinity)", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def read_table(text: str) -> Tree:
    check_size(text.count("\n") - MAX_TITLE_LINES)
    csv.field_size_limit(2**31 - 1)  # the tape of a long loop is one cell
    lines = io.StringIO(text)
    title_lines, delimiter, header = _find_header(lines)
    numbers = _Numbers(delimiter)
    top: dict[str, str] = {}
    calls = []
    for line, cells in _rows(lines, delimiter, title_lines + 1):
        if len(cells) < len(header) and lines.tell() == len(text) and not text.endswith("\n"):
            raise InputError(f"line {line}: it ends after {len(cells)} of {len(header)} cells; is the file cut off?")
        row = _named_cells(header, cells, line)
        for name in row.keys() & TOP_COLUMNS:
            value = row.pop(name)
            if top.setdefault(name, value) != value:
                raise InputError(f"line {line}, field {name!r}: it differs from an earlier line's")
        if row:
            calls.append(_read_call(row, numbers, line))
    numbers.check_unambiguous()
    if not calls:
        raise InputError("there are no calls below the header line")
    return read_document({**_read_top(top), "calls": calls})


def write_table(tree: Tree, file: TextIO, delimiter: str) -> None:
    top = {
        "hold_checkpoints": "true" if tree.hold_checkpoints else "",
        "memory_unit": tree.units.get("memory", ""),
        "cost_unit": tree.units.get("cost", ""),
        "description": tree.description.strip(),
    }
    top = {name: value for name, value in top.items() if value}
    writer = csv.DictWriter(file, [*CALL_FIELDS, *top], delimiter=delimiter)
    writer.writeheader()
    for call, entry in enumerate(call_entries(tree)):
        writer.writerow({name: _cell(value) for name, value in (entry if call else entry | top).items()})


def _cell(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(repr, value))
    if not isinstance(value, str):
        return repr(value)
    if value != value.strip() or "\r" in value:
        raise InputError(f"CSV would lose the white space in {quoted(value)}; save as JSON")
    return spreadsheet_text(value)


def _find_header(lines: io.StringIO) -> tuple[int, str, list[str]]:
    """Read past the header line; return the number of lines above it, its delimiter and its column names."""
    columns = (*CALL_FIELDS, *TOP_COLUMNS)
    for above, line in enumerate(islice(lines, MAX_TITLE_LINES)):
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [re.sub(r"[ -]", "_", cell.strip().lower()) for cell in cells]
            if len(set(header).intersection(CALL_FIELDS)) < 2:
                continue
            with located(f"line {above + 1}"):
                for name in filter(None, header):
                    if name not in columns:
                        raise unknown("field", name, columns)
                    if header.count(name) > 1:
                        raise InputError(f"field {name!r} has two columns")
            return above, delimiter, header
    raise InputError("found no header line such as 'id,parent,tape,checkpoint,cost'")


def _rows(lines: io.StringIO, delimiter: str, lines_read: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield lines_read + reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"line {lines_read + reader.line_num}: {error}; check the quotation marks") from None


def _named_cells(header: list[str], cells: list[str], line: int) -> dict[str, str]:
    for column, cell in enumerate(cells):
        if cell and (column >= len(header) or not header[column]):
            raise InputError(
                f"line {line}: cell {column + 1}, {quoted(cell)}, is under no column name; "
                "put spaces between a list's numbers, and write decimals with a point"
            )
    return {name: cell for name, cell in zip(header, cells, strict=False) if cell}


def _read_call(row: dict[str, str], numbers: _Numbers, line: int) -> dict[str, Any]:
    call: dict[str, Any] = {}
    for name, cell in row.items():
        place = (line, row.get("id"), name)
        if name in LIST_COLUMNS:
            call[name] = [numbers.read(word, place) for word in cell.split(" ") if word]
        elif name in NUMBER_COLUMNS:
            call[name] = numbers.read(cell, place)
        else:
            call[name] = cell.lower() if name == "fixed" else plain_text(cell)
    return call


def _read_top(cells: dict[str, str]) -> dict[str, Any]:
    top: dict[str, Any] = {name: plain_text(cell) for name, cell in cells.items()}
    top["units"] = {kind: top.pop(f"{kind}_unit") for kind in ("memory", "cost") if f"{kind}_unit" in top}
    top["hold_checkpoints"] = TRUTH.get(cells.get("hold_checkpoints", "false").lower())
    return top


_Place = tuple[int, str | None, str]


class _Numbers:
    """Reads numbers with a decimal point or comma, and refuses marks that might group thousands instead."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        self.mark: str | None = None
        self.mark_is_decimal = False
        self.first_marked: tuple[str, _Place] | None = None

    def read(self, word: str, place: _Place) -> int | Decimal:
        if word.isdecimal() and len(word) < 20:
            return int(word)
        if not _NUMBER.fullmatch(word) or word.endswith(",") or ("," in word and self.delimiter == ","):
            hint = "write it with a decimal point and no unit or thousands separator, with spaces between numbers"
            raise self._error(place, f"{quoted(word)} is not a plain number; {hint}")
        for mark in {".", ","}.intersection(word):
            if self.first_marked and mark != self.mark:
                raise self._error(place, f"{word!r} and {self.first_marked[0]!r} have different decimal marks")
            self.mark, self.first_marked = mark, self.first_marked or (word, place)
            usual = (mark == ",") == (self.delimiter == ";")
            self.mark_is_decimal |= usual or not _MAYBE_THOUSANDS.fullmatch(word)
        return Decimal(word.replace(",", "."))

    def check_unambiguous(self) -> None:
        if self.first_marked and not self.mark_is_decimal:
            word, place = self.first_marked
            hint = f"drop a thousands separator, or write a decimal as {word}0"
            raise self._error(place, f"{word!r} could be a decimal or a whole number; {hint}")

    @staticmethod
    def _error(place: _Place, problem: str) -> InputError:
        line, label, name = place
        return InputError(f"line {line}, call {quoted(label)}, field {name!r}: {problem}")
