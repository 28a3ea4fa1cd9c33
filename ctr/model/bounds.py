"""Memory bounds as users write them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from ctr._base.errors import InputError, located, quoted
from ctr._base.exact import MAX_DIGITS, from_ticks, read_number, to_ticks
from ctr._base.units import LEAST, bytes_in, not_a_bound, parse_bound
from ctr.model.problem import Problem

Bound = float | Decimal | str


@dataclass(frozen=True)
class BoundReader:
    """Reads bounds for one problem."""

    problem: Problem
    find_least: Callable[[], int] | None = None
    """Finds the least memory in ticks, where that takes a search. It is called only if a bound needs it."""

    def read(self, bound: Bound) -> Fraction:
        """In the tree's unit."""
        with located("bound"):
            return self._read_text(bound) if isinstance(bound, str) else Fraction(read_number(bound))

    def at(self, tightness: float) -> float:
        with located("tightness"):
            share = Fraction(read_number(tightness))
            if share > 1:
                raise InputError(f"{tightness} is not between 0 and 1")
        ticks = math.floor((1 - share) * self.problem.all_split_peak + share * self._least())
        return self.problem.tree.as_memory(ticks)

    def _least(self) -> int:
        return self.find_least() if self.find_least else self.problem.leanest.peak

    def _read_text(self, bound: str) -> Fraction:
        tree = self.problem.tree
        tick = Fraction(1, 10**tree.memory_places)
        number, unit = parse_bound(bound)
        if unit == LEAST:
            return self._least() * tick
        tree_unit = tree.units.get("memory")
        if unit in ("", tree_unit):
            return number
        if unit == "%":
            return number / 100 * self.problem.all_split_peak * tick
        factor, tree_factor = bytes_in(unit), bytes_in(tree_unit)
        if not factor:
            raise not_a_bound(bound)
        if not tree_factor:
            raise InputError(
                f"{quoted(bound)} is in bytes, but the tree's sizes are not; "
                'give a plain number, or give the tree a unit: a column memory_unit in CSV, or "units" in JSON'
            )
        return number * factor / tree_factor


def as_number(bound: Fraction) -> float:
    return from_ticks(to_ticks(bound, MAX_DIGITS), MAX_DIGITS)
