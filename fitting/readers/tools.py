"""Telling the benchmarking tools' files apart. Each tool's module has `COLUMNS`, `from_rows` and `from_json`."""

import re
from types import ModuleType
from typing import Any

from ctr._base.errors import InputError
from ctr._base.table import Row, find_table
from fitting.readers import google_benchmark, hyperfine, jmh, pytest_benchmark
from fitting.readers.benchmarks import Benchmark, into_series
from fitting.readers.runs import Choices, Group, at_line

_TOOLS = (pytest_benchmark, hyperfine, google_benchmark, jmh)
_DECIMAL_COMMA = re.compile(r"\d+,\d+([eE][+-]?\d+)?")


def read_tool_json(document: Any, choices: Choices) -> dict[str, Group]:
    tool = _writer_of(document)
    choices.refuse_all_but(f"JSON of {tool.TOOL}", "size", *["time"] * (tool is not jmh))
    return into_series(tool.from_json(document, choices.time), choices.size, "entry")


def read_tool_csv(text: str, choices: Choices) -> dict[str, Group] | None:
    """None if no tool wrote it, or if the user's options ask to read it as any other table."""
    table = find_table(text, lambda cells: any(set(cells) >= tool.COLUMNS for tool in _TOOLS))
    if not table or (choices.group, choices.timed_out, choices.decimal) != (None, None, None):
        return None
    tool = next(tool for tool in _TOOLS if set(table.header.cells) >= tool.COLUMNS)
    # No tool groups thousands, but JMH and spreadsheets write the decimal comma of their language.
    rows = [
        Row(line, [cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells])
        for line, cells in table.rows
        if cells != table.header.cells or tool is pytest_benchmark
    ]
    if rows and len(rows[-1].cells) < len(rows[max(len(rows) - 2, 0)].cells) and not text.endswith("\n"):
        raise at_line(rows[-1].line, "it has fewer cells than the line above; is the file cut off?")
    benchmarks: list[Benchmark] = tool.from_rows(table.header, rows, choices.time)
    size = choices.size and re.sub(r"^(parameter_|param:|Param: )", "", choices.size)
    if size in table.header.cells or (tool is jmh and choices.time not in (None, "Score")):
        return None
    return into_series(benchmarks, size, "line")


def _writer_of(document: Any) -> ModuleType:
    if isinstance(document, list) and document and isinstance(document[0], dict) and "primaryMetric" in document[0]:
        return jmh
    if isinstance(document, dict) and "results" in document:
        return hyperfine
    if isinstance(document, dict) and isinstance(entries := document.get("benchmarks"), list):
        return (
            pytest_benchmark if entries and isinstance(entries[0], dict) and "stats" in entries[0] else google_benchmark
        )
    raise InputError(f"this JSON is not from {', '.join(tool.TOOL for tool in _TOOLS)} or Extra-P; save it as CSV")
