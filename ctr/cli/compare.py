from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import ctr
from ctr.cli import _options as options
from ctr.cli._output import print_json, print_table, showing_progress
from ctr.solvers import DIRECT, NAMES, check_options, solvers_for


@click.command()
@options.tree
@options.bound
@click.option("--solver", "chosen", multiple=True, type=click.Choice(NAMES), help="Only this one; may be repeated.")
@options.result_checkpoints
@options.tie
@options.stretches
@options.storage
@options.time_limit
@options.gap
@options.seed
@options.as_json
def compare(tree_file: Path, bound: str, chosen: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Run every solver, side by side.

    Each gets the whole time limit. Those that cannot handle result checkpoints or ties are left out, and so is
    revolve where no call gives a state. With a disk hrevolve joins them, and those that know none do without it.
    """
    from ctr.api import summary

    variant = settings["result_checkpoints"], settings["tie"]
    tree = options.load_tree(tree_file, settings["tie"])
    for solver in chosen or ["auto"]:
        check_options(solver, *variant, tree.storage.has_disk)
    solvers = chosen or solvers_for(*variant, settings["stretches"] and tree.has_states, tree.storage.has_disk)
    solutions = []
    for solver in solvers:
        with showing_progress(tree, f"{solver} ") as progress:
            solutions.append(ctr.solve(tree, bound, solver, progress=progress, **settings))
        if solutions[-1].stopped == "interrupt":
            break
    asked = list(zip(solvers, solutions, strict=False))
    if as_json:
        print_json({"solutions": [s.to_dict() | {"solver": solver, "found_by": s.solver} for solver, s in asked]})
    else:
        click.echo(f"bound {summary.memory(tree, solutions[0].bound)}")
        best = min((s.extra_cost for s in solutions if s.extra_cost is not None), default=0)
        header: tuple[str, ...] = (
            "solver",
            "status",
            "peak",
            "cost",
            summary.extra_heading(tree),
            "above best",
            "gap",
            "joint",
        )
        header += ("stretches",) * tree.has_states + ("on disk",) * tree.storage.has_disk + ("seconds",)
        print_table(header, [_row(solver, solution, best) for solver, solution in asked], left=2)
        for solver, solution in asked:
            if solution.stopped:
                click.echo(f"{solver}: {summary.STOPS[solution.stopped]}")
            if solution.fits and solution.solver not in (solver, DIRECT):
                click.echo(f"{solver}: its scheme was found by {solution.solver}")
    raise SystemExit(0 if any(solution.fits for solution in solutions) else 1)


def _row(solver: str, solution: ctr.Solution, best: float) -> list[str]:
    from ctr.api import summary
    from ctr.model.replay.tally import count_choices

    tree, figures = solution.tree, ["-"] * (6 + solution.tree.has_states + solution.tree.storage.has_disk)
    if solution.peak is not None and solution.cost is not None and solution.extra_cost is not None:
        counts = count_choices(tree, (solution.scheme or ctr.Scheme()).to_choice(tree))
        figures = [
            summary.memory(tree, solution.peak),
            summary.cost(tree, solution.cost),
            summary.recomputation(tree, solution.extra_cost),
            summary.percent(solution.extra_cost / best - 1) if best else "-",
            "-" if solution.gap is None else summary.percent(solution.gap),
            *(f"{count:,}" for count in counts[: 1 + tree.has_states]),
            *[summary.memory(tree, solution.disk_peak or 0)] * tree.storage.has_disk,
        ]
    return [solver, solution.status, *figures, f"{solution.seconds:.2f}"]
