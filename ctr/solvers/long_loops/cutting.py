"""Cutting a range of real steps from the top down, with exact sizes, as a ladder advises.

At the best price, the schemes of the rungs below and above a range's length are both optimal. So a range begins as the
shorter one does if that can be made long enough, and else as the longer one. The ladder only advises: a move is made
only if all that it leaves to do surely fits.
"""

from __future__ import annotations

from math import inf
from typing import Any

import numpy as np

from ctr._base.jit import jitable
from ctr.model.scheme.checkpoint import found_after
from ctr.model.storage import MEMORY, NOWHERE
from ctr.solvers.long_loops import ladder as advice
from ctr.solvers.long_loops.ladder import Ladder, binomially, capacity, cell_of, cost_of, rung_for
from ctr.solvers.long_loops.ranges import (
    LEANEST,
    NO_WAY,
    RowArrays,
    cheapest_way,
    fits,
    is_plain,
    length_of,
    loop_at,
    next_with_state,
    place_after,
)

NODE = np.dtype(
    [(name, "i8") for name in ("first", "stop", "length", "times")]
    + [(name, "f8") for name in ("free", "room", "kept")]
    + [(name, "i4") for name in ("move", "inside", "rest")]
    + [("is_opening", "?"), ("table", "i1")],
    align=True,
)
"""A range, and its first move: `times` items of `length` steps, each of which leaves `kept`. A move is a step's way, or
one of the following. What is left to do is NO_NODE, or the nodes `inside` and `rest`. The ladder's `table` is 1 where
the range's first checkpoint finds a snapshot."""
PLAIN, STRETCH, BINOMIAL = -2, -3, -4
"""Every step in its cheapest way; equal stretches; or Revolve with `times` snapshots on units of `length` steps."""
NO_NODE = -1
TOLERANCE = 1e-4
"""Equal steps are taken at once as long as that is not dearer by this share of their range's cost."""
FEWEST_UNITS = 64
"""With fewer, Revolve's closed form saves nothing."""


def cut(
    row: RowArrays, ladder: Ladder, nodes: Any, known: Any, distinct: int, done: int, count: int, halt: Any
) -> tuple[int, int]:
    """Work through the nodes until they are done or their array is full, and give both numbers again.

    The first is negative if some range fits in no way. `known` is a hash table of the ranges within one loop, so that
    equal ones are cut once. It is empty if none are to be shared. Otherwise neighbouring stretches are made equal, so
    that about `distinct` of them would halve the memory.
    """
    loops = row.loops
    while done < count and count + 2 <= len(nodes) and not halt[0]:
        node = nodes[done]
        first, stop, free, loop = node.first, node.stop, node.free, loop_at(loops, node.first)
        step = loops[loop]
        held = step.state if node.is_opening else 0.0
        node.move, node.length, node.times, node.inside, node.rest = NO_WAY, 1, 1, NO_NODE, NO_NODE
        if is_plain(loops, first, stop, free - held, node.room):
            node.move, node.length = PLAIN, stop - first
        elif stop - first == 1:
            node.move = cheapest_way(row, loop, free, free - node.room, node.is_opening)[0]
        else:
            steps, end, times = max(2.0, length_of(loops, first, stop) / ladder.length), first, 1
            # The range is known not to be plain, whatever the ladder says.
            long = max(1, rung_for(ladder, node.table, steps, free, node.room))
            if long < ladder.rungs.shape[1]:
                for rung in range(long - 1, long + 1):
                    most_kept = _advice(ladder, node, step, steps, rung, long)
                    if most_kept >= 0 and _take_steps(row, ladder, node, most_kept):
                        node.move = node.move if _is_as_advised(ladder, node, step, steps, rung, long) else NO_WAY
                    if node.move != NO_WAY or most_kept == advice.STRETCH:
                        break
                if node.move == NO_WAY:
                    times = _equal_stretches(step, free, max(ladder.cell, free / distinct)) if len(known) else 1
                    end, times = _end_by_ladder(loops, row.storage.hold, ladder, node, steps, long, times)
            else:
                end = _end_by_revolve(row, ladder, node, steps, len(known) > 0)
            # A stretch of one step is a joint call. If nothing else fits, one of the leanest ways does.
            lean = step.size[LEANEST] - step.gap + held
            is_joint = end <= first + 1 and step.state < inf and (node.is_opening or step.checkpoint <= step.state)
            for attempt, most_kept in enumerate((step.state if is_joint else -1.0, min(lean, step.state), lean, inf)):
                if node.move == NO_WAY and attempt == 1:
                    _take_stretches(row, node, end, times)
                if node.move == NO_WAY and most_kept >= 0:
                    _take_steps(row, ladder, node, most_kept)
        if node.move == NO_WAY:
            return -1, count

        end, size = first + node.length * node.times, node.kept + loops[loop_at(loops, first + node.length - 1)].gap
        if node.move in (STRETCH, BINOMIAL):
            is_stretch, inside = node.move == STRETCH, nodes[count]
            inside.first, inside.stop, inside.free = first, first + node.length, free - (node.times - is_stretch) * size
            inside.room, inside.is_opening = 0.0, is_stretch and row.storage.hold
            inside.table = is_stretch and found_after(row.storage, MEMORY) != NOWHERE
            node.inside = _shared(loops, nodes, known, count)
            count += node.inside == count
        if end < stop and node.move != BINOMIAL:
            rest = nodes[count]
            rest.first, rest.stop, rest.free = end, stop, free - node.times * size
            rest.room, rest.is_opening, rest.table = node.room, False, 0
            node.rest = _shared(loops, nodes, known, count)
            count += node.rest == count
        done += 1
    return done, count


