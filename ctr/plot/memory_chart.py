"""Memory over the reversal."""

from __future__ import annotations

import math
from bisect import bisect
from functools import partial

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from ctr._base import lettering
from ctr._base.figures import check_log
from ctr.api import summary
from ctr.api.solving import bounds_for
from ctr.model.bounds import Bound, as_number
from ctr.model.problem import Problem
from ctr.model.replay.machine import Kind
from ctr.model.replay.timeline import ACTIVITIES, USES, Timeline
from ctr.model.scheme.choice import Choice
from ctr.plot.picture import (
    BOUND_LINE,
    CHECKPOINT,
    INK,
    INTERPRET,
    MUTED,
    ON_DISK,
    OVERHEAD,
    RESULT,
    SNAPSHOT,
    TAPE,
    Picture,
    counting,
    logarithmic,
    memory_scale,
    plain_numbers,
    styled,
)
from ctr.plot.sheet import Sheet
from ctr.plot.subject import Chosen, Source, describe_scheme, resolve, solution_in

COLORS = dict(zip(USES, (TAPE, CHECKPOINT, RESULT, OVERHEAD, SNAPSHOT), strict=True))
STACKING = ("snapshots", "checkpoints", "results", "tape", "overhead")
"""What lasts longest lies lowest, where it keeps its shape."""
MOST_SINGLE_STEPS = 700
"""More steps than this are narrower than a pixel or two, and share columns."""
STACK_COLUMNS, LANE_COLUMNS = 350, 100
LOG_AXES = ("none", "y")
MOST_DECADES = 6
NAMED_STEPS_ABOVE = 32
"""In type sizes: the height that the rest of the chart keeps before the names of the steps get any."""
LANES = dict(zip(ACTIVITIES, (TAPE, MUTED, INTERPRET), strict=True))
DOING = {
    Kind.PUSH: "record",
    Kind.RUN: "run",
    Kind.STORE_ARGUMENTS: "checkpoint",
    Kind.FREE_ARGUMENTS: "release",
    Kind.STORE_STATE: "snapshot for",
    Kind.FREE_STATE: "release",
    Kind.STORE_RESULT: "store result of",
    Kind.FREE_RESULT: "free result of",
    Kind.REVERSE: "interpret",
    **dict.fromkeys((Kind.WRITE_ARGUMENTS, Kind.WRITE_STATE), "write"),
    **dict.fromkeys((Kind.READ_ARGUMENTS, Kind.READ_STATE), "read"),
    Kind.WRITE_TAPE: "write tape of",
    Kind.READ_TAPE: "read tape of",
}


def memory(
    source: Source,
    scheme: Chosen = None,
    bound: Bound | None = None,
    *,
    width: float | None = None,
    height: float | None = None,
    title: bool = True,
    log: str | None = None,
) -> Picture:
    """Memory at each step of the reversal, stacked by what holds it, with the bound and the peak marked.

    `width` and `height` are in inches. With `log="y"` the memory's axis is logarithmic.
    """
    sheet = Sheet.from_inches(width, height, title)
    check_log(log, LOG_AXES)
    tree, choice = resolve(source, scheme)
    if bound is None and (solution := solution_in(scheme, source)):
        bound = solution.bound
    return draw_timeline(Timeline(tree, choice), choice, bound, sheet, log == "y")


def draw_timeline(
    timeline: Timeline, choice: Choice, bound: Bound | None, sheet: Sheet, is_log: bool = False
) -> Picture:
    with styled(sheet.type_size):
        return _draw(timeline, choice, bound, sheet, is_log)


