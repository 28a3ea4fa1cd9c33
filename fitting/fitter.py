"""From runs to a model."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from fitting.annealer import Schedule
from fitting.errors import InputError
from fitting.families import AUTOMATIC, LinLog, find_families
from fitting.family import Family
from fitting.forecast import Forecast
from fitting.metrics import Metric, find_metric
from fitting.model import Candidate, Model, Settings
from fitting.objective import Objective, Ranges, check_ranges
from fitting.screening import screen
from fitting.search import search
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
    aside outliers and a start-up range, and holds the formula to the weighted forecast. Naming one `family` together
    with a `metric` or `ranges` gives a plain fit instead: the least value of the metric over all the runs.

    A size may repeat, or have a list of times. Runs flagged in `timed_out` count only as lower bounds.
    `ranges` limits coefficients, as in `{"i": (1, 3), "c0": (0, 0)}`.
    """
    series = Series.of(sizes, times, timed_out)
    families = find_families(family)
    if ranges and len(families) > 1:
        raise InputError("ranges need a single family, since a coefficient means something else in each")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"the seed must be a whole number from 0 up, not {seed!r}")
    is_baseline = isinstance(families[0], LinLog) and len(families) == 1
    settings = Settings(
        families=families,
        metric=find_metric(metric or ("log" if is_baseline else "relative")),
        plain=len(families) == 1 and (metric is not None or bool(ranges) or is_baseline),
        seed=int(seed),
        ranges=check_ranges(families[0], ranges or {}),
        schedule=schedule or Schedule(),
    )
    return fit_series(series, settings)


def fit_series(series: Series, settings: Settings) -> Model:
    series.check_enough_sizes()
    # The search tries shapes that overflow, and gives them the worst cost.
    with np.errstate(all="ignore"):
        # What is an outlier must not depend on whether the family that was asked for suits the runs.
        judges = find_families([*AUTOMATIC, *settings.families])
        screening = screen(judges, series)
        used = series if settings.plain else series.where(~screening.outliers & ~screening.start_up)
        same = judges == settings.families and len(used) == np.sum(~screening.outliers & ~screening.start_up)
        forecast = screening.forecast if same else Forecast(settings.families, used)

        ranking = forecast.ranking()
        family = ranking[0][1].family
        targets = series if settings.plain else _guided_targets(used, forecast)
        objective = Objective(family, settings.metric, targets, forecast.evidence.forms.size, settings.ranges)
        # As in Akaike's criterion, a free exponent must pay for itself.
        tolerance = 1.0 if settings.plain else np.exp((settings.metric.power or 2) / len(targets))
        curve, history = search(objective, forecast.hints(family), tolerance, settings.schedule, settings.seed)
    return Model(
        curve=curve,
        candidates=(Candidate(ranking[0][0], curve), *(Candidate(*entry) for entry in ranking[1:])),
        runs=series,
        outliers=screening.outliers,
        start_up=screening.start_up,
        last_size_departs=screening.last_size_departs,
        history=history,
        settings=settings,
    )


def _guided_targets(series: Series, forecast: Forecast) -> Series:
    """The typical time at each size, and the forecast's median at three larger sizes."""
    points = forecast.evidence.points
    ladder = points.sizes[-1] * _SIZE_HORIZON ** np.linspace(0, 1, 13)[1:] ** 2
    growth = forecast.log_quantile(ladder, 0.5) - points.log_times[-1]
    horizon = np.interp(np.log(_TIME_HORIZON), np.maximum.accumulate(growth), ladder)
    anchors = np.repeat(np.geomspace(points.sizes[-1], horizon, 4)[1:], max(1, round(len(points.sizes) / 3)))

    # Where some runs timed out, the ones that finished are the fast ones, so the forecast speaks for that size.
    bounds = series.where(series.timed_out)
    complete = ~np.isin(points.sizes, bounds.sizes)
    forecast_sizes = np.r_[points.sizes[~complete], anchors]
    forecast_times = np.exp(np.clip(forecast.log_quantile(forecast_sizes, 0.5), -700, 700))
    known = Series.of(
        np.r_[points.sizes[complete], forecast_sizes], np.r_[np.exp(points.log_times[complete]), forecast_times]
    )
    return known + bounds.where(~np.isin(bounds.sizes, points.sizes))
