"""Which values of a tape are in memory, and which on the disk.

pyadjoint keeps a value in its block variable. Nothing is copied here: a snapshot is the set of values that were made
before a step and are read in or after it, and keeping the snapshot means not dropping them.
"""

from __future__ import annotations

import weakref
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pyadjoint import stop_annotating
from pyadjoint.block_variable import BlockVariable

from ctr._base.errors import InputError
from ctr.simulation.pyadjoint.disk import BufferFile, Record
from ctr.simulation.pyadjoint.fields import watched
from ctr.simulation.pyadjoint.garbage import Collector

INPUT = -1
"""In place of the step that made a value, where no block did."""


@dataclass(slots=True, eq=False)
class StoredValue:
    variable: BlockVariable
    made: int
    last_read: int
    size: int = 0
    is_held: bool = False
    is_pinned: bool = False
    """It is never dropped."""
    keeper: int | None = None
    """One of the anchors that need it."""
    sources: tuple[StoredValue, ...] = ()
    """The values that it stands for, if its checkpoint only refers to them."""
    record: Record | None = None
    """Its copy on the disk."""

    @property
    def is_current(self) -> bool:
        """Whether the program's object still has this value, so that a later step may read it."""
        return self.variable.output.block_variable is self.variable


class _Droppable(BlockVariable):
    """Without a checkpoint, pyadjoint would read the program's object, which has been overwritten since."""

    restore: weakref.WeakMethod

    @property
    def saved_output(self) -> Any:
        if self._checkpoint is None:
            restore = self.restore()
            if restore is None:
                raise InputError("this value was dropped to keep the bound, and its tape is gone")
            restore(self)
        return super().saved_output


class Store:
    """An anchor is a step from which the loop can be run. A taped step is an anchor that keeps its own values too."""

    def __init__(self, restore: Callable[[BlockVariable], None], collector: Collector, disk: BufferFile | None) -> None:
        self.anchors = [0]
        self.disk = disk
        self.on_disk: list[int] = []
        """The anchors that keep their values there, in order."""
        self._in_memory = [0]
        self.taped: set[int] = set()
        self.protected: set[StoredValue] = set()
        """What the running program may still read."""
        self.held = 0
        self.pinned = 0
        """The part of `held` that is never dropped."""
        self._kept: dict[int, dict[StoredValue, None]] = {0: {}}
        self._restore = weakref.WeakMethod(restore)
        self._collector = collector

    def hold(self, value: StoredValue) -> None:
        """Count a value that has a checkpoint."""
        if not value.is_held and value.variable.checkpoint is not None:
            value.is_held = True
            self.held += value.size
            self.pinned += value.size * value.is_pinned

    def pin(self, value: StoredValue) -> None:
        self.pinned += value.size * (value.is_held and not value.is_pinned)
        value.is_pinned = True

    def forget(self, value: StoredValue) -> None:
        """Stop counting it."""
        if value.is_held:
            value.is_held = False
            self.held -= value.size
            self.pinned -= value.size * value.is_pinned

    def drop(self, value: StoredValue) -> None:
        if value.is_pinned or not value.is_held:
            return
        variable = value.variable
        if variable.checkpoint is variable.output:
            self.forget(value)
        else:
            self.erase(value)
            variable.__class__, variable.restore = _Droppable, self._restore

    def erase(self, value: StoredValue) -> None:
        """Take its checkpoint away."""
        self.forget(value)
        variable = value.variable
        array = watched(variable.checkpoint, variable.output) if self._collector.wants_to_watch() else None
        variable._checkpoint = None
        if array:
            self._collector.watch(array, value.size)

    def remade(self, value: StoredValue) -> None:
        """Its block has run again."""
        self._free_record(value)
        self.hold(value)

    def place(self, value: StoredValue) -> None:
        """Keep it for the first anchor in memory that needs it, or else for the last on the disk, or else drop it."""
        if value.keeper is not None:
            if not self.is_on_disk(value.keeper):
                return
            del self._kept[value.keeper][value]
            value.keeper = None
        if value.is_pinned:
            self._free_record(value)
            return
        first = value.made if value.made in self.taped else value.made + 1
        after, before = bisect_left(self._in_memory, first), bisect_right(self.on_disk, value.last_read)
        is_for_disk = before > 0 and self.on_disk[before - 1] >= first
        if not is_for_disk:
            self._free_record(value)
        if after < len(self._in_memory) and self._in_memory[after] <= value.last_read:
            self._keep(value, self._in_memory[after])
        elif is_for_disk:
            self._keep(value, self.on_disk[before - 1])
            if value not in self.protected and self._write(value):
                self.drop(value)
        elif value not in self.protected:
            self.drop(value)

    def add_anchor(self, step: int) -> None:
        if step not in self._kept:
            insort(self.anchors, step)
            insort(self._in_memory, step)
            self._kept[step] = {}

    def is_on_disk(self, step: int) -> bool:
        return bool(self.on_disk) and self.on_disk[bisect_right(self.on_disk, step) - 1] == step

    def takes_memory(self, step: int) -> bool:
        is_stuck = (value.size and not value.record and value not in self.protected for value in self._kept[step])
        return not self.is_on_disk(step) or any(is_stuck)

    def move(self, step: int, to_disk: bool) -> None:
        """Give an anchor its place. One that stays on the disk is not written again."""
        if to_disk or self.is_on_disk(step):
            if not to_disk:
                self.fetch(step)
            self._unlist(step)
            insort(self.on_disk if to_disk else self._in_memory, step)
            self._place_again(step)

    def fetch(self, step: int) -> None:
        """Read the values of an anchor. They stay in memory until it is moved or released."""
        for value in self._kept[step] if self.is_on_disk(step) else ():
            self.read(value)

    def read(self, value: StoredValue) -> None:
        variable = value.variable
        if self.disk and value.record and variable.checkpoint is None:
            with stop_annotating():
                variable._checkpoint = self.disk.read(value.record, variable.output)
            self.hold(value)

    def untape(self, step: int) -> None:
        self.taped.discard(step)
        self._place_again(step)

    def release(self, step: int) -> None:
        """The first step stays an anchor, since it needs nothing but the inputs."""
        self._unlist(step)
        if step == 0:
            self._in_memory.insert(0, 0)
        self.untape(step)
        if step:
            del self.anchors[bisect_left(self.anchors, step)], self._kept[step]

    def release_from(self, first: int) -> None:
        for step in reversed(self.anchors[bisect_left(self.anchors, first) :]):
            self.release(step)

    def _unlist(self, step: int) -> None:
        steps = self.on_disk if self.is_on_disk(step) else self._in_memory
        del steps[bisect_left(steps, step)]

    def _keep(self, value: StoredValue, step: int) -> None:
        value.keeper, self._kept[step][value] = step, None

    def _place_again(self, step: int) -> None:
        values, self._kept[step] = self._kept[step], {}
        for value in values:
            value.keeper = None
        for value in values:
            self.place(value)

    def _write(self, value: StoredValue) -> bool:
        checkpoint, output = value.variable.checkpoint, value.variable.output
        if self.disk and not value.record and value.is_held and checkpoint is not output:
            value.record = self.disk.write(checkpoint, output)
        return value.record is not None

    def _free_record(self, value: StoredValue) -> None:
        if self.disk and value.record:
            self.disk.free(value.record)
            value.record = None