def _draw(timeline: Timeline, choice: Choice, bound: Bound | None, sheet: Sheet, is_log: bool) -> Picture:
    tree, count = timeline.tree, timeline.steps
    problem, peak = Problem(tree), tree.as_memory(timeline.peak)
    caption = describe_scheme(tree, choice, timeline.peak, timeline.extra_cost)
    if timeline.peak != problem.all_split_peak or len(choice.joint) > tree.fixed.count("joint"):
        caption += f" All split needs {summary.memory(tree, tree.as_memory(problem.all_split_peak))}."
    limit = None
    if bound is not None:
        limit = as_number(bounds_for(tree).read(bound))
        if limit > 4 * peak:
            caption += f" The bound of {summary.memory(tree, limit)} is far above."
            limit = None
    scale, unit = memory_scale(tree, max(peak, limit or 0) or 1)
    top = (max(peak, limit or 0) or 1) / scale

    figure = Picture()
    axes = figure.add_subplot(xlim=(0, float(count)), ylabel=f"memory{unit}")
    keys, lowest = _stack(axes, timeline, _edges(count, STACK_COLUMNS), scale)
    _scale_memory(axes, lowest if is_log else None, top)
    _mark_peak(axes, timeline, peak / scale, sheet)
    if limit is not None:
        keys.append(axes.axhline(limit / scale, label=f"bound {summary.memory(tree, limit)}", **BOUND_LINE))
    keys += _disk(axes, timeline, _edges(count, STACK_COLUMNS))

    lanes_height = 3.7 * sheet.type_size
    lanes = axes.inset_axes((0, 0, 1, 1), sharex=axes)
    lanes.set_axes_locator(partial(_strip_below, axes, lanes_height))
    _lanes(lanes, timeline, _edges(count, LANE_COLUMNS))
    furniture = lanes_height + _label_steps(lanes, timeline, sheet) + 3 * sheet.type_size
    body = furniture + min(max(0.34 * sheet.chart_width, 95), 300)
    figure.frame_chart(sheet, "Memory over the reversal", caption, keys, body, furniture + 32)
    return figure


