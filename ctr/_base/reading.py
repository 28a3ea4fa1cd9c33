"""Input files as text and as JSON."""

import io
import json
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any

from ctr._base.errors import InputError, quoted


def read_bytes(path: str | PathLike[str]) -> bytes:
    """The caller adds the path to an error, as to any that it finds in the content."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(error.strerror) from None


def as_text(content: bytes) -> str:
    """UTF-8, with or without a byte-order mark, and with any kind of line ending."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError("the file is not UTF-8 text; save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')") from None


def read_text(path: str | PathLike[str]) -> str:
    return as_text(read_bytes(path))


def parse_json(text: str, fraction: Callable[[str], Any] = Decimal) -> Any:
    """A repeated field is refused, and `fraction` reads each number that is not whole."""
    if not text or text.isspace():
        raise InputError("the file is empty")
    try:
        return json.loads(text, parse_float=fraction, parse_constant=fraction, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        cut_off = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        problem = "the JSON ends too early; is the file cut off?" if cut_off else f"not valid JSON ({error.msg})"
        raise InputError(f"line {error.lineno}, column {error.colno}: {problem}") from None
    except InputError:
        raise
    except RecursionError:
        raise InputError("the JSON is nested too deeply") from None
    except (ValueError, ArithmeticError):
        raise InputError("a number has too many digits") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        call = f"call {quoted(fields['id'])}, " if "id" in fields else ""
        raise InputError(f"{call}field {quoted(name)}: it is given twice")
    return fields
