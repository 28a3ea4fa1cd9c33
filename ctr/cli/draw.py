from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

import ctr
from ctr._base.atomic import replacing
from ctr._base.figures import FORMATS, LOG_AXES, check_size
from ctr.cli import _options as options
from ctr.cli._output import print_rows, showing_progress

KINDS = ("tree", "reversal", "memory", "frontier")
CHARTS = KINDS[2:]
LARGE_TREE = 10_000
SOLVE_SECONDS, LARGE_SOLVE_SECONDS = 60, 4


@click.command()
@options.tree
@click.option("--kind", "-k", type=click.Choice(KINDS), default="tree", show_default=True)
@click.option("--scheme", "scheme_file", type=options.PATH, metavar="FILE", help="Draw this scheme.")
@click.option("--bound", "-b", metavar="B", help=f"Solve, and draw the solution. {options.BOUND_HELP}")
@options.result_checkpoints
@options.tie
@options.stretches
@options.storage
@click.option(
    "--time-limit",
    type=float,
    metavar="S",
    help="For solving, and again for the frontier.  [default: a few seconds; "
    f"{SOLVE_SECONDS} for solving a tree of up to {LARGE_TREE:,} calls]",
)
@click.option("--rows", type=int, metavar="N", help="Fold a large tree or reversal into this many rows at most.")
@click.option("--loop", metavar="ID", help="Draw the reversal of the loop in which this call stands.")
@click.option("--by-call", is_flag=True, help="Draw a reversal call by call, although it has a loop.")
@click.option("--width", type=float, metavar="INCHES", help="3.5 is one column of a paper.")
@click.option("--height", type=float, metavar="INCHES", help="At most, for tree and reversal.  [default: to suit]")
@click.option("--no-title", is_flag=True, help="Leave out the title and the line below it.")
@click.option(
    "--log",
    type=click.Choice(LOG_AXES),
    help="The logarithmic axes of memory or frontier.  [default: the frontier's, where its range is wide]",
)
@click.option("--xlim", nargs=2, metavar="LOW HIGH", help="The memory that a frontier shows, as two bounds.")
@click.option("--ylim", nargs=2, type=float, metavar="LOW HIGH", help="The cost that it shows, in percent of one run.")
@click.option("--output", "-o", type=options.PATH, metavar="FILE", help="An .svg, .png or .pdf; .txt for a listing.")
def draw(
    tree_file: Path,
    kind: str,
    scheme_file: Path | None,
    bound: str | None,
    result_checkpoints: bool,
    tie: str | None,
    stretches: bool,
    time_limit: float | None,
    rows: int | None,
    loop: str | None,
    by_call: bool,
    width: float | None,
    height: float | None,
    no_title: bool,
    log: str | None,
    xlim: tuple[str, str] | None,
    ylim: tuple[float, float] | None,
    output: Path | None,
) -> None:
    """Draw a tree, its reversal, its memory or its frontier.

    Without --scheme or --bound, all calls are split. A reversal is listed as indented text if FILE is a .txt or is
    left out. Exits with 1, and draws nothing, if no scheme was found within the bound.
    """
    from ctr.api.options import read_time_limit

    if scheme_file and bound is not None:
        raise click.UsageError("give --scheme or --bound, not both")
    if bound is None and (result_checkpoints or tie):
        raise click.UsageError("--result-checkpoints and --tie are for solving, and need --bound")
    as_text = kind == "reversal" and (output is None or output.suffix.lower() == ".txt")
    if not as_text and (output is None or output.suffix.lower() not in FORMATS):
        raise click.UsageError(f"--kind {kind} needs -o FILE, ending in {', '.join(FORMATS)}")
    if as_text and (no_title or (width, height) != (None, None)):
        raise click.UsageError("--width, --height and --no-title are for pictures, and a listing is text")
    if kind not in CHARTS and log:
        raise click.UsageError(f"--log is for the kinds {' and '.join(CHARTS)}")
    if (as_text or kind != "reversal") and (loop is not None or by_call):
        raise click.UsageError("--loop and --by-call are for a picture of --kind reversal")
    if kind != "frontier" and (xlim or ylim):
        raise click.UsageError("--xlim and --ylim are for --kind frontier")
    if kind == "memory" and "x" in (log or ""):
        raise click.UsageError("the steps of --kind memory cannot be logarithmic; give --log y")
    check_size(width, height)
    options.check_outputs([tree_file, scheme_file], (output, []))

    from ctr import plot
    from ctr.plot.folding import ROWS, read_rows
    from ctr.plot.trade_off import quick_frontier

    rows = read_rows(ROWS if rows is None else rows)
    time_limit = None if time_limit is None else read_time_limit(time_limit)
    tree = options.load_tree(tree_file, tie)
    scheme = ctr.Scheme.from_choice(tree, options.load_choice(scheme_file, tree)) if scheme_file else None
    solution = None if bound is None else _solve(tree, bound, result_checkpoints, tie, stretches, time_limit)
    if solution and not solution.fits:
        _print(solution, quiet=output is None)
        raise SystemExit(1)
    drawn, title = solution or tree, not no_title

    if output is None:
        click.echo(plot.listing(drawn, scheme), nl=False)
    elif as_text:
        with replacing(output) as temporary:
            temporary.write_text(plot.listing(drawn, scheme), encoding="utf-8")
    elif kind == "frontier":
        found, chosen = quick_frontier(tree, time_limit, stretches, solution), scheme or solution
        chart = plot.frontier(
            found, chosen, time_limit=time_limit, width=width, height=height, title=title, log=log, xlim=xlim, ylim=ylim
        )
        plot.save(chart, output)
    elif kind == "memory":
        plot.save(plot.memory(drawn, scheme, width=width, height=height, title=title, log=log), output)
    elif kind == "tree":
        plot.save(plot.tree(drawn, scheme, rows, width=width, height=height, title=title), output)
    else:
        chart = plot.reversal(drawn, scheme, rows, loop=loop, by_call=by_call, width=width, height=height, title=title)
        plot.save(chart, output)
    if solution:
        _print(solution, quiet=output is None)


def _solve(
    tree: ctr.Tree, bound: str, result_checkpoints: bool, tie: str | None, stretches: bool, time_limit: float | None
) -> ctr.Solution:
    if time_limit is None:
        time_limit = SOLVE_SECONDS if len(tree) <= LARGE_TREE else LARGE_SOLVE_SECONDS
    with showing_progress(tree) as progress:
        return ctr.solve(
            tree, bound, "auto", result_checkpoints, tie, time_limit, stretches=stretches, progress=progress
        )


def _print(solution: ctr.Solution, quiet: bool) -> None:
    """With `quiet`, standard output is kept for the listing."""
    from ctr.api import summary

    if not quiet or solution.status != "optimal":
        with redirect_stdout(sys.stderr if quiet else sys.stdout):
            print_rows(summary.describe_solution(solution))
