"""HiGHS at work on a built model, in terms of schemes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import pyomo.core as pyo

from ctr._base.clock import Clock, OutOfTimeError
from ctr.model.problem import Problem
from ctr.model.scheme.choice import Choice
from ctr.solvers.ip.combined_model import CombinedModel
from ctr.solvers.ip.cuts import cuts_for
from ctr.solvers.ip.highs import Highs, HighsResult
from ctr.solvers.ip.model import BasicModel, ResultModel
from ctr.solvers.ip.scaled import SLACK, ScaledProblem
from ctr.solvers.ip.storage_model import StorageModel
from ctr.solvers.ip.stretch_model import StretchModel


def build(problem: Problem, bound: int, results: bool, clock: Clock) -> BasicModel:
    scaled = ScaledProblem(problem, bound, results)
    plain, with_results = (StretchModel, CombinedModel) if problem.stretches else (BasicModel, ResultModel)
    if not (problem.tree.storage.is_plain or problem.tie):
        plain = StorageModel
    built = (with_results if results else plain)(scaled)
    for call in scaled.calls:
        clock.check()
        built.add(call)
    built.finish()
    return built


class Session:
    """Its cuts go to HiGHS alone, and leave the model as it is."""

    def __init__(self, built: BasicModel, clock: Clock, options: Mapping[str, object]) -> None:
        self.built, self.highs, self._cuts = built, Highs(built.model, clock, options), cuts_for(built)

    def choice(self, values: Any) -> Choice:
        return self.built.read(lambda variable: self.highs.value(values, variable))

    def cut_overflow(self, choice: Choice, bound: int) -> None:
        self._add(self._cuts.overflow(choice, bound))

    def cut_no_cheaper(self, choice: Choice) -> None:
        self._add(self._cuts.no_cheaper(choice))

    def run_below_bound(self, on_solution: Callable[[Any], object]) -> HighsResult:
        """Solve with the bound narrowed by as much as it is otherwise widened. That proves nothing."""
        scaled, model = self.built.scaled, self.built.model
        return self.highs.run_capped(model.peak[0], scaled.bound - 2 * SLACK, on_solution)

    def _add(self, cut: pyo.Block) -> None:
        with suppress(OutOfTimeError):  # The caller's loop ends for the same reason.
            self.highs.add(cut.component_data_objects(pyo.Constraint))
