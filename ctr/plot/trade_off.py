"""Recomputation against memory."""

from __future__ import annotations

import math
import sys
from bisect import bisect
from collections.abc import Sequence
from itertools import chain, cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from ctr._base.pareto import undominated
from ctr.api import summary, tradeoff
from ctr.api.baseline_points import baseline_points
from ctr.api.replaying import replay
from ctr.api.solution import Solution
from ctr.api.tradeoff import Frontier, Point
from ctr.api.tree import Tree, as_tree
from ctr.api.warming import warm_up
from ctr.model.scheme import Scheme
from ctr.plot.picture import (
    BOUND,
    BOUND_LINE,
    CHART_WIDTH,
    CHECKPOINT,
    FAINT,
    INK,
    INTERPRET,
    MARGIN,
    PAPER,
    RESULT,
    TAPE,
    Picture,
    legend_above,
    memory_scale,
    plain_numbers,
    styled,
)
from ctr.plot.subject import Chosen, Source, solution_in
from ctr.solvers import BASELINES

MARKERS = dict(zip(BASELINES, cycle([("^", CHECKPOINT, 6.5), ("s", INTERPRET, 8), ("v", RESULT, 6.5)])))
MOST_POINTS = 1200
MOST_MARKED = 60
QUICK_SECONDS = 3


def quick_frontier(tree: Tree, time_limit: float | None = None) -> Frontier:
    """As much of the frontier as a short wait gives. If that is not all of it, a line on standard error says so."""
    if time_limit is None:
        warm_up("dp", len(tree))  # the first use compiles, which would take all the time
    found = tradeoff.frontier(tree, QUICK_SECONDS if time_limit is None else time_limit)
    if found.stopped:
        advice = " Raise --time-limit for a closer picture." if found.stopped == "time limit" else ""
        print(summary.describe_frontier(found) + advice, file=sys.stderr)
    return found


@styled()
def frontier(
    source: Frontier | Source, scheme: Chosen = None, baselines: bool = True, time_limit: float | None = None
) -> Picture:
    """The least recomputation at each memory bound, with the baselines' schemes and a solution or scheme as points.

    For a tree or a solution it first spends `time_limit` on the frontier, by default a few seconds.
    """
    solution = solution_in(scheme, source)
    if isinstance(source, Solution):
        source = source.tree
    found = source if isinstance(source, Frontier) else quick_frontier(as_tree(source), time_limit)
    tree, low, high = found.tree, found.points[0].peak, found.points[-1].peak
    bound = solution.bound if solution else None
    if not isinstance(scheme, Scheme):
        scheme = solution.scheme if solution else None
    outcome = scheme and replay(tree, scheme)
    own = [Point(outcome.peak, outcome.cost)] if outcome else []
    stores_results = bool(scheme and scheme.results)
    greedy = baseline_points(found, bound, time_limit) if baselines else {}
    # Where the search was cut short, a baseline may well have found the best scheme known.
    best = undominated([*found.points, *chain(*greedy.values()), *([] if stores_results else own)])

    marks = [low, high, *(point.peak for point in own), *([] if bound is None else [min(bound, 1.5 * high)])]
    pad = 0.06 * (max(max(marks) - min(marks), high / 100) or 1)
    left, right = max(-0.3 * pad, min(marks) - 1.2 * pad), max(marks) + pad
    scale, unit = memory_scale(tree, right)
    one_run = tree.as_cost(tree.one_run)

    def placed(points: Sequence[Point]) -> np.ndarray:
        return np.array([(peak / scale, 100 * (cost - one_run) / (one_run or 1)) for peak, cost in points]).T

    figure = Picture()
    axes = figure.add_axes((0, 0, 1, 1), xlabel=f"peak memory{unit}", ylabel="recomputation, as a share of one run")
    axes.axvspan(left / scale, low / scale, facecolor=PAPER, edgecolor=FAINT, hatch="////", linewidth=0, zorder=0)
    upper = placed([*_thinned(best), Point(right, best[-1].cost)])
    marked = list(range(len(best))) if len(best) <= MOST_MARKED else []
    label = "optimal" if found.exact else "best found"
    axes.step(*upper, "o-", where="post", color=TAPE, linewidth=2, markersize=4.5, markevery=marked, label=label)
    if not found.exact:
        _lower_curve(axes, upper, placed([*_thinned(found.lower), Point(right, found.lower[-1].cost)]))
    for name, points in greedy.items():
        marker, color, size = MARKERS[name]
        axes.plot(*placed(points), marker, color=color, markerfacecolor="none", markersize=size, label=name.upper())
    if own:
        axes.plot(*placed(own), "*", color=INK, markeredgecolor="white", markersize=14, label="this scheme")
    if bound is not None and bound < right:
        _mark_bound(axes, bound / scale, f"bound {summary.memory(tree, bound)}", bound < (left + right) / 2)
    axes.set_xlim(left / scale, right / scale)
    _scale_axes(axes)
    legend_above(axes, axes.get_legend_handles_labels()[0], handle=1.8)

    caption = f"Nothing fits below {summary.memory(tree, low)}; the least cost needs {summary.memory(tree, high)}."
    if not found.exact:
        caption += " The optimum lies in the blue band, which more time narrows."
    if stores_results:
        caption += " This scheme stores results, which those of the frontier do not."
    figure.frame("Recomputation against memory", caption, CHART_WIDTH, 330)
    figure.place(axes, 92 if axes.get_yscale() == "symlog" else 68, MARGIN + 28, CHART_WIDTH - MARGIN - 6, 308)
    return figure


