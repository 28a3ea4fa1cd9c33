"""Count the bytes in use, without a profiler."""

import weakref

import torch
from torch import UntypedStorage

from ctr.torch.compat import is_on

COUNTING_DEVICES: tuple[str, ...] = ("cuda",)


def has_counter(device: torch.device) -> bool:
    """Whether the device's allocator tells all that is in use, whoever holds it."""
    return device.type in COUNTING_DEVICES


def counted_on(device: torch.device) -> tuple[int, int]:
    """The bytes in use, and how many of them the allocator has added to what was asked for."""
    counts = torch.cuda.memory_stats_as_nested_dict(device)
    allocated, asked = (counts[f"{kind}_bytes"]["all"]["current"] for kind in ("allocated", "requested"))
    return allocated, allocated - (asked or allocated)  # cudaMallocAsync does not count what is asked for.


class _Counted(weakref.ref[UntypedStorage]):
    __slots__ = ("key", "size")
    key: int
    size: int


class Ledger:
    """The storages on one device that were shown to it and are still alive.

    PyTorch keeps one Python object for a storage as long as that lives, so a weak reference tells when it is freed.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.live = self.peak = 0
        self._entries: dict[int, _Counted] = {}
        self._borrowed: list[_Counted] = []

    def __contains__(self, storage: UntypedStorage) -> bool:
        return id(storage) in self._entries

    def add(self, storage: UntypedStorage) -> int:
        """Count the storage, and return the bytes that this adds."""
        entry = self._entries.get(id(storage))
        if entry is None:
            if not is_on(storage, self.device):
                return 0
            entry = self._entries[id(storage)] = _Counted(storage, self._remove)
            entry.key, entry.size = id(storage), 0
        added = storage.nbytes() - entry.size
        entry.size += added
        self.live += added
        if self.live > self.peak:
            self.peak = self.live
        return added

    def borrow(self, storage: UntypedStorage) -> None:
        """Count a storage that a round only reads, such as its batch, which may be one of a whole list."""
        if storage not in self and self.add(storage):
            self._borrowed.append(self._entries[id(storage)])

    def give_back(self) -> None:
        while self._borrowed:
            self._remove(self._borrowed.pop())

    def _remove(self, entry: _Counted) -> None:
        if self._entries.get(entry.key) is entry:
            self.live -= entry.size
            del self._entries[entry.key]
