"""Files of measurements. The kind of file is told from its content, not from its name."""

import re
from collections.abc import Sequence
from os import PathLike

from ctr._base.errors import InputError, located
from ctr._base.reading import parse_json, read_text
from fitting.readers.extrap import read_extrap_json, read_extrap_json_lines, read_extrap_text
from fitting.readers.runs import Choices, Group
from fitting.readers.simanmo import read_simanmo
from fitting.readers.table import read_table
from fitting.readers.tools import read_tool_csv, read_tool_json

_LINE_READERS = (
    (r"\(\s*[-+.\d]", "SimAnMo's format", read_simanmo),
    (r'\{(?!.*"(benchmarks|results|measurements)"\s*:).*"params"\s*:', "JSON Lines", read_extrap_json_lines),
    (r"(?i:PARAMETER|POINTS)\s+[\w(][^,;]*$", "Extra-P's text", read_extrap_text),
)
_GO_RESULT = re.compile(r"^Benchmark\S*\s+\d+\s+[\d.]+ ns/op", re.MULTILINE)
_JSON = re.compile(r'\s*(\[\s*)?(\{\s*["}]|\]|\{?\s*$)')


def read(
    path: str | PathLike[str],
    *,
    size: str | None = None,
    time: str | None = None,
    group: str | Sequence[str] | None = None,
    timed_out: str | None = None,
    decimal: str | None = None,
) -> dict[str, Group]:
    """The series in a benchmark's file, a table, or a file of SimAnMo or Extra-P, by name. An unnamed one is under "".

    The keywords name columns of a table, and its decimal mark. `group` may be several columns, or `[]` to pool all the
    rows. In a benchmark's file, `size` names a parameter and `time` a statistic.
    """
    choices = Choices(size, time, [group] if isinstance(group, str) else group, timed_out, decimal)
    with located(path):
        groups = _read(read_text(path), choices)
        if not any(group.runs and not group.fault for group in groups.values()):
            raise InputError(next((group.fault for group in groups.values() if group.fault), "no measurements found"))
    return groups


def _read(text: str, choices: Choices) -> dict[str, Group]:
    lines = text.split("\n")
    content = [line.strip() for line in lines if line.partition("#")[0].strip()]
    if not content:
        return {}
    # Looking past the first line lets the right reader name a stray title.
    for line in content[:3]:
        for opening, kind, reader in _LINE_READERS:
            if re.match(opening, line) and not text.lstrip().startswith("["):
                choices.refuse_all_but(kind)
                return reader(lines)
    if _GO_RESULT.search(text):
        raise InputError("the output of `go test -bench` cannot be read; save its sizes and times as CSV")
    if _JSON.match(text):
        document = parse_json(text, fraction=float)
        is_extrap = isinstance(document, dict) and "measurements" in document
        return read_extrap_json(document, choices) if is_extrap else read_tool_json(document, choices)
    groups = read_tool_csv(text, choices)
    return read_table(lines, choices) if groups is None else groups
