"""CSV with a header row, such as a sweep's export."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ctr._base.errors import InputError
from ctr._base.table import DecimalMarks, Row, column_name, find_table
from fitting.readers.runs import Group, at_line, is_number, new_groups, parse_run, positive_number, quoted

_USUAL_NAMES = {"size": ("calls", "size", "p", "n"), "time": ("seconds", "time", "runtime", "t")}
_FLAGS = dict.fromkeys(("true", "yes", "1", "1.0"), True) | dict.fromkeys(("false", "no", "0", "0.0", ""), False)
# However long such a run lasted, that is neither its runtime nor a bound on it.
_FAILURES = ("crashed", "memory", "error", "failed", "timeout")


@dataclass(frozen=True)
class Columns:
    """The columns that the user chose; None leaves the choice to the usual names."""

    size: str | None = None
    time: str | None = None
    group: Sequence[str] | None = None
    timed_out: str | None = None


def read_table(lines: list[str], columns: Columns) -> dict[str, Group]:
    delimiter, rows = _rows(lines)
    header_line, header = rows[0]
    if 2 * sum(is_number(cell.replace(",", ".")) for cell in header) >= len(header):
        header = [str(place) for place in range(1, len(header) + 1)]
    else:
        rows = [row for row in rows[1:] if row[1] != header]
    names = _Header(header_line, header)
    size, time = names.size_or_time("size", columns.size, 0), names.size_or_time("time", columns.time, 1)
    if size == time:
        raise at_line(header_line, f"the column {quoted(header[size])} cannot be both the size and the time")
    flag = names.find("timed_out") if columns.timed_out is None else names.require(columns.timed_out)
    status, limit = names.find("status"), names.find("time_limit")
    group_names = ["solver"] * (names.find("solver") is not None) if columns.group is None else columns.group
    keys = [names.require(name) for name in group_names]
    marks = DecimalMarks(delimiter, at_line)

    def number(line: int, cells: list[str], column: int | None) -> str:
        return marks.with_point(_cell(cells, column), line)

    groups, untimed = new_groups(), defaultdict(list)
    for line, cells in rows:
        if len(cells) > len(header):
            cause = (
                f"{len(cells)} cells under {len(header)} column names; does a number or a name hold a {delimiter!r}?"
            )
            raise at_line(line, cause)
        if _cell(cells, flag).lower() not in _FLAGS:
            raise at_line(line, f"whether it timed out must be true or false, not {quoted(_cell(cells, flag))}")
        outcome = _cell(cells, status).lower()
        # A "timeout" that is flagged false ran out of time before the measured part began.
        timed_out = _FLAGS[_cell(cells, flag).lower()] if _cell(cells, flag) else outcome == "timeout"
        name = "/".join(_cell(cells, key) for key in keys)
        group, size_text = groups[name], number(line, cells, size)
        time_text = number(line, cells, time) or (number(line, cells, limit) if timed_out else "")
        if (timed_out and not size_text) or (not timed_out and outcome in _FAILURES):
            group.skipped_lines.append(line)
        elif timed_out and not time_text:
            untimed[name].append((line, positive_number(size_text, "size", line)))
        else:
            group.runs.append(parse_run(line, size_text, time_text, timed_out))
    marks.check_unambiguous()
    for name, places in untimed.items():
        groups[name].add_untimed_time_outs(places)
    return dict(groups)


def _cell(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


def _rows(lines: list[str]) -> tuple[str, list[Row]]:
    """The delimiter, and the rows from the header on: the first with two cells, which a title above it lacks."""
    table = find_table("\n".join(lines), lambda cells: sum(map(bool, cells)) > 1, has_comments=True)
    if not table:
        index = next(index for index, line in enumerate(lines) if line.partition("#")[0].strip())
        raise at_line(index + 1, f"expected ( p ; t ), a CSV header or Extra-P's input, found {quoted(lines[index])}")
    rows = [table.header, *table.rows]
    for _, cells in rows:
        while not cells[-1]:
            cells.pop()
    return table.delimiter, rows


@dataclass(frozen=True)
class _Header:
    line: int
    names: list[str]

    def find(self, name: str) -> int | None:
        places = [place for place, own in enumerate(self.names) if column_name(own) == column_name(name)]
        if len(places) > 1:
            raise at_line(self.line, f"{len(places)} columns are named {quoted(name)}")
        return places[0] if places else None

    def require(self, name: str) -> int:
        place = self.find(name)
        if place is None:
            raise self._lacks(f"there is no column {quoted(name)}")
        return place

    def size_or_time(self, what: str, chosen: str | None, place_among_two: int) -> int:
        if chosen is not None:
            return self.require(chosen)
        usual = [place for place in map(self.find, _USUAL_NAMES[what]) if place is not None]
        if usual:
            return usual[0]
        named = [place for place, name in enumerate(self.names) if name]
        if len(named) != 2:
            raise self._lacks(f"name the column that holds the {what}, with --{what}")
        return named[place_among_two]

    def _lacks(self, cause: str) -> InputError:
        return at_line(self.line, f"{cause}; the columns are {', '.join(map(quoted, self.names))}")
