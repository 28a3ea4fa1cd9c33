"""Where the runs themselves cross a budget, which no formula may overrule."""

import math

import numpy as np

from fitting.series import Flags, Series


def within_runs(size: float, budget: float, runs: Series, outliers: Flags) -> float:
    """`size`, unless most runs at a smaller size were over the budget, or most at a larger one within it.

    Then the answer is read off the line between the last size within the budget and the first one over it.
    """
    sizes, index, counts = np.unique(runs.sizes, return_inverse=True, return_counts=True)

    def mostly(flags: Flags) -> Flags:
        return np.bincount(index, flags) > counts / 2

    is_over = mostly((runs.times > budget) | (runs.timed_out & (runs.times == budget)))
    is_within = mostly((runs.limits <= budget) & ~runs.timed_out) & ~mostly(outliers)
    fitting = sizes[is_within]
    # Small sizes may be the slow ones, as in strong scaling, and an outlier yields to a larger size that fits.
    is_over &= sizes > np.where(mostly(outliers), fitting.max(initial=0), fitting.min() if fitting.size else 0)
    if not is_over.any():
        return max(size, float(fitting.max(initial=0)))
    over = int(is_over.argmax())
    if not fitting.size:
        return size if size < sizes[over] else 0.0
    under = int(np.flatnonzero(is_within[:over])[-1])
    if sizes[under] <= size < sizes[over]:
        return size
    low, high = (math.log(np.median(runs.limits[index == place])) for place in (under, over))
    # The size over the budget must not itself be the answer, as it would be for a time limit equal to the budget.
    share = min((math.log(budget) - low) / (high - low), 0.999) if high > low else 0
    return float(sizes[under] * (sizes[over] / sizes[under]) ** share)
