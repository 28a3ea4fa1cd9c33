"""A family of call trees: a function from named parameters to a constructor."""

from __future__ import annotations

import inspect
import runpy
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from traceback import extract_tb
from typing import Annotated, Any, Literal, get_args, get_origin

import networkx as nx
import numpy as np

from ctr._base.bulk import paused_gc
from ctr._base.records import mismatch
from generators import builtin
from generators.constructors import Constructor
from generators.errors import GeneratorError, unknown
from generators.unfold import as_graph, list_calls

_CHECKED_KINDS = (int, float, bool, str)


class Family:
    """Calling it with parameters and a seed gives a call tree.

    A parameter of the function named `rng` or `seed` is supplied, for structure that is random. The others are checked
    against their annotations, where these are int, float, bool, str, a Literal, or `Annotated[int, range(...)]`.
    """

    def __init__(self, function: Callable[..., Constructor], name: str | None = None, file: str | None = None) -> None:
        self.function = function
        self.name = name or function.__name__
        self._file = file
        self.summary = " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())
        named = {
            name: parameter
            for name, parameter in inspect.signature(function, eval_str=True).parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        self._supplied = [name for name in ("rng", "seed") if named.pop(name, None)]
        self.parameters: Mapping[str, inspect.Parameter] = named

    def __call__(self, /, seed: int = 0, **parameters: Any) -> nx.DiGraph:
        with paused_gc():
            document = self.document(seed, **parameters)
            graph = as_graph(document["calls"])
        graph.graph["description"] = document["description"]
        return graph

    def document(self, /, seed: int = 0, **parameters: Any) -> dict[str, Any]:
        """The same tree as the content of a tree file, which is quicker to make than the graph."""
        self.check({name: [value] for name, value in parameters.items()})
        rng = np.random.default_rng(seed)
        supplied = {name: rng if name == "rng" else seed for name in self._supplied}
        with paused_gc(), _explaining_errors(self._file) if self._file else nullcontext():
            calls = list_calls(self.function(**parameters, **supplied), rng)
        settings = [f"{name}={value}" for name, value in (parameters | {"seed": seed}).items()]
        return {"description": f"{self.name}({', '.join(settings)})", "calls": calls}

    def check(self, properties: Mapping[str, Collection[Any]]) -> None:
        """Refuse parameters that are unknown or missing, and values of the wrong kind, without building a tree."""
        for name, values in properties.items():
            if name not in self.parameters:
                raise unknown(f"{self.name} has no parameter", name, self.parameters)
            for value in values:
                if expected := _mismatch(value, self.parameters[name].annotation):
                    raise GeneratorError(f"parameter {name!r} of {self.name} must be {expected}, got {value!r}")
        for name, parameter in self.parameters.items():
            if parameter.default is parameter.empty and name not in properties:
                raise GeneratorError(f"{self.name} needs a value for its parameter {name!r}")

    def choices(self, name: str) -> tuple[Any, ...]:
        """The values that a parameter may take, if its annotation lists them."""
        annotation = self.parameters[name].annotation
        return get_args(annotation) if get_origin(annotation) is Literal else ()


def _mismatch(value: object, annotation: Any) -> str | None:
    """What the annotation asks for, if the value is something else."""
    if get_origin(annotation) is Literal:
        return None if value in get_args(annotation) else f"one of {', '.join(map(str, get_args(annotation)))}"
    kind, *notes = get_args(annotation) if get_origin(annotation) is Annotated else (annotation,)
    if kind in _CHECKED_KINDS and (
        expected := mismatch(value.item() if isinstance(value, np.generic) else value, kind)
    ):
        return expected
    for note in notes:
        if isinstance(note, range) and value not in note:
            return f"from {note[0]:,} to {note[-1]:,}"
    return None


FAMILIES: Mapping[str, Family] = {
    function.__name__: Family(function)
    for function in (builtin.sequence, builtin.fork, builtin.balanced, builtin.random, builtin.timestepping)
}


def find_family(name: str) -> Family:
    """A built-in family, or a user's own as `file.py:function`. The file is run, as a script would be."""
    file, _, function = name.rpartition(":")
    if name.endswith(".py"):
        raise GeneratorError(f"name the function too, as in {name}:FUNCTION")
    if not file:
        if name not in FAMILIES:
            raise unknown("there is no family", name, [*FAMILIES, "FILE.py:FUNCTION"])
        return FAMILIES[name]
    path = Path(file).absolute()
    if not path.is_file():
        raise GeneratorError(f"no such file: {file}")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import the files beside it
    with _explaining_errors(file):
        # Not imported: a bytecode cache would hide an edit made within the same second.
        namespace = runpy.run_path(str(path))
        functions = {key: value for key, value in namespace.items() if callable(value) and not key.startswith("__")}
        if function not in functions:
            raise unknown(f"{file} has no function", function, functions)
        return Family(functions[function], f"{path.name}:{function}", file)


@contextmanager
def _explaining_errors(file: str) -> Iterator[None]:
    """Turn an exception in a user's code into a GeneratorError that gives the line of `file` it came from."""
    try:
        yield
    except (GeneratorError, MemoryError):
        raise
    except Exception as error:
        path = Path(file).absolute()
        lines = [frame.lineno for frame in extract_tb(error.__traceback__) if Path(frame.filename) == path]
        place = f"{file}, line {lines[-1]}" if lines else file
        raise GeneratorError(f"{place}: {type(error).__name__}: {error}") from error
