"""Arguments and options that several commands share."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ctr._base.atomic import check_output
from ctr._base.errors import InputError, located
from ctr.model.terms import TIE_FIELDS

if TYPE_CHECKING:
    from ctr.api.tree import Tree
    from ctr.model.scheme.choice import Choice


def _reserve_output(_context: click.Context, _parameter: click.Parameter, as_json: bool) -> bool:
    """HiGHS prints some failures straight to the process's standard output, which then leads to standard error."""
    if as_json and sys.stdout is sys.__stdout__ and sys.stdout and sys.stderr:
        sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors)
        os.dup2(2, 1)
    return as_json


Command = TypeVar("Command", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)
BOUND_HELP = "A number in the tree's unit, a size such as 1.5GiB, a share of the all-split peak such as 40%, or min."

tree = click.argument("tree_file", metavar="TREE", type=PATH)
scheme = click.argument("scheme_file", metavar="SCHEME", type=PATH)
bound = click.option("--bound", "-b", required=True, metavar="B", help=BOUND_HELP)
result_checkpoints = click.option("--result-checkpoints", is_flag=True, help="Let calls store their result.")
tie = click.option("--tie", type=click.Choice(TIE_FIELDS), help="Decide all calls of one name or site together.")
stretches = click.option(
    "--no-stretches",
    "stretches",
    flag_value=False,
    default=True,
    help="Checkpoint single calls only, whatever has a state.",
)
time_limit = click.option("--time-limit", type=float, default=60, show_default=True, metavar="S", help="In seconds.")
gap = click.option(
    "--gap",
    type=float,
    default=1e-4,
    show_default=True,
    metavar="G",
    help="Stop once the extra cost is proven within this share of the least.",
)
seed = click.option("--seed", type=int, default=0, show_default=True, metavar="N", help="Of the annealer and HiGHS.")
as_json = click.option("--json", "as_json", is_flag=True, callback=_reserve_output, help="Print JSON instead of text.")


_STORAGE_OPTIONS = {
    "--copy": ("RATE", "The speed of storing a checkpoint in memory, such as 10GB/s, or its cost for each unit."),
    "--disk": (
        "RATE",
        "Use a disk that writes and reads at this speed, such as 500MB/s, or at this cost for each unit.",
    ),
    "--disk-read": ("RATE", "The speed of reading, if that is another."),
    "--disk-latency": ("T", "What each write and each read takes beyond that, such as 5ms."),
    "--disk-bound": ("B", "The most that may be on the disk, such as 100GB."),
}
_GIVEN_STORAGE = "ctr.storage"


def storage(command: Command) -> Command:
    """Add the options that take the place of a tree's `storage`. `load_tree` applies them."""

    def note(context: click.Context, parameter: click.Parameter, value: object) -> None:
        if value not in (None, False):
            context.meta.setdefault(_GIVEN_STORAGE, {})[parameter.name] = value

    settings: dict[str, Any] = {"expose_value": False, "callback": note}
    command = click.option("--no-disk", is_flag=True, help="Leave out the tree's disk.", **settings)(command)
    for name, (metavar, text) in reversed(_STORAGE_OPTIONS.items()):
        command = click.option(name, metavar=metavar, help=text, **settings)(command)
    return command


def load_tree(path: Path, tie: str | None = None) -> Tree:
    """The storage and the ties are checked here, where a fault can be reported with the file's name."""
    from ctr.api.tree import load
    from ctr.model.ties import group_calls

    given = click.get_current_context().meta.get(_GIVEN_STORAGE, {})
    disk = dict.fromkeys(("write", "read"), given["disk"]) if "disk" in given else {}
    disk |= {name.removeprefix("disk_"): value for name, value in given.items() if name.startswith("disk_")}
    if disk and "no_disk" in given:
        raise click.UsageError("give either a disk or --no-disk")
    loaded = load(path)
    if disk and not ("disk" in given or loaded.storage.has_disk):
        raise click.UsageError("the tree has no disk, so give its speed with --disk")
    with located(path):
        loaded = loaded.with_storage(given.get("copy"), False if "no_disk" in given else disk or None)
        if tie:
            group_calls(loaded, tie)
    return loaded


def check_outputs(inputs: Iterable[Path | None], *outputs: tuple[Path | None, Iterable[str]]) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input or another output.

    Each output comes with the extensions that it may have.
    """
    taken = {source: "it is the input file" for source in inputs if source}
    for output, suffixes in outputs:
        if output:
            for other, reason in taken.items():
                if output.resolve() == other.resolve() or (
                    output.is_file() and other.exists() and output.samefile(other)
                ):
                    raise InputError(f"cannot write {output}: {reason}")
            check_output(output, *suffixes)
            taken[output] = "it is given for two outputs"


def load_choice(path: Path, of_tree: Tree) -> Choice:
    from ctr.formats.files import load_scheme
    from ctr.model.scheme.entries import names_disk

    loaded = load_scheme(path)
    with located(path):
        if not of_tree.storage.has_disk and (loaded.disk or names_disk(loaded.parts)):
            raise InputError(
                "the scheme was solved with a disk, but the tree's 'storage' has no 'disk'; "
                "give this command the same --disk options as solve"
            )
        return loaded.to_choice(of_tree)
