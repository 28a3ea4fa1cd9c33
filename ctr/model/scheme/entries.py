"""Parts as a scheme stores them: a list whose entries refer to earlier ones by place. The last is the root."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctr._base.errors import InputError, located, quoted, unknown
from ctr._base.records import read_label
from ctr.model.scheme.flat import fold_work
from ctr.model.scheme.fold import labelled
from ctr.model.scheme.parts import (
    ANY,
    Binomial,
    Call,
    Checkpoint,
    InSeries,
    Part,
    Restarts,
    Times,
    Written,
    inner_first,
)
from ctr.model.scheme.ranges import first_crossing, outer_first
from ctr.model.storage import DISK, MEMORY
from ctr.model.terms import MAX_REPEAT
from ctr.model.tree import CallTree

Entry = Mapping[str, Any]
_NEEDED = {
    "call": (),
    "series": (),
    "stretch": (),
    "repeat": ("times",),
    "binomial": ("times", "snapshots"),
    "restarts": ("times", "after"),
    "palette": ("way", "checkpoints"),
}
"""The field that names each kind of part, and the others that it must have."""
_OPTIONAL = {
    "call": ("inside", "joint", "result", "disk", "tape_on_disk"),
    "stretch": ("disk",),
    "palette": ("on_disk",),
}
MOST_NAMED = 20_000
"""Calls and written items. A larger scheme is stored by place, since naming its calls takes an entry for each."""


def table_of(tree: CallTree, root: Part) -> list[dict[str, Any]]:
    """Parts that say the same get one entry."""
    is_named = fold_work(tree, root) <= MOST_NAMED
    root, ids = (labelled(tree, root), tree.ids) if is_named else (root, None)
    entries: list[dict[str, Any]] = []
    place: dict[Part, int] = {}
    known: dict[object, int] = {}
    parts = inner_first(root)
    own = {root, *(inner for part in parts if not isinstance(part, Checkpoint) for inner in part.made_of)}
    for part in parts:
        if isinstance(part, Call) and part not in own:
            continue
        if isinstance(part, Checkpoint) and isinstance(part.inside, Call):
            entry = _entry(ids, part.inside, [place[inner] for inner in part.inside.made_of]) | {"joint": True}
        else:
            entry = _entry(ids, part, [place[inner] for inner in part.made_of])
        if isinstance(part, Checkpoint) and part.place == DISK:
            entry["disk"] = True
        place[part] = known.setdefault(part if isinstance(part, Written) else repr(entry), len(entries))
        if place[part] == len(entries):
            entries.append(entry)
    return entries


def _entry(ids: Sequence[str] | None, part: Part, inner: list[int]) -> dict[str, Any]:
    match part:
        case Call(call, _, result, spilled):
            flags = {name: value for name, value in (("result", result), ("tape_on_disk", sorted(spilled))) if value}
            return {"call": ids[call] if ids else None, **flags, **({"inside": inner[0]} if inner else {})}
        case Checkpoint():
            return {"stretch": inner[0]}
        case Times():
            return {"repeat": inner[0], "times": part.times}
        case Binomial():
            return {"binomial": inner[0], "times": part.times, "snapshots": part.snapshots}
        case Restarts():
            return {"restarts": inner[1], "times": part.times, "after": inner[0]}
        case Written(_, way, stretches, on_disk):
            disk = {"on_disk": np.asarray(on_disk).tolist()} if len(on_disk) else {}
            return {"palette": inner, "way": way.tolist(), "checkpoints": stretches.ravel().tolist(), **disk}
    return {"series": inner}


def goes_by_place(entries: Sequence[Entry]) -> bool:
    return any(entry.get("call", "") is None or "palette" in entry for entry in entries)


def names_disk(entries: Sequence[Entry]) -> bool:
    return any(entry.get(name) for entry in entries for name in ("disk", "tape_on_disk", "on_disk"))


def checked_table(entries: object) -> tuple[Entry, ...]:
    """Check all that can be checked without the tree."""
    if not isinstance(entries, list | tuple):
        raise InputError("it must be a list")
    checked = []
    for place, entry in enumerate(entries):
        with located(f"part {place}"):
            checked.append(_checked(entry, place))
    if checked and "call" not in checked[-1]:
        raise InputError("the last part must be the root's call")
    return tuple(checked)


def _checked(entry: object, place: int) -> Entry:
    kinds = [kind for kind in _NEEDED if kind in entry] if isinstance(entry, Mapping) else []
    if not isinstance(entry, Mapping) or len(kinds) != 1:
        raise InputError(f"it must be an object with exactly one of the fields {', '.join(_NEEDED)}")
    [kind] = kinds
    allowed = (kind, *_NEEDED[kind], *_OPTIONAL.get(kind, ()))
    for name in entry.keys() - allowed:
        raise unknown("field", name, allowed)
    for name in _NEEDED[kind] - entry.keys():
        raise InputError(f"field {name!r}: it is missing")
    checked = {}
    for name, value in entry.items():
        with located(f"field {name!r}"):
            checked[name] = _checked_value(name, value, place)
    if kind == "palette" and not (checked["way"] and max(checked["way"]) < len(checked["palette"])):
        raise InputError("field 'way': it must list places in the palette, counted from 0")
    if kind == "palette" and 2 * max(checked.get("on_disk", ()), default=-1) >= len(checked["checkpoints"]):
        raise InputError("field 'on_disk': it must list the numbers of checkpoints, counted from 0")
    if kind == "call" and checked.get("disk") and not checked.get("joint"):
        raise InputError("field 'disk': only a joint call has a checkpoint; name its segments in 'tape_on_disk'")
    return checked


def _checked_value(name: str, value: Any, place: int) -> Any:
    if name == "call":
        return None if value is None else read_label(value)
    if name in ("joint", "result", "disk"):
        if not isinstance(value, bool):
            raise InputError("it must be true or false")
    elif name in ("times", "snapshots"):
        if type(value) is not int or not 1 <= value <= MAX_REPEAT:
            raise InputError(f"{quoted(value)} is not a whole number from 1 to {MAX_REPEAT:,}")
    elif name in ("way", "checkpoints", "on_disk", "tape_on_disk"):
        is_whole = isinstance(value, list) and set(map(type, value)) <= {int}
        if not (is_whole and min(value, default=0) >= 0 and max(value, default=0) <= MAX_REPEAT):
            raise InputError(f"it must be a list of whole numbers from 0 to {MAX_REPEAT:,}")
    elif name in ("series", "palette"):
        if not isinstance(value, list) or not value:
            raise InputError("it must be a list of at least one part's place")
        return [_checked_value("inside", each, place) for each in value]
    elif type(value) is not int or not 0 <= value < place:
        raise InputError(f"{quoted(value)} is not the place of an earlier part, counted from 0")
    return value


def read_parts(tree: CallTree, entries: Sequence[Entry]) -> Part:
    """Read a checked table. Whether the parts cover the tree is for the replay to say."""
    parts: list[Part] = []
    for entry in entries:
        with located(f"part {len(parts)}"):
            parts.append(_part(tree, entry, parts))
            if parts[-1].length > MAX_REPEAT * len(tree):
                raise InputError("it covers more calls than the tree has")
    return parts[-1]


def _part(tree: CallTree, entry: Entry, earlier: list[Part]) -> Part:
    """A part that only says once what another says is that other, so that one call is always a `Call`."""
    place = DISK if entry.get("disk") else MEMORY
    if "call" in entry:
        if entry["call"] is not None and entry["call"] not in tree.index:
            raise InputError(f"call {quoted(entry['call'])}: the tree has no such call")
        inside = earlier[entry["inside"]] if "inside" in entry else None
        number, spilled = tree.index[entry["call"]] if entry["call"] else ANY, frozenset(entry.get("tape_on_disk", ()))
        call = Call(number, inside, entry.get("result", False), spilled)
        return Checkpoint(call, place) if entry.get("joint") else call
    if "series" in entry:
        parts = tuple(earlier[each] for each in entry["series"])
        return InSeries(parts) if len(parts) > 1 else parts[0]
    if "stretch" in entry:
        if earlier[entry["stretch"]].length == 1:
            raise InputError("a stretch needs two calls or more; make a single call joint")
        return Checkpoint(earlier[entry["stretch"]], place)
    if "palette" in entry:
        way, numbers = np.array(entry["way"]), np.array(entry["checkpoints"], np.int64)
        first, count = numbers[:-1:2], numbers[1::2]
        if len(numbers) % 2 or not (count.all() and (first + count <= len(way)).all()):
            raise InputError("field 'checkpoints': it must list first items and numbers of items that lie within 'way'")
        first, last = outer_first(np.column_stack([first, first + count - 1])).T
        if crossing := first_crossing(first, last + 1):
            a, b = first[[*crossing]]
            raise InputError(f"field 'checkpoints': those from items {a} and {b} cross")
        return Written(tuple(earlier[each] for each in entry["palette"]), way, numbers, entry.get("on_disk", ()))
    if "restarts" in entry:
        return Restarts(earlier[entry["after"]], earlier[entry["restarts"]], entry["times"])
    unit = earlier[entry["repeat" if "repeat" in entry else "binomial"]]
    if entry["times"] == 1:
        return unit
    if "repeat" in entry:
        return Times(unit, entry["times"])
    return Binomial(unit, entry["times"], min(entry["snapshots"], entry["times"] - 1))
