"""Pictures of a model."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fitting.curve import Curve
from fitting.display import percent
from fitting.estimate import Estimate
from fitting.series import Floats, Series

MODEL_COLOUR, HELD_OUT_COLOUR, ASIDE_COLOUR, OTHER_COLOUR = "#0072b2", "#009e73", "#d55e00", "#777777"
# Matplotlib's logarithmic axes overflow well before a float does.
_DRAWABLE = (1e-200, 1e200)
_SHOWN = (1e-150, 1e150)
_LEAST_SHOWN_PROBABILITY = 0.01


def plot_model(model: Estimate, axes: Axes | None, held_out: Series | None, until: float | None, level: float) -> Axes:
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(layout="constrained")[1]
    runs = model.runs + held_out if held_out else model.runs
    first, last = runs.sizes.min(), max(runs.sizes.max(), until or 0)
    sizes = np.geomspace(first, last, 120)
    predicted = np.clip(model.predict(sizes), *_DRAWABLE)
    low, high = np.clip(model.interval(sizes, level), *_DRAWABLE)
    axes.set(xscale="log" if last / first > 30 else "linear", yscale="log", xlabel="size p", ylabel="time")
    # An interval or a runner-up may span many orders of magnitude, which must not flatten the runs.
    shown = np.log(np.clip(np.r_[runs.times, predicted[sizes >= model.used.sizes.min()]], *_SHOWN))
    margin = max(0.08 * np.ptp(shown), 0.1)
    axes.set_ylim(np.exp(shown.min() - margin), np.exp(shown.max() + margin))

    axes.plot(sizes, predicted, color=MODEL_COLOUR, label=model.family)
    axes.fill_between(sizes, low, high, color=MODEL_COLOUR, alpha=0.15, lw=0, label=f"{percent(level)} interval")
    for candidate, dashes in zip(model.candidates[1:], ("--", ":"), strict=False):
        if candidate.probability >= _LEAST_SHOWN_PROBABILITY:
            label = f"{candidate.family} ({100 * candidate.probability:.0f} %)"
            plot_curve(axes, candidate.curve, sizes, color=OTHER_COLOUR, linestyle=dashes, label=label)
    flagged = model.outliers | model.start_up
    _mark(axes, model.runs.where(~flagged).finished, "training", "o", "black")
    _mark(axes, model.runs.where(model.outliers), "outlier", "x", ASIDE_COLOUR)
    _mark(axes, model.runs.where(model.start_up), "start-up", "+", ASIDE_COLOUR)
    if held_out:
        _mark(axes, held_out.finished, "held out", "D", HELD_OUT_COLOUR)
    _mark(axes, runs.where(runs.timed_out), "timed out (at least)", "^", ASIDE_COLOUR)
    axes.legend(frameon=False, fontsize="small")
    return axes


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


def _mark(axes: Axes, runs: Series, label: str, marker: str, colour: str) -> None:
    if len(runs):
        size = 3.5 if marker in "oD" else 6
        axes.plot(runs.sizes, runs.times, linestyle="", marker=marker, markersize=size, color=colour, label=label)
