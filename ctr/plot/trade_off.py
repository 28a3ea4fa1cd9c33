"""Recomputation against memory."""

from __future__ import annotations

import math
import time
from bisect import bisect
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from ctr import summary, tradeoff
from ctr.exact import read_number, to_ticks
from ctr.plot.picture import (
    BOUND_LINE,
    CHART_WIDTH,
    CHECKPOINT,
    INK,
    INTERPRET,
    MARGIN,
    MUTED,
    PAPER,
    RESULT,
    TAPE,
    Picture,
    memory_scale,
    plain_numbers,
    styled,
)
from ctr.reversal import Replay, replay
from ctr.scheme import Scheme
from ctr.solution import Solution
from ctr.solvers import BASELINES
from ctr.solvers.clock import Clock
from ctr.solvers.problem import Problem
from ctr.solvers.search import Search
from ctr.ties import group_calls
from ctr.tradeoff import Frontier, Point
from ctr.tree import Tree, as_tree

if TYPE_CHECKING:
    import networkx as nx

MARKERS = dict(zip(BASELINES, [("^", CHECKPOINT, 6.5), ("s", INTERPRET, 8), ("v", RESULT, 6.5)], strict=True))
SHARES = (8, 4, 12, 0, 2, 6, 10, 14, 1, 3, 5, 7, 9, 11, 13, 15)
"""The baselines' bounds, in sixteenths of the range of memory. Cut off anywhere, they still cover it evenly."""
BASELINE_SECONDS = 1.0
MOST_POINTS = 1200
MOST_MARKED = 60
QUICK_SECONDS = 3


def quick_frontier(tree: Tree, time_limit: float | None = None) -> Frontier:
    """As much of the frontier as a short wait gives."""
    from ctr.solvers import warm_up

    warm_up("dp")  # the first use compiles, which would take all the time
    return tradeoff.frontier(tree, QUICK_SECONDS if time_limit is None else time_limit)


def baseline_points(frontier: Frontier, first_bound: float | None = None) -> dict[str, list[Point]]:
    """The baselines' schemes at bounds across the frontier: as many as a second allows, and at least one bound."""
    from ctr.solvers import baselines

    tree, started = frontier.tree, time.monotonic()
    problem = Problem(tree, group_calls(tree))
    low, high = (to_ticks(read_number(frontier.points[end].peak), tree.memory_places) for end in (0, -1))
    bounds = [] if first_bound is None else [to_ticks(read_number(first_bound), tree.memory_places)]
    found: dict[str, set[Point]] = {name: set() for name in BASELINES}
    for bound in dict.fromkeys([*bounds, *(low + (high - low) * share // 16 for share in SHARES)]):
        round_started = time.monotonic()
        for name in BASELINES:
            search = Search(problem, bound, Clock(math.inf))
            baselines.solve(search, name)
            if search.best:
                outcome = Replay.from_ticks(tree, search.best.peak, search.best.extra)
                found[name].add(Point(outcome.peak, outcome.cost))
        if 2 * time.monotonic() - round_started - started > BASELINE_SECONDS:
            break
    return {name: sorted(points) for name, points in found.items() if points}


@styled()
def frontier(
    source: Frontier | Tree | nx.DiGraph, solution: Solution | Scheme | None = None, baselines: bool = True
) -> Picture:
    """The least recomputation at each memory bound, with the baselines' schemes and a solution or scheme as points.

    For a tree it first spends a few seconds on the frontier; pass `ctr.frontier(tree)` to give that longer.
    """
    found = source if isinstance(source, Frontier) else quick_frontier(as_tree(source))
    tree, low, high = found.tree, found.points[0].peak, found.points[-1].peak
    one_run = tree.as_cost(tree.total_cost[0])
    scale, unit = memory_scale(tree, high)

    def placed(points: Sequence[Point]) -> np.ndarray:
        return np.array([(peak / scale, 100 * (cost - one_run) / (one_run or 1)) for peak, cost in points]).T

    figure = Picture()
    axes = figure.add_axes((0, 0, 1, 1), xlabel=f"peak memory{unit}", ylabel="recomputation, as a share of one run")
    bound = solution.bound if isinstance(solution, Solution) else None
    outcome = replay(tree, solution) if isinstance(solution, Scheme) else solution
    own = (
        [Point(outcome.peak, outcome.cost)] if outcome and outcome.peak is not None and outcome.cost is not None else []
    )
    marks = [low, high, *(point.peak for point in own), *([] if bound is None else [min(bound, 1.5 * high)])]
    pad = 0.06 * (max(marks) - min(marks) or high or 1)
    left, right = max(0, min(marks) - 1.5 * pad), max(marks) + pad
    axes.axvspan(left / scale, low / scale, color=PAPER, linewidth=0, zorder=0)
    axes.axvline(low / scale, color=MUTED, linewidth=0.7)

    points = _thinned(found.points)
    x, y = placed([*points, Point(right, points[-1].cost)])
    label = "optimal" if found.exact else "best found"
    marked = list(range(len(points))) if len(points) <= MOST_MARKED else []
    axes.step(x, y, "o-", where="post", color=TAPE, linewidth=2, markersize=4.5, markevery=marked, label=label)
    if not found.exact:
        lower = placed(_thinned([*found.lower, Point(right, found.lower[-1].cost)]))
        axes.plot(*lower, color=TAPE, linewidth=1, linestyle=(0, (3, 2)), label="proven lower bound")
    if baselines:
        for name, schemes in baseline_points(found, bound).items():
            marker, color, size = MARKERS[name]
            style = {"markerfacecolor": "none", "markeredgewidth": 1.1, "markersize": size}
            axes.plot(*placed(schemes), marker, color=color, label=name.upper(), **style)
    if bound is not None:
        axes.axvline(bound / scale, label=f"bound {summary.memory(tree, bound)}", **BOUND_LINE)
    if own:
        axes.plot(*placed(own), "*", color=INK, markeredgecolor="white", markersize=14, label="this scheme")

    axes.set_xlim(left / scale, right / scale)
    _scale_axes(axes)
    axes.legend(
        loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, ncols=7, columnspacing=1.3, handletextpad=0.5
    )
    ends = f"Nothing fits below {summary.memory(tree, low)}; the least cost needs {summary.memory(tree, high)}."
    caption = f"{summary.describe_frontier(found)} {ends}"
    if solution and solution.results:
        caption += " This scheme stores results, which those of the frontier do not."
    figure.frame("Recomputation against memory", caption, CHART_WIDTH, 330)
    figure.place(axes, 84, MARGIN + 28, CHART_WIDTH - MARGIN - 6, 308)
    return figure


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
    if highest > 1000:
        linear_below = max(100, 10 ** math.ceil(math.log10(highest) - 5))
        axes.set_yscale("symlog", linthresh=linear_below)
        axes.yaxis.set_minor_locator(NullLocator())
        axes.set_ylim(-0.08 * linear_below, 1.8 * highest)
        axes.set_ylabel(f"{axes.get_ylabel()} (log scale)")
    else:
        axes.set_ylim(-0.04 * (highest or 100), 1.07 * (highest or 100))
    axes.xaxis.set_major_formatter(plain_numbers())
    axes.yaxis.set_major_formatter(plain_numbers(" %"))
    axes.grid()
