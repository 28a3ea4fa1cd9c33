"""Read a stored plan, in any of its formats."""

from pathlib import Path
from typing import Any

from ctr._base.errors import InputError, quoted
from ctr._base.reading import parse_json, read_text

FORMAT = "ctr-plan/3"


def read_plan(path: Path) -> dict[str, Any]:
    """Its fields. Each format has only added some, whose defaults say what the earlier ones meant."""
    document = parse_json(read_text(path), fraction=float)
    found = document.pop("format", None) if isinstance(document, dict) else None
    if found not in ("ctr-plan/1", "ctr-plan/2", FORMAT):
        raise InputError(f"its format is {quoted(found or 'not stated')}, and this version reads up to {FORMAT}")
    return document
