"""Extra-P's text and JSON Lines files, with one parameter. Each region and metric is a group."""

import json
import re
from typing import Any

from fitting.readers.runs import Group, Run, at_line, new_groups, positive_number, quoted

_KEYWORDS = ("PARAMETER", "POINTS", "METRIC", "REGION", "DATA")


def read_extrap_text(lines: list[str]) -> dict[str, Group]:
    groups = new_groups()
    parameters: list[str] = []
    sizes: list[float] = []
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
            sizes += [positive_number(size, "size", number) for size in re.findall(r"[^\s()]+", " ".join(values))]
        elif keyword in names:
            check_block_is_complete()
            names[keyword], data_lines = " ".join(values), []
        elif keyword == "DATA":
            if len(data_lines) == len(sizes):
                raise at_line(number, f"more DATA lines than the {len(sizes)} POINTS above")
            times = [positive_number(value, "time", number) for value in values or [""]]
            groups[_label(*names.values())].runs += [Run(number, sizes[len(data_lines)], time) for time in times]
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
        groups[_label(record.get("callpath"), record.get("metric"))].runs += [
            Run(number, positive_number(str(size), "size", number), positive_number(str(value), "time", number))
            for value in values or [""]
        ]
    return dict(groups)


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