@jitable
def _shared(loops: Any, nodes: Any, known: Any, number: int) -> int:
    """Give the number of an equal node, or this one if it is new."""
    node = nodes[number]
    loop = loop_at(loops, node.first)
    if not len(known) or node.room or node.stop > loops[loop + 1].start:
        return number
    node.first, node.stop = loops[loop].start, loops[loop].start + node.stop - node.first
    if is_plain(loops, node.first, node.stop, node.free - (loops[loop].state if node.is_opening else 0.0), node.room):
        node.free = 2.0**60
    slot = (node.stop * 1_000_003 + int(node.free) % 2_147_483_647 * 7919) % len(known)
    while known[slot] != NO_NODE:
        other = nodes[known[slot]]
        if other.stop == node.stop and other.free == node.free and other.table == node.table:
            return known[slot]
        slot = (slot + 1) % len(known)
    known[slot] = number
    return number


@jitable
def _move(ladder: Ladder, node: Any, rung: int) -> float:
    """Fluid moves fill the cell below their own, so they are looked up one cell higher."""
    cell = cell_of(ladder, node.free + (ladder.cell - 1 if ladder.snapshot < ladder.cell else 0.0))
    return ladder.rungs[node.table, rung, cell].move


@jitable
def _advice(ladder: Ladder, node: Any, step: Any, steps: float, rung: int, long: int) -> float:
    """Give what the first step may keep at this rung; or STRETCH; or NO_MOVE, also for a stretch that is too short."""
    move = _move(ladder, node, rung)
    if move == advice.JOINT:
        return step.state if node.is_opening else step.checkpoint
    if move >= 0:
        return (step.state if node.is_opening else 0.0) + move * step.kept * (1 + 1e-12)
    most = capacity(ladder, 1, long - ladder.rungs_per_run, node.free, 0.0)
    most += capacity(ladder, 0, long, node.free - step.state - step.gap, node.room)
    return move if most >= steps - 1e-6 else advice.NO_MOVE


