"""What any range of a long row's steps needs, in exact sizes and in logarithmic time. Kernels call all of this.

A range is given by the place of its first step and the place after its last. `room` is the memory that must still be
free after it, and 0 if nothing follows. A range is *opening* if the snapshot at its start is held: that counts towards
its memory, and its first checkpoint then stores nothing more.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctr._base.jit import inlined, jitable
from ctr.model.scheme import checkpoint
from ctr.model.storage import Storage
from ctr.solvers.long_loops.steps import Steps

LOOP = np.dtype(
    [("start", "i8")]
    + [(name, "f8") for name in ("state", "gap", "checkpoint", "run", "copying", "kept", "reach", "overhead", "least")]
    + [("length", "f8"), ("length_before", "f8")]
    + [(name, "f8", 2) for name in ("size", "chain_reach", "size_before")]
    + [("leaf", "f8", 3), ("inner", "f8", 3)]
    + [(name, "i4") for name in ("first_way", "stop_way", "next_state")]
    + [("may_split", "?"), ("may_join", "?")],
    align=True,
)
"""`overhead` is that of the segment before a step. A step's `length` grows with its tape, since in an uneven row that
says better than their number how many steps fit. The pairs go by chain: what a step leaves with the segment after it,
what it reaches, and what the loops before it leave. `leaf` and `inner` are the nodes of three segment trees."""
CHEAPEST, LEANEST, ALONE = range(3)
"""In the two chains every step is recorded in that way, and no stretch is taken. Their trees hold the highest memory in
each loop, counted from the start of the row. The third holds what one step needs with the segment before it."""
WAY = np.dtype([(name, "f8") for name in ("kept", "reach", "extra")])
ALL_SPLIT, NO_WAY = 0, -1
"""Any other way of a step is twice one more than its row in `ways`. Adding 1 makes the step joint."""


class RowArrays(NamedTuple):
    """It has few arrays, since the time to compile a kernel grows with the number that it hands on."""

    loops: Any
    """A last one only ends the row."""
    ways: Any
    storage: Storage


def ranges_of(steps: Steps, kind: NDArray[Any], ways: Sequence[NDArray[Any]], high: int) -> RowArrays:
    storage, with_end = steps.problem.tree.storage, np.zeros(len(steps) + 1, LOOP)
    loops, with_end["start"] = with_end[:-1], steps.start
    for name in "state", "gap", "checkpoint", "run", "kept", "reach", "may_split", "may_join":
        loops[name] = getattr(steps, name)
    loops["copying"] = checkpoint.cost(storage, 0, steps.checkpoint)
    first_way = np.cumsum([0, *map(len, ways)])
    loops["first_way"], loops["stop_way"] = np.append(first_way[:-1], 0)[kind], np.append(first_way[1:], 0)[kind]
    with_state = np.where(steps.state < inf, np.arange(len(steps)), len(steps))
    loops["next_state"] = np.minimum.accumulate(with_state[::-1])[::-1]
    is_repeated = steps.times > 1
    loops["overhead"] = np.maximum(np.append(0, steps.overhead[:-1]), steps.overhead * is_repeated)
    # The leanest way serves for two steps where stretches can take the others, and else for all.
    _choose_chains(loops, storage, kind, ways, 1 if (steps.state < inf).any() else int(steps.start[-1]))

    # A whole loop that cannot fit counts as just too large, which keeps the sums exact.
    for which in CHEAPEST, LEANEST:
        size, reach = loops["size"][:, which], loops["chain_reach"][:, which]
        size += steps.gap
        with_end["size_before"][1:, which] = np.cumsum(np.minimum(size * steps.times, high + 1))
        _plant(loops, which, loops["size_before"][:, which] + np.minimum(size * (steps.times - 1) + reach, high + 1))
    _plant(loops, ALONE, loops["least"] + np.maximum(np.append(0, steps.gap[:-1]), steps.gap * is_repeated))
    length = np.minimum(loops["size"][:, CHEAPEST], high)
    length = loops["length"] = length + (np.average(length, weights=steps.times) or 1) / 100
    with_end["length_before"][1:] = np.cumsum(length * steps.times)
    all_ways = np.vstack([np.zeros((0, 3)), *ways]).view(WAY).ravel()
    return RowArrays(with_end, all_ways, storage.without_disk().in_outline())


def _choose_chains(loops: Any, storage: Storage, kind: NDArray[Any], ways: Sequence[NDArray[Any]], count: int) -> None:
    """Find what each step needs at the least, and what it keeps and reaches in each chain."""
    stored, overhead, may_split = loops["checkpoint"], loops["overhead"], loops["may_split"]
    kept, reach = loops["size"], loops["chain_reach"]

    def joint(inside: Any) -> Any:
        return np.maximum(stored, checkpoint.beneath(storage, stored) + inside)

    def try_as_leanest(is_allowed: Any, its_kept: Any, its_reach: Any) -> None:
        so_far = np.maximum(reach[:, LEANEST], count * kept[:, LEANEST] + least)
        is_leaner = is_allowed & (np.maximum(its_reach, count * its_kept + least) < so_far)
        kept[is_leaner, LEANEST], reach[is_leaner, LEANEST] = its_kept[is_leaner], its_reach[is_leaner]

    split = np.maximum(loops["reach"], overhead)
    least = np.array([*(each[:, 1].min(initial=inf) for each in ways), inf])[kind].clip(overhead, split)
    loops["least"] = np.where(may_split, least, joint(least))
    kept.T[:], reach.T[:] = np.where(may_split, loops["kept"], stored), np.where(may_split, split, joint(split))
    of_kind = np.full((len(ways) + 1, 3), inf)
    for number, each in enumerate(ways):
        if len(each):
            of_kind[number] = each[np.maximum(each[:, 1], count * each[:, 0] + each[:, 1].min()).argmin()]
    try_as_leanest(may_split, of_kind[kind, 0], np.maximum(of_kind[kind, 1], overhead))
    try_as_leanest(loops["may_join"], stored, joint(least))


def _plant(loops: NDArray[Any], which: int, leaves: NDArray[Any]) -> None:
    tree, stop = np.concatenate([np.zeros(len(leaves)), leaves]), len(leaves)
    while stop > 1:
        start = (stop + 1) // 2
        tree[start:stop] = np.maximum(tree[2 * start : 2 * stop : 2], tree[2 * start + 1 : 2 * stop : 2])
        stop = start
    loops["inner"][:, which], loops["leaf"][:, which] = np.split(tree, 2)


@jitable
def _most(loops: Any, which: int, start: int, stop: int) -> float:
    count = len(loops) - 1
    start, stop, most = start + count, stop + count, -inf
    while start < stop:
        for node in start, stop - 1:
            most = max(most, loops[node].inner[which] if node < count else loops[node - count].leaf[which])
        start, stop = (start + 1) // 2, stop // 2
    return most


@jitable
def loop_at(loops: Any, place: int) -> int:
    """Each loop has at least one step, which leaves little to search in a row of single ones."""
    count = len(loops) - 1
    low, high = max(0, place - loops[count].start + count), min(place, count - 1)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if loops[middle].start <= place else (low, middle - 1)
    return low


@jitable
def length_of(loops: Any, first: int, stop: int) -> float:
    a, z = loops[loop_at(loops, first)], loops[loop_at(loops, stop - 1)]
    if a.start == z.start:
        return (stop - first) * a.length
    return z.length_before - a.length_before + (stop - z.start) * z.length - (first - a.start) * a.length


@jitable
def place_after(loops: Any, first: int, length: float) -> int:
    """Give the end of the range of about this length."""
    low, high = loop_at(loops, first), len(loops) - 2
    own, length = low, length + (first - loops[low].start) * loops[low].length
    while low < high:
        middle = min((low + high + 1) // 2, 2 * low - own + 1)
        is_within = loops[middle].length_before - loops[own].length_before <= length
        low, high = (middle, high) if is_within else (low, middle - 1)
    length -= loops[low].length_before - loops[own].length_before
    return loops[low].start + int(min(length / loops[low].length + 0.5, loops[-1].start))


@inlined
def next_with_state(loops: Any, place: int) -> int:
    return max(place, loops[loops[loop_at(loops, place)].next_state].start)


@jitable
def chain(loops: Any, which: int, first: int, stop: int) -> tuple[float, float]:
    """Give the memory that the chain reaches, and what it leaves with the segment after it."""
    if first == stop:
        return 0.0, 0.0
    start, last = loop_at(loops, first), loop_at(loops, stop - 1)
    a, second, z = loops[start], loops[start + 1], loops[last]
    kept = (min(stop, second.start) - first) * a.size[which]
    most = kept - a.size[which] + a.chain_reach[which]
    if start < last:
        kept -= second.size_before[which]
        most = max(most, kept + _most(loops, which, start + 1, last))
        kept += z.size_before[which] + (stop - z.start) * z.size[which]
        most = max(most, kept - z.size[which] + z.chain_reach[which])
    return most, kept


@jitable
def need(loops: Any, hold: bool, first: int, stop: int, is_opening: bool) -> float:
    """Give a memory in which the range surely fits: as the leanest chain, or with its steps run from one snapshot."""
    most, kept = chain(loops, LEANEST, first, stop - 1)
    least = max(most, kept + loops[loop_at(loops, stop - 1)].least)
    least += loops[loop_at(loops, first)].state if is_opening else 0.0
    snapshot = next_with_state(loops, first)
    if stop - snapshot <= (1 if is_opening else 2):
        return least
    step, second = loops[loop_at(loops, snapshot)], loops[loop_at(loops, snapshot + 1)]
    # A held snapshot serves the first step. Else the innermost stretch has two steps, and no snapshot beneath it.
    innermost = step.state + step.least if hold else max(step.chain_reach[LEANEST], step.size[LEANEST] + second.least)
    later = snapshot + (1 if hold else 2)
    loop = loop_at(loops, later)
    is_within = later > loops[loop].start
    alone = _most(loops, ALONE, loop + is_within, loop_at(loops, stop - 1) + 1)
    alone = max(alone, loops[loop].least + loops[loop].gap if is_within else 0.0)
    most, kept = chain(loops, LEANEST, first, snapshot)
    return min(least, max(most, kept + innermost, kept + step.state + alone))


@jitable
def need_keeping(loops: Any, hold: bool, first: int, stop: int, most_kept: float, is_opening: bool) -> float:
    """The same if the range may leave only so much: as one of the chains, or as one stretch."""
    state, least = loops[loop_at(loops, first)].state, inf
    held, gap = state if is_opening else 0.0, loops[loop_at(loops, stop - 1)].gap
    for which in range(2):
        most, kept = chain(loops, which, first, stop)
        least = min(least, held + most) if held + kept - gap <= most_kept else least
    return min(least, need(loops, hold, first, stop, hold)) if stop - first > 1 and state <= most_kept else least


@jitable
def is_plain(loops: Any, first: int, stop: int, free: float, room: float) -> bool:
    """Say whether the range fits with every step recorded in its cheapest way."""
    most, kept = chain(loops, CHEAPEST, first, stop)
    return max(most, kept - loops[loop_at(loops, stop - 1)].gap + room) <= free


@jitable
def fits(row: RowArrays, first: int, stop: int, free: float, room: float, is_opening: bool) -> bool:
    if stop - first == 1:
        return cheapest_way(row, loop_at(row.loops, first), free, free - room, is_opening)[0] != NO_WAY
    if room:
        return need_keeping(row.loops, row.storage.hold, first, stop, free - room, is_opening) <= free
    if need(row.loops, row.storage.hold, first, stop, is_opening) <= free:
        return True
    return not is_opening and is_plain(row.loops, first, stop, free, room)


@jitable
def cheapest_way(
    row: RowArrays, loop: int, free: float, most_kept: float, is_opening: bool
) -> tuple[int, float, float, float]:
    """Give the way, and what it keeps, reaches and costs. The sizes count a snapshot that is held."""
    step, best = row.loops[loop], (NO_WAY, inf, inf, inf)
    held = step.state if is_opening else 0.0
    size = held if is_opening else step.checkpoint
    for way in range(step.first_way - 1, step.stop_way):
        code, kept, reach, extra = ALL_SPLIT, step.kept, step.reach, 0.0
        if way >= step.first_way:
            code, kept, reach, extra = 2 * way + 2, row.ways[way].kept, row.ways[way].reach, row.ways[way].extra
        reach = max(reach, step.overhead)
        if step.may_split and extra < best[3] and held + kept <= most_kept and held + reach <= free:
            best = code, held + kept, held + reach, extra
        reach, extra = checkpoint.reach(row.storage, size, reach), extra + step.run + step.copying
        if step.may_join and extra < best[3] and size <= most_kept and reach <= free:
            best = code + 1, size, reach, extra
        if not best[3]:
            break
    return best
