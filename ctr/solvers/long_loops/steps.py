"""The steps of a long row as arrays, and the kinds of step whose inner calls are solved together."""

from __future__ import annotations

from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr.model.arrays import FREE, JOINT, NO_RESULT, NO_STATE, SPLIT, shape_of
from ctr.model.problem import Problem
from ctr.model.twins import find_twins
from ctr.solvers.routines import LoopArrays, segments_of, states_of

NO_KIND = -1


class Steps:
    """Each array has an entry for each loop of the row. Every step is taken with the segment that follows it."""

    def __init__(self, problem: Problem, loops: LoopArrays) -> None:
        self.problem, tree = problem, problem.tree
        # A loop's last step stands apart if another segment follows it. The row's last segment is the caller's.
        is_parted = (loops.times > 1) & (segments_of(tree, loops.gap) != segments_of(tree, loops.after)).any(axis=0)
        is_parted[-1] = False
        of_loop = np.repeat(np.arange(len(is_parted)), 1 + is_parted)
        is_last = np.append(np.diff(of_loop) > 0, False)
        self.call = calls = loops.call[of_loop]
        self.times = np.where(is_parted[of_loop], np.where(is_last, 1, loops.times[of_loop] - 1), loops.times[of_loop])
        self.start = np.append(0, np.cumsum(self.times))
        """The place of each loop's first step, and the number of all steps."""
        gaps = np.where(is_last, loops.after[of_loop], loops.gap[of_loop])
        self.gap, self.overhead, self.gap_cost = segments_of(tree, gaps).astype(float)
        states = states_of(problem, calls)
        self.state = np.where(states == NO_STATE, inf, states.astype(float))
        self.checkpoint, self.run = (each[calls].astype(float) for each in (tree.sizes.checkpoint, tree.costs.total))
        self.kept, self.reach, self.extra = (each[calls].astype(float) for each in problem.split)
        """These hold if all inside the step is split."""
        self.may_split, self.may_join = tree.shape.fixed[calls] != JOINT, tree.shape.fixed[calls] != SPLIT
        self.has_callees = tree.shape.end[calls] > calls + 1
        self.weight = self.run + self.gap_cost
        """What it costs to run a step once more."""

    def __len__(self) -> int:
        return len(self.call)

    def loop_at(self, places: Any) -> Any:
        return np.searchsorted(self.start, places, side="right") - 1

    def sums_before(self, by_loop: NDArray[Any], places: NDArray[Any]) -> NDArray[Any]:
        """Sum a value of each step up to each of the places."""
        loop = self.loop_at(places)
        within = (places - self.start[loop]) * by_loop.take(loop, mode="clip")
        return np.append(0, np.cumsum(by_loop * self.times))[loop] + within

    def kinds(self, most: int) -> tuple[NDArray[np.int64], list[NDArray[Any]]]:
        """Give each loop's kind, and the distinct calls of each kind. They have one shape, and about one size.

        Steps without callees have no kind. Nor have those of the least weight, if there are too many shapes.
        """
        kind, inner = np.full(len(self), NO_KIND), np.flatnonzero(self.has_callees)
        if not len(inner) or not most:
            return kind, []
        tree, twin = self.problem.tree, self.problem.twin[self.call[inner]]
        key = _numbered(twin)
        if key.max() >= most:
            own = np.ones(len(tree), bool)
            own[twin] = False  # What a step is to its caller does not matter to the calls inside it.
            has_state = states_of(self.problem, np.arange(len(tree))) != NO_STATE
            columns = [own * each for each in (tree.shape.fixed, tree.repeat_counts, has_state)]
            shape = _numbered(find_twins(tree.shape, columns, [])[twin])
            size = np.log1p(self.kept[inner])
            for width in 2.0 ** np.arange(-7, 8):
                key = _numbered(shape + (shape.max() + 1) * (size // width).astype(np.int64))
                if key.max() < most:
                    break
        rank = np.argsort(np.argsort(-np.bincount(key, (self.weight * self.times)[inner]), kind="stable"))[key]
        kind[inner] = np.where(rank < most, rank, NO_KIND)
        return kind, [np.unique(twin[rank == each]) for each in range(kind.max() + 1)]


def _numbered(keys: NDArray[Any]) -> NDArray[np.int64]:
    return np.unique(keys, return_inverse=True)[1]


def envelope(problem: Problem, calls: NDArray[Any], pick: np.ufunc) -> Problem:
    """Make a tree of the shape that these calls have, with the least or the most of each of their numbers."""
    tree, shape, first = problem.tree, problem.tree.shape, int(calls[0])
    own = slice(first, int(shape.end[first]))
    segments = int(shape.first_segment[own.stop] - shape.first_segment[first])

    def by_call(column: Any) -> Any:
        return None if column is None else pick.reduce(column[np.add.outer(calls, np.arange(own.stop - first))])

    def by_segment(column: Any) -> Any:
        places = np.add.outer(shape.first_segment[calls], np.arange(segments))
        return None if column is None else pick.reduce(column[places])

    parent, fixed = np.append(-1, shape.parent[own][1:] - first), np.append(np.int8(FREE), shape.fixed[own][1:])
    made, by_segments = shape_of(parent, shape.depth[own] - shape.depth[first], fixed), by_segment(tree.segment_costs)
    costs = by_call(tree.costs.own) if by_segments is None else np.add.reduceat(by_segments, made.first_segment[:-1])
    sizes = *map(by_segment, tree.sizes[:2]), by_call(tree.sizes.checkpoint), np.full(len(parent), NO_RESULT)
    others = {labels: getattr(tree, labels)[own] for labels in ("ids", "given_names", "given_sites")}
    others |= {"states": by_call(tree.states), "repeats": np.append(1, tree.repeat_counts[own][1:])}
    return replace(problem, tree=tree.reshaped(made, sizes, costs, segment_costs=by_segments, **others))
