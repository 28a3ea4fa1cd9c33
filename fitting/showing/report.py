"""The PDF report: a page for each series."""

import textwrap
from collections.abc import Iterable
from os import PathLike
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from ctr._base.atomic import replacing
from ctr._base.text import printable
from fitting.model import Model
from fitting.plots import HELD_OUT_COLOUR, literal, plot_curve, plot_history
from fitting.showing.analysis import Analysis

_STYLE: dict[Any, Any] = {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "pdf.fonttype": 42}
_A4_LANDSCAPE = (11.69, 8.27)
_TEXT_COLUMNS = 79
_LINE_INCHES = 0.145


def write_report(analyses: Iterable[Analysis | Model], path: str | PathLike[str]) -> None:
    # Without a date, the same runs give the same file.
    with (
        replacing(path) as temporary,
        rc_context(_STYLE),
        PdfPages(temporary, metadata={"CreationDate": None}) as pages,
    ):
        for entry in analyses:
            pages.savefig(page(Analysis("", entry) if isinstance(entry, Model) else entry))


def page(analysis: Analysis) -> Figure:
    model = analysis.model
    left, right = _lines([*analysis.model_blocks(), analysis.notes]), _lines(analysis.outcome_blocks())
    text_height = max(3.0, _LINE_INCHES * max(len(left), len(right)))
    width, height = _A4_LANDSCAPE
    layout = ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.15)
    figure = Figure(figsize=(width, height - 3 + text_height), layout=layout)
    grid = figure.add_gridspec(3, 1, height_ratios=[0.9, height - 4.1, text_height + 0.2])
    heading, pictures, words = (figure.add_subfigure(grid[row]) for row in range(3))

    name = textwrap.shorten(printable(analysis.name), 100) if analysis.name else "Runtime model"
    heading.text(0.02, 0.65, name, fontsize=13, fontweight="bold", parse_math=False)
    heading.text(0.02, 0.2, f"$t(p) = {model.latex()}$", fontsize=14)
    fit, prediction, history = pictures.subplots(1, 3, width_ratios=[1, 1.25, 0.85])
    for axes in (fit, prediction):
        axes.set(xlabel=literal(analysis.size_label), ylabel=literal(analysis.time_label))
    model.plot(fit, level=analysis.level).set_title("Fit")
    _plot_prediction(analysis, prediction)
    plot_history(model, history)
    history.set_title("Annealing")
    for x, lines in ((0.02, left), (0.52, right)):
        words.text(x, 0.97, "\n".join(lines), family="monospace", fontsize=8.3, va="top", parse_math=False)
    return figure


def _plot_prediction(analysis: Analysis, axes: Axes) -> None:
    model, validation = analysis.model, analysis.validation
    held_out = validation.runs if validation else None
    first, last = model.runs.sizes.min(), model.runs.sizes.max()
    wanted = [*analysis.predict, *(held_out.sizes if held_out else ())]
    until = max(wanted) if wanted and max(wanted) > last else last + (last - first) * 1.5
    model.plot(axes, held_out, until, analysis.level).set_title("Prediction")
    if validation:
        sizes = np.geomspace(first, until, 120)
        plot_curve(axes, validation.robust.curve, sizes, color=HELD_OUT_COLOUR, label="fitted to all runs")
        axes.legend(frameon=False, fontsize="small")


def _lines(blocks: list[list[str]]) -> list[str]:
    wrapped = [[part for line in block for part in textwrap.wrap(line, _TEXT_COLUMNS)] for block in blocks]
    return [line for block in wrapped for line in [*block, ""]]
