"""The integer program in a researcher's hands."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pyomo.environ  # noqa: F401 (registers the file writers)
from pyomo.opt import ProblemFormat

from ctr.atomic import replacing
from ctr.bounds import Bound, Bounds, as_number
from ctr.errors import InputError, quoted
from ctr.exact import to_ticks
from ctr.reversal import measure, stored_results
from ctr.scheme import Choice, Scheme
from ctr.solution import Solution
from ctr.solvers.clock import Clock
from ctr.solvers.ip import MAX_CALLS, is_within_reach, minimise_cost
from ctr.solvers.ip.highs import OutOfTimeError
from ctr.solvers.ip.session import Session, build, read_choice
from ctr.solvers.problem import Problem
from ctr.solvers.search import Search
from ctr.solvers.tied_memory import least_tied_memory
from ctr.solving import conclude, read_gap, read_time_limit
from ctr.ties import group_calls
from ctr.tree import Tree

FORMATS = {".lp": ProblemFormat.cpxlp, ".mps": ProblemFormat.mps}


class Program:
    """`model` is a plain Pyomo model. It leaves out no scheme that fits, so any constraint or objective may be added.

    One unit of memory in it is `memory_unit` of the tree's, and one of cost is `cost_unit`.
    """

    def __init__(self, tree: Tree, bound: Bound, results: bool, tie: str | None) -> None:
        problem, clock = Problem(tree, group_calls(tree, tie)), Clock(60)
        self._blank = Search(problem, 0, clock, results)
        if not is_within_reach(self._blank):
            raise InputError(f"the integer program takes {MAX_CALLS:,} distinct calls, or a fifth of that with results")
        self._bound = Bounds(problem, lambda: least_tied_memory(self._blank)[0].peak).read(bound)
        self._blank.bound = to_ticks(self._bound, tree.memory_places)
        self._built = build(problem, self._blank.bound, results, Clock(math.inf))
        self.tree, self.model = tree, self._built.model
        self.memory_unit = tree.as_memory(self._built.outline.memory_unit)
        self.cost_unit = tree.as_cost(self._built.outline.cost_unit)

    def joint(self, label: str) -> Any:
        """The binary variable that makes the call with this id joint."""
        return self.model.joint[self._group(label)]

    def stored(self, label: str) -> Any:
        """The binary variable that stores its result."""
        if not self._blank.results:
            raise InputError("this program has no result checkpoints; pass result_checkpoints=True")
        return self.model.stored[self._group(label)]

    def solve(
        self, time_limit: float = 60, gap: float = 1e-4, highs_options: Mapping[str, object] | None = None
    ) -> Solution:
        """Solve the model as it now stands with HiGHS, and load the values into it.

        The status is that of the changed model. Under an objective of your own there is no `lower_bound`.
        """
        clock, options = Clock(read_time_limit(time_limit)), dict(highs_options or {})
        search = replace(self._blank, clock=clock, gap=read_gap(gap), highs_options=options)
        objective = getattr(self.model, "objective", None)
        is_plain = objective is not None and objective.active and objective.is_minimizing()
        is_plain = is_plain and objective.expr is self.model.extra_cost  # type: ignore[union-attr]
        finished = False
        with clock.running(), suppress(OutOfTimeError):
            session = Session(self._built, clock, {"mip_rel_gap": 0.0 if is_plain else float(gap), **options})
            search.build_seconds = clock.elapsed
            if is_plain:
                values = minimise_cost(search, session, search.problem.leanest_tied)
            else:
                values, finished = _minimise_own(search, session)
            for variable, value in zip(session.highs.variables, () if values is None else values, strict=False):
                variable.set_value(round(value) if variable.is_integer() else float(value), skip_validation=True)
        least = None if search.problem.groups.tie else search.problem.leanest.of_call[0]
        solution = conclude(search, "ip", self._bound, least)
        if is_plain or not solution.fits:
            return solution
        return replace(solution, status="optimal" if finished else "feasible", lower_bound=None, gap=None)

    def scheme(self) -> Scheme:
        """The scheme in the model's variables, after any Pyomo solver has run. The replay must find that it fits."""
        if self.model.peak[0].value is None:
            raise InputError("the model holds no solution; solve it first")
        choice = read_choice(self._built, lambda variable: variable.value or variable.lb)
        peak, _ = measure(self.tree, choice)
        if peak > self._blank.bound:
            raise InputError(
                f"the solver's scheme needs {self.tree.as_memory(peak)}, over the bound of {as_number(self._bound)}; "
                "its tolerances let that pass, which Program.solve guards against"
            )
        return Scheme.from_choice(self.tree, Choice(choice.joint, stored_results(self.tree, choice)))

    def write(self, path: str | PathLike[str]) -> None:
        """Write an .lp or .mps file. Variables are named by call number, so no label ever reaches the file."""
        suffix = Path(path).suffix.lower()
        if suffix not in FORMATS:
            raise InputError(f"{path}: a model file's name must end in .lp or .mps")
        with replacing(path) as temporary:
            self.model.write(str(temporary), format=FORMATS[suffix], io_options={"symbolic_solver_labels": True})

    def _group(self, label: str) -> int:
        if not self.tree.index.get(str(label)):
            raise InputError(f"call {quoted(label)} is the root or not in the tree")
        return self._built.groups.of_call[self.tree.index[str(label)]]


def _minimise_own(search: Search, session: Session) -> tuple[Any, bool]:
    """The values of HiGHS's best solution that fits, and whether it is proven best."""
    while not search.clock.expired:
        finished, values, lower = session.highs.run([], lambda _: None, lambda _: False)
        if values is None:
            search.infeasible = finished and lower == math.inf
            break
        if search.offer(session.choice(values)):
            return values, finished
        if not finished:
            break
        session.cut_overflow(session.choice(values), search.bound)
    return None, False
