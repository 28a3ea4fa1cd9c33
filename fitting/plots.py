"""A model drawn onto axes, which may hold others already."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ctr._base.text import printable
from fitting.curves.curve import Curve
from fitting.display import percent
from fitting.estimate import Estimate
from fitting.series import Floats, Series

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#7a55a3", "#8c564b", "#999933")
"""The first seven are Okabe and Ito's, which the colour-blind can tell apart."""
MODEL_COLOUR, ASIDE_COLOUR, HELD_OUT_COLOUR = COLOURS[:3]
OTHER_COLOUR = "#777777"
TIMED_OUT, TOO_FAST, SET_ASIDE = "^", "v", "x"
"""Markers. Those of the bounds point to where the true time lies."""
WIDE_RANGE = 30
"""Sizes that span more than this factor get a logarithmic axis."""
# Matplotlib's logarithmic axes overflow well before a float does.
_DRAWABLE = (1e-200, 1e200)
_SHOWN = (1e-150, 1e150)
_LEAST_SHOWN_PROBABILITY = 0.01


def plot_model(
    model: Estimate,
    axes: Axes | None,
    held_out: Series | None,
    until: float | None,
    level: float,
    label: str | None = None,
    colour: str | None = None,
) -> Axes:
    """Alone, a model shows its runners-up and names each kind of run. In company it has one colour and one key."""
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(layout="constrained")[1]
    runs = model.runs + held_out if held_out else model.runs
    sizes = np.geomspace(runs.sizes.min(), max(runs.sizes.max(), until or 0), 120)
    is_used, earlier = axes.has_data(), (axes.get_xlim(), axes.get_ylim())
    if not is_used:
        axes.set_xscale("log" if sizes[-1] / sizes[0] > WIDE_RANGE else axes.get_xscale())
        axes.set_yscale("log")
    axes.set(xlabel=axes.get_xlabel() or "size p", ylabel=axes.get_ylabel() or "time")

    if is_used or label or colour:
        colour = colour or _unused_colour(axes)
        predicted = plot_prediction(axes, model, sizes, level, colour, label=literal(label or model.text()))
        plot_runs(axes, runs, np.r_[model.outliers, np.zeros(len(runs) - len(model.runs), dtype=bool)], colour)
    else:
        predicted = _plot_alone(axes, model, held_out, sizes, level)
    # An interval or a runner-up may span many orders of magnitude, which must not flatten the runs.
    axes.set_ylim(shown_range(np.r_[runs.limits, predicted], axes.get_yscale() == "log"))
    if is_used:
        axes.set_xlim(_spanning(earlier[0], shown_range(sizes, axes.get_xscale() == "log")))
        axes.set_ylim(_spanning(earlier[1], axes.get_ylim()))
    axes.legend(frameon=False, fontsize="small")
    return axes


def plot_prediction(
    axes: Axes, model: Estimate, sizes: Floats, level: float, colour: str, band_label: str = "", **style: Any
) -> Floats:
    """Returns the predicted times."""
    predicted = np.clip(model.predict(sizes), *_DRAWABLE)
    low, high = np.clip(model.interval(sizes, level), *_DRAWABLE)
    axes.plot(sizes, predicted, color=colour, **style)
    axes.fill_between(sizes, low, high, color=colour, alpha=0.15, lw=0, label=band_label)
    return predicted


def plot_runs(
    axes: Axes, runs: Series, is_outlier: np.ndarray, colour: str, marker: str = "o", size: float = 3.5
) -> None:
    _mark(axes, runs.where(~is_outlier).finished, marker, colour, markersize=size, markeredgewidth=0)
    _mark(axes, runs.where(is_outlier), SET_ASIDE, colour, markersize=size + 0.5, markeredgewidth=0.8)
    for flags, bound in ((runs.timed_out, TIMED_OUT), (runs.too_fast, TOO_FAST)):
        axes.plot(runs.sizes[flags], runs.limits[flags], bound, color=colour, mfc="none", ms=size + 2, mew=0.8)


