"""A reversal scheme: which calls are joint, and which store their result."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctr._base.errors import InputError, located, quoted, unknown
from ctr._base.records import check_format, read_label
from ctr.model.arrays import FREE, JOINT, MODES, NO_RESULT
from ctr.model.labels import NOT_FOUND
from ctr.model.tree import CallTree

FORMAT = "ctr-scheme/1"
SOLUTION_FIELDS = (
    *("status", "solver", "bound", "peak", "cost", "extra_cost", "lower_bound", "gap", "least_memory"),
    *("joint", "results", "seconds", "stopped"),
)


class Choice(NamedTuple):
    """A scheme by call number, as solvers and the replay handle it."""

    joint: Collection[int] = ()
    results: Collection[int] = ()


def flags(calls: Collection[int], count: int) -> NDArray[np.bool_]:
    """Which of `count` calls are among these."""
    chosen = np.zeros(count, bool)
    chosen[np.fromiter(calls, np.int64, len(calls))] = True
    return chosen


@dataclass(frozen=True, init=False)
class Scheme:
    """The labels of the joint calls and of those whose result is stored. All other calls are split."""

    joint: tuple[str, ...]
    results: tuple[str, ...]

    def __init__(self, joint: Iterable[str] = (), results: Iterable[str] = ()) -> None:
        for name, labels in (("joint", joint), ("results", results)):
            with located(f"field {name!r}"):
                if isinstance(labels, str | Mapping) or not isinstance(labels, Iterable):
                    raise InputError("it must be a list of labels")
                object.__setattr__(self, name, tuple(dict.fromkeys(_read_labels(list(labels)))))

    @staticmethod
    def from_dict(document: Mapping[str, Any]) -> Scheme:
        if not isinstance(document, Mapping):
            raise InputError('a scheme is an object of the form {"joint": [...], "results": [...]}')
        check_format(document, FORMAT)
        for name in document:
            if name not in ("format", "description", *SOLUTION_FIELDS):
                raise unknown("field", name, ("format", "joint", "results"))
        if document.get("status") in ("infeasible", "unknown"):
            raise InputError(f"field 'status': a solution that is {document['status']} holds no scheme")
        if "joint" not in document:
            raise InputError("field 'joint': it is missing")
        return Scheme(document["joint"], document.get("results", ()))

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "joint": list(self.joint), "results": list(self.results)}

    @staticmethod
    def from_choice(tree: CallTree, choice: Choice) -> Scheme:
        return Scheme(*(labels_of(tree, calls) for calls in choice))

    def to_choice(self, tree: CallTree) -> Choice:
        """The calls' numbers, after checking that the scheme is one of this tree."""

        def error(label: str, name: str, problem: str) -> InputError:
            return InputError(f"call {quoted(label)}, field {name!r}: {problem}")

        def numbers(labels: tuple[str, ...], name: str) -> list[int]:
            calls = tree.finder.find(labels)
            for place in np.flatnonzero(calls == NOT_FOUND).tolist():
                raise error(labels[place], name, "the tree has no such call")
            return calls.tolist()

        joint, results = numbers(self.joint, "joint"), numbers(self.results, "results")
        is_joint, fixed = flags(joint, len(tree)), tree.shape.fixed
        if is_joint[0]:
            raise error(tree.ids[0], "joint", "the root is always split")
        for call in np.flatnonzero((fixed != FREE) & (is_joint != (fixed == JOINT))).tolist():
            raise error(tree.ids[call], "joint", f"the tree has this call fixed as {MODES[fixed[call]]}")
        for place in np.flatnonzero(tree.sizes.result[results] == NO_RESULT).tolist():
            raise error(self.results[place], "results", "the tree gives this call no result size")
        return Choice(joint, results)


def labels_of(tree: CallTree, calls: Iterable[int]) -> list[str]:
    """In call order."""
    return list(map(tree.ids.__getitem__, sorted(calls)))


def _read_labels(values: list[Any]) -> Iterable[str]:
    return values if set(map(type, values)) == {str} and all(values) else map(read_label, values)
