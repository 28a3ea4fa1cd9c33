"""The content of stored files and of settings, checked with messages that name the field."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import is_dataclass
from decimal import Decimal
from numbers import Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec

from ctr._base.errors import InputError, located, quoted, unknown

Record = TypeVar("Record")

_KIND_WORDS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    list: "a list",
    tuple: "a list",
}


def read_record(document: object, kind: type[Record], noun: str = "field") -> Record:
    """Check parsed JSON or TOML against the annotations of a dataclass or a msgspec.Struct, and convert it.

    msgspec judges the values. This adds what its messages lack: the value itself, the likeliest name for an unknown
    field, and the `description` of a `msgspec.Meta`, which says what is expected, as in "a number from 0 up".
    """
    _refuse_unknown_names(document, kind, noun)
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        for place, part, its_kind in _parts(document, kind, noun):
            with located(place) if place else nullcontext():
                read_record(part, its_kind, noun)
        raise _complaint(document, kind, noun, error) from None


def mismatch(value: object, kind: Any) -> str | None:
    """What a plain type asks for, if the value is something else."""
    with suppress(msgspec.ValidationError):
        msgspec.convert(value, kind)
        return None
    return _expected(kind)


def check_format(document: Mapping[str, Any], *known: str) -> None:
    if document.get("format", known[0]) not in known:
        read = " and ".join(map(repr, known))
        raise InputError(f"field 'format': found {quoted(document['format'])} where this release reads {read}")


def read_label(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | Real | Decimal):
        raise InputError(f"{quoted(value)} is neither text nor a number")
    if value == "":
        raise InputError("it is empty")
    return str(value)


def _refuse_unknown_names(value: object, kind: Any, noun: str) -> None:
    if isinstance(value, Mapping) and (hints := _field_kinds(kind)):
        for name in value:
            if name not in hints:
                raise unknown(noun, name, hints)
    for place, part, its_kind in _parts(value, kind, noun):
        if isinstance(part, Mapping | list | tuple):
            with located(place) if place else nullcontext():
                _refuse_unknown_names(part, its_kind, noun)


def _parts(value: object, kind: Any, noun: str) -> Iterator[tuple[str, Any, Any]]:
    """What a container holds: each part with its place for a message, and its annotation."""
    bare = _bare(kind)
    origin, inner = get_origin(bare), get_args(bare)
    if isinstance(value, Mapping) and origin is dict:
        yield from ((quoted(key), part, inner[1]) for key, part in value.items())
    elif isinstance(value, Mapping) and (hints := _field_kinds(kind)):
        yield from ((f"{noun} {name!r}", part, hints[name]) for name, part in value.items())
    elif isinstance(value, list | tuple) and origin in (list, tuple):
        kinds = [inner[0]] * len(value) if origin is list or inner[-1] is ... else inner
        yield from (("", part, its_kind) for part, its_kind in zip(value, kinds, strict=False))


def _complaint(value: object, kind: Any, noun: str, error: msgspec.ValidationError) -> InputError:
    """For a value that is wrong although all its parts are right."""
    bare = _bare(kind)
    if isinstance(error.__cause__, InputError):  # The record's own check has refused it.
        return error.__cause__
    if isinstance(value, Mapping) and _field_kinds(kind):
        missing = re.search(r"missing required field `(.*)`", str(error))
        return InputError(f"{noun} {missing[1]!r}: it is missing" if missing else str(error))
    if get_origin(bare) is Literal:
        return unknown("value", value, map(str, get_args(bare)))
    if value == [] and get_origin(bare) in (list, tuple):
        return InputError("the list is empty")
    return InputError(f"{quoted(value)} is not {_expected(kind)}")


def _expected(kind: Any) -> str:
    notes = get_args(kind)[1:] if get_origin(kind) is Annotated else ()
    for note in reversed(notes):
        if isinstance(note, msgspec.Meta) and note.description:
            return note.description
    if (plainer := _unwrapped(kind)) is not kind:
        return _expected(plainer)
    if get_origin(kind) is tuple and get_args(kind)[-1] is not ...:
        return f"a list of {len(get_args(kind))}"
    return _KIND_WORDS.get(get_origin(kind) or kind, "a table of names and values")


def _field_kinds(kind: Any) -> dict[str, Any]:
    bare = _bare(kind)
    is_record = is_dataclass(bare) or (isinstance(bare, type) and issubclass(bare, msgspec.Struct))
    return get_type_hints(bare, include_extras=True) if is_record else {}


def _bare(kind: Any) -> Any:
    while (plainer := _unwrapped(kind)) is not kind:
        kind = plainer
    return kind


def _unwrapped(kind: Any) -> Any:
    """The type inside `Annotated`, or the first of a union that is not None."""
    if get_origin(kind) in (Annotated, Union, UnionType):
        return next(inner for inner in get_args(kind) if inner is not NoneType)
    return kind