@jitable
def _is_as_advised(ladder: Ladder, node: Any, step: Any, steps: float, rung: int, long: int) -> bool:
    """Say whether the steps that were taken are of the advised kind, and leave the rest enough memory."""
    has_choice = step.state < inf and step.may_split
    if has_choice and node.move % 2 and _move(ladder, node, rung) != advice.JOINT:
        return False
    most = long if rung < long else long + ladder.rungs_per_run
    if rung == long and (most >= ladder.rungs.shape[1] or step.state == inf):
        return True
    left = capacity(ladder, 0, most, node.free - node.times * (node.kept + step.gap), node.room)
    return node.times * step.length / ladder.length + left >= steps - 1e-6


@jitable
def _equal_stretches(step: Any, free: float, cell: float) -> int:
    """Count those that fill a cell. Batches end at the same memory in every range, so that their insides are shared."""
    size = step.state + step.gap
    return int(free // size % 2 ** np.floor(np.log2(cell / size))) + 1 if 0 < 2 * size <= cell else 1


@jitable
def _end_by_ladder(
    loops: Any, hold: bool, ladder: Ladder, node: Any, steps: float, long: int, times: int
) -> tuple[int, int]:
    """Give the end of the first stretch, and how many equal ones to take, up to `times`.

    A stretch is as long as the longer scheme's, if that leaves the shorter scheme's steps for the rest.
    """
    step = loops[loop_at(loops, node.first)]
    while True:
        lowest = node.free - (times - 1) * (step.state + step.gap) if times > 1 else node.free
        after = lowest - step.state - step.gap
        inside = ladder.rungs[1, max(0, long - ladder.rungs_per_run), max(0, cell_of(ladder, lowest))]
        full = np.floor(inside.steps + 1e-6)
        length = (steps - max(capacity(ladder, 0, long - 1, after, node.room), 0.0 if node.room else 1.0)) / times
        if times == 1 or (length >= full and cell_of(ladder, after) >= 0):
            break
        times //= 2
    needed = (steps - np.floor(capacity(ladder, 0, long, after, node.room))) / times
    if inside.extra > 1e-6:
        length = max(min(full, length), needed)
        return place_after(loops, node.first, length * ladder.length), times
    # The stretch is to be plain, so the real steps say how many it holds. But a full range of equal steps leaves a
    # full rest, which other ranges share.
    if needed >= full - 1 and node.stop <= loops[loop_at(loops, node.first) + 1].start:
        length = min(length, np.ceil(needed))
    low, high = node.first, min(node.stop, place_after(loops, node.first, length * ladder.length))
    while low < high:
        middle = min((low + high + 1) // 2, 2 * low - node.first + 1)
        is_enough = is_plain(loops, node.first, middle, lowest - (step.state if hold else 0.0), 0.0)
        low, high = (middle, high) if is_enough else (low, middle - 1)
    return low, times


@jitable
def _end_by_revolve(row: RowArrays, ladder: Ladder, node: Any, steps: float, may_share: bool) -> int:
    """Within one loop, this makes the move itself."""
    loop, count = loop_at(row.loops, node.first), node.stop - node.first
    _, snapshots, at_once, share = binomially(ladder, steps, node.free)
    step, unit = row.loops[loop], int(at_once)
    # Alone, a step is checkpointed as a joint call.
    size = max(step.state, step.checkpoint if unit == 1 else 0.0) + step.gap
    snapshots = min(snapshots, np.floor((node.free - step.least) / size)) if size else snapshots
    is_even = may_share and not node.room and node.stop <= row.loops[loop + 1].start and count >= FEWEST_UNITS * unit
    if is_even and snapshots > 0 and (unit > 1 or step.may_split):
        left = node.free - snapshots * size
        if not count % unit and fits(row, node.first, node.first + unit, left, node.room, False):
            node.move, node.length, node.times, node.kept = BINOMIAL, unit, int(snapshots), size - step.gap
        if count % unit:
            return node.stop - count % unit
    end = place_after(row.loops, node.first, steps * share * ladder.length)
    return min(end, node.stop - (0 if node.room else unit))


@jitable
def _is_done(row: RowArrays, node: Any, end: int, free: float, plainly: bool) -> bool:
    """Say whether the steps from `end` on fit, in any way or `plainly`. The segment before them is still to come."""
    if end == node.stop:
        return 0 < node.room <= free
    free -= row.loops[loop_at(row.loops, end - 1)].gap
    if plainly:
        return is_plain(row.loops, end, node.stop, free, node.room)
    return fits(row, end, node.stop, free, node.room, plainly)


@jitable
def _first_done(row: RowArrays, node: Any, low: int, high: int, free: float, each: float, plainly: bool) -> int:
    """Find the first end after which the rest fits, if each step before it takes so much."""
    while low < high:
        middle = (low + high) // 2
        is_done = _is_done(row, node, middle, free - (middle - node.first) * each, plainly)
        low, high = (low, middle) if is_done else (middle + 1, high)
    return high


@jitable
def _take_steps(row: RowArrays, ladder: Ladder, node: Any, most_kept: float) -> bool:
    """Take the cheapest way that keeps no more, for as many equal steps as fill a cell or the ladder does not mind."""
    loop, first = loop_at(row.loops, node.first), node.first
    step, count = row.loops[loop], float(node.stop - first)
    while True:
        way, kept, reach, extra = cheapest_way(row, loop, node.free, most_kept, node.is_opening)
        if way == NO_WAY:
            return False
        size, free = kept + step.gap, node.free + step.gap
        most = 1 if node.is_opening else min(row.loops[loop + 1].start, node.stop - 1) - first
        most = int(min(most, 1 + (node.free - reach) // size)) if size else most
        times = int(max(1, min(most, ladder.cell // size))) if size else most
        if 2 * times <= most and step.run and node.stop <= row.loops[loop + 1].start:
            limit = cost_of(ladder, 0, count, node.free, node.room, 1, 0.0) * (1 + TOLERANCE)
            while 2 * times <= most:
                rest = cost_of(ladder, 0, count - 2 * times, node.free - 2 * times * size, node.room, 1, 0.0)
                if 2 * times * extra / step.run + rest > limit or cell_of(ladder, node.free - 2 * times * size) < 0:
                    break
                times *= 2
        while times and not _is_done(row, node, first + times, free - times * size, False):
            times //= 2
        if times:
            break
        most_kept = kept - 0.5
    # Fewer are enough if all the others then fit in their cheapest way.
    if times > 1 and _is_done(row, node, first + times, free - times * size, True):
        times = _first_done(row, node, first + 1, first + times, free, size, True) - first
    node.move, node.length, node.times, node.kept = way, 1, times, kept
    return True


@jitable
def _take_stretches(row: RowArrays, node: Any, end: int, times: int) -> None:
    """Take a stretch that ends as near to `end` as can be, and up to so many `times`."""
    first, loop, last = node.first, loop_at(row.loops, node.first), node.stop if node.room else node.stop - 1
    state = row.loops[loop].state
    if state > node.free or last < first + 2:
        return
    end = max(first + 2, min(end, last))
    end = next_with_state(row.loops, end) if end < last and next_with_state(row.loops, end) < last else end
    # The stretch must be longer if the rest does not fit, and can be shorter if the rest is then plain.
    plainly = _is_done(row, node, end, node.free - state, True)
    if plainly or not _is_done(row, node, end, node.free - state, plainly):
        low, high = (first + 2, end) if plainly else (end, last)
        end = _first_done(row, node, low, high, node.free - state, 0.0, plainly)
    length, size = end - first, state + row.loops[loop].gap
    times = max(1, min(times, (min(row.loops[loop + 1].start, node.stop - 1) - first) // length))
    while times and node.move == NO_WAY:
        lowest = node.free - (times - 1) * size
        is_done = _is_done(row, node, first + times * length, lowest - state, False)
        if is_done and fits(row, first, end, lowest, 0.0, row.storage.hold):
            node.move, node.length, node.times, node.kept = STRETCH, length, times, state
        times //= 2
