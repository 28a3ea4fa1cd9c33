"""The reversal of a loop, as the usual diagram of step against time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ctr._base import lettering
from ctr._base.errors import InputError, quoted
from ctr._base.nested import finish
from ctr.model.replay.fold import Measuring
from ctr.model.replay.machine import measure
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.flat import as_parts
from ctr.model.scheme.fold import Walk, labelled
from ctr.model.scheme.parts import Call, inner_first
from ctr.model.tree import CallTree
from ctr.plot.loop_path import LoopPath, PathPoint, trace
from ctr.plot.picture import CHECKPOINT, INTERPRET, MUTED, ON_DISK, SNAPSHOT, TAPE, Picture, counting, styled
from ctr.plot.sheet import Sheet
from ctr.plot.subject import counted, describe_scheme

TITLE = "Reversal of the loop"
MOST_NAMED = 16
"""Steps whose ids fit on the axis."""
SPARSE = 150
"""Up to this many units of time, lines are far enough apart to be drawn at full weight."""
LEAST_WEIGHT = 0.55
MOST_BOLD, PALE = 100, 0.35


def has_loop(tree: CallTree, choice: Choice) -> bool:
    return tree.has_loops or bool(choice.stretches)


def find_caller(tree: CallTree, choice: Choice, step: str | None) -> int:
    """That of the call with this id, or else that of the loop with the most steps times cost."""
    if step is not None:
        if not tree.index.get(step):
            raise InputError(f"loop: {quoted(step)} is {'the root' if step in tree.index else 'no call of the tree'}")
        return tree.parent[tree.index[step]]
    steps = [call for call, times in enumerate(tree.repeat) if times > 1] + [first for first, _ in choice.stretches]

    def weight(caller: int) -> tuple[int, int, int]:
        length = sum(tree.repeat[callee] for callee in tree.callees[caller])
        return length * tree.copies[caller] * tree.total_cost[caller], length, -caller

    return max({tree.parent[step] for step in steps}, key=weight)


def draw_loop(tree: CallTree, choice: Choice, caller: int, sheet: Sheet) -> Picture:
    root, walk = labelled(tree, as_parts(tree, choice)), Walk(Measuring(tree))
    variants = [part for part in inner_first(root) if isinstance(part, Call) and part.call == caller]
    loop = (max(variants, key=lambda part: finish(walk.call(part, caller))[1]) if variants[1:] else variants[0]).inside
    assert loop
    path = trace(loop, tree.hold_checkpoints)

    runs = (path.duration - loop.length) / loop.length
    caption = f"{describe_scheme(tree, choice, *measure(tree, choice))} "
    caption += f"The {counted(loop.length, 'call')} of {tree.names[caller]} "
    caption += f"run {float(f'{runs:.3g}'):,.12g} times on average" if runs > 1 else "are all taped"
    caption += f", in the dearest of its {tree.copies[caller]:,} copies." if tree.copies[caller] > 1 else "."
    if not path.is_exact:
        caption += " Sweeps that are too close to tell apart are sampled."
    with styled(sheet.type_size):
        figure = Picture()
        axes = figure.add_subplot(xlim=(-0.01 * path.duration, 1.01 * path.duration))
        keys = _draw_path(axes, path, _label_steps(axes, tree, caller, sheet), sheet.type_size / 9)
        time = "time" if sheet.is_narrow else "time: steps run, recorded or interpreted"
        counting(axes.xaxis, time, 4 if sheet.is_narrow else 7)
        body = min(max(0.5 * sheet.chart_width, 150), 420)
        figure.frame_chart(sheet, TITLE, caption, keys, body, least=11 * sheet.type_size)
    return figure


def _label_steps(axes: Axes, tree: CallTree, caller: int, sheet: Sheet) -> int:
    """Name the steps, or number them as the copies of the longest loop are. Returns where that one starts."""
    callees = tree.callees[caller]
    *starts, length = accumulate((tree.repeat[callee] for callee in callees), initial=0)
    start, _ = max(zip(starts, callees, strict=True), key=lambda placed: tree.repeat[placed[1]])
    axes.set_ylim(-start - 0.02 * length, 1.02 * length - start)
    if length <= MOST_NAMED:
        ids = (tree.ids[call] + tree.copy_mark(call, copy) for call in callees for copy in range(tree.repeat[call]))
        labels = [lettering.shorten(label, 9 * sheet.type_size, sheet.type_size) for label in ids]
        axes.set_yticks(np.arange(length) + 0.5 - start, labels)
        axes.tick_params(left=False)
    else:
        counting(axes.yaxis, "step", 6)
    return start


def _draw_path(axes: Axes, path: LoopPath, first_step: int, pen: float) -> list[Artist]:
    def placed(shapes: Iterable[Sequence[PathPoint]]) -> list[np.ndarray]:
        return [np.array([(time, step - first_step) for time, step in shape], float) for shape in shapes]

    keys: list[Artist] = []

    def lines(
        label: str, color: str, weight: float, ends: Iterable[Sequence[PathPoint]], is_level: bool = False
    ) -> None:
        if drawn := placed(ends):
            width = pen * weight * max(LEAST_WEIGHT, min(1, SPARSE / path.duration))
            style: dict[str, Any] = {"colors": color, "linewidths": width, "zorder": weight, "snap": False}
            if is_level and len(drawn) > MOST_BOLD:
                # So many would cover the whole area, so they become a pale ground behind the sweeps.
                style |= {"linewidths": width / 2, "zorder": 0.5, "alpha": PALE}
            axes.add_collection(LineCollection(drawn, label=label, **style))
            keys.append(Line2D([], [], color=color, linewidth=pen * weight, label=label))

    recorded, interpreted, fills = list[Sequence[PathPoint]](), list[Sequence[PathPoint]](), []
    for label, color, taped in ("on the tape", TAPE, path.taped), ("tape on the disk", ON_DISK, path.spilled):
        rising = [((time, step), (time + length, step + length)) for time, _, step, length in taped]
        falling = [((time, step + length), (time + length, step)) for _, time, step, length in taped]
        tapes = placed((*up, *down) for up, down in zip(rising, falling, strict=True))
        if taped:
            axes.add_collection(PolyCollection(tapes, facecolors=color, alpha=0.18, linewidths=0, label=label))
            fills.append(Patch(color=color, alpha=0.18, linewidth=0, label=label))
        recorded += rising
        interpreted += falling
    if path.snapshots or path.checkpoints or path.on_disk:
        lines("run only", MUTED, 1, (((t, step), (t + length, step + length)) for t, step, length in path.sweeps))
    lines("record", TAPE, 2.4, recorded)
    lines("interpret", INTERPRET, 2.4, interpreted if path.is_exact else [path.progress])
    for label, color, stored in (
        ("snapshot", SNAPSHOT, path.snapshots),
        ("checkpoint", CHECKPOINT, path.checkpoints),
        ("on the disk", ON_DISK, path.on_disk),
    ):
        lines(label, color, 1.5, (((since, step), (until, step)) for since, until, step in stored), is_level=True)
    return [*keys, *fills]
