"""hyperfine's `--export-json` and `--export-csv`. Times are in seconds."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from typing import Any

from msgspec import Struct

from ctr._base.table import Row
from fitting.readers.benchmarks import Benchmark, convert, statistic

TOOL = "hyperfine"
COLUMNS = {"command", "mean", "stddev", "user", "system"}
_MOST_OCCURRENCES = 6
"""Of a parameter's value in one command. Every subset of them is tried."""


class _Result(Struct):
    command: str
    times: list[float] = []
    exit_codes: list[int | None] = []
    parameters: dict[str, str] = {}


class _Document(Struct):
    results: list[_Result]


def from_json(document: Any, time: str | None) -> list[Benchmark]:
    results = convert(document, _Document, TOOL).results
    found = _with_templates([Benchmark(place, one.command, one.parameters, ()) for place, one in enumerate(results, 1)])
    # A command that never exits with 0, as `grep` without a match, has not failed by that.
    can_succeed = {one.name for one, result in zip(found, results, strict=True) if 0 in result.exit_codes}

    def times(benchmark: Benchmark, result: _Result) -> list[Any]:
        codes = result.exit_codes if benchmark.name in can_succeed else []
        if time or not result.times:
            fields = document["results"][benchmark.place - 1]
            return [] if any(code != 0 for code in codes) else [statistic(fields, time or "mean", TOOL)]
        return [own for own, code in zip(result.times, codes or [0] * len(result.times), strict=False) if code == 0]

    return [replace(one, times=times(one, result)) for one, result in zip(found, results, strict=True)]


def from_rows(header: Row, rows: list[Row], time: str | None) -> list[Benchmark]:
    found = []
    for line, cells in rows:
        row = dict(zip(header.cells, cells, strict=False))
        parameters = {name[10:]: cell for name, cell in row.items() if name.startswith("parameter_")}
        column = time or ("median" if "median" in header.cells else "mean")
        found.append(Benchmark(line, row["command"], parameters, [statistic(row, column, f"line {line}")]))
    return _with_templates(found)


def _with_templates(benchmarks: list[Benchmark]) -> list[Benchmark]:
    """Put `{n}` back where hyperfine filled in a parameter.

    The value 1 also occurs in `sha1sum`, so of all ways to put it back, the one that suits the most values is taken.
    """
    for name in dict.fromkeys(name for benchmark in benchmarks for name in benchmark.parameters):
        options = [_templates(one.name, name, one.parameters.get(name, "")) for one in benchmarks]
        suited = defaultdict(set)
        for benchmark, templates in zip(benchmarks, options, strict=True):
            for template in templates:
                suited[template].add(benchmark.parameters.get(name))
        benchmarks = [
            replace(benchmark, name=max(templates, key=lambda template: len(suited[template])))
            for benchmark, templates in zip(benchmarks, options, strict=True)
        ]
    return benchmarks


def _templates(command: str, name: str, value: str) -> list[str]:
    # Where a command does not use a parameter, later releases name it after the command.
    command = command.removesuffix(f" ({name} = {value})")
    starts = [match.start() for match in re.finditer(f"(?={re.escape(value)})", command) if value][:_MOST_OCCURRENCES]
    found = []
    for count in range(len(starts) + 1):
        for chosen in combinations(reversed(starts), count):
            template = command
            for start in chosen:
                template = f"{template[:start]}{{{name}}}{template[start + len(value) :]}"
            found.append(template)
    return found
