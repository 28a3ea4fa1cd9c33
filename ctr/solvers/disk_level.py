"""Which steps of a loop go behind snapshots on the disk, given what any number of them cost in memory alone.

This is the upper level of H-Revolve (Herrmann and Pallez, "H-Revolve: a framework for adjoint computation on
synchronous hierarchical platforms", 2020), with tape on the disk as a further choice. With room there for k snapshots,
n steps cost

    F[k](n) = min( f(n),                                       in memory alone
                   tape + F[k](n - 1),                         a step is taped to the disk, which takes some of the room
                   write + read + h + D[k - 1](h) + F[k - 1](n - h) )
    D[k](n) = min( F[k](n), read + h + D[k](h) + F[k](n - h) )      where the first snapshot is there already

Costs are counted in runs of a step. `plan_exactly` fills these tables. `plan_by_prices` puts a price on each step
instead, as the method for long rows does, so its work does not depend on n.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from math import ceil, floor, inf
from typing import Any, NamedTuple, Protocol

import numpy as np

from ctr._base.clock import Clock
from ctr._base.jit import compiled, inlined, jitable
from ctr._base.kernels import run_kernel
from ctr._base.nested import Nested, finish
from ctr.model.scheme.parts import Part, checkpointed, series, times
from ctr.model.storage import DISK

IN_MEMORY, STRETCH, TAPED = range(3)
MOST_READS = 2048
"""Of one snapshot, and so also the depth to which they nest."""
HIGHEST_PRICE, CLOSE = 1e15, 1e-7
HULL = np.dtype([("steps", "f8"), ("extra", "f8")])


class Item(NamedTuple):
    """So many times the same: steps that are reversed in memory, a stretch on the disk, or a step taped to it."""

    kind: int
    times: int
    length: int
    inside: tuple[Item, ...] = ()


DiskPlan = tuple[Item, ...]


class Level(NamedTuple):
    """The disk's room is counted in cells, each of which holds some snapshots or some steps' tapes."""

    snapshots: float
    tapes: float
    write: float
    read: float
    taping: float
    nests: bool
    """Whether a stretch on the disk may have others inside it."""
    per_run: int
    """A hull lists the steps and the extra cost of the best scheme in memory at rising prices, so many for each run."""


class Cover(NamedTuple):
    """The best scheme at some price: its steps and its cost, its first item, and the steps after the first cell's."""

    steps: float
    extra: float
    kind: int
    length: float
    rest: float


@inlined
def _in_memory(level: Level, hull: Any, price: float) -> tuple[float, float]:
    """Give the cost less what the steps earn, and the steps."""
    near, best = int(min(price * level.per_run, len(hull))), (inf, 0.0)
    for rung in range(max(0, near - 2 * level.per_run), min(len(hull), near + level.per_run + 1)):
        steps = np.floor(hull[rung].steps + 1e-6)
        value = (hull[rung].extra / hull[rung].steps - price) * steps if steps else inf
        best = (value, steps) if value < best[0] else best
    return best if len(hull) else (0.0, 0.0)


@jitable
def _cover(level: Level, inside: Any, last: Any, is_opening: bool, price: float, table: Any) -> Cover:
    """`last` is the hull of the steps after all items on the disk. `table` has a row for each number of free cells."""
    table[:] = inf
    for depth in range(int(min(price, MOST_READS if level.nests else 1)), -1, -1):
        value, steps = _in_memory(level, inside if depth else last, price - depth)
        kind, length, rest, taped = IN_MEMORY, steps, 0.0, level.tapes * (level.taping - price + depth)
        for cell in range(len(table)):
            deeper, its_steps = table[cell, 0], table[cell, 1]
            if (depth or is_opening) and level.read + deeper < 0:
                table[cell, 0], table[cell, 1] = value + level.read + deeper, steps + its_steps
            else:
                table[cell, 0], table[cell, 1] = value, steps
            if cell + 1 < len(table) and (level.nests or not depth):
                stretched = level.snapshots * (level.write + level.read + deeper) if level.snapshots else 0.0
                if stretched < min(taped, 0.0):
                    kind, length, rest = STRETCH, its_steps, steps
                    value, steps = value + stretched, steps + level.snapshots * its_steps
                elif taped < 0:
                    kind, length, rest = TAPED, 1.0, steps if kind != TAPED else rest
                    value, steps = value + taped, steps + level.tapes
    if table[-1, 1] != steps:
        kind, length, rest = STRETCH, its_steps, steps
    return Cover(table[-1, 1], table[-1, 0] + price * table[-1, 1], kind, length, rest)


