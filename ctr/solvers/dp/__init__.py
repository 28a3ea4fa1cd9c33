"""The dynamic program over the free memory, for trees without stretches or loops.

It solves the basic problem of Herwig's thesis ("Integer Program Solving Call Tree Reversal", 2016, section 2.3) for
every amount of memory at once: each call gets the curve of its least extra cost.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctr.solvers.declaration import Solver

if TYPE_CHECKING:
    from ctr.solvers.search import Search


def solve(search: Search) -> None:
    from ctr.solvers.dp.refinement import solve_in_rounds

    solve_in_rounds(search)


SOLVER = Solver(
    name="dp", use="any size, up to millions of calls", run=solve, proves=True, disk=True, libraries=("numba",)
)
