"""Lower bounds on all calls' curves in linear time, from the Lagrangian relaxation of their first recording.

What a call has on the stack once it is recorded must fit into the free memory b, and each outermost joint call inside
it costs one more run. Put a price p on that stack, and let each callee d take its cheaper mode:

    W[c] = p x own tape[c] + sum of min(W[d], run[d] + p x checkpoint[d])

Every scheme for c that fits into b then costs at least W[c] - p b. So each price gives a line below the call's curve,
and the upper envelope of a few such lines and of zero is a convex curve below it. With a disk, tape and
checkpoints cost no more than they would there.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr.model.arrays import sums_with_choice
from ctr.solvers.dp.curves import piece_type
from ctr.solvers.dp.layout import Layout

PRICES = (4, 1.5, 1, 0.85, 0.7, 0.5, 0.25, 0.1)
"""Falling, in the tree's cost of one run for each unit of its tape. Large calls all save memory at about 1."""
LARGEST_UNPRICED = 16
"""Calls in a subtree. Nearly all subtrees are this small, so their lines would take most memory and change little."""


def priced_curves(layout: Layout, calls: NDArray[Any], least: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The pieces of these calls' curves from their `least` memory on, and where each curve starts and the last ends."""
    tree = layout.problem.tree
    own_tape, run = layout.memory(tree.own_tape).astype(float), layout.calls["run_cost"]
    checkpoint = layout.calls["checkpoint"]
    prices = np.array([*PRICES, 0]) * max(1, run[0]) / max(1, own_tape.sum())
    spilling, on_disk = np.inf, np.full(1, np.inf)
    if (storage := tree.storage).has_disk:
        spilling = (storage.write + storage.read) * layout.memory.unit / layout.cost.unit
        on_disk = layout.to_disk["run_cost"][: len(tree)]
    heights = np.zeros((len(prices), len(calls)))
    for line, price in enumerate(prices[:-1]):
        as_joint = np.minimum(run + price * checkpoint, on_disk)
        heights[line] = sums_with_choice(tree.shape, min(price, spilling) * own_tape, as_joint, False)[calls]
    heights *= 1 - 4 * (len(tree) + 4) * np.finfo(float).eps  # This is more than rounding can have added to them.

    # A line's piece starts where it has overtaken all steeper lines, unless a flatter one has by then overtaken it.
    starts = np.tile(least, (len(prices), 1))
    for line in range(1, len(prices)):
        crossings = (heights[:line] - heights[line]) / (prices[:line, None] - prices[line])
        starts[line] = np.maximum(least, np.ceil(crossings.max(axis=0)))
    is_used = np.ones(starts.shape, bool)
    is_used[:-1] = starts[:-1] < np.minimum.accumulate(starts[:0:-1])[::-1]

    curve, used = np.nonzero(is_used.T)
    pieces = np.empty(len(curve), piece_type(float))
    pieces["free"], pieces["slope"] = starts[used, curve], -prices[used]
    pieces["cost"] = heights[used, curve] - prices[used] * starts[used, curve]
    return pieces, np.searchsorted(curve, np.arange(len(calls) + 1))
