"""The reversal as boxes with run-mode arrows."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from ctr._base import lettering
from ctr._base.errors import InputError
from ctr.api import summary
from ctr.model.replay.actions import spelt_out_events
from ctr.model.replay.machine import ARGUMENTS, Kind, measure
from ctr.model.replay.tally import Copies, Tally, tally
from ctr.model.scheme.choice import Choice
from ctr.model.tree import CallTree
from ctr.plot import diagram, folding
from ctr.plot.canvas import Canvas, LegendEntry, Symbol
from ctr.plot.loop_chart import draw_loop, find_caller, has_loop
from ctr.plot.outline import Outline, within_height
from ctr.plot.picture import CHECKPOINT, INK, INTERPRET, MUTED, ON_DISK, RESULT, SPLIT_FILL, TAPE, Picture, styled
from ctr.plot.sheet import Sheet
from ctr.plot.subject import Chosen, Source, describe_scheme, resolve

TITLE = "Reversal"
HEIGHT, LEVEL = 24, 60
"""Of a box in the diagram, and from one box down to the next."""
ICON, ICON_PITCH = 12, 30
"""The side of a box in the outline, and from one to the next."""

ARROWS = {
    Kind.RUN: ("run only", MUTED, 1.0, (-1, -1), (1, -1)),
    Kind.RECORD: ("record", TAPE, 2.6, (-1, -1), (1, -1)),
    Kind.REVERSE: ("interpret", INTERPRET, 2.6, (1, 1), (-1, 1)),
    Kind.STORE_ARGUMENTS: ("store arguments", CHECKPOINT, 2.0, (-1, -1), (-1, 1)),
    Kind.RESTORE_ARGUMENTS: ("restore arguments", CHECKPOINT, 2.0, (-1, 1), (-1, -1)),
    Kind.WRITE_ARGUMENTS: ("write arguments to the disk", ON_DISK, 2.0, (-1, -1), (-1, 1)),
    Kind.READ_ARGUMENTS: ("read arguments", ON_DISK, 2.0, (-1, 1), (-1, -1)),
    Kind.WRITE_TAPE: ("write tape to the disk", ON_DISK, 1.0, (1, -1), (1, 1)),
    Kind.STORE_RESULT: ("store result", RESULT, 2.0, (1, -1), (1, 1)),
    Kind.RESTORE_RESULT: ("restore result", RESULT, 2.0, (1, 1), (1, -1)),
}
"""Each run mode's meaning, colour and thickness, and the corners of a box between which its arrow runs."""


@dataclass
class Box:
    """One visit to a call."""

    call: int
    modes: set[Kind] = field(default_factory=set)
    children: list[int] = field(default_factory=list)


@styled()
def reversal(
    source: Source,
    scheme: Chosen = None,
    rows: int = folding.ROWS,
    *,
    loop: str | None = None,
    by_call: bool = False,
    width: float | None = None,
    height: float | None = None,
    title: bool = True,
) -> Picture:
    """What is recorded, run again and interpreted. `width` and the most `height` are in inches.

    With `repeat` or stretches it is the main loop's diagram of step against time, or that of the loop in which the call
    `loop` stands. Otherwise, or with `by_call`, each call is a box with its run-mode arrows: every run of a small tree,
    and an outline of at most `rows` rows for a larger one.
    """
    sheet, rows = Sheet.from_inches(width, height, title), folding.read_rows(rows)
    if by_call and loop is not None:
        raise InputError("choose a loop or the picture by call, not both")
    tree, choice = resolve(source, scheme)
    if loop is not None or (has_loop(tree, choice) and not by_call):
        return draw_loop(tree, choice, find_caller(tree, choice, loop), sheet)
    caption = describe_scheme(tree, choice, *measure(tree, choice))
    plain = diagram.written_out_if_small(tree, choice, rows)
    boxed, counts = _diagram(plain, tree, caption, sheet) if plain else None, tally(tree, choice)
    return within_height(sheet, boxed, lambda most: _outline(tree, counts, caption, most, sheet), rows)


def boxes(tree: CallTree, choice: Choice) -> list[Box]:
    """The visits of the replay, each after its caller's. A joint call's recording is beside its run."""
    found: list[Box] = []
    latest: dict[int, int] = {}
    recorded: dict[int, int] = {}
    announced = None
    for kind, (call, *_), *_ in spelt_out_events(tree, choice):
        takes_arguments = any(kind in kinds[:2] for kinds in ARGUMENTS.values())
        starts = kind in (Kind.RECORD, Kind.RUN, Kind.RESTORE_RESULT)
        if takes_arguments or (starts and call != announced):
            latest[call] = len(found)
            found.append(Box(call))
            if call:
                caller = (recorded if takes_arguments else latest)[tree.parent[call]]
                found[caller].children.append(latest[call])
        if takes_arguments or starts:
            announced = call if takes_arguments else None
        if kind is Kind.RECORD:
            recorded[call] = latest[call]
        if kind in ARROWS:
            found[latest[call]].modes.add(kind)
    for box in found:
        box.children.sort(key=lambda child: found[child].call)
    return found


def _draw_box(
    canvas: Canvas, x: float, y: float, half_width: float, half_height: float, modes: Collection[Kind]
) -> None:
    fill, edge = (SPLIT_FILL, INK) if Kind.RECORD in modes else ("white", MUTED)
    canvas.box(x - half_width, y - half_height, 2 * half_width, 2 * half_height, fill, edge)
    for mode, (_, color, thickness, tail, tip) in ARROWS.items():
        if mode in modes:
            off_x, off_y = (0, 4) if tail[1] == tip[1] else (4, 0)
            start, end = ((x + dx * (half_width + off_x), y + dy * (half_height + off_y)) for dx, dy in (tail, tip))
            canvas.arrow(start, end, color, thickness)


