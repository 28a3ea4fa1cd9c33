"""Rounds of rising detail. Each offers a scheme, and then proves a bound."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any, NamedTuple

import numpy as np

from ctr._base.clock import Clock
from ctr.model.problem import Problem
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.flat import as_choice
from ctr.solvers.long_loops.blocks import blocks_of
from ctr.solvers.long_loops.cutter import FEW_LOOPS, Cutter, NoSchemeError
from ctr.solvers.long_loops.phases import Detail
from ctr.solvers.long_loops.relaxation import ROUGH_CELLS, RelaxedRow
from ctr.solvers.long_loops.skeleton import Skeleton
from ctr.solvers.long_loops.step_costs import StepCosts
from ctr.solvers.long_loops.steps import Steps, envelope
from ctr.solvers.routines import LONG_LOOP, MANY_CUTS, Routine, routines_of
from ctr.solvers.scale import Scaled
from ctr.solvers.search import Search
from ctr.solvers.stretches.graph import Cursor
from ctr.solvers.stretches.reading import read_scheme
from ctr.solvers.stretches.recurrence import Recurrence
from ctr.solvers.stretches.rounds import MOST_OPTIONS, ceiling, prove
from ctr.solvers.stretches.rows import count_options

WORTH_MORE = 0.2, 0.01
"""For another to follow, a round must take one of these shares off the gap and the cost."""
SHORT_ROW, SMALL_TREE = (3, 20), 200
"""In the place of LONG_LOOP and MANY_CUTS, and the most calls for which that holds."""
MOST_REFINEMENTS = 6
"""The graph is evaluated again with new cuts so often. Mostly the first settles where the rows are entered."""
FEWEST_BANDS, MOST_BAND_OPTIONS = 4, 2_000_000
"""The bands of a row's steps have about that many options together, which take some seconds to write down."""


