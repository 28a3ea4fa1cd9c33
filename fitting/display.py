"""A model in words and tables."""

import math
from collections.abc import Iterable

import numpy as np

from fitting.curves.notation import number
from fitting.estimate import Estimate
from fitting.series import Series

TextTable = list[list[str]]

_METRIC_TITLES = {"rss": "RSS", "nrss": "nRSS", "anrss": "anRSS", "r2": "R^2", "rmse": "RMSE", "mape": "MAPE"}
_MOST_LISTED = 8
_SUSPICIOUS_SPREAD = 10


def size_text(size: float) -> str:
    return number(size, 10)


def percent(share: float) -> str:
    return f"{100 * share:.3g} %"


def listed(values: Iterable[float]) -> str:
    distinct = sorted(set(values))
    more = f" and {len(distinct) - _MOST_LISTED} more" if len(distinct) > _MOST_LISTED else ""
    return ", ".join(map(size_text, distinct[:_MOST_LISTED])) + more


def notes(model: Estimate) -> list[str]:
    runs, found = model.runs, []
    fate = "kept in this plain fit" if model.settings.plain else "set aside"
    if model.start_up.any():
        last, first = runs.sizes[model.start_up].max(), size_text(model.holds_from)
        kept = "they are kept in this plain fit" if model.settings.plain else f"the formula holds from p = {first} on"
        found.append(f"Change of regime: the sizes up to p = {size_text(last)} follow another trend; {kept}.")
    if model.outliers.any():
        found.append(f"Outliers at p = {listed(runs.sizes[model.outliers])}: {fate}.")
    if model.last_size_departs:
        found.append("The largest size departs from the trend. It was kept; measure it again, and a larger one.")
    if model.cannot_tell_growth:
        found.append("The times have barely risen, and cannot tell a power from an exponential. Measure larger sizes.")
    if runs.timed_out.any():
        found.append(f"Time-outs at p = {listed(runs.sizes[runs.timed_out])}: taken as lower bounds.")
    if runs.too_fast.any():
        shortest = number(runs.limits[runs.too_fast][0])
        found.append(f"Times of 0 at p = {listed(runs.sizes[runs.too_fast])}: taken as at most {shortest}.")
    if (factor := _widest_spread(model.trusted.finished)) > _SUSPICIOUS_SPREAD:
        found.append(f"Runs of one size differ by a factor of up to {factor:,.0f}. Are they of different programs?")
    if model.curve.c0 < 0:
        found.append("c0 is negative, so the formula gives negative times at small sizes.")
    return found


def _widest_spread(runs: Series) -> float:
    sizes, index = np.unique(runs.sizes, return_inverse=True)
    shortest = np.full(len(sizes), np.inf)
    np.minimum.at(shortest, index, runs.times)
    return float((runs.times / shortest[index]).max())


def candidate_table(model: Estimate) -> TextTable:
    rows = [[entry.family, f"{100 * entry.probability:.1f} %", entry.curve.text()] for entry in model.candidates]
    return [["family", "probability", "formula"], *rows]


def metric_table(model: Estimate, columns: dict[str, dict[str, float]]) -> TextTable:
    """One row for each of the paper's metrics and the minimised one, and a column for each set of values."""
    titles = {model.settings.metric.name: model.settings.metric.name} | _METRIC_TITLES
    rows = [
        [title, *("-" if math.isnan(values[name]) else number(values[name]) for values in columns.values())]
        for name, title in titles.items()
    ]
    return [["metric", *columns], *rows]


def aligned(table: TextTable) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in table]


def markdown(model: Estimate) -> str:
    rows = [f"| {entry.family} | {entry.probability:.1%} | ${entry.curve.latex()}$ |" for entry in model.candidates]
    runs = model.used.finished
    quality = f"MAPE {percent(model.metrics['mape'])} over {len(runs)} runs"
    span = f"from p = {size_text(runs.sizes.min())} to {size_text(runs.sizes.max())}."
    table = "\n".join(["| family | probability | formula |", "| --- | ---: | --- |", *rows])
    return "\n\n".join([f"$$t(p) = {model.latex()}$$", " ".join([quality, span, *notes(model)]), table])
