"""Where to keep snapshots in a loop of equal steps, decided while it runs.

This is binomial checkpointing (Griewank, 1992) in which the memory that snapshots leave is filled with taped steps. It
takes microseconds, and every process that is given the same sizes decides the same.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np


class Room(NamedTuple):
    """The memory for tapes and snapshots, and what one of each takes."""

    free: int
    tape: int
    state: int


def first_stretch(room: Room, steps: int) -> int:
    """How many steps to run from a snapshot before the next is kept. Not all of the steps fit on the tape."""
    reach = _reach(room, steps)
    if len(reach) == 1 or reach[0, 0] >= steps:
        return 1
    reruns = int(np.searchsorted(reach[0], steps))
    return max(1, int(min(reach[0, reruns - 1], steps - reach[1, reruns - 1])))


def cheapest_merge(room: Room, length: np.ndarray) -> tuple[int, float]:
    """Of two or more stretches in a row: the one whose snapshot is missed least, and the reruns that its loss adds."""
    depth = np.arange(len(length))
    reach = _reach(room, int(length.sum()))

    def reruns(length: np.ndarray, depth: np.ndarray) -> np.ndarray:
        return np.maximum(length[:, None] - reach[np.minimum(depth, len(reach) - 1)], 0).sum(axis=1)

    now = reruns(length, depth)
    # Every later stretch then has one snapshot fewer beneath it.
    gain = now[1:] - reruns(length[1:], depth[:-1])
    later_gain = gain.sum() - gain.cumsum()
    loss = reruns(length[:-1] + length[1:], depth[:-1]) - now[:-1] - now[1:] - later_gain
    best = int(loss.argmin())
    return best + 1, float(loss[best])


def period(room: Room, price: float, most: int) -> int:
    """The length at which stretches on a disk cost least for each step, as in Aupy and Herrmann (2017).

    Each has this price, counted in steps, and leaves all the memory to the next. It is not sought beyond `most`.
    """
    reach = _reach(room, most)[0]
    # One more rerun of each step pays until the lengths so far add up to the price.
    reruns = min(int(np.searchsorted(reach.cumsum(), price)), len(reach) - 1)
    return int(np.clip(reach[reruns], 1, most))


def stretch_on_disk(room: Room, steps: int, price: float, slots: int) -> int:
    """How many steps to run from a snapshot that goes to a disk with so many free slots, or 0 if that gains nothing."""

    def reruns(length: int) -> float:
        return float(np.maximum(length - _reach(room, steps)[0], 0).sum())

    def first_with(more: int) -> int:
        return first_stretch(room._replace(free=room.free + more * room.state), steps)

    if slots < 1:
        return 0
    length = min(period(room, price, steps), first_with(1))
    length = min(max(length, first_with(slots)) if slots < steps // length else length, steps - 1)
    return length if price + length + reruns(length) + reruns(steps - length) < reruns(steps) else 0


def _reach(room: Room, steps: int) -> np.ndarray:
    return _table(room, 1 << steps.bit_length())


@lru_cache(maxsize=4)
def _table(room: Room, steps: int) -> np.ndarray:
    """At [j, r]: the most steps that can be reversed above j snapshots, if none is run again more than r times."""
    tape, state = max(room.tape, 1), max(room.state, 1)
    free = max(room.free, tape + state)
    depth = np.arange(min((free - tape) // state, steps) + 1)
    columns = [((free - depth * state) // tape).astype(float)]
    while columns[-1][0] < steps:
        columns.append(columns[-1][::-1].cumsum()[::-1])
    return np.array(columns).T
