"""Rows of steps that are too long for the exact program: time loops, loops in a row, unequal steps, nested loops.

The bound is a Lagrangian relaxation (`tables`, `relaxation`, `prices`). The scheme comes from the exact recurrence over
a few places in the row (`skeleton`). Between two places, the same tables tell where to cut the real steps (`ladder`,
`cutting`). A long row is one node in the graph of `stretches`, so it can stand anywhere in a tree, and the calls inside
a step are solved by such a graph again (`step_costs`).

The prices are Lagrange multipliers, and are found by cutting planes on the dual function. Belloni and Sagastizábal
introduce both at the start of "Dynamic bundle methods" (2007).
"""

from ctr.solvers.declaration import Solver, imported_on_use

_start, _solve = imported_on_use("long_loops.start:offer_start"), imported_on_use("long_loops.rounds:solve_in_rounds")
START = Solver(name="dp", use="a first scheme, at once", run=_start, loops=True)
SOLVER = Solver(name="dp", use="rows of any length", run=_solve, proves=True, loops=True)
