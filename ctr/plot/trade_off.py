"""Recomputation against memory."""

from __future__ import annotations

import math
import sys
from bisect import bisect
from collections.abc import Callable, Sequence
from itertools import chain, cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from ctr._base.errors import InputError, located
from ctr._base.exact import read_number
from ctr._base.figures import check_log
from ctr._base.pareto import undominated
from ctr.api import summary, tradeoff
from ctr.api.baseline_points import baseline_points
from ctr.api.options import read_clock
from ctr.api.replaying import replay
from ctr.api.solution import Solution
from ctr.api.solving import bounds_for
from ctr.api.tradeoff import Frontier, Point
from ctr.api.tree import Tree, as_tree
from ctr.api.warming import warm_up
from ctr.model.bounds import Bound
from ctr.model.replay.tally import count_choices
from ctr.model.scheme.stored import Scheme
from ctr.plot.picture import (
    BOUND_LINE,
    CHECKPOINT,
    FAINT,
    INK,
    INTERPRET,
    ON_DISK,
    PAPER,
    RESULT,
    SNAPSHOT,
    TAPE,
    Picture,
    logarithmic,
    memory_scale,
    plain_numbers,
    styled,
)
from ctr.plot.sheet import Sheet
from ctr.plot.subject import Chosen, Source, solution_in
from ctr.solvers import SOLVERS

_STYLES = ("^", CHECKPOINT, 6.5), ("s", INTERPRET, 8), ("v", RESULT, 6.5), ("D", SNAPSHOT, 6), ("p", ON_DISK, 7)
MARKERS = dict(zip((name for name, solver in SOLVERS.items() if solver.is_baseline), cycle(_STYLES)))
SPELLINGS = {"revolve": "Revolve", "hrevolve": "H-Revolve"}
"""The other baselines' names are initials."""
MOST_POINTS = 1200
MOST_MARKED = 60
QUICK_SECONDS = 3
WIDE_RANGE, MOST_LINEAR_SHARE = 20, 500
"""An axis is logarithmic where the peaks span more than this factor, or the recomputation more than this percentage."""
STEEP_SHARE, HEADROOM, MOST_CUT_SHARE = 0.1, 1.5, 3000
"""A loop's picture is as high as this many times its cost after that share of a logarithmic memory axis. Its own axis
is then linear up to the last percentage."""

AxisLimits = tuple[float, float] | None
Spread = Callable[[float, float, int], np.ndarray]


def quick_frontier(
    tree: Tree, time_limit: float | None = None, stretches: bool = True, after: Solution | None = None
) -> Frontier:
    """As much of the frontier as a short wait gives. If that is not all of it, a line on standard error says so.

    It gets no time at all after a solve that was interrupted.
    """
    is_interrupted = bool(after and after.stopped == "interrupt")
    if time_limit is None and not is_interrupted:  # The first use compiles, which would take all the time.
        warm_up("dp", len(tree), tree.has_states or tree.has_loops, tree.storage.has_disk)
    clock = read_clock(QUICK_SECONDS if time_limit is None else time_limit)
    clock.interrupted = is_interrupted
    found = tradeoff.frontier(tree, clock, stretches=stretches)
    if found.stopped:
        advice = " Raise --time-limit for a closer picture." if found.stopped == "time limit" else ""
        print(summary.describe_frontier(found) + advice, file=sys.stderr)
    return found


def frontier(
    source: Frontier | Source,
    scheme: Chosen = None,
    baselines: bool = True,
    time_limit: float | None = None,
    *,
    width: float | None = None,
    height: float | None = None,
    title: bool = True,
    log: str | None = None,
    xlim: tuple[Bound, Bound] | None = None,
    ylim: tuple[float, float] | None = None,
) -> Picture:
    """The least recomputation at each memory bound, with the baselines' schemes and a solution or scheme as points.

    For a tree or a solution it first spends `time_limit` on the frontier, by default a few seconds. `width` and
    `height` are in inches. `log` names the logarithmic axes: "x", "y", "xy" or "none". Without it their ranges decide.
    `xlim` gives the ends of the memory's axis as bounds, and `ylim` those of the other in percent of one run.
    """
    sheet = Sheet.from_inches(width, height, title)
    check_log(log)
    solution = solution_in(scheme, source)
    if isinstance(source, Solution):
        source = source.tree
    found = source if isinstance(source, Frontier) else quick_frontier(as_tree(source), time_limit, after=solution)
    bound = solution.bound if solution else None
    if not isinstance(scheme, Scheme):
        scheme = solution.scheme if solution else None
    greedy = baseline_points(found, bound, time_limit) if baselines and found.stopped != "interrupt" else {}
    limits = (
        _read_limits("xlim", xlim, bounds_for(found.tree, found.stretches).read),
        _read_limits("ylim", ylim, read_number),
    )
    with styled(sheet.type_size):
        return _draw(found, greedy, scheme, bound, sheet, log, *limits)


