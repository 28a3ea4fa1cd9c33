"""A tree laid out flat, in the order of its recording."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ctr.tree import Tree


class Tour:
    """The 2n events of entering and leaving the calls. One tape segment lies before each event but the first."""

    def __init__(self, tree: Tree) -> None:
        calls = np.arange(len(tree))
        self.enter = 2 * calls - np.array(tree.depth)
        self.leave = self.enter + 2 * (np.array(tree.end) - calls) - 1
        self.call = np.empty(2 * len(tree), np.int64)
        self.call[self.enter] = self.call[self.leave] = calls
        owner = self.call.copy()
        owner[self.enter] = tree.parent
        self._segment = np.argsort(np.argsort(owner, kind="stable"))

    def before_events(self, segments: Iterable[tuple[int, ...]]) -> NDArray[np.object_]:
        """A tree's `tape` or `overhead` by event."""
        return np.array([0, *chain.from_iterable(segments)], object)[self._segment]
