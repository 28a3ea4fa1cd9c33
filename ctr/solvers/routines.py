"""A tree as its distinct subtrees, with consecutive equal calls as loops. The solvers for stretches read this."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctr._base.bulk import paused_gc
from ctr._base.clock import OutOfTimeError
from ctr.model.arrays import MODES, NO_STATE, SPLIT
from ctr.model.problem import Problem
from ctr.model.tree import CallTree

LONG_LOOP, MANY_CUTS = 48, 400_000
"""A row is long if it has a loop of more steps, or more ways to be cut than the exact program tries in a second."""
FEW_ROUTINES = 1000
MOST_WRITTEN = 2**22
"""The steps of the longest range whose scheme is written out one by one."""
QUICK_START = 20_000
"""Up to this many calls, the schemes that need no search look at every call, before a kernel would be loaded."""


class Segment(NamedTuple):
    tape: int = 0
    overhead: int = 0
    cost: int = 0


class Loop(NamedTuple):
    """Consecutive equal calls; often just one."""

    step: Routine
    times: int
    gap: Segment
    """The segment between any two of them."""

    @property
    def run(self) -> int:
        return self.times * self.step.run + (self.times - 1) * self.gap.cost


class LoopArrays(NamedTuple):
    """Loops in the order of their callers. `gap` and `after` number segments, and -1 stands for none."""

    call: NDArray[Any]
    times: NDArray[Any]
    gap: NDArray[Any]
    after: NDArray[Any]

    def between(self, start: int, stop: int) -> LoopArrays:
        return LoopArrays(*(column[start:stop] for column in self))


@dataclass(slots=True, eq=False, repr=False)
class Routine:
    """A call with all below it. It stands for every call that has the same numbers."""

    call: int
    checkpoint: int = 0
    state: int | None = None
    """It is None where no stretch can begin."""
    fixed: str | None = "split"
    run: int = 0
    """The cost of one run, callees included."""
    loops: tuple[Loop, ...] = ()
    segments: tuple[Segment, ...] = (Segment(),)
    """They stand before, between and after the loops."""
    long_row: LoopArrays | None = None
    """If this is given, the routine is no call, but stands for all these steps of its caller."""


@paused_gc()
def routines_of(problem: Problem, longest_loop: float = inf, most_cuts: float = inf) -> list[Routine]:
    """List callees before their callers, so the root is last.

    A row is all the calls that stretches can join. One that has a longer loop or more ways to cut it stays in arrays,
    as a `long_row`, and nothing below it is listed.
    """
    tree, twin = problem.tree, problem.twin
    loops, by_segment = _loops(problem), (tree.sizes.tape, tree.sizes.overhead, tree.cost_by_segment)
    first_loop = np.searchsorted(tree.shape.parent[loops.call], np.arange(len(tree) + 1))
    long_rows = _long_rows(problem, loops, longest_loop, most_cuts)

    def segment(number: int) -> Segment:
        return Segment(*(int(column[number]) for column in by_segment)) if number >= 0 else Segment()

    found = {0: Routine(0)}
    pending, rows = [found[0]], []
    while pending:
        # A few routines take no time, and the first scheme needs them however late it is.
        if len(found) > FEW_ROUTINES and problem.is_late():
            raise OutOfTimeError
        routine = pending.pop()
        call, its_loops = routine.call, []
        its_segments = [segment(tree.shape.first_segment[call])]
        index, stop = first_loop[call : call + 2].tolist()
        while index < stop:
            if end := long_rows.get(index):
                rows.append(Routine(call, long_row=loops.between(index, end)))
                its_loops.append(Loop(rows[-1], 1, Segment()))
            else:
                if (callee := int(twin[loops.call[index]])) not in found:
                    pending.append(found.setdefault(callee, Routine(callee)))
                its_loops.append(Loop(found[callee], int(loops.times[index]), segment(loops.gap[index])))
            index = end or index + 1
            its_segments.append(segment(loops.after[index - 1]))
        routine.checkpoint, routine.run = int(tree.sizes.checkpoint[call]), int(tree.costs.total[call])
        routine.fixed, routine.loops, routine.segments = MODES[tree.shape.fixed[call]], (*its_loops,), (*its_segments,)
        routine.state = None if (state := int(states_of(problem, [call])[0])) == NO_STATE else state
    # A routine is named after its last call, which comes after that of any routine that calls it.
    return rows + sorted(found.values(), key=lambda routine: -routine.call)


def has_long_row(problem: Problem, longest_loop: float = LONG_LOOP, most_cuts: float = MANY_CUTS) -> bool:
    return bool(_long_rows(problem, _loops(problem), longest_loop, most_cuts))


def states_of(problem: Problem, calls: Any) -> Any:
    """Give NO_STATE for the calls at which no stretch can begin."""
    tree = problem.tree
    if tree.states is None or not problem.stretches:
        return np.full(np.shape(calls), NO_STATE)
    return np.where(tree.shape.fixed[calls] == SPLIT, NO_STATE, tree.states[calls])


def segments_of(tree: CallTree, numbers: NDArray[Any]) -> NDArray[Any]:
    """Give a row for each of `Segment`'s numbers. None of these segments is a call's first."""
    columns = tree.sizes.tape, tree.sizes.overhead, tree.segment_costs
    return np.array([0 * numbers if column is None else column[numbers] * (numbers >= 0) for column in columns])


def _loops(problem: Problem) -> LoopArrays:
    """Equal neighbours make one loop while equal segments part them."""
    tree, calls = problem.tree, np.argsort(problem.tree.shape.parent, kind="stable")[1:].astype(np.int32)
    after, times, twin = tree.shape.segment_after[calls], tree.repeat_counts[calls], problem.twin[calls]
    goes_on = np.zeros(len(calls) + 1, bool)
    goes_on[1:-1] = (np.diff(after) == 1) & (twin[1:] == twin[:-1]) & (times[1:] == 1) & (times[:-1] == 1)
    third = 2 + np.flatnonzero(goes_on[2:-1] & goes_on[1:-2])
    goes_on[third] = (segments_of(tree, after[third - 1]) == segments_of(tree, after[third - 2])).all(axis=0)
    first, last = np.flatnonzero(~goes_on[:-1]), np.flatnonzero(~goes_on[1:])
    return LoopArrays(calls[first], times[first] + last - first, np.where(first < last, after[first], -1), after[last])


def _long_rows(problem: Problem, loops: LoopArrays, longest_loop: float, most_cuts: float) -> dict[int, int]:
    """Map the first loop of each long row to the loop after it."""
    if not len(loops.call):
        return {}
    shape, has_state = problem.tree.shape, states_of(problem, loops.call) != NO_STATE
    index, is_barrier = np.arange(len(loops.call)), shape.fixed[loops.call] == SPLIT
    is_parted = (np.diff(shape.parent[loops.call], prepend=-1) != 0) | is_barrier
    last_state = np.maximum.accumulate(np.where(has_state, index, -1))
    # A loop belongs to the row before it if a stretch can begin between the last barrier and it.
    first = np.flatnonzero(np.append(-1, last_state[:-1]) < np.maximum.accumulate(index * is_parted))
    times = loops.times.astype(float)
    steps, starts = np.add.reduceat(times, first), np.add.reduceat(times * has_state, first)
    longest = np.maximum.reduceat(times, first)
    is_long = (longest > longest_loop) | (starts * steps * (3 + steps - longest) / 6 > most_cuts)
    return dict(zip(first[is_long].tolist(), np.append(first[1:], len(index))[is_long].tolist(), strict=True))
