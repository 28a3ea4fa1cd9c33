"""Measuring, shortening and finding fonts for users' labels."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache

from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.ft2font import FT2Font

from ctr._base.text import printable

FONT = "DejaVu Sans"
"""It comes with matplotlib, so widths are the same on every machine."""
BOLD = 1.14
"""How much wider bold text is."""
_WORD = re.compile(r"\S*\d (?:%|[KMGTP]?i?B\b|[mun]?s\b)\S*|\S+")
"""A number stays on one line with its unit."""


def width(text: str, size: float) -> float:
    """In points. Kerning is left out, which is many times quicker than laying the text out."""
    return size * sum(map(_advance, text))


def shorten(label: str, room: float, size: float) -> str:
    """The label made printable and, if it is too wide, cut in the middle: dotted paths differ at both ends."""
    text = printable(label)
    keep = min(len(text), int(4 * room / size))
    shown = text
    while keep > 2 and (len(shown) > keep + 1 or width(shown, size) > room):
        keep -= 1
        shown = f"{text[: keep // 2]}…{text[keep // 2 - keep :]}"
    return shown


def wrap(text: str, room: float, size: float) -> list[str]:
    lines: list[str] = []
    for word in _WORD.findall(printable(text)):
        if lines and width(f"{lines[-1]} {word}", size) <= room:
            lines[-1] += f" {word}"
        else:
            lines.append(shorten(word, room, size))
    return lines


def families(text: str) -> list[str]:
    """The usual font, then installed ones for the scripts that it lacks, then one for an SVG viewer without these."""
    others = () if text.isascii() else filter(None, map(_family_with, text))
    return list(dict.fromkeys([FONT, *others, "sans-serif"]))


@cache
def _advance(character: str) -> float:
    font = get_font(findfont(FONT))
    if not font.get_char_index(ord(character)):
        return 1.15
    font.set_size(100, 72)
    return font.load_char(ord(character)).linearHoriAdvance / 65536 / 100


@cache
def _family_with(character: str) -> str | None:
    return next((name for name, font in _installed().items() if font.get_char_index(ord(character))), None)


@cache
def _installed() -> dict[str, FT2Font]:
    """The upright fonts that have outlines and real letters, the usual one first."""
    fonts = {FONT: FT2Font(findfont(FONT))}
    for entry in sorted(fontManager.ttflist, key=lambda entry: ("Sans" not in entry.name, entry.name)):
        if entry.name not in fonts and (entry.style, entry.weight) == ("normal", 400):
            with suppress(OSError, RuntimeError):  # removed since matplotlib listed it
                fonts[entry.name] = FT2Font(entry.fname)
    return {name: font for name, font in fonts.items() if font.scalable and not name.startswith("Last Resort")}
