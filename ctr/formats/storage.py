"""A tree's `storage`: what copies and a disk cost, as numbers in the tree's units or as rates such as 500MB/s."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

from ctr._base.errors import InputError, located, quoted, unknown
from ctr._base.exact import decimal_places, from_ticks, read_number, to_ticks
from ctr._base.units import bytes_in, seconds_in, split_quantity
from ctr.model.arrays import costs_of
from ctr.model.storage import Storage
from ctr.model.tree import CallTree

DISK_FIELDS = ("write", "read", "latency", "bound")
_ROUNDED = Context(prec=4)
"""For a price that comes from a rate. Every further digit would lengthen all costs of the tree."""
_EXACT = Context(prec=400)

Number = int | Decimal
Tree = TypeVar("Tree", bound=CallTree)
Disk = Mapping[str, Any] | float | str | bool | None
"""Some of a disk's fields; one price for both writing and reading; False for no disk; or None for the tree's own."""


def storage_fields(tree: CallTree) -> dict[str, Any]:
    """Give `storage` as a file has it."""
    prices, fields = tree.prices, dict[str, Any]()

    def price(ticks: int) -> float:
        return from_ticks(ticks * 10**tree.memory_places, tree.cost_places)

    if prices.copy:
        fields["copy"] = price(prices.copy)
    if prices.has_disk:
        fields["disk"] = {"write": price(prices.write), "read": price(prices.read)}
        fields["disk"] |= {"latency": tree.as_cost(prices.latency)} if prices.latency else {}
        fields["disk"] |= {} if tree.disk_bound is None else {"bound": tree.as_memory(tree.disk_bound)}
    return fields


def with_options(tree: Tree, copy: float | str | None = None, disk: Disk = None) -> Tree:
    """Return the tree with these in the place of its own."""
    if copy is None and disk is None:
        return tree
    fields: dict[str, Any] = storage_fields(tree) | ({} if copy is None else {"copy": copy})
    if disk is False:
        fields.pop("disk", None)
    elif disk is not None:
        fields["disk"] = fields.get("disk", {}) | dict(
            disk if isinstance(disk, Mapping) else {"write": disk, "read": disk}
        )
    return with_storage(tree, fields)


def with_storage(tree: Tree, given: object) -> Tree:
    """Check a `storage`, and give it to the tree."""
    with located("field 'storage'"):
        fields = _fields(given, ("copy", "disk"), '{"copy": 1, "disk": {"write": 3, "read": 2}}')
        copy = _read(tree, fields, "copy", _price) or 0
        write = read = latency = bound = None
        if has_disk := "disk" in fields:
            with located("field 'disk'"):
                disk = _fields(fields["disk"], DISK_FIELDS, '{"write": 3, "read": 2}')
                for name in (name for name in ("write", "read") if name not in disk):
                    raise InputError(f"field {name!r}: it is missing")
                readers = zip(DISK_FIELDS, (_price, _price, _time, _size), strict=True)
                write, read, latency, bound = (_read(tree, disk, name, reader) for name, reader in readers)

    # Costs get as many decimal places as make every price a whole number of ticks.
    per_tick = (_EXACT.scaleb(each or 0, -tree.memory_places) for each in (copy, write, read))
    numbers = [*per_tick, latency or 0]
    places = max(_own_places(tree), *map(decimal_places, numbers))
    copying, *of_disk = (to_ticks(number, places) for number in numbers)
    prices = Storage(False, copying, has_disk, *of_disk)
    disk_bound = None if bound is None else to_ticks(bound, tree.memory_places)
    return _in_places(replace(tree, prices=prices, disk_bound=disk_bound), places)


def _fields(given: object, names: tuple[str, ...], example: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise InputError(f"it must look like {example}")
    for name in given.keys() - names:
        raise unknown("field", name, names)
    return {name: value for name, value in given.items() if value is not None}


def _read(tree: CallTree, fields: dict[str, Any], name: str, in_units: Callable[[CallTree, str], Number]) -> Any:
    if name not in fields:
        return None
    with located(f"field {name!r}"):
        if not isinstance(value := fields[name], str):
            return read_number(value)
        number, unit = split_quantity(value) or (None, "")
        return read_number(_decimal(number) if number is not None and not unit else in_units(tree, value))


def _decimal(number: Fraction, context: Context = _EXACT) -> Decimal:
    return context.divide(number.numerator, number.denominator)


def _price(tree: CallTree, text: str) -> Number:
    size, _, time = text.partition("/")
    number, unit = split_quantity(size) or (None, "")
    if not (number and (size_unit := bytes_in(unit)) and (seconds := seconds_in(time.strip()))):
        raise InputError(f"{quoted(text)} is not a number, or a rate above 0 such as 500MB/s")
    own_size, own_time = bytes_in(tree.units.get("memory")), seconds_in(tree.units.get("cost"))
    if not (own_size and own_time):
        raise _without_units(text, "a rate", "memory_unit and cost_unit")
    return _decimal(own_size / (number * size_unit) * seconds / own_time, _ROUNDED)


def _quantity(
    worth: Callable[[str | None], Any], of: str, kind: str, example: str, tree: CallTree, text: str
) -> Number:
    """Convert it to the tree's unit of memory or of cost."""
    number, unit = split_quantity(text) or (None, "")
    if number is None or not (given := worth(unit)):
        raise InputError(f"{quoted(text)} is not a number, or {kind} such as {example}")
    if not (own := worth(tree.units.get(of))):
        raise _without_units(text, kind, f"{of}_unit")
    return _decimal(number * given / own)


def _time(tree: CallTree, text: str) -> Number:
    return _quantity(seconds_in, "cost", "a time", "5ms", tree, text)


def _size(tree: CallTree, text: str) -> Number:
    return _quantity(bytes_in, "memory", "a size", "100GB", tree, text)


def _without_units(text: str, kind: str, columns: str) -> InputError:
    remedy = f'give a plain number, or give the tree units: {columns} in CSV, or "units" in JSON'
    return InputError(f"{quoted(text)} is {kind}, but the tree has no such units; {remedy}")


def _own_places(tree: CallTree) -> int:
    """Count the decimal places that the calls' costs need."""
    costs = tree.costs.own if tree.segment_costs is None else tree.segment_costs
    divisor = math.gcd(int(np.gcd.reduce(costs)), 10**tree.cost_places)
    return decimal_places(_EXACT.scaleb(divisor, -tree.cost_places))


def _in_places(tree: Tree, places: int) -> Tree:
    if places == tree.cost_places:
        return tree

    def scaled(costs: Any) -> Any:
        return costs.astype(object) * 10**places // 10**tree.cost_places

    own = scaled(tree.costs.own)
    costs = costs_of(tree.shape, own, tree.repeats)
    by_segment = None if tree.segment_costs is None else scaled(tree.segment_costs).astype(costs.own.dtype)
    return replace(tree, costs=costs, segment_costs=by_segment, cost_places=places)
