from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import ctr
from ctr import summary
from ctr.cli import _options as options
from ctr.cli._output import print_json, print_rows, showing_progress
from ctr.solvers import SOLVERS, check_options


def _read_settings(_context: click.Context, _parameter: click.Parameter, settings: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in setting for setting in settings):
        raise click.BadParameter("write it as NAME=VALUE")
    return dict(setting.split("=", 1) for setting in settings)


@click.command()
@options.tree
@options.bound
@click.option("--solver", type=click.Choice(SOLVERS), default="auto", show_default=True)
@options.result_checkpoints
@options.tie
@options.time_limit
@options.gap
@options.seed
@click.option("--threads", type=int, metavar="N", help="For dp and anneal.  [default: the cores, up to 4]")
@click.option(
    "--highs",
    "highs_options",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_read_settings,
    help="Set an option of HiGHS; may be repeated.",
)
@options.as_json
@click.option("--output", "-o", type=options.PATH, metavar="SCHEME.json", help="Save the scheme.")
@click.option("--write-model", type=options.PATH, metavar="FILE", help="Save the integer program as .lp or .mps.")
@click.option("--report", type=options.PATH, metavar="FILE.html", help="Save a page with the answer and its pictures.")
def solve(
    tree_file: Path,
    bound: str,
    as_json: bool,
    output: Path | None,
    write_model: Path | None,
    report: Path | None,
    **settings: Any,
) -> None:
    """Find the cheapest scheme within a memory bound.

    Exits with 0 if a scheme fits, and with 1 if none was found. Ctrl-C returns the best scheme so far.
    """
    check_options(settings["solver"], settings["result_checkpoints"], settings["tie"])
    options.check_outputs(tree_file, output, write_model, report)
    tree = options.load_tree(tree_file, settings["tie"])
    if write_model:
        ctr.integer_program(tree, bound, settings["result_checkpoints"], settings["tie"]).write(write_model)
    with showing_progress(tree) as progress:
        solution = ctr.solve(tree, bound, progress=progress, **settings)
    if as_json:
        print_json(solution.to_dict())
    else:
        print_rows(summary.describe_solution(solution))
    if output and solution.scheme:
        ctr.save_scheme(solution.scheme, output)
    if report:
        from ctr import plot

        plot.report(solution, report, title=f"Reversal of {tree_file.name}")
    raise SystemExit(0 if solution.fits else 1)
