"""Runs pooled by size."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtri

from fitting.series import Floats, Series

# More sizes than this add time and little else, so an even selection stands for them.
_MOST_SIZES = 120


def normal_hazard(margin: Floats) -> Floats:
    """The mean of a standard normal variable that is known to exceed -margin."""
    return np.exp(-0.5 * (margin**2 + np.log(2 * np.pi)) - log_ndtr(margin))


@dataclass(frozen=True)
class Points:
    """The typical log time at each size where a run finished, and a lower bound on it at each where none did."""

    sizes: Floats
    log_times: Floats
    weights: Floats
    run_variance: float
    """Of the log times of runs at one size; 0 if no size repeats."""
    runs_per_size: float
    bound_sizes: Floats
    log_bounds: Floats
    bound_variances: Floats

    @classmethod
    def of(cls, series: Series) -> "Points":
        has_finished = np.isin(series.sizes, series.finished.sizes)
        runs = series.where(has_finished)
        sizes, index = np.unique(runs.sizes, return_inverse=True)
        log_times, variance = _censored_means(index, np.log(runs.times), runs.timed_out)
        counts = np.bincount(index, np.where(runs.timed_out, 0.5, 1))
        # Repeating a run removes only part of its error: the rest belongs to the size.
        weights = (0.5 + 0.5 * counts.mean() / counts) ** -0.5
        kept = _even_selection(len(sizes))
        bounds = _pooled_bounds(series.where(~has_finished), variance)
        return cls(sizes[kept], log_times[kept], weights[kept], variance, float(counts.mean()), *bounds)


def _even_selection(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, _MOST_SIZES)).round().astype(int)


def _censored_means(index: np.ndarray, log_times: Floats, timed_out: np.ndarray) -> tuple[Floats, float]:
    """Each size's mean and their common variance. A run that timed out counts with the time it is expected to have
    needed, given those two (expectation-maximisation)."""
    counts = np.bincount(index)
    expected, doubt = log_times.copy(), 0.0
    for _ in range(60 if timed_out.any() else 1):
        means = np.bincount(index, expected) / counts
        variance = float(np.square(expected - means[index]).sum() + doubt) / max(len(index) - len(counts), 1)
        spread, own_means = np.clip(np.sqrt(variance), 1e-12, 3), means[index[timed_out]]
        margin = np.clip((own_means - log_times[timed_out]) / spread, -1e3, 1e3)
        hazard = normal_hazard(margin)
        expected[timed_out] = np.maximum(own_means + spread * hazard, log_times[timed_out])
        doubt = spread**2 * np.clip(1 - hazard * (hazard + margin), 0, 1).sum()
    return means, variance


def _pooled_bounds(runs: Series, run_variance: float) -> tuple[Floats, Floats, Floats]:
    """If n runs all reach a limit, so does the fastest, which lies a known way below the typical one."""
    sizes, index = np.unique(runs.sizes, return_inverse=True)
    limits = np.zeros(len(sizes))
    np.maximum.at(limits, index, runs.times)
    counts = np.bincount(index, runs.times >= 0.9 * limits[index])
    # Approximations to the mean (Blom's) and the variance of the least of n standard normal variables
    lead, variance = ndtri((counts - 0.375) / (counts + 0.25)), 1 / (1 + 0.8 * np.log(counts))
    kept = _even_selection(len(sizes))
    return sizes[kept], (np.log(limits) + np.sqrt(run_variance) * lead)[kept], run_variance * variance[kept]
