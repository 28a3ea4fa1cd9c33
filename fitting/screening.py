"""Runs that would distort a fit: outliers, and small sizes at which the program behaves differently."""

from dataclasses import dataclass

import numpy as np

from fitting.family import Family
from fitting.forecast import Forecast
from fitting.series import Flags, Series

# Less than this (in ln time) is not worth a flag, however clean the other runs are.
_LEAST_MISS = 0.15
# The density of an outlier's ln time (within a factor of about 7 either way), times the share of runs that are
# outliers, over the odds wanted for calling one so
_OUTLIER_DENSITY = 0.25 * 0.03 / 3
# A trend needs this many sizes before anything can be said to depart from it.
_TREND_SIZES = 5


@dataclass(frozen=True)
class Screening:
    """Flags for the runs, and the forecast from those that are neither outliers nor part of the start-up."""

    outliers: Flags
    start_up: Flags
    last_size_departs: bool
    forecast: Forecast


def screen(families: tuple[Family, ...], series: Series) -> Screening:
    outliers = _unlike_their_repetitions(series)
    start_up = np.zeros(len(series), dtype=bool)
    forecast = Forecast(families, series.where(~outliers))
    first_steady = _first_steady_size(families, series.where(~outliers), forecast)
    if first_steady:
        start_up = series.sizes < first_steady
        forecast = Forecast(families, series.where(~outliers & ~start_up))

    count = len(forecast.evidence.points.sizes)
    last_size_departs = False
    for _ in range(min(count - _TREND_SIZES, max(1, count // 5), 8)):
        sizes = forecast.evidence.points.sizes
        log_density, excess = forecast.evidence.left_out()
        suspicion = np.where(np.abs(excess) > _LEAST_MISS, np.log(_OUTLIER_DENSITY) - log_density, 0)
        worst = suspicion.argmax()
        # The largest size may be the first of a new regime, and it says the most about what comes next.
        last_size_departs = worst == len(sizes) - 1
        if suspicion[worst] <= 0 or last_size_departs:
            break
        outliers |= (series.sizes == sizes[worst]) & ~series.timed_out
        forecast = Forecast(families, series.where(~outliers & ~start_up))
    return Screening(outliers & ~start_up, start_up, bool(last_size_departs), forecast)


def _unlike_their_repetitions(series: Series) -> Flags:
    """Runs far from the median of three or more at their size, measured by how far the runs usually are."""
    misses = np.full(len(series), np.nan)
    order = np.argsort(series.sizes, kind="stable")
    own_scale = np.zeros(len(series))
    for rows in np.split(order, np.flatnonzero(np.diff(series.sizes[order])) + 1):
        if len(rows) >= 3 and not series.timed_out[rows].any():
            log_times = np.log(series.times[rows])
            misses[rows] = np.abs(log_times - np.median(log_times))
            own_scale[rows] = np.median(misses[rows])
    usual = misses[misses > 0]
    scale = np.maximum(own_scale, np.median(usual) if len(usual) > 2 else 0)
    return misses > np.maximum(8 * scale, _LEAST_MISS)


def _first_steady_size(families: tuple[Family, ...], series: Series, forecast: Forecast) -> float | None:
    """Predict the smallest sizes from the others. The start-up is the leading ones that all miss on the same side."""
    points = forecast.evidence.points
    suspects = min(len(points.sizes) * 2 // 5, len(points.sizes) - _TREND_SIZES)
    plain_misses = np.log(forecast.ranking()[0][1](points.sizes)) - points.log_times
    if suspects < 1 or np.abs(plain_misses).max() < _LEAST_MISS / 2:
        return None
    steady = Forecast(families, series.where(series.sizes >= points.sizes[suspects]))
    sizes, log_times = points.sizes[:suspects], points.log_times[:suspects]
    low, middle, high = (steady.log_quantile(sizes, probability) for probability in (0.01, 0.5, 0.99))
    misses = (log_times - middle) * np.sign(log_times[0] - middle[0])
    leading = int(np.cumprod(misses > _LEAST_MISS).sum())
    surprising = (log_times < low) | (log_times > high)
    return float(points.sizes[leading]) if leading and surprising[0] else None
