"""HiGHS at work on a built model, in terms of schemes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import pyomo.core as pyo

from ctr.scheme import Choice
from ctr.solvers.clock import Clock
from ctr.solvers.ip.cuts import could_save, to_blame
from ctr.solvers.ip.highs import Highs, OutOfTimeError
from ctr.solvers.ip.model import BasicModel, ResultModel
from ctr.solvers.ip.outline import Outline
from ctr.solvers.problem import Problem


def build(problem: Problem, bound: int, results: bool, clock: Clock) -> BasicModel:
    outline = Outline(problem, bound, results)
    built = (ResultModel if results else BasicModel)(outline)
    for call in outline.calls:
        if clock.flag[0]:
            raise OutOfTimeError
        built.add(call)
    built.finish()
    return built


def switches(built: BasicModel) -> tuple[Mapping[int, Any], Mapping[int, Any]]:
    """The variables `joint` and `stored`, by group."""
    return built.model.joint, getattr(built.model, "stored", {})


def read_choice(built: BasicModel, value: Callable[[Any], float]) -> Choice:
    return built.groups.choice(*([g for g, v in kind.items() if value(v) > 0.5] for kind in switches(built)))


class Session:
    def __init__(self, built: BasicModel, clock: Clock, options: Mapping[str, object]) -> None:
        self.built, self.highs = built, Highs(built.model, clock, options)

    def choice(self, values: Any) -> Choice:
        return read_choice(self.built, lambda variable: self.highs.value(values, variable))

    def start(self, choice: Choice) -> list[tuple[Any, int]]:
        chosen = map(self.built.groups.containing, choice)
        pairs = zip(switches(self.built), chosen, strict=True)
        return [(variable, min(int(g in on), variable.ub)) for kind, on in pairs for g, variable in kind.items()]

    def cut_overflow(self, choice: Choice, bound: int) -> None:
        modes, results = map(self.built.groups.containing, to_blame(self.built.outline.problem, choice, bound))
        self._cut(choice, modes, results)

    def cut_no_cheaper(self, choice: Choice) -> None:
        outline = self.built.outline
        results = could_save(outline.problem, choice) if outline.results else []
        self._cut(choice, *map(self.built.groups.containing, (choice.joint, results)))

    def _cut(self, choice: Choice, *groups: set[int]) -> None:
        """Demand that one of these switches differs from the scheme."""
        chosen = map(self.built.groups.containing, choice)
        changes = [
            1 - kind[group] if group in on else kind[group]
            for kind, on, involved in zip(switches(self.built), chosen, groups, strict=True)
            for group in sorted(involved)
        ]
        cut = pyo.Constraint(expr=(1, sum(changes, 0 * self.built.model.peak[0]), None))
        cut.construct()
        self.highs.add([cut])
