"""The figure that every picture is, its colours, and saving it."""

from __future__ import annotations

import io
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter

from ctr._base.atomic import replacing
from ctr._base.errors import InputError
from ctr._base.units import bytes_in, format_bytes
from ctr.model.tree import CallTree
from ctr.plot import lettering

INK, MUTED, FAINT, PAPER = "#1f2933", "#5f6b76", "#c9d0d6", "#f3f5f7"
TAPE, CHECKPOINT, RESULT, OVERHEAD = "#3b7dbd", "#dd7e0e", "#1b9470", "#a3adb7"
INTERPRET, BOUND = "#7a55a3", "#c62f3e"
JOINT_FILL, SPLIT_FILL = "#fdebd0", "#e6f0f9"
BOUND_LINE: dict[str, Any] = {"color": BOUND, "linewidth": 1.2, "linestyle": (0, (5, 2.5))}

MARGIN = 16
"""Lengths are in points throughout."""
CHART_WIDTH = 660
FORMATS = {".svg": {"Date": None}, ".png": {}, ".pdf": {"CreationDate": None}}
"""With the metadata to leave out, so that the same picture gives the same file."""

_STYLE = {
    "font.size": 9,
    "text.parse_math": False,
    "text.color": INK,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e8eb",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
}
_RENDERING: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ctr",
    "font.sans-serif": [lettering.FONT],
    "text.hinting": "no_hinting",  # hinted text is wider than `lettering` measures it
}


@contextmanager
def styled() -> Iterator[None]:
    """Build a picture in the house style, whatever the user's settings are, and leave those as they were."""
    with matplotlib.style.context(["default", _STYLE]):
        yield


@contextmanager
def _rendering() -> Iterator[None]:
    with warnings.catch_warnings(), mpl.rc_context(_RENDERING):
        # A letter that no installed font has is still text in an SVG, and shows as a box elsewhere.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


class Picture(Figure):
    """A figure that keeps its text as text when saved, and shows itself in Jupyter without pyplot."""

    def draw(self, renderer: Any) -> None:
        with _rendering():
            super().draw(renderer)

    def get_tightbbox(self, *arguments: Any, **options: Any) -> Any:
        with _rendering():
            return super().get_tightbbox(*arguments, **options)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with _rendering():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=192)
        return buffer.getvalue(), {"width": round(96 * self.get_figwidth())}

    def frame(self, title: str, caption: str, width: float, height: float) -> None:
        """Size the figure to hold a heading above a body of this height, and give every text its fonts."""
        lines = lettering.wrap(caption, width - 2 * MARGIN, 9)
        total = height + MARGIN + 28 + 13 * len(lines)
        self.set_size_inches(width / 72, total / 72)
        self.set_label(f"{title}. {' '.join(lines)}")
        self.text(MARGIN / width, 1 - (MARGIN + 10) / total, title, size=13, weight="bold")
        for number, line in enumerate(lines):
            self.text(MARGIN / width, 1 - (MARGIN + 27 + 13 * number) / total, line, color=MUTED)
        for text in self.findobj(Text):
            text.set_fontfamily(lettering.families(text.get_text()))

    def place(self, axes: Axes, left: float, bottom: float, right: float, top: float) -> None:
        """From the figure's lower left corner."""
        width, height = 72 * self.get_size_inches()
        axes.set_position((left / width, bottom / height, (right - left) / width, (top - bottom) / height))


def memory_scale(tree: CallTree, largest: float) -> tuple[float, str]:
    """What to divide the tree's sizes by for an axis that reaches `largest`, and that axis's unit in brackets."""
    unit = tree.units.get("memory")
    if factor := bytes_in(unit):
        unit = format_bytes(largest * factor).split()[1]
        return (bytes_in(unit) or 1) / factor, f" ({unit})"
    words = [lettering.shorten(unit, 100, 9)] if unit else []
    power = 0 if 1e-3 <= largest < 1e6 or not largest else 3 * math.floor(math.log10(largest) / 3)
    if power:
        words.append({6: "in millions", 9: "in billions"}.get(power, f"times 1e{power}"))
    return 10.0**power, f" ({', '.join(words)})" if words else ""


def legend_above(axes: Axes, keys: Sequence[Artist], handle: float) -> None:
    axes.legend(
        handles=keys,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        borderaxespad=0,
        ncols=len(keys),
        columnspacing=1.3,
        handlelength=handle,
        handletextpad=0.5,
    )


def plain_numbers(suffix: str = "") -> FuncFormatter:
    return FuncFormatter(lambda value, _: f"{value:,.{10 if abs(value) < 1e8 else 4}g}{suffix}")


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write a picture as SVG, PNG or PDF, going by the file's suffix."""
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise InputError(f"cannot write {path}: a picture's name ends in {', '.join(FORMATS)}")
    with replacing(path) as temporary:
        figure.savefig(temporary, format=suffix[1:], dpi=144, metadata=FORMATS[suffix])
