"""Any table with a size and a time in each row, such as a sweep's export."""

from collections import defaultdict
from collections.abc import Callable

from ctr._base.errors import quoted
from ctr._base.table import Row, Table, column_name, find_table
from ctr._base.text import plain_text
from fitting.readers import grouping, sweep
from fitting.readers.benchmarks import Benchmark, into_series
from fitting.readers.decimals import Decimals
from fitting.readers.headings import Header, suggests
from fitting.readers.runs import Choices, Group, at_line, is_number, new_groups, read_amount

_FLAGS = dict.fromkeys(("true", "yes", "1", "1.0"), True) | dict.fromkeys(("false", "no", "0", "0.0", ""), False)
_TIME_OUTS = ("timeout", "out_of_time", "timed_out")
_FAILURES = ("crashed", "out_of_memory", "infeasible", "memory", "oom", "killed", "error", "failed", *_TIME_OUTS)
"""However long such a run lasted, that is neither its runtime nor, unless it timed out, a bound on it."""


def read_table(lines: list[str], choices: Choices) -> dict[str, Group]:
    delimiter, header, rows = _header_and_rows(lines, choices)
    line_numbers = [row.line for row in rows]
    columns = [[cells[place] for _, cells in rows] for place in range(len(header.names))]
    size, time = _size_and_time(header, columns, choices)
    decimals = Decimals(delimiter, choices.decimal)
    if len(header.names) == 2 and not any(cell[:1].isdigit() or _is_numeral(cell) for cell in columns[size]):
        return _sizes_in_names(rows, size, time, header, decimals)
    flag = header.find("timed_out") if choices.timed_out is None else header.require(choices.timed_out)
    status, limit = header.find("status"), header.find("time_limit")
    by_name = dict(zip(map(column_name, header.names), columns, strict=True))
    is_sweep = by_name.keys() >= sweep.COLUMNS
    if choices.group is not None:
        labels = [columns[header.require(name)] for name in choices.group]
    elif is_sweep:
        labels = sweep.series_labels(by_name)
    else:
        others = [place for place, name in enumerate(header.names) if place not in (size, time, flag, status)]
        headings, times = [header.names[i] for i in others], [cell.replace(",", ".") for cell in columns[time]]
        labels = grouping.series_labels(headings, [columns[i] for i in others], columns[size], times)

    groups, untimed = new_groups(), defaultdict(list)
    for index, (line, cells) in enumerate(rows):
        flagged, outcome = _cell(cells, flag).lower(), column_name(_cell(cells, status))
        if flagged not in _FLAGS:
            raise at_line(line, f"whether it timed out must be true or false, not {quoted(_cell(cells, flag))}")
        # A time-out that is flagged false ran out of time before the measured part began.
        timed_out = _FLAGS[flagged] if flagged else outcome in _TIME_OUTS
        failed = outcome in _FAILURES or (is_sweep and sweep.gave_up(by_name["solver"][index], outcome))
        name = "/".join(plain_text(label[index]) for label in labels)
        group, size_text = groups[name], decimals.plain(cells[size], line)
        time_text = decimals.plain(cells[time] or (_cell(cells, limit) if timed_out else ""), line)
        if not size_text if timed_out else failed or (outcome and not time_text):
            group.skipped_lines.append(line)
        elif timed_out and not time_text:
            with group.keeping_faults():
                untimed[name].append((line, read_amount(size_text, "size", f"line {line}")))
        else:
            group.add(line, size_text, time_text, timed_out)
    decimals.check_unambiguous([entry for entry in zip(line_numbers, columns[size], strict=True) if entry[1]])
    for name, group in groups.items():
        group.add_untimed_time_outs([entry for entry in untimed[name] if entry[1]])
        group.size_name, group.time_name = ("" if header.names[i].isdigit() else header.names[i] for i in (size, time))
    return dict(groups)


def _sizes_in_names(rows: list[Row], name: int, time: int, header: Header, decimals: Decimals) -> dict[str, Group]:
    """A list of results such as `quick_1000,0.5`."""
    unit = header.names[time]
    results = [Benchmark(line, cells[name], {}, [decimals.plain(cells[time], line)], unit) for line, cells in rows]
    decimals.check_unambiguous([])
    return into_series(results, None, "line")


