"""Read a plan back from JSON, in any of its formats, checking it against its annotations."""

import json
from dataclasses import is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from ctr.errors import InputError, located, quoted, unknown
from ctr.torch.runtime.schedule import Usage

Record = TypeVar("Record")
FORMAT = "ctr-plan/2"


def read_plan(path: Path, kind: type[Record]) -> Record:
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(error.strerror) from None
    except UnicodeDecodeError:
        raise InputError("the file is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"the file is empty, cut off or not JSON ({error})") from None
    found = document.pop("format", None) if isinstance(document, dict) else None
    if found == "ctr-plan/1":
        _upgrade(document)
    elif found != FORMAT:
        raise InputError(f"its format is {quoted(found or 'not stated')}, and this version reads up to {FORMAT}")
    return _convert(document, kind)


def _upgrade(document: dict[str, Any]) -> None:
    """The first format has no baseline, and counts DDP's buckets as `other`."""
    if isinstance(schedule := document.get("schedule"), dict):
        schedule.update(baseline=None, baseline_accumulating=None)
    if isinstance(footprint := document.get("footprint"), dict):
        footprint["buckets"] = 0


def _convert(value: Any, kind: Any) -> Any:
    origin, inner = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _convert(value, inner[0])
    if origin is tuple and isinstance(value, list):
        return tuple(_convert(item, inner[0]) for item in value)
    if kind is Usage and isinstance(value, list) and len(value) == len(Usage._fields):
        return Usage(*(_convert(item, int) for item in value))
    if origin is dict and isinstance(value, dict):
        return {key: _convert(item, inner[1]) for key, item in value.items()}
    if is_dataclass(kind) and isinstance(value, dict):
        return _convert_fields(value, kind)
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    raise InputError(f"{quoted(value)} is not of type {(origin or kind).__name__}")


def _convert_fields(entries: dict[str, Any], kind: Any) -> Any:
    hints, fields = get_type_hints(kind), {}
    for name in entries.keys() - hints.keys():
        raise unknown("field", name, hints)
    for name, hint in hints.items():
        with located(f"field {name!r}"):
            if name not in entries:
                raise InputError("it is missing")
            fields[name] = _convert(entries[name], hint)
    return kind(**fields)
