"""Google Benchmark's JSON and CSV. A name such as `BM_sort/1024/threads:2` holds the arguments."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from ctr._base.table import Row
from fitting.readers.benchmarks import SECONDS, Benchmark, convert, in_seconds, statistic

TOOL = "Google Benchmark"
COLUMNS = {"name", "iterations", "real_time", "cpu_time", "time_unit"}
_AGGREGATE = re.compile(r"(.*?)(?:_(mean|median|stddev|cv|BigO|RMS))?", re.DOTALL)
_ARGUMENT = re.compile(r"(?:([^:]+):)?(-?\d+[kMG]?)")
_RUN_SETTINGS = ("iterations:", "repeats:", "min_time:", "min_warmup_time:")
"""They say how long to measure, and not what."""
_PREFERRED = ("", "median", "mean")
"""The single repetitions, or under `--benchmark_report_aggregates_only` what stands for them."""


class _Document(Struct):
    benchmarks: list[dict[str, Any]]


def from_json(document: Any, time: str | None) -> list[Benchmark]:
    return _read(enumerate(convert(document, _Document, TOOL).benchmarks, 1), time, "entry")


def from_rows(header: Row, rows: list[Row], time: str | None) -> list[Benchmark]:
    return _read(((line, dict(zip(header.cells, cells, strict=False))) for line, cells in rows), time, "line")


def _read(entries: Iterable[tuple[int, dict[str, Any]]], time: str | None, counted: str) -> list[Benchmark]:
    runs: dict[str, dict[str, list[Benchmark]]] = {}
    counter = None if time in (None, "real_time", "cpu_time") else time
    for place, entry in entries:
        run, aggregate = _run_and_aggregate(entry)
        if aggregate not in _PREFERRED:
            continue
        where, times = f"{counted} {place}", []
        # In CSV, a run that was skipped has a message, but no flag.
        if not entry.get("error_message") and not any(
            str(entry.get(flag)).lower() == "true" for flag in ("error_occurred", "skipped")
        ):
            value = statistic(entry, time or "real_time", where)
            times = [value if counter else in_seconds(value, str(entry.get("time_unit")), where)]
        benchmark = Benchmark(place, *_split_name(run), times, counter or SECONDS)
        runs.setdefault(run, {}).setdefault(aggregate, []).append(benchmark)
    return [one for kinds in runs.values() for one in kinds[min(kinds, key=_PREFERRED.index)]]


def _run_and_aggregate(entry: dict[str, Any]) -> tuple[str, str]:
    if "run_name" in entry:
        return str(entry["run_name"]), str(entry.get("aggregate_name", ""))
    match = _AGGREGATE.fullmatch(str(entry.get("name", "")))
    assert match  # Every text matches.
    return match[1], match[2] or ""


def _split_name(run: str) -> tuple[str, dict[str, str]]:
    function, *parts = run.split("/")
    words = [function]
    arguments: dict[str, str] = {}
    for part in parts:
        if part.startswith(_RUN_SETTINGS):
            continue
        if match := _ARGUMENT.fullmatch(part):
            arguments[match[1] or f"arg{len(arguments) + 1}"] = match[2]
        else:
            words.append(part)
    return "/".join(words), arguments
