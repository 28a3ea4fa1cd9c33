from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ctr._base import figures
from ctr._base.errors import InputError
from ctr._base.extras import require_own
from ctr._base.text import printable
from ctr.cli import _options
from ctr.cli._output import print_json, print_table

if TYPE_CHECKING:
    from ctr.scaling import Scaling, Study


@click.command()
@click.argument("database", type=_options.PATH)
@click.option("--budget", type=float, default=60, show_default=True, metavar="SECONDS", help="For one solve.")
@click.option(
    "--hold-out-above",
    type=float,
    default=math.inf,
    metavar="CALLS",
    help="Fit on trees up to this size, and test the prediction on the larger ones.",
)
@click.option("--by", multiple=True, metavar="AXIS", help="Fit each value of this parameter apart. May be repeated.")
@click.option("--report", type=_options.PATH, metavar="OUT.pdf", help="Write a page of pictures for each model.")
@click.option("--figure", type=_options.PATH, metavar="FILE", help="Draw all solvers in one .pdf, .svg or .png.")
@click.option("--width", type=float, metavar="INCHES", help="Of the figure; 3.5 is one column of a paper.")
@click.option("--height", type=float, metavar="INCHES", help="Of the figure.  [default: to suit the width]")
@click.option("--no-title", is_flag=True, help="Leave out the figure's title.")
@click.option("--log", type=click.Choice(figures.LOG_AXES), help="Logarithmic axes.  [default: the wide ones]")
@_options.as_json
def scaling(
    database: Path,
    budget: float,
    hold_out_above: float,
    by: tuple[str, ...],
    report: Path | None,
    figure: Path | None,
    width: float | None,
    height: float | None,
    no_title: bool,
    log: str | None,
    as_json: bool,
) -> None:
    """Model each solver's time from a sweep, and predict the largest tree that it solves within a budget."""
    if report and report.suffix.lower() != ".pdf":
        raise InputError(f"cannot write {report}: the report's name must end in .pdf")
    figures.check_options(figure, width, height, no_title, log)
    _options.check_outputs([database], (report, [".pdf"]), (figure, []))
    require_own("fitting")
    import fitting
    from ctr.scaling import study

    found = study(database, budget, hold_out_above, by)
    if not found.series:
        name, cause = next(iter(found.unfitted.items()))
        raise InputError(f"{database}: no solver can be fitted; {name}: {cause}")
    if figure:
        figures.save(found.figure(width, height, not no_title, log), figure)
    if report:
        fitting.write_report(found.series, report)
    if as_json:
        print_json(found.to_dict())
    else:
        _print(found)
    for name, cause in found.unfitted.items():
        click.echo(printable(f"Not fitted: {name}: {cause}"), err=True)
    if found.unfinished_cells:
        click.echo(f"Cells that have not finished are left out: {found.unfinished_cells:,}.", err=True)


def _print(found: Study) -> None:
    header = ["solver", "seconds for p calls", "fitted up to", f"largest in {found.budget:g} s", "safely"]
    print_table(header, map(_row, found.series), left=2)
    for entry in found.series:
        if notes := [*_held_out(entry), *(f"{'! ' * (note in entry.warnings)}{note}" for note in entry.notes)]:
            click.secho(f"\n{printable(entry.name)}", bold=True)
            click.echo("\n".join(f"  {printable(note)}" for note in notes))


def _row(entry: Scaling) -> list[str]:
    largest = "! " * bool(entry.warnings) + _size(entry.largest())
    fitted = entry.model.used.finished.sizes.max()
    return [entry.name, entry.model.text(), f"{fitted:,.0f}", largest, _size(entry.largest(entry.level))]


def _size(calls: float) -> str:
    if calls in (0, math.inf):
        return "no limit found" if calls else "no tree"
    return f"{calls:,}" if calls < 10**9 else f"{calls:.2g}"


def _held_out(entry: Scaling) -> list[str]:
    if not (test := entry.validation):
        return []
    lines, finished = [], len(test.runs.finished)
    if finished:
        factor = f"{10**test.error:.2f}" if test.error < 3 else f"10^{test.error:.0f}"
        covered = f"{round(test.coverage * finished)} of {finished} runs within the {100 * entry.level:g} % interval"
        lines.append(f"Held out: off by a factor of {factor} on average; {covered}.")
    if stopped := len(test.runs) - finished:
        lines.append(
            f"Held-out runs that timed out: {stopped}, of which {test.contradicted_bounds} above the interval."
        )
    return lines
