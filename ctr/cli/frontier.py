from __future__ import annotations

from pathlib import Path

import click

import ctr
from ctr.cli import _options as options
from ctr.cli._output import print_json, print_table


@click.command()
@options.tree
@options.stretches
@options.storage
@options.time_limit
@click.option("--gap", type=float, default=0, metavar="G", help="Settle for an upper and a lower curve this close.")
@options.as_json
def frontier(tree_file: Path, stretches: bool, time_limit: float, gap: float, as_json: bool) -> None:
    """Show the whole trade-off between memory and cost.

    It is exact where time allows, and otherwise a set of schemes above a proven lower curve.
    """
    from ctr.api import summary

    found = ctr.frontier(options.load_tree(tree_file), time_limit, gap, stretches=stretches)
    if as_json:
        print_json(found.to_dict())
    else:
        rows = summary.frontier_rows(found)
        print_table(summary.frontier_header(found.tree), rows)
        listed = "" if len(rows) == len(found.points) else f" These are {len(rows)} of them; --json lists all."
        click.echo(summary.describe_frontier(found) + listed)
