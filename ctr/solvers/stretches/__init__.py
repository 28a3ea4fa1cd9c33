"""The exact dynamic program for trees with stretches.

It is the recurrence over ranges and free memory that Beaumont, Eyraud-Dubois, Herrmann, Joly and Shilova use for a
chain of unequal layers ("Optimal checkpointing for heterogeneous chains", 2024), at every level of a tree, and on
exact curves in place of a grid of memory.
"""

from ctr.solvers.declaration import Solver, imported_on_use

_solve = imported_on_use("stretches.rounds:solve_in_rounds")
SOLVER = Solver(
    name="dp",
    use="rows of up to some hundred calls",
    run=_solve,
    proves=True,
    loops=True,
)
