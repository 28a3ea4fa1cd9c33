from __future__ import annotations

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import ctr
from ctr._base.clock import OutOfTimeError
from ctr._base.errors import InputError
from ctr.cli import _options as options
from ctr.cli._output import print_json, print_rows, showing_progress
from ctr.solvers import NAMES, check_options


def _read_settings(_context: click.Context, _parameter: click.Parameter, settings: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in setting for setting in settings):
        raise click.BadParameter("write it as NAME=VALUE")
    return dict(setting.split("=", 1) for setting in settings)


@click.command()
@options.tree
@click.option("--bound", "-b", metavar="B", help=options.BOUND_HELP)
@click.option(
    "--max-extra-cost",
    metavar="C",
    help="In place of a bound: find the least memory that recomputes at most this much, such as 10% of one run.",
)
@click.option("--solver", type=click.Choice(NAMES), default="auto", show_default=True)
@options.result_checkpoints
@options.tie
@options.stretches
@options.storage
@options.time_limit
@options.gap
@options.seed
@click.option("--threads", type=int, metavar="N", help="For dp, anneal and HiGHS.  [default: the cores, up to 4]")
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
    bound: str | None,
    time_limit: float,
    as_json: bool,
    output: Path | None,
    write_model: Path | None,
    report: Path | None,
    **settings: Any,
) -> None:
    """Find the cheapest scheme within a memory bound, or the leanest within a cost.

    Exits with 0 if a scheme fits, and with 1 if none was found. Ctrl-C returns the best scheme so far.
    """
    from ctr.api import summary
    from ctr.api.options import read_clock

    if bound is None and settings["max_extra_cost"] is None:
        raise click.UsageError("Missing option '--bound', or in its place '--max-extra-cost'.")
    if bound is not None and settings["max_extra_cost"] is not None:
        raise click.UsageError("give either --bound or --max-extra-cost")
    if write_model and bound is None:
        raise click.UsageError("--write-model needs --bound")
    options.check_outputs([tree_file], (output, [".json"]), (write_model, [".lp", ".mps"]), (report, [".html", ".htm"]))
    tree = options.load_tree(tree_file, settings["tie"])
    check_options(settings["solver"], settings["result_checkpoints"], settings["tie"], tree.storage.has_disk)
    clock, model_is_missing = read_clock(time_limit), False
    with clock.running(), showing_progress(tree) as progress:
        try:
            if write_model and bound is not None:
                from ctr.api.program import Program

                results, tie, stretches = settings["result_checkpoints"], settings["tie"], settings["stretches"]
                Program(tree, bound, results, tie, clock, stretches).write(write_model, clock)
        except OutOfTimeError:
            model_is_missing = True
        solution = ctr.solve(tree, bound, time_limit=clock, progress=progress, **settings)

    # Files come first, so that a closed pipe loses nothing; and the answer is printed even if one cannot be written.
    try:
        if output and solution.scheme:
            ctr.save_scheme(solution.scheme, output)
        if report:
            from ctr import plot

            source = click.get_current_context().get_parameter_source("time_limit")
            seconds = None if source == ParameterSource.DEFAULT else time_limit
            plot.report(solution, report, f"Reversal of {tree_file.name}", seconds)
    finally:
        if as_json:
            print_json(solution.to_dict())
        else:
            print_rows(summary.describe_solution(solution))
    if model_is_missing:
        raise InputError(f"{write_model} was not written: {summary.STOPS[clock.stopped or 'time limit']}")
    raise SystemExit(0 if solution.fits else 1)
