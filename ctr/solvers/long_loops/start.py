"""A scheme that needs no search and no compiler: Revolve on each loop in turn, and on each level of nested loops.

The levels share the spare memory equally. In a large tree, a row of unequal steps counts as a loop of its largest.
"""

from __future__ import annotations

from math import inf

import numpy as np

from ctr._base.nested import Nested, finish
from ctr.model.arrays import FREE
from ctr.model.problem import Problem
from ctr.model.scheme import checkpoint
from ctr.model.scheme.binomial import cuts, extra_runs
from ctr.model.scheme.flat import as_choice
from ctr.model.scheme.parts import SPLIT_CALL, Call, Checkpoint, Part, Written, binomial, checkpointed, series, times
from ctr.model.scheme.ranges import outer_first
from ctr.solvers.routines import (
    MANY_CUTS,
    MOST_WRITTEN,
    QUICK_START,
    LoopArrays,
    Routine,
    routines_of,
    segments_of,
    states_of,
)
from ctr.solvers.search import Search


def offer_start(search: Search) -> None:
    problem = search.problem
    routines = routines_of(problem, inf, inf if len(problem.tree) <= QUICK_START else MANY_CUTS)
    split, lean, storage = problem.split, problem.leanest, problem.tree.storage
    levels: dict[Routine, int] = {}
    for routine in routines:
        below = (levels[step] + (count > 2) for step, count, _ in routine.loops)
        levels[routine] = max(below, default=int(routine.long_row is not None))
    known: dict[tuple[Routine, int], Part] = {}

    def within(routine: Routine, free: int) -> Nested[Part]:
        """Give the routine as a split call. Where the memory is too little for this method, it is the leanest."""
        if split.reach[routine.call] <= free:
            return SPLIT_CALL
        if (routine, free) not in known:
            parts = yield row_within(routine, free - sum(segment.tape for segment in routine.segments))
            known[routine, free] = Call(inside=series(parts)) if parts else lean.palette[lean.way[routine.call]]
        return known[routine, free]

    def row_within(routine: Routine, free: int) -> Nested[list[Part]]:
        parts: list[Part] = []
        for number, (step, count, gap) in enumerate(routine.loops, 1):
            if step.long_row:
                if not (found := _revolve_on_a_row(problem, step.long_row, free)):
                    return []
                parts.append(found[0] if number == len(routine.loops) else Checkpoint(found[0]))
                free -= found[1]
                continue
            least, kept, reach = (int(each[step.call]) for each in (lean.of_call, split.kept, split.reach))
            is_last, size = number == len(routine.loops), max(step.state or 0, step.checkpoint) + gap.tape
            if (spare := free - least) < 0:
                return []
            if count > 1 and step.state is not None and not step.fixed and spare >= size:
                inner = reach - least if 2 * (reach - least) < spare else spare - spare // (max(1, levels[step]) + 1)
                snapshots = max(1, (spare - inner) // size) if size else count
                part = binomial((yield within(step, free - snapshots * size)), count, snapshots)
                parts.append(part if is_last else Checkpoint(part))
                free -= step.state
            elif step.fixed == "split" or (
                not step.fixed and (count * kept <= step.checkpoint or (is_last and count == 1))
            ):
                parts.append(times((yield within(step, free - (count - 1) * (kept + gap.tape))), count))
                free -= count * (kept + gap.tape)
            else:
                free -= (count - 1) * (step.checkpoint + gap.tape)
                inside = yield within(step, free - checkpoint.beneath(storage, step.checkpoint))
                parts.append(times(checkpointed(inside), count))
                free -= step.checkpoint
        return parts

    if levels[routines[-1]]:
        search.running = "dp"
        search.offer(as_choice(problem.tree, finish(within(routines[-1], search.bound))))


def _revolve_on_a_row(problem: Problem, row: LoopArrays, free: int) -> tuple[Part, int] | None:
    """Give Revolve on as many steps at a time as is best, and the size of a snapshot."""
    tree, split, lean, steps = problem.tree, problem.split, problem.leanest, sum(row.times.tolist())
    states = states_of(problem, row.call)
    if steps > MOST_WRITTEN or states.min() < 0 or (tree.shape.fixed[row.call] != FREE).any():
        return None
    gap = int(max(segments_of(tree, each)[:2].max() for each in (row.gap, row.after)))
    size = int(max(states.max(), tree.sizes.checkpoint[row.call].max())) + gap or 1
    kept, spare = int(split.kept[row.call].max()) + gap or 1, free - gap - int(split.reach[row.call].max())
    palette, way, sizes = tuple[Part, ...]([SPLIT_CALL]), np.zeros(steps, np.int64), [1]
    if spare < 2 * size:
        palette, way = tuple(lean.palette), np.repeat(lean.way[row.call], row.times)
        spare = free - gap - int(lean.of_call[row.call].max())
    else:
        sizes = np.geomspace(1, min(steps, 1 + (spare - size) // kept), 64).astype(int).tolist()
    if spare < size:
        return None

    def units(length: int) -> tuple[int, int]:
        return -(-steps // length), min(steps, (spare - (length - 1) * kept) // size)

    length = min(sizes, key=lambda length: length * extra_runs(*units(length)))
    pieces, snapshots = units(length)
    # The first unit is the short one, since the last is never run again.
    first, count = cuts(pieces, snapshots).T
    start, stop = ((each * length - -steps % length).clip(0) for each in (first, first + count))
    if length > 1:
        # No checkpoint is needed for the last steps, as many as fit by their real sizes.
        room = spare - size * min(pieces - 1, snapshots)
        tapes = np.cumsum(np.repeat(split.kept[row.call].astype(float) + gap, row.times)[::-1])
        stop = stop.clip(max=steps - int(np.searchsorted(tapes, room * (1 - 1e-9))))
    # Stretches that begin together can be cut short to the same one.
    first, last = outer_first(np.column_stack([start, stop - 1])[start < stop]).T
    is_new = (np.diff(first, prepend=-1) != 0) | (np.diff(last, prepend=-1) != 0)
    return Written(palette, way, np.column_stack([first, last - first + 1])[is_new]), size
