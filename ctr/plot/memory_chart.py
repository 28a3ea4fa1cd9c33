"""Memory over the reversal."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from ctr.api import summary
from ctr.model.bounds import Bound, Bounds, as_number
from ctr.model.problem import Problem
from ctr.model.reversal import Kind
from ctr.model.scheme import Choice
from ctr.model.ties import group_calls
from ctr.model.timeline import PARTS, Timeline
from ctr.plot import lettering
from ctr.plot.picture import (
    BOUND,
    BOUND_LINE,
    CHART_WIDTH,
    CHECKPOINT,
    INK,
    INTERPRET,
    MARGIN,
    MUTED,
    OVERHEAD,
    RESULT,
    TAPE,
    Picture,
    legend_above,
    memory_scale,
    plain_numbers,
    styled,
)
from ctr.plot.subject import Chosen, Source, describe_scheme, resolve, solution_in

COLORS = dict(zip(PARTS, (TAPE, CHECKPOINT, RESULT, OVERHEAD), strict=True))
STACKING = ("checkpoints", "results", "tape", "overhead")
"""What lasts longest lies lowest, where it keeps its shape."""
MOST_SINGLE_STEPS = 700
"""More steps than this are narrower than a pixel or two, and share columns."""
STACK_COLUMNS, LANE_COLUMNS = 350, 100
MOST_NAMED_STEPS = 56
LEFT, RIGHT = 68, CHART_WIDTH - MARGIN - 6
LANES = {
    "record": (TAPE, [Kind.PUSH]),
    "run only": (MUTED, [Kind.STORE_ARGUMENTS, Kind.RUN, Kind.STORE_RESULT, Kind.FREE_RESULT]),
    "interpret": (INTERPRET, [Kind.REVERSE, Kind.FREE_ARGUMENTS]),
}
DOING = {
    Kind.PUSH: "record",
    Kind.RUN: "run",
    Kind.STORE_ARGUMENTS: "checkpoint",
    Kind.FREE_ARGUMENTS: "release",
    Kind.STORE_RESULT: "store result of",
    Kind.FREE_RESULT: "free result of",
    Kind.REVERSE: "interpret",
}


def memory(source: Source, scheme: Chosen = None, bound: Bound | None = None) -> Picture:
    """Memory at each step of the reversal, stacked by what holds it, with the bound and the peak marked."""
    tree, choice = resolve(source, scheme)
    if bound is None and (solution := solution_in(scheme, source)):
        bound = solution.bound
    return draw_timeline(Timeline.of(tree, choice), choice, bound)


@styled()
def draw_timeline(timeline: Timeline, choice: Choice, bound: Bound | None) -> Picture:
    tree, count = timeline.tree, len(timeline.memory)
    problem, peak = Problem(tree, group_calls(tree)), tree.as_memory(timeline.peak)
    caption = describe_scheme(tree, choice, timeline.peak, timeline.extra_cost)
    if len(choice.joint) > tree.fixed.count("joint"):
        caption += f" All split needs {summary.memory(tree, tree.as_memory(problem.all_split_peak))}."
    limit = None
    if bound is not None:
        limit = as_number(Bounds(problem).read(bound))
        if limit > 4 * peak:
            caption += f" The bound of {summary.memory(tree, limit)} is far above."
            limit = None
    top = max(peak, limit or 0) or 1
    scale, unit = memory_scale(tree, top)

    figure = Picture()
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, count), ylim=(0, 1.14 * top / scale), ylabel=f"memory{unit}")
    axes.yaxis.set_major_formatter(plain_numbers())
    axes.grid(axis="y")
    axes.set_yticks([tick for tick in axes.get_yticks() if tick <= 1.03 * top / scale])
    axes.tick_params(bottom=False, labelbottom=False)
    _stack(axes, timeline, _edges(count, STACK_COLUMNS), scale)
    _mark_peak(axes, timeline, peak / scale, top / scale)
    if limit is not None:
        axes.axhline(limit / scale, label="bound", **BOUND_LINE)
        x, side = (0.995, "right") if timeline.peak_step < count / 2 else (0.008, "left")
        text = f"bound {summary.memory(tree, limit)}"
        axes.text(x, (limit + 0.025 * top) / scale, text, color=BOUND, ha=side, transform=axes.get_yaxis_transform())

    lanes = figure.add_axes((0, 0, 1, 1), sharex=axes)
    _lanes(lanes, timeline, _edges(count, LANE_COLUMNS))
    bottom = MARGIN + _label_steps(lanes, timeline)
    figure.frame("Memory over the reversal", caption, CHART_WIDTH, bottom + 286)
    figure.place(lanes, LEFT, bottom, RIGHT, bottom + 33)
    figure.place(axes, LEFT, bottom + 41, RIGHT, bottom + 266)
    return figure


def _edges(steps: int, columns: int) -> list[int]:
    return [*range(0, steps, 1 if steps <= MOST_SINGLE_STEPS else -(-steps // columns)), steps]


def _stack(axes: Axes, timeline: Timeline, edges: list[int], scale: float) -> None:
    """Each column shows the fullest of its steps, so that no peak is lost."""
    tree = timeline.tree
    fullest = [max(range(start, end), key=timeline.memory.__getitem__) for start, end in pairwise(edges)]
    held = timeline.parts_at(fullest)
    at_peak = held[fullest.index(timeline.peak_step)]
    floor, keys = np.zeros(len(fullest)), []
    for name in STACKING:
        part = PARTS.index(name)
        if not any(sizes[part] for sizes in held):
            continue
        ceiling = floor + [tree.as_memory(sizes[part]) / scale for sizes in held]
        axes.stairs(ceiling, edges, baseline=floor, fill=True, color=COLORS[name], linewidth=0, label=name)
        keys.append(Patch(color=COLORS[name], label=f"{name} {summary.memory(tree, tree.as_memory(at_peak[part]))}"))
        floor = ceiling
    if keys:
        legend_above(axes, [Patch(visible=False, label="At the peak:"), *keys], handle=1)


def _mark_peak(axes: Axes, timeline: Timeline, height: float, top: float) -> None:
    tree, step = timeline.tree, timeline.peak_step
    call = timeline.calls[step]
    name = lettering.shorten(tree.ids[call] if lettering.width(tree.ids[call], 9) <= 150 else tree.names[call], 150, 9)
    text = f"peak {summary.memory(tree, tree.as_memory(timeline.peak))}, in {name}"
    room = lettering.width(text, 9) / (RIGHT - LEFT) * len(timeline.memory)
    middle = min(max(step + 0.5, 0.55 * room), len(timeline.memory) - 0.5 * room)
    axes.plot([step + 0.5] * 2, [height, 1.05 * top], color=INK, linewidth=0.7)
    axes.plot(step + 0.5, height, "o", color=INK, markeredgecolor="white", markersize=7, clip_on=False, label="peak")
    axes.text(middle, 1.07 * top, text, ha="center")


def _lanes(axes: Axes, timeline: Timeline, edges: list[int]) -> None:
    """What is being done: each lane is filled to the share of a column's steps that are of its kind."""
    columns = [timeline.kinds[start:end] for start, end in pairwise(edges)]
    for lane, (color, kinds) in enumerate(reversed(LANES.values())):
        shares = np.array([sum(map(column.count, kinds)) / len(column) for column in columns])
        heights = np.where(shares, np.maximum(0.4 * shares, 0.13), 0)
        axes.stairs(lane + heights, edges, baseline=lane - heights, fill=True, color=color, linewidth=0)
    axes.set_yticks(range(len(LANES)), list(reversed(LANES)), size=8)
    axes.set_ylim(-0.6, len(LANES) - 0.5)
    axes.tick_params(left=False)
    axes.spines["left"].set_visible(False)


def _label_steps(axes: Axes, timeline: Timeline) -> float:
    """Name the steps if they are few, and number them if not. Returns the height that this takes."""
    count = len(timeline.kinds)
    if count > MOST_NAMED_STEPS:
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(plain_numbers())
        axes.set_xlabel("step of the reversal")
        return 28
    names = (lettering.shorten(timeline.tree.ids[call], 80, 8) for call in timeline.calls)
    labels = [f"{DOING[kind]} {name}" for kind, name in zip(timeline.kinds, names, strict=True)]
    axes.set_xticks(np.arange(count) + 0.5, labels, rotation=90, size=8, color=MUTED)
    axes.tick_params(bottom=False, pad=0)
    return max(lettering.width(label, 8) for label in labels)
