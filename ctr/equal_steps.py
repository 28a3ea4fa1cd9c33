"""A loop of equal steps as `ctr.jax` and `ctr.Revolver` see it: snapshots and tapes on one stack of so many bytes."""

from __future__ import annotations

from functools import lru_cache
from numbers import Real

from ctr._base.errors import InputError, located, quoted
from ctr._base.units import parse_bytes
from ctr.api.solution import Solution
from ctr.api.solving import solve
from ctr.api.tree import Tree

_GAP = 0.01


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
def solve_steps(steps: int, state: int, tape: int | None, room: int) -> Solution:
    """Find the scheme for a stack of `room` bytes, which must be at least `least_room`.

    A step that is reversed as soon as it has run keeps its tape outside the stack, so the bound is one tape more.
    Without a `tape`, all steps are reversed that way, which is Revolve.
    """
    tape = room + 1 if tape is None else tape
    step = {"id": "step", "parent": "loop", "repeat": steps, "tape": tape, "state": state, "checkpoint": state}
    calls = [{"id": "loop", "tape": [0, 0], "cost": 0}, {**step, "cost": 1}]
    tree = Tree.from_dict({"format": "ctr-tree/2", "units": {"memory": "B"}, "calls": calls})
    solution = solve(tree, room + tape, gap=_GAP)
    if solution.stopped == "interrupt":
        raise KeyboardInterrupt
    return solution
