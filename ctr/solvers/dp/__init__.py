"""The dynamic program, as an anytime method: rounds of finer and finer curves, the last of which is exact."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

from ctr.solvers.dp.layout import Layout
from ctr.solvers.dp.rounds import Round, RoundCutShortError
from ctr.solvers.search import Search

COARSEST = 256
"""Pieces to a curve."""
GROWTH = 4
SLOW_ROUND = 3_000_000
"""With more merges than this, a quick round that ignores nesting comes first."""


def solve(search: Search) -> None:
    if search.over:
        return
    layout = Layout(search.problem, search.bound, search.bound)
    with ThreadPoolExecutor(search.threads) as executor, suppress(RoundCutShortError):
        if layout.merges > SLOW_ROUND:
            _round(search, layout, COARSEST, executor, nested=False)
        for limit in limits(layout, exact=not search.gap):
            if search.over or _round(search, layout, limit, executor, nested=True):
                return


def bound_results(search: Search) -> None:
    """Prove what holds even if results take no memory, when only the outermost joint calls cost anything."""
    if search.over:
        return
    layout = Layout(search.problem, search.bound, search.bound)
    limit = max(COARSEST, 20_000_000 // len(layout.calls))
    with ThreadPoolExecutor(1) as executor, suppress(RoundCutShortError):
        curves = Round(layout, limit, search.clock, executor, 1)
        curves.assume_nesting_is_free()
        search.prove(curves.walk_root(search.bound) or 0)


def limits(layout: Layout, exact: bool) -> Iterator[int]:
    """The rounds' curve lengths. They depend on the tree alone, never on the time, so that answers repeat."""
    first = max(COARSEST, (300_000_000 if exact else 30_000_000) // layout.merges)
    return (first * GROWTH**done for done in count())


def _round(search: Search, layout: Layout, limit: int, executor: ThreadPoolExecutor, nested: bool) -> bool:
    """Returns whether a finer round has nothing to add."""
    curves = Round(layout, limit, search.clock, executor, search.threads)
    if nested:
        curves.walk_callees()
    else:
        curves.assume_nesting_is_free()
    lower = curves.walk_root(search.bound)
    if lower is not None and not layout.memory.round_up:
        search.prove(lower)
    if lower is None or search.solved or search.offer(curves.scheme()) or layout.memory.round_up:
        return not curves.thinned
    del curves  # sizes were rounded down, and the scheme fits only so
    rounded_up = Layout(search.problem, search.bound, search.bound, round_up=True)
    return _round(search, rounded_up, limit, executor, nested)
