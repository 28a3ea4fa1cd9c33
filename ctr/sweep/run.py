"""Run the cells of a sweep that its database lacks."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from os import PathLike
from tempfile import TemporaryFile
from typing import Any

from ctr._base.errors import InputError
from ctr.sweep.cells import Cell, TreeSpool, list_cells
from ctr.sweep.database import Database, writing
from ctr.sweep.jobs import BuiltTree, ReadVersions
from ctr.sweep.pools import Pool, cluster_pool, local_pool
from ctr.sweep.settings import Sweep
from ctr.sweep.worker import FailedStatus, JobResult

Versions = dict[str, dict[str, str]]  # for each solver, its columns `solver_version` and `packages`


@dataclass(frozen=True)
class Summary:
    cells: int
    kept: int
    """The cells that an earlier run had finished."""
    statuses: Counter[str]
    errors: Counter[str]
    """Why cells failed."""

    @property
    def ran(self) -> int:
        return self.cells - self.kept


def run_sweep(
    sweep: Sweep | str | PathLike[str],
    database: str | PathLike[str],
    jobs: int | None = None,
    scheduler: str | None = None,
    retry_failed: bool = False,
    progress: Callable[[str, int, int], None] = lambda stage, done, total: None,
) -> Summary:
    """Fill the database with a sweep, given as such or as its file. Each cell is committed as it finishes.

    `jobs` worker processes (by default one a core) build the trees. They also solve the cells, unless `scheduler`
    gives the address of a Dask cluster. `progress` is told how far the stages "trees" and "cells" have come.
    """
    sweep = sweep if isinstance(sweep, Sweep) else Sweep.load(sweep)
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs: {jobs} is less than 1")
    with ExitStack() as stack:
        here = stack.enter_context(local_pool(jobs or _cores()))
        pool = stack.enter_context(cluster_pool(scheduler)) if scheduler else here
        store = stack.enter_context(writing(database))
        trees = TreeSpool(stack.enter_context(TemporaryFile()))
        versions = _read_versions(sweep, pool)
        cells = list_cells(sweep, here, trees, partial(progress, "trees"))
        kept, missing = _start(sweep, cells, versions, store, retry_failed)

        done = len(cells) - sum(map(len, missing))
        progress("cells", done, len(cells))
        for finished in pool.run((positions, cells[positions[0]].job(sweep, trees)) for positions in missing):
            with store.transaction():
                for positions, outcome in finished:
                    store.add_run(_row(sweep, cells[positions[0]], outcome, versions), positions)
                    done += len(positions)
            progress("cells", done, len(cells))

        rows = store.finished_cells(["status", "error"])
    errors = Counter(row["error"] for row in rows if row["error"])
    return Summary(len(cells), kept, Counter(row["status"] for row in rows), errors)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _read_versions(sweep: Sweep, pool: Pool) -> Versions:
    [[(_, outcome)]] = pool.run([(None, ReadVersions(sweep.solvers))])
    if outcome.failure:
        raise InputError(f"no worker could be started: {outcome.error}")
    return outcome.value


def _start(
    sweep: Sweep, cells: list[Cell], versions: Versions, store: Database, retry_failed: bool
) -> tuple[int, list[list[int]]]:
    """Store the grid. Give the number of cells kept, and the positions of the missing ones, equal cells together."""
    runs: list[int | None] = []
    missing: dict[str, list[int]] = {}
    for position, cell in enumerate(cells):
        key, version = cell.key(sweep), versions[cell.parameters["solver"]]["solver_version"]
        runs.append(store.find_run(key, version, failed_too=not retry_failed) if key else None)
        if key and runs[-1] is None:
            missing.setdefault(key, []).append(position)
    with store.transaction():
        store.start_grid(sweep.axes, zip((cell.parameters for cell in cells), runs, strict=True))
        for position, cell in enumerate(cells):
            if isinstance(cell.tree, JobResult):
                unbuilt = JobResult(failure=cell.tree.failure, error=f"building the tree: {cell.tree.error}")
                store.add_run(_row(sweep, cell, unbuilt, versions), [position])
    return len(runs) - runs.count(None), list(missing.values())


def _row(sweep: Sweep, cell: Cell, outcome: JobResult, versions: Versions) -> dict[str, Any]:
    row = {
        "key": cell.key(sweep),
        "parameters": json.dumps(cell.parameters),
        "tie": sweep.tie,
        "time_limit": sweep.time_limit,
        "gap_limit": sweep.gap,
        "memory_limit": sweep.memory_limit,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        **versions[cell.parameters["solver"]],
    }
    if isinstance(tree := cell.tree, BuiltTree):
        row |= {"calls": tree.calls, "fingerprint": tree.fingerprint}
        row |= {"bound": repr(cell.bound), "split_peak": repr(tree.split_peak)}
    if not outcome.failure:
        return row | outcome.value
    timed_out = outcome.failure is FailedStatus.OUT_OF_TIME and isinstance(tree, BuiltTree)  # or else no solver ran
    return row | {"status": outcome.failure, "error": outcome.error, "seconds": outcome.seconds, "timed_out": timed_out}