def _read_limits(name: str, given: Sequence[Any] | None, read: Callable[[Any], Any]) -> AxisLimits:
    if given is None:
        return None
    with located(name):
        if (
            isinstance(given, str)
            or len(given) != 2
            or not (low := float(read(given[0]))) < (high := float(read(given[1])))
        ):
            raise InputError("it must be a lower and then a higher value")
    return low, high


def _draw(
    found: Frontier,
    greedy: dict[str, list[Point]],
    scheme: Scheme | None,
    bound: float | None,
    sheet: Sheet,
    log: str | None,
    xlim: AxisLimits,
    ylim: AxisLimits,
) -> Picture:
    tree, low, high = found.tree, found.points[0].peak, found.points[-1].peak
    outcome = scheme and replay(tree, scheme)
    own = [Point(outcome.peak, outcome.cost)] if outcome else []
    stores_results = bool(scheme and scheme.results)
    is_restricted = tree.has_states and not found.stretches
    has_stretches = scheme and is_restricted and count_choices(tree, scheme.to_choice(tree))[1]
    # Where the search was cut short, a baseline may well have found the best scheme known.
    best = undominated([*found.points, *chain(*greedy.values()), *([] if stores_results or has_stretches else own)])
    # With a bounded disk, schemes may exist below the leanest that was found.
    least = min(point.peak for point in [best[0], *found.lower[:1]])

    marks = [least, low, high, *(point.peak for point in own), *([] if bound is None else [min(bound, 1.5 * high)])]
    first, last = xlim or (low, high)
    log_x = last > WIDE_RANGE * first > 0 if log is None else "x" in log
    if log_x and not first:
        raise InputError("log: the least memory is 0, which a logarithmic axis cannot show")
    left, right = xlim or _memory_range(marks, log_x)
    scale, unit = memory_scale(tree, math.sqrt(left * right) if log_x else right)
    one_run, pen = tree.as_cost(tree.one_run), sheet.type_size / 9
    spread = np.geomspace if log_x else np.linspace

    def placed(points: Sequence[Point]) -> np.ndarray:
        return np.array([(peak / scale, 100 * (cost - one_run) / (one_run or 1)) for peak, cost in points]).T

    figure = Picture()
    is_low = sheet.is_narrow or (sheet.height or math.inf) < 300
    paid = "recomputation" if tree.storage.is_plain else "extra cost"
    share = paid if is_low else f"{paid}, as a share of one run"
    axes = figure.add_subplot(xlabel=f"peak memory{unit}", ylabel=share, xscale="log" if log_x else "linear")
    axes.axvspan(left / scale, least / scale, facecolor=PAPER, edgecolor=FAINT, hatch="////", linewidth=0, zorder=0)
    upper = placed([*_thinned(best, spread), Point(max(right, high), best[-1].cost)])
    marked = list(range(len(best))) if len(best) <= MOST_MARKED else []
    label = "optimal" if found.exact else "best found"
    axes.step(*upper, "o-", where="post", color=TAPE, lw=2 * pen, ms=4.5 * pen**2, markevery=marked, label=label)
    if not found.exact:
        lower = placed([*_thinned(found.lower, spread), Point(max(right, found.lower[-1].peak), found.lower[-1].cost)])
        _lower_curve(axes, upper, lower, spread)
    for name, points in greedy.items():
        marker, color, size = MARKERS[name]
        label = SPELLINGS.get(name, name.upper())
        axes.plot(*placed(points), marker, color=color, mfc="none", ms=size * pen**2, mew=pen, label=label)
    if own:
        axes.plot(*placed(own), "*", color=INK, markeredgecolor="white", markersize=14 * pen, label="this scheme")
    if bound is not None and left < bound < right:
        axes.axvline(bound / scale, label=f"bound {summary.memory(tree, bound)}", **BOUND_LINE)
    axes.set_xlim(left / scale, right / scale)
    _label_memory(axes, sheet)
    is_log, highest = None if log is None else "y" in log, axes.dataLim.y1 or 100
    if xlim or ((tree.has_loops or found.stretches) and highest > MOST_LINEAR_SHARE and not is_log):
        # Within a few snapshots of the least memory a loop costs thousands of runs, which would flatten all the rest.
        start = max(low, left) if xlim else low * (high / (low or 1)) ** STEEP_SHARE
        cheapest = best[max(0, bisect(best, (start, math.inf)) - 1)]
        highest = min(highest, HEADROOM * placed([cheapest, *own])[1].max()) or highest
        is_log = highest > MOST_CUT_SHARE if is_log is None else is_log
    _scale_recomputation(
        axes, upper[1], ylim[1] if ylim else highest, is_log if is_log is not None or not ylim else False
    )
    if ylim:
        axes.set_ylim(*ylim)

    caption = f"Nothing fits below {summary.memory(tree, least)}; the least cost needs {summary.memory(tree, high)}."
    is_least = least == best[0].peak
    if not is_least:
        caption += f" No scheme was found below {summary.memory(tree, best[0].peak)}."
    if left <= best[0].peak and upper[1, 0] > axes.get_ylim()[1]:
        where = "At the least memory" if is_least else "There"
        caption += f" {where}, {paid} rises to {summary.percent(upper[1, 0] / 100)}, above the picture."
    if not found.exact:
        caption += f" The optimum lies in the blue band{', which more time narrows' * (found.stopped == 'time limit')}."
    if stores_results:
        caption += " This scheme stores results, which those of the frontier do not."
    if is_restricted:
        caption += " The frontier's schemes have no stretches."
    body = min(max(0.45 * sheet.chart_width, 150), 400)
    keys = axes.get_legend_handles_labels()[0]
    figure.frame_chart(sheet, f"{paid.capitalize()} against memory", caption, keys, body, least=11 * sheet.type_size)
    return figure


