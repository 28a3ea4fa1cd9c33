"""Several series in one figure, at the size of a paper's column if need be."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from ctr._base import lettering
from ctr._base.errors import InputError
from ctr._base.figures import NARROW, check_log, check_size
from ctr._base.portable_figure import PortableFigure
from fitting.model import Model
from fitting.plots import (
    COLOURS,
    OTHER_COLOUR,
    SET_ASIDE,
    TIMED_OUT,
    TOO_FAST,
    WIDE_RANGE,
    plot_prediction,
    plot_runs,
    shown_range,
)
from fitting.series import Series
from fitting.showing.analysis import Analysis

MOST_SERIES = 40
_MARKERS = "osDPph*"
"""With ten colours, seven markers give seventy series a look of their own. They also help in black and white."""
_LEAST_CHART_INCHES = 1.1
_SHOWN_ABOVE_RUNS, _SHOWN_IF_ASKED = 10, 1e6
"""A prediction may leave the figure at this many times the longest run or the budget, or if it was asked for."""


def draw(
    series: Mapping[str, Analysis | Model | Series],
    *,
    width: float | None = None,
    height: float | None = None,
    title: str | None = None,
    log: str | None = None,
    size_label: str = "size p",
    time_label: str = "time",
    budget: float | None = None,
    until: float | None = None,
) -> PortableFigure:
    """Each series under its name and in a colour of its own: the runs, and for a model its formula and interval.

    `width` and `height` are in inches. `log` names the logarithmic axes: "x", "y", "xy" or "none". Without it their
    ranges decide. The formulas are drawn as far as the runs go, or `until` a larger size.
    """
    check_size(width, height)
    check_log(log)
    entries = {name: Analysis(name, entry) if isinstance(entry, Model) else entry for name, entry in series.items()}
    runs = {name: entry if isinstance(entry, Series) else entry.all_runs for name, entry in entries.items()}
    if not 0 < len(entries) <= MOST_SERIES or not any(map(len, runs.values())):
        raise InputError(f"a figure shows the runs of 1 to {MOST_SERIES} series, and there are {len(entries)}")
    sizes = np.concatenate([*(own.sizes for own in runs.values()), [until] if until else []])
    times = np.concatenate([*(own.limits for own in runs.values()), [budget] if budget else []])
    times = times[times > 0] if times.any() else np.ones(1)
    width = width or 7.0

    with _styled(7 if width < NARROW else 9) as type_size:
        figure = PortableFigure()
        axes = figure.add_subplot()
        axes.tick_params(labelsize=type_size)
        keys, highest, has_outliers = [], times.max(), False
        for number, (name, entry) in enumerate(entries.items()):
            colour, marker = COLOURS[number % len(COLOURS)], _MARKERS[number % len(_MARKERS)]
            outliers, line = np.zeros(len(runs[name]), dtype=bool), "none"
            if isinstance(entry, Analysis):
                ladder = np.geomspace(runs[name].sizes.min(), sizes.max(), 120)
                highest = max(highest, plot_prediction(axes, entry.model, ladder, entry.level, colour).max())
                outliers[: len(entry.model.runs)], line = entry.model.outliers, "-"
            plot_runs(axes, runs[name], outliers, colour, marker, size=type_size / 2)
            has_outliers |= bool(outliers.any())
            if name:
                label = lettering.shorten(name, 72 * width - 6 * type_size, type_size)
                keys.append(Line2D([], [], color=colour, marker=marker, ms=type_size / 2, mew=0, ls=line, label=label))
        if budget:
            keys.append(axes.axhline(budget, color=OTHER_COLOUR, linewidth=0.8, linestyle="--", label="budget"))
        keys += _marker_keys(list(runs.values()), has_outliers)
        top = min(highest, times.max() * (_SHOWN_IF_ASKED if until else _SHOWN_ABOVE_RUNS))
        _scale(axes, "x", sizes, log)
        _scale(axes, "y", np.r_[times, top], log)
        _frame(figure, keys, width, height, (title, size_label, time_label), type_size)
    return figure


@contextmanager
def _styled(type_size: float) -> Iterator[float]:
    style: dict[Any, Any] = {
        "font.size": type_size,
        "text.parse_math": False,
        "lines.linewidth": type_size / 7,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.titlesize": "large",
        "grid.color": "#e4e8eb",
    }
    with matplotlib.style.context(["default", style]):
        yield type_size


def _marker_keys(runs: Sequence[Series], has_outliers: bool) -> list[Line2D]:
    meanings = (
        (TIMED_OUT, "timed out", any(own.timed_out.any() for own in runs)),
        (TOO_FAST, "timed as 0", any(own.too_fast.any() for own in runs)),
        (SET_ASIDE, "outlier", has_outliers),
    )
    style: dict[str, Any] = {"color": OTHER_COLOUR, "linestyle": "none", "mfc": "none", "mew": 0.8, "markersize": 5}
    return [Line2D([], [], marker=marker, label=label, **style) for marker, label, occurs in meanings if occurs]


def _scale(axes: Axes, which: str, values: np.ndarray, log: str | None) -> None:
    is_log = values.max() / WIDE_RANGE > values.min() if log is None else which in log
    low, high = shown_range(values, is_log)
    axes.set(**{f"{which}scale": "log" if is_log else "linear", f"{which}lim": (low, high)})
    axis = axes.xaxis if which == "x" else axes.yaxis
    if is_log and high / low > 100:
        axis.set_major_locator(LogLocator(numticks=8))
        axis.set_major_formatter(FuncFormatter(_power_of_ten))
    else:
        is_short = not is_log or high / low < 10
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]) if is_short else LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.7g}"))
    axis.set_minor_formatter(NullFormatter())


def _power_of_ten(value: float, _position: int) -> str:
    return "10" + str(round(math.log10(value))).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def _frame(
    figure: PortableFigure,
    keys: list[Line2D],
    width: float,
    height: float | None,
    texts: tuple[str | None, str, str],
    type_size: float,
) -> None:
    """The legend goes below the chart, where it hides nothing."""
    (axes,), (title, size_label, time_label), room = figure.axes, texts, 72 * width - 8
    around = 1.9 * type_size / 72 * bool(title)
    if keys:
        around += (figure.add_legend(keys, room, type_size, "outside lower center") + 4) / 72
    chart = height - around if height else 0.6 * width
    if chart < _LEAST_CHART_INCHES:
        raise InputError(f"height: this figure needs {math.ceil(10 * (around + _LEAST_CHART_INCHES)) / 10} inches")
    figure.set_size_inches(width, chart + around)
    figure.set_layout_engine("constrained", w_pad=3 / 72, h_pad=3 / 72)
    if title:
        figure.suptitle(lettering.shorten(title, room, 1.2 * type_size))
    axes.set_xlabel(lettering.shorten(size_label, 0.7 * room, type_size))
    axes.set_ylabel(lettering.shorten(time_label, 72 * chart - 4 * type_size, type_size))
    figure.choose_fonts()
