"""The solvers, by name."""

from __future__ import annotations

from dataclasses import replace

from ctr._base.errors import InputError, unknown
from ctr.solvers import anneal, baselines, dp, ip, long_loops, stretches
from ctr.solvers.declaration import Abilities

SOLVERS = {
    solver.name: solver
    for solver in (
        ip.SOLVER,
        dp.SOLVER,
        anneal.SOLVER,
        baselines.LMI,
        baselines.LMD,
        baselines.SMI,
        baselines.REVOLVE,
        baselines.HREVOLVE,
    )
}
FOR_LOOPS = long_loops.START, stretches.SOLVER, long_loops.SOLVER
"""The methods that stand in for the solver of their name where a tree has stretches or loops."""
BASELINES = tuple(name for name, solver in SOLVERS.items() if solver.is_baseline and not solver.needs_states)
"""Those for any tree."""
AUTO = Abilities(
    name="auto",
    use="everything; beyond its reach it anneals, and proves what it can",
    proves=True,
    results=True,
    ties=True,
    loops=True,
    disk=True,
    most_calls_with_results=ip.SOLVER.most_calls_with_results,
    # Up to this many decisions the integer program is done before a kernel would be compiled.
    changes_method_above=12,
    libraries=tuple(dict.fromkeys(library for solver in SOLVERS.values() for library in solver.libraries)),
)
NAMES = (AUTO.name, *SOLVERS)


def abilities(name: str) -> Abilities:
    if name != AUTO.name and name not in SOLVERS:
        raise unknown("solver", name, NAMES)
    found = SOLVERS.get(name, AUTO)
    return replace(found, loops=found.loops or any(method.name == name for method in FOR_LOOPS))


def solvers_for(
    result_checkpoints: bool = False, tie: str | None = None, stretches: bool = False, disk: bool = False
) -> tuple[str, ...]:
    """The solvers, `auto` aside, that handle a variant of the problem."""
    able = (solver for solver in SOLVERS.values() if solver.handles(result_checkpoints, tie))
    return tuple(solver.name for solver in able if stretches >= solver.needs_states and disk >= solver.needs_disk)


def check_options(solver: str, result_checkpoints: bool = False, tie: str | None = None, disk: bool = False) -> None:
    if disk and (result_checkpoints or tie):
        refused = "ties" if tie else "result checkpoints"
        raise InputError(f"{refused} cannot be used with a disk; leave them out, or pass --no-disk or disk=False")
    if not abilities(solver).handles(result_checkpoints, tie):
        refused = "ties" if abilities(solver).handles(result_checkpoints, None) else "result checkpoints"
        *others, last = AUTO.name, *solvers_for(result_checkpoints, tie)
        raise InputError(f"the solver {solver} cannot handle {refused}; use {', '.join(others)} or {last}")
