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

from ctr.errors import InputError, quoted
from ctr.solvers.clock import Clock
from ctr.solvers.ip.watch import Watch

Status = highspy.HighsModelStatus
# Presolve now and then removes the optimum of a big-M model, and then calls another scheme optimal.
DEFAULTS = {"output_flag": False, "mip_abs_gap": 0.0, "presolve": "off"}


class OutOfTimeError(Exception):
    """The time ran out before HiGHS had the model."""


class Outcome(NamedTuple):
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


class Highs:
    def __init__(self, model: pyo.ConcreteModel, clock: Clock, options: Mapping[str, object]) -> None:
        self.clock, self.highs = clock, configured(options)
        self.variables = list(model.component_data_objects(pyo.Var))
        self.column = {id(variable): column for column, variable in enumerate(self.variables)}
        self.own_time_limit = self.highs.getOptionValue("time_limit")[1]

        lows, highs = zip(*((v.value, v.value) if v.fixed else _finite(*v.bounds) for v in self.variables), strict=True)
        self._check(self.highs.addVars(len(lows), np.array(lows, float), np.array(highs, float)))
        integers = np.flatnonzero([variable.is_integer() for variable in self.variables]).astype(np.int32)
        self.highs.changeColsIntegrality(len(integers), integers, np.ones(len(integers), np.uint8))
        self.is_linear_program = not len(integers)

        objectives = list(model.component_data_objects(pyo.Objective, active=True))
        if len(objectives) != 1:
            raise InputError(f"the model needs one active objective, and has {len(objectives)}")
        columns, factors, constant = self._terms(objectives[0].expr * int(objectives[0].sense), objectives[0])
        self._check(self.highs.changeColsCost(len(columns), np.array(columns, np.int32), np.array(factors, float)))
        self.highs.changeObjectiveOffset(constant)
        self.add(model.component_data_objects(pyo.Constraint, active=True))

    def add(self, constraints: Iterable[Any]) -> None:
        lows, highs, starts, columns, factors = [], [], [], [], []  # type: ignore[var-annotated]
        for constraint in constraints:
            if self.clock.flag[0]:
                raise OutOfTimeError
            low, body, high = constraint.to_bounded_expression(evaluate_bounds=True)
            its_columns, its_factors, constant = self._terms(body, constraint)
            low, high = _finite(low, high)
            lows.append(low - constant)
            highs.append(high - constant)
            starts.append(len(columns))
            columns += its_columns
            factors += its_factors
        matrix = np.array(starts, np.int32), np.array(columns, np.int32), np.array(factors, float)
        self._check(self.highs.addRows(len(lows), np.array(lows, float), np.array(highs, float), len(columns), *matrix))

    def value(self, values: Any, variable: Any) -> float:
        return values[self.column[id(variable)]]

    def run(
        self, start: list[tuple[Any, int]], on_solution: Callable[[Any], object], should_stop: Callable[[float], bool]
    ) -> Outcome:
        """Solve from the given values of the integer variables. `should_stop` gets the current lower bound.

        After a run that is not finished, this object must not be used again.
        """
        highs, watch = self.highs, Watch(self.clock, on_solution, should_stop)
        if start:
            columns = np.array([self.column[id(variable)] for variable, _ in start], np.int32)
            highs.setSolution(len(start), columns, np.array([value for _, value in start], float))
        highs.setOptionValue("time_limit", float(min(self.own_time_limit, self.clock.remaining)))
        if not watch.run(highs):
            return Outcome(False, watch.values, -math.inf)

        status, info = highs.getModelStatus(), highs.getInfo()
        if status == Status.kInfeasible:
            return Outcome(True, None, math.inf)
        feasible = info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
        lower = info.mip_dual_bound if info.valid and not self.is_linear_program else -math.inf
        return Outcome(status == Status.kOptimal, np.array(highs.getSolution().col_value) if feasible else None, lower)

    def _terms(self, expression: Any, owner: Any) -> tuple[list[int], list[float], float]:
        terms = generate_standard_repn(expression, quadratic=False)
        if not terms.is_linear():
            raise InputError(f"{owner.name} is not linear, so HiGHS cannot solve this model")
        return [self.column[id(variable)] for variable in terms.linear_vars], list(terms.linear_coefs), terms.constant

    @staticmethod
    def _check(status: Any) -> None:
        if status == highspy.HighsStatus.kError:
            raise InputError("HiGHS rejects the model; a coefficient may be too large")


def _finite(low: float | None, high: float | None) -> tuple[float, float]:
    return -math.inf if low is None else low, math.inf if high is None else high
