"""The least memory of a tree with stretches or loops.

Within a given memory it is best to keep the stack as low as can be before every call, which one pass over a call's
callees does. But a lower stack may take a higher peak. So each call has a few *ways* that no other beats in both, found
by repeating the pass just below the last peak. `ctr.model.least.patterns` keeps what each way does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ctr._base.jit import inlined, jitable
from ctr._base.kernels import run_kernel
from ctr.model.arrays import JOINT, NO_STATE, SPLIT, Shape, Sizes, Ticks
from ctr.model.least.patterns import CLOSE, IN_A_ROW, OPEN, RESTARTS, Patterns, extended, keep
from ctr.model.scheme import checkpoint
from ctr.model.storage import Storage
from ctr.model.tree import CallTree

FEW_WAYS, MOST_WAYS = 4, 1000
"""The ways that are sought for one call when the time is up, and in any case."""
CALLS_BETWEEN_PAUSES = 10_000
"""The kernel comes back to look at the clock once its passes have met this many."""
PASSES = 10
"""The work for each call is about that of this many simple passes."""

_Way = tuple[int, int, int]
"""The peak, the stack that is left, and the last item of the pattern. A way that does not fit has too high a peak."""


class _Passes(NamedTuple):
    shape: Shape
    sizes: Sizes
    states: Any
    repeat: Any
    storage: Storage
    peak: Any
    """This and the next two go by way. Those of call c run from stop[c + 1] to stop[c], with falling peaks."""
    kept: Any
    pattern: Any
    stop: Any
    starts: Any
    """Each row is a stretch that could end here: the stack with its snapshot on top, and the way inside it."""
    patterns: Patterns


def leanest_stretched(
    tree: CallTree, stretches: bool, is_late: Callable[[], bool]
) -> tuple[Ticks, Patterns, Any, bool]:
    """Find each call's least memory, the patterns, each call's leanest pattern, and whether all is proven."""
    (sizes, states), calls, longest = tree.summable, len(tree), int(np.diff(tree.shape.first_segment).max())
    size, states = sizes.tape.dtype, states if stretches else np.full_like(states, NO_STATE)
    ample, room = 10**300 if size.hasobject else 2**62, np.array([12 * longest, 2 * calls, 8 * calls]) + 100
    while True:
        ways = *np.zeros((2, room[1]), size), np.zeros(room[1], np.int64), np.zeros(calls + 1, np.int64)
        given = tree.shape, sizes, states, tree.repeat_counts, Storage(tree.hold_checkpoints)
        patterns = Patterns.with_room(*room)
        passes = _Passes._make([*given, *ways, np.zeros((longest, 4), size), patterns])
        call, proven = calls - 1, True
        while call >= 0 and (patterns.used < room).all():
            call, is_whole = run_kernel(
                _find_ways, PASSES * calls, passes, ample, call, FEW_WAYS if is_late() else MOST_WAYS
            )
            proven = proven and is_whole
        if (patterns.used < room).all():
            leanest = passes.stop[:-1] - 1
            return passes.peak[leanest], patterns, passes.pattern[leanest], proven
        room[patterns.used >= room] *= 4


def _find_ways(passes: _Passes, ample: int, call: int, most: int) -> tuple[int, bool]:
    """Go on with this call and those before it. Return the call to go on with, and whether no way was left out."""
    shape, stop, work, is_whole = passes.shape, passes.stop, 0, True
    while call >= 0 and work < CALLS_BETWEEN_PAUSES:
        work += shape.first_segment[call + 1] - shape.first_segment[call]
        first, way = stop[call + 1], max(stop[call], stop[call + 1])
        memory = passes.peak[way - 1] - 1 if way > first else ample
        peak, kept, last = _within(passes, call, memory, False)
        is_last = peak > memory or shape.end[call] == call + 1
        if peak <= memory:
            needs_all = call > 0 and shape.fixed[call] != JOINT  # No one asks for the stack that the others leave.
            if way - first >= (most if needs_all else 1):
                peak, kept, last = _leanest(passes, call, peak)
                is_last, is_whole = True, is_whole and not needs_all
            way -= way > first and passes.kept[way - 1] == kept
            pattern = keep(passes.patterns, last, way + 1)
            if pattern < 0:
                break
            passes.peak[way], passes.kept[way], passes.pattern[way], stop[call] = peak, kept, pattern, way + 1
        call -= is_last
    return call, is_whole


@jitable
def _leanest(passes: _Passes, call: int, peak: int) -> _Way:
    """Bisect below a peak that is possible.

    A first pass that gives each callee its lowest peak mostly finds the least, so every other pass tries just below.
    """
    too_little, is_middle = -1, False
    peak = min(peak, _within(passes, call, peak, True)[0])
    while too_little + 1 < peak:
        memory = (too_little + peak) // 2 if is_middle else peak - 1
        found, is_middle = _within(passes, call, memory, False)[0], not is_middle
        too_little, peak = (too_little, found) if found <= memory else (memory, peak)
    return _within(passes, call, peak, False)


@inlined
def _within(passes: _Passes, call: int, memory: int, is_low: bool) -> _Way:
    """Find the way through a call that leaves the lowest stack. Of the `starts`, the lowest snapshot comes first."""
    shape, starts, patterns = passes.shape, passes.starts, passes.patterns
    outside, callee, segment, count, fresh = (0, 0, 0), call + 1, shape.first_segment[call], 0, -1
    patterns.used[0] = 1
    while callee < shape.end[call] and (count or outside[0] <= memory):
        if shape.fixed[callee] == SPLIT:
            count = 0
        # A stretch that begins at a later copy stands no lower, and from the third on nothing else can change.
        for done in range(min(3, passes.repeat[callee])):
            before, copies = -1 if done else segment, passes.repeat[callee] - 2 if done == 2 else 1
            left = 0
            for start in range(count):
                base, inside = starts[start, 0], (starts[start, 1], starts[start, 2], starts[start, 3])
                way = _in_a_row(passes, _pushed(passes, inside, before), callee, copies, memory, is_low, 0)
                if start != fresh:
                    alone = _in_a_row(
                        passes, _pushed(passes, (inside[0], base, inside[2]), before), callee, 1, memory, is_low, copies
                    )
                    way = alone if alone[0] <= memory and (way[0] > memory or alone[1] < way[1]) else way
                if way[0] <= memory and not (left and starts[left - 1, 2] <= way[1]):
                    starts[left, 0], starts[left, 1], starts[left, 2], starts[left, 3] = base, way[0], way[1], way[2]
                    left += 1
            begun, count, fresh = _pushed(passes, outside, before), left, -1
            outside = _in_a_row(passes, begun, callee, copies, memory, is_low, 0)
            if count and (outside[0] > memory or starts[0, 0] < outside[1]):
                outside = starts[0, 1], starts[0, 0], extended(patterns, starts[0, 3], CLOSE, 0, 0)
            if not done and passes.states[callee] != NO_STATE and shape.fixed[callee] != SPLIT:
                fresh = _start(passes, begun, callee, count, memory, is_low)
                count += fresh >= 0
        callee, segment = shape.end[callee], segment + 1
    return _pushed(passes, outside, segment)


@inlined
def _start(passes: _Passes, before: _Way, callee: int, count: int, memory: int, is_low: bool) -> int:
    """Put a stretch that begins with this callee among the starts, and return its place, or -1 if it does not fit."""
    starts, patterns, leanest = passes.starts, passes.patterns, passes.stop[callee] - 1
    base, last = before[1] + passes.states[callee], extended(patterns, before[2], OPEN, 0, 0)
    if passes.storage.hold:
        last = extended(patterns, last, IN_A_ROW, 2 * passes.pattern[leanest] + 1, 1)
        way = max(before[0], base + passes.peak[leanest]), base, last
    else:
        way = _in_a_row(passes, (max(before[0], base), before[1], last), callee, 1, memory, is_low, 0)
    if way[0] > memory:
        return -1
    while count and starts[count - 1, 0] > base:
        for column in range(4):
            starts[count, column] = starts[count - 1, column]
        count -= 1
    starts[count, 0], starts[count, 1], starts[count, 2], starts[count, 3] = base, way[0], way[1], way[2]
    return count


@inlined
def _pushed(passes: _Passes, way: _Way, segment: int) -> _Way:
    """Between two copies there is no segment, which -1 stands for."""
    if segment < 0:
        return max(way[0], way[1]), way[1], way[2]
    kept = way[1] + passes.sizes.tape[segment]
    return max(way[0], kept + passes.sizes.overhead[segment]), kept, way[2]


@inlined
def _in_a_row(passes: _Passes, way: _Way, callee: int, copies: int, memory: int, is_low: bool, restarts: int) -> _Way:
    """Add copies that each leave as little as their room allows. With `restarts`, one copy stands for so many."""
    (peak, kept, last), stop, mode = way, passes.stop[callee], passes.shape.fixed[callee]
    while copies and peak <= memory:
        low, high, room = passes.stop[callee + 1], stop - 1, passes.peak[stop - 1] if is_low else memory - kept
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if passes.peak[middle] <= room else (middle + 1, high)
        reach, left, unit = passes.peak[low], passes.kept[low], 2 * passes.pattern[low]
        size = passes.sizes.checkpoint[callee]
        joint_reach = checkpoint.reach(passes.storage, size, passes.peak[stop - 1])
        if mode == JOINT or (mode != SPLIT and size < left and joint_reach <= room):
            reach, left, unit = joint_reach, size, 2 * passes.pattern[stop - 1] + 1
        alike = max(1, min(copies, (memory - kept - reach) // left + 1)) if left and copies > 1 else copies
        kept, copies = kept + alike * left, copies - alike
        peak = max(peak, kept - left + reach)
        last = extended(passes.patterns, last, RESTARTS if restarts else IN_A_ROW, unit, restarts or alike)
    return peak, kept, last
