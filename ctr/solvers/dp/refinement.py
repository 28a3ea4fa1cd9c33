"""The dynamic program, as an anytime method: rounds of finer and finer curves, the last of which is exact."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count, islice

from ctr._base.clock import OutOfTimeError
from ctr.model.arrays import subtree_sums
from ctr.model.problem import Problem
from ctr.solvers.dp.layout import Layout
from ctr.solvers.dp.rounds import Round
from ctr.solvers.dp.sizes import LARGEST_WIDE
from ctr.solvers.scale import memory_grid
from ctr.solvers.search import Search

COARSEST = 256
"""The pieces of a curve in the first round of a large tree."""
GROWTH = 4
"""From round to round. All earlier rounds together then take a third of the last one's time."""
FIRST_WORK = 30_000_000
"""Pieces that the first round may merge in all, which takes about a second. Most small trees need fewer to be exact."""
RESULTS_BOUND_WORK = 20_000_000
"""The same for the bound with result checkpoints, which is too weak to be worth a longer wait."""
SLOW_ROUND = FIRST_WORK // COARSEST
"""With more merges than this, even the coarsest full round takes over a second, and the linear rounds come first."""
LINEAR_LIMITS = (64, 256, 1024)
"""The pieces in those rounds, which walk the root alone. On a million calls, the second proves 0.1 % up to tightness
0.9, and the third at 0.99."""
TIGHT = 4
"""Nested joint calls matter too much to be ignored once the bound is this many times below the all-split peak, unless
it is also this many times above every callee's whole tape."""


def solve_in_rounds(search: Search) -> None:
    layout = Layout(search.problem, search.bound, search.bound)
    linear = _linear_rounds(search) if layout.merges > SLOW_ROUND else []
    with ThreadPoolExecutor(search.threads) as executor:

        def is_last(limit: int, find_callees: Callable[[Round], None] = Round.walk_callees) -> bool:
            if search.over:
                return True
            settled = _round(search, layout, limit, executor, find_callees)
            search.rounds_done += 1
            return settled

        for limit, find_callees in linear[search.rounds_done :]:
            is_last(limit, find_callees)
        refine(islice(limits(layout, FIRST_WORK), max(0, search.rounds_done - len(linear)), None), is_last)


def _linear_rounds(search: Search) -> list[tuple[int, Callable[[Round], None]]]:
    """Estimates make the root's curve steep where memory is short, which takes pieces from where a loose bound lies."""
    coarse, middle, fine = LINEAR_LIMITS
    tree = search.problem.tree
    largest_callee = int(subtree_sums(tree.shape, tree.own_tape)[1:].max(initial=0))
    if search.bound < min(search.problem.all_split_peak // TIGHT, largest_callee * TIGHT):
        return [(middle, Round.estimate_nesting), (fine, Round.estimate_nesting)]
    free = Round.assume_nesting_is_free
    return [(coarse, free), (middle, free), (fine, Round.estimate_nesting)]


def holds_sizes_exactly(problem: Problem) -> bool:
    return memory_grid(problem, largest=LARGEST_WIDE).exact


def bound_results(search: Search) -> None:
    """Prove what holds even if results take no memory, when only the outermost joint calls cost anything."""
    if search.over:
        return
    layout = Layout(search.problem, search.bound, search.bound)
    limit = max(COARSEST, RESULTS_BOUND_WORK // len(layout.calls))
    with ThreadPoolExecutor(1) as executor, suppress(OutOfTimeError, MemoryError):
        curves = Round(layout, limit, search.clock, executor, 1)
        curves.assume_nesting_is_free()
        search.prove(curves.walk_root(search.bound) or 0)


def limits(layout: Layout, first_work: int) -> Iterator[int]:
    """The rounds' curve lengths. They depend on the tree alone, so a stricter gap or more time only adds rounds."""
    first = max(COARSEST, first_work // layout.merges)
    return (first * GROWTH**done for done in count())


def refine(lengths: Iterator[int], is_last: Callable[[int], bool]) -> None:
    """Run a round for each curve length until one is the last.

    A round that runs out of memory ends this with a MemoryError; if it was the first, only after a coarser one has run.
    """
    for done, limit in enumerate(lengths):
        with suppress(MemoryError):
            if is_last(limit):
                return
            continue
        while not done and (limit := limit // GROWTH) >= COARSEST // GROWTH:
            with suppress(MemoryError):
                if is_last(limit):
                    return
                break
        raise MemoryError


def _round(
    search: Search, layout: Layout, limit: int, executor: ThreadPoolExecutor, find_callees: Callable[[Round], None]
) -> bool:
    """Returns whether a finer round has nothing to add."""
    curves = Round(layout, limit, search.clock, executor, search.threads)
    find_callees(curves)
    lower = curves.walk_root(search.bound)
    if lower is not None and not layout.memory.round_up:
        search.prove(lower)
    if lower is None or search.offer(curves.scheme()) or layout.memory.round_up:
        return search.solved or not curves.shortened
    del curves  # sizes were rounded down, and the scheme fits only so
    rounded_up = Layout(search.problem, search.bound, search.bound, round_up=True)
    return _round(search, rounded_up, limit, executor, find_callees)
