"""The recurrence, as a walk backwards through a call's subtree.

The walk carries the least extra cost of all that comes after, as a curve over the memory still free. A tape segment
shifts that curve. At a callee it becomes the cheaper of two: the curve after walking on through the callee's inside
(split), and one more run + the callee's own curve + the curve from before that, shifted by the checkpoint (joint).

Each thread keeps its curves in one pool, which it uses as a stack. At a callee of depth d it looks like this:

    | finished jobs | frames[top] | ... | frames[d] = rest | frames[d + 1] = split | merged ... | room to shorten |
    0               `finished`                                                     `out`

A frame is a view. Going into a callee copies only the view, so a frame shares its pieces with the one before it until
a merge gives it its own. The merged curve is then moved down to where frames[d - 1] stops, and becomes frames[d].
So the frames' pieces always lie in order of depth, and all above `out` is free.
"""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

import numpy as np

from ctr._base.jit import inlined, jitable
from ctr.solvers.dp.curves import cheaper_mode, move, put, value_at
from ctr.solvers.dp.lower_envelope import shorten_from_below
from ctr.solvers.dp.sizes import below, larger, minus, plus
from ctr.solvers.dp.upper_envelope import shorten_from_above


def event_type(size: type) -> np.dtype[Any]:
    return np.dtype([("call", "i4"), ("tape", size), ("overhead", size)])


def call_type(size: type) -> np.dtype[Any]:
    return np.dtype(
        [
            *[(name, "i4") for name in ("enter", "leave", "depth", "twin", "may_split", "may_join")],
            ("checkpoint", size),
            ("held", size),  # what stays below the call's recording when it is joint
            ("run_cost", "f8"),
            ("lowest", size),  # the stack on entering the call, at its lowest over all schemes
            ("highest", size),
        ]
    )


def job_type(size: type) -> np.dtype[Any]:
    """Walk this call, for free memory from `low` to `high`."""
    return np.dtype([("call", "i4"), ("low", size), ("high", size)])


REGISTERS = np.dtype(
    [
        ("finished", "i8"),  # The curves of finished jobs end here in the stack, and those of the walk follow.
        ("flip", "i8"),  # The next free place in `flips`, or -1 if the walk decides nothing.
        ("shortening", "i8"),
        ("shortened", "i8"),  # Whether any curve was, so that the round is not exact.
        *[(name, "i8") for name in ("job", "position", "stack_needed", "flips_needed")],  # These explain FULL.
        ("bump", "f8"),  # This and `edge` are the errors that `lower_envelope` allowed last.
        ("edge", "f8"),
        ("value", "f8"),  # The extra cost of the last job that was followed.
    ]
)
"""The state of one thread's walk, which lasts from one call of the kernel to the next."""

DONE, HALTED, FULL, TOO_LONG = range(4)
FROM_BELOW, FROM_ABOVE, NEVER = range(3)
"""How a curve that is too long is shortened."""


class Shared(NamedTuple):
    events: Any
    calls: Any
    curves: Any
    """Each call's own curve, found under its twin."""
    kept: Any
    """The pool of those curves, which the kernel only reads."""
    first_flip: Any
    last_flip: Any
    """Each call's part of `flips`: the free memories at which its cheaper mode changes, starting from split."""
    entry_free: Any
    """The memory that is free on recording each joint call, or -1 for a split call."""
    halt: Any


class Workspace(NamedTuple):
    registers: Any
    frames: Any
    """By depth: the walk's curve as it stood when the call of that depth was left."""
    stack: Any
    """The pool of those curves, outermost first."""
    flips: Any