def plot_curve(axes: Axes, curve: Curve, sizes: Floats, **style: Any) -> None:
    axes.plot(sizes, np.clip(curve(sizes), *_DRAWABLE), linewidth=1, **style)


def plot_history(model: Estimate, axes: Axes) -> None:
    costs = np.clip(model.history, 1e-32, _DRAWABLE[1])
    steps = np.arange(len(costs)) * model.settings.schedule.steps_per_temperature
    axes.set(yscale="log", xlabel="step", ylabel=f"cost ({model.settings.metric.name})")
    chains = axes.plot(steps, costs, color=OTHER_COLOUR, linewidth=0.5, alpha=0.5)
    chains[0].set_label(f"{len(chains)} chains")
    axes.plot(steps, np.minimum.accumulate(costs.min(axis=1)), color=MODEL_COLOUR, label="best so far")
    axes.legend(frameon=False, fontsize="small")


def shown_range(values: Floats, is_log: bool) -> tuple[float, float]:
    """Limits for an axis that leave a margin around the values."""
    low, high = np.clip([values.min(), values.max()], *_SHOWN)
    if not is_log:
        margin = 0.05 * (high - low or high)
        return low - margin, high + margin
    factor = max(np.exp(0.05 * (np.log(high) - np.log(low))), 1.02)
    return low / factor, high * factor


def literal(label: str) -> str:
    """A user's text that matplotlib neither reads as mathematics nor, for its underscore, leaves out of a legend."""
    return "\N{ZERO WIDTH SPACE}" * label.startswith("_") + printable(label).replace("$", r"\$")


def _plot_alone(axes: Axes, model: Estimate, held_out: Series | None, sizes: Floats, level: float) -> Floats:
    band = f"{percent(level)} interval"
    predicted = plot_prediction(axes, model, sizes, level, MODEL_COLOUR, band, label=model.family)
    for candidate, dashes in zip(model.candidates[1:], ("--", ":"), strict=False):
        if candidate.probability >= _LEAST_SHOWN_PROBABILITY:
            label = f"{candidate.family} ({100 * candidate.probability:.0f} %)"
            plot_curve(axes, candidate.curve, sizes, color=OTHER_COLOUR, linestyle=dashes, label=label)
    runs, flagged = model.runs + held_out if held_out else model.runs, model.outliers | model.start_up
    _mark(axes, model.runs.where(~flagged).finished, "o", "black", label="training", markersize=3.5)
    _mark(axes, model.runs.where(model.outliers), SET_ASIDE, ASIDE_COLOUR, label="outlier")
    _mark(axes, model.runs.where(model.start_up).finished, "+", ASIDE_COLOUR, label="earlier regime")
    if held_out:
        _mark(axes, held_out.finished, "D", HELD_OUT_COLOUR, label="held out", markersize=3.5)
    _mark(axes, runs.where(runs.timed_out), TIMED_OUT, ASIDE_COLOUR, label="timed out (at least)")
    if runs.too_fast.any():
        fast = runs.too_fast
        axes.plot(runs.sizes[fast], runs.limits[fast], TOO_FAST, color=ASIDE_COLOUR, label="timed as 0 (at most)")
    return predicted


def _mark(axes: Axes, runs: Series, marker: str, colour: str, **style: Any) -> None:
    if len(runs):
        axes.plot(runs.sizes, runs.times, linestyle="", marker=marker, color=colour, **style)


def _unused_colour(axes: Axes) -> str:
    used = [line.get_color() for line in axes.lines]
    return min(COLOURS, key=used.count)


def _spanning(earlier: tuple[float, float], own: tuple[float, float]) -> tuple[float, float]:
    """In the direction that the axis had."""
    low, high = min(*earlier, *own), max(*earlier, *own)
    return (low, high) if earlier[0] <= earlier[1] else (high, low)
