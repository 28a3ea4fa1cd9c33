"""Extra-P's text, JSON and JSON Lines files. Each region and metric is a group."""

import json
import re
from typing import Any

from msgspec import Struct

from ctr._base.errors import InputError, quoted
from fitting.readers.benchmarks import Benchmark, convert, into_series
from fitting.readers.runs import Choices, Group, at_line, new_groups, read_amount

_KEYWORDS = ("PARAMETER", "POINTS", "METRIC", "REGION", "DATA")


def read_extrap_text(lines: list[str]) -> dict[str, Group]:
    groups = new_groups()
    parameters: list[str] = []
    sizes: list[str] = []
    names = {"REGION": "", "METRIC": ""}
    data_lines: list[int] = []

    def check_block_is_complete() -> None:
        if 0 < len(data_lines) < len(sizes):
            raise at_line(data_lines[-1], f"only {len(data_lines)} DATA lines for {len(sizes)} POINTS")

    for number, line in enumerate(lines, 1):
        # A "#" within a word belongs to a region's name, as in "lambda#2".
        keyword, *values = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].split() or [""]
        keyword = keyword.upper()
        if keyword == "PARAMETER":
            parameters += values
            if len(parameters) > 1:
                raise at_line(number, f"a model has one parameter, found {quoted(' '.join(parameters))}")
        elif keyword == "POINTS":
            sizes += [
                str(read_amount(size, "size", f"line {number}")) for size in re.findall(r"[^\s()]+", " ".join(values))
            ]
        elif keyword in names:
            check_block_is_complete()
            names[keyword], data_lines = " ".join(values), []
        elif keyword == "DATA":
            if len(data_lines) == len(sizes):
                raise at_line(number, f"more DATA lines than the {len(sizes)} POINTS above")
            group = groups[_label(*names.values())]
            group.size_name, group.time_name = " ".join(parameters), names["METRIC"]
            for value in values or [""]:
                group.add(number, sizes[len(data_lines)], value)
            data_lines.append(number)
        elif keyword:
            raise at_line(number, f"expected one of {', '.join(_KEYWORDS)}, found {quoted(line.strip())}")
    check_block_is_complete()
    return dict(groups)


def read_extrap_json_lines(lines: list[str]) -> dict[str, Group]:
    groups = new_groups()
    parameter = None
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        record = _record(line, number)
        ((name, size),) = record["params"].items()
        parameter = name if parameter is None else parameter
        if name != parameter:
            raise at_line(number, f"the parameter is {quoted(name)} here but {quoted(parameter)} above")
        values = record["value"] if isinstance(record["value"], list) else [record["value"]]
        group = groups[_label(record.get("callpath"), record.get("metric"))]
        group.size_name, group.time_name = name, _label("", record.get("metric"))
        for value in values or [""]:
            group.add(number, str(size), str(value))
    return dict(groups)


class _Point(Struct):
    point: list[float] | float
    values: list[Any] | float


class _Experiment(Struct):
    parameters: list[str]
    measurements: dict[str, dict[str, list[_Point]]]


def read_extrap_json(document: Any, choices: Choices) -> dict[str, Group]:
    choices.refuse_all_but("Extra-P's JSON", "size")
    benchmarks = _from_numbered(document) if "callpaths" in document else _from_nested(document)
    return into_series(benchmarks, choices.size, "entry", sizes_in_names=False)


def _from_nested(document: Any) -> list[Benchmark]:
    experiment, found = convert(document, _Experiment, "Extra-P"), []
    for region, metrics in experiment.measurements.items():
        for metric, points in metrics.items():
            for number, entry in enumerate(points, 1):
                point, times = (part if isinstance(part, list) else [part] for part in (entry.point, entry.values))
                if len(point) != len(experiment.parameters):
                    raise InputError(f"{quoted(region)}, entry {number}: its point needs one value for each parameter")
                parameters = dict(zip(experiment.parameters, (f"{value:.15g}" for value in point), strict=True))
                found.append(Benchmark(number, _label(region, metric), parameters, times, metric))
    return found


class _Named(Struct):
    id: int
    name: str


class _Value(Struct):
    parameter_id: int
    parameter_value: float


class _Coordinate(Struct):
    id: int
    parameter_value_pairs: list[_Value]


class _Measurement(Struct):
    callpath_id: int
    coordinate_id: int
    metric_id: int
    value: Any


class _NumberedExperiment(Struct):
    """The older of the two JSON formats."""

    parameters: list[_Named]
    callpaths: list[_Named]
    metrics: list[_Named]
    coordinates: list[_Coordinate]
    measurements: list[_Measurement]


def _from_numbered(document: Any) -> list[Benchmark]:
    experiment, found = convert(document, _NumberedExperiment, "Extra-P"), []
    lists = experiment.parameters, experiment.callpaths, experiment.metrics
    names, regions, metrics = ({entry.id: entry.name for entry in entries} for entries in lists)
    points = {entry.id: entry.parameter_value_pairs for entry in experiment.coordinates}
    for number, entry in enumerate(experiment.measurements, 1):
        try:
            point = {names[pair.parameter_id]: f"{pair.parameter_value:.15g}" for pair in points[entry.coordinate_id]}
            metric = metrics[entry.metric_id]
            found.append(Benchmark(number, _label(regions[entry.callpath_id], metric), point, [entry.value], metric))
        except KeyError as error:
            raise InputError(f"entry {number} of 'measurements': nothing has the id {error}") from None
    return found


def _record(line: str, number: int) -> dict[str, Any]:
    expected = 'expected one object a line, such as {"params": {"p": 1}, "value": 2.5}'
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise at_line(number, f"not JSON ({getattr(error, 'msg', error)}); {expected}") from None
    if not isinstance(record, dict) or not isinstance(record.get("params"), dict) or "value" not in record:
        raise at_line(number, expected)
    if len(record["params"]) != 1:
        raise at_line(number, f"a model has one parameter, found {len(record['params'])}")
    return record


def _label(region: object, metric: object) -> str:
    return "/".join(str(part) for part in (region, metric) if part not in (None, ""))
