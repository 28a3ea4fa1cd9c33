"""What each call takes and costs when all below it is split, as far as `fixed` allows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ctr._base.kernels import run_kernel
from ctr.model.arrays import FREE, JOINT, Shape, Sizes, Ticks
from ctr.model.scheme import checkpoint
from ctr.model.storage import Storage
from ctr.model.tree import CallTree


class AllSplit(NamedTuple):
    """Each array describes one copy of each call, as it is recorded and reversed."""

    kept: Ticks
    """What its recording leaves on the stack."""
    reach: Ticks
    """The most memory that it takes."""
    extra: Ticks
    """What the fixed joint calls below it cost."""


def all_split(tree: CallTree) -> AllSplit:
    return summed_up(tree, tree.shape.fixed == JOINT, is_lean=False)


def summed_up(tree: CallTree, joint: Any, is_lean: bool) -> AllSplit:
    """Take these calls as joint. With `is_lean`, add each free call whose checkpoint is less than it would keep."""
    sizes, total = tree.summable[0], tree.costs.total
    found = AllSplit(*(np.zeros(len(tree), like.dtype) for like in (sizes.tape, sizes.tape, total)))
    run_kernel(_sum_up, len(tree), tree.shape, sizes, tree.repeat_counts, total, tree.storage, joint, is_lean, found)
    return found


def _sum_up(
    shape: Shape, sizes: Sizes, repeat: Any, total: Any, storage: Storage, joint: Any, is_lean: bool, found: AllSplit
) -> None:
    for call in range(len(total) - 1, -1, -1):
        stack, peak, callee = 0, 0, call + 1
        for segment in range(shape.first_segment[call], shape.first_segment[call + 1]):
            stack += sizes.tape[segment]
            peak = max(peak, stack + sizes.overhead[segment])
            if callee < shape.end[call]:
                kept, reach, extra = found.kept[callee], found.reach[callee], found.extra[callee]
                if is_lean and shape.fixed[callee] == FREE:
                    joint[callee] = sizes.checkpoint[callee] < kept
                if joint[callee]:
                    kept = sizes.checkpoint[callee]
                    extra += checkpoint.cost(storage, total[callee], kept)
                    reach = checkpoint.reach(storage, kept, reach)
                stack += repeat[callee] * kept
                peak = max(peak, stack - kept + reach)
                found.extra[call] += repeat[callee] * extra
                callee = shape.end[callee]
        found.kept[call], found.reach[call] = stack, peak
