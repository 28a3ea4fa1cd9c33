"""The room that a picture is given."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ctr._base.figures import NARROW, check_size

CHART_WIDTH = 660
"""Lengths are in points throughout."""
COLUMN_HEIGHT = 9 * 72
"""A column of a paper holds no more."""
LEAST_SCALE = 0.72
"""A diagram that is too wide shrinks to this at most, which leaves its smallest type at five points."""


@dataclass(frozen=True)
class Sheet:
    """A width or height of None is left to the picture. The height includes the title."""

    width: float | None = None
    height: float | None = None
    has_title: bool = True

    @staticmethod
    def from_inches(width: float | None, height: float | None, title: bool) -> Sheet:
        check_size(width, height)
        return Sheet(width and 72 * width, height and 72 * height, title)

    @property
    def is_narrow(self) -> bool:
        return self.chart_width < 72 * NARROW

    @property
    def chart_width(self) -> float:
        return self.width or CHART_WIDTH

    @property
    def most_height(self) -> float:
        """Of a diagram or an outline, which is no taller than its content needs."""
        return self.height or (COLUMN_HEIGHT if self.is_narrow else math.inf)

    @property
    def margin(self) -> float:
        return 3 if self.is_narrow or not self.has_title else 16

    @property
    def type_size(self) -> float:
        return 7 if self.is_narrow else 9

    @property
    def diagram_room(self) -> float:
        """How wide a diagram may be before it is scaled to the sheet."""
        return self.width / LEAST_SCALE - 2 * self.margin if self.width else math.inf
