from __future__ import annotations

import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

import ctr
from ctr._base.bulk import paused_gc
from ctr._base.errors import InputError, quoted
from ctr._base.extras import require_own
from ctr._base.text import printable
from ctr.cli import _options as options

if TYPE_CHECKING:
    from generators import Family


@click.command()
@click.argument("family", required=False)
@click.option("-p", "--parameter", "settings", multiple=True, metavar="NAME=VALUE", help="A parameter of the family.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="The seed of all draws.")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="A .json, .csv or .tsv file.  [default: print JSON]"
)
@click.option("--memory-unit", metavar="UNIT", help="Of the sizes, such as B or MiB.")
@click.option("--cost-unit", metavar="UNIT", help="Of the costs, such as us or flop.")
@click.option("--list", "listing", is_flag=True, help="Show the families, or just FAMILY, with their parameters.")
def generate(
    family: str | None,
    settings: tuple[str, ...],
    seed: int,
    output: Path | None,
    memory_unit: str | None,
    cost_unit: str | None,
    listing: bool,
) -> None:
    """Make a call tree of a built-in FAMILY, or of your own as FILE.py:FUNCTION."""
    from ctr.formats.files import TREE_SUFFIXES
    from ctr.formats.tree_json import write_json

    require_own("generators")
    from generators import FAMILIES, GeneratorError, find_family

    source = (family or "").rpartition(":")[0]
    options.check_outputs([Path(source) if source else None], (output, TREE_SUFFIXES))
    try:
        if listing:
            for listed in [find_family(family)] if family else FAMILIES.values():
                _describe(listed)
            return
        if not family:
            raise click.UsageError("name a FAMILY; --list shows them")
        with redirect_stdout(sys.stderr):  # a user's family may print
            found = find_family(family)
            parameters = _parameters(found, settings)
            document = found.document(seed, **parameters)
    except GeneratorError as error:
        raise InputError(str(error)) from None
    document["units"] = {kind: unit for kind, unit in (("memory", memory_unit), ("cost", cost_unit)) if unit}
    with paused_gc():
        tree = ctr.Tree.from_dict(document)
        del document
    if output:
        ctr.save(tree, output)
        made = f", which stand for {tree.unrolled_calls:,}," if tree.has_loops else ""
        click.echo(printable(f"Wrote {len(tree):,} calls{made} to {output}"), err=True)
    else:
        write_json(tree, sys.stdout)


def _parameters(family: Family, settings: tuple[str, ...]) -> dict[str, object]:
    parameters: dict[str, object] = {}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"-p takes NAME=VALUE, not {quoted(setting)}")
        if name == "seed":
            raise InputError("the seed is given with --seed, not with -p")
        if name in parameters:
            raise InputError(f"parameter {quoted(name)} is given twice")
        is_text = name in family.parameters and family.parameters[name].annotation is str
        parameters[name] = text if is_text else _value(text)
    return parameters


def _value(text: str) -> object:
    for number in int, float:
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _describe(family: Family) -> None:
    click.echo(click.style(printable(family.name), bold=True))
    click.echo(click.wrap_text(printable(family.summary), width=100, initial_indent="  ", subsequent_indent="  "))
    for name, parameter in family.parameters.items():
        setting = f"{name}=(required)" if parameter.default is parameter.empty else f"{name}={parameter.default}"
        choices = " | ".join(map(str, family.choices(name)))
        click.echo(printable(f"    -p {setting:<16}{choices}".rstrip()))
