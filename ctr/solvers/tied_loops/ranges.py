"""Ranges of numbers of snapshots, which the searches halve."""

from __future__ import annotations

from collections.abc import Mapping
from math import isqrt
from typing import NamedTuple


class Range(NamedTuple):
    """Both ends belong to it. With 0 snapshots a loop is not binomial."""

    low: int
    high: int

    @property
    def is_undecided(self) -> bool:
        """Whether the loops may be binomial or not."""
        return self.low == 0 < self.high


SnapshotRanges = Mapping[int, Range]
"""For each group that has loops."""


def exactly(snapshots: Mapping[int, int]) -> SnapshotRanges:
    return {group: Range(count, count) for group, count in snapshots.items()}


def open_groups(ranges: SnapshotRanges) -> list[int]:
    return [group for group, (low, high) in ranges.items() if low < high]


def halves(ranges: SnapshotRanges, group: int) -> list[SnapshotRanges]:
    """The first cut parts no snapshots from some. Later ones go by ratio, as the cost does."""
    low, high = ranges[group]
    middle = isqrt(low * high)
    return [{**ranges, group: half} for half in (Range(low, middle), Range(middle + 1, high))]


def fewest(ranges: SnapshotRanges, joint: set[int]) -> dict[int, int]:
    """An undecided loop is taken as binomial unless its step is joint."""
    return {group: low or int(high > 0 and group not in joint) for group, (low, high) in ranges.items()}
