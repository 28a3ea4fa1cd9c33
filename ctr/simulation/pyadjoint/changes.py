"""Finding the fields that the program changes off the tape. A rerun would read their old values."""

from __future__ import annotations

from collections.abc import Callable

from ctr._base.errors import InputError
from ctr.simulation.pyadjoint.fields import fingerprint, has_changed
from ctr.simulation.pyadjoint.store import StoredValue


class Changes:
    def __init__(self) -> None:
        self._suspects: dict[int, tuple[int, int, str]] = {}
        """By the id of an object: the step that found it changed, its fingerprint then, and the name of its type."""
        self._remembered: dict[StoredValue, int] = {}

    def remember(self, value: StoredValue) -> None:
        """Its copy may be dropped while the program can still read it."""
        self._remembered[value] = fingerprint(value.variable.output)

    def read(self, value: StoredValue, step: int) -> None:
        field = value.variable.output
        if value in self._remembered:
            is_changed = self._remembered.pop(value) != fingerprint(field)
        else:
            is_changed = value.variable.checkpoint is not field and has_changed(field, value.variable.saved_output)
        if is_changed:
            self._suspects.setdefault(id(field), (step, fingerprint(field), type(field).__name__))

    def written(self, value: StoredValue) -> None:
        """A block may write to an object before it names that as an input. It has then been seen with this value."""
        field = value.variable.output
        if id(field) in self._suspects and self._suspects[id(field)][1] == fingerprint(field):
            del self._suspects[id(field)]

    def refuse(self, agreed: Callable[[int], list[int]]) -> None:
        """Between steps. `agreed` gives the largest number of any rank, so that all of them stop."""
        step, _, kind = min(self._suspects.values(), default=(-1, 0, "field of another rank"))
        self._suspects = {}
        if (step := agreed(step)[0]) >= 0:
            raise InputError(
                f"a {kind} that step {step} reads has been changed off the tape, so a rerun would read its old value; "
                "change it under stop_annotating(modifies=...)"
            )
