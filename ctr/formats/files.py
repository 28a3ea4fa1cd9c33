"""Tree files and scheme files."""

from __future__ import annotations

import json
from collections import Counter
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from ctr.atomic import check_output, replacing
from ctr.bulk import paused_gc
from ctr.errors import InputError, located, quoted
from ctr.exact import dumps
from ctr.formats.document import MAX_CALLS, call_entries, check_size, read_document, top_fields
from ctr.formats.table import read_table, write_table
from ctr.scheme import Scheme
from ctr.tree import Tree, as_tree

if TYPE_CHECKING:
    import networkx as nx

MAX_BYTES = 2**31
DELIMITERS = {".csv": ",", ".tsv": "\t"}
TREE_SUFFIXES = (".json", *DELIMITERS)


@paused_gc()
def load(path: str | PathLike[str]) -> Tree:
    """Read a tree: CSV if the name ends in .csv or .tsv, and otherwise JSON."""
    path = Path(path)
    with located(path):
        text = _read_text(path)
        if path.suffix.lower() in DELIMITERS:
            return read_table(text)
        check_size(min(text.count('"id"'), text.count('"tape"')))  # before the parser spends gigabytes
        return read_document(_parse_json(text))


def save(tree: Tree | nx.DiGraph, path: str | PathLike[str]) -> None:
    """Write a tree: as .json, .csv or .tsv, and as JSON if the name has no extension."""
    check_output(path, *TREE_SUFFIXES)
    tree, delimiter = as_tree(tree), DELIMITERS.get(Path(path).suffix.lower())
    with located(path), replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        if delimiter:
            write_table(tree, file, delimiter)
        else:
            write_json(tree, file)


def write_json(tree: Tree, file: TextIO) -> None:
    """One call a line, so that the file reads and diffs well."""
    file.write(dumps(top_fields(tree)).removesuffix("}") + ', "calls": [')
    encode = dumps if tree.memory_places or tree.cost_places else json.dumps  # the same for integers, and faster
    for call, entry in enumerate(call_entries(tree)):
        file.write((",\n" if call else "\n") + encode(entry))
    file.write("\n]}\n")


def load_scheme(path: str | PathLike[str]) -> Scheme:
    """Read a scheme file, or what `solve --json` printed."""
    with located(path):
        return Scheme.from_dict(_parse_json(_read_text(Path(path))))


def save_scheme(scheme: Scheme, path: str | PathLike[str]) -> None:
    check_output(path, ".json")
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(scheme.to_dict()) + "\n", encoding="utf-8")


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"the file is past the limit of {MAX_BYTES >> 30} GiB and {MAX_CALLS:,} calls")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(error.strerror) from None
    except UnicodeDecodeError:
        raise InputError("the file is not UTF-8 text; save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')") from None
    if not text or text.isspace():
        raise InputError("the file is empty")
    return text


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text, parse_float=Decimal, parse_constant=Decimal, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        cut_off = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        problem = "the JSON ends too early; is the file cut off?" if cut_off else f"not valid JSON ({error.msg})"
        raise InputError(f"line {error.lineno}, column {error.colno}: {problem}") from None
    except InputError:
        raise
    except RecursionError:
        raise InputError("the JSON is nested too deeply; a tree is a flat list of calls") from None
    except (ValueError, ArithmeticError):
        raise InputError("a number has too many digits") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        call = f"call {quoted(fields['id'])}, " if "id" in fields else ""
        raise InputError(f"{call}field {quoted(name)}: it is given twice")
    return fields
