"""A reversal scheme: which calls are joint, and which store their result."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ctr.errors import InputError, located, quoted, unknown
from ctr.formats.document import check_format, read_label
from ctr.tree import Tree

FORMAT = "ctr-scheme/1"
SOLUTION_FIELDS = (
    *("status", "solver", "bound", "peak", "cost", "extra_cost", "lower_bound", "gap", "least_memory"),
    *("joint", "results", "seconds", "stopped"),
)


class Choice(NamedTuple):
    """A scheme by call number, as solvers and the replay handle it."""

    joint: Collection[int] = ()
    results: Collection[int] = ()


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
                object.__setattr__(self, name, tuple(dict.fromkeys(map(read_label, labels))))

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
    def from_choice(tree: Tree, choice: Choice) -> Scheme:
        return Scheme(*([tree.ids[call] for call in sorted(calls)] for calls in choice))

    def to_choice(self, tree: Tree) -> Choice:
        """The calls' numbers, after checking that the scheme is one of this tree."""

        def error(label: str, name: str, problem: str) -> InputError:
            return InputError(f"call {quoted(label)}, field {name!r}: {problem}")

        for name, labels in (("joint", self.joint), ("results", self.results)):
            for label in labels:
                if label not in tree.index:
                    raise error(label, name, "the tree has no such call")
        joint = {tree.index[label] for label in self.joint}
        if 0 in joint:
            raise error(tree.ids[0], "joint", "the root is always split")
        for call, mode in enumerate(tree.fixed):
            if mode and (call in joint) != (mode == "joint"):
                raise error(tree.ids[call], "joint", f"the tree has this call fixed as {mode}")
        for label in self.results:
            if tree.result[tree.index[label]] is None:
                raise error(label, "results", "the tree gives this call no result size")
        return Choice(joint, {tree.index[label] for label in self.results})
