"""The least memory in which a tree can be reversed, exactly and without search."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ctr.model.arrays import JOINT, Ticks
from ctr.model.least.held import leanest_held
from ctr.model.least.spilled import all_on_disk, least_with_disk
from ctr.model.least.stretched import leanest_stretched
from ctr.model.replay.machine import measure_all
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.flat import as_choice
from ctr.model.scheme.parts import Part
from ctr.model.split import summed_up
from ctr.model.tree import CallTree


@dataclass(frozen=True)
class Leanest:
    tree: CallTree
    of_call: Ticks
    """The least memory, in ticks, in which each call can be recorded and reversed."""
    proven: bool
    """If not, the time ran out or the disk is too small for this method, and less memory might do."""
    joint: Any = None
    """Without stretches and loops, which calls are joint. With them, the next two say how each call is reversed."""
    palette: Sequence[Part] = ()
    way: Any = None
    is_on_disk: bool = False
    """If so, all is split and lies there."""

    @property
    def peak(self) -> int:
        return int(self.of_call[0])

    @cached_property
    def choice(self) -> Choice:
        """A scheme that needs no more than the root's least memory."""
        if self.is_on_disk:
            return all_on_disk(self.tree)
        if self.palette:
            return as_choice(self.tree, self.palette[self.way[0]])
        return Choice(np.flatnonzero(self.joint).tolist())

    def parts_of(self, calls: Any) -> tuple[tuple[Part, ...], Any]:
        """Return the `palette` and the `way` of a written part in which these calls are split, and lean inside."""
        used, way = np.unique(self.way[calls], return_inverse=True)
        return tuple(self.palette[each] for each in used), way


def leanest(tree: CallTree, stretches: bool, is_late: Callable[[], bool]) -> Leanest:
    """Stored results never lower the peak, so they play no part."""
    if tree.storage.has_disk:
        return _with_disk(tree, stretches, is_late)
    if stretches or tree.has_loops:
        least, patterns, way, proven = leanest_stretched(tree, stretches, is_late)
        return Leanest(tree, least, proven, None, patterns.parts()[::2], way)
    if tree.hold_checkpoints:
        least, joint, proven = leanest_held(tree, is_late)
        return Leanest(tree, least, proven, joint)
    # A callee's recording reaches as high whether it is split or joint, so the mode that leaves less is best.
    joint = tree.shape.fixed == JOINT
    return Leanest(tree, summed_up(tree, joint, is_lean=True).reach, True, joint)


def _with_disk(tree: CallTree, stretches: bool, is_late: Callable[[], bool]) -> Leanest:
    least, proven = least_with_disk(tree, stretches)
    if tree.disk_bound is None or measure_all(tree, all_on_disk(tree)).disk_peak <= tree.disk_bound:
        return Leanest(tree, least, proven, is_on_disk=True)
    without = leanest(tree.priced(tree.prices.without_disk()), stretches, is_late)
    return replace(without, proven=proven and without.peak == least[0])
