"""Build every tree of a sweep, and list its cells with the keys under which their results are stored."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import IO, Any

from ctr._base.errors import InputError
from ctr._base.extras import require_own
from ctr.sweep.jobs import BuildTree, BuiltTree, SolveCell, TreeRecipe, TreeSource
from ctr.sweep.pools import Pool
from ctr.sweep.settings import Sweep
from ctr.sweep.worker import JobResult


class TreeSpool:
    """The built trees wait in a file, as all of them together may not fit in memory."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._places: dict[str, tuple[int, int]] = {}
        self._last = "", b""

    def add(self, tree: BuiltTree) -> BuiltTree:
        if tree.fingerprint not in self._places:
            self._places[tree.fingerprint] = self._spool.seek(0, 2), self._spool.write(tree.packed)
        return replace(tree, packed=b"")

    def packed(self, fingerprint: str) -> bytes:
        if self._last[0] != fingerprint:
            offset, size = self._places[fingerprint]
            self._spool.seek(offset)
            self._last = fingerprint, self._spool.read(size)
        return self._last[1]


@dataclass(frozen=True, slots=True)
class Cell:
    parameters: dict[str, Any]
    tree: BuiltTree | JobResult
    """A JobResult says why the tree could not be built."""
    bound: float | None

    def key(self, sweep: Sweep) -> str | None:
        """A digest of all that can change the result, the solver's version aside."""
        if isinstance(self.tree, JobResult):
            return None
        limits = float(sweep.gap), float(sweep.time_limit), sweep.memory_limit
        parts = self.tree.fingerprint, self.bound, self.parameters["solver"], self.parameters["seed"], sweep.tie, limits
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def job(self, sweep: Sweep, trees: TreeSpool) -> SolveCell:
        assert isinstance(self.tree, BuiltTree)
        assert self.bound is not None
        solver, seed = self.parameters["solver"], self.parameters["seed"]
        packed = trees.packed(self.tree.fingerprint)
        return SolveCell(
            packed,
            self.tree.calls,
            self.tree.has_loops,
            self.tree.has_disk,
            self.bound,
            solver,
            seed,
            sweep.tie,
            sweep.gap,
            sweep.time_limit,
            sweep.memory_limit,
        )


def list_cells(sweep: Sweep, pool: Pool, trees: TreeSpool, progress: Callable[[int, int], None]) -> list[Cell]:
    """The cells in the order of the grid.

    Only the tree itself tells whether an old result still holds, so the trees are built on every run.
    """
    sources = list(_sources(sweep))
    built: dict[TreeSource, BuiltTree | JobResult] = {}
    distinct = dict.fromkeys(sources)
    limits = sweep.tree_time_limit, sweep.memory_limit, sweep.copy, sweep.disk
    jobs = ((source, BuildTree(source, sweep.tightness, sweep.bounds, sweep.tie, *limits)) for source in distinct)
    progress(0, len(distinct))
    for finished in pool.run(jobs):
        for source, outcome in finished:
            if isinstance(outcome.value, InputError):
                raise outcome.value
            built[source] = outcome if outcome.failure else trees.add(outcome.value)
        progress(len(built), len(distinct))

    places = product(sources, range(len(sweep.tightness or sweep.bounds)), sweep.solvers)
    cells = []
    for parameters, (source, place, _) in zip(sweep.cells(), places, strict=True):
        tree = built[source]
        cells.append(Cell(parameters, tree, tree.bounds[place] if isinstance(tree, BuiltTree) else None))
    return cells


def _sources(sweep: Sweep) -> Iterator[TreeSource]:
    """The tree at each place on the axes up to the seed."""
    if not sweep.generator:
        return (path for path in sweep.trees.values() for _ in sweep.seeds)
    require_own("generators")
    from generators import BuildMatrix

    matrix = BuildMatrix(sweep.matrix, sweep.seeds)
    return (TreeRecipe(sweep.generator, tuple(parameters.items()), seed) for parameters, seed in matrix)
