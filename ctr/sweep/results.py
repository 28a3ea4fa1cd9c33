"""The results of a sweep: one row for each finished cell."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from decimal import Decimal
from os import PathLike
from typing import TYPE_CHECKING, Any

from ctr.model.scheme.stored import STORAGE_FIELDS, Scheme
from ctr.sweep.database import RUN_COLUMNS, reading

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_EXACT = ("bound", "peak", "cost", "lower_bound", "extra_cost", "split_peak", "least_memory", *STORAGE_FIELDS)
_NUMERIC = (*_EXACT, *(name for name, kind in RUN_COLUMNS.items() if kind in ("INTEGER", "REAL")), "tightness")


@dataclass(frozen=True)
class Results:
    """Plain columns, with exact sizes and costs, and None where a cell has no value."""

    axes: dict[str, list[Any]]
    """By the names of their columns."""
    positions: list[int]
    """Of the finished cells in the flattened grid."""
    columns: dict[str, list[Any]]

    @property
    def cells(self) -> int:
        """In the whole grid, finished or not."""
        return math.prod(map(len, self.axes.values())) if self.axes else 0

    def table(self) -> pd.DataFrame:
        import pandas as pd

        def typed(name: str, values: list[Any]) -> pd.Series:
            if name in self.axes:
                return pd.Series(values)
            if name not in _NUMERIC:
                return pd.Series(values, dtype=bool if name == "timed_out" else object).infer_objects()
            whole = all(isinstance(value, int) and value < 2**63 for value in values)
            return pd.Series(values, dtype="int64" if whole else "float64")

        return pd.DataFrame({name: typed(name, values) for name, values in self.columns.items()})


def read_results(database: str | PathLike[str], schemes: bool = False, as_text: bool = False) -> Results:
    """With `as_text`, the schemes stay JSON."""
    stored = [*RUN_COLUMNS, "scheme"] if schemes else list(RUN_COLUMNS)
    with reading(database) as reader:
        axes, rows = reader.axes(), reader.finished_cells(stored)
    measured = {name: [row[name] for row in rows] for name in stored}
    for name in _EXACT:
        measured[name] = [text and (int(text) if text.isdigit() else Decimal(text)) for text in measured[name]]
    measured["timed_out"] = list(map(bool, measured["timed_out"]))
    if schemes and not as_text:
        measured["scheme"] = [text and Scheme.from_dict(json.loads(text)) for text in measured["scheme"]]

    places = [json.loads(row["parameters"]) for row in rows]
    columns, named_axes = {}, {}
    for axis, values in axes.items():
        column = [place[axis] for place in places]
        name = _column_name(axis, column, measured["calls"])
        if axis == "requested_bound":
            columns["tightness"] = list(
                map(_tightness, *(measured[n] for n in ("bound", "split_peak", "least_memory")))
            )
        columns[name], named_axes[name] = column, values
    columns |= {name: column for name, column in measured.items() if name not in columns}
    if "requested_bound" in columns:  # last, so that the other columns stand where they do in any sweep
        columns["requested_bound"] = columns.pop("requested_bound")
    return Results(named_axes, [row["position"] for row in rows], columns)


def load_table(database: str | PathLike[str], schemes: bool = False) -> pd.DataFrame:
    """One row for each finished cell. With `schemes`, a last column `scheme` holds each one's `ctr.Scheme`."""
    return read_results(database, schemes).table()


def load_dataset(database: str | PathLike[str]) -> xr.Dataset:
    """The same over the sweep's axes, with NaN in the cells that have not finished."""
    import numpy as np
    import xarray as xr

    results = read_results(database)
    if not results.axes:
        return xr.Dataset()
    table = results.table().drop(columns=list(results.axes)).set_axis(results.positions).reindex(range(results.cells))
    shape = tuple(map(len, results.axes.values()))
    variables = {name: (tuple(results.axes), column.to_numpy().reshape(shape)) for name, column in table.items()}
    coordinates = {
        name: np.array(values, dtype=object if any(isinstance(value, str) for value in values) else None)
        for name, values in results.axes.items()
    }
    return xr.Dataset(variables, coordinates)


def _column_name(axis: str, column: list[Any], calls: list[int | None]) -> str:
    """A parameter goes by its own name, unless a column with another meaning has that."""
    name = axis.removeprefix("matrix.")
    if name == "calls" and all(counted in (asked, None) for asked, counted in zip(column, calls, strict=True)):
        return name
    taken = name != axis and name in (*RUN_COLUMNS, "scheme", "tightness", "requested_bound", "solver")
    return f"matrix_{name}" if taken else name


def _tightness(bound: Decimal | None, split_peak: Decimal, least_memory: Decimal | None) -> float | None:
    if bound is None or least_memory is None or split_peak == least_memory:
        return None
    return float((split_peak - bound) / (split_peak - least_memory))
