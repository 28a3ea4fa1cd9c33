"""Files of measurements. The kind of file is told from its first lines, not from its name."""

import re
from collections.abc import Sequence
from os import PathLike

from ctr._base.errors import InputError, located
from ctr._base.reading import read_text
from fitting.readers.extrap import read_extrap_json_lines, read_extrap_text
from fitting.readers.runs import Group
from fitting.readers.simanmo import read_simanmo
from fitting.readers.table import Columns, read_table

_READERS = (
    (r"\(\s*[-+.\d]", read_simanmo),
    (r'\[?\s*\{\s*"|[\[{]$', read_extrap_json_lines),
    (r"(?i:PARAMETER|POINTS)\s+[\w(][^,;]*$", read_extrap_text),
)


def read(
    path: str | PathLike[str],
    *,
    size: str | None = None,
    time: str | None = None,
    group: str | Sequence[str] | None = None,
    timed_out: str | None = None,
) -> dict[str, Group]:
    """The series in a SimAnMo, CSV or Extra-P file, by name; a file's only, unnamed series is under "".

    The keywords name columns of a CSV file. `group` may be several columns, or `[]` to pool all the rows.
    """
    columns = Columns(size, time, [group] if isinstance(group, str) else group, timed_out)
    with located(path):
        groups = _read_lines(read_text(path).split("\n"), columns)
        if not any(group.runs for group in groups.values()):
            raise InputError("no measurements found")
    return groups


def _read_lines(lines: list[str], columns: Columns) -> dict[str, Group]:
    content = [line.strip() for line in lines if line.partition("#")[0].strip()]
    if not content:
        return {}
    # Looking past the first line lets the right reader name a stray title.
    for line in content[:3]:
        for opening, reader in _READERS:
            if re.match(opening, line):
                if columns != Columns():
                    raise InputError("columns can be chosen only in a CSV file")
                return reader(lines)
    return read_table(lines, columns)
