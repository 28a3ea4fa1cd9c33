"""One round of the dynamic program: every call's curve at one resolution, spread over threads."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr._base.clock import Clock, OutOfTimeError
from ctr._base.jit import compiled
from ctr.model.scheme.choice import Choice, OnDisk
from ctr.solvers.dp.curves import NOISE, piece_type, view_type
from ctr.solvers.dp.layout import SMALL_SUBTREE, Layout
from ctr.solvers.dp.pricing import LARGEST_UNPRICED, priced_curves
from ctr.solvers.dp.sizes import decoded, distance
from ctr.solvers.dp.walks import DONE, FROM_BELOW, FULL, HALTED, REGISTERS, Shared, Workspace, walk_jobs

TASKS_PER_THREAD = 8
"""Of a batch of walks. Their lengths are uneven, and this many even them out."""
SMALLEST_TASK = 200
"""Merges. Fewer take less time than handing them to a thread does."""


class TooLongError(Exception):
    """A round that may not shorten its curves met one that is over the limit."""


def memory_allowance(calls: int) -> int:
    """The bytes to which a round's curves and decisions may grow: enough to be exact on 10,000 calls."""
    return min(2**31 + 6000 * calls, 8 * 2**30)


class Round:
    """Curves of at most `limit` pieces. They are exact while none is longer.

    After that they are lower or upper bounds, as `shortening` says. The arrays grow with the curves, and a
    MemoryError says that the allowance or the machine's memory is used up.
    """

    def __init__(
        self,
        layout: Layout,
        limit: int,
        clock: Clock,
        executor: ThreadPoolExecutor,
        threads: int,
        shortening: int = FROM_BELOW,
    ) -> None:
        self.layout, self.limit, self.executor, self.threads = layout, limit, executor, threads
        self.clock, self.kernel = clock, compiled(walk_jobs)
        calls, depth, size = len(layout.calls), int(layout.calls["depth"].max()), layout.size_type
        self._allowed, self._kept_end, self._lock = memory_allowance(calls), 0, threading.RLock()

        curves, nothing = np.zeros(calls + 1, view_type(size)), np.empty(0, piece_type(size))
        flips = np.zeros((2, calls + len(layout.to_disk)), np.int64)
        entry_free: NDArray[Any] = np.empty(calls, size)
        disk = layout.to_disk, np.zeros(len(layout.to_disk), bool)
        self.shared = Shared._make(
            [layout.events, layout.calls, curves, nothing, *flips, entry_free, clock.flag, *disk]
        )
        curves["stop"][-1] = 1
        self._keep(np.arange(0), np.zeros(1, nothing.dtype))
        self.workspaces = []
        self.idle: SimpleQueue[int] = SimpleQueue()
        for worker in range(threads):
            own = Workspace(np.zeros(1, REGISTERS), np.zeros(depth + 3, curves.dtype), nothing, np.empty(0, size))
            own.registers["shortening"] = shortening
            self.workspaces.append(own)
            self.idle.put(worker)

    @property
    def shortened(self) -> bool:
        return any(own.registers["shortened"][0] for own in self.workspaces)

    def assume_nesting_is_free(self) -> None:
        """Take each callee's curve as zero wherever it fits at all: a lower bound that needs no walks."""
        layout, curves = self.layout, self.shared.curves
        curves["start"], curves["stop"] = 0, 1  # They all share the pool's first piece.
        curves["least"][:-1] = layout.encoded(layout.problem.leanest.of_call // layout.memory.unit)

    def estimate_nesting(self) -> None:
        """As `assume_nesting_is_free`, but a larger callee's curve is the bound that prices of memory give."""
        self.assume_nesting_is_free()
        calls = self.layout.distinct[1:][self.layout.size[self.layout.distinct[1:]] > LARGEST_UNPRICED]
        if self.layout.wide or not len(calls):
            return
        curves = self.shared.curves
        pieces, starts = priced_curves(self.layout, calls, curves["least"][calls])
        curves["start"][calls], curves["stop"][calls] = starts[:-1], starts[1:]
        self._keep(calls, pieces)
        self.workspaces[0].registers["shortened"] = 1  # From here on, costs are not whole numbers.

    def walk_callees(self) -> None:
        """Find the curve of each distinct subtree below the root."""
        layout = self.layout
        distinct = layout.distinct[1:]
        sizes = layout.size[distinct]
        for size in np.unique(sizes[sizes <= SMALL_SUBTREE]):
            self._run_all(layout.jobs[distinct[sizes == size]], decide=False)
        walks: dict[int, Future[None]] = {}
        try:
            for call in distinct[sizes > SMALL_SUBTREE][::-1].tolist():
                self.clock.check()
                walks[call] = self.executor.submit(self._walk_large, call, walks)
            for walk in walks.values():
                walk.result()
        finally:
            for walk in walks.values():
                walk.cancel()
            wait([walk for walk in walks.values() if not walk.cancelled()])
            walks.clear()  # A failed walk's traceback leads back here, which would keep the arrays alive.

    def root_curve(self) -> tuple[list[int], NDArray[np.float64], NDArray[np.float64]]:
        """The free memory at which each piece starts, in units of the grid, its cost there and its slope."""
        self._run_all(self.layout.jobs[:1], decide=False)
        start, stop, _, least = self.shared.curves[0]
        pieces = self.shared.kept[start:stop]
        pieces = pieces[max(0, np.searchsorted(pieces["free"], least, side="right") - 1) :].copy()
        pieces["cost"][:1] += pieces["slope"][:1] * distance(pieces["free"][:1], least)
        pieces["free"][:1] = least
        return decoded(pieces["free"]) if least.real < math.inf else [], pieces["cost"], pieces["slope"]

    def walk_root(self, bound: int) -> int | None:
        """A lower bound on the extra cost within this bound, in ticks, or None if nothing fits."""
        self.shared.entry_free[:], self.shared.is_on_disk[:] = -1, False
        jobs = self.layout.jobs[:1].copy()
        jobs["low"] = jobs["high"] = self.layout.encoded(self.layout.memory.limit(bound))
        [value] = self._run_all(jobs, decide=True)
        return None if value == math.inf else self.proven(value)

    def scheme(self) -> Choice:
        """After `walk_root`: decide the inside of each joint call, now that its free memory is known."""
        entry_free, walked = self.shared.entry_free, self.layout.size == 1
        while len(joint := np.flatnonzero((entry_free.real >= 0) & ~walked)):
            walked[joint] = True
            jobs = self.layout.jobs[joint]
            jobs["low"] = jobs["high"] = entry_free[joint]
            self._run_all(jobs, decide=True)
        choice = Choice(np.flatnonzero(entry_free.real >= 0).tolist())
        if not self.layout.tour:
            return choice
        written, spilled = np.split(self.shared.is_on_disk, [len(entry_free)])
        segments = self.layout.tour.segment[spilled].tolist()
        return choice._replace(disk=OnDisk(np.flatnonzero(written).tolist(), (), segments))

    def proven(self, value: float, round_up: bool = True) -> int:
        """A curve's value as a lower bound in ticks, allowing for the rounding errors of sloped pieces.

        Costs are whole, so one bound may be rounded up; the corners of a line that must stay a bound may not.
        """
        # Each merge may be off by NOISE, and each shortening by a few roundings of that size.
        margin = 8 * NOISE * len(self.shared.first_flip) * (abs(value) + 1) if self.shortened else 0
        return max(0, (math.ceil if round_up else math.floor)(value - margin)) * self.layout.cost.unit

    def _run_all(self, jobs: NDArray[Any], decide: bool) -> list[float]:
        def run(task: NDArray[Any]) -> float:
            with self._worker() as worker:
                self._run(worker, task, len(self.layout.events), 0, decide)
                return float(self.workspaces[worker].registers["value"][0])

        work = self.layout.size[jobs["call"]].cumsum()
        tasks = min(TASKS_PER_THREAD * self.threads, work[-1] // SMALLEST_TASK + 1)
        cuts = np.searchsorted(work, np.linspace(0, work[-1], tasks + 1)[1:-1])
        return list(self.executor.map(run, [task for task in np.split(jobs, cuts) if len(task)]))

    def _walk_large(self, call: int, walks: dict[int, Future[None]]) -> None:
        """A callee's curve is needed only after its inside was walked, so a caller's walk runs beside its callee's."""
        twin = self.layout.problem.twin.data
        callees = self.layout.large_callees

        def wait_for(calls: Iterable[int]) -> None:
            for other in calls:
                if twin[other] in walks:
                    walks[twin[other]].result()

        job, position = self.layout.jobs[call : call + 1], len(self.layout.events)
        with self._worker() as worker:
            for callee in reversed(callees.get(call, ())):
                if twin[callee] in walks:
                    wait_for(callees.get(callee, ()))
                    enter = int(self.layout.calls["enter"][callee])
                    self._run(worker, job, position, enter + 1, decide=False)
                    wait_for([callee])
                    position = enter
            self._run(worker, job, position, 0, decide=False)

    def _run(self, worker: int, jobs: NDArray[Any], first: int, last: int, decide: bool) -> None:
        own, left = self.workspaces[worker], jobs
        registers = own.registers[0]
        while (status := self.kernel(self.shared, own, left, self.limit, first, last, decide)) == FULL:
            left, first = left[registers["job"] :], int(registers["position"])
            stack = self._grown(own.stack, registers["stack_needed"], int(own.frames["stop"].max()))
            flips = self._grown(own.flips, registers["flips_needed"], max(0, registers["flip"]))
            own = self.workspaces[worker] = own._replace(stack=stack, flips=flips)
        if status != DONE:
            raise OutOfTimeError if status == HALTED else TooLongError
        if not decide and not last:
            self._keep(jobs["call"], own.stack[: registers["finished"]])

    def _keep(self, calls: NDArray[Any], pieces: NDArray[Any]) -> None:
        """Add these calls' curves to the shared pool. A walk under way reads on in the old one, which has its part."""
        with self._lock:
            start, stop = self._kept_end, self._kept_end + len(pieces)
            kept = self._grown(self.shared.kept, stop, start)
            _as_bytes(kept[start:stop])[:] = _as_bytes(pieces)
            self.shared.curves["start"][calls] += start
            self.shared.curves["stop"][calls] += start
            self.shared, self._kept_end = self.shared._replace(kept=kept), stop

    def _grown(self, array: NDArray[Any], needed: int, used: int) -> NDArray[Any]:
        """The array, or a longer one with the same first `used` entries."""
        if needed <= len(array):
            return array
        with self._lock:
            # An array grows by half, but near the end of the allowance it leaves half of that to the others.
            spare = self._allowed // array.itemsize - (needed - len(array))
            if spare < 0:
                raise MemoryError
            longer = np.empty(needed + min(needed // 2 + 1024, spare // 2), array.dtype)
            self._allowed -= longer.nbytes - array.nbytes
        _as_bytes(longer[:used])[:] = _as_bytes(array[:used])
        return longer

    @contextmanager
    def _worker(self) -> Iterator[int]:
        """The number of a workspace that no other thread uses."""
        worker = self.idle.get()
        try:
            self.workspaces[worker].registers["finished"] = 0
            yield worker
        finally:
            self.idle.put(worker)


def _as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """numpy copies records field by field, which is several times slower."""
    return array.view(np.uint8)
