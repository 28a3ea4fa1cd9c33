"""The least memory with a disk of any size: all goes to the disk, and one segment at a time is in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from ctr._base.kernels import run_kernel
from ctr.model.arrays import JOINT, NO_STATE, Ticks
from ctr.model.scheme.choice import Choice, OnDisk
from ctr.model.tree import CallTree


def all_on_disk(tree: CallTree) -> Choice:
    """Every call that is not fixed is split."""
    joint = np.flatnonzero(tree.shape.fixed == JOINT).tolist()
    return Choice(joint, disk=OnDisk(joint, (), np.flatnonzero(tree.sizes.tape).tolist()))


def least_with_disk(tree: CallTree, stretches: bool) -> tuple[Ticks, bool]:
    """Give each call's peak under `all_on_disk`, and whether it is sure that no scheme has less.

    A fixed joint call's checkpoint is held in memory. Only a smaller snapshot that serves for it could lower that.
    """
    sizes, states = tree.summable
    held = sizes.checkpoint * ((tree.shape.fixed == JOINT) & tree.hold_checkpoints)
    least = np.maximum.reduceat(sizes.tape + sizes.overhead, tree.shape.first_segment[:-1])
    run_kernel(_carry_up, len(tree), tree.shape.parent, held, least)
    return least, not (stretches and ((states != NO_STATE) & (states < held)).any())


def _carry_up(parent: Any, held: Any, least: Any) -> None:
    for call in range(len(least) - 1, 0, -1):
        least[parent[call]] = max(least[parent[call]], held[call] + least[call])
