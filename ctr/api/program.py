"""The integer program in a researcher's hands."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, cast

import pyomo.environ as pyo
from pyomo.opt import ProblemFormat

from ctr._base.atomic import check_output, replacing
from ctr._base.clock import Clock, OutOfTimeError
from ctr._base.errors import InputError, quoted
from ctr._base.exact import to_ticks
from ctr.api.conclusion import conclude, find_shortfall
from ctr.api.options import read_clock, read_gap, read_threads
from ctr.api.solution import Shortfall, Solution, Status
from ctr.api.tree import Tree
from ctr.model.bounds import Bound, as_number
from ctr.model.problem import Problem
from ctr.model.replay.machine import measure_all
from ctr.model.replay.results import stored_results
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.rules import check_spilled, check_stretches
from ctr.model.scheme.stored import Scheme
from ctr.solvers.ip.cuts import cuts_for
from ctr.solvers.ip.formulation import formulate
from ctr.solvers.ip.highs import check_components
from ctr.solvers.ip.optimise import highs_options as options_for
from ctr.solvers.ip.optimise import minimise_cost
from ctr.solvers.ip.session import Session, build
from ctr.solvers.running import bounds_of
from ctr.solvers.search import Search

FORMATS = {".lp": ProblemFormat.cpxlp, ".mps": ProblemFormat.mps}


class Program:
    """`model` is a plain Pyomo model. It leaves out no scheme that fits, so any constraint or objective may be added.

    One unit of memory in it is `memory_unit` of the tree's, and one of cost is `cost_unit`. Its calls are those of
    `model_tree`, which is `tree` with any loops written out that ties do not treat as one.
    """

    def __init__(
        self, tree: Tree, bound: Bound, results: bool, tie: str | None, clock: Clock, stretches: bool = True
    ) -> None:
        self._formulated = formulate(Problem(tree, tie, clock.is_up, stretches), results)
        problem = self._formulated.problem
        self._blank = Search(problem, 0, clock, results)
        self._bound = bounds_of(self._blank).read(bound)
        self._blank.bound = to_ticks(self._bound, tree.memory_places)
        self._built = build(problem, self._blank.bound, results, clock)
        self.tree, self.model_tree, self.model = tree, cast(Tree, problem.tree), self._built.model
        self.memory_unit = tree.as_memory(self._built.scaled.memory_unit)
        self.cost_unit = tree.as_cost(self._built.scaled.cost_unit)
        for name, switches in self._built.switches.items() if tie else ():
            by_call = {call: switches[group] for call, group in enumerate(problem.groups.of_call.tolist()) if call}
            setattr(self.model, name, by_call)  # As a component, solvers would meet each variable once for every call.
        self._cuts, self._as_built = cuts_for(self._built), self._demands()
        self._extra_cost = self.model.extra_cost.expr

    def joint(self, label: str) -> Any:
        """The binary variable that makes the call with this id joint."""
        return self.model.joint[self._call(label)]

    def stored(self, label: str) -> Any:
        """The binary variable that stores its result."""
        if not self._blank.results:
            raise InputError("this program has no result checkpoints; pass result_checkpoints=True")
        return self.model.stored[self._call(label)]

    def stretch(self, first: str, last: str) -> Any:
        """The binary variable that makes a stretch of the calls from the first id to the last."""
        if not self._blank.problem.stretches:
            raise InputError("this program has no stretches; they take a 'state' in the tree, and no ties")
        ends = self._call(first), self._call(last)
        check_stretches(self.model_tree, [ends])
        return self.model.stretch[ends]

    def on_disk(self, first: str, last: str | None = None) -> Any:
        """The binary variable that puts a joint call's checkpoint on the disk, or with `last` a stretch's snapshot."""
        self._need_disk()
        return self.model.on_disk[self.stretch(first, last).index() if last else (self._call(first),) * 2]

    def tape_on_disk(self, label: str, segment: int = 0) -> Any:
        """The binary variable that puts one of a call's segments there."""
        self._need_disk()
        call = 0 if str(label) == self.tree.ids[0] else self._call(label)
        check_spilled(self.model_tree, call, segment)
        return self.model.tape_on_disk[call, segment]

    def _need_disk(self) -> None:
        if not self.tree.storage.has_disk:
            raise InputError("this program has no disk; give the tree one in 'storage', or by with_storage")

    def solve(
        self,
        time_limit: float = 60,
        gap: float = 1e-4,
        highs_options: Mapping[str, object] | None = None,
        threads: int | None = None,
    ) -> Solution:
        """Solve the model as it now stands with HiGHS, and load the values into it.

        The status is that of the changed model. Under an objective of your own there is no `lower_bound`, and under
        constraints of your own no `least_memory`.
        """
        clock, options = read_clock(time_limit), dict(highs_options or {})
        search = replace(
            self._blank, clock=clock, gap=read_gap(gap), threads=read_threads(threads), highs_options=options
        )
        problem, search.running = search.problem, "ip"
        objective: Any = getattr(self.model, "objective", None)
        is_plain = objective is not None and objective.active and objective.is_minimizing()
        is_plain = (
            is_plain and objective.expr is self.model.extra_cost and self.model.extra_cost.expr is self._extra_cost
        )
        finished, leanest = False, problem.leanest_tied if problem.tie else problem.leanest.choice
        with clock.running(), search.within_memory(), suppress(OutOfTimeError):
            own_gap = {} if is_plain else {"mip_rel_gap": float(gap)}
            session = Session(self._built, clock, options_for(search) | own_gap | options)
            search.build_seconds = clock.elapsed
            if is_plain:
                values = minimise_cost(search, session, leanest)
            else:
                values, finished = _minimise_own(search, session)
            for variable, value in zip(session.highs.variables, () if values is None else values, strict=False):
                variable.set_value(round(value) if variable.is_integer() else float(value), skip_validation=True)

        is_changed, shortfall = self._demands() != self._as_built, None
        if search.infeasible:
            is_to_blame = is_changed and problem.leanest.peak <= search.bound
            shortfall = Shortfall("model", []) if is_to_blame else find_shortfall(search, leanest)
        least = None if is_changed or problem.tie else problem.least_memory
        best = search.best and search.best._replace(choice=self._formulated.fold(search.best.choice))
        solution = conclude(self.tree, replace(search, best=best), self._bound, least, shortfall)
        if is_plain or not solution.fits:
            return solution
        stopped = None if finished else search.obstacle or clock.stopped
        status: Status = "optimal" if finished else "feasible"
        return replace(solution, status=status, lower_bound=None, gap=None, stopped=stopped)

    def scheme(self) -> Scheme:
        """The scheme in the model's variables, after any Pyomo solver has run. The replay must find that it fits."""
        choice, overflow = self._loaded()
        if overflow:
            raise InputError(
                f"the solver's scheme {overflow}; its tolerances let that pass, so call cut_overflow() and solve again"
            )
        choice = choice._replace(results=stored_results(self.model_tree, choice))
        return Scheme.from_choice(self.tree, self._formulated.fold(choice))

    def cut_overflow(self) -> bool:
        """If the scheme in the model's variables is over the bound, add a block that rules it out, and return True.

        No scheme that fits is lost.
        """
        choice, overflow = self._loaded()
        if overflow:
            was_as_built = self._demands() == self._as_built
            cut = self._cuts.overflow(choice, self._blank.bound)
            self.model.add_component(f"overflow_{len(self._cuts.blocks)}", cut)
            self._as_built = self._demands() if was_as_built else self._as_built
        return bool(overflow)

    def write(self, path: str | PathLike[str], clock: Clock | None = None) -> None:
        """Write an .lp or .mps file. Variables are named by call number, so no label ever reaches the file."""
        check_output(path, *FORMATS, required=True)
        check_components(self.model, also=(pyo.SOSConstraint,))
        clock, name, suffix = clock or Clock(math.inf), pyo.TextLabeler(), Path(path).suffix.lower()

        def name_in_time(component: Any) -> str:
            clock.check()
            return name(component)

        # MPS has no standard way to state the sense, and GLPK refuses the usual one. So a maximum is written negated.
        options: dict[str, Any] = {"labeler": name_in_time} | (
            {"skip_objective_sense": True} if suffix == ".mps" else {}
        )
        objectives = self.model.component_data_objects(pyo.Objective, active=True)
        maximised = [(o, o.expr) for o in objectives if suffix == ".mps" and not o.is_minimizing()]
        try:
            for objective, expression in maximised:
                objective.expr, objective.sense = -expression, pyo.minimize
            with replacing(path) as temporary:
                self.model.write(str(temporary), format=FORMATS[suffix], io_options=options)
        finally:
            for objective, expression in maximised:
                objective.expr, objective.sense = expression, pyo.maximize

    def _call(self, label: str) -> int:
        if call := self.model_tree.index.get(str(label)):
            return call
        if self.tree.index.get(str(label)):
            copy = next(copy for copy in self.model_tree.ids if copy.startswith(f"{label}["))
            raise InputError(f"call {quoted(label)} is in a loop; name one of its copies, such as {quoted(copy)}")
        raise InputError(f"call {quoted(label)} is the root or not in the tree")

    def _loaded(self) -> tuple[Choice, str]:
        """The scheme in the model's variables, and in words which bound it passes, if any."""
        if self.model.peak[0].value is None:
            raise InputError("the model holds no solution; solve it first")
        choice = self._built.read(lambda variable: variable.value or variable.lb)
        tree, (peak, _, disk_peak) = self.tree, measure_all(self.model_tree, choice)
        if peak > self._blank.bound:
            return choice, f"needs {tree.as_memory(peak)}, over the bound of {as_number(self._bound)}"
        if tree.disk_bound is not None and disk_peak > tree.disk_bound:
            return (
                choice,
                f"needs {tree.as_memory(disk_peak)} on the disk, over its bound of {tree.as_memory(tree.disk_bound)}",
            )
        return choice, ""

    def _demands(self) -> list[object]:
        """Changes whenever a constraint is added or replaced, or a variable is fixed or given other bounds."""
        constraints = self.model.component_data_objects(pyo.Constraint, active=True)
        variables = self.model.component_data_objects(pyo.Var)
        return [*(id(constraint.expr) for constraint in constraints), *((v.fixed, v.bounds) for v in variables)]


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
