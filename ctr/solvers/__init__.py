"""The solvers, by name. Each is a function of a `Search`, and none is imported before it is used."""

from __future__ import annotations

import hashlib
from functools import cache
from pathlib import Path

from ctr.errors import InputError, unknown

SOLVERS = ("auto", "ip", "dp", "anneal", "lmi", "lmd", "smi")
BASELINES = ("lmi", "lmd", "smi")


def solvers_for(result_checkpoints: bool = False, tie: str | None = None) -> tuple[str, ...]:
    """The solvers, `auto` aside, that handle a variant of the problem."""
    return ("ip", "anneal") if result_checkpoints or tie else SOLVERS[1:]


def check_options(solver: str, result_checkpoints: bool = False, tie: str | None = None) -> None:
    if solver not in SOLVERS:
        raise unknown("solver", solver, SOLVERS)
    if solver not in ("auto", *solvers_for(result_checkpoints, tie)):
        refused = "result checkpoints" if result_checkpoints else "ties"
        raise InputError(f"the solver {solver} cannot handle {refused}; use auto, ip or anneal")


def warm_up(solver: str) -> None:
    """Import and compile all that a solver may need, so that later solves can be timed without that."""
    from ctr.solvers.warming import exercise

    check_options(solver)
    exercise(solver)


@cache
def version(solver: str) -> str:
    """A text that changes whenever the solvers' code, or a library that this one rests on, does."""
    from importlib.metadata import version as installed

    check_options(solver)
    package = Path(__file__).parent.parent
    sources = [
        *sorted(package.glob("solvers/**/*.py")),
        *(package / name for name in ("least.py", "reversal.py", "solving.py", "ties.py")),
    ]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    libraries = ("numba", "pyomo", "highspy") if solver in ("auto", "ip") else ("numba",)
    return " ".join([digest, *(f"{name}-{installed(name)}" for name in libraries)])
