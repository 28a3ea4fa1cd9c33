"""The disk that a `Revolver` is given, and what it costs beside a step."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any, NamedTuple

from ctr._base.errors import InputError, located, quoted, unknown
from ctr.api.tree import Tree
from ctr.equal_steps import LoopPrices, read_bytes
from ctr.formats.storage import DISK_FIELDS, storage_fields
from ctr.revolver.simulation import Simulation
from ctr.revolver.stacks import FileStack

_TRIES = 3
_IN_SECONDS = {
    "format": "ctr-tree/2",
    "units": {"memory": "B", "cost": "s"},
    "calls": [{"id": "loop", "tape": 0, "cost": 1}],
}
"""The tree with which rates and times are read."""


class DiskOptions(NamedTuple):
    """Its prices are in seconds, and 0 where they are to be measured."""

    folder: str
    write: float
    read: float
    latency: float
    bound: int | None


def read_disk(disk: Any) -> DiskOptions:
    with located("disk"):
        fields = dict(disk) if isinstance(disk, Mapping) else {"folder": disk}
        for name in fields.keys() - {"folder", *DISK_FIELDS}:
            raise unknown("field", name, ("folder", *DISK_FIELDS))
        folder, bound = fields.pop("folder", None), fields.pop("bound", None)
        if not isinstance(folder, str | os.PathLike) or not os.path.isdir(folder):
            raise InputError(f"{quoted(folder)} is not a folder; give one, alone or as the field 'folder'")
        tree = Tree.from_dict(_IN_SECONDS).with_storage(disk={"write": 0, "read": 0, **fields})
        write, read, latency = (storage_fields(tree)["disk"].get(name, 0) for name in ("write", "read", "latency"))
        return DiskOptions(
            os.fspath(folder), write, read, latency, None if bound is None else read_bytes("bound", bound)
        )


def _seconds(action: Callable[[], object]) -> float:
    start = perf_counter()
    action()
    return perf_counter() - start


def measure(disk: DiskOptions, file: FileStack, simulation: Simulation) -> LoopPrices:
    """Time the first step, and the writing of a snapshot, which then undoes that step.

    A read would come from the system's cache, so it is taken to cost as much as a write.
    """
    writes, steps = [], []
    for _ in range(_TRIES):
        writes.append(_seconds(lambda: file.push(simulation.saved(0))) + _seconds(file.sync))
        steps.append(_seconds(lambda: simulation.run(0, 1)))
        file.pop(simulation.restored(0))
    write = disk.write or min(writes) / simulation.saved.size
    step, write, read = (float(f"{each:.3g}") for each in (min(steps), write, disk.read or write))
    return LoopPrices(step, 0, write, read, disk.latency, disk.bound)
