"""Nested ranges, as an array with the first and the last member of each."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr._base.kernels import run_kernel

Ends = tuple[int, int]
_AS_ONE_NUMBER = np.array([2**32, 1])


@dataclass(frozen=True, eq=False)
class RangeArray(Collection[Ends]):
    """The array as a collection of pairs, which are only made if someone asks for them."""

    ends: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.ends)

    def __iter__(self) -> Iterator[Ends]:
        return zip(*self.ends.T.tolist(), strict=True)

    def __contains__(self, ends: Any) -> bool:
        return bool((self.ends == ends).all(axis=1).any())


def outer_first(ranges: Collection[Ends] | NDArray[Any]) -> NDArray[np.int32]:
    """Sort ranges by their first member, and put the longest of those that begin together first."""
    if isinstance(ranges, RangeArray):
        return ranges.ends
    ends = np.asarray(ranges if isinstance(ranges, np.ndarray) else list(ranges), np.int32).reshape(-1, 2)
    # Each range is sorted as one number of 64 bits, whose upper half is its first member.
    keys = np.column_stack([~ends[:, 1], ends[:, 0]]).astype("<i4", copy=False)
    keys.view("<i8").sort(axis=0)
    keys[:, 0] ^= -1
    return keys[:, ::-1]


def is_among(ends: NDArray[Any], others: NDArray[Any]) -> NDArray[np.bool_]:
    return np.isin(ends @ _AS_ONE_NUMBER, others @ _AS_ONE_NUMBER)


def first_crossing(starts: NDArray[Any], stops: NDArray[Any]) -> tuple[int, int] | None:
    """Find two ranges that overlap although neither holds the other. The outer of any two must come first."""
    starts, stops = (np.ascontiguousarray(each, np.int32) for each in (starts, stops))
    earlier, later = run_kernel(_find_crossing, len(starts), starts, stops, np.empty_like(starts))
    return (earlier, later) if later else None


def _find_crossing(starts: Any, stops: Any, around: Any) -> tuple[int, int]:
    height = 0
    for later in range(len(starts)):
        while height and stops[around[height - 1]] <= starts[later]:
            height -= 1
        if height and stops[around[height - 1]] < stops[later]:
            return around[height - 1], later
        around[height], height = later, height + 1
    return 0, 0
