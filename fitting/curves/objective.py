"""The cost of a shape: the metric, once c0 and c1 are the best for that shape."""

from collections.abc import Mapping

import numpy as np

from ctr._base.errors import InputError
from fitting.curves.curve import Curve
from fitting.curves.family import Family
from fitting.curves.lines import best_line
from fitting.curves.metrics import Metric
from fitting.series import Floats, Series

Ranges = Mapping[str, tuple[float, float]]

WORST = 1e300


class Objective:
    """Points are rows along the family's `parameters`. `size` is the largest size measured."""

    def __init__(self, family: Family, metric: Metric, targets: Series, size: float, ranges: Ranges) -> None:
        self.family, self.metric, self.targets, self.size = family, metric, targets, size
        limits = [ranges.get(parameter.name, (parameter.low, parameter.high)) for parameter in family.parameters]
        self.low, self.high = np.array(limits, dtype=float).reshape(-1, 2).T
        self.c0_range = ranges.get("c0", (0.0, np.inf)) if family.has_offset else (0.0, 0.0)
        axes = {"c0", *(parameter.name for parameter in family.parameters)}
        self._derived_ranges = {name: limit for name, limit in ranges.items() if name not in axes}

        # A forecast far beyond the measurements would drown them in an absolute metric, so it is scaled down to them.
        self.times = times = targets.limits
        self._sides = targets.sides
        # An upper bound is a lower bound on the negative time.
        self._signs = np.where(targets.too_fast, -1.0, 1.0)
        self._shrink = np.minimum(1, times[targets.sizes <= size].max() / times)
        self._times = times * self._shrink
        self._weights = 1 / times if metric.relative else self._shrink / self._times.max()
        self._log_weights = np.log(self._weights)
        self._c0_unit = 1 / self._weights.max()

    def confine(self, points: Floats) -> Floats:
        """The nearest points within the ranges."""
        points = np.minimum(np.maximum(points, self.low), self.high)
        if not self._derived_ranges:
            return points
        shape = self.family.shape(points, self.size)
        shape |= {name: np.clip(shape[name], *limit) for name, limit in self._derived_ranges.items()}
        return self.family.point(shape, self.size)

    def __call__(self, points: Floats) -> Floats:
        return self.cost(self._solve(points)[2])

    def cost(self, predicted: Floats) -> Floats:
        """The metric for rows of predictions at the targets. A bound that is met costs nothing."""
        predicted = predicted * self._shrink
        predicted = np.where(self._sides * (predicted - self._times) > 0, self._times, predicted)
        costs = self.metric.cost(self._times, predicted)
        return np.where(costs < WORST, costs, WORST)

    def curve(self, point: Floats) -> Curve:
        c0, log_c1, _ = self._solve(point[None])
        shape = {name: float(value) for name, value in self.family.shape(point, self.size).items()}
        # Exact data without an offset leaves a c0 of rounding errors.
        is_rounding = abs(c0[0]) < 1e-9 * self.times.min() and self.c0_range[0] <= 0 <= self.c0_range[1]
        return Curve(self.family, 0.0 if is_rounding else float(c0[0]), float(log_c1[0]), shape)

    def _solve(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        log_b = self.family.log_growth_at(points, self.size, self.targets.sizes) + self._log_weights
        top = log_b.max(axis=1)
        a, b = self._weights * self._c0_unit, np.exp(log_b - top[:, None])
        low, high = self.c0_range
        c0, c1 = best_line(
            self._signs * a,
            self._signs * b,
            self._signs * self.times * self._weights,
            self._sides != 0,
            self.metric.power or 2,
            (low / self._c0_unit, high / self._c0_unit),
        )
        return c0 * self._c0_unit, np.log(c1) - top, (c0[:, None] * a + c1[:, None] * b) / self._weights


def check_ranges(family: Family, ranges: Ranges) -> dict[str, tuple[float, float]]:
    """`ranges` as pairs of floats, refused unless each names a coefficient that the family can vary."""
    with np.errstate(all="ignore"):
        names = ["c0"] * family.has_offset + list(family.shape(np.ones(len(family.parameters)), 1.0))
    checked = {}
    for name, limits in ranges.items():
        if name not in names:
            raise InputError(f"{family.name} has no range for {name!r}; it has: {', '.join(names) or 'none'}")
        try:
            low, high = map(float, limits)
        except (TypeError, ValueError):
            raise InputError(f"the range of {name} must be two numbers, not {limits!r}") from None
        if not low <= high or (name != "c0" and not np.isfinite(high - low)):
            raise InputError(f"the range of {name} must be finite and run from low to high, not {low:g} to {high:g}")
        checked[name] = (low, high)
    return checked
