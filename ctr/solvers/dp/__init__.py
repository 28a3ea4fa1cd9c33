"""The dynamic program over the free memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctr.solvers.declaration import Solver

if TYPE_CHECKING:
    from ctr.solvers.search import Search


def solve(search: Search) -> None:
    from ctr.solvers.dp.refinement import solve_in_rounds

    solve_in_rounds(search)


SOLVER = Solver(
    name="dp", use="any size, up to millions of calls", run=solve, proves=True, loops=True, libraries=("numba",)
)
