"""One call of a module, or a stretch of them, as a forward pass made it."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any


class Call:
    """Calls are numbered in call order, so a subtree is a range of numbers, as are its operations and segments."""

    # Defaults stand on the class, since a long loop makes many calls.
    is_joint = False
    hides_callees = False
    """Whether some of its callees count as its own code: those that are compiled, or taken on trust."""
    saved = allocated = 0
    """Bytes, without callees."""
    weight = 0
    """The bytes that it saved, with callees, each storage once."""
    missed_forward = missed_backward = 0
    """What the estimates of its own operators are expected to miss, such as kernels' workspaces."""
    callees = blocks = 0
    is_stack = False
    """Whether it is a series of blocks, which are cheaper to recompute one by one than all at once."""
    level = 0
    """For a stretch, how deeply stretches of the same caller's callees nest in it, counting itself."""
    frames: Sequence[weakref.ref[Any]] = ()
    """Each gives its `Frame` as long as a saved tensor needs that."""

    def __init__(self, call_id: str, path: str, caller: Call | None, number: int, start: int, segment: int) -> None:
        self.id, self.path, self.caller = call_id, path, caller
        self.number = self.end = number
        self.start = self.stop = start
        self.first_segment = self.last_segment = segment

    @staticmethod
    def around(parts: Sequence[Call]) -> Call:
        """A stretch of finished siblings. It becomes their caller, and has no number of its own."""
        first, last = parts[0], parts[-1]
        name = f"{first.id.partition(' to ')[0]} to {last.id.rpartition(' to ')[2]}"
        stretch = Call(name, "", first.caller, first.number, first.start, first.first_segment)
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

    def outwards(self) -> Iterator[Call]:
        call: Call | None = self
        while call is not None:
            yield call
            call = call.caller

    def encloses(self, other: Call) -> bool:
        return self.first_segment <= other.first_segment and other.last_segment <= self.last_segment