def _bracket(
    level: Level, inside: Any, last: Any, is_opening: bool, steps: float, table: Any
) -> tuple[Cover, Cover, float]:
    """Find the price at which the best scheme grows to so many steps, and the schemes just below and just above it."""
    low, high = 0.0, CLOSE
    short = long = _cover(level, inside, last, is_opening, high, table)
    while long.steps < steps and high < HIGHEST_PRICE:
        short, low, high = long, high, max(1.0, 2 * high)
        long = _cover(level, inside, last, is_opening, high, table)
    while low and high - low > CLOSE * high and long.steps >= steps:
        middle = _cover(level, inside, last, is_opening, (low + high) / 2, table)
        if middle.steps < steps:
            short, low = middle, (low + high) / 2
        else:
            long, high = middle, (low + high) / 2
    return short, long, high


def cost_by_prices(level: Level, cells: int, inside: Any, last: Any, steps: int) -> tuple[float, float]:
    """Estimate the extra cost, which is infinite if the steps do not fit. Also give the price of a step."""
    short, long, price = compiled(_bracket)(level, inside, last, False, float(steps), np.empty((cells + 1, 2)))
    if not (long.steps >= steps and short.extra < inf):
        return inf, 0.0
    # The last stretch is mostly not a full one, but pays for a whole write.
    unfilled = (long.kind == STRETCH) * (level.write + level.read) / 2
    return max(0.0, short.extra + price * (steps - short.steps)) + unfilled, price


def plan_by_prices(level: Level, cells: int, inside: Any, last: Any, steps: int, clock: Clock) -> DiskPlan | None:
    """Each item is as long as in the longer scheme, if that leaves the shorter scheme's steps for the rest."""
    known: dict[tuple[int, int, bool, bool], DiskPlan | None] = {}

    def planned(*key: Any) -> Nested[DiskPlan | None]:
        if key not in known:
            known[key] = yield plan(*key)
        return known[key]

    def plan(cells: int, steps: int, is_opening: bool, is_inside: bool) -> Nested[DiskPlan | None]:
        clock.check()
        if not steps or (is_inside and not level.nests):
            return (Item(IN_MEMORY, 1, steps),) if steps else ()
        hull, table = inside if is_inside else last, np.empty((cells + 1, 2))
        short, long, _ = compiled(_bracket)(level, inside, hull, is_opening, float(steps), table)
        if long.steps < steps - 1e-6 or long.kind == IN_MEMORY:
            return (Item(IN_MEMORY, 1, steps),) if long.steps >= steps else None
        is_reread = is_opening and long.kind == STRETCH
        is_as_short = short.kind == long.kind and short.steps < steps
        without = short.steps - level.tapes * (short.kind == TAPED and not is_reread)
        wanted = steps - floor((short.rest if is_as_short else min(without, long.rest)) + 1e-6)
        items: list[Item] = []
        if long.kind == TAPED:
            items, cells = [Item(TAPED, max(0, min(floor(cells * level.tapes + 1e-6), wanted)), 1)], 0
        else:
            most, cells = (1, cells) if is_reread else (int(level.snapshots), cells - 1)
            wanted = max(1, min(wanted, int(most * min(long.length, steps))))
            count = min(wanted, most if is_as_short else ceil(wanted / min(long.length, steps)))
            length, longer = divmod(wanted, count)
            for its_count, its_length in (longer, length + 1), (count - longer, length):
                if its_count and not (within := (yield planned(cells, its_length, True, True))):
                    return None
                items += [Item(STRETCH, its_count, its_length, within)] if its_count else []
        rest = yield planned(cells, steps - sum(item.times * item.length for item in items), False, is_inside)
        return None if rest is None else (*(item for item in items if item.times), *rest)

    return finish(planned(cells, steps, False, False))


def plan_exactly(in_memory: Any, snapshots: int, write: float, read: float, clock: Clock) -> DiskPlan | None:
    """`in_memory` is f, from 0 steps up. No tape goes to the disk."""
    steps = len(in_memory) - 1
    # The disk is first taken as unlimited, when one row of the tables does.
    for rows, is_unlimited in (1, True), (snapshots + 1, False):
        costs, firsts = np.empty((2, rows, steps + 1)), np.zeros((2, rows, steps + 1), np.int32)
        run_kernel(_fill, rows * steps**2, in_memory, write, read, is_unlimited, costs, firsts, clock.flag)
        clock.check()
        if costs[0, -1, -1] == inf:
            return None
        plan = finish(_follow(firsts, rows - 1, steps, False, is_unlimited, {}))
        if _most_on_disk(plan) <= snapshots:
            break
    return plan


