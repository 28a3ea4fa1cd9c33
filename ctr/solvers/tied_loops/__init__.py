"""Ties on a tree with loops, each of which is binomial around a tied step or has no snapshots.

The extra cost is a sum: that of the joint groups, and that of each loop's snapshots. Only the memory couples them. So
the numbers of snapshots are found by branch and bound over ranges, and the groups' modes by the solvers for ties, on a
stand-in for the tree in which the snapshots are tape.

Those are the choices that Tapenade takes: a mode for each routine or site, and a number of snapshots for a loop.
Siskind and Pearlmutter describe both at the start of "Binomial checkpointing for arbitrary programs with no user
annotation" (2016).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ctr.solvers.declaration import Solver

if TYPE_CHECKING:
    from ctr.solvers.search import Search


def solver(choose_modes: Callable[[Search], None], proves: bool) -> Solver:
    """`choose_modes` solves a stand-in, and this proves as much as that does."""

    def run(search: Search) -> None:
        from ctr.solvers.tied_loops.branching import Branching

        if not search.over:
            Branching(search, choose_modes, proves).run()

    return Solver(name="tied loops", use="the numbers of snapshots", run=run, proves=proves, ties=True, loops=True)
