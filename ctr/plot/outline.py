"""A folded tree as an indented outline, with columns added to its right one by one."""

from __future__ import annotations

from collections.abc import Sequence

from ctr.plot import lettering
from ctr.plot.canvas import Canvas, Key, swatch
from ctr.plot.folding import Row
from ctr.plot.picture import MUTED, PAPER, Picture

NAME_ROOM = 190
BAR = 64
GAP = 16
HEADER = 16


class Outline:
    def __init__(self, rows: Sequence[Row], pitch: float) -> None:
        self.canvas, self.pitch = Canvas(), pitch
        self.y = [HEADER + (number + 0.5) * pitch for number in range(len(rows))]
        self.height = HEADER + len(rows) * pitch
        self.width = 0.0
        self.bar_legend: list[Key] = []
        indent = min(12, 240 / (1 + max(row.level for row in rows)))
        y_of = {id(row): y for row, y in zip(rows, self.y, strict=True)}
        for row, y in zip(rows, self.y, strict=True):
            x = 4 + indent * row.level
            for child in row.children:
                self.canvas.line((x + 3, y + 6), (x + 3, y_of[id(child)]), (x + indent - 2, y_of[id(child)]))
            if label := lettering.shorten(row.label, NAME_ROOM, 9):
                self.canvas.text(x, y, label)
                x += lettering.width(label, 9) + 5
            if row.note:
                self.canvas.text(x, y, row.note, 8, MUTED)
            self.width = max(self.width, x + lettering.width(row.note, 8))

    def column(self, heading: str, width: float) -> tuple[float, float]:
        """Make room for a column. Returns its left and right edge."""
        self.canvas.axes.vlines(self.width + GAP / 2, 0, self.height, color="#e1e5e9", linewidth=0.8, zorder=0.5)
        left = self.width + GAP
        self.width = left + max(width, lettering.BOLD * lettering.width(heading, 8))
        self.canvas.text(left, 5, heading, 8, MUTED, weight="bold")
        return left, self.width

    def numbers(self, heading: str, texts: Sequence[str], bar: float = 0) -> float:
        """A column of texts, with room for a bar after each. Returns where the bars start."""
        texts = [lettering.shorten(text, 110, 8) for text in texts]
        _, right = self.column(heading, max(lettering.width(text, 8) for text in texts) + bar)
        for text, y in zip(texts, self.y, strict=True):
            if text:
                self.canvas.text(right - bar, y, text, 8, ha="right")
        return right - bar

    def bars(self, heading: str, texts: Sequence[str], parts: Sequence[int], wholes: Sequence[int], color: str) -> None:
        """Each row's whole as a pale bar, and its part as a dark one."""
        left, longest = self.numbers(heading, texts, BAR + 5) + 5, max(wholes) or 1
        for part, whole, y in zip(parts, wholes, self.y, strict=True):
            self.canvas.box(left, y - 4, BAR * (whole / longest), 8, _pale(color))
            self.canvas.box(left, y - 4, BAR * (part / longest), 8, color)
        keys = [(swatch(color), "this row's calls"), (swatch(_pale(color)), "with the rows below, as in the number")]
        self.bar_legend = self.bar_legend or keys

    def finish(self, title: str, caption: str, legend: Sequence[Key] = ()) -> Picture:
        self.width += 4
        for y in self.y[::2]:
            top, bottom = y - self.pitch / 2, y + self.pitch / 2
            self.canvas.axes.fill_between([0, self.width], top, bottom, color=PAPER, linewidth=0, zorder=0)
        return self.canvas.finish(title, caption, self.width, self.height, [*legend, *self.bar_legend])


def _pale(color: str) -> str:
    return f"{color}55"
