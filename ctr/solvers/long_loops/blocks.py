"""A long row as a few blocks of steps, with options that are nowhere dearer than those of the real steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr.model.scheme import checkpoint
from ctr.model.storage import DISK, MEMORY, NOWHERE, Storage
from ctr.solvers.long_loops.grid import CORNER, EXACT, OPTION, RANGE, Block
from ctr.solvers.long_loops.step_costs import StepCosts
from ctr.solvers.long_loops.steps import NO_KIND, Steps
from ctr.solvers.long_loops.tables import ITEM, LAST, SERVED

CHUNKS = 256
"""Blocks begin at about so many places."""
WORTH_A_BLOCK = 0.003
"""A border must raise the sizes that the relaxation sees by this share, on average over the row."""
SIZES = 12
"""Steps without callees are lumped into so many sizes in a block."""
WORTH_A_PRICE = 0.05
"""Steps that differ by less have the same price."""


def borders(steps: Steps, most: int) -> list[int]:
    """Split the row in two again and again, where that raises the least sizes of the steps the most."""
    weight = steps.weight * steps.times
    near = 2 ** np.arange(8)
    even = np.searchsorted(np.cumsum(weight), np.linspace(0, weight.sum(), CHUNKS))
    starts = np.concatenate([[0], near, len(steps) - near, even, even + 1, range(len(steps) * (len(steps) <= CHUNKS))])
    starts = np.unique(np.clip(starts, 0, len(steps) - 1)).astype(int)
    size = steps.kept + steps.gap + 1
    for_cost = size / (steps.weight + 1e-9), 1 / (steps.gap_cost + steps.run.mean() + 1)
    numbers = steps.state + steps.gap + 1, steps.reach + 1, *for_cost
    least = np.log(np.minimum([np.minimum.reduceat(each, starts) for each in numbers], 1e30)).T
    # The weights are never zero, so that a call that costs nothing can still be set apart.
    share = np.add.reduceat(weight, starts) / (weight.sum() or 1) + 1e-9

    def best_cut(start: int, stop: int) -> tuple[float, int]:
        if stop - start < 2:
            return 0.0, start
        own, shares = least[start:stop], np.cumsum(share[start:stop])
        left, right = (np.minimum.accumulate(own[::way])[::way].sum(axis=1) for way in (1, -1))
        gains = shares[:-1] * (left[:-1] - left[-1]) + (shares[-1] - shares[:-1]) * (right[1:] - left[-1])
        return float(gains.max()), start + 1 + int(gains.argmax())

    if len(starts) <= most:
        return [*starts.tolist(), len(steps)]
    cuts = [0, len(starts)]
    while len(cuts) <= most and (found := max(best_cut(*each) for each in pairwise(cuts)))[0] > WORTH_A_BLOCK:
        cuts = sorted([*cuts, found[1]])
    return np.append(starts, len(steps))[cuts].tolist()


def blocks_of(
    steps: Steps, kind: NDArray[Any], costs: Sequence[StepCosts], most: int, high: int
) -> tuple[list[Block], NDArray[np.float64]]:
    """Also give what one run costs of each group of steps that share a price."""
    ends, storage = borders(steps, most), steps.problem.tree.storage
    # Leaving steps out of a scheme keeps it within its bound, and makes it no dearer.
    is_known = ~steps.has_callees | (kind != NO_KIND)
    ratio = np.log((steps.kept + steps.gap + 1) / (steps.weight + 1e-9))
    blocks, weights = [], list[float]()
    for start, stop in pairwise(ends):
        own = slice(start, stop)
        known = start + np.flatnonzero(is_known[own])
        group = _groups(ratio[known], steps.reach[known].clip(0, high) / (high or 1), 2 * most // (len(ends) - 1))
        gap, state, spilled = steps.gap[own].min(), steps.state[own].min(), 0
        if storage.has_disk:
            gap, spilled = 0, gap
        lot = np.where(kind[known] == NO_KIND, _classes(np.log1p(steps.kept[known]), SIZES, 0.002), SIZES + kind[known])
        lot = lot + (SIZES + len(costs)) * (steps.may_split[known] + 2 * (steps.may_join[known] + 2 * group))
        order = np.argsort(lot, kind="stable")
        # A step that is left out may still be the last of a stretch.
        options = [np.zeros(int(len(known) < stop - start), OPTION)]
        options[0]["role"] = LAST
        for members in np.split(order, np.flatnonzero(np.diff(lot[order])) + 1) if len(known) else ():
            its_costs = None if kind[known[members[0]]] == NO_KIND else costs[kind[known[members[0]]]]
            for made in _options(steps, known[members], its_costs):
                made["group"] = len(weights) + group[members[0]]
                options.append(made)
        weights += np.bincount(group, (steps.weight * steps.times)[known]).tolist()
        blocks.append(
            Block(
                steps=float(steps.start[stop] - steps.start[start]),
                run=float(steps.weight[own] @ steps.times[own]),
                state=state,
                gap=gap,
                overhead=steps.overhead[own].min() + spilled,
                gap_cost=steps.gap_cost[own].max(),
                options=np.concatenate(options),
                **transfers(storage, state),
                has_others=len(known) < stop - start,
            )
        )
    return blocks, np.array(weights)


def transfers(storage: Storage, state: float, unit: float = 1) -> dict[str, Any]:
    """Give a block's `storing` and `restoring`, in this unit of cost."""
    prices = {"storing": checkpoint.storing, "restoring": checkpoint.restoring}
    size = state if state < inf else 0.0
    return {
        name: tuple(price(storage, size, place) / unit for place in (MEMORY, DISK)) for name, price in prices.items()
    }


