"""The best curve of one family: anneal, polish, and prefer round exponents where they do as well."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from ctr._base.errors import InputError
from fitting.curves.annealer import Schedule, anneal
from fitting.curves.curve import Curve
from fitting.curves.objective import WORST, Objective
from fitting.series import Flags, Floats

# Relative errors below this are rounding, and no reason to give up a round exponent.
_ROUNDING = 1e-11
# A round exponent is kept if it makes the errors no more than this much larger.
_ROUNDNESS = 1.4


class Hint(NamedTuple):
    """A likely point of a family's search, and the axes on which its value is a round one."""

    point: Floats
    is_round: Flags


def search(
    objective: Objective, hints: Sequence[Hint], noise: float | None, schedule: Schedule, seed: int
) -> tuple[Curve, Floats]:
    """The curve and the annealing history. Some chains start at the hints.

    Given the relative `noise` of the targets, a hint's round exponents are kept unless they fit clearly worse.
    """
    random = np.random.default_rng(seed)
    widths = objective.high - objective.low
    starts = objective.low + widths * random.random((schedule.chains, len(widths)))
    for chain, (point, _) in enumerate(hints[: schedule.chains // 3]):
        starts[chain] = point
    ends, history = anneal(objective, objective.confine, starts, widths, schedule, random)

    candidates = [(np.zeros(len(widths), dtype=bool), ends[0]), *_round_starts(hints[:4])]
    # To fit more closely than the noise is no merit.
    floor = objective.cost(objective.times * (1 + _ROUNDING + (noise or 0)))
    tolerance = 1 if noise is None else _ROUNDNESS ** (objective.metric.power or 2)
    scored = []
    for held, start in candidates:
        point = _polish_shape(objective, start, ~held)
        scored.append(((objective(point[None])[0] + floor) / tolerance ** held.sum(), -held.sum(), point))
    point = min(scored, key=lambda entry: entry[:2])[2]
    if objective(point[None])[0] >= WORST:
        family, metric = objective.family.name, objective.metric.name
        raise InputError(f"no {family} model within the ranges has a finite {metric} on these measurements")
    curve = objective.curve(point) if objective.metric.power else _polish_everything(objective, point)
    return curve, history


def quick_fit(objective: Objective, point: Floats) -> Curve:
    """A curve for a runner-up: the best along the first parameter through `point`, on ever finer grids."""
    if len(point):
        low, high = objective.low[0], objective.high[0]
        for _ in range(5):
            grid = np.tile(point, (41, 1))
            grid[:, 0] = np.linspace(low, high, len(grid))
            best = int(objective(grid).argmin())
            point, low, high = grid[best], grid[max(best - 1, 0), 0], grid[min(best + 1, len(grid) - 1), 0]
    return objective.curve(point)


def _round_starts(hints: Sequence[Hint]) -> list[tuple[Flags, Floats]]:
    """The distinct ways to hold a hint's round values, or all but its first few, each with a point to start from."""
    starts = {}
    for point, is_round in reversed(hints):
        for first_held in range(len(point)):
            held = is_round & (np.arange(len(point)) >= first_held)
            if held.any():
                starts[held.tobytes(), point[held].tobytes()] = held, point
    return list(starts.values())


def _polish_shape(objective: Objective, start: Floats, free: Flags) -> Floats:
    def placed(values: Floats) -> Floats:
        point = start.copy()
        point[free] = values
        return objective.confine(point[None])

    steps = 0.002 * (objective.high - objective.low)[free]
    # The first simplex must point into the range, where the cost is not flat.
    steps *= np.where(start < (objective.low + objective.high) / 2, 1, -1)[free]
    return placed(_descend(lambda values: objective(placed(values))[0], placed(start[free])[0, free], steps))[0]


def _polish_everything(objective: Objective, start: Floats) -> Curve:
    """For a metric with no exact c0 and c1: move them along with the shape, from their least-squares values."""
    first, family, size = objective.curve(start), objective.family, objective.size
    at_size = np.array([size])
    log_term = max(first.log_c1 + family.log_growth_at(start, size, at_size)[0], np.log(first(size)[0]) - 30)

    def curve(values: Floats) -> Curve:
        point = objective.confine(values[None, 2:])[0] if len(start) else start
        c0 = np.clip(first.c0 + values[0] * objective.times.min(), *objective.c0_range)
        log_c1 = log_term + values[1] - family.log_growth_at(point, size, at_size)[0]
        shape = {name: float(value) for name, value in family.shape(point, size).items()}
        return replace(first, c0=float(c0), log_c1=float(log_c1), shape=shape)

    def cost(values: Floats) -> float:
        return float(objective.cost(curve(values)(objective.targets.sizes)))

    steps = np.r_[0.05, 0.05, 0.002 * (objective.high - objective.low)]
    return curve(_descend(cost, _descend(cost, np.r_[0, 0, start], steps), steps))


def _descend(cost: Callable[[Floats], float], start: Floats, steps: Floats) -> Floats:
    """Nelder-Mead, which needs no gradient: MAPE has a kink at its minimum."""
    if not len(start):
        return start
    options = {
        "initial_simplex": np.vstack([start, start + np.diag(steps)]),
        "xatol": 1e-7,
        "fatol": np.inf,
        "maxfev": 150 * len(start),
    }
    return minimize(cost, start, method="Nelder-Mead", options=options).x