class Resolution(NamedTuple):
    pieces: int
    """That is for a curve."""
    cells: int
    bands: int
    """A step's costs have so many bands, and as many columns."""
    kinds: int
    places: int
    rungs: int
    blocks: int
    tries: int

    @property
    def inner(self) -> Resolution:
        """A row inside a step is asked about for each band, and for all memory."""
        cells, places, blocks = min(self.cells, ROUGH_CELLS), max(1, self.places // 4), min(3, self.blocks)
        return self._replace(cells=cells, places=places, blocks=blocks, tries=0)


ROUNDS = (
    Resolution(pieces=128, cells=2**10, bands=8, kinds=16, places=1, rungs=4, blocks=4, tries=0),
    Resolution(pieces=1024, cells=2**13, bands=64, kinds=32, places=24, rungs=6, blocks=8, tries=60),
    Resolution(pieces=4096, cells=2**16, bands=256, kinds=128, places=64, rungs=8, blocks=16, tries=150),
    Resolution(pieces=4096, cells=2**19, bands=1024, kinds=1024, places=128, rungs=10, blocks=24, tries=300),
)


@dataclass
class LongRows:
    """What all rounds share: a problem's routines, and the steps of its long rows."""

    problem: Problem
    is_step: bool = False
    routines: list[Routine] = field(init=False)
    steps: dict[Routine, Steps] = field(init=False)

    def __post_init__(self) -> None:
        self.routines = routines_of(self.problem, *(SHORT_ROW if self._wants_short_rows else (LONG_LOOP, MANY_CUTS)))
        self.steps = {each: Steps(self.problem, each.long_row) for each in self.routines if each.long_row}

    @property
    def _wants_short_rows(self) -> bool:
        """Only a long row's method can keep a disk's bound, so in a small tree it is used for short rows too."""
        tree = self.problem.tree
        return tree.disk_bound is not None and not self.is_step and len(tree) <= SMALL_TREE

    @property
    def is_uneven(self) -> bool:
        return any(len(steps) > FEW_LOOPS for steps in self.steps.values())

    def graph(
        self, high: int, resolution: Resolution, is_bound: bool, clock: Clock, gap: float = 0, ceiling: float = inf
    ) -> Recurrence:
        """A graph with too many options raises a MemoryError."""
        if count_options(self.problem, self.routines) > MOST_OPTIONS:
            raise MemoryError
        recurrence = Recurrence(self.problem, high, clock)
        for routine, steps in self.steps.items():
            kind, members = steps.kinds(resolution.kinds)
            costs = list(self._step_costs(members, high, resolution, is_bound, clock))
            if is_bound:
                blocks, weights = blocks_of(steps, kind, costs, resolution.blocks, high)
                settings = recurrence.storage, resolution.cells, resolution.tries, max(1e-5, gap / 10)
                recurrence.long_rows[routine] = RelaxedRow(recurrence.graph, blocks, weights, *settings)
            else:
                is_whole = len(steps) == 1 and not self.is_step
                places, cutter = 1 if is_whole else resolution.places, Cutter(steps, kind, costs, high, clock)
                detail = Detail(places, resolution.cells, resolution.rungs, ceiling, self._disk_for(steps))
                recurrence.long_rows[routine] = Skeleton(recurrence.graph, cutter, detail)
        return recurrence.add(self.routines)

    def _disk_for(self, steps: Steps) -> float:
        """The rows share a bounded disk by their costs. One inside a step gets none of it."""
        tree = self.problem.tree
        if not tree.storage.has_disk or tree.disk_bound is None:
            return inf if tree.storage.has_disk else 0
        weights = {each: each.weight @ each.times + 1 for each in self.steps.values()}
        return 0 if self.is_step else min(tree.disk_bound, 2**1000) * (weights[steps] / sum(weights.values()))

    def _step_costs(
        self, members: list[Any], high: int, resolution: Resolution, is_bound: bool, clock: Clock
    ) -> Iterator[StepCosts]:
        for calls in members:
            step = LongRows(envelope(self.problem, calls, np.minimum if is_bound else np.maximum), is_step=True)
            # Each band takes a walk through the step, so large steps get fewer.
            options = (count_options(step.problem, step.routines) + 200) * len(members)
            bands = int(max(FEWEST_BANDS, min(resolution.bands, MOST_BAND_OPTIONS // options)))
            yield StepCosts(step.graph(2 * high, resolution.inner, is_bound, clock), resolution.pieces, bands)


def scheme_at(problem: Problem, recurrence: Recurrence, bound: int, pieces: int) -> Choice | None:
    with suppress(NoSchemeError):
        if recurrence.lower_bound(bound, pieces) < inf:
            return as_choice(problem.tree, read_scheme(recurrence, recurrence.curve, bound))
    return None


def bound_at(recurrence: Recurrence, bound: int, pieces: int, ceiling: float = inf) -> float:
    rows: Any = recurrence.long_rows.values()
    nodes = {number: node for row in rows for number, node in row.nodes.items()}
    evaluate = partial(recurrence.lower_bound, bound, pieces, ceiling)
    lower = evaluate()
    for _ in range(MOST_REFINEMENTS if lower < inf else 0):
        if not sum(nodes[node].refine(free) for node, free in _entered(recurrence, recurrence.curve.at(bound))):
            break
        if (lower := evaluate(min(nodes))) == inf:
            break
    return lower


def _entered(recurrence: Recurrence, cursor: Cursor) -> Iterator[Cursor]:
    """Yield where the best way through the graph meets a long row."""
    pending, seen = [cursor], set()
    while pending:
        if (cursor := pending.pop()) in seen or not cursor[0]:
            continue
        seen.add(cursor)
        if recurrence.graph.is_given(cursor[0]):
            yield cursor
        else:
            pending += recurrence.graph.decide(*cursor)[1:]


def solve_in_rounds(search: Search, rounds: int | None = None) -> None:
    below, above = Scaled.both(search.problem, search.bound)
    # A graph cannot count the room on a disk, so a bounded one gets only schemes here.
    before, can_prove = (1.0, inf), search.problem.tree.disk_bound is None
    has_disk = search.problem.tree.storage.has_disk
    rows_of = {scaled: LongRows(scaled.problem) for scaled in {below, above}}
    for resolution in ROUNDS[:rounds] if rows_of[above].steps else ():
        now = float(search.proven_gap or 0), search.best.extra if search.best else inf
        has_gained = any(new <= (1 - share) * old for new, old, share in zip(now, before, WORTH_MORE, strict=True))
        # The gap that was asked for is in reach if it takes only the same factor once more.
        is_late, is_in_reach = resolution in ROUNDS[2:], now[0] ** 2 <= search.gap * before[0]
        before, halves = now, [(_offer_schemes, above), *[(_prove_bound, below)] * can_prove]
        if is_late and search.gap and not (has_gained or is_in_reach):
            # With a disk, a loop's stretches are all alike, and only a fine grid shows how many steps one holds.
            halves = halves[1:] if has_disk and not rows_of[above].is_uneven else []
        # Uneven steps gain little from more places, so what is left of their gap is mostly the bound's.
        for work, scaled in halves[::-1] if is_late and (has_disk or rows_of[above].is_uneven) else halves:
            if search.over:
                return
            with suppress(MemoryError):
                work(search, rows_of[scaled], scaled.high, resolution)
            if rows_of[scaled].is_uneven:
                gc.collect()  # A graph and its rows refer to each other, and hold large arrays.
        if not halves:
            return


def _offer_schemes(search: Search, rows: LongRows, bound: int, resolution: Resolution) -> None:
    graph = rows.graph(bound, resolution, False, search.clock, ceiling=ceiling(search))
    if choice := scheme_at(search.problem, graph, bound, resolution.pieces):
        search.offer(choice)
    # Uneven steps are read greedily as one phase, and a few loops where they have places.
    if choice and (resolution.places == 1) == rows.is_uneven and any(len(each) > 1 for each in rows.steps.values()):
        with suppress(NoSchemeError):
            search.offer(as_choice(search.problem.tree, read_scheme(graph, graph.curve, bound, is_greedy=True)))


def _prove_bound(search: Search, rows: LongRows, bound: int, resolution: Resolution) -> None:
    graph = rows.graph(bound, resolution, True, search.clock, float(search.gap))
    prove(search, bound_at(graph, bound, resolution.pieces, ceiling(search)))
