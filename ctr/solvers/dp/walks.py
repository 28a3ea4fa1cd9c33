"""The recurrence, as a walk backwards through a call's subtree.

The walk carries the least extra cost of all that comes after, as a curve over the memory still free. A tape segment
shifts that curve. At a callee it becomes the cheaper of two: the curve after walking on through the callee's inside
(split), and one more run + the callee's own curve + the curve from before that, shifted by the checkpoint (joint).
With a disk, the callee has a third choice and each segment a second. Both are joint calls whose checkpoint is empty.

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
from ctr.solvers.dp.curves import cheaper_mode, move, put, set_view, value_at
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

GROWTH_WITH_DISK = 20
"""The three merges of an event, one upon the other, write at most this many times what the first can."""

DONE, HALTED, FULL, TOO_LONG = range(4)
FROM_BELOW, FROM_ABOVE, NEVER = range(3)
"""How a curve that is too long is shortened."""


class Shared(NamedTuple):
    events: Any
    calls: Any
    curves: Any
    """Each call's own curve, found under its twin. A last one is zero everywhere."""
    kept: Any
    """The pool of those curves, which the kernel only reads."""
    first_flip: Any
    last_flip: Any
    """Each decision's part of `flips`: the free memories at which its cheaper mode changes, starting from split."""
    entry_free: Any
    """The memory that is free on recording each joint call, or -1 for a split call."""
    halt: Any
    to_disk: Any
    """With a disk, these are the decisions after those of the calls: one for each call, and one for each event."""
    is_on_disk: Any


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
            set_view(own.frames[top.depth], registers.finished, registers.finished + 1, 0.0, 0.0)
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


@jitable
def _walk(shared: Shared, own: Workspace, job: Any, limit: int, first: int, last: int) -> int:
    """Before each event, the deepest frame is the least extra cost of all that the job's call does after the event."""
    pool, frames, registers = own.stack, own.frames, own.registers[0]
    top, count, has_disk = shared.calls[job.call], len(shared.calls), len(shared.to_disk) > 0
    stairs = registers.shortening != FROM_BELOW and registers.flip < 0
    for position in range(first, last - 1, -1):
        event = shared.events[position]
        call = shared.calls[event.call]
        rest, split, inside = frames[call.depth], frames[call.depth + 1], shared.curves[call.twin]
        is_leaving, is_spilled = position == call.leave, has_disk and event.tape != 0
        if is_spilled or not is_leaving:
            # Each piece of the three curves starts one range of memory, in which the two modes cross at most once.
            others = 0 if is_leaving else split.stop - split.start + inside.stop - inside.start
            most = 2 * (rest.stop - rest.start + others + 2) * (GROWTH_WITH_DISK if has_disk else 1)
            out = rest.stop if is_leaving else max(rest.stop, split.stop)
            registers.position, registers.stack_needed = position, out + (3 * most if most > limit else most)
            registers.flips_needed = registers.flip + most if registers.flip >= 0 else 0
            if registers.stack_needed > len(pool) or registers.flips_needed > len(own.flips):
                return FULL
            if shared.halt[0]:
                return HALTED
        depth = call.depth + is_leaving
        current, spare = frames[depth], frames[depth + 1]
        if is_leaving:
            set_view(current, rest.start, rest.stop, rest.shift, rest.least)
        low = minus(job.low, minus(minus(call.highest, top.highest), top.held))
        high = minus(job.high, minus(call.lowest, top.lowest))
        for stage in range(2 if is_leaving else 0, 3):
            if stage == 2:
                set_view(spare, current.start, current.stop, plus(current.shift, event.tape), current.least)
                spare.least = plus(larger(current.least, event.overhead), event.tape)
                if not is_spilled:
                    current.shift, current.least = spare.shift, spare.least
                    break
                inside, low = shared.curves[count], minus(low, low)
            elif stage == 1 and not has_disk:
                continue
            decision = stage * count + (position if stage == 2 else event.call)
            mode = shared.to_disk[decision - count] if stage else call
            out = max(current.stop, spare.stop)
            stop, flip = cheaper_mode(
                pool, spare, current, shared.kept, inside, mode, (low, high), out, own.flips, registers.flip, stairs
            )
            if flip >= 0:
                shared.first_flip[decision], shared.last_flip[decision] = registers.flip, flip
                registers.flip = flip
            if stop - out > limit:
                if registers.shortening == NEVER:
                    return TOO_LONG
                registers.shortened = 1
                if registers.shortening == FROM_ABOVE:
                    stop = shorten_from_above(pool, out, stop, limit)
                else:
                    stop = shorten_from_below(pool, out, stop, high, limit, registers)
            # The curve after the call is needed once more if its checkpoint can also go to the disk.
            target, start = (spare, current.stop) if has_disk and not stage else (current, frames[depth - 1].stop)
            least = pool[out].free if stop > out else inf
            set_view(target, start, move(pool, out, stop, start), 0.0, least)
    return DONE


@jitable
def _keep(own: Workspace, curve: Any, kept: Any) -> None:
    """Leave the curve at the bottom of the stack, from where the round moves it to the shared pool."""
    pool, registers = own.stack, own.registers[0]
    start = registers.finished
    registers.finished = move(pool, curve.start, curve.stop, start)
    for index in range(start, registers.finished):
        pool[index].free = plus(pool[index].free, curve.shift)
    set_view(kept, start, registers.finished, 0.0, curve.least)


@jitable
def _follow(shared: Shared, own: Workspace, job: Any, curve: Any) -> None:
    """Go forwards with the job's free memory, taking the cheaper mode at each callee."""
    top, free = shared.calls[job.call], job.high
    own.registers[0].value = inf
    if below(free, curve.least):
        return
    own.registers[0].value = value_at(own.stack, curve, free)
    position, count, has_disk = top.enter + 1, len(shared.calls), len(shared.to_disk) > 0
    while position < top.leave:
        event = shared.events[position]
        call = shared.calls[event.call]
        if has_disk and event.tape != 0 and _is_flipped(shared, own, 2 * count + position, free):
            shared.is_on_disk[count + position] = True
        else:
            free = minus(free, event.tape)
        if position == call.enter:
            is_written = has_disk and _is_flipped(shared, own, count + event.call, free)
            if is_written or _is_flipped(shared, own, event.call, free):
                shared.entry_free[event.call], position = minus(free, call.held), call.leave
                if is_written:
                    shared.is_on_disk[event.call] = True
                else:
                    free = minus(free, call.checkpoint)
        position += 1


@inlined
def _is_flipped(shared: Shared, own: Workspace, decision: int, free: Any) -> bool:
    passed = 0
    for flip in range(shared.first_flip[decision], shared.last_flip[decision]):
        passed += not below(free, own.flips[flip])
    return passed % 2 == 1
