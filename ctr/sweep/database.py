"""The results database.

Table `runs` keeps every result ever obtained, under a key made of all that could change it. Table `cells` is the grid
of the latest sweep, and points each finished cell to its run. So a changed sweep neither sees nor loses old results.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from ctr._base.atomic import check_output, check_writable
from ctr._base.errors import InputError, quoted
from ctr._base.text import encodable
from ctr.sweep.worker import FailedStatus

_ADDED = {
    "ctr-sweep/1": (),
    "ctr-sweep/2": ("stretches",),
    "ctr-sweep/3": ("disk_peak", "copy_cost", "disk_cost"),
}
"""The columns that each format added. In earlier runs they are 0, if those have a scheme."""
*_, FORMAT = _ADDED
SUFFIXES = (".sqlite", ".sqlite3", ".db")

# Sizes and costs are text, because SQLite's numbers would round them.
RUN_COLUMNS = {
    "calls": "INTEGER",
    "bound": "TEXT",
    "status": "TEXT NOT NULL",
    "peak": "TEXT",
    "cost": "TEXT",
    "lower_bound": "TEXT",
    "seconds": "REAL",
    "build_seconds": "REAL",
    "solve_seconds": "REAL",
    "timed_out": "INTEGER NOT NULL",
    "extra_cost": "TEXT",
    "gap": "REAL",
    "split_peak": "TEXT",
    "least_memory": "TEXT",
    "joint_calls": "INTEGER",
    "stored_results": "INTEGER",
    "solver_used": "TEXT",
    "tie": "TEXT",
    "time_limit": "REAL",
    "gap_limit": "REAL",
    "memory_limit": "INTEGER",
    "error": "TEXT",
    "finished": "TEXT",
    "fingerprint": "TEXT",
    "solver_version": "TEXT",
    "packages": "TEXT",
    "stretches": "INTEGER",
    "disk_peak": "TEXT",
    "copy_cost": "TEXT",
    "disk_cost": "TEXT",
}
_STORED = {"key": "TEXT", "parameters": "TEXT", **RUN_COLUMNS, "scheme": "TEXT"}
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE runs (id INTEGER PRIMARY KEY, {", ".join(f"{name} {kind}" for name, kind in _STORED.items())});
    CREATE INDEX runs_by_key ON runs (key);
    CREATE TABLE cells (position INTEGER PRIMARY KEY, parameters TEXT NOT NULL, run INTEGER REFERENCES runs);
    INSERT INTO meta VALUES ('format', '{FORMAT}'), ('axes', '{{}}');
    COMMIT;
"""
_INSERT_RUN = f"INSERT INTO runs ({', '.join(_STORED)}) VALUES ({', '.join('?' * len(_STORED))})"
_BUSY_SECONDS = 600
"""A commit waits this long for readers, so that loading a large table never ends a running sweep."""


def _missing_columns(version: str) -> dict[str, str]:
    """Give the columns that later formats added, each with its value in a run of this one."""
    later = list(_ADDED.values())[list(_ADDED).index(version) + 1 :]
    zero = "CASE WHEN scheme IS NOT NULL THEN CAST(0 AS {}) END"
    return {name: zero.format(RUN_COLUMNS[name]) for names in later for name in names}


def _upgrade(version: str) -> str:
    added = (
        f"ALTER TABLE runs ADD COLUMN {name} {RUN_COLUMNS[name]}; UPDATE runs SET {name} = {value};"
        for name, value in _missing_columns(version).items()
    )
    return f"BEGIN; {' '.join(added)} UPDATE meta SET value = '{FORMAT}' WHERE name = 'format'; COMMIT;"


