"""The figure that every picture is, its colours and its axes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from ctr._base import lettering
from ctr._base.errors import InputError
from ctr._base.portable_figure import PortableFigure
from ctr._base.units import bytes_in, format_bytes
from ctr.model.tree import CallTree
from ctr.plot.sheet import Sheet

INK, MUTED, FAINT, PAPER = "#1f2933", "#5f6b76", "#c9d0d6", "#f3f5f7"
TAPE, CHECKPOINT, RESULT, OVERHEAD = "#3b7dbd", "#dd7e0e", "#1b9470", "#a3adb7"
SNAPSHOT, INTERPRET, BOUND = "#9a5410", "#7a55a3", "#c62f3e"
ON_DISK = "#0f8b8d"
JOINT_FILL, SPLIT_FILL = "#fdebd0", "#e6f0f9"
BOUND_LINE: dict[str, Any] = {"color": BOUND, "linewidth": 1.2, "linestyle": (0, (5, 2.5))}

_STYLE = {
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
}


@contextmanager
def styled(type_size: float = 9) -> Iterator[None]:
    """Build a picture in the house style, whatever the user's settings are, and leave those as they were."""
    with matplotlib.style.context(["default", _STYLE, {"font.size": type_size}]):
        yield


class Picture(PortableFigure):
    def frame(self, sheet: Sheet, title: str, caption: str, width: float, body: float) -> float:
        """Size the figure to hold a heading above a body, and give every text its fonts.

        The body has this height unless the sheet sets one. Returns its share of the figure's.
        """
        size, margin = sheet.type_size, sheet.margin
        lines = lettering.wrap(caption, width - 2 * margin, size)
        pitch = 1.45 * size
        heading = margin + pitch * (2.15 + len(lines)) if sheet.has_title else 0
        total = sheet.height or body + heading
        self.set_size_inches(width / 72, total / 72)
        self.set_label(f"{title}. {' '.join(lines)}")
        if sheet.has_title:
            self.text(margin / width, 1 - (margin + 0.8 * pitch) / total, title, size=pitch, weight="bold")
            for number, line in enumerate(lines):
                y = 1 - (margin + pitch * (2.1 + number)) / total
                self.text(margin / width, y, line, size=size, color=MUTED)
        self.choose_fonts()
        return 1 - heading / total

    def frame_chart(
        self, sheet: Sheet, title: str, caption: str, keys: Sequence[Artist], body: float, least: float
    ) -> None:
        """Also put a legend above the axes, and fit these to the rest. With their labels they need `least` height."""
        width, margin, size = sheet.chart_width, sheet.margin, sheet.type_size
        self.axes[0].tick_params(labelsize=size)  # or else the user's settings decide how many ticks have room
        legend_height = self.add_legend(keys, width - 2 * margin, size, "upper right")
        share = self.frame(sheet, title, caption, width, body + legend_height)
        height = 72 * self.get_figheight()
        top = share - (0 if sheet.has_title else margin) / height
        self.legends[0].set_bbox_to_anchor((1 - margin / width, top), self.transFigure)
        room = top * height - legend_height - margin
        if room < least:
            needed = math.ceil(10 * (height + least - room) / 72) / 10
            raise InputError(f"height: this picture needs {needed} inches{', or no title' * sheet.has_title}")
        self.set_layout_engine(
            "constrained",
            rect=(margin / width, margin / height, 1 - 2 * margin / width, room / height),
            w_pad=0,
            h_pad=1 / 72,
            hspace=0,
        )


def memory_scale(tree: CallTree, largest: float) -> tuple[float, str]:
    """What to divide the tree's sizes by for an axis that reaches `largest`, and that axis's unit in brackets."""
    unit = tree.units.get("memory")
    if factor := bytes_in(unit):
        unit = format_bytes(largest * factor).split()[1]
        return (bytes_in(unit) or 1) / factor, f" ({unit})"
    words = [lettering.shorten(unit, 100, 9)] if unit else []
    scale, multiple = _multiple(largest)
    return scale, f" ({', '.join(words + multiple)})" if words or multiple else ""


def _multiple(largest: float) -> tuple[float, list[str]]:
    """A power of a thousand that keeps an axis's numbers short, and the words for it unless it is 1."""
    power = 0 if 1e-3 <= largest < 1e6 or not largest else 3 * math.floor(math.log10(largest) / 3)
    return 10.0**power, [{6: "in millions", 9: "in billions"}.get(power, f"times 1e{power}")] if power else []


def counting(axis: Axis, label: str, ticks: int) -> None:
    """Label an axis of whole numbers whose limits are set."""
    scale, multiple = _multiple(max(axis.get_view_interval()))
    axis.set_major_locator(MaxNLocator(ticks, integer=True, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value / scale:,.10g}"))
    axis.set_label_text(label + "".join(f" ({words})" for words in multiple))


def logarithmic(axis: Axis, suffix: str = "") -> None:
    """Label an axis whose scale and limits are set: at 1, 2 and 5 over a short range, and at few powers over a long."""
    low, high = axis.get_view_interval()
    decades = math.log10(high / low)
    if decades < 1:
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=9) if decades < 2.2 else LogLocator(numticks=6))
    axis.set_major_formatter(plain_numbers(suffix))
    axis.set_minor_formatter(NullFormatter())


def plain_numbers(suffix: str = "") -> FuncFormatter:
    return FuncFormatter(lambda value, _: f"{value:,.{10 if abs(value) < 1e8 else 4}g}{suffix}")
