from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ctr._base.text import printable

if TYPE_CHECKING:
    from ctr.sweep import Summary

_ERRORS_SHOWN = 5


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), help="The SQLite file to fill.")
@click.option("-j", "--jobs", type=click.IntRange(min=1), help="Worker processes here.  [default: one a core]")
@click.option("--scheduler", metavar="ADDRESS", help="Solve the cells on the Dask cluster at this address.")
@click.option("--retry-failed", is_flag=True, help="Run again the cells that crashed or overran.")
def sweep(file: Path, output: Path, jobs: int | None, scheduler: str | None, retry_failed: bool) -> None:
    """Solve every cell of the sweep in FILE (TOML) that the output does not hold yet."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn, TimeRemainingColumn

    from ctr.sweep import Sweep, run_sweep

    settings = Sweep.load(file)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    bars = Progress(*columns, console=Console(stderr=True), refresh_per_second=4, speed_estimate_period=3600)
    tasks: dict[str, TaskID] = {}

    def show(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            bars.start()
            tasks[stage] = bars.add_task(stage, total=total, completed=done)
        bars.update(tasks[stage], completed=done)

    try:
        try:
            summary = run_sweep(settings, output, jobs, scheduler, retry_failed, progress=show)
        finally:
            if tasks:
                bars.stop()
    except KeyboardInterrupt:
        click.echo("Interrupted. The finished cells are kept, and the same command goes on from there.", err=True)
        sys.exit(130)
    _report(summary, output)
    if summary.errors.total() == summary.cells:
        sys.exit(1)


def _report(summary: Summary, output: Path) -> None:
    click.echo(printable(f"{summary.cells:,} cells in {output}: {summary.ran:,} run now, {summary.kept:,} kept"))
    click.echo(", ".join(f"{count:,} {status}" for status, count in summary.statuses.most_common()))
    for error, count in summary.errors.most_common(_ERRORS_SHOWN):
        click.echo(printable(f"{count:,} failed: {error}"), err=True)
    if len(summary.errors) > _ERRORS_SHOWN:
        click.echo("The other failures are in the column 'error' of the results.", err=True)
