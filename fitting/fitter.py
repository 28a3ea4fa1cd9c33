"""From runs to a model."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from ctr._base.errors import InputError
from fitting.bayes.forecast import Forecast
from fitting.bayes.points import Points
from fitting.bayes.screening import screen
from fitting.curves.annealer import Schedule
from fitting.curves.families import AUTOMATIC, LinLog, find_families
from fitting.curves.family import Family
from fitting.curves.metrics import Metric, find_metric
from fitting.curves.objective import Objective, Ranges, check_ranges
from fitting.curves.search import quick_fit, search
from fitting.estimate import LikelyCurve, Settings
from fitting.model import Model
from fitting.series import Series

# The formula is held to the forecast until the size or the time has grown by these factors, whichever comes first.
_SIZE_HORIZON = 8.0
_TIME_HORIZON = 1e4


def fit(
    sizes: ArrayLike,
    times: ArrayLike,
    family: str | Family | Iterable[str | Family] = "auto",
    metric: str | Metric | None = None,
    seed: int = 0,
    *,
    timed_out: ArrayLike | None = None,
    ranges: Ranges | None = None,
    schedule: Schedule | None = None,
) -> Model:
    """Model `times` as a function of `sizes`.

    By default the fit aims at predicting larger sizes: it weighs the families (a list narrows or extends them), sets
    aside outliers and an earlier regime, and holds the formula to the forecast. Naming one `family` together
    with a `metric` or `ranges` gives a plain fit instead: the least value of the metric over all the runs.

    A size may repeat, or have a list of times. Runs flagged in `timed_out` count only as lower bounds, and
    times of 0 as upper bounds. `ranges` limits coefficients, as in `{"i": (1, 3), "c0": (0, 0)}`.
    """
    return fit_series(Series.of(sizes, times, timed_out), read_settings(family, metric, seed, ranges, schedule))


def read_settings(
    family: str | Family | Iterable[str | Family],
    metric: str | Metric | None,
    seed: int,
    ranges: Ranges | None,
    schedule: Schedule | None,
) -> Settings:
    families = find_families(family)
    if ranges and len(families) > 1:
        raise InputError("ranges need a single family, since a coefficient means something else in each")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"the seed must be a whole number from 0 up, not {seed!r}")
    is_baseline = isinstance(families[0], LinLog) and len(families) == 1
    return Settings(
        families=families,
        metric=find_metric(metric or ("log" if is_baseline else "relative")),
        plain=len(families) == 1 and (metric is not None or bool(ranges) or is_baseline),
        seed=int(seed),
        ranges=check_ranges(families[0], ranges or {}),
        schedule=schedule or Schedule(),
    )


def fit_series(series: Series, settings: Settings) -> Model:
    series.check_enough_sizes()
    # The search tries shapes that overflow, and gives them the worst cost.
    with np.errstate(all="ignore"):
        # What is an outlier must not depend on whether the family that was asked for suits the runs.
        judges = find_families([*AUTOMATIC, *settings.families])
        screening = screen(judges, series)
        trusted = series if settings.plain else series.where(~screening.outliers)
        same = judges == settings.families and len(trusted) == np.sum(~screening.outliers)
        forecast = screening.forecast if same else Forecast(settings.families, trusted)

        ranking = forecast.ranking()
        gentle = tuple(family for family in settings.families if not family.is_explosive)
        if 0 < len(gentle) < len(ranking) and forecast.has_only_begun_to_rise:
            # An exponential could be out by many orders of magnitude. It stays a runner-up, and in the intervals.
            chosen = Forecast(gentle, trusted)
            ranking.sort(key=lambda ranked: ranked[1] is not chosen.ranking()[0][1])
        else:
            chosen = forecast
        (probability, family), *others = ranking
        size = forecast.points.sizes[-1]
        typical = _typical_times(forecast.points)
        typical = typical.where(typical.sizes > series.sizes[screening.start_up].max(initial=0))
        targets = series if settings.plain else typical + _anchors(chosen, len(typical.finished))
        noise = None if settings.plain else forecast.noise
        objective = Objective(family, settings.metric, targets, size, settings.ranges)
        curve, history = search(objective, chosen.hints(family), noise, settings.schedule, settings.seed)
        runners_up = [
            LikelyCurve(
                share, quick_fit(Objective(other, settings.metric, typical, size, {}), forecast.hints(other)[0].point)
            )
            for share, other in others
        ]
    return Model(
        curve=curve,
        candidates=(LikelyCurve(probability, curve), *runners_up),
        runs=series,
        outliers=screening.outliers,
        start_up=screening.start_up,
        last_size_departs=screening.last_size_departs,
        history=history,
        settings=settings,
    )


def _typical_times(points: Points) -> Series:
    bounds = points.bounds
    finished = Series(points.sizes, np.exp(points.log_times), np.zeros(len(points.sizes), dtype=bool))
    return finished + Series(bounds.sizes, np.where(bounds.sides > 0, np.exp(bounds.log_times), 0), bounds.sides > 0)


def _anchors(forecast: Forecast, measurements: int) -> Series:
    """The forecast at three larger sizes, repeated until together they weigh about as much as the measurements."""
    points = forecast.points
    ladder = points.sizes[-1] * _SIZE_HORIZON ** np.linspace(0, 1, 13)[1:] ** 2
    growth = forecast.log_quantile(ladder, 0.5) - points.log_times[-1]
    horizon = np.interp(np.log(_TIME_HORIZON), np.maximum.accumulate(growth), ladder)
    sizes = np.repeat(np.geomspace(points.sizes[-1], horizon, 4)[1:], max(1, round(measurements / 3)))
    return Series.of(sizes, np.exp(np.clip(forecast.log_quantile(sizes, 0.5), -700, 700)))