def _legend(modes: Collection[Kind]) -> list[LegendEntry]:
    def symbol(color: str, thickness: float, tail: tuple[int, int], tip: tuple[int, int]) -> Symbol:
        dx, dy = 4 * (tip[0] - tail[0]), 3 * (tip[1] - tail[1])
        return lambda canvas, x, y: canvas.arrow((x - dx, y - dy), (x + dx, y + dy), color, thickness)

    return [(symbol(*ARROWS[mode][1:]), ARROWS[mode][0]) for mode in ARROWS if mode in modes]


def _diagram(plain: diagram.Drawn, given: CallTree, caption: str, sheet: Sheet) -> Picture | None:
    """None if it would be too wide."""
    tree, visits = plain.tree, boxes(plain.tree, plain.choice)
    names = diagram.names(plain, given)
    half = [max(HEIGHT / 2, lettering.width(name, 10) / 2 + 6) for name in names]
    middles, width = diagram.spread([box.children for box in visits], [half[box.call] + 11 for box in visits])
    if diagram.is_too_wide(width, sheet):
        return None
    canvas, reach = Canvas(sheet), HEIGHT / 2 + 8
    for box, x in zip(visits, middles, strict=True):
        y = reach + LEVEL * tree.depth[box.call]
        _draw_box(canvas, x, y, half[box.call], HEIGHT / 2, box.modes)
        canvas.text(x, y, names[box.call], 10, INK if Kind.RECORD in box.modes else MUTED, ha="center")
        if box.children:
            top = y + (reach - 2 if Kind.REVERSE in box.modes else HEIGHT / 2)
            diagram.connect(canvas, x, top, y + reach + 7, [middles[i] for i in box.children], y + LEVEL - reach + 2)
    legend = _legend({mode for box in visits for mode in box.modes})
    return canvas.finish(TITLE, caption, width, LEVEL * tree.height + 2 * reach, legend)


def _outline(tree: CallTree, counts: Tally, caption: str, most: int, sheet: Sheet) -> Picture:
    rows = folding.fold(tree, most)
    outline = Outline(rows, sheet, pitch=31)
    row_of = np.zeros(len(tree), int)
    for number, row in enumerate(rows):
        row_of[row.calls] = number
    # The place of each group's fate among FATES
    fate = np.where(counts.stores_result, 3 + counts.is_joint, np.where(counts.is_joint, 2, counts.most > 0))
    row_of, shown = row_of[counts.call], set[Kind]()
    for place, (heading, sequence) in enumerate(FATES.items()):
        if (has_it := fate == place).any():
            _fate_column(outline, heading, sequence, [counts.copies(has_it & (row_of == n)) for n in range(len(rows))])
            shown.update(*filter(None, sequence))
    outline.stored(counts)
    own, whole = folding.sums(rows, counts.recomputed.tolist())
    if whole[0]:
        texts = [summary.cost(tree, tree.as_cost(cost)) if cost else "" for cost in whole]
        outline.bars("recomputed", texts, own, whole, CHECKPOINT)
    return outline.finish(TITLE, caption, _legend(shown))


_TAPED = {Kind.RECORD, Kind.REVERSE}
FATES: dict[str, list[set[Kind]]] = {
    "split": [_TAPED],
    "split, run again": [{Kind.RUN}, _TAPED],
    "joint": [{Kind.RUN}, {Kind.STORE_ARGUMENTS, Kind.RUN}, {Kind.RESTORE_ARGUMENTS, *_TAPED}],
    "split, result stored": [{Kind.RUN, Kind.STORE_RESULT}, {Kind.RESTORE_RESULT}, _TAPED],
    "joint, result stored": [
        {Kind.RUN, Kind.STORE_RESULT},
        {Kind.RESTORE_RESULT},
        {Kind.STORE_ARGUMENTS, Kind.RESTORE_RESULT},
        {Kind.RESTORE_ARGUMENTS, *_TAPED},
    ],
}
"""The visits that a call can have, in order. One with a single run mode may come any number of times."""


def _fate_column(outline: Outline, heading: str, sequence: Sequence[set[Kind]], rows: Sequence[Copies | None]) -> None:
    """For each row: how many of its calls have this fate, and their boxes."""
    once = sum(len(modes) > 1 for modes in sequence) - 1
    repeats = [copies and _times(copies.least - once, copies.most - once) for copies in rows]
    sequence = [modes for modes in sequence if len(modes) > 1 or any(times is not None for times in repeats)]
    number_room = max(lettering.width(f"{copies.number:,}", 9) for copies in rows if copies)
    times_room = max(lettering.width(times or "", 7) for times in repeats)
    left, _ = outline.column(heading, number_room + ICON_PITCH * len(sequence) + times_room)
    for copies, times, y in zip(rows, repeats, outline.y, strict=True):
        if not copies:
            continue
        x = left + number_room
        outline.canvas.text(x, y, f"{copies.number:,}", ha="right")
        for modes in sequence:
            if len(modes) > 1 or times is not None:
                _draw_box(outline.canvas, x + ICON_PITCH / 2 + 2, y, ICON / 2, ICON / 2, modes)
            if len(modes) == 1 and times:
                outline.canvas.text(x + ICON_PITCH - (0 if Kind.RESTORE_RESULT in modes else 4), y, times, 7, MUTED)
            x += ICON_PITCH + (times_room if len(modes) == 1 else 0)


def _times(least: int, most: int) -> str | None:
    """How often a visit comes: None for never, and no text for once."""
    if most <= 1 and least == most:
        return "" if most else None
    return f"\N{MULTIPLICATION SIGN}{least:,}" + (f" to {most:,}" if most > least else "")
