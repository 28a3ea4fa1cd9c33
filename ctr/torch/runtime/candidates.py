"""The order in which calls become joint when a running step is short of memory.

Blocks come first, the earliest first, since their tape waits longest. Stacks of blocks come last, since making one
joint runs its blocks a third time.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterator

from ctr.torch.runtime.calls import Call
from ctr.torch.runtime.tape import Tape

_Queue = deque[tuple[weakref.ref[Tape], Call]]


class Candidates:
    def __init__(self, kept_split: frozenset[str]) -> None:
        self.kept_split = kept_split
        self._blocks: _Queue = deque()
        self._stacks: _Queue = deque()

    def add(self, tape: Tape, call: Call) -> None:
        """Calls come as they end. One that is no stack takes the place of those inside it."""
        if call.stop > call.start and call.weight and call.path not in self.kept_split:
            blocks = self._blocks
            while not call.is_stack and blocks and blocks[-1][0]() is tape and blocks[-1][1].number > call.number:
                blocks.pop()
            (self._stacks if call.is_stack else blocks).append((weakref.ref(tape), call))

    def forget_freed(self) -> None:
        for queue in (self._blocks, self._stacks):
            alive = [entry for entry in queue if entry[0]() is not None]
            queue.clear()
            queue.extend(alive)

    def take(self, in_use: Tape | None = None, position: int = -1) -> Iterator[tuple[Tape, Call]]:
        """Each is offered once, but not while the backward pass is inside it."""
        for queue in (self._blocks, self._stacks):
            skipped = []
            try:
                while queue:
                    reference, call = entry = queue.popleft()
                    if (tape := reference()) is None:
                        continue
                    if tape is in_use and call.start <= position < call.stop:
                        skipped.append(entry)
                    else:
                        yield tape, call
            finally:
                queue.extendleft(reversed(skipped))

    def inside(self, tape: Tape, outer: Call) -> list[Call]:
        """Those within a joint call that are not joint yet."""
        inner = Candidates(self.kept_split)
        for call in sorted(tape.subtree(outer)[1:], key=lambda call: (call.end, -call.number)):
            if not call.is_joint:
                inner.add(tape, call)
        return [call for _, call in inner.take()]