class Database:
    def __init__(self, connection: sqlite3.Connection, version: str = FORMAT) -> None:
        self._connection = connection
        self._missing = {name: f"{value} AS {name}" for name, value in _missing_columns(version).items()}

    def transaction(self) -> sqlite3.Connection:
        """A context in which all changes are committed together."""
        return self._connection

    def find_run(self, key: str, solver_version: str, failed_too: bool) -> int | None:
        query = "SELECT id, status FROM runs WHERE key = ? AND solver_version = ? ORDER BY id DESC LIMIT 1"
        run = self._connection.execute(query, (key, solver_version)).fetchone()
        return run["id"] if run and (failed_too or run["status"] not in set(FailedStatus)) else None

    def start_grid(self, axes: Mapping[str, Sequence[Any]], cells: Iterable[tuple[Any, int | None]]) -> None:
        """Replace the grid by these cells, each given as its parameters and its run so far."""
        self._connection.execute("DELETE FROM cells")
        self._connection.execute("DELETE FROM runs WHERE key IS NULL")  # trees that failed, and are tried every time
        self._connection.execute("UPDATE meta SET value = ? WHERE name = 'axes'", (json.dumps(axes),))
        rows = ((position, json.dumps(parameters), run) for position, (parameters, run) in enumerate(cells))
        self._connection.executemany("INSERT INTO cells VALUES (?, ?, ?)", rows)

    def add_run(self, run: Mapping[str, Any], positions: Iterable[int]) -> None:
        """Store a run as the result of the cells at these positions."""
        values = [encodable(value) if isinstance(value, str) else value for value in map(run.get, _STORED)]
        added = self._connection.execute(_INSERT_RUN, values).lastrowid
        self._connection.executemany("UPDATE cells SET run = ? WHERE position = ?", ((added, p) for p in positions))

    def axes(self) -> dict[str, list[Any]]:
        return json.loads(self._connection.execute("SELECT value FROM meta WHERE name = 'axes'").fetchone()[0])

    def finished_cells(self, columns: Iterable[str]) -> list[sqlite3.Row]:
        """Their `position`, their `parameters` and the given columns of their runs."""
        chosen = ", ".join(["position", "cells.parameters AS parameters", *(self._missing.get(c, c) for c in columns)])
        query = f"SELECT {chosen} FROM cells JOIN runs ON runs.id = cells.run ORDER BY position"
        return self._connection.execute(query).fetchall()


@contextmanager
def reading(path: str | PathLike[str]) -> Iterator[Database]:
    """One consistent view, also of a sweep that is still running."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    with _connected(path) as connection:
        connection.execute("BEGIN")
        yield Database(connection, _read_format(connection, path))


@contextmanager
def writing(path: str | PathLike[str]) -> Iterator[Database]:
    """Open or create the database, for one sweep at a time."""
    if Path(path).is_file() and Path(path).stat().st_size:
        check_writable(path)
    else:
        check_output(path, *SUFFIXES)
    with _only_writer(path), _connected(path) as connection:
        if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            connection.executescript(_SCHEMA)
        if (version := _read_format(connection, path)) != FORMAT:
            connection.executescript(_upgrade(version))
        yield Database(connection)


@contextmanager
def _connected(path: str | PathLike[str]) -> Iterator[sqlite3.Connection]:
    # The default journal, not WAL: it works on network drives, and the one file holds all that is committed.
    try:
        with closing(sqlite3.connect(Path(path).absolute(), timeout=_BUSY_SECONDS)) as connection:
            connection.row_factory = sqlite3.Row
            yield connection
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: {error}") from error


def _read_format(connection: sqlite3.Connection, path: str | PathLike[str]) -> str:
    is_ours = {"name", "value"} <= {column["name"] for column in connection.execute("PRAGMA table_info(meta)")}
    found = is_ours and connection.execute("SELECT value FROM meta WHERE name = 'format'").fetchone()
    if not found:
        raise InputError(f"{path}: this is not the database of a sweep")
    if found[0] not in _ADDED:
        raise InputError(f"{path}: found format {quoted(found[0])} where this release reads up to {FORMAT!r}")
    return found[0]


@contextmanager
def _only_writer(path: str | PathLike[str]) -> Iterator[None]:
    # SQLite's lock on an empty file beside the database: it is portable, and ends with the process.
    lock = Path(f"{Path(path).resolve()}-lock")
    try:
        connection = sqlite3.connect(lock, timeout=0)
        connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        raise InputError(f"{path}: {'another sweep is writing to it' if busy else error}") from None
    try:
        yield
    finally:
        connection.close()
        lock.unlink(missing_ok=True)
