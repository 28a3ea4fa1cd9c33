"""A reversal scheme as users hold and store it: by label."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ctr._base.bulk import paused_gc
from ctr._base.errors import InputError, located, quoted, unknown
from ctr._base.records import check_format
from ctr.model.arrays import FREE, JOINT, NO_RESULT
from ctr.model.scheme import rules
from ctr.model.scheme.choice import Choice, in_parts
from ctr.model.scheme.entries import Entry, checked_table, goes_by_place, names_disk, read_parts, table_of
from ctr.model.scheme.flat import as_choice
from ctr.model.scheme.fold import labelled
from ctr.model.scheme.lists import (
    DiskLists,
    disk_lists,
    ends_of,
    labels_of,
    numbers_of,
    on_disk,
    ranges_of,
    read_disk_lists,
    read_labels,
    read_pairs,
)
from ctr.model.tree import CallTree

FORMATS = ("ctr-scheme/1", "ctr-scheme/2", "ctr-scheme/3")
"""The second adds `stretches` and `parts`. The third adds the bounds, the disk and parts by place."""
SCHEME_FIELDS = ("joint", "results", "stretches", "parts", "disk")
BOUND_FIELDS = ("bound_bytes", "disk_bound_bytes")
STORAGE_FIELDS = ("disk_peak", "copy_cost", "disk_cost")
SOLUTION_FIELDS = (
    *("status", "solver", "bound", "peak", "cost", "extra_cost", "lower_bound", "gap", "least_memory"),
    *("disk_bound", *STORAGE_FIELDS, "gradient_cost", *SCHEME_FIELDS, "seconds", "stopped"),
)
_OTHER_FIELDS = ("format", "description", "max_extra_cost", "peak_lower_bound", *BOUND_FIELDS)


@dataclass(frozen=True, init=False)
class Scheme:
    """The labels of the joint calls, of those whose result is stored, and of each stretch's first and last call.

    All other calls are split. These lists treat all copies of a repeated call alike. `parts` can tell them apart, and
    is then the whole scheme; `joint` and `results` only name the calls that are so in some copy.

    Beside the lists, `disk` names the `joint` calls and the `stretches` whose checkpoint lies on the disk, and the
    segments of `tape` that do, each as a call and the segment's number.
    """

    joint: tuple[str, ...]
    results: tuple[str, ...]
    stretches: tuple[tuple[str, str], ...]
    parts: tuple[Entry, ...] = field(hash=False, repr=False)
    disk: DiskLists = field(hash=False, repr=False)
    bound_bytes: int | None = field(compare=False, repr=False)
    """What it was solved for, if the tree's sizes are bytes. The C++ header keeps to it where a run differs."""
    disk_bound_bytes: int | None = field(compare=False, repr=False)

    @paused_gc()
    def __init__(
        self,
        joint: Iterable[str] = (),
        results: Iterable[str] = (),
        stretches: Iterable[Iterable[str]] = (),
        parts: Iterable[Entry] = (),
        bound_bytes: int | None = None,
        disk: Mapping[str, Iterable[Any]] | None = None,
        disk_bound_bytes: int | None = None,
    ) -> None:
        for name, bound in zip(BOUND_FIELDS, (bound_bytes, disk_bound_bytes), strict=True):
            if bound is not None and (type(bound) is not int or bound < 0):
                raise InputError(f"field {name!r}: {quoted(bound)} is not a whole number of bytes")
            object.__setattr__(self, name, bound)
        with located("field 'parts'"):
            object.__setattr__(self, "parts", checked_table(parts))
        with located("field 'stretches'"):
            object.__setattr__(self, "stretches", read_pairs(stretches))
            if self.stretches and self.parts:
                raise InputError("the scheme has 'parts', which hold its stretches")
        with located("field 'disk'"):
            object.__setattr__(self, "disk", read_disk_lists({} if disk is None else disk))
            if self.disk and self.parts:
                raise InputError("the scheme has 'parts', which say what lies on the disk")
        is_named = self.parts and not goes_by_place(self.parts)
        for name, labels, flag in (("joint", joint, "joint"), ("results", results, "result")):
            with located(f"field {name!r}"):
                given = dict.fromkeys(read_labels(labels, "a list of labels"))
                of_parts = dict.fromkeys(entry["call"] for entry in self.parts if is_named and entry.get(flag))
                for label in sorted(given.keys() ^ of_parts.keys()) if given and is_named else ():
                    raise InputError(f"it disagrees with 'parts' on call {quoted(label)}")
                object.__setattr__(self, name, tuple(given or of_parts))

    @staticmethod
    def from_dict(document: Mapping[str, Any]) -> Scheme:
        if not isinstance(document, Mapping):
            raise InputError('a scheme is an object of the form {"joint": [...], "results": [...]}')
        check_format(document, *FORMATS)
        for name in document:
            if name not in (*_OTHER_FIELDS, *SOLUTION_FIELDS):
                raise unknown("field", name, ("format", *SCHEME_FIELDS))
        if document.get("status") in ("infeasible", "unknown"):
            raise InputError(f"field 'status': a solution that is {document['status']} holds no scheme")
        if not document.keys() & {"joint", "stretches", "parts"}:
            raise InputError("field 'joint': it is missing")
        return Scheme(**{name: document[name] for name in (*SCHEME_FIELDS, *BOUND_FIELDS) if name in document})

    def to_dict(self) -> dict[str, Any]:
        with paused_gc():
            added = {"stretches": list(map(list, self.stretches)), "parts": list(self.parts), "disk": dict(self.disk)}
        added = {name: value for name, value in added.items() if value}
        bound = {name: getattr(self, name) for name in BOUND_FIELDS if getattr(self, name) is not None}
        is_third = bound or self.disk or goes_by_place(self.parts) or names_disk(self.parts)
        version = FORMATS[2 if is_third else bool(added)]
        return {"format": version, **bound, "joint": list(self.joint), "results": list(self.results), **added}

    @staticmethod
    def from_choice(tree: CallTree, choice: Choice) -> Scheme:
        parts = table_of(tree, choice.parts) if choice.parts else ()
        joint, results = labels_of(tree, choice.joint), labels_of(tree, choice.results)
        return Scheme.unchecked(joint, results, ends_of(tree, choice.stretches), parts, disk_lists(tree, choice.disk))

    @staticmethod
    @paused_gc()
    def unchecked(
        joint: list[str],
        results: list[str],
        stretches: list[Any],
        parts: Sequence[Entry],
        disk: DiskLists,
        **bounds: Any,
    ) -> Scheme:
        """Make one from what a solver found. Checking a million labels again would take a second."""
        scheme, values = Scheme.__new__(Scheme), map(tuple, (joint, results, map(tuple, stretches), parts))
        vars(scheme).update(zip(SCHEME_FIELDS, (*values, disk), strict=True), **dict.fromkeys(BOUND_FIELDS) | bounds)
        return scheme

    def to_choice(self, tree: CallTree) -> Choice:
        """Number the calls, and check that the scheme is one of this tree."""
        if self.parts:
            with located("field 'parts'"):
                root = read_parts(tree, self.parts)
                if any(entry.get("call") for entry in self.parts):
                    root = labelled(tree, root, is_strict=True)
                return in_parts(root) if tree.has_loops and not goes_by_place(self.parts) else as_choice(tree, root)
        joint, results = numbers_of(tree, self.joint, "joint"), numbers_of(tree, self.results, "results")
        is_joint, fixed = np.bincount(joint, minlength=len(tree)) > 0, tree.shape.fixed
        for call in [0] if is_joint[0] else np.flatnonzero((fixed != FREE) & (is_joint != (fixed == JOINT))).tolist():
            raise rules.against_fixed(tree, call, "joint")
        for call in results[tree.sizes.result[results] == NO_RESULT]:
            raise rules.no_result(tree, call, "results")
        choice = Choice(joint.tolist(), results.tolist())
        if self.stretches:
            choice = choice._replace(stretches=ranges_of(tree, self.stretches, "stretches"))
            rules.check_stretches(tree, choice.stretches)
        return choice._replace(disk=on_disk(tree, self.disk, choice)) if self.disk else choice
