from __future__ import annotations

import csv
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import click

import ctr
from ctr._base.atomic import replacing
from ctr._base.exact import dumps
from ctr._base.text import spreadsheet_text
from ctr.cli import _options as options

FORMATS = ("csv", "jsonl")


@click.command()
@options.tree
@options.scheme
@options.storage
@click.option("--format", "form", type=click.Choice(FORMATS), help="[default: that of FILE, or else csv]")
@click.option("--output", "-o", type=options.PATH, metavar="FILE", help="Write to a .csv or .jsonl file.")
def actions(tree_file: Path, scheme_file: Path, form: str | None, output: Path | None) -> None:
    """List all that a scheme's reversal does, for a driver of your own.

    Each action is one line, with its kind, its call, its segment of tape, and the memory and the cost so far.
    """
    from ctr.model.replay.actions import actions_of

    options.check_outputs([tree_file, scheme_file], (output, [f".{each}" for each in ([form] if form else FORMATS)]))
    tree = options.load_tree(tree_file)
    listed = actions_of(tree, options.load_choice(scheme_file, tree))
    write = _write_lines if (form or (output and output.suffix.lower()[1:])) == "jsonl" else _write_table
    if not output:
        write(listed, sys.stdout)
        return
    with replacing(output) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        write(listed, file)


def _write_lines(listed: Iterable[ctr.Action], file: TextIO) -> None:
    file.writelines(dumps(action._asdict()) + "\n" for action in listed)


def _write_table(listed: Iterable[ctr.Action], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(ctr.Action._fields)
    writer.writerows(
        (kind, spreadsheet_text(call), segment, repr(memory), repr(cost))
        for kind, call, segment, memory, cost in listed
    )
