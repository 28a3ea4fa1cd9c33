"""The integer programs, built in Pyomo and solved by HiGHS.

They go back to Herwig's thesis ("Integer Program Solving Call Tree Reversal", 2016, section 3).
docs/internals.md says where they depart from it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctr.solvers.declaration import Solver

if TYPE_CHECKING:
    from ctr.solvers.search import Search


def solve(search: Search) -> None:
    from ctr.solvers.ip.optimise import build_and_solve

    build_and_solve(search)


SOLVER = Solver(
    name="ip",
    use="the variants, and models of your own; it proves up to some hundreds of decisions",
    run=solve,
    proves=True,
    results=True,
    ties=True,
    disk=True,
    wants_start=True,
    # A larger model would take gigabytes, and HiGHS would prove nothing on it. Results make it five times as large.
    most_calls=50_000,
    most_calls_with_results=10_000,
    libraries=("numba", "pyomo", "highspy"),
)
