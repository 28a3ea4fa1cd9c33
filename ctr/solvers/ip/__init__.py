"""The integer programs, built in Pyomo and solved by HiGHS.

They go back to Herwig's thesis ("Integer Program Solving Call Tree Reversal", 2016, section 3).
docs/internals.md says where they depart from it.
"""

from ctr.solvers.declaration import Solver, imported_on_use

SOLVER = Solver(
    name="ip",
    use="result checkpoints, ties and constraints of your own; it proves up to some hundreds of decisions",
    run=imported_on_use("ip.optimise:build_and_solve"),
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
