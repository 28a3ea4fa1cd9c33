"""The baselines: the greedy LMI, LMD and SMI, Revolve and H-Revolve, as published and with no repairs.

The greedy ones follow Herwig's thesis ("Integer Program Solving Call Tree Reversal", 2016, section 2.4).
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ctr.solvers.declaration import Solver

if TYPE_CHECKING:
    from ctr.solvers.search import Search

MAX_UNCOMPILED_CALLS = 2000
"""Up to here a baseline is done in Python before numba would be loaded."""


def _baseline(name: str, use: str, to_joint: bool, largest_first: bool) -> Solver:
    def run(search: Search) -> None:
        from ctr.solvers.baselines.greedy import switch_greedily

        switch_greedily(search, name, to_joint, largest_first, compile_above=MAX_UNCOMPILED_CALLS)

    return Solver(
        name=name, use=use, run=run, is_baseline=True, changes_method_above=MAX_UNCOMPILED_CALLS, libraries=("numba",)
    )


LMI = _baseline("lmi", "a baseline: split the largest tapes first", to_joint=False, largest_first=True)
LMD = _baseline("lmd", "a baseline: make the largest tapes joint first", to_joint=True, largest_first=True)
SMI = _baseline("smi", "a baseline: split the smallest tapes first", to_joint=False, largest_first=False)


def _revolve(search: Search) -> None:
    from ctr.solvers.baselines.revolve import revolve

    revolve(search)


REVOLVE = Solver(
    name="revolve",
    use="a baseline: binomial checkpointing",
    run=_revolve,
    is_baseline=True,
    loops=True,
    needs_states=True,
)


def _hrevolve(search: Search) -> None:
    from ctr.solvers.baselines.hrevolve import hrevolve

    hrevolve(search)


HREVOLVE = replace(
    REVOLVE,
    name="hrevolve",
    use="a baseline: Revolve between snapshots on a disk",
    run=_hrevolve,
    disk=True,
    needs_disk=True,
)
