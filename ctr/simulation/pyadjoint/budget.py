"""A bound, with the way in which values are measured against it."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import numpy as np

from ctr._base.errors import InputError
from ctr._base.units import bytes_in, format_bytes
from ctr.simulation.pyadjoint.disk import BufferFile
from ctr.simulation.pyadjoint.fields import communicator, size_of

StepSpan = tuple[int, int, bool, bool]
"""The first step, the one after the last, whether they are taped, and whether what is kept of them goes to the disk."""


class ScheduleLike(Protocol):
    max_n: int
    solution: Any
    folder: Any
    disk_bound: float
    disk_price: float | None

    def sizes(self, step: int) -> tuple[float, float]: ...

    def within(self, bound: float) -> ScheduleLike | None: ...

    def runs(self) -> Iterator[StepSpan]: ...


class Budget:
    """A bound in bytes."""

    schedule: ScheduleLike | None = None
    """One to follow for as long as it fits."""
    disk: BufferFile | None = None
    disk_price = 0.0
    """Of writing and reading a snapshot, in steps."""

    def __init__(self, bound: float, size: Callable[[Any], int] | None = None, comm: Any = None) -> None:
        self.bound, self.comm, self._size = bound, comm, size
        self.is_blind = False
        """Whether values are counted instead of measured."""

    def measure(self, checkpoint: Any, original: Any) -> int:
        size = self._size(checkpoint) if self._size else size_of(checkpoint, original)
        if size is None:
            raise InputError(f"size: the arrays of a {type(checkpoint).__name__} cannot be seen; give `size`")
        return int(size)

    def after_first_step(self, objects: Iterable[Any]) -> None:
        if not self._find_ranks(objects):
            raise InputError(
                "comm: the ranks that run the loop together must decide together; "
                "give their communicator, or MPI.COMM_SELF if each runs its own"
            )

    def calibrate(self, step: int, tape: int, state: int) -> None:
        """Take note of the measured sizes of an early step."""

    def schedule_for(self, room: int) -> ScheduleLike | None:
        """One for so many bytes of tapes and snapshots, if it knows more of the steps than their sizes."""
        return None

    def fall_short(self, needed: int, unchanging: int, why: str) -> None:
        """Nothing can be dropped any more. Unless this raises, the work goes on beyond the bound."""
        raise InputError(self._shortfall(needed, why))

    @property
    def is_shared(self) -> bool:
        return self.comm is not None and self.comm.size > 1

    def agreed(self, *sizes: int) -> list[int]:
        """The largest of any rank."""
        if not self.is_shared:
            return list(sizes)
        from mpi4py import MPI

        largest = np.array(sizes, dtype=np.int64)
        self.comm.Allreduce(MPI.IN_PLACE, largest, op=MPI.MAX)
        return largest.tolist()

    def _find_ranks(self, objects: Iterable[Any]) -> bool:
        mpi = sys.modules.get("mpi4py.MPI")
        if self.comm is not None or not mpi or not mpi.Is_initialized() or mpi.COMM_WORLD.size == 1:
            return True
        found = [comm for comm in map(communicator, objects) if isinstance(comm, mpi.Comm)]
        self.comm = max(found, key=lambda comm: comm.size, default=None)
        return self.comm is not None

    def _shortfall(self, needed: int, why: str) -> str:
        return f"bound: {format_bytes(self.bound)} is too little, since {format_bytes(needed)} are needed {why}"


class ScheduleBudget(Budget):
    """The bound of a schedule. If that is not in bytes, the state of the first steps tells what a unit is."""

    schedule: ScheduleLike

    def __init__(self, schedule: ScheduleLike) -> None:
        self._in_bytes = bool(bytes_in(schedule.solution.tree.units.get("memory")))
        super().__init__(schedule.solution.bound if self._in_bytes else np.inf)
        self.schedule, self.is_blind, self._can_measure = schedule, True, True
        self._has_warned = False
        if schedule.disk_price is not None:
            self.disk, self.disk_price = BufferFile(schedule.folder), schedule.disk_price
            self._bound_disk(1 if self._in_bytes else np.inf)

    def measure(self, checkpoint: Any, original: Any) -> int:
        size = size_of(checkpoint, original) if self._can_measure else 0
        self.is_blind &= not size
        return size or 1

    def after_first_step(self, objects: Iterable[Any]) -> None:
        self._can_measure = self._find_ranks(objects)
        self.is_blind |= not self._can_measure

    def calibrate(self, step: int, tape: int, state: int) -> None:
        if self._has_warned:
            return
        if self._in_bytes and not self.is_blind:
            self.bound = self.schedule.solution.bound
            return
        given_tape, given_state = self.schedule.sizes(step)
        measured, given = (state, given_state) if state and given_state else (tape, given_tape)
        self.bound = self.schedule.solution.bound * measured / given if measured and given else np.inf
        self._bound_disk(
            1 if self._in_bytes else measured / given if measured and given and not self.is_blind else np.inf
        )

    def _bound_disk(self, unit_bytes: float) -> None:
        if self.disk and self.schedule.disk_bound < np.inf:
            self.disk.bound = self.schedule.disk_bound and self.schedule.disk_bound * unit_bytes

    def schedule_for(self, room: int) -> ScheduleLike | None:
        if self.is_shared or self.is_blind or self._has_warned or not 0 < room < self.bound < np.inf:
            return None
        return self.schedule.within(self.schedule.solution.bound * room / self.bound)

    def fall_short(self, needed: int, unchanging: int, why: str) -> None:
        if not self._has_warned:
            self._has_warned, self._for_steps = True, self.bound
            if not self.is_blind:
                warnings.warn(f"{self._shortfall(needed, why)}; it is passed", RuntimeWarning, stacklevel=2)
        self.bound = max(needed, self._for_steps + unchanging)
