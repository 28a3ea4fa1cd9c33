"""What the workers do: build a tree, or solve one cell."""

from __future__ import annotations

import json
import pickle
import platform
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import ctr
import ctr.solvers
from ctr._base.errors import InputError, located
from ctr._base.exact import read_number, to_ticks
from ctr._base.kernels import MOST_INTERPRETED
from ctr.api import warming
from ctr.formats.storage import Disk
from ctr.model.bounds import BoundReader, as_number
from ctr.model.problem import Problem
from ctr.model.replay.tally import count_choices
from ctr.model.scheme.stored import STORAGE_FIELDS
from ctr.solvers import check_options
from ctr.sweep.settings import allows_stretches, split_solver

_PACKAGES = ("call-tree-reversal", "highspy", "numba", "numpy", "pyomo", "scipy")
_LARGEST_INTEGER = 2**63 - 1
"""Of SQLite. Loops inside loops can pass it."""


class TreeRecipe(NamedTuple):
    family: str
    parameters: tuple[tuple[str, Any], ...]
    seed: int


TreeSource = TreeRecipe | Path


@dataclass(frozen=True)
class BuiltTree:
    packed: bytes
    fingerprint: str
    calls: int
    has_loops: bool
    """Or states."""
    has_disk: bool
    split_peak: float
    bounds: list[float]
    """One for each place on the sweep's axis of tightness or bounds."""


@dataclass(frozen=True)
class BuildTree:
    """Gives a BuiltTree, or the InputError for which the whole sweep is refused."""

    source: TreeSource
    tightness: tuple[float, ...]
    bounds: tuple[float | str, ...]
    tie: str | None
    seconds_allowed: float
    memory_limit: int | None
    copy: float | str | None = None
    disk: Disk = None

    def prepare(self) -> None:
        if isinstance(self.source, TreeRecipe):
            _family(self.source.family)

    def run(self) -> BuiltTree | InputError:
        source = self.source
        try:
            if isinstance(source, TreeRecipe):
                tree = ctr.Tree.from_dict(_family(source.family).document(source.seed, **dict(source.parameters)))
            else:
                tree = ctr.load(source)
            with located(source if isinstance(source, Path) else tree.description):
                return self._with_bounds(tree.with_storage(self.copy, self.disk))
        except InputError as error:
            return error

    def _with_bounds(self, tree: ctr.Tree) -> BuiltTree:
        packed = zlib.compress(pickle.dumps(tree), level=1)
        check_options("auto", tie=self.tie, disk=tree.storage.has_disk)
        problem = Problem(tree, self.tie)

        @cache
        def least() -> int:
            memory = ctr.least_memory(tree, self.tie, time_limit=self.seconds_allowed / 2)
            if memory is None:
                raise TimeoutError("the least memory was not proven; raise tree_time_limit, or give bounds")
            return to_ticks(read_number(memory), tree.memory_places)

        reader = BoundReader(problem, least if self.tie or tree.disk_bound is not None else None)
        bounds = [*map(reader.at, self.tightness), *(as_number(reader.read(bound)) for bound in self.bounds)]
        split_peak = tree.as_memory(problem.all_split_peak)
        return BuiltTree(
            packed, tree.fingerprint, len(tree), not problem.is_plain, tree.storage.has_disk, split_peak, bounds
        )


@dataclass(frozen=True)
class SolveCell:
    """Gives the solver's part of a row of the database."""

    packed_tree: bytes
    calls: int
    has_loops: bool
    has_disk: bool
    bound: float
    solver: str
    seed: int
    tie: str | None
    gap: float
    time_limit: float
    memory_limit: int | None

    @property
    def seconds_allowed(self) -> float:
        """Solvers stop by themselves, and then need a moment to replay their best scheme."""
        return 1.25 * self.time_limit + 5

    def prepare(self) -> None:
        _warm_up(split_solver(self.solver)[0], self.calls > MOST_INTERPRETED, self.has_loops, self.has_disk)

    def run(self) -> dict[str, Any]:
        solver, result_checkpoints = split_solver(self.solver)
        solution = ctr.solve(
            pickle.loads(zlib.decompress(self.packed_tree)),
            self.bound,
            solver=solver,
            result_checkpoints=result_checkpoints,
            tie=self.tie,
            time_limit=self.time_limit,
            gap=self.gap,
            seed=self.seed,
            stretches=allows_stretches(self.solver),
            threads=1,
        )
        if solution.stopped == "interrupt":
            raise KeyboardInterrupt
        scheme = solution.scheme
        counts = count_choices(solution.tree, scheme.to_choice(solution.tree)) if scheme else (None, None)
        joint, stretches = (float(count) if count and count > _LARGEST_INTEGER else count for count in counts)
        exact = ("peak", "cost", "lower_bound", "extra_cost", "least_memory", *STORAGE_FIELDS)
        return {name: repr(value) for name in exact if (value := getattr(solution, name)) is not None} | {
            "status": solution.status,
            "gap": solution.gap,
            "seconds": solution.seconds,
            "build_seconds": solution.build_seconds,
            "solve_seconds": round(solution.seconds - solution.build_seconds, 6),
            "timed_out": solution.stopped == "time limit",
            "solver_used": solution.solver,
            "scheme": scheme and json.dumps(replace(scheme, bound_bytes=None, disk_bound_bytes=None).to_dict()),
            "joint_calls": joint,
            "stretches": stretches,
            "stored_results": scheme and len(scheme.results),
            **_versions(solver),
        }


@dataclass(frozen=True)
class ReadVersions:
    """Asked of a worker, since a cluster may run other code than this machine."""

    solvers: tuple[str, ...]
    seconds_allowed: float = 600
    memory_limit: int | None = None

    def prepare(self) -> None:
        pass

    def run(self) -> dict[str, dict[str, str]]:
        return {name: _versions(split_solver(name)[0]) for name in self.solvers}


@cache
def _family(name: str) -> Any:
    from generators import find_family

    return find_family(name)


@cache
def _warm_up(solver: str, is_large: bool, has_loops: bool, has_disk: bool) -> None:
    _versions(solver)  # of the code as it is being loaded, should the files change later in the night
    warming.warm_up(solver, MOST_INTERPRETED + is_large, has_loops, has_disk)


@cache
def _versions(solver: str) -> dict[str, str]:
    packages = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            packages[package] = metadata.version(package)
    return {"solver_version": ctr.solvers.version(solver), "packages": json.dumps(packages)}