def _edges(steps: int, columns: int) -> list[int]:
    return [*range(0, steps, 1 if steps <= MOST_SINGLE_STEPS else -(-steps // columns)), steps]


def _stack(axes: Axes, timeline: Timeline, edges: list[int], scale: float) -> tuple[list[Artist], float]:
    """Each column shows the fullest of its steps, so that no peak is lost. Returns the keys and the lowest layer."""
    tree = timeline.tree
    held = [column.sizes for column in timeline.columns(edges)]
    at_peak = held[bisect(edges, timeline.peak_step) - 1]
    floor, lowest, x = np.zeros(len(held)), math.inf, np.array(edges, float)
    keys: list[Artist] = []
    for name in STACKING:
        part = USES.index(name)
        if not any(sizes[part] for sizes in held):
            continue
        ceiling = floor + [tree.as_memory(sizes[part]) / scale for sizes in held]
        axes.stairs(ceiling, x, baseline=floor, fill=True, color=COLORS[name], linewidth=0, label=name)
        size = summary.memory(tree, tree.as_memory(at_peak[part]))
        keys.append(Patch(color=COLORS[name], label=f"{name} {size}{'' if keys else ' at the peak'}"))
        floor, lowest = ceiling, min(lowest, ceiling[ceiling > 0].min())
    return keys, lowest


def _disk(axes: Axes, timeline: Timeline, edges: list[int]) -> list[Artist]:
    """The disk has a scale of its own, since it often holds far more."""
    tree = timeline.tree
    sizes = [tree.as_memory(column.disk) for column in timeline.columns(edges)] if tree.storage.has_disk else []
    if not any(sizes):
        return []
    (scale, unit), right = memory_scale(tree, max(sizes)), axes.twinx()
    label = f"on the disk, at most {summary.memory(tree, max(sizes))} (right axis)"
    line = right.stairs(np.array(sizes, float) / scale, np.array(edges, float), color=ON_DISK, lw=1.6, label="disk")
    line.set_path_effects([withStroke(linewidth=3.4, foreground="white")])  # It lies on the tape's blue.
    right.set_ylabel(f"disk{unit}", color=ON_DISK)
    _scale_memory(right, None, 1.1 * max(sizes) / scale)
    right.grid(False)
    right.spines["right"].set_visible(True)
    return [Line2D([], [], color=ON_DISK, linewidth=1.6, label=label)]


def _scale_memory(axes: Axes, lowest: float | None, top: float) -> None:
    """Logarithmic if there is a `lowest` size to show."""
    if lowest is None:
        axes.set_ylim(0, 1.04 * top)
        axes.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(plain_numbers())
    else:
        bottom = max(min(lowest, top) / 2, top / 10**MOST_DECADES)
        axes.set(yscale="log", ylim=(bottom, top * (top / bottom) ** 0.04))
        logarithmic(axes.yaxis)
    axes.grid(axis="y")
    axes.tick_params(bottom=False, labelbottom=False)


def _mark_peak(axes: Axes, timeline: Timeline, height: float, sheet: Sheet) -> None:
    """Its label stands above the axes, as near to it as their ends allow."""
    tree, size, share = timeline.tree, sheet.type_size, (timeline.peak_step + 0.5) / timeline.steps
    label, room = timeline.label(timeline.peak_step), min(150, 0.3 * sheet.chart_width)
    name = label if lettering.width(label, size) <= room else tree.names[timeline.instant(timeline.peak_step).call]
    text = f"peak {summary.memory(tree, tree.as_memory(timeline.peak))}, in {lettering.shorten(name, room, size)}"
    half = lettering.width(text, size) / 2 / (sheet.chart_width - 2 * sheet.margin - 7 * size)
    x, side = (0, "left") if share < half else (1, "right") if share > 1 - half else (share, "center")
    step = timeline.peak_step + 0.5
    axes.plot([step] * 2, [height, axes.get_ylim()[1]], color=INK, linewidth=0.7)
    axes.plot(step, height, "o", color=INK, mec="white", markersize=size - 2, clip_on=False, label="peak", zorder=3)
    axes.annotate(text, (x, 1), (0, 0.6 * size), xycoords="axes fraction", textcoords="offset points", ha=side)


def _strip_below(axes: Axes, height: float, _strip: Axes, _renderer: object) -> Bbox:
    """Where the lanes go: a strip whose height does not change with that of the axes."""
    box, point = axes.get_position(), 1 / (72 * axes.figure.bbox.height / axes.figure.dpi)
    return Bbox.from_bounds(box.x0, box.y0 - (height + 6) * point, box.width, height * point)


def _lanes(axes: Axes, timeline: Timeline, edges: list[int]) -> None:
    """What is being done: each lane is filled to the share of a column's steps that are of its kind."""
    counts, x = np.array([column.activities for column in timeline.columns(edges)], float).T, np.array(edges, float)
    for lane, (color, count) in enumerate(zip(reversed(LANES.values()), counts[::-1], strict=True)):
        shares = count / counts.sum(axis=0)
        heights = np.where(shares, np.maximum(0.4 * shares, 0.13), 0)
        axes.stairs(lane + heights, x, baseline=lane - heights, fill=True, color=color, linewidth=0)
    axes.set_yticks(range(len(LANES)), list(reversed(LANES)), size="small")
    axes.set_ylim(-0.6, len(LANES) - 0.5)
    axes.tick_params(left=False)
    axes.spines["left"].set_visible(False)


def _label_steps(axes: Axes, timeline: Timeline, sheet: Sheet) -> float:
    """Name the steps if there is room, and number them if not. Returns the height that this takes."""
    count, size = timeline.steps, sheet.type_size - 1
    if count <= (sheet.chart_width - 2 * sheet.margin - 7 * size) / (1.27 * size):
        names = (lettering.shorten(timeline.label(step), 10 * size, size) for step in range(count))
        labels = [f"{DOING[timeline.instant(step).kind]} {name}" for step, name in enumerate(names)]
        height = max(lettering.width(label, size) for label in labels)
        if not sheet.height or height <= sheet.height - NAMED_STEPS_ABOVE * size:
            axes.set_xticks(np.arange(count) + 0.5, labels, rotation=90, size=size, color=MUTED)
            axes.tick_params(bottom=False, pad=0)
            return height
    counting(axes.xaxis, "step of the reversal", 4 if sheet.is_narrow else 7)
    return 3.5 * size
