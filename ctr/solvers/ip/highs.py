"""A Pyomo model in HiGHS.

Pyomo's own interface deadlocks in threads and loses the incumbent on Ctrl-C, so this drives highspy directly.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import highspy
import numpy as np
import pyomo.core as pyo
from pyomo.repn import generate_standard_repn

from ctr._base.clock import Clock
from ctr._base.errors import InputError, quoted
from ctr.solvers.ip.watch import WatchedRun

ModelStatus = highspy.HighsModelStatus
# Presolve now and then removes the optimum of a big-M model, and then calls another scheme optimal.
DEFAULTS = {"output_flag": False, "mip_abs_gap": 0.0, "presolve": "off"}
_FIRST_SOLUTION_SEARCH = "mip_heuristic_run_feasibility_jump"
"""It is of no use where there is a start, and takes longer than all the rest on a small model."""

_UNDERSTOOD = (pyo.Constraint, pyo.Objective, pyo.Block)
_INERT = (pyo.Var, pyo.BooleanVar, pyo.Expression, pyo.Param, pyo.Set, pyo.RangeSet, pyo.SetOf, pyo.Suffix)
"""Components that demand nothing by themselves."""


class HighsResult(NamedTuple):
    finished: bool
    """Whether HiGHS claims a proof, of optimality or of there being no solution."""
    values: Any
    """Of its best solution, or None."""
    lower: float


def configured(options: Mapping[str, Any]) -> highspy.Highs:
    highs = highspy.Highs()
    for name, value in {**DEFAULTS, **options}.items():
        if highs.setOptionValue(name, value) == highspy.HighsStatus.kError:
            raise InputError(f"HiGHS has no option {quoted(name)} that takes the value {quoted(value)}")
    return highs


def check_components(model: pyo.ConcreteModel, also: tuple[type, ...] = ()) -> None:
    """Refuse by name whatever would otherwise be left out of the problem."""
    for component in model.component_objects(active=True):
        kind = component.ctype
        if kind in (*_UNDERSTOOD, *_INERT, pyo.BuildAction, pyo.BuildCheck, *also):
            continue
        if not component.is_indexed() or any(part.active for part in component.values()):
            raise InputError(
                f"{component.name} is a {kind.__name__}, which HiGHS cannot take; turn it into linear constraints, "
                "as TransformationFactory('gdp.bigm') does for disjunctions and logical constraints"
            )


class Highs:
    def __init__(self, model: pyo.ConcreteModel, clock: Clock, options: Mapping[str, object]) -> None:
        check_components(model)
        self.clock, self.highs = clock, configured(options)
        self.variables: list[Any] = []
        self.column: dict[int, int] = {}
        self.own_time_limit = self.highs.getOptionValue("time_limit")[1]
        self.own_first_search = options.get(_FIRST_SOLUTION_SEARCH)
        self.is_linear_program = True
        for variable in model.component_data_objects(pyo.Var):
            self._column_of(variable)

        objectives = list(model.component_data_objects(pyo.Objective, active=True))
        if len(objectives) != 1:
            raise InputError(f"the model needs one active objective, and has {len(objectives)}")
        self.objective = objectives[0]
        columns, factors, constant = self._terms(self.objective.expr * int(self.objective.sense), self.objective)
        self.add(model.component_data_objects(pyo.Constraint, active=True))
        self._check(self.highs.changeColsCost(len(columns), np.array(columns, np.int32), np.array(factors, float)))
        self.highs.changeObjectiveOffset(constant)

    def add(self, constraints: Iterable[Any]) -> None:
        lows, highs, starts, columns, factors = [], [], [], [], []  # type: ignore[var-annotated]
        for constraint in constraints:
            self.clock.check()
            low, body, high = constraint.to_bounded_expression(evaluate_bounds=True)
            its_columns, its_factors, constant = self._terms(body, constraint)
            low, high = _as_limits(low, high)
            lows.append(low - constant)
            highs.append(high - constant)
            starts.append(len(columns))
            columns += its_columns
            factors += its_factors
        self._pass_new_columns()
        matrix = np.array(starts, np.int32), np.array(columns, np.int32), np.array(factors, float)
        self._check(self.highs.addRows(len(lows), np.array(lows, float), np.array(highs, float), len(columns), *matrix))

    def value(self, values: Any, variable: Any) -> float:
        return values[self.column[id(variable)]]

    def run(
        self, start: list[tuple[Any, int]], on_solution: Callable[[Any], object], should_stop: Callable[[float], bool]
    ) -> HighsResult:
        """Solve from the given values of the integer variables. `should_stop` gets the current lower bound.

        After a run that is not finished, this object must not be used again.
        """
        highs, watch = self.highs, WatchedRun(self.clock, on_solution, should_stop)
        highs.clearSolver()  # The last solution would serve as a start.
        if self.own_first_search is None:
            highs.setOptionValue(_FIRST_SOLUTION_SEARCH, not start)
        if start and not self._set_start(start):
            return HighsResult(False, None, -math.inf)
        if not self._watched(watch):
            return HighsResult(False, watch.values, -math.inf)

        status, info = highs.getModelStatus(), highs.getInfo()
        if status in (ModelStatus.kUnbounded, ModelStatus.kUnboundedOrInfeasible):
            return self._run_without_objective()
        if status == ModelStatus.kMemoryLimit:
            raise MemoryError
        if status == ModelStatus.kInfeasible:
            return HighsResult(True, None, math.inf)
        feasible = info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
        lower = info.mip_dual_bound if info.valid and not self.is_linear_program else -math.inf
        values = np.array(highs.getSolution().col_value) if feasible else None
        return HighsResult(status == ModelStatus.kOptimal, values, lower)

    def _watched(self, watch: WatchedRun) -> bool:
        self.highs.setOptionValue("time_limit", float(min(self.own_time_limit, self.clock.remaining)))
        return watch.run(self.highs)

    def _set_start(self, start: list[tuple[Any, int]]) -> bool:
        """Find the other variables' values too. Returns whether HiGHS came back.

        Given a partial start, HiGHS would do this itself, and report the lower bounds of that search as the model's.
        """
        highs, count = self.highs, len(start)
        columns, values = np.array(sorted((self.column[id(variable)], value) for variable, value in start)).T
        columns, values = columns.astype(np.int32), values.astype(float)
        _, _, _, lows, ups, _ = highs.getCols(count, columns)
        values, most_nodes = np.clip(values, lows, ups), highs.getOptionValue("mip_max_nodes")[1]
        highs.changeColsBounds(count, columns, values, values)
        highs.setOptionValue("mip_max_nodes", highs.getOptionValue("mip_max_start_nodes")[1])
        if not self._watched(WatchedRun(self.clock, lambda _: None, lambda _: False)):
            return False
        whole = highs.getSolution()
        is_whole = highs.getInfo().primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
        highs.setOptionValue("mip_max_nodes", most_nodes)
        highs.changeColsBounds(count, columns, lows, ups)
        highs.clearSolver()
        if is_whole:
            highs.setSolution(len(self.variables), np.arange(len(self.variables), dtype=np.int32), whole.col_value)
        return True

    def run_capped(self, variable: Any, cap: float, on_solution: Callable[[Any], object]) -> HighsResult:
        """Solve with the variable at most `cap`, for this run only."""
        row = self.highs.getNumRow()
        self.highs.addRow(-math.inf, cap, 1, np.array([self.column[id(variable)]], np.int32), np.ones(1))
        answer = self.run([], on_solution, lambda _: False)
        if answer.finished:
            self.highs.changeRowBounds(row, -math.inf, math.inf)
        return answer

    def _run_without_objective(self) -> HighsResult:
        """HiGHS may not know whether a model whose relaxation is unbounded has any solution."""
        count = len(self.variables)
        self.highs.changeColsCost(count, np.arange(count, dtype=np.int32), np.zeros(count))
        answer = self.run([], lambda _: None, lambda _: False)
        if answer.values is not None:
            raise InputError(f"the objective {self.objective.name} is unbounded; give its variables bounds")
        return HighsResult(answer.finished, None, math.inf if answer.finished else -math.inf)

    def _column_of(self, variable: Any) -> int:
        """Cuts and Pyomo's transformations use variables that lie outside the model's active blocks."""
        if id(variable) not in self.column:
            self.column[id(variable)] = len(self.variables)
            self.variables.append(variable)
        return self.column[id(variable)]

    def _pass_new_columns(self) -> None:
        first = self.highs.getNumCol()
        new = self.variables[first:]
        for variable in new:
            self.clock.check()
            if not (variable.is_continuous() or variable.is_integer() or variable.fixed):
                raise InputError(f"the domain of {variable.name} has gaps, so HiGHS cannot solve this model")
        ends = np.array([(v.value, v.value) if v.fixed else _as_limits(*v.bounds) for v in new], float).reshape(-1, 2)
        self._check(self.highs.addVars(len(new), ends[:, 0].copy(), ends[:, 1].copy()))
        integers = first + np.flatnonzero([variable.is_integer() for variable in new]).astype(np.int32)
        self.highs.changeColsIntegrality(len(integers), integers, np.ones(len(integers), np.uint8))
        self.is_linear_program &= not len(integers)

    def _terms(self, expression: Any, owner: Any) -> tuple[list[int], list[float], float]:
        terms = generate_standard_repn(expression, quadratic=False)
        if not terms.is_linear():
            raise InputError(f"{owner.name} is not linear, so HiGHS cannot solve this model")
        return list(map(self._column_of, terms.linear_vars)), list(terms.linear_coefs), terms.constant

    @staticmethod
    def _check(status: Any) -> None:
        if status == highspy.HighsStatus.kError:
            raise InputError("HiGHS rejects the model; a coefficient may be too large")


def _as_limits(low: float | None, high: float | None) -> tuple[float, float]:
    return -math.inf if low is None else low, math.inf if high is None else high
