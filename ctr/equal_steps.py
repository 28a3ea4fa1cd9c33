"""A loop of equal steps as `ctr.jax` and `ctr.Revolver` see it: snapshots and tapes on one stack of so many bytes."""

from __future__ import annotations

from functools import lru_cache
from math import ceil
from numbers import Real
from typing import NamedTuple

from ctr._base.errors import InputError, located, quoted
from ctr._base.units import parse_bytes
from ctr.api.solution import Solution
from ctr.api.solving import solve
from ctr.api.tree import Tree

_GAP = 0.03
"""The schemes are mostly far closer, but a proof of 1 % can take ten times as long."""


class LoopPrices(NamedTuple):
    """In one unit of time. `copy`, `write` and `read` are for a byte, and there is a disk if `write` is not 0."""

    step: float = 1
    copy: float = 0
    write: float = 0
    read: float = 0
    latency: float = 0
    disk_bound: int | None = None


_FREE = LoopPrices()


def read_bytes(name: str, size: object) -> int:
    with located(name):
        if isinstance(size, str):
            size = parse_bytes(size)
        if isinstance(size, Real) and not isinstance(size, bool) and 0 <= float(size) < float("inf"):
            return int(float(size))
        raise InputError(f'{quoted(size)} is not a number of bytes, or a size such as "2GiB"')


def least_room(steps: int, state: int, tape: int | None) -> int:
    """Return the bytes of one snapshot, or of all tapes but the last if those are fewer."""
    return min(state, (steps - 1) * (state if tape is None else tape))


@lru_cache(64)
def solve_steps(steps: int, state: int, tape: int | None, room: int, prices: LoopPrices = _FREE) -> Solution:
    """Find the scheme for a stack of `room` bytes.

    A step that is reversed as soon as it has run keeps its tape outside the stack, so the bound is one tape more.
    Without a `tape`, all steps are reversed that way, which is Revolve.
    """
    if tape is None:
        # It fits in no memory, and takes longer to write than a snapshot does with one more run of the step.
        tape = room + 1 + (state + ceil(prices.step / prices.write) if prices.write else 0)
    step = {"id": "step", "parent": "loop", "repeat": steps, "tape": tape, "state": state, "checkpoint": state}
    calls = [{"id": "loop", "tape": [0, 0], "cost": 0}, {**step, "cost": prices.step}]
    tree = Tree.from_dict({"format": "ctr-tree/2", "units": {"memory": "B"}, "calls": calls})
    disk = {"write": prices.write, "read": prices.read, "latency": prices.latency, "bound": prices.disk_bound}
    solution = solve(tree.with_storage(prices.copy, disk if prices.write else None), room + tape, gap=_GAP)
    if solution.stopped == "interrupt":
        raise KeyboardInterrupt
    return solution


def runs(solution: Solution) -> int:
    """Count how often a step is run forwards, in all."""
    recomputed = (solution.extra_cost or 0) - (solution.copy_cost or 0) - (solution.disk_cost or 0)
    return solution.tree.repeat[1] + round(recomputed / solution.tree.as_cost(solution.tree.cost[1]))
