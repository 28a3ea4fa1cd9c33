"""The keys of a sweep file, and the values that each may have."""

import sys
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct

from ctr._base.errors import InputError, located, quoted
from ctr._base.exact import TOO_LARGE
from ctr._base.records import read_record
from ctr._base.units import parse_bound, parse_bytes
from ctr.model.terms import TIE_FIELDS

MAX_CELLS = 1_000_000
LEAST_MEMORY_LIMIT = 2**20
"""A smaller limit is surely a number of mebibytes or gibibytes that lacks its unit."""


def _number(description: str, *others: type, most: int | None = None, **least: Any) -> Any:
    """A whole number stays one, so that the results show it as it was written."""
    whole: Any = Annotated[int, Meta(**least, le=most)]
    kind = whole | Annotated[float, Meta(**least, le=float(most or TOO_LARGE))]
    for other in others:
        kind |= other
    return Annotated[kind, Meta(description=description)]


_Value = TypeVar("_Value")
Axis = Annotated[tuple[_Value, ...], Meta(min_length=1, description="a list, such as [0, 1, 2]")]
Text = Annotated[str, Meta(description="text in quotes")]
Seed = Annotated[int, Meta(ge=0, lt=2**31, description=f"a whole number from 0 to {2**31 - 1}")]
Seconds: Any = _number("a number of seconds, more than 0", gt=0)
Gap: Any = _number("a number from 0 up", ge=0)
Tightness: Any = _number("between 0 (the all-split peak) and 1 (the least memory)", ge=0, most=1)
Bound: Any = _number('a bound such as 250, "1.5GiB", "40%" or "min"', str, ge=0)
Size: Any = _number('a size such as "4GiB"', str, ge=0)
Price: Any = _number('a number, or a rate such as "10GB/s"', str, ge=0)
Disk: Any = _number(
    'a rate such as "500MB/s", a table with write, read, latency and bound, or false', str, bool, dict, ge=0
)
TieField: Any = Literal[TIE_FIELDS]
Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
MatrixValue = Annotated[bool | int | Finite | str, Meta(description="a finite number, text, true or false")]
Matrix = Annotated[
    dict[str, Axis[MatrixValue]], Meta(description="a table: [matrix], followed by lines such as depth = [4, 8]")
]


class _Keys(Struct):
    """The defaults are those of `Sweep`."""

    generator: Text | None = None
    matrix: Matrix | None = None
    trees: Axis[Text] | None = None
    seeds: Axis[Seed] | None = None
    tightness: Axis[Tightness] | None = None
    bounds: Axis[Bound] | None = None
    solvers: Axis[Text] | None = None
    tie: TieField | None = None
    copy: Price | None = None
    disk: Disk | None = None
    gap: Gap | None = None
    time_limit: Seconds | None = None
    tree_time_limit: Seconds | None = None
    memory_limit: Size | None = None
    description: Text | None = None


# A lone number of seeds could as well mean that many, so `seeds` is not among these.
_LONE_VALUE_IS_AXIS = ("trees", "tightness", "bounds", "solvers")


def read_keys(document: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that are given, with their checked values."""
    given = {}
    for key, value in document.items():
        with located(f"key {quoted(key)}"):
            given[key] = (
                dict(value)
                if key == "disk" and isinstance(value, Mapping)
                else _plain(value, key in _LONE_VALUE_IS_AXIS)
            )
    keys = read_record(given, _Keys, noun="key")
    values = {key: getattr(keys, key) for key in given if given[key] is not None}

    axes = {f"key {key!r}": value for key, value in values.items() if isinstance(value, tuple)}
    axes |= {f"key 'matrix': {quoted(name)}": axis for name, axis in values.get("matrix", {}).items()}
    for place, axis in axes.items():
        [(value, count)] = Counter(axis).most_common(1)
        if count > 1:
            raise InputError(f"{place}: {quoted(value)} is listed twice")
    with located("key 'bounds'"):
        for bound in values.get("bounds", ()):
            if isinstance(bound, str):
                parse_bound(bound)
    if "memory_limit" in values:
        with located("key 'memory_limit'"):
            values["memory_limit"] = _memory_limit(values["memory_limit"])
    return values


def _plain(value: Any, is_axis: bool = False) -> Any:
    """What a Python caller may give, as the values of TOML."""
    if isinstance(value, range) and len(value) > MAX_CELLS:
        raise InputError(f"it is past the limit of {MAX_CELLS:,} cells")
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _plain(values, is_axis=True) for name, values in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_plain, value))
    value = float(value) if isinstance(value, Decimal) else value
    return [value] if is_axis else value


def _memory_limit(value: float | str) -> int:
    size = parse_bytes(value) if isinstance(value, str) else int(value)
    if size < LEAST_MEMORY_LIMIT:
        raise InputError(f'{quoted(value)} is less than 1 MiB; give a size such as "4GiB"')
    return size
