"""Equal subtrees, which a solver need only treat once."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr._base.jit import inlined, jitable
from ctr._base.kernels import run_kernel
from ctr.model.arrays import Shape, Sizes
from ctr.model.tree import CallTree

_PRIME, _FACTOR = 2**40 - 87, 5_771_807
"""Of the hash. Their product is below 2^63, so it is the same in Python and in machine code."""


def find_twins(tree: CallTree, group: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each call, the last call whose subtree has the same numbers and the same groups."""
    twin, table = np.zeros(len(tree), np.int64), np.zeros(2 * len(tree) + 1, np.int64)
    run_kernel(_find, len(tree), tree.shape, tree.sizes, tree.costs.own, group, twin, table)
    return twin


def _find(shape: Shape, sizes: Sizes, cost: Any, group: Any, twin: Any, table: Any) -> None:
    """Backwards, so a call's callees have their twins. `table` holds each distinct call under its hash, or 0.

    An entry carries its hash above its call, so that few probes have to look at the tree.
    """
    calls = len(twin)
    for call in range(calls - 1, 0, -1):
        key = _mix(_mix(_mix(_mix(1, cost[call]), sizes.checkpoint[call]), sizes.result[call]), group[call])
        callee = call + 1
        for segment in range(shape.first_segment[call], shape.first_segment[call + 1]):
            key = _mix(_mix(key, sizes.tape[segment]), sizes.overhead[segment])
            if callee < shape.end[call]:
                key, callee = _mix(key, twin[callee]), shape.end[callee]
        slot = key % len(table)
        while table[slot] and not (
            table[slot] // calls == key and _are_equal(shape, sizes, cost, group, twin, call, table[slot] % calls)
        ):
            slot = (slot + 1) % len(table)
        if not table[slot]:
            table[slot] = key * calls + call
        twin[call] = table[slot] % calls


@inlined
def _mix(key: int, value: int) -> int:
    return (key + value % _PRIME) % _PRIME * _FACTOR % _PRIME


@jitable
def _are_equal(shape: Shape, sizes: Sizes, cost: Any, group: Any, twin: Any, a: int, b: int) -> bool:
    first_a, first_b = shape.first_segment[a], shape.first_segment[b]
    segments = shape.first_segment[a + 1] - first_a
    if segments != shape.first_segment[b + 1] - first_b or cost[a] != cost[b] or group[a] != group[b]:
        return False
    if sizes.checkpoint[a] != sizes.checkpoint[b] or sizes.result[a] != sizes.result[b]:
        return False
    callee_a, callee_b = a + 1, b + 1
    for offset in range(segments):
        i, j = first_a + offset, first_b + offset
        if sizes.tape[i] != sizes.tape[j] or sizes.overhead[i] != sizes.overhead[j]:
            return False
        if offset + 1 < segments:
            if twin[callee_a] != twin[callee_b]:
                return False
            callee_a, callee_b = shape.end[callee_a], shape.end[callee_b]
    return True