def _memory_range(marks: list[float], is_log: bool) -> tuple[float, float]:
    if is_log:
        least = min(mark for mark in marks if mark)
        factor = max(max(marks) / least, 1.01) ** 0.06
        return least / factor**1.2, max(marks) * factor
    pad = 0.06 * (max(max(marks) - min(marks), max(marks) / 100) or 1)
    return max(-0.3 * pad, min(marks) - 1.2 * pad), max(marks) + pad


def _lower_curve(axes: Axes, upper: np.ndarray, lower: np.ndarray, spread: Spread) -> None:
    """It is straight between its corners on linear axes only, so it is drawn through many more points."""
    x = np.union1d(spread(upper[0, 0], upper[0, -1], 400), np.concatenate([upper[0], lower[0]]))
    floor = np.interp(x, *lower)
    axes.plot(x, floor, color=TAPE, linewidth=1, linestyle=(0, (3, 2)), label="no scheme is below")
    stairs = np.repeat(upper[0], 2)[1:], np.repeat(upper[1], 2)[:-1]
    x, floor = x[x >= upper[0, 0]], floor[x >= upper[0, 0]]
    axes.fill([*stairs[0], *x[::-1]], [*stairs[1], *floor[::-1]], color=TAPE, alpha=0.12, linewidth=0)


def _thinned(points: list[Point], spread: Spread) -> list[Point]:
    """The cheapest point within each of some bounds that are evenly spread over the axis. More would not show."""
    if len(points) <= MOST_POINTS:
        return points
    bounds = spread(float(points[0].peak), float(points[-1].peak), MOST_POINTS)
    kept = {max(0, bisect(points, (bound, math.inf)) - 1) for bound in bounds}
    return [points[index] for index in sorted({0, *kept, len(points) - 1})]


def _label_memory(axes: Axes, sheet: Sheet) -> None:
    if axes.get_xscale() == "log":
        logarithmic(axes.xaxis)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5 if sheet.is_narrow else "auto", steps=[1, 2, 2.5, 5, 10]))
        axes.xaxis.set_major_formatter(plain_numbers())


def _scale_recomputation(axes: Axes, shares: np.ndarray, highest: float, is_log: bool | None) -> None:
    """Nested joint calls can cost thousands of runs, which only a logarithmic axis shows beside the rest.

    Such an axis is linear near the bottom, to have a place for 0.
    """
    if highest > MOST_LINEAR_SHARE if is_log is None else is_log:
        least = max(min(shares[shares > 0], default=highest), 10 if highest > MOST_LINEAR_SHARE else highest / 1e4)
        linear_below = 10.0 ** math.floor(math.log10(least))
        axes.set_yscale("symlog", linthresh=linear_below, linscale=0.7)
        axes.yaxis.set_minor_locator(NullLocator())
        axes.set_ylim(-0.2 * linear_below, 1.6 * highest)
    else:
        axes.set_ylim(-0.04 * highest, 1.08 * highest)
    axes.yaxis.set_major_formatter(plain_numbers(" %"))
    axes.grid()
