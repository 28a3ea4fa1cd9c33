"""pytest-benchmark's `--benchmark-json` or saved run, and the CSV of its `compare --csv`. Times are in seconds."""

import re
from typing import Any

from msgspec import Struct

from ctr._base.table import Row
from fitting.readers.benchmarks import Benchmark, convert, statistic

TOOL = "pytest-benchmark"
COLUMNS = {"name", "min", "max", "mean", "rounds"}
_STATISTIC = "median"
"""The rounds of a quick function number thousands, and the slowest of them measure the machine's other work."""


class _Entry(Struct):
    name: str
    fullname: str
    stats: dict[str, Any]
    params: dict[str, Any] | None = None


class _Document(Struct):
    benchmarks: list[_Entry]


def from_json(document: Any, time: str | None) -> list[Benchmark]:
    entries = convert(document, _Document, TOOL).benchmarks
    return _shortened(
        [
            _benchmark(number, entry.fullname, entry.params or {}, statistic(entry.stats, time or _STATISTIC, TOOL))
            for number, entry in enumerate(entries, 1)
        ]
    )


def from_rows(header: Row, rows: list[Row], time: str | None) -> list[Benchmark]:
    """Each group of benchmarks has a header of its own, with its own parameters."""
    names, found = header.cells, []
    for line, cells in rows:
        if cells[0] == "name":
            names = cells
            continue
        row = dict(zip(names, cells, strict=False))
        parameters = {name[6:]: cell for name, cell in row.items() if name.startswith("param:") and cell}
        column = time or (_STATISTIC if _STATISTIC in names else "mean")
        found.append(_benchmark(line, cells[0], parameters, statistic(row, column, f"line {line}")))
    return _shortened(found)


def _benchmark(place: int, test: str, parameters: dict[str, Any], time: object) -> Benchmark:
    """A function or an array has no plain value. It goes by the test's id, which then stands for all parameters."""
    values = {name: _plain(value) for name, value in parameters.items()}
    if not values or None in values.values():
        return Benchmark(place, test, {}, [time])
    return Benchmark(place, re.sub(r"\[.*\]", "", test), {name: str(value) for name, value in values.items()}, [time])


def _plain(value: object) -> str | None:
    if function := re.fullmatch(r"(?:UNSERIALIZABLE\[)?<(?:built-in )?function (\w+)( at 0x\w+)?>\]?", str(value)):
        return function[1]
    return None if str(value).startswith(("UNSERIALIZABLE[", "[", "{")) else str(value)


def _shortened(benchmarks: list[Benchmark]) -> list[Benchmark]:
    """Without the file's name, unless there are several files."""
    if len({benchmark.name.partition("::")[0] for benchmark in benchmarks}) > 1:
        return benchmarks
    return [Benchmark(one.place, one.name.split("::", 1)[-1], one.parameters, one.times) for one in benchmarks]
