"""Drawing in points, downwards from the top left, for the pictures that are not charts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from matplotlib.collections import LineCollection, PolyCollection

from ctr._base import lettering
from ctr.plot.picture import INK, MUTED, Picture
from ctr.plot.sheet import Sheet

Position = tuple[float, float]
Symbol = Callable[["Canvas", float, float], None]
LegendEntry = tuple[Symbol, str]
"""An entry of a legend: what draws its symbol around a point, and its meaning."""
MIN_WIDTH = 440


class Canvas:
    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.figure = Picture()
        self.axes = self.figure.add_axes((0, 0, 1, 1))
        self.axes.set_axis_off()
        self.lines: list[Sequence[Position]] = []
        self.shapes: list[tuple[Sequence[Position], str, str]] = []

    def text(self, x: float, y: float, text: str, size: float = 9, color: str = INK, **style: Any) -> None:
        """`y` is the middle of the capitals, so that texts in a row share their baseline."""
        self.axes.text(x, y + 0.36 * size, text, size=size, color=color, **style)

    def line(self, *points: Position) -> None:
        self.lines.append(points)

    def box(self, left: float, top: float, width: float, height: float, fill: str, edge: str = "none") -> None:
        right, bottom = left + width, top + height
        self.shapes.append(([(left, top), (right, top), (right, bottom), (left, bottom)], fill, edge))

    def arrow(self, tail: Position, tip: Position, color: str, thickness: float) -> None:
        length = math.dist(tail, tip)
        dx, dy = (tip[0] - tail[0]) / length, (tip[1] - tail[1]) / length
        neck, shaft, barb = length - 4.5, thickness / 2, thickness / 2 + 1.7
        side = [(0, shaft), (neck, shaft), (neck, barb)]
        outline = [*side, (length, 0), *((along, -across) for along, across in reversed(side))]
        corners = [
            (tail[0] + along * dx - across * dy, tail[1] + along * dy + across * dx) for along, across in outline
        ]
        self.shapes.append((corners, color, "none"))

    def finish(self, title: str, caption: str, width: float, height: float, legend: Sequence[LegendEntry]) -> Picture:
        """Frame what was drawn from (0, 0) to (width, height), with the legend below it. It shrinks to the sheet."""
        sheet, margin = self.sheet, self.sheet.margin
        room = max(width, sheet.width - 2 * margin if sheet.width else MIN_WIDTH)
        scale = sheet.width / (room + 2 * margin) if sheet.width else 1
        start = (width - room) / 2
        x, y = start, height + 22
        for symbol, meaning in legend:
            needed = 24 + lettering.width(meaning, 8)
            if x + needed > start + room:
                x, y = start, y + 17
            symbol(self, x + 9, y)
            self.text(x + 24, y, meaning, 8, MUTED)
            x += needed + 14
        corners, fills, edges = zip(*self.shapes, strict=True)
        pen = 0.8 * scale
        self.axes.add_collection(LineCollection(self.lines, colors="#8a959f", linewidths=pen, zorder=1, snap=False))
        self.axes.add_collection(PolyCollection(corners, facecolors=fills, edgecolors=edges, linewidths=pen, zorder=2))
        for text in self.axes.texts:
            text.set_fontsize(scale * float(text.get_fontsize()))
        top, bottom = -6, y + max(margin, 8)
        self.axes.set(xlim=(start - margin, start + room + margin), ylim=(bottom, top))
        share = self.figure.frame(
            replace(sheet, height=None), title, caption, scale * (room + 2 * margin), scale * (bottom - top)
        )
        self.axes.set_position((0, 0, 1, share))
        return self.figure


def swatch(fill: str, edge: str = "none") -> Symbol:
    return lambda canvas, x, y: canvas.box(x - 8, y - 5, 16, 10, fill, edge)
