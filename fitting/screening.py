"""Runs that would distort a fit: outliers, and small sizes at which the program behaves differently."""

from dataclasses import dataclass

import numpy as np

from fitting.evidence import Evidence
from fitting.family import Family
from fitting.forecast import Forecast
from fitting.points import Points
from fitting.series import Flags, Series

# Less than this (in ln time) is not worth a flag, however clean the other runs are.
_LEAST_MISS = 0.15
# The density of an outlier's ln time (within a factor of about 7 either way), times the share of runs that are
# outliers, over the odds wanted for calling one so
_OUTLIER_DENSITY = 0.25 * 0.03 / 3
# The share of series that have a start-up, over the same odds
_START_UP_CHANCE = 0.1 / 3
# In ln time: how far a start-up usually lies from the trend where it ends, and how that changes from size to size
_START_UP_JUMP, _START_UP_STEP = 1.0, 0.3
# A trend needs this many sizes before anything can be said to depart from it.
_TREND_SIZES = 5
_MOST_ODD_SIZES = 8


@dataclass(frozen=True)
class Screening:
    """Flags for the runs, and the forecast from those that are neither outliers nor part of the start-up."""

    outliers: Flags
    start_up: Flags
    last_size_departs: bool
    forecast: Forecast


def screen(families: tuple[Family, ...], series: Series) -> Screening:
    odd_runs = _unlike_their_repetitions(series)
    first_steady = _first_steady_size(families, series.where(~odd_runs))
    start_up = series.sizes < first_steady
    odd_sizes, last_size_departs, forecast = _off_the_trend(families, series.where(~odd_runs & ~start_up))
    outliers = (odd_runs | np.isin(series.sizes, odd_sizes)) & ~start_up
    return Screening(outliers, start_up, last_size_departs, forecast)


def _off_the_trend(families: tuple[Family, ...], series: Series) -> tuple[list[float], bool, Forecast]:
    """Sizes that the others fail to predict, whether the largest is one, and the forecast without the rest of them."""
    forecast = Forecast(families, series)
    count = len(forecast.points.sizes)
    odd_sizes: list[float] = []
    for _ in range(min(count - _TREND_SIZES, max(1, count // 5), _MOST_ODD_SIZES)):
        log_density, excess = forecast.evidence.left_out()
        suspicion = np.where(np.abs(excess) > _LEAST_MISS, np.log(_OUTLIER_DENSITY) - log_density, 0)
        if not suspicion.max() > 0:
            break
        # The largest size may be the first of a new regime, and it says the most about what comes next.
        if suspicion.argmax() == len(suspicion) - 1:
            return odd_sizes, True, forecast
        odd_sizes.append(forecast.points.sizes[suspicion.argmax()])
        forecast = Forecast(families, series.where(~np.isin(series.sizes, odd_sizes)))
    return odd_sizes, False, forecast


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


def _first_steady_size(families: tuple[Family, ...], series: Series) -> float:
    """Predict the smallest sizes from the others. The start-up is the leading ones that all miss on the same side."""
    points = Points.of(series)
    sizes, log_times = points.sizes, points.log_times
    suspects = min(len(sizes) * 2 // 5, len(sizes) - _TREND_SIZES)
    if suspects < 1:
        return 0
    finished = series.where(np.isin(series.sizes, sizes))
    odd_sizes, _, steady = _off_the_trend(families, finished.where(finished.sizes >= sizes[suspects]))
    low, high = (steady.log_quantile(sizes[:1], probability)[0] for probability in (0.025, 0.975))
    misses = log_times[:suspects] - steady.log_quantile(sizes[:suspects], 0.5)
    leading = np.cumprod(misses * np.sign(misses[0]) > _LEAST_MISS).sum()
    if low <= log_times[0] <= high or not leading:
        return 0

    # A few noisy sizes can extrapolate badly, so one curve through all of them must also be the worse explanation.
    whole = finished.where(~np.isin(finished.sizes, odd_sizes))
    apart = Evidence(families, Points.of(whole.where(whole.sizes >= sizes[leading]))).log_total
    scales = np.r_[_START_UP_JUMP, np.full(leading - 1, _START_UP_STEP)]
    steps = np.abs(np.diff(misses[:leading][::-1], prepend=0))
    apart += np.log(_START_UP_CHANCE) - (steps / scales + np.log(2 * scales)).sum()
    return float(sizes[leading]) if apart > Evidence(families, Points.of(whole)).log_total else 0
