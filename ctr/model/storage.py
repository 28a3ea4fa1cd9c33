"""Where the items of the stack can lie, and what it costs to put them there."""

from __future__ import annotations

from typing import NamedTuple

MEMORY, DISK, NOWHERE = range(3)
"""The places. "Disk" is any second one, such as a file or the host beside a GPU."""


class Storage(NamedTuple):
    """Prices are ticks of cost for a tick of size. `ctr.model.scheme.checkpoint` says what follows from them."""

    hold: bool = False
    copy: int = 0
    """For storing a checkpoint in memory, and again for restoring it."""
    has_disk: bool = False
    write: int = 0
    read: int = 0
    latency: int = 0
    """It is added to each write and each read."""

    @property
    def places(self) -> tuple[int, ...]:
        return (MEMORY, DISK) if self.has_disk else (MEMORY,)

    @property
    def is_plain(self) -> bool:
        """Whether all lies in memory, and is put there for nothing."""
        return not (self.copy or self.has_disk)

    def without_disk(self) -> Storage:
        return Storage(self.hold, self.copy)

    def in_outline(self) -> Storage:
        """Give each price as 0 or 1, for a kernel that has them elsewhere. The real ones may pass 64 bits."""
        return Storage(self.hold, min(1, self.copy), self.has_disk, *(min(1, price) for price in self[3:]))
