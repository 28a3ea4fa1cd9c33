"""A table's numbers with a decimal point and without thousands separators."""

import re
from collections.abc import Sequence

from ctr._base.errors import InputError
from ctr._base.table import MAYBE_THOUSANDS, DecimalMarks
from fitting.readers.runs import at_line

_REMEDY = ", or state the decimal mark with --decimal"
_NUMERAL = re.compile(r">?\s*[+-]?[\d.,]+([eE][+-]?\d+)?")


class Decimals:
    """By the rules for trees, unless the user has stated the `mark`. Then the other one groups thousands."""

    def __init__(self, delimiter: str, mark: str | None) -> None:
        if mark not in (None, ".", ","):
            raise InputError(f"the decimal mark is '.' or ',', not {mark!r}")
        self._delimiter, self._mark, self._has_proof = delimiter, mark, False
        self._marks = DecimalMarks[int](delimiter, at_line)

    def plain(self, cell: str, line: int) -> str:
        if not _NUMERAL.fullmatch(cell):
            return cell
        if self._mark:
            return self._by_stated_mark(cell, line, self._mark)
        self._has_proof |= bool(re.search("[.,]", cell)) and not MAYBE_THOUSANDS.fullmatch(cell)
        try:
            plain = self._marks.with_point(cell, line)
        except InputError as error:
            raise InputError(f"{error}{_REMEDY}") from None
        if "," in plain or plain.count(".") > 1:
            raise at_line(line, f"{cell!r} is not a plain number; write it like 1234.5{_REMEDY}")
        return plain

    def check_unambiguous(self, sizes: Sequence[tuple[int, str]]) -> None:
        """Call this once all numbers are read. Sizes are mostly counts, so their `1.000` needs more proof."""
        if self._mark:
            return
        self._marks.check_unambiguous(_REMEDY)
        marked = [(line, size) for line, size in sizes if re.search("[.,]", size)]
        if not marked or not all(MAYBE_THOUSANDS.fullmatch(size) for _, size in marked):
            return
        line, size = marked[0]
        is_usual = ("," in size) == (self._delimiter == ";")
        if len(marked) < len(sizes) or not (self._delimiter == "," or (is_usual and self._has_proof)):
            hint = f"drop a thousands separator{_REMEDY}"
            raise at_line(line, f"the size {size!r} could be a decimal or a whole number; {hint}")

    @staticmethod
    def _by_stated_mark(cell: str, line: int, mark: str) -> str:
        separator = "," if mark == "." else "."
        if separator in cell and not re.fullmatch(rf">?\s*[1-9]\d{{0,2}}(\{separator}\d{{3}})+(\{mark}\d*)?", cell):
            raise at_line(line, f"{cell!r} is not a number with the decimal mark {mark!r}")
        return cell.replace(separator, "").replace(",", ".")