def _cell(cells: list[str], column: int | None) -> str:
    return "" if column is None else cells[column]


def _is_numeral(cell: str) -> bool:
    return is_number(cell.removeprefix(">").replace(".", "").replace(",", "."))


def _header_and_rows(lines: list[str], choices: Choices) -> tuple[str, Header, list[Row]]:
    """Every row gets as many cells as the header has. Without a header, the columns are named 1, 2 and so on."""
    table = _find_table(lines, choices)
    (line, names), rows = table.header, list(table.rows)
    if 2 * sum(map(_is_numeral, names)) >= len(list(filter(None, names))):
        rows.insert(0, Row(line, names))
        names = [str(place) if cell else "" for place, cell in enumerate(names, 1)]
    else:
        rows = [row for row in rows if row.cells != names]
    while not names[-1]:
        names = names[:-1]
    for number, cells in rows:
        if any(cells[len(names) :]):
            count = max(place for place, cell in enumerate(cells, 1) if cell)
            advice = f"does a number or a name hold a {table.delimiter!r}?"
            raise at_line(number, f"{count} cells under {len(names)} column names; {advice}")
    rows = [Row(number, (cells + [""] * len(names))[: len(names)]) for number, cells in rows]
    return table.delimiter, Header(line, names), rows


def _find_table(lines: list[str], choices: Choices) -> Table:
    """The header is the last line of several words above the first line of numbers. What stands above it is a title."""

    def find(is_header: Callable[[list[str]], bool], start: int = 0) -> Table | None:
        return find_table("\n" * start + "\n".join(lines[start:]), is_header, has_comments=True)

    def names_both(cells: list[str]) -> bool:
        wanted = {"size": choices.size, "time": choices.time}
        return not any(map(_is_numeral, cells)) and all(
            any(column_name(cell) == column_name(name) if name else suggests(what, cell) for cell in cells)
            for what, name in wanted.items()
        )

    numbers = find(lambda cells: sum(map(_is_numeral, cells)) > 1)
    words = find(lambda cells: sum(map(bool, cells)) > 1)
    if not words:
        index = next(index for index, line in enumerate(lines) if line.partition("#")[0].strip())
        expected = "expected ( p ; t ), a CSV header, or a benchmark's or Extra-P's file"
        raise at_line(index + 1, f"{expected}, found {quoted(lines[index])}")
    if not numbers:
        return words
    above = []
    for start in range(words.header.line - 1, numbers.header.line - 1):
        table = find(lambda cells: sum(map(bool, cells)) > 1, start)
        if table and table.header.line == start + 1 and table.delimiter == numbers.delimiter:
            above.append(table)
    headers = [table for table in above if names_both(table.header.cells)]
    headers = headers or [table for table in above if not any(map(_is_numeral, table.header.cells))] or above[:1]
    return headers[-1] if headers else numbers


def _size_and_time(header: Header, columns: list[list[str]], choices: Choices) -> tuple[int, int]:
    size, time = header.holding("size", choices.size), header.holding("time", choices.time)
    named = [place for place, name in enumerate(header.names) if name]
    numeric = [place for place in named if any(map(_is_numeral, columns[place]))]
    if len(pair := named if len(named) == 2 else numeric) == 2:
        if size is None and time is None and _size_comes_first(header, pair, columns):
            size, time = pair
        elif size is None and time in pair:
            size = pair[1 - pair.index(time)]
        elif time is None and size in pair:
            time = pair[1 - pair.index(size)]
    if size is None or time is None:
        missing = [what for what, place in (("size", size), ("time", time)) if place is None]
        options = " and ".join(f"--{what}" for what in missing)
        raise header.lacks(f"name the column that holds the {' and that of the '.join(missing)}, with {options}")
    if size == time:
        raise at_line(header.line, f"the column {quoted(header.names[size])} cannot be both the size and the time")
    return size, time


def _size_comes_first(header: Header, pair: list[int], columns: list[list[str]]) -> bool:
    """Of two columns whose headings do not tell. Sizes are whole numbers more often than times are."""
    first, second = (all(cell.isdigit() for cell in columns[place] if cell) for place in pair)
    names = [header.names[place].lower() for place in pair]
    if names == ["x", "y"] or all(map(str.isdigit, names)):
        return first or not second
    return first and not second and not any(suggests("time", name) for name in names)
