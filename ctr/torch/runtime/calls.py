"""One call of a module, as a forward pass made it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any

from ctr.torch.runtime.values import Hold, gone


class Call:
    """Calls are numbered in call order, so a call's subtree is a range of numbers, as are its operations."""

    def __init__(self, call_id: str, path: str, caller: Call | None, number: int, start: int) -> None:
        self.id, self.path, self.caller = call_id, path, caller
        self.number = self.end = number
        self.start = self.stop = start
        self.holds: list[weakref.ref[Hold]] = []
        """What it saved itself, and the inputs of its joint callees."""
        self.frame: Callable[[], Any] = gone
        """Gives its `Frame` while it is joint and a saved tensor needs that."""
        self.is_joint = False
        self.hides_callees = False
        """Whether some of its callees count as its own code: those that are compiled, or taken on trust."""
        self.saved = self.allocated = 0
        """Bytes, without callees."""
        self.weight = 0
        """The bytes that it saved, with callees, each storage once."""
        self.missed_forward = self.missed_backward = 0
        """What the estimates of its own operators are expected to miss, such as kernels' workspaces."""
        self.callees = self.blocks = 0
        self.is_stack = False
        """Whether it is a series of blocks, which are cheaper to recompute one by one than all at once."""

    @property
    def is_block(self) -> bool:
        """Whether it has callees, and is one of a list of modules."""
        return self.callees > 0 and self.path.rpartition(".")[2].isdigit()

    def outwards(self) -> Iterator[Call]:
        call: Call | None = self
        while call is not None:
            yield call
            call = call.caller

    def encloses(self, other: Call) -> bool:
        return self.number <= other.number < self.end
