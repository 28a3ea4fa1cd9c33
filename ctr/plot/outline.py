"""A folded tree as an indented outline, with columns added to its right one by one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ctr._base import lettering
from ctr._base.errors import InputError
from ctr.model.replay.tally import Tally
from ctr.plot.canvas import Canvas, LegendEntry, swatch
from ctr.plot.folding import FoldedRow, sums
from ctr.plot.picture import MUTED, PAPER, Picture
from ctr.plot.sheet import Sheet

NAME_ROOM = 190
NAME_SHARE = 0.45
"""Of a sheet's width, the most that the names may take."""
HEADER = 16


class Outline:
    """A column that no longer fits the sheet starts a new panel below, which has the names again."""

    def __init__(self, rows: Sequence[FoldedRow], sheet: Sheet, pitch: float) -> None:
        self.canvas, self.rows, self.pitch, self.room = Canvas(sheet), rows, pitch, sheet.diagram_room
        self.gap, self.bar = (8, 22) if self.room < 600 else (16, 64)
        self.bar_legend: list[LegendEntry] = []
        self.stripes: list[float] = []
        self.widest = 0.0
        self._start_panel(0)

    def _start_panel(self, top: float) -> None:
        rows, names_room = self.rows, NAME_SHARE * self.room
        self.y = [top + HEADER + (number + 0.5) * self.pitch for number in range(len(rows))]
        self.top, self.height = top, top + HEADER + len(rows) * self.pitch
        self.width, self.has_columns = 0.0, False
        self.stripes += self.y[::2]
        indent = min(12, min(240, names_room / 4) / (1 + max(row.level for row in rows)))
        y_of = {id(row): y for row, y in zip(rows, self.y, strict=True)}
        for row, y in zip(rows, self.y, strict=True):
            x = 4 + indent * row.level
            for child in row.children:
                self.canvas.line((x + 1, y + 6), (x + 1, y_of[id(child)]), (x + indent - 1, y_of[id(child)]))
            label_room = min(NAME_ROOM, max(50, names_room - x - lettering.width(row.note, 8)))
            if label := lettering.shorten(row.label, label_room, 9):
                self.canvas.text(x, y, label)
                x += lettering.width(label, 9) + 5
            if row.note:
                self.canvas.text(x, y, row.note, 8, MUTED)
            self.width = max(self.width, x + lettering.width(row.note, 8))

    def column(self, heading: str, width: float) -> tuple[float, float]:
        """Make room for a column, which may move `y`. Returns its left and right edge."""
        width = max(width, lettering.BOLD * lettering.width(heading, 8))
        if self.has_columns and self.width + self.gap + width + 4 > self.room:
            self._start_panel(self.height + HEADER / 2)
        rule = self.width + self.gap / 2
        self.canvas.axes.vlines(rule, self.top, self.height, color="#e1e5e9", linewidth=0.8, zorder=0.5)
        left = self.width + self.gap
        self.width, self.has_columns = left + width, True
        self.widest = max(self.widest, self.width)
        self.canvas.text(left, self.top + 5, heading, 8, MUTED, weight="bold")
        return left, self.width

    def numbers(self, heading: str, texts: Sequence[str], bar: float = 0) -> float:
        """A column of texts, with room for a bar after each. Returns where the bars start."""
        texts = [lettering.shorten(text, 110, 8) for text in texts]
        _, right = self.column(heading, max(lettering.width(text, 8) for text in texts) + bar)
        for text, y in zip(texts, self.y, strict=True):
            if text:
                self.canvas.text(right - bar, y, text, 8, ha="right")
        return right - bar

    def stored(self, counts: Tally) -> None:
        """Add the columns for stretches and for the disk, where there are any."""
        columns = {
            "stretches from here": counts.stretches,
            "checkpoints on disk": counts.written,
            "segments on disk": counts.spilled,
        }
        for heading, by_call in columns.items():
            if by_call.any():
                self.numbers(heading, [f"{count:,}" if count else "" for count in sums(self.rows, by_call.tolist())[0]])

    def bars(self, heading: str, texts: Sequence[str], parts: Sequence[int], wholes: Sequence[int], color: str) -> None:
        """Each row's whole as a pale bar, and its part as a dark one."""
        left, longest = self.numbers(heading, texts, self.bar + 5) + 5, max(wholes) or 1
        for part, whole, y in zip(parts, wholes, self.y, strict=True):
            self.canvas.box(left, y - 4, self.bar * (whole / longest), 8, _pale(color))
            self.canvas.box(left, y - 4, self.bar * (part / longest), 8, color)
        keys = [(swatch(color), "this row's calls"), (swatch(_pale(color)), "with all that they call")]
        self.bar_legend = self.bar_legend or keys

    def finish(self, title: str, caption: str, legend: Sequence[LegendEntry] = ()) -> Picture:
        width = self.widest + 4
        for y in self.stripes:
            top, bottom = y - self.pitch / 2, y + self.pitch / 2
            self.canvas.axes.fill_between([0, width], top, bottom, color=PAPER, linewidth=0, zorder=0)
        return self.canvas.finish(title, caption, width, self.height, [*legend, *self.bar_legend])


def within_height(sheet: Sheet, diagram: Picture | None, outline: Callable[[int], Picture], rows: int) -> Picture:
    """The diagram if there is one that fits the sheet, and otherwise an outline with few enough rows to fit."""
    if diagram and 72 * diagram.get_figheight() <= sheet.most_height:
        return diagram
    while (height := 72 * (picture := outline(rows)).get_figheight()) > sheet.most_height:
        if rows == 1:
            raise InputError(f"height: this picture needs {math.ceil(height / 7.2) / 10} inches")
        # A picture often has fewer rows than it may, so this shrinks too slowly rather than too fast.
        rows = max(1, min(rows - 1, math.ceil(rows * sheet.most_height / height)))
    return picture


def _pale(color: str) -> str:
    return f"{color}55"
