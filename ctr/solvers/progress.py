"""What a solve tells of itself."""

from dataclasses import dataclass

DIRECT = "direct"
"""Stands for a solver's name where the answer took no search: all split, the leanest scheme, or a bound below that."""


@dataclass(frozen=True)
class Progress:
    """Where a running solve stands."""

    cost: float | None
    lower_bound: float | None
    gap: float | None
