"""One call of a module, or a stretch of them, as a forward pass made it."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any


class ModuleCall:
    """Calls are numbered in call order, so a subtree is a range of numbers, as are its operations and segments."""

    __slots__ = (  # A long loop makes many calls.
        *("allocated", "blocks", "callees", "caller", "end", "first_segment", "frames", "id"),
        *("is_joint", "is_stack", "last_segment", "level", "missed_backward", "missed_forward", "number", "path"),
        *("saved", "start", "stop", "weight"),
    )

    def __init__(
        self, call_id: str, path: str, caller: ModuleCall | None, number: int, start: int, segment: int
    ) -> None:
        self.id, self.path, self.caller = call_id, path, caller
        self.number = self.end = number
        self.start = self.stop = start
        self.first_segment = self.last_segment = segment
        self.is_joint = False
        self.saved = self.allocated = 0
        """Bytes, without callees."""
        self.weight = 0
        """The bytes that it saved, with callees, each storage once."""
        self.missed_forward = self.missed_backward = 0
        """What the estimates of its own operators are expected to miss, such as kernels' workspaces."""
        self.callees = self.blocks = 0
        self.is_stack = False
        """Whether it is a series of blocks, which are cheaper to recompute one by one than all at once."""
        self.level = 0
        """For a stretch, how deeply stretches of the same caller's callees nest in it, counting itself."""
        self.frames: Sequence[weakref.ref[Any]] = ()
        """Each gives its `Frame` as long as a saved tensor needs that."""

    @staticmethod
    def around(parts: Sequence[ModuleCall]) -> ModuleCall:
        """A stretch of finished siblings. It becomes their caller, and has no number of its own."""
        first, last = parts[0], parts[-1]
        name = f"{first.id.partition(' to ')[0]} to {last.id.rpartition(' to ')[2]}"
        stretch = ModuleCall(name, "", first.caller, first.number, first.start, first.first_segment)
        stretch.end, stretch.stop, stretch.last_segment = last.end, last.stop, last.last_segment
        stretch.is_joint, stretch.level = True, 1 + max(part.level for part in parts)
        for part in parts:
            part.caller = stretch
        return stretch

    @property
    def is_block(self) -> bool:
        """Whether it has callees, and is one of a list of modules."""
        return self.callees > 0 and self.path.rpartition(".")[2].isdigit()

    def live_frames(self) -> list[Any]:
        return [frame for reference in self.frames if (frame := reference()) is not None]

    def outwards(self) -> Iterator[ModuleCall]:
        call: ModuleCall | None = self
        while call is not None:
            yield call
            call = call.caller

    def encloses(self, other: ModuleCall) -> bool:
        return self.first_segment <= other.first_segment and other.last_segment <= self.last_segment
