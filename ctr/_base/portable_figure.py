"""A matplotlib figure that comes out the same however it is saved, and whatever the user's settings are."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.text import Text

from ctr._base import lettering
from ctr._base.figures import SAVING

_HANDLE, _HANDLE_GAP, _KEY_GAP = 1.4, 0.5, 1.2
"""The parts of a legend, in type sizes."""
_RENDERING: Any = {
    **SAVING,
    "font.sans-serif": [lettering.FONT],
    "text.hinting": "no_hinting",  # hinted text is wider than `lettering` measures it
}


@contextmanager
def _rendering() -> Iterator[None]:
    with warnings.catch_warnings(), mpl.rc_context(_RENDERING):
        # A letter that no installed font has is still text in an SVG, and shows as a box elsewhere.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


class PortableFigure(Figure):
    """It keeps its text as text when saved, and shows itself in Jupyter without pyplot."""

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

    def choose_fonts(self) -> None:
        """Give every text the installed fonts that its letters need."""
        for text in self.findobj(Text):
            text.set_fontfamily(lettering.families(text.get_text()))

    def add_legend(self, keys: Sequence[Artist], room: float, size: float, loc: Any) -> float:
        """Set the keys row by row, in as many columns as fit into `room` points. Returns the height in points."""
        columns = _legend_columns([str(key.get_label()) for key in keys], room, size)
        ordered = [key for column in range(columns) for key in keys[column::columns]]
        self.legend(
            ordered,
            [str(key.get_label()) for key in ordered],
            loc=loc,
            ncols=columns,
            frameon=False,
            borderaxespad=0,
            borderpad=0,
            columnspacing=_KEY_GAP,
            handlelength=_HANDLE,
            handletextpad=_HANDLE_GAP,
            labelspacing=0.3,
        )
        return 1.4 * size * -(-len(keys) // columns) + 2


def _legend_columns(labels: Sequence[str], room: float, size: float) -> int:
    widths = [lettering.width(label, size) + (_HANDLE + _HANDLE_GAP + _KEY_GAP) * size for label in labels]
    fitting = (
        columns
        for columns in range(len(labels), 0, -1)
        if sum(max(widths[column::columns]) for column in range(columns)) <= room + _KEY_GAP * size
    )
    return next(fitting, 1)
