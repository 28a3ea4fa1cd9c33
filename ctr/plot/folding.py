"""Folding a tree of any size into a few rows, so that each call is in exactly one of them."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from numbers import Integral
from operator import mul

import numpy as np

from ctr._base.errors import InputError, quoted
from ctr.model.arrays import subtree_sums
from ctr.model.tree import CallTree
from ctr.plot.subject import counted

ROWS = 40
MOST_ROWS = 400
DEEP = 32
"""A part with more levels than this is cut into bands of levels, since no outline could follow it to its end."""
BANDS = 10


@dataclass
class FoldedRow:
    label: str
    level: int
    calls: list[int]
    note: str = ""
    children: list[FoldedRow] = field(default_factory=list)
    final: bool = False
    """Whether `calls` is all that the row stands for. Until then, their callees wait for a row."""


def read_rows(rows: int) -> int:
    if not isinstance(rows, Integral) or not 1 <= rows <= MOST_ROWS:
        raise InputError(f"rows: {quoted(rows)} is not a whole number from 1 to {MOST_ROWS}")
    return rows


def fold(tree: CallTree, most: int) -> list[FoldedRow]:
    """At most `most` rows, callers first.

    The callees of a row's calls share a row for each routine. The rows with the most tape and cost are opened first;
    one that stays closed takes in all the calls below it.
    """
    folder = _Folder(tree, most)
    root = FoldedRow(tree.names[0], 0, [0])
    order = count()
    waiting, left = [(0.0, next(order), root)], most - 1
    while waiting:
        row = heapq.heappop(waiting)[2]
        row.children = folder.open(row, left, alone=not waiting) if left else []
        if not row.children:
            folder.close(row)
        left -= len(row.children)
        for child in row.children:
            if not child.final:
                heapq.heappush(waiting, (-folder.weight(child.calls), next(order), child))
    rows, pending = [], [root]
    while pending:
        rows.append(pending.pop())
        pending += reversed(rows[-1].children)
    return rows


def sums(rows: Sequence[FoldedRow], values: Sequence[int]) -> tuple[list[int], list[int]]:
    """A value summed over each row's calls, without and with the rows below it."""
    own = [sum(map(values.__getitem__, row.calls)) for row in rows]
    total: dict[int, int] = {}
    for row, value in zip(reversed(rows), reversed(own), strict=True):
        total[id(row)] = value + sum(total[id(child)] for child in row.children)
    return own, [total[id(row)] for row in rows]


def made(tree: CallTree, calls: Iterable[int]) -> int:
    """How many calls of the program these stand for."""
    return sum(map(tree.copies.__getitem__, calls))


def in_all_copies(tree: CallTree, values: Iterable[int]) -> list[int]:
    return list(map(mul, tree.copies, values))


class _Folder:
    def __init__(self, tree: CallTree, most: int) -> None:
        self.tree, self.most = tree, most
        self.tape = subtree_sums(tree.shape, np.array(in_all_copies(tree, map(sum, tree.tape)), object)).tolist()
        self.cost = in_all_copies(tree, tree.total_cost)

    def weight(self, calls: list[int]) -> float:
        measures = self.tape, self.cost
        return sum(sum(map(values.__getitem__, calls)) / (values[0] or 1) for values in measures)

    def below(self, calls: list[int]) -> list[int]:
        return list(chain.from_iterable(range(call + 1, self.tree.end[call]) for call in calls))

    def close(self, row: FoldedRow) -> None:
        if hidden := self.below(row.calls):
            row.note = f"{row.note} and {made(self.tree, hidden):,} below".lstrip()
            row.calls = row.calls + hidden

    def open(self, row: FoldedRow, room: int, alone: bool) -> list[FoldedRow]:
        """The rows for a row's callees. It leaves some `room` to others; less if it is `alone` in waiting."""
        tree, level = self.tree, row.level + 1
        crowded = len(tree) > self.most
        if crowded and row.level >= 2 and (bands := self.bands(row, min(room, BANDS))):
            return bands
        routines: dict[str | int, list[int]] = defaultdict(list)
        callees = [call for caller in row.calls for call in tree.callees[caller]]
        for call in callees:
            # In a long list, light calls without a name pass for one routine if equally many calls are below them.
            blends_in = len(callees) > ROWS and 20 * self.tape[call] <= self.tape[0]
            unnamed = tree.end[call] - call if blends_in else tree.ids[call]
            routines[tree.given_names[call] or unnamed].append(call)
        groups, rest = list(routines.values()), []
        is_all = alone and all(tree.end[call] == call + 1 for call in callees)
        allowed = room if is_all or not crowded else min(room, max(6, room // (2 if alone else 5)))
        if len(groups) > allowed:
            if allowed < 2:
                return []
            groups.sort(key=self.weight, reverse=True)
            groups, rest = sorted(groups[: allowed - 1]), list(chain.from_iterable(groups[allowed - 1 :]))
        rows = [FoldedRow(tree.names[calls[0]], level, calls, self.repeats(calls)) for calls in groups]
        if rest:
            rows.append(FoldedRow("", level, rest, counted(made(tree, rest), "other call"), final=True))
            self.close(rows[-1])
        return rows

    def repeats(self, calls: list[int]) -> str:
        count, is_one_routine = made(self.tree, calls), len(calls) == 1 or self.tree.given_names[calls[0]]
        if count == 1:
            return ""
        return f"\N{MULTIPLICATION SIGN} {count:,}" if is_one_routine else f"+ {count - 1:,} alike"

    def bands(self, row: FoldedRow, most: int) -> list[FoldedRow]:
        depth, below = self.tree.depth, self.below(row.calls)
        first = depth[row.calls[0]] + 1
        levels = max(map(depth.__getitem__, below), default=0) - first + 1
        if levels <= DEEP:
            return []
        bands: list[list[int]] = [[] for _ in range(most)]
        for call in below:
            bands[(depth[call] - first) * most // levels].append(call)
        rows = []
        for calls in bands:
            low, high = (extreme(map(depth.__getitem__, calls)) for extreme in (min, max))
            note = f"{counted(made(self.tree, calls), 'call')} at depth {low:,} to {high:,}"
            rows.append(FoldedRow("", row.level + 1, calls, note, final=True))
        return rows
