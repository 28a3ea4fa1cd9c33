"""The recurrence, as a walk backwards through a call's subtree.

The walk carries the least extra cost of all that comes after, as a curve over the memory still free. A tape segment
shifts that curve. At a callee it becomes the cheaper of two: the curve after walking on through the callee's inside
(split), and one more run + the callee's own curve + the curve from before that, shifted by the checkpoint (joint).
"""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

import numpy as np

from ctr.solvers.dp.curves import cheaper_mode, move, put, value_at
from ctr.solvers.dp.sifting import sift
from ctr.solvers.dp.thinning import thin
from ctr.solvers.jit import inlined, jitable

EVENT = np.dtype([("call", "i8"), ("tape", "f8"), ("overhead", "f8")])
CALL = np.dtype(
    [
        *[(name, "i8") for name in ("enter", "leave", "depth", "twin", "may_split", "may_join")],
        ("checkpoint", "f8"),
        ("held", "f8"),  # what stays below the call's recording when it is joint
        ("run_cost", "f8"),
        ("lowest", "f8"),  # the stack on entering the call, at its lowest over all schemes
        ("highest", "f8"),
    ]
)
JOB = np.dtype([("call", "i8"), ("low", "f8"), ("high", "f8")])
"""Walk this call, for free memory from `low` to `high`."""
REGISTERS = np.dtype(
    [
        *[(name, "i8") for name in ("kept", "kept_end", "stack", "stack_end", "flip", "thinned", "from_above")],
        ("bump", "f8"),
        ("edge", "f8"),
        ("value", "f8"),
    ]
)
"""One thread's places in the pool, for finished curves and for those of the walk under way, and its notes."""

DONE, HALTED, FULL = 0, 1, 2


class Shared(NamedTuple):
    events: Any
    calls: Any
    curves: Any
    """Each call's own curve, found under its twin."""
    pool: Any
    first_flip: Any
    last_flip: Any
    entry_free: Any
    """The memory that is free on recording each joint call, or -1 for a split call."""
    halt: Any


class Workspace(NamedTuple):
    registers: Any
    frames: Any
    """By depth: the walk's curve as it stood when the call of that depth was left."""
    flips: Any


def walk_jobs(shared: Shared, own: Workspace, jobs: Any, limit: int, first: int, last: int, decide: bool) -> int:
    """Walk each job, thinning curves of over `limit` pieces. Then keep its curve or, with `decide`, follow it.

    To let a walk wait for another thread, only the events from `first` down to `last` are done.
    """
    for job in jobs:
        top, registers = shared.calls[job.call], own.registers[0]
        if first >= top.leave:
            put(shared.pool, registers.stack, 0.0, 0.0, 0.0)
            _set(own.frames[top.depth], registers.stack, registers.stack + 1, 0.0, 0.0)
            registers.flip, registers.bump, registers.edge = 0 if decide else -1, 0.0, 0.0
        outcome = _walk(shared, own, job, limit, min(first, top.leave), max(last, top.enter + 1))
        if outcome == DONE and last <= top.enter + 1:
            curve = own.frames[top.depth + 1]
            if decide:
                _follow(shared, own, job, curve)
            else:
                outcome = _keep(shared, registers, curve, shared.curves[job.call])
        if outcome != DONE:
            return outcome
    return DONE


@inlined
def _set(view: Any, start: int, stop: int, shift: float, least: float) -> None:
    view.start, view.stop, view.shift, view.least = start, stop, shift, least


@jitable
def _walk(shared: Shared, own: Workspace, job: Any, limit: int, first: int, last: int) -> int:
    pool, frames, registers = shared.pool, own.frames, own.registers[0]
    top = shared.calls[job.call]
    for position in range(first, last - 1, -1):
        event = shared.events[position]
        call = shared.calls[event.call]
        rest, split = frames[call.depth], frames[call.depth + 1]
        if position == call.leave:
            _set(split, rest.start, rest.stop, rest.shift, rest.least)
            current = split
        else:
            inside = shared.curves[call.twin]
            out = max(rest.stop, split.stop)
            most = 2 * (rest.stop - rest.start + split.stop - split.start + inside.stop - inside.start + 2)
            if out + 3 * most > registers.stack_end or registers.flip + most > len(own.flips):
                return FULL
            if shared.halt[0]:
                return HALTED
            low = job.low - (call.highest - top.highest - top.held)
            high = job.high - (call.lowest - top.lowest)
            stop, flip = cheaper_mode(pool, split, rest, inside, call, low, high, out, own.flips, registers.flip)
            if flip >= 0:
                shared.first_flip[event.call], shared.last_flip[event.call] = registers.flip, flip
                registers.flip = flip
            if stop - out > limit:
                stop = (
                    sift(pool, out, stop, limit)
                    if registers.from_above
                    else thin(pool, out, stop, high, limit, registers)
                )
                registers.thinned = 1
            start = frames[call.depth - 1].stop
            least = pool[out].free if stop > out else inf
            _set(rest, start, move(pool, out, stop, start), 0.0, least)
            current = rest
        current.shift += event.tape
        current.least = max(current.least, event.overhead) + event.tape
    return DONE


@jitable
def _keep(shared: Shared, registers: Any, curve: Any, kept: Any) -> int:
    pool, start = shared.pool, registers.kept
    if start + curve.stop - curve.start > registers.kept_end:
        return FULL
    registers.kept = move(pool, curve.start, curve.stop, start)
    for index in range(start, registers.kept):
        pool[index].free += curve.shift
    _set(kept, start, registers.kept, 0.0, curve.least)
    return DONE


@jitable
def _follow(shared: Shared, own: Workspace, job: Any, curve: Any) -> None:
    """Go forwards with the job's free memory, taking the cheaper mode at each callee."""
    top, free = shared.calls[job.call], job.high
    own.registers[0].value = inf
    if free < curve.least:
        return
    own.registers[0].value = value_at(shared.pool, curve, free)
    position = top.enter + 1
    while position < top.leave:
        event = shared.events[position]
        call = shared.calls[event.call]
        free -= event.tape
        if position == call.enter:
            flips_passed = 0
            for flip in range(shared.first_flip[event.call], shared.last_flip[event.call]):
                flips_passed += own.flips[flip] <= free
            if flips_passed % 2:
                shared.entry_free[event.call] = free - call.held
                free -= call.checkpoint
                position = call.leave
        position += 1
