"""The baselines: the greedy LMI, LMD and SMI, Revolve and H-Revolve, as published and with no repairs.

The greedy ones follow Herwig's thesis ("Integer Program Solving Call Tree Reversal", 2016, section 2.4).
"""

from functools import partial

from ctr.solvers.declaration import Solver, imported_on_use

MAX_UNCOMPILED_CALLS = 2000
"""Up to here a baseline is done in Python before numba would be loaded."""

_greedy = partial(Solver, is_baseline=True, changes_method_above=MAX_UNCOMPILED_CALLS, libraries=("numba",))
_pass = partial(imported_on_use, "baselines.greedy:switch_greedily")
LMI = _greedy(name="lmi", use="a baseline: split the largest tapes first", run=_pass())
LMD = _greedy(name="lmd", use="a baseline: make the largest tapes joint first", run=_pass(to_joint=True))
SMI = _greedy(name="smi", use="a baseline: split the smallest tapes first", run=_pass(largest_first=False))

_binomial = partial(Solver, is_baseline=True, loops=True, needs_states=True)
_revolve, _hrevolve = imported_on_use("baselines.revolve:revolve"), imported_on_use("baselines.hrevolve:hrevolve")
REVOLVE = _binomial(name="revolve", use="a baseline: binomial checkpointing", run=_revolve)
HREVOLVE = _binomial(
    name="hrevolve", use="a baseline: Revolve between snapshots on a disk", run=_hrevolve, disk=True, needs_disk=True
)
