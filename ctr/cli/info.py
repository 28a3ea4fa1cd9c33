from __future__ import annotations

from pathlib import Path

import click

import ctr
from ctr.cli import _options as options
from ctr.cli._output import print_json, print_rows


@click.command()
@options.tree
@options.tie
@options.stretches
@options.storage
@options.time_limit
@options.as_json
def info(tree_file: Path, tie: str | None, stretches: bool, time_limit: float, as_json: bool) -> None:
    """Show a tree's size and its range of memory."""
    from ctr.api import summary
    from ctr.api.solution import figures

    tree = options.load_tree(tree_file, tie)
    least = ctr.least_memory(tree, tie, time_limit, stretches=stretches)
    if as_json:
        size = {"calls": len(tree), "depth": tree.height, "cost": tree.as_cost(tree.one_run)}
        ends = {name: figures(tree, replay) for name, replay in summary.extremes(tree, tie).items()}
        print_json({**size, "units": dict(tree.units), "least_memory": least, **ends})
    else:
        print_rows(summary.describe_tree(tree, least, tie))
