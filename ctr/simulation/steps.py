"""From the sizes of a simulation's time steps to a schedule for pyadjoint and its kin."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import groupby
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any

from ctr._base.errors import InputError, located, quoted
from ctr._base.exact import read_number
from ctr._base.extras import require
from ctr._base.units import bytes_in, format_memory, parse_bytes, seconds_in, split_quantity
from ctr.api.solving import solve
from ctr.api.tree import Tree
from ctr.model.bounds import Bound
from ctr.model.terms import MAX_REPEAT

if TYPE_CHECKING:
    from ctr.simulation.schedule import SolvedSchedule

Size = float | Decimal | str


def checkpoint_schedule(
    steps: int,
    *,
    tape: Size | Iterable[Size],
    state: Size | Iterable[Size],
    bound: Bound,
    cost: float | Iterable[float] | None = None,
    copy: float | str | None = None,
    disk: Mapping[str, Any] | float | str | None = None,
    folder: str | PathLike[str] = ".",
    gap: float = 1e-4,
    time_limit: float = 60,
) -> SolvedSchedule:
    """The cheapest schedule within the bound, to be used where `Revolve(steps, snapshots)` would be.

    `tape` is what the adjoint needs of one step, `state` is a snapshot from which that step can be run again, and
    `cost` is its run time in any unit, or else 1. Each is one value, or one for each step. A size is a number or a text
    such as "36MiB", beside which numbers are bytes. The bound may also be "min", or a share of the whole tape: "10%".

    With `disk` it stands where `HRevolve` would. That and `copy` are as for `solve`, and beside a rate such as
    "500MB/s" the cost is in seconds. pyadjoint's values then go to a file in `folder`.
    """
    require("checkpoint_schedules", "schedules")
    from ctr.simulation.schedule import SolvedSchedule

    if isinstance(steps, bool) or not isinstance(steps, Integral) or not 1 <= steps <= MAX_REPEAT:
        raise InputError(f"steps: {quoted(steps)} is not a whole number from 1 to {MAX_REPEAT:,}")
    given = {"tape": tape, "state": state, "cost": 1 if cost is None else cost}
    columns = {name: _column(name, values, int(steps)) for name, values in given.items()}
    texts = [copy, *(disk.values() if isinstance(disk, Mapping) else [disk])]
    in_bytes = any(map(_has_byte_unit, [bound, *columns["tape"], *columns["state"], *texts]))
    in_seconds = any(map(_has_time_unit, texts))
    if in_seconds and cost is None:
        raise InputError("cost: beside a rate or a latency, give the seconds that a step takes")
    numbers = {name: _numbers(name, values) for name, values in columns.items()}
    units = ({"memory": "B"} if in_bytes else {}) | ({"cost": "s"} if in_seconds else {})
    tree = _loop(int(steps), numbers, units).with_storage(copy=copy, disk=disk)
    solution = solve(tree, bound, gap=gap, time_limit=time_limit)
    if solution.stopped == "interrupt":
        raise KeyboardInterrupt
    if not solution.fits:
        asked, least = (
            format_memory(size or 0, tree.units.get("memory")) for size in (solution.bound, solution.least_memory)
        )
        if solution.status == "infeasible":
            raise InputError(f"bound: no schedule fits in {asked}; the least that does is {least}")
        raise InputError(f"no schedule within {asked} was found in time; raise time_limit or the bound")
    return SolvedSchedule(
        int(steps), solution, *(list(map(float, numbers[name])) for name in ("tape", "state")), folder
    )


def _column(name: str, values: Any, steps: int) -> list[Any]:
    """One value for all steps, or one for each."""
    if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
        return [values]
    column = list(values)
    if len(column) != steps:
        raise InputError(f"{name}: it has {len(column):,} value(s) for {steps:,} step(s)")
    return column


def _has_byte_unit(size: object) -> bool:
    quantity = split_quantity(size.partition("/")[0]) if isinstance(size, str) else None
    return bool(quantity and bytes_in(quantity[1]))


def _has_time_unit(price: object) -> bool:
    return isinstance(price, str) and ("/" in price or bool(seconds_in((split_quantity(price) or (0, ""))[1])))


def _numbers(name: str, values: list[Any]) -> list[int | Decimal]:
    numbers = []
    for step, value in enumerate(values):
        with located(f"{name} of step {step}" if len(values) > 1 else name):
            is_size = isinstance(value, str) and name != "cost"
            numbers.append(read_number(parse_bytes(value) if is_size else value))
    return numbers


def _loop(steps: int, columns: dict[str, list[int | Decimal]], units: dict[str, str]) -> Tree:
    """Neighbours that are equal become one repeated call, which is what lets a long loop be solved at once."""
    rows = max(map(len, columns.values()))
    calls: list[dict[str, Any]] = []
    first = 0
    for values, equal in groupby(zip(*(each * (rows // len(each)) for each in columns.values()), strict=True)):
        count, fields = len(list(equal)) * (steps // rows), dict(zip(columns, values, strict=True))
        label = "step" if count == steps else f"step {first}" + (f" to {first + count - 1}" if count > 1 else "")
        calls.append(
            {"id": label, "name": "step", "parent": "loop", "checkpoint": fields["state"], "repeat": count, **fields}
        )
        first += count
    root = {"id": "loop", "tape": [0] * (len(calls) + 1), "cost": 0}
    return Tree.from_dict({"format": "ctr-tree/2", "units": units, "calls": [root, *calls]})
