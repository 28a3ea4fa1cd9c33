"""Memory bounds as users write them."""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from ctr.errors import InputError, located, quoted
from ctr.exact import MAX_DIGITS, from_ticks, read_number, to_ticks
from ctr.tree import Tree
from ctr.units import bytes_in, split_quantity

Bound = float | Decimal | str


def read_bound(bound: Bound, tree: Tree, all_split_peak: Callable[[], int], least: Callable[[], int]) -> Fraction:
    """A bound in the tree's unit. The two functions give ticks, and are called only where the bound needs them."""
    tick = Fraction(1, 10**tree.memory_places)
    with located("bound"):
        if not isinstance(bound, str):
            return Fraction(read_number(bound))
        if bound.strip().lower() == "min":
            return least() * tick
        number, unit = split_quantity(bound) or (Fraction(), "unreadable")
        tree_unit = tree.units.get("memory")
        if unit in ("", tree_unit):
            return number
        if unit == "%":
            return number / 100 * all_split_peak() * tick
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