def _groups(ratio: NDArray[Any], reach: NDArray[Any], most: int) -> NDArray[np.int64]:
    """Steps get prices of their own by the logarithm of their tape for their cost, and by the share that they reach."""
    width = WORTH_A_PRICE
    while len(ratio) and (1 + np.ptp(ratio) // width) * (1 + np.ptp(reach) // width) > most:
        width *= 1.2
    return _classes(_classes(ratio, most, width) * most + _classes(reach, most, width), most * most, 1)


def _classes(values: NDArray[Any], most: int, width: float) -> NDArray[np.int64]:
    """Number the occupied ones among up to `most` equal ranges, each at least this wide."""
    if not len(values):
        return np.zeros(0, np.int64)
    ranges = ((values - values.min()) / max(width, np.ptp(values) * 1.0001 / most)).astype(np.int64)
    return (np.cumsum(np.bincount(ranges) > 0) - 1)[ranges]


def _options(steps: Steps, members: NDArray[Any], costs: StepCosts | None) -> Iterator[NDArray[Any]]:
    """Each has the least sizes of these steps."""
    storage, weight = steps.problem.tree.storage, steps.weight[members]

    def options(role: int, kept: Any, reach: Any, extra: Any, kind: int = EXACT, edge: Any = 0) -> NDArray[Any]:
        made = np.zeros(np.broadcast(kept, reach, extra).size, OPTION)
        made["role"], made["kept"], made["reach"], made["extra"] = role, kept, reach, extra
        made["kind"], made["edge"], made["heavy"], made["light"] = kind, edge, weight.max(), weight.min()
        return made

    def joint(role: int, size: float, place: int, found: int = NOWHERE) -> NDArray[Any]:
        """Its run is one more of the step, without the segment after it."""
        kept, extra = checkpoint.kept(size, place), own - steps.gap_cost[members].max()
        cost = checkpoint.cost(storage, extra, min(size, arguments), place, found)
        made = options(role, kept, np.maximum(kept, checkpoint.beneath(storage, size) + peaks), cost)
        made["reruns"] = 1
        return made

    peaks, own = (costs.peaks, costs.own_below) if costs else (steps.reach[members].min(), 0.0)
    arguments, state = steps.checkpoint[members].min(), steps.state[members].min()
    for place in storage.places if steps.may_join[members[0]] else ():
        yield joint(ITEM, arguments, place)
        if state < inf and checkpoint.found_after(storage, place) == place:
            yield joint(SERVED + place, state if storage.hold else arguments, place, place)
        if not steps.may_split[members[0]]:
            yield joint(LAST, min(arguments, state if storage.hold else inf), place)
    if not steps.may_split[members[0]]:
        return
    yield options(LAST, 0, peaks, own)
    if not costs:
        yield options(ITEM, steps.kept[members].min(), peaks, 0.0)
        if storage.has_disk:
            yield options(ITEM, 0, peaks, checkpoint.spilling(storage, steps.kept[members].min()))
    elif len(costs.costs):
        # An entry also stands for the ways that need less, down to the band and the column before it.
        kept = np.append(costs.kept[0], costs.kept[:-1] + 1)[costs.columns]
        reach = kept + np.append(0, costs.free[:-1] + 1)[costs.bands]
        yield options(ITEM, kept, np.maximum(reach, peaks[:1].sum()), costs.costs, RANGE, costs.kept[costs.columns])
        corners, extra = np.array(costs.hull).T
        yield options(ITEM, corners, peaks[:1].sum(), extra, CORNER, np.append(-1, corners[:-1]))
