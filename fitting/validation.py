"""A model against runs that it has not seen."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from fitting.fitter import fit_series
from fitting.model import Model
from fitting.series import Series


@dataclass(frozen=True)
class Validation:
    runs: Series
    """The held-out runs that count: those above the smallest training size, at a size not trained on."""
    error: float
    """The mean of |log10(predicted / measured)| over the finished runs; not a number if there are none."""
    coverage: float
    """The share of the finished runs that lie within the interval."""
    contradicted_bounds: int
    """How many runs timed out later than the interval's upper end."""
    metrics: dict[str, float]
    robust: Model
    """The robustness test: the same family fitted to all the runs. In a good model, the coefficients barely move."""


def validate(
    model: Model, sizes: ArrayLike, times: ArrayLike, *, timed_out: ArrayLike | None = None, level: float = 0.9
) -> Validation:
    given, trained = Series.of(sizes, times, timed_out), model.runs
    new = given.where(~np.isin(given.sizes, trained.sizes))
    runs = new.where(new.sizes > trained.sizes.min())
    low, high = model.interval(runs.sizes, level)
    finished = runs.finished
    error, coverage, metrics = np.nan, np.nan, {}
    if len(finished):
        error = np.abs(model.curve.log10(finished.sizes) - np.log10(finished.times)).mean()
        coverage = ((low <= runs.times) & (runs.times <= high))[runs.sides == 0].mean()
        metrics = model.score(finished.sizes, finished.times)
    return Validation(
        runs=runs,
        error=float(error),
        coverage=float(coverage),
        contradicted_bounds=int((runs.timed_out & (runs.times > high)).sum()),
        metrics=metrics,
        robust=fit_series(trained + new, replace(model.settings, families=(model.curve.family,))),
    )
