"""What a checkpoint takes and costs. The replay, the least memory and the solvers all ask here.

A checkpoint stands before one call, which is then joint, or before a stretch of several. It is stored, its calls are
run without taping, and when the reversal comes back to it they are recorded and reversed. Kernels can call all of this.

A checkpoint that begins where the stretch directly around it begins has `found` that one's snapshot in some place. For
any other, `found` is NOWHERE.
"""

from __future__ import annotations

from typing import Any, TypeVar

from ctr._base.jit import inlined
from ctr.model.storage import DISK, MEMORY, NOWHERE, Storage

Size = TypeVar("Size", int, float)


@inlined
def size(calls: int, arguments: int, state: int) -> int:
    """A single call stores its arguments. Several store the state before the first of them."""
    return arguments if calls == 1 else state


@inlined
def found_after(storage: Storage, place: int) -> int:
    """Return where a snapshot that was put in this place is found again, or NOWHERE if that would change nothing."""
    if storage.hold:
        return MEMORY
    return place if (storage.write + storage.latency if place == DISK else storage.copy) else NOWHERE


@inlined
def is_served(storage: Storage, found: int) -> bool:
    """A checkpoint takes no room if it finds a snapshot that is held."""
    return storage.hold and found != NOWHERE


@inlined
def beneath(storage: Storage, size: Size) -> Size:
    """Return how much of the checkpoint is in memory while its calls are recorded and reversed."""
    return size if storage.hold else 0


@inlined
def kept(size: Any, place: int) -> Any:
    """Return the memory that it takes while it waits."""
    return size * (place == MEMORY)


@inlined
def reach(storage: Storage, size: Size, inside: Size, place: int = MEMORY) -> Size:
    """Return the most memory that it takes with its calls, if recording and reversing those takes `inside`."""
    return max(kept(size, place), beneath(storage, size) + inside)


@inlined
def storing(storage: Storage, size: Any, place: int, found: int = NOWHERE) -> Any:
    """A snapshot that is found in the same place is used again, as Revolve does."""
    if found == place or is_served(storage, found):
        return 0 * size
    return storage.write * size + storage.latency if place == DISK else storage.copy * size


@inlined
def restoring(storage: Storage, size: Any, place: int, found: int = NOWHERE) -> Any:
    is_read = place == DISK and not is_served(storage, found)
    return storage.read * size + storage.latency if is_read else storage.copy * size


@inlined
def cost(storage: Storage, run: Any, size: Any, place: int = MEMORY, found: int = NOWHERE) -> Any:
    """Return what it adds to the cost, if one run of its calls costs `run`."""
    return run + storing(storage, size, place, found) + restoring(storage, size, place, found)


@inlined
def spilling(storage: Storage, tape: Any) -> Any:
    """Return what it costs to keep a segment of tape on the disk."""
    return cost(storage, 0, tape, DISK, NOWHERE)
