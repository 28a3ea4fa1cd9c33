"""The lists of labels in a stored scheme: checking them, and turning them into call numbers and back."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr._base.bulk import paused_gc
from ctr._base.errors import InputError, located, quoted, unknown
from ctr._base.labels import NOT_FOUND
from ctr._base.records import read_label
from ctr.model.scheme import rules
from ctr.model.scheme.choice import Choice, OnDisk
from ctr.model.scheme.ranges import Ends, RangeArray, is_among, outer_first
from ctr.model.tree import CallTree

DiskLists = Mapping[str, list[Any]]
"""Under `joint`, `stretches` and `tape`. A list that would be empty is left out."""
_PAIRS, _SEGMENTS = "a list of [first, last]", "a list of [call, number of the segment]"


def read_labels(values: Any, expected: str) -> Iterable[str]:
    labels = _listed(values, expected)
    return labels if set(map(type, labels)) == {str} and all(labels) else map(read_label, labels)


def read_pairs(values: Any) -> tuple[tuple[str, str], ...]:
    ends = iter(read_labels(chain.from_iterable(_pairs(values, _PAIRS)), _PAIRS))
    return tuple(dict.fromkeys(zip(ends, ends, strict=True)))


def read_disk_lists(given: Any) -> DiskLists:
    readers: dict[str, Callable[[Any], list[Any]]] = {
        "joint": lambda values: list(dict.fromkeys(read_labels(values, "a list of labels"))),
        "stretches": lambda values: list(map(list, read_pairs(values))),
        "tape": _read_segments,
    }
    if not isinstance(given, Mapping):
        raise InputError(f"it must be an object with the lists {', '.join(readers)}")
    lists = {}
    for name, values in given.items():
        if name not in readers:
            raise unknown("field", name, readers)
        with located(f"field {name!r}"):
            lists[name] = readers[name](values)
    return {name: values for name, values in lists.items() if values}


def _read_segments(values: Any) -> list[Any]:
    pairs = _pairs(values, _SEGMENTS)
    if not all(type(number) is int and number >= 0 for _, number in pairs):
        raise InputError(f"it must be {_SEGMENTS}")
    return [[read_label(label), number] for label, number in pairs]


def _pairs(values: Any, expected: str) -> list[Any]:
    pairs = _listed(values, "a list")
    if not set(map(type, pairs)) <= {list, tuple}:
        pairs = [_listed(pair, expected) for pair in pairs]
    if set(map(len, pairs)) - {2}:
        raise InputError(f"it must be {expected}")
    return pairs


def _listed(values: Any, expected: str) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"it must be {expected}")
    return list(values)


def numbers_of(tree: CallTree, labels: Sequence[str], field: str) -> NDArray[np.int64]:
    calls = tree.finder.find(labels)
    for place in np.flatnonzero(calls == NOT_FOUND).tolist():
        raise InputError(f"call {quoted(labels[place])}, field {field!r}: the tree has no such call")
    return calls


def ranges_of(tree: CallTree, pairs: Iterable[Iterable[str]], field: str) -> RangeArray:
    return RangeArray(outer_first(numbers_of(tree, list(chain.from_iterable(pairs)), field)))


def on_disk(tree: CallTree, lists: DiskLists, choice: Choice) -> OnDisk:
    """Number what the lists name, and check that it is part of this scheme."""
    joint, tape = numbers_of(tree, lists.get("joint", []), "disk"), lists.get("tape", [])
    stretches = ranges_of(tree, lists.get("stretches", []), "disk")
    calls = numbers_of(tree, [label for label, _ in tape], "disk")
    if not tree.storage.has_disk:
        raise rules.no_disk(tree, np.concatenate([joint, stretches.ends[:, 0], calls])[0], "disk")
    for call in np.setdiff1d(joint, list(choice.joint)):
        raise rules.error(tree, call, "it is not joint, so it has no checkpoint", "disk")
    for call, _ in stretches.ends[~is_among(stretches.ends, outer_first(choice.stretches))]:
        raise rules.error(tree, call, "the stretch that begins here is not among the 'stretches'", "disk")
    for call, (_, number) in zip(calls.tolist(), tape, strict=True):
        rules.check_spilled(tree, call, number, "disk")
    segments = tree.shape.first_segment[calls] + np.array([number for _, number in tape], int)
    return OnDisk(joint.tolist(), stretches, np.unique(segments).tolist())


def labels_of(tree: CallTree, calls: Iterable[int]) -> list[str]:
    """List the calls' ids in call order."""
    return list(map(tree.ids.__getitem__, np.sort(np.fromiter(calls, np.int64)).data))


@paused_gc()
def ends_of(tree: CallTree, stretches: Collection[Ends]) -> list[list[str]]:
    """List the labels of each stretch's first and last call."""
    ends = map(tree.ids.__getitem__, outer_first(stretches).ravel().data)
    return list(map(list, zip(ends, ends, strict=True)))


@paused_gc()
def disk_lists(tree: CallTree, disk: OnDisk) -> DiskLists:
    tape = [[tree.ids[call], number] for call, numbers in tree.by_call(disk.segments) for number in numbers]
    lists: DiskLists = {"joint": labels_of(tree, disk.joint), "stretches": ends_of(tree, disk.stretches), "tape": tape}
    return {name: values for name, values in lists.items() if values}
