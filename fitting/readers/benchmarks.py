"""From a benchmark's flat list of results to series: which parameter is the size, and which set series apart."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import msgspec

from ctr._base.errors import InputError, unknown
from ctr._base.units import seconds_in
from fitting.readers.headings import size_rank
from fitting.readers.runs import Group, is_number

Record = TypeVar("Record")
SECONDS = "time (s)"
_FACTORS = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_AMOUNT = re.compile(r"(\d+(?:_0\d\d(?!\d))*(?:\.\d+)?(?:[eE][+-]?\d+)?)(?:(k|[KMG]i?)B?(?![a-zA-Z]))?")
"""As in `1000`, `10_000`, `1e6` or `64KiB`."""


@dataclass(frozen=True)
class Benchmark:
    """One result. `name` may hold parameters as `{name}`. It has no `times` if it failed."""

    place: int
    name: str
    parameters: dict[str, str]
    times: Sequence[object]
    time_name: str = SECONDS


def convert(document: Any, kind: type[Record], tool: str) -> Record:
    """Fields that are not needed are ignored, since each release of a tool adds some."""
    try:
        return msgspec.convert(document, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"this looks like a file of {tool}, but: {error}") from None


def statistic(entry: dict[str, Any], name: str, place: str) -> Any:
    if name not in entry:
        raise InputError(f"{place}: {unknown('time', name, entry)}")
    return entry[name]


def in_seconds(time: object, unit: str, place: str) -> object:
    """What is no number stays as it is, to be refused along with its own series."""
    factor = {"m": 60, "min": 60, "hr": 3600, "day": 86400}.get(unit) or seconds_in(unit)
    if not factor:
        raise InputError(f"{place}: {unknown('unit of time', unit, ['ns', 'us', 'ms', 's'])}")
    return float(str(time)) * float(factor) if is_number(str(time)) else time


def into_series(
    benchmarks: Iterable[Benchmark], size: str | None, counted: str, sizes_in_names: bool = True
) -> dict[str, Group]:
    """Where no parameter of a benchmark varies in number, the numbers in the names are tried."""
    families, leftovers = _by_name(benchmarks), []
    groups: dict[str, Group] = {}
    known = {name for family in families for name in family[0].parameters}
    if size is not None and size not in known:
        raise unknown("parameter", size, sorted(known) or ["none: the sizes are read from the names"])
    for family in families:
        if _size_parameter(family, size) is None and sizes_in_names:
            leftovers += [_numbers_as_parameters(benchmark) for benchmark in family]
        else:
            groups |= _series_of(family, size, counted)
    for family in _by_name(leftovers):
        groups |= _series_of(family, None, counted)
    return dict(
        sorted(
            groups.items(), key=lambda item: min(item[1].skipped_lines + [run.line for run in item[1].runs], default=0)
        )
    )


def _by_name(benchmarks: Iterable[Benchmark]) -> list[list[Benchmark]]:
    families = defaultdict(list)
    for benchmark in benchmarks:
        families[benchmark.name, *benchmark.parameters].append(benchmark)
    return list(families.values())


def _amount(text: str) -> float | None:
    match = _AMOUNT.fullmatch(text)
    return float(match[1]) * _FACTORS[match[2] or ""] if match else None


def _varying(family: list[Benchmark]) -> dict[str, set[str]]:
    values = {name: {benchmark.parameters[name] for benchmark in family} for name in family[0].parameters}
    return {name: own for name, own in values.items() if len(own) > 1}


def _size_parameter(family: list[Benchmark], chosen: str | None) -> str | None:
    """Of those with three numbers or more, one that is named like a size, or else the one with the most."""
    if chosen in family[0].parameters:
        return chosen
    counts = {name: len(values) for name, values in _varying(family).items() if None not in map(_amount, values)}
    return min(counts, key=lambda name: (counts[name] < 3, size_rank(name), -counts[name]), default=None)


def _series_of(family: list[Benchmark], chosen: str | None, counted: str) -> dict[str, Group]:
    size, varying = _size_parameter(family, chosen), _varying(family)
    if size is None:
        fault = "{} {}: neither a parameter nor a number in the name varies, so there is no size"
        return {
            _name(one, varying, []): Group([], [one.place], fault=fault.format(counted, one.place)) for one in family
        }

    def moves_with_size(name: str) -> bool:
        """As the second side of a square matrix does, or a file that is named for its size."""
        pairs = {(benchmark.parameters[size], benchmark.parameters[name]) for benchmark in family}
        return len(pairs) == len(varying[name]) == len(varying.get(size, ""))

    sizes = [size, *(name for name in varying if name != size and moves_with_size(name))]
    groups: dict[str, Group] = {}
    for benchmark in family:
        name = _name(benchmark, [other for other in varying if other not in sizes], sizes)
        if name not in groups:
            groups[name] = Group([], [], "" if size.isdigit() else size, benchmark.time_name, counted)
        text = benchmark.parameters[size]
        for time in benchmark.times:
            groups[name].add(benchmark.place, str(_amount(text) or text), str(time))
        groups[name].skipped_lines += [benchmark.place] * (not benchmark.times)
    return groups


def _name(benchmark: Benchmark, shown: Iterable[str], sizes: Sequence[str]) -> str:
    """With the parameters filled in, but for the `sizes`. Those `shown` that it has no place for are appended."""

    def filled(match: re.Match[str]) -> str:
        if match[1] in sizes:
            return "{p}" if match[1].isdigit() else match[0]
        return benchmark.parameters.get(match[1], match[0])

    appended = (f"{name}={benchmark.parameters[name]}" for name in shown if f"{{{name}}}" not in benchmark.name)
    return " ".join([re.sub(r"\{([^{}]+)\}", filled, benchmark.name), *appended])


def _numbers_as_parameters(benchmark: Benchmark) -> Benchmark:
    """They are counted from the end, where a size is likelier than in `sha256` or `python3`, and so win a tie."""
    name, numbers = _name(benchmark, benchmark.parameters, []), {}
    for index, match in enumerate(reversed(list(_AMOUNT.finditer(name)))):
        name, numbers[str(index)] = f"{name[: match.start()]}{{{index}}}{name[match.end() :]}", match[0]
    return replace(benchmark, name=name, parameters=numbers)
