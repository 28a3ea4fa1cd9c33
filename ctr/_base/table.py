"""Tables as spreadsheets save them: with any of three delimiters, a title, empty rows and decimal commas."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

from ctr._base.errors import InputError

MAX_TITLE_LINES = 50
"""Above the header. A large file without one is refused after these, not after trying every line."""
_DELIMITERS = "\t;,"
"""In the order in which they are tried, since a cell is likelier to hold the later ones."""
MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")

_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")
"""A spreadsheet's error, such as #DIV/0!, is none."""

Place = TypeVar("Place")


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Without the white space around them."""


class Table(NamedTuple):
    delimiter: str
    header: Row
    rows: Iterator[Row]
    """Those below the header that are not empty."""


def find_table(text: str, is_header: Callable[[list[str]], bool], has_comments: bool = False) -> Table | None:
    """The header is the first line that some delimiter splits into cells which `is_header` accepts.

    With `has_comments`, lines that start with # are skipped.
    """
    csv.field_size_limit(2**31 - 1)  # The tape of a long loop is one cell.
    lines, titles = io.StringIO(text), 0
    for number, line in enumerate(lines, 1):
        if not line.strip() or (has_comments and line.lstrip().startswith("#")):
            continue
        for delimiter in _DELIMITERS:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
            if is_header(cells):
                return Table(delimiter, Row(number, cells), _rows(lines, delimiter, number, has_comments))
        if (titles := titles + 1) >= MAX_TITLE_LINES:
            break
    return None


def column_name(cell: str) -> str:
    """A heading in the form in which it is looked up: `Timed out` is `timed_out`."""
    return "_".join(cell.lower().replace("-", " ").split())


def _rows(lines: Iterator[str], delimiter: str, lines_read: int, has_comments: bool) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if any(cells) and not (has_comments and _COMMENT.match(cells[0])):
                yield Row(lines_read + reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"line {lines_read + reader.line_num}: {error}; check the quotation marks") from None


class DecimalMarks(Generic[Place]):
    """Takes a decimal point or comma, but only one of them in a table, and none that might group thousands instead."""

    def __init__(self, delimiter: str, error_at: Callable[[Place, str], InputError]) -> None:
        self._delimiter, self._error_at = delimiter, error_at
        self._mark: str | None = None
        self._is_surely_decimal = False
        self._first_marked: tuple[str, Place] | None = None

    def with_point(self, word: str, place: Place) -> str:
        """Where commas separate the cells, one in a number is no decimal mark, and stays for the caller to refuse."""
        if "," in word and self._delimiter == ",":
            return word
        for mark in ".,":
            if mark not in word:
                continue
            if self._first_marked and mark != self._mark:
                other = self._first_marked[0]
                both = f"{word!r} has two" if other == word else f"{word!r} and {other!r} have different"
                raise self._error_at(place, f"{both} decimal marks; use one only, and no thousands separator")
            self._mark, self._first_marked = mark, self._first_marked or (word, place)
            is_usual = (mark == ",") == (self._delimiter == ";")
            self._is_surely_decimal |= is_usual or not MAYBE_THOUSANDS.fullmatch(word)
        return word.replace(",", ".")

    def check_unambiguous(self, other_remedy: str = "") -> None:
        """Call this once all numbers are read."""
        if self._first_marked and not self._is_surely_decimal:
            word, place = self._first_marked
            hint = f"drop a thousands separator, or write a decimal as {word}0{other_remedy}"
            raise self._error_at(place, f"{word!r} could be a decimal or a whole number; {hint}")
