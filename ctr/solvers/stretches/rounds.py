"""Rounds with longer and longer curves. Each proves a bound and offers a scheme, and the last is exact."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

from ctr.model.problem import Problem
from ctr.model.scheme.flat import as_choice
from ctr.solvers.routines import Routine, has_long_row, routines_of
from ctr.solvers.scale import Scaled
from ctr.solvers.search import Search
from ctr.solvers.stretches.reading import read_scheme
from ctr.solvers.stretches.recurrence import Recurrence
from ctr.solvers.stretches.rows import EVERY_CHOICE, Breadth, count_options

AT_ONCE, MOST_OPTIONS = 20_000, 4_000_000
"""The options of a graph that takes no time, and of the largest, which takes 0.2 GB."""
FIRST_WORK, NARROW_WORK = 30_000_000, 1_000_000_000
"""Options x pieces: of the first round, and of the last on a graph that lacks choices and so can prove nothing."""
COARSEST, GROWTH = 128, 4
"""With fewer pieces, curves are little more than their hulls, and lead to schemes that are some percent dearer."""


def exact_options(problem: Problem) -> float:
    """Count the options of the graph that has every choice. It is infinite if one row alone has too many."""
    return inf if has_long_row(problem, inf, MOST_OPTIONS) else count_options(problem, routines_of(problem))


def widest(problem: Problem, routines: list[Routine]) -> Breadth | None:
    deep = [Breadth(fan) for fan in (inf, 64, 32, 16, 8)]
    shallow = [Breadth(fan, True) for fan in (64, 32, 16, 8, 4, 2)]
    affordable = (each for each in deep + shallow if count_options(problem, routines, each) <= MOST_OPTIONS)
    return next(affordable, None)


def lengths(problem: Problem, routines: list[Routine], breadth: Breadth = EVERY_CHOICE) -> Iterator[int]:
    """Give the pieces of each round. They depend on the tree alone, so a stricter gap or more time only adds rounds."""
    options = count_options(problem, routines, breadth) or 1
    yield (pieces := max(COARSEST, min(int(FIRST_WORK / options), 2**14)))
    while (pieces := pieces * GROWTH) * options <= NARROW_WORK or breadth == EVERY_CHOICE:
        yield pieces


def solve_in_rounds(search: Search) -> None:
    graphs = {}
    for scaled in dict.fromkeys(Scaled.both(search.problem, search.bound)):
        if search.over or not (breadth := widest(search.problem, routines := routines_of(scaled.problem))):
            return
        graphs[scaled] = Recurrence(scaled.problem, scaled.high, search.clock, breadth).add(routines)
    assert breadth
    for pieces in lengths(search.problem, routines, breadth):
        for scaled, recurrence in graphs.items():
            if search.over:
                return
            lower = recurrence.lower_bound(scaled.high, pieces, ceiling(search))
            if recurrence.breadth == EVERY_CHOICE and not scaled.round_up:
                prove(search, lower)
            if lower < inf:
                search.offer(as_choice(search.problem.tree, read_scheme(recurrence, recurrence.curve, scaled.high)))
        if all(recurrence.graph.is_exact for recurrence in graphs.values()):
            return


def ceiling(search: Search) -> float:
    """It is just above the best, so that a scheme as good is still found, and credited to its proof."""
    return search.best.extra * (1 + 1e-9) + 1 if search.best else inf


def prove(search: Search, lower: float) -> None:
    """The bound is infinite if nothing fits below the `ceiling`."""
    best, step = search.best.extra if search.best else inf, search.problem.cost_step
    if min(lower, best) < inf:
        search.prove(int(min(best, -(-min(lower, best) // step) * step)))
    else:
        search.infeasible = True
