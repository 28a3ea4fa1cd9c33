"""The points that no other beats."""

from collections.abc import Iterable
from operator import itemgetter
from typing import Any, TypeVar

Point = TypeVar("Point", bound=tuple[Any, ...])


def undominated(points: Iterable[Point]) -> list[Point]:
    """Those for which no other is as low in both of its first two values. Of equal ones, the first stays.

    In the result the first value rises and the second falls.
    """
    kept: list[Point] = []
    for point in sorted(points, key=itemgetter(0, 1)):
        if not kept or point[1] < kept[-1][1]:
            kept.append(point)
    return kept
