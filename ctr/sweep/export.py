"""Results as files for other programs."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from ctr._base.atomic import check_output, replacing
from ctr._base.text import encodable, spreadsheet_text
from ctr.sweep.results import Results, read_results


def export(database: str | PathLike[str], path: str | PathLike[str], schemes: bool = False) -> Results:
    """Write one row for each finished cell, as CSV or as a MATLAB file with one variable for each column.

    With `schemes`, a last column holds the text of each one's file.
    """
    check_output(path, ".csv", ".mat", required=True)
    results = read_results(database, schemes, as_text=True)
    with replacing(path) as temporary:
        if Path(path).suffix.lower() == ".mat":
            _write_mat(results, temporary)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                write_csv(results, file)
    return results


def write_csv(results: Results, file: TextIO, as_text: Callable[[str], str] = encodable) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, bool):
            return "true" if value else "false"
        if isinstance(value, Decimal):
            return f"{value:f}"
        return spreadsheet_text(as_text(value)) if isinstance(value, str) else value

    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(cell, results.columns))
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
            variables[identifier] = np.array(
                [encodable(v) if isinstance(v, str) else v for v in column.fillna("")], dtype=object
            )
    savemat(path, variables, oned_as="column", do_compression=True)
