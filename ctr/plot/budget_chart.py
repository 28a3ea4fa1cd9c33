"""A training step's slowdown against its budget."""

from __future__ import annotations

from matplotlib.ticker import MaxNLocator

from ctr._base.errors import InputError
from ctr._base.units import bytes_in, format_bytes
from ctr.api.budgets import TradeOff
from ctr.plot.picture import FAINT, INK, PAPER, TAPE, Picture, plain_numbers, styled
from ctr.plot.sheet import Sheet


def budgets(
    trade_off: TradeOff, *, width: float | None = None, height: float | None = None, title: bool = True
) -> Picture:
    """What more memory would buy, from the `trade_off()` of a plan of `ctr.torch`. The sizes are in inches."""
    if not isinstance(trade_off, TradeOff):
        raise InputError(f"this picture is of a plan's trade_off(), not of a {type(trade_off).__name__}")
    sheet = Sheet.from_inches(width, height, title)
    with styled(sheet.type_size):
        return _draw(trade_off, sheet)


def _draw(trade_off: TradeOff, sheet: Sheet) -> Picture:
    options, planned, pen = trade_off.options, trade_off.planned, sheet.type_size / 9
    least, plain = options[0], options[-1]
    unit = format_bytes(plain.budget).split()[1]
    scale = bytes_in(unit) or 1
    sizes, floor = [option.budget / scale for option in options], trade_off.floor / scale

    figure = Picture()
    axes = figure.add_subplot(xlabel=f"budget ({unit})", ylabel="slowdown")
    axes.axvspan(0, floor, color=FAINT, alpha=0.6, linewidth=0, label="no checkpointing saves this")
    axes.axvspan(floor, sizes[0], facecolor=PAPER, edgecolor=FAINT, hatch="////", linewidth=0)
    slowdowns = [option.slowdown for option in options]
    axes.plot(sizes, slowdowns, "o-", color=TAPE, lw=2 * pen, ms=4.5 * pen**2, label="predicted")
    axes.plot(planned.budget / scale, planned.slowdown, "*", color=INK, mec="white", ms=14 * pen, label="this plan")
    span = max(least.slowdown, planned.slowdown, 1.05) - 1
    axes.set(xlim=(0, 1.04 * sizes[-1]), ylim=(1 - 0.05 * span, 1 + 1.08 * span))
    axes.xaxis.set_major_locator(MaxNLocator(5 if sheet.is_narrow else "auto", steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(plain_numbers())
    axes.yaxis.set_major_formatter(plain_numbers("x"))
    axes.grid()

    rows = trade_off.rows()
    caption = f"The least budget is {rows[0][0]}; from {rows[-1][0]} on, nothing is recomputed."
    keys, body = axes.get_legend_handles_labels()[0], min(max(0.45 * sheet.chart_width, 150), 400)
    figure.frame_chart(sheet, "What more memory would buy", caption, keys, body, least=11 * sheet.type_size)
    return figure