def walk_jobs(shared: Shared, own: Workspace, jobs: Any, limit: int, first: int, last: int, decide: bool) -> int:
    """Walk each job, shortening curves of over `limit` pieces. Then keep its curve or, with `decide`, follow it.

    The first job starts at the event `first`, and the walk ends at `last`. So it can wait for another thread, and go
    on in larger arrays after FULL.
    """
    registers = own.registers[0]
    for index in range(len(jobs)):
        job, registers.job = jobs[index], index
        top = shared.calls[job.call]
        start = top.leave if index else min(first, top.leave)
        if start == top.leave:
            registers.position, registers.stack_needed = start, registers.finished + 1
            if registers.stack_needed > len(own.stack):
                return FULL
            put(own.stack, registers.finished, 0.0, 0.0, 0.0)
            _set(own.frames[top.depth], registers.finished, registers.finished + 1, 0.0, 0.0)
            registers.flip = 0 if decide else -1
            registers.bump = registers.edge = 0.0
        status = _walk(shared, own, job, limit, start, max(last, top.enter + 1))
        if status != DONE:
            return status
        if last <= top.enter + 1:
            if decide:
                _follow(shared, own, job, own.frames[top.depth + 1])
            else:
                _keep(own, own.frames[top.depth + 1], shared.curves[job.call])
    return DONE


@inlined
def _set(view: Any, start: int, stop: int, shift: Any, least: Any) -> None:
    view.start, view.stop, view.shift, view.least = start, stop, shift, least


@jitable
def _walk(shared: Shared, own: Workspace, job: Any, limit: int, first: int, last: int) -> int:
    """Before each event, the deepest frame is the least extra cost of all that the job's call does after the event."""
    pool, frames, registers = own.stack, own.frames, own.registers[0]
    top = shared.calls[job.call]
    stairs = registers.shortening != FROM_BELOW and registers.flip < 0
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
            # Each piece of the three curves starts one range of memory, in which the two modes cross at most once.
            most = 2 * (rest.stop - rest.start + split.stop - split.start + inside.stop - inside.start + 2)
            registers.position, registers.stack_needed = position, out + (3 * most if most > limit else most)
            registers.flips_needed = registers.flip + most if registers.flip >= 0 else 0
            if registers.stack_needed > len(pool) or registers.flips_needed > len(own.flips):
                return FULL
            if shared.halt[0]:
                return HALTED
            low = minus(job.low, minus(minus(call.highest, top.highest), top.held))
            high = minus(job.high, minus(call.lowest, top.lowest))
            stop, flip = cheaper_mode(
                pool, split, rest, shared.kept, inside, call, (low, high), out, own.flips, registers.flip, stairs
            )
            if flip >= 0:
                shared.first_flip[event.call], shared.last_flip[event.call] = registers.flip, flip
                registers.flip = flip
            if stop - out > limit:
                if registers.shortening == NEVER:
                    return TOO_LONG
                from_above, registers.shortened = registers.shortening == FROM_ABOVE, 1
                stop = (
                    shorten_from_above(pool, out, stop, limit)
                    if from_above
                    else shorten_from_below(pool, out, stop, high, limit, registers)
                )
            start = frames[call.depth - 1].stop
            least = pool[out].free if stop > out else inf
            _set(rest, start, move(pool, out, stop, start), 0.0, least)
            current = rest
        current.shift = plus(current.shift, event.tape)
        current.least = plus(larger(current.least, event.overhead), event.tape)
    return DONE


@jitable
def _keep(own: Workspace, curve: Any, kept: Any) -> None:
    """Leave the curve at the bottom of the stack, from where the round moves it to the shared pool."""
    pool, registers = own.stack, own.registers[0]
    start = registers.finished
    registers.finished = move(pool, curve.start, curve.stop, start)
    for index in range(start, registers.finished):
        pool[index].free = plus(pool[index].free, curve.shift)
    _set(kept, start, registers.finished, 0.0, curve.least)


@jitable
def _follow(shared: Shared, own: Workspace, job: Any, curve: Any) -> None:
    """Go forwards with the job's free memory, taking the cheaper mode at each callee."""
    top, free = shared.calls[job.call], job.high
    own.registers[0].value = inf
    if below(free, curve.least):
        return
    own.registers[0].value = value_at(own.stack, curve, free)
    position = top.enter + 1
    while position < top.leave:
        event = shared.events[position]
        call = shared.calls[event.call]
        free = minus(free, event.tape)
        if position == call.enter:
            flips_passed = 0
            for flip in range(shared.first_flip[event.call], shared.last_flip[event.call]):
                flips_passed += not below(free, own.flips[flip])
            if flips_passed % 2:
                shared.entry_free[event.call] = minus(free, call.held)
                free = minus(free, call.checkpoint)
                position = call.leave
        position += 1
