"""Results as files for other programs."""

from __future__ import annotations

import csv
import re
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from ctr.atomic import replacing
from ctr.errors import InputError
from ctr.sweep.results import Results, read_results
from ctr.text import spreadsheet_text


def export(database: str | PathLike[str], path: str | PathLike[str]) -> Results:
    """Write one row for each finished cell, as CSV or as a MATLAB file with one variable for each column."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".mat"):
        raise InputError(f"cannot write {path}: the name must end in .csv or .mat")
    results = read_results(database)
    if Path(path).exists() and Path(path).samefile(database):
        raise InputError(f"cannot write {path}: it is the database")
    with replacing(path) as temporary:
        if suffix == ".mat":
            _write_mat(results, temporary)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                write_csv(results, file)
    return results


def write_csv(results: Results, file: TextIO) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, bool):
            return "true" if value else "false"
        if isinstance(value, Decimal):
            return f"{value:f}"
        return spreadsheet_text(value) if isinstance(value, str) else value

    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(results.columns)
    writer.writerows(map(cell, row) for row in zip(*results.columns.values(), strict=True))


def _write_mat(results: Results, path: Path) -> None:
    import numpy as np
    from scipy.io import savemat

    variables: dict[str, Any] = {}
    for name, column in results.table().items():
        # MATLAB's names are ASCII and start with a letter.
        identifier = re.sub(r"^(?![A-Za-z])", "x", re.sub(r"\W", "_", name, flags=re.ASCII))[:60]
        while identifier in variables:
            identifier += "_"
        if column.dtype.kind in "iufb":  # doubles, since MATLAB's integers round every quotient
            variables[identifier] = column.to_numpy(dtype=bool if column.dtype.kind == "b" else float)
        else:
            variables[identifier] = np.array(column.fillna("").tolist(), dtype=object)
    savemat(path, variables, oned_as="column", do_compression=True)
