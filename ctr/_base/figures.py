"""What the pictures of `ctr` and the figures of `fitting` share: their size on a page, and their files."""

from __future__ import annotations

import os
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctr._base.atomic import check_output, replacing
from ctr._base.errors import InputError, quoted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = {".svg": {"Date": None}, ".png": {}, ".pdf": {"CreationDate": None}}
"""With the metadata to leave out, so that the same picture gives the same file."""
SAVING: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "ctr", "pdf.fonttype": 42}
"""Text stays text. Publishers refuse the Type 3 fonts that matplotlib embeds in a PDF unless told 42, for TrueType."""
WIDTHS, HEIGHTS = (3, 40), (1.5, 40)
"""In inches."""
NARROW = 5
"""Below this many inches a figure is for one column of a paper, and gets smaller type and margins."""
LOG_AXES = ("none", "x", "y", "xy")


def check_size(width: float | None, height: float | None = None) -> None:
    for name, inches, (least, most) in (("width", width, WIDTHS), ("height", height, HEIGHTS)):
        if inches is not None and not (isinstance(inches, Real) and least <= inches <= most):
            raise InputError(f"{name}: {quoted(inches)} is not a number of inches from {least} to {most}")


def check_log(log: str | None, allowed: tuple[str, ...] = LOG_AXES) -> None:
    if log is not None and log not in allowed:
        raise InputError(f"log: {quoted(log)} is not one of {', '.join(allowed)}")


def check_options(
    path: str | os.PathLike[str] | None, width: float | None, height: float | None, no_title: bool, log: str | None
) -> None:
    """Those of a command that draws only if it is given --figure."""
    if path:
        check_output(path, *FORMATS, required=True)
    elif no_title or (width, height, log) != (None, None, None):
        raise InputError("--width, --height, --no-title and --log need --figure")
    check_size(width, height)


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write a figure as SVG, PNG or PDF, going by the file's suffix."""
    from matplotlib import rc_context

    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise InputError(f"cannot write {path}: a picture's name ends in {', '.join(FORMATS)}")
    dots_per_inch = 300 if figure.get_figwidth() < NARROW else 144
    with replacing(path) as temporary, rc_context(SAVING):
        figure.savefig(temporary, format=suffix[1:], dpi=dots_per_inch, metadata=FORMATS[suffix])
