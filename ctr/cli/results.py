import sys
from pathlib import Path

import click

from ctr._base.text import printable


@click.command()
@click.argument("database", type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), help="A .csv or .mat file.  [default: print CSV]")
@click.option("--schemes", is_flag=True, help="Add a column with each scheme, as the text of its file.")
def results(database: Path, output: Path | None, schemes: bool) -> None:
    """Export the results of a sweep, one row for each finished cell."""
    from ctr.sweep.export import export, write_csv
    from ctr.sweep.results import read_results

    if output:
        found = export(database, output, schemes)
        click.echo(printable(f"Wrote {len(found.positions):,} rows to {output}"), err=True)
    else:
        write_csv(found := read_results(database, schemes, as_text=True), sys.stdout, printable)
    if missing := found.cells - len(found.positions):
        click.echo(f"{missing:,} of {found.cells:,} cells have not finished and are left out.", err=True)