def _fill(in_memory: Any, write: float, read: float, is_unlimited: bool, costs: Any, firsts: Any, halt: Any) -> None:
    """Table 0 is F, and table 1 is D."""
    for room in range(costs.shape[1]):
        for steps in range(1, 1 if halt[0] else len(in_memory)):
            best, first = inf, 0
            for length in range(1, steps):
                cost = read + length + costs[1, room, length] + costs[0, room, steps - length]
                if cost < best:
                    best, first = cost, length
            written = room + (not is_unlimited)
            if written < costs.shape[1]:
                is_written = write + best < in_memory[steps]
                costs[0, written, steps] = write + best if is_written else in_memory[steps]
                firsts[0, written, steps] = first * is_written
            if not (room or is_unlimited):
                costs[0, 0, steps] = in_memory[steps]
            costs[1, room, steps] = min(best, costs[0, room, steps])
            firsts[1, room, steps] = first * (best < costs[0, room, steps])


def _follow(
    firsts: Any, room: int, steps: int, is_opening: bool, is_unlimited: bool, known: dict[Any, DiskPlan]
) -> Nested[DiskPlan]:
    if (key := (room, steps, is_opening)) not in known:
        items, is_reread = [], is_opening and firsts[1, room, steps] > 0
        while length := int(firsts[int(is_reread), room, steps]):
            room -= not (is_reread or is_unlimited)
            items.append(Item(STRETCH, 1, length, (yield _follow(firsts, room, length, True, is_unlimited, known))))
            steps, is_reread = steps - length, False
        known[key] = (*items, Item(IN_MEMORY, 1, steps))
    return known[key]


def _most_on_disk(plan: DiskPlan) -> int:
    """An unlimited disk has no snapshot that the first run does not write, unless writing is free."""
    pending, most = [(plan, 0)], 0
    while pending:
        items, below = pending.pop()
        most = max(most, below + len(items) - 1)
        pending += [(item.inside, below + number) for number, item in enumerate(items[:-1])]
    return most


class PlannedRow(Protocol):
    """The steps that a plan is for. Some of them are given by the first, and the one after the last."""

    def in_memory(self, start: int, stop: int, is_inside: bool, is_whole: bool) -> Part | None:
        """They may lie inside a stretch on the disk, and may be all of it. Give None if they do not fit."""

    def taped(self, start: int) -> Part | None:
        """Give a step with all its tape on the disk."""

    def equal_until(self, start: int) -> int:
        """Give the end of the steps from here on that are equal, and have no tape between them."""

    def may_begin(self, start: int) -> bool:
        """Say whether a stretch can."""


@dataclass
class Builder:
    """Turns a plan into parts."""

    row: PlannedRow
    borders: list[int] = field(default_factory=list)
    """Where items on the disk end. Within a loop, only some are listed."""
    _made: dict[object, Part] = field(default_factory=dict)

    def part(self, plan: DiskPlan, start: int, is_inside: bool = False) -> Nested[Part | None]:
        """It is None if the steps do not fit."""
        parts = []
        for item in plan:
            stop, where = start + item.times * item.length, (is_inside, is_inside and len(plan) == 1)
            while start < stop:
                # All items that lie within the same equal steps are one part.
                end = self.row.equal_until(start)
                count = (min(end, stop) - start) // item.length
                key = (item.kind, item.length, id(item.inside), where, end) if count else None
                if not (made := self._made.get(key) or (yield self._item(item, start, *where))):
                    return None
                if key:
                    self._made[key] = made
                parts.append(times(made, count or 1))
                start += (count or 1) * item.length
                self.borders += [start] * (item.kind != IN_MEMORY)
        return series(parts)

    def _item(self, item: Item, start: int, is_inside: bool, is_whole: bool) -> Nested[Part | None]:
        row, stop, listed = self.row, start + item.length, len(self.borders)
        if item.kind != STRETCH:
            return row.taped(start) if item.kind == TAPED else row.in_memory(start, stop, is_inside, is_whole)
        # The plan is for a typical step. Where the real ones do not allow it, each gets a checkpoint of its own.
        if (item.length == 1 or row.may_begin(start)) and (inside := (yield self.part(item.inside, start, True))):
            return checkpointed(inside, DISK)
        if item.length == 1:
            return None
        del self.borders[listed:]
        return (yield self.part((Item(STRETCH, item.length, 1, _ONE_STEP),), start))


_ONE_STEP = (Item(IN_MEMORY, 1, 1),)
