"""Revolve's cut: binomial checkpointing (Griewank, 1992), in which one step at a time is taped."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from functools import lru_cache
from heapq import heappop, heappush
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


def most_steps(snapshots: int, reruns: int) -> int:
    """Return how many steps can be reversed if none is run again more often than this."""
    return comb(snapshots + reruns, snapshots) if reruns >= 0 else 0


@lru_cache(256)
def least_reruns(steps: int, snapshots: int) -> int:
    """Return how often the step that is run the most must be run again."""
    enough = 1
    while most_steps(snapshots, enough) < steps:
        enough *= 2
    return bisect_left(range(enough), steps, key=lambda reruns: most_steps(snapshots, reruns))


def extra_runs(steps: int, snapshots: int) -> int:
    """Count the reruns of all steps together."""
    reruns = least_reruns(steps, snapshots)
    return reruns * steps - comb(snapshots + reruns, snapshots + 1)


def first_stretch(steps: int, snapshots: int, reruns: int) -> int:
    """Count the steps under the first snapshot. Either they or the rest are *full*: as many as their reruns allow."""
    return min(most_steps(snapshots, reruns - 1), steps - most_steps(snapshots - 1, reruns - 1))


def first_length(steps: int, snapshots: int) -> int:
    return first_stretch(steps, snapshots, least_reruns(steps, snapshots))


def spine(steps: int, snapshots: int) -> tuple[list[tuple[int, int, bool]], int]:
    """Follow the side of each cut that is not full, since a full side has closed forms.

    Returns each cut's snapshots, its reruns and whether its first side is the full one; and the steps that are left in
    the end, of which all but the last have a checkpoint of their own.
    """
    found, reruns = [], least_reruns(steps, snapshots)
    while steps > snapshots + 1:
        while most_steps(snapshots, reruns - 1) >= steps:
            reruns -= 1
        length = first_stretch(steps, snapshots, reruns)
        found.append((snapshots, reruns, is_full := length == most_steps(snapshots, reruns - 1)))
        steps, snapshots = (steps - length, snapshots - 1) if is_full else (length, snapshots)
    return found, steps


class Census(NamedTuple):
    """The checkpoints of a binomial scheme, each time as those of one step and those of several."""

    every: tuple[int, int]
    reusing: tuple[int, int]
    """Those that begin where the one directly around them begins."""
    first: tuple[int, int]
    """The outermost at the first step."""


def census(steps: int, snapshots: int) -> Census:
    cuts, left = spine(steps, snapshots)
    # The full sides, as their snapshots and reruns. The steps that are left in the end are one too.
    sides = [(free - (not is_first), reruns - 1) for free, reruns, is_first in cuts]
    sides = [(free, reruns) for free, reruns in (*sides, (left - 1, 1)) if free and reruns]
    singles = sum(most_steps(free - 1, reruns) for free, reruns in sides)
    several = steps - 1 - singles
    # Each checkpoint of several steps has one that begins with it, which is single if all beside it are.
    reusing = sum(most_steps(free - 1, reruns - 1) for free, reruns in sides if reruns > 1)
    reusing += sum(reruns == 2 for _, reruns, is_first in cuts if is_first) + bool(cuts and not cuts[-1][2])
    return Census((singles, several), (reusing, several - reusing), (0, 1) if cuts else (1, 0))


def cuts(steps: int, snapshots: int) -> NDArray[np.int64]:
    """List each checkpoint's first step and number of steps, in no order. Equal ranges are all cut at once."""
    found, pending = [], [(-steps, snapshots)]
    starts = defaultdict(list, {pending[0]: [np.zeros(1, np.int64)]})
    while pending:
        longest = heappop(pending)
        first, steps, snapshots = np.concatenate(starts.pop(longest)), -longest[0], longest[1]
        if snapshots == 1 or steps <= snapshots + 1:
            last = np.add.outer(first, np.arange(steps - 1)).ravel()
            first = first.repeat(steps - 1) if snapshots == 1 else last
            found.append(np.column_stack([first, last - first + 1]))
            continue
        length = first_length(steps, snapshots)
        found.append(np.column_stack([first, np.full_like(first, length)]))
        for inner, start in ((-length, snapshots), first), ((length - steps, snapshots - 1), first + length):
            if inner not in starts:
                heappush(pending, inner)
            starts[inner].append(start)
    return np.concatenate(found)


def ordered_cuts(steps: int, snapshots: int) -> list[list[int]]:
    """List the start and the stop of each checkpoint's steps, in order, and the outer before the inner."""
    first, count = cuts(steps, snapshots).T
    return np.column_stack([first, first + count])[np.lexsort((-count, first))].tolist()
