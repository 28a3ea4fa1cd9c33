"""Simulated annealing over schemes, for every variant of the problem. It finds schemes and proves nothing.

Several Metropolis chains run side by side and go back to the best scheme, much as in Burger, Nguyen and Bischof's
"SimAnMo: a parallelized runtime model generator" (section 4.2).
"""

from ctr.solvers.declaration import Solver, imported_on_use

SOLVER = Solver(
    name="anneal",
    use="a good scheme with result checkpoints or ties, where the tree is too large to prove",
    run=imported_on_use("anneal.annealer:anneal"),
    results=True,
    ties=True,
    libraries=("numba",),
)
