"""Runs pooled by size."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri

from fitting.series import Floats, Series

# More sizes than this add time and little else, so an even selection stands for them.
_MOST_SIZES = 120


def normal_hazard(margin: Floats) -> Floats:
    """The mean of a standard normal variable that is known to exceed -margin."""
    return np.exp(-0.5 * (margin**2 + np.log(2 * np.pi)) - log_ndtr(margin))


class Bounds(NamedTuple):
    """On the typical log time at sizes where no run has a known time. `sides` are those of a `Series`."""

    sizes: Floats
    log_times: Floats
    variances: Floats
    sides: Floats


@dataclass(frozen=True)
class Points:
    """The typical log time at each size where a run finished, and a bound on it at each where none did."""

    sizes: Floats
    log_times: Floats
    weights: Floats
    run_variance: float
    """Of the log times of runs at one size; 0 if no size repeats."""
    variance_of_mean: float
    bounds: Bounds

    @classmethod
    def of(cls, series: Series) -> "Points":
        known, log_limits = np.isin(series.sizes, series.finished.sizes), np.log(series.limits)
        sizes, index = np.unique(series.sizes[known], return_inverse=True)
        log_times, variance = _censored_means(index, log_limits[known], series.sides[known])
        counts = np.bincount(index, np.where(series.sides[known], 0.5, 1))
        # Repeating a run removes only part of its error: the rest belongs to the size.
        weights = (0.5 + 0.5 * counts.mean() / counts) ** -0.5
        kept = _even_selection(len(sizes))
        rows = {side: ~known & (series.sides == side) for side in (1, -1)}
        bounds = [_pooled_bounds(series.sizes[own], log_limits[own], side, variance) for side, own in rows.items()]
        joined = Bounds(*map(np.concatenate, zip(*bounds, strict=True)))
        return cls(sizes[kept], log_times[kept], weights[kept], variance, variance / counts.mean(), joined)

    @property
    def span(self) -> float:
        return float(np.log(self.sizes[-1] / self.sizes[0]))

    @property
    def slope(self) -> float:
        """The mean slope on log-log axes, or 1 if that is more: the scale on which a slope drifts or turns."""
        return max(1.0, abs(self.log_times[-1] - self.log_times[0]) / self.span)


def _even_selection(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, _MOST_SIZES)).round().astype(int)


def _censored_means(index: np.ndarray, log_times: Floats, sides: Floats) -> tuple[Floats, float]:
    """Each size's mean and their common variance, by expectation-maximisation.

    A run with only a bound counts with the time that it is expected to have taken, given those two.
    """
    counts, bounded = np.bincount(index), np.flatnonzero(sides)
    expected, doubt, side, limits = log_times.copy(), 0.0, sides[bounded], log_times[bounded]
    for _ in range(60 if bounded.size else 1):
        means = np.bincount(index, expected) / counts
        variance = float(np.square(expected - means[index]).sum() + doubt) / max(len(index) - len(counts), 1)
        spread, beyond = np.clip(np.sqrt(variance), 1e-12, 3), side * (means[index[bounded]] - limits)
        margin = np.clip(beyond / spread, -1e3, 1e3)
        hazard = normal_hazard(margin)
        expected[bounded] = limits + side * np.maximum(beyond + spread * hazard, 0)
        doubt = spread**2 * np.clip(1 - hazard * (hazard + margin), 0, 1).sum()
    return means, variance


def _pooled_bounds(run_sizes: Floats, log_limits: Floats, side: int, run_variance: float) -> Bounds:
    """If n runs are all beyond a limit, so is the nearest to it, which lies a known way from the typical one."""
    sizes, index = np.unique(run_sizes, return_inverse=True)
    farthest = np.full(len(sizes), -np.inf)
    np.maximum.at(farthest, index, side * log_limits)
    counts = np.bincount(index, side * log_limits >= farthest[index] - 0.1)  # Limits within 10 % are one limit.
    # Approximations to the mean (Blom's) and the variance of the least of n standard normal variables
    lead, variance = ndtri((counts - 0.375) / (counts + 0.25)), 1 / (1 + 0.8 * np.log(counts))
    kept = _even_selection(len(sizes))
    log_times = side * (farthest + np.sqrt(run_variance) * lead)
    return Bounds(sizes[kept], log_times[kept], run_variance * variance[kept], np.full(len(kept), float(side)))
