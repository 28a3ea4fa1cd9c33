from __future__ import annotations

from pathlib import Path

import click

import ctr
from ctr._base.atomic import replacing
from ctr._base.errors import located
from ctr._base.text import printable
from ctr.cli import _options as options

TAPENADE_SNAPSHOTS = 98
"""With more, its adjoint stops at run time."""


@click.command()
@options.tree
@options.scheme
@click.option(
    "--format",
    "form",
    type=click.Choice(("tapenade", "sites")),
    default="tapenade",
    show_default=True,
    help="tapenade needs a scheme tied by name, and sites one tied by site.",
)
@click.option("--output", "-o", type=options.PATH, metavar="FILE", help="Write to a .txt file.")
def export(tree_file: Path, scheme_file: Path, form: str, output: Path | None) -> None:
    """Turn a tied scheme into directives for Tapenade.

    Prints the -nocheckpoint option with the split routines, or the split call sites, one a line, each of which
    needs a NOCHECKPOINT directive. All other calls stay joint, which is Tapenade's default. Then, for each binomial
    loop, it prints where the loop is, and the BINOMIAL-CKP directive to put before it.
    """
    from ctr.export import binomial_loops, directive, split_groups, tapenade_option

    options.check_outputs([tree_file, scheme_file], (output, [".txt"]))
    tie = "name" if form == "tapenade" else "site"
    tree, scheme = options.load_tree(tree_file, tie), ctr.load_scheme(scheme_file)
    with located(scheme_file):
        lines = [tapenade_option(tree, scheme)] if form == "tapenade" else split_groups(tree, scheme, "site")
        loops = binomial_loops(tree, scheme, tie) if tree.has_states else []
    if form == "sites":
        for line, site in {directive("NOCHECKPOINT", site): site for site in reversed(lines)}.items():
            click.echo(f"Put {line} on the line before the call at {printable(site)}, and at sites like it.", err=True)
    for loop in loops:
        site = f" at {loop.site}" if loop.site else ""
        lines += [f"before the loop around the call of {loop.routine}{site}:", loop.directive]
    if (snapshots := max((loop.snapshots for loop in loops), default=0)) > TAPENADE_SNAPSHOTS:
        room = f"Tapenade's adBinomial.c has room for {TAPENADE_SNAPSHOTS} snapshots."
        click.echo(f"{room} Enlarge its arrays for {snapshots:,}.", err=True)
    text = "".join(f"{printable(line)}\n" for line in lines if line)
    if not text:
        click.echo("Every call is joint, so nothing needs a directive.", err=True)
    if output:
        with replacing(output) as temporary:
            temporary.write_text(text, encoding="utf-8")
    else:
        click.echo(text, nl=False)
