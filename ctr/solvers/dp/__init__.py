"""The dynamic program over the free memory, for trees without stretches or loops.

It solves the basic problem of Herwig's thesis ("Integer Program Solving Call Tree Reversal", 2016, section 2.3) for
every amount of memory at once: each call gets the curve of its least extra cost.
"""

from ctr.solvers.declaration import Solver, imported_on_use

_solve = imported_on_use("dp.refinement:solve_in_rounds")
SOLVER = Solver(
    name="dp",
    use="any size, up to millions of calls",
    run=_solve,
    proves=True,
    disk=True,
    libraries=("numba",),
)
