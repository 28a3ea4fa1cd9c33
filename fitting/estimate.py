"""What a fit has found: a formula, its predictions and their intervals."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ctr._base.errors import InputError
from fitting.bayes.forecast import Forecast
from fitting.crossing import within_runs
from fitting.curves.annealer import Schedule
from fitting.curves.curve import Curve
from fitting.curves.family import Family
from fitting.curves.metrics import Metric, evaluate
from fitting.series import Flags, Floats, Series, positive

_LARGEST_SIZE = 1e18
_PLAUSIBLE = 0.05


@dataclass(frozen=True)
class Settings:
    """How a model was fitted. A `plain` fit minimises the metric over all the runs and heeds nothing else."""

    families: tuple[Family, ...]
    metric: Metric
    plain: bool
    seed: int
    ranges: dict[str, tuple[float, float]]
    schedule: Schedule


class LikelyCurve(NamedTuple):
    probability: float
    curve: Curve

    @property
    def family(self) -> str:
        return self.curve.family.name


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """Users meet it as `Model`, which adds showing and saving."""

    curve: Curve
    candidates: tuple[LikelyCurve, ...]
    """The chosen family, then the runners-up."""
    runs: Series
    outliers: Flags
    """One flag for each of `runs`, as in `start_up`. Unless the fit is plain, flagged runs were set aside."""
    start_up: Flags
    last_size_departs: bool
    history: Floats
    """The cost of each chain (column) at the start and after each temperature (row)."""
    settings: Settings

    @property
    def family(self) -> str:
        return self.curve.family.name

    @property
    def coefficients(self) -> dict[str, float]:
        return self.curve.coefficients

    @property
    def trusted(self) -> Series:
        """The runs that the intervals rest on."""
        return self.runs if self.settings.plain else self.runs.where(~self.outliers)

    @property
    def used(self) -> Series:
        """The runs that the formula rests on."""
        return self.runs if self.settings.plain else self.runs.where(~self.outliers & ~self.start_up)

    @property
    def holds_from(self) -> float:
        """The smallest size that the formula is meant for, if the regime changes below it, and otherwise 0."""
        return float(self.used.sizes.min()) if self.start_up.any() and not self.settings.plain else 0.0

    @property
    def cannot_tell_growth(self) -> bool:
        """Whether an exponential is plausible, but was passed over for lack of evidence."""
        explosive = sum(each.probability for each in self.candidates if each.curve.family.is_explosive)
        is_passed_over = explosive > _PLAUSIBLE and not self.curve.family.is_explosive
        return is_passed_over and self._forecast.has_only_begun_to_rise

    @property
    def metrics(self) -> dict[str, float]:
        """Every metric over the finished runs that the fit rests on."""
        runs = self.used.finished
        return self.score(runs.sizes, runs.times)

    def score(self, sizes: ArrayLike, times: ArrayLike) -> dict[str, float]:
        """Every metric over other measurements."""
        runs = Series.of(sizes, times)
        return evaluate(runs.times, self.predict(runs.sizes), [self.settings.metric])

    def predict(self, sizes: ArrayLike) -> Floats:
        """The time of a typical run at each size: the formula's value, or in an earlier regime the forecast's."""
        checked = positive(sizes, "size")
        predicted, earlier = self.curve(checked), checked < self.holds_from
        if earlier.any():
            predicted[earlier] = np.exp(self._forecast.log_quantile(checked[earlier], 0.5))
        return predicted

    def interval(self, sizes: ArrayLike, level: float = 0.9) -> tuple[Floats, Floats]:
        """The times between which a single run lies with probability `level`.

        This covers noise, and doubt about the coefficients, about the family, and whether any formula keeps holding.
        """
        if not 0 < level < 1:
            raise InputError(f"the level must lie between 0 and 1, such as 0.9, not {level:g}")
        checked = positive(sizes, "size")
        with np.errstate(over="ignore"):
            low, high = (
                np.exp(self._forecast.log_quantile(checked.ravel(), probability)).reshape(checked.shape)
                for probability in ((1 - level) / 2, (1 + level) / 2)
            )
        predicted = self.predict(checked)
        return np.minimum(low, predicted), np.maximum(high, predicted)

    def largest_size(self, budget: float, level: float | None = None) -> float:
        """The size at which the predicted time first rises above `budget`; 0 if no size fits, inf if it never does.

        With a `level`, the same for the upper end of that interval. Round the result down for a whole size.
        Where the runs themselves cross the budget, the answer lies between the two sizes that show it.
        """
        budget = positive(budget, "budget").item()
        typical = self._crossing(budget, None)
        if not self.settings.plain:
            typical = within_runs(typical, budget, self.runs, self.outliers)
        return typical if level is None else min(typical, self._crossing(budget, level))

    def _crossing(self, budget: float, level: float | None) -> float:
        def fits(sizes: Floats) -> Flags:
            return (self.predict(sizes) if level is None else self.interval(sizes, level)[1]) <= budget

        # Formulas such as p^2 / log2(p) turn round at small sizes, so the search goes outwards from the measurements.
        smallest = self.trusted.sizes.min()
        sizes = np.r_[np.unique(self.trusted.sizes), np.geomspace(self.trusted.sizes.max(), _LARGEST_SIZE, 200)[1:]]
        inside = fits(sizes)
        if not inside.any():
            sizes = np.geomspace(min(1.0, smallest), smallest, 50)
            inside = fits(sizes)
            if not inside.any():
                return 0.0
        rises = np.flatnonzero(inside[:-1] & ~inside[1:])
        if not rises.size:
            return math.inf
        low, high = sizes[rises[0]], sizes[rises[0] + 1]
        for _ in range(12):
            sizes = np.linspace(low, high, 17)
            last = np.flatnonzero(np.r_[True, fits(sizes[1:-1])])[-1]
            low, high = sizes[last], sizes[last + 1]
        # Rounding must not turn an answer of 100 into 99.999999, and then into 99.
        return float(f"{high:.10g}")

    def text(self) -> str:
        return self.curve.text()

    def latex(self) -> str:
        return self.curve.latex()

    @cached_property
    def _forecast(self) -> Forecast:
        with np.errstate(all="ignore"):
            return Forecast(self.settings.families, self.trusted)
