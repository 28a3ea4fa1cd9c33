"""JMH's `-rf json`, `csv` and `scsv`. A throughput is turned into the time of one operation."""

from dataclasses import replace
from typing import Any

from msgspec import Struct

from ctr._base.table import Row
from fitting.readers.benchmarks import Benchmark, convert, in_seconds
from fitting.readers.runs import is_number

TOOL = "JMH"
COLUMNS = {"Benchmark", "Mode", "Threads", "Score", "Unit"}


class _Metric(Struct, rename="camel"):
    score: Any
    score_unit: str
    raw_data: list[list[Any]] = []
    """For each fork, the score of each iteration. The mode `sample` has a histogram instead."""


class _Result(Struct, rename="camel"):
    benchmark: str
    mode: str
    threads: int
    primary_metric: _Metric
    params: dict[str, str] = {}


def from_json(document: Any, _time: str | None) -> list[Benchmark]:
    found = []
    for number, result in enumerate(convert(document, list[_Result], TOOL), 1):
        metric = result.primary_metric
        scores = [score for fork in metric.raw_data for score in fork] or [metric.score]
        times = [_seconds(score, metric.score_unit, f"entry {number}") for score in scores]
        settings = {"mode": result.mode, "threads": str(result.threads)}
        found.append(Benchmark(number, result.benchmark, result.params | settings, times))
    return _shortened(found)


def from_rows(header: Row, rows: list[Row], _time: str | None) -> list[Benchmark]:
    found = []
    for line, cells in rows:
        row = dict.fromkeys(COLUMNS, "") | dict(zip(header.cells, cells, strict=False))
        if ":" in row["Benchmark"]:  # A profiler's figure or a percentile, beside the result itself.
            continue
        parameters = {name[7:]: cell for name, cell in row.items() if name.startswith("Param: ") and cell}
        time = _seconds(row["Score"], row["Unit"], f"line {line}")
        settings = {"mode": row["Mode"], "threads": row["Threads"]}
        found.append(Benchmark(line, row["Benchmark"], parameters | settings, [time]))
    return _shortened(found)


def _seconds(score: object, unit: str, place: str) -> object:
    if unit.startswith("ops/"):
        is_rate = is_number(str(score)) and float(str(score)) > 0
        return in_seconds(1 / float(str(score)) if is_rate else f"1/{score}", unit.removeprefix("ops/"), place)
    return in_seconds(score, unit.removesuffix("/op"), place)


def _shortened(benchmarks: list[Benchmark]) -> list[Benchmark]:
    """Without the Java package and class, if all have the same."""
    if len({benchmark.name.rpartition(".")[0] for benchmark in benchmarks}) > 1:
        return benchmarks
    return [replace(benchmark, name=benchmark.name.rpartition(".")[2]) for benchmark in benchmarks]
