"""The sweep file, checked in full before anything runs."""

from __future__ import annotations

import glob
import math
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

from ctr._base.errors import InputError, located, quoted, unknown
from ctr._base.extras import require_own
from ctr._base.reading import read_text
from ctr.formats.examples import example_files, file_or_example
from ctr.formats.storage import Disk
from ctr.solvers import NAMES, SOLVERS, abilities, check_options
from ctr.sweep.keys import MAX_CELLS, read_keys

RESULTS_SUFFIX, NO_STRETCHES_SUFFIX = "+results", "-stretches"


@dataclass(frozen=True)
class Sweep:
    """A grid of cells: trees x seeds x bounds x solvers. Get one from `Sweep.load` or `Sweep.from_dict`."""

    generator: str | None = None
    matrix: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    trees: Mapping[str, Path] = field(default_factory=dict)
    """Tree files by the name under which the results list them."""
    seeds: tuple[int, ...] = (0,)
    tightness: tuple[float, ...] = ()
    bounds: tuple[float | str, ...] = ()
    solvers: tuple[str, ...] = ("auto",)
    tie: str | None = None
    gap: float = 1e-4
    time_limit: float = 60
    tree_time_limit: float = 60
    memory_limit: int | None = None
    description: str = ""
    copy: float | str | None = None
    disk: Disk = None

    @staticmethod
    def load(path: str | PathLike[str], **changes: Any) -> Sweep:
        """Read a sweep file. `changes` replace its keys, as in `Sweep.load(path, seeds=[0])`."""
        path = file_or_example(path, ".toml")
        with located(path):
            text = read_text(path)
            try:
                document = tomllib.loads(text)
            except (ValueError, RecursionError) as error:
                raise InputError(f"not valid TOML: {error}{_stray_character(text, str(error))}") from None
            return Sweep.from_dict(document | changes, Path(path).parent)

    @staticmethod
    def from_dict(document: Mapping[str, Any], folder: str | PathLike[str] = ".") -> Sweep:
        """Read the content of a sweep file. Files are looked for in `folder`, and then in the working folder."""
        return _read(document, (Path(folder).absolute(), Path.cwd()))

    @property
    def axes(self) -> dict[str, tuple[Any, ...]]:
        """The values along each axis of the grid, slowest first."""
        sources = {f"matrix.{name}": values for name, values in self.matrix.items()}
        bounds = {"tightness": self.tightness} if self.tightness else {"requested_bound": self.bounds}
        trees = {"tree": tuple(self.trees)} if self.trees else {}
        return {**sources, **trees, "seed": self.seeds, **bounds, "solver": self.solvers}

    def __len__(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def cells(self) -> Iterator[dict[str, Any]]:
        """Each cell's place on the axes."""
        axes = self.axes
        return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def split_solver(name: str) -> tuple[str, bool]:
    """The solver in a name such as `ip+results`, and whether it may store results."""
    name = name.removesuffix(NO_STRETCHES_SUFFIX)
    return name.removesuffix(RESULTS_SUFFIX), name.endswith(RESULTS_SUFFIX)


def allows_stretches(name: str) -> bool:
    return not name.endswith(NO_STRETCHES_SUFFIX)


def _stray_character(text: str, complaint: str) -> str:
    """A word processor's spaces and quotes look like TOML's own, so name the one at which the parser stopped."""
    place = re.search(r"line (\d+), column (\d+)\)$", complaint)
    character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return "" if character.isascii() else f"; retype the {unicodedata.name(character, 'character').lower()} there"


def _read(document: Mapping[str, Any], folders: tuple[Path, Path]) -> Sweep:
    values = read_keys(document)
    if "generator" in values:
        values["generator"] = _locate_generator(values["generator"], folders)
    if "trees" in values:
        with located("key 'trees'"):
            values["trees"] = _tree_files(values["trees"], folders)
    sweep = Sweep(**values)
    _check_generator(sweep)
    for first, second in ("generator", "trees"), ("tightness", "bounds"):
        if (first in values) == (second in values):
            raise InputError(f"give exactly one of the keys {first!r} and {second!r}")
    _check_solvers(sweep)
    if (cells := math.prod(map(len, sweep.axes.values()))) > MAX_CELLS:
        raise InputError(f"{cells:,} cells are past the limit of {MAX_CELLS:,}")
    return sweep


def _check_generator(sweep: Sweep) -> None:
    require_own("generators")
    from generators import GeneratorError, find_family

    try:
        family = find_family(sweep.generator) if sweep.generator else None
        for key in fields(Sweep):
            if key.name in sweep.matrix and not (family and key.name in family.parameters):
                raise InputError(f"key {key.name!r} is inside [matrix]; move it above that line")
        if "seed" in sweep.matrix:
            raise InputError("'seed' is no parameter; give `seeds` above the line [matrix]")
        if family:
            family.check(sweep.matrix)
        elif sweep.matrix:
            raise InputError("[matrix] holds the parameters of a generator, and there is no key 'generator'")
    except GeneratorError as error:
        raise InputError(str(error)) from None


def _check_solvers(sweep: Sweep) -> None:
    with located("key 'solvers'"):
        for name in sweep.solvers:
            solver, result_checkpoints = split_solver(name)
            if solver != "auto" and solver not in SOLVERS:
                spellings = product(("", NO_STRETCHES_SUFFIX), ("", RESULTS_SUFFIX), NAMES)
                raise unknown("solver", name, ("".join(reversed(words)) for words in spellings))
            if abilities(solver).needs_states and not allows_stretches(name):
                raise InputError(f"{solver} makes nothing but stretches, so it cannot do without them")
            check_options(
                solver, result_checkpoints=result_checkpoints, tie=sweep.tie, disk=sweep.disk not in (None, False)
            )


def _locate_generator(name: str, folders: tuple[Path, Path]) -> str:
    file, _, function = name.rpartition(":")
    found = next((folder / file for folder in folders if file and (folder / file).is_file()), None)
    return f"{found}:{function}" if found else name


def _tree_files(patterns: tuple[str, ...], folders: tuple[Path, Path]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for pattern in patterns:
        for folder in folders:
            literal = (folder / pattern).is_file()  # a name may hold brackets
            names = [pattern] if literal else sorted(glob.glob(pattern, root_dir=folder, recursive=True))
            if found := {name: folder / name for name in names if (folder / name).is_file()}:
                files |= found
                break
        else:
            if pattern not in example_files():
                raise InputError(f"no file matches {quoted(pattern)}")
            files[pattern] = example_files()[pattern]
    return files