def _lower_curve(axes: Axes, upper: np.ndarray, lower: np.ndarray) -> None:
    """It is straight between its corners on a linear axis only, so it is drawn through many more points."""
    x = np.union1d(np.linspace(upper[0, 0], upper[0, -1], 400), np.concatenate([upper[0], lower[0]]))
    floor = np.interp(x, *lower)
    axes.plot(x, floor, color=TAPE, linewidth=1, linestyle=(0, (3, 2)), label="no scheme is below")
    stairs = np.repeat(upper[0], 2)[1:], np.repeat(upper[1], 2)[:-1]
    axes.fill([*stairs[0], *x[::-1]], [*stairs[1], *floor[::-1]], color=TAPE, alpha=0.12, linewidth=0)


def _mark_bound(axes: Axes, x: float, text: str, room_is_right: bool) -> None:
    axes.axvline(x, **BOUND_LINE)
    offset, side = (5, "left") if room_is_right else (-5, "right")
    where = axes.get_xaxis_transform()
    axes.annotate(text, (x, 1), (offset, -10), xycoords=where, textcoords="offset points", color=BOUND, ha=side)


def _thinned(points: list[Point]) -> list[Point]:
    """The cheapest point within each of some evenly spread bounds. More would not show."""
    if len(points) <= MOST_POINTS:
        return points
    bounds = np.linspace(float(points[0].peak), float(points[-1].peak), MOST_POINTS)
    kept = {max(0, bisect(points, (bound, math.inf)) - 1) for bound in bounds}
    return [points[index] for index in sorted({0, *kept, len(points) - 1})]


def _scale_axes(axes: Axes) -> None:
    """Nested joint calls can cost thousands of runs, which only a logarithmic axis shows beside the rest."""
    highest = axes.dataLim.y1
    if highest > 500:
        linear_below = max(100, 10 ** math.ceil(math.log10(highest) - 5))
        axes.set_yscale("symlog", linthresh=linear_below)
        axes.yaxis.set_minor_locator(NullLocator())
        axes.set_ylim(-0.08 * linear_below, 2.5 * highest)
        axes.set_ylabel(f"{axes.get_ylabel()} (log scale)")
    else:
        axes.set_ylim(-0.04 * (highest or 100), 1.12 * (highest or 100))
    axes.xaxis.set_major_formatter(plain_numbers())
    axes.yaxis.set_major_formatter(plain_numbers(" %"))
    axes.grid()
