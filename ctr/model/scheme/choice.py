"""A scheme by call number, as solvers and the replay handle it."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctr.model.arrays import Ticks, Unrolled
from ctr.model.scheme.parts import Call, Checkpoint, Part, inner_first
from ctr.model.scheme.ranges import Ends


class Flat(NamedTuple):
    """A scheme as the stack machine takes it: by the copies of a tree whose loops are written out."""

    copies: Unrolled
    joint: NDArray[np.bool_]
    results: NDArray[np.bool_]
    first: NDArray[np.int32]
    """This and the next two go by stretch, in call order and the outer before the inner."""
    last: NDArray[np.int32]
    run: Ticks
    """The cost of running the stretch once."""
    on_disk: NDArray[np.bool_]
    """It goes by checkpoint: each copy, and then each stretch. This and the next are empty if the disk is not used."""
    spilled: NDArray[np.bool_]
    """It goes by segment: the first of each copy, and then the caller's that follows each copy."""


class OnDisk(NamedTuple):
    """Which of a scheme's checkpoints, and which of the tree's segments, lie on the disk."""

    joint: Collection[int] = ()
    stretches: Collection[Ends] = ()
    segments: Collection[int] = ()

    def __bool__(self) -> bool:
        return any(map(len, self))


class Choice(NamedTuple):
    joint: Collection[int] = ()
    results: Collection[int] = ()
    stretches: Collection[Ends] = ()
    """The first and the last call of each."""
    parts: Part | None = None
    """Only a tree with loops has them. They are the whole scheme, and the lists name what is chosen in some copy."""
    flat: Flat | None = None
    """The parts written out, if the tree is so large that this is the faster way to replay them."""
    disk: OnDisk = OnDisk()
    """It is empty beside parts, which say this themselves."""


def in_parts(root: Part) -> Choice:
    """Make the choice of parts that say which calls they stand for."""
    parts = inner_first(root)
    joint = {part.inside.call for part in parts if isinstance(part, Checkpoint) and isinstance(part.inside, Call)}
    return Choice(joint, {part.call for part in parts if isinstance(part, Call) and part.result}, parts=root)


def flags(calls: Collection[int], count: int) -> NDArray[np.bool_]:
    """Say for each of `count` calls whether it is among these."""
    chosen = np.zeros(count, bool)
    chosen[np.fromiter(calls, np.int64, len(calls))] = True
    return chosen
