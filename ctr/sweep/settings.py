"""The sweep file, checked in full before anything runs."""

from __future__ import annotations

import glob
import math
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

from ctr.errors import InputError, located, quoted, unknown
from ctr.exact import read_number
from ctr.extras import require_own
from ctr.ties import TIE_FIELDS
from ctr.units import parse_bytes, split_quantity

MAX_CELLS = 1_000_000
RESULTS_SUFFIX = "+results"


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

    @staticmethod
    def load(path: str | PathLike[str], **changes: Any) -> Sweep:
        """Read a sweep file. `changes` replace its keys, as in `Sweep.load(path, seeds=[0])`."""
        with located(path):
            try:
                document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            except OSError as error:
                raise InputError(error.strerror) from None
            except UnicodeDecodeError:
                raise InputError("the file is not UTF-8 text; save it as UTF-8") from None
            except (ValueError, RecursionError) as error:
                raise InputError(f"not valid TOML: {error}") from None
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
    return name.removesuffix(RESULTS_SUFFIX), name.endswith(RESULTS_SUFFIX)


def _read(document: Mapping[str, Any], folders: tuple[Path, Path]) -> Sweep:
    readers: dict[str, Callable[[Any], Any]] = {
        "generator": lambda name: _locate_generator(_text(name), folders),
        "matrix": _matrix,
        "trees": lambda patterns: _tree_files(_axis(patterns, _text), folders),
        "seeds": _seeds,
        "tightness": lambda values: _axis(values, _tightness),
        "bounds": lambda values: _axis(values, _bound),
        "solvers": lambda names: _axis(names, _text),
        "tie": _tie,
        "gap": _number,
        "time_limit": _seconds,
        "tree_time_limit": _seconds,
        "memory_limit": _memory,
        "description": _text,
    }
    values = {}
    for key, value in document.items():
        if key not in readers:
            raise unknown("key", key, readers)
        with located(f"key {key!r}"):
            values[key] = readers[key](value)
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
    from ctr.solvers import SOLVERS, check_options

    with located("key 'solvers'"):
        for name in sweep.solvers:
            solver, result_checkpoints = split_solver(name)
            if solver not in SOLVERS:
                raise unknown("solver", name, [*SOLVERS, *(f"{solver}{RESULTS_SUFFIX}" for solver in SOLVERS)])
            check_options(solver, result_checkpoints=result_checkpoints, tie=sweep.tie)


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
            raise InputError(f"no file matches {quoted(pattern)}")
    return files


def _matrix(table: object) -> dict[str, tuple[Any, ...]]:
    if not isinstance(table, Mapping):
        raise InputError("it must be a table: [matrix], followed by lines such as depth = [4, 8]")
    matrix = {}
    for name, values in table.items():
        with located(f"parameter {quoted(name)}"):
            matrix[name] = _axis(values, _parameter)
    return matrix


def _axis(values: object, read: Callable[[Any], Any]) -> tuple[Any, ...]:
    """A lone value counts as a list of one."""
    if isinstance(values, range) and len(values) > MAX_CELLS:
        raise InputError(f"it is past the limit of {MAX_CELLS:,} cells")
    if hasattr(values, "tolist"):
        values = values.tolist()
    axis: dict[Any, None] = {}
    for value in map(read, values if isinstance(values, list | tuple | range) else [values]):
        if value in axis:
            raise InputError(f"{quoted(value)} is listed twice")
        axis[value] = None
    if not axis:
        raise InputError("the list is empty")
    return tuple(axis)


def _parameter(value: object) -> object:
    if not isinstance(value, str | int | float) or (isinstance(value, float) and not math.isfinite(value)):
        raise InputError(f"{quoted(value)} is neither a finite number, nor text, nor true or false")
    return value


def _seeds(values: object) -> tuple[int, ...]:
    def seed(value: object) -> int:
        if type(value) is not int or not 0 <= value < 2**31:
            raise InputError(f"{quoted(value)} is not a whole number from 0 to {2**31 - 1}")
        return value

    if isinstance(values, int):  # it could as well mean that many seeds
        raise InputError("it must be a list, such as [0, 1, 2]")
    return _axis(values, seed)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"{quoted(value)} is not text in quotes")
    return value


def _number(value: Any) -> float:
    number = read_number(value)
    return number if isinstance(number, int) else float(number)


def _tightness(value: object) -> float:
    if (tightness := _number(value)) > 1:
        raise InputError(f"{tightness} is not between 0 (the all-split peak) and 1 (the least memory)")
    return tightness


def _bound(value: object) -> float | str:
    if not isinstance(value, str):
        return _number(value)
    if value.strip().lower() != "min" and not split_quantity(value):
        raise InputError(f'{quoted(value)} is not a bound such as 250, "1.5GiB", "40%" or "min"')
    return value


def _tie(value: object) -> str:
    if value not in TIE_FIELDS:
        raise unknown("field to tie by", value, TIE_FIELDS)
    return str(value)


def _seconds(value: object) -> float:
    if not (seconds := _number(value)):
        raise InputError("it must be more than 0 seconds")
    return seconds


def _memory(value: object) -> int:
    size = parse_bytes(value) if isinstance(value, str) else int(_number(value))
    if size < 2**20:
        raise InputError(f'{quoted(value)} is less than 1 MiB; give a size such as "4GiB"')
    return size
