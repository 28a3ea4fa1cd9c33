"""Runs that would distort a fit: outliers, and small sizes at which the program behaves differently."""

from dataclasses import dataclass

import numpy as np

from fitting.bayes import regimes
from fitting.bayes.forecast import LEAST_MISS, Forecast
from fitting.curves.family import Family
from fitting.series import Flags, Series

# The density of an outlier's ln time (within a factor of about 7 either way), times the share of runs that are
# outliers, over the odds wanted for calling one so
_OUTLIER_DENSITY = 0.25 * 0.03 / 3
_MOST_ODD_SIZES = 8
# Where more runs than this share are far from their repetitions, that is how the program behaves.
_MOST_ODD_RUNS = 0.1


@dataclass(frozen=True)
class Screening:
    """Flags for the runs, and the forecast from those that are not outliers."""

    outliers: Flags
    start_up: Flags
    last_size_departs: bool
    forecast: Forecast


def screen(families: tuple[Family, ...], series: Series) -> Screening:
    odd_runs = _unlike_their_repetitions(series)
    odd_sizes, forecast = _off_the_trend(families, series.where(~odd_runs))
    outliers = odd_runs | np.isin(series.sizes, odd_sizes)
    change = forecast.change()
    # One size makes no regime, but it is never set aside: it says the most about what comes next.
    last_size_departs = change > forecast.points.sizes[-2]
    start_up = (series.sizes < change) & ~outliers & (not last_size_departs)
    return Screening(outliers, start_up, bool(last_size_departs), forecast)


def _off_the_trend(families: tuple[Family, ...], series: Series) -> tuple[list[float], Forecast]:
    """Sizes but the largest that the others fail to predict, and the forecast without them."""
    forecast = Forecast(families, series)
    count = len(forecast.points.sizes)
    odd_sizes: list[float] = []
    for _ in range(min(count - regimes.LEAST_SIZES, max(1, count // 5), _MOST_ODD_SIZES)):
        log_density, excess = forecast.evidence.left_out()
        suspicion = np.where(np.abs(excess) > LEAST_MISS, np.log(_OUTLIER_DENSITY) - log_density, 0)[:-1]
        if not suspicion.max() > 0:
            break
        odd_sizes.append(forecast.points.sizes[suspicion.argmax()])
        forecast = Forecast(families, series.where(~np.isin(series.sizes, odd_sizes)))
    return odd_sizes, forecast


def _unlike_their_repetitions(series: Series) -> Flags:
    """Rare runs far from the median of three or more at their size, measured by how far the runs usually are."""
    misses = np.full(len(series), np.nan)
    order, sides = np.argsort(series.sizes, kind="stable"), series.sides
    own_scale = np.zeros(len(series))
    for rows in np.split(order, np.flatnonzero(np.diff(series.sizes[order])) + 1):
        if len(rows) >= 3 and not sides[rows].any():
            log_times = np.log(series.times[rows])
            misses[rows] = np.abs(log_times - np.median(log_times))
            own_scale[rows] = np.median(misses[rows])
    usual = misses[misses > 0]
    scale = np.maximum(own_scale, np.median(usual) if len(usual) > 2 else 0)
    is_odd = misses > np.maximum(8 * scale, LEAST_MISS)
    return is_odd & (is_odd.sum() <= max(2, _MOST_ODD_RUNS * len(series)))
