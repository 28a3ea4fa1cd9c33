"""Memory bounds as users write them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from ctr.errors import InputError, located, quoted
from ctr.exact import MAX_DIGITS, from_ticks, read_number, to_ticks
from ctr.solvers.problem import Problem
from ctr.units import bytes_in, split_quantity

Bound = float | Decimal | str


@dataclass(frozen=True)
class Bounds:
    """Reads bounds for one problem."""

    problem: Problem
    tied_least: Callable[[], int] | None = None
    """With ties, finds the least memory in ticks. It is called only if a bound needs it."""

    def read(self, bound: Bound) -> Fraction:
        """In the tree's unit."""
        with located("bound"):
            return self._read_text(bound) if isinstance(bound, str) else Fraction(read_number(bound))

    def at(self, tightness: float) -> float:
        with located("tightness"):
            share = Fraction(read_number(tightness))
            if share > 1:
                raise InputError(f"{tightness} is not between 0 and 1")
        return self.problem.tree.as_memory(
            math.floor((1 - share) * self.problem.all_split_peak + share * self._least())
        )

    def _least(self) -> int:
        return self.tied_least() if self.tied_least and self.problem.groups.tie else self.problem.leanest.of_call[0]

    def _read_text(self, bound: str) -> Fraction:
        tree = self.problem.tree
        tick = Fraction(1, 10**tree.memory_places)
        if bound.strip().lower() == "min":
            return self._least() * tick
        number, unit = split_quantity(bound) or (Fraction(), "unreadable")
        tree_unit = tree.units.get("memory")
        if unit in ("", tree_unit):
            return number
        if unit == "%":
            return number / 100 * self.problem.all_split_peak * tick
        factor, tree_factor = bytes_in(unit), bytes_in(tree_unit)
        if not factor:
            raise InputError(f"{quoted(bound)} is not a number, a size such as 1.5GiB, a share such as 40%, or min")
        if not tree_factor:
            raise InputError(
                f"{quoted(bound)} is in bytes, but the tree's sizes are not; "
                'give a plain number, or add "units": {"memory": "B"} to the tree'
            )
        return number * factor / tree_factor


def as_number(bound: Fraction) -> float:
    return from_ticks(to_ticks(bound, MAX_DIGITS), MAX_DIGITS)
