"""Simulated annealing with many chains advancing together (Burger, Nguyen and Bischof 2022, section 4.2)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ctr._base.errors import InputError
from fitting.series import Floats


@dataclass(frozen=True)
class Schedule:
    """How long the annealer searches. At temperature T, a step that multiplies the cost by x is taken with
    probability x^(-1/T), so one schedule serves every metric and unit."""

    chains: int = 24
    temperatures: int = 25
    steps_per_temperature: int = 6
    first_temperature: float = 1.0
    last_temperature: float = 1e-3
    backtrack_after: int = 12
    """A chain returns to its best point after this many steps that did not improve on it."""

    def __post_init__(self) -> None:
        for name in ("chains", "temperatures", "steps_per_temperature", "backtrack_after"):
            value = getattr(self, name)
            if not isinstance(value, int | np.integer) or value < 1:
                raise InputError(f"{name} must be a positive whole number, not {value!r}")
        if not 0 < self.last_temperature <= self.first_temperature < np.inf:
            raise InputError("temperatures must be positive, and the last no higher than the first")


def anneal(
    cost: Callable[[Floats], Floats],
    confine: Callable[[Floats], Floats],
    starts: Floats,
    widths: Floats,
    schedule: Schedule,
    random: np.random.Generator,
) -> tuple[Floats, Floats]:
    """The best point of each chain, best first, and each chain's cost at the start and after each temperature.

    `cost` and `confine` take one point a row. `starts` has a row for each chain, and `widths` is the extent of the
    search along each axis.
    """
    points = confine(starts)
    costs = cost(points)
    best_points, best_costs = points.copy(), costs.copy()
    reach = np.full(len(points), 0.1)
    failures = np.zeros(len(points), dtype=int)
    history = [costs.copy()]
    for temperature in np.geomspace(schedule.first_temperature, schedule.last_temperature, schedule.temperatures):
        for step in range(schedule.steps_per_temperature):
            # Cauchy steps are mostly short, and now and then leave a valley. Every other step heads along the line to
            # another chain instead, which follows a narrow valley that both have found.
            jumps = random.standard_cauchy(points.shape)
            alone = step % 2 == 0 or len(points) == 1
            towards = best_points[random.integers(len(points), size=len(points))] - points
            proposals = confine(points + (reach[:, None] * widths * jumps if alone else 0.5 * jumps[:, :1] * towards))
            proposed = cost(proposals)
            taken = proposed * random.random(len(points)) ** temperature <= costs
            points[taken], costs[taken] = proposals[taken], proposed[taken]
            if alone:
                # These factors balance when about a third of the steps is taken.
                reach = np.minimum(reach * np.where(taken, 2, 0.7), 0.3)

            improved = costs < best_costs
            best_points[improved], best_costs[improved] = points[improved], costs[improved]
            failures = np.where(improved, 0, failures + 1)
            stuck = failures >= schedule.backtrack_after
            points[stuck], costs[stuck], failures[stuck] = best_points[stuck], best_costs[stuck], 0
        history.append(costs.copy())
    return best_points[best_costs.argsort(kind="stable")], np.array(history)
