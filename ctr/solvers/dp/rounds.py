"""One round of the dynamic program: every call's curve at one resolution, spread over threads."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr.scheme import Choice
from ctr.solvers.clock import Clock
from ctr.solvers.dp.curves import NOISE, PIECE, VIEW
from ctr.solvers.dp.layout import Layout
from ctr.solvers.dp.walks import DONE, REGISTERS, Shared, Workspace, walk_jobs
from ctr.solvers.jit import compiled

SMALL_SUBTREE = 64
"""Subtrees up to this size are walked in batches."""


class RoundCutShortError(Exception):
    """The round ran out of time or of its memory."""


def memory_allowance(calls: int) -> int:
    """The bytes that a round's curves may take; its decisions get half as much again. Pages are used once written."""
    return min(2**30 + 4000 * calls, 5 * 2**30)


class Round:
    """Curves of at most `limit` pieces. They are exact while none is longer.

    After that they are lower bounds or, `from_above`, upper ones.
    """

    def __init__(
        self,
        layout: Layout,
        limit: int,
        clock: Clock,
        executor: ThreadPoolExecutor,
        threads: int,
        from_above: bool = False,
    ) -> None:
        self.layout, self.limit, self.executor, self.threads = layout, limit, executor, threads
        self.kernel = compiled(walk_jobs)
        calls, depth = len(layout.calls), int(layout.calls["depth"].max())
        longest = np.minimum(limit + 2, 2.0 ** np.minimum(layout.size[layout.distinct], 60) * 4)
        pieces = min(limit + 2, 4 * 2 ** min(calls, 60))
        allowed = memory_allowance(calls) // PIECE.itemsize // threads
        stack = min((depth + 24) * pieces, allowed // 2)
        kept = int(min(longest.sum(), allowed - stack))
        flips = min(8 * calls * pieces, 3 * allowed // 2)  # a flip takes a third of a piece

        pool = np.empty(calls + threads * (kept + stack) + 1, PIECE)
        by_call = np.zeros(calls, np.int64), np.zeros(calls, np.int64), np.empty(calls)
        self.shared = Shared(layout.events, layout.calls, np.zeros(calls, VIEW), pool, *by_call, clock.flag)
        self.workspaces = []
        self.idle: SimpleQueue[Workspace] = SimpleQueue()
        for start in range(calls, len(pool) - 1, kept + stack):
            own = Workspace(np.zeros(1, REGISTERS), np.zeros(depth + 2, VIEW), np.empty(flips))
            places = start, start + kept, start + kept, start + kept + stack
            own.registers[["kept", "kept_end", "stack", "stack_end"]] = places
            own.registers["from_above"] = from_above
            self.workspaces.append(own)
            self.idle.put(own)

    @property
    def thinned(self) -> bool:
        return any(own.registers["thinned"][0] for own in self.workspaces)

    def assume_nesting_is_free(self) -> None:
        """Take each callee's curve as zero wherever it fits at all: a lower bound that needs no walks."""
        least = np.array([size // self.layout.memory.unit for size in self.layout.problem.leanest.of_call], float)
        pieces, curves = self.shared.pool[: len(least)], self.shared.curves
        pieces["free"], pieces["cost"], pieces["slope"] = least, 0, 0
        curves["start"], curves["stop"], curves["least"] = np.arange(len(least)), np.arange(len(least)) + 1, least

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
                if self.shared.halt[0]:
                    raise RoundCutShortError
                walks[call] = self.executor.submit(self._walk_large, call, walks)
            for walk in walks.values():
                walk.result()
        finally:
            for walk in walks.values():
                walk.cancel()

    def root_curve(self) -> NDArray[Any]:
        self._run_all(self.layout.jobs[:1], decide=False)
        start, stop, _, least = self.shared.curves[0]
        pieces = self.shared.pool[start:stop]
        pieces = pieces[max(0, np.searchsorted(pieces["free"], least, side="right") - 1) :].copy()
        pieces["cost"][:1] += pieces["slope"][:1] * (least - pieces["free"][:1])
        pieces["free"][:1] = least
        return pieces

    def walk_root(self, bound: int) -> int | None:
        """A lower bound on the extra cost within this bound, in ticks, or None if nothing fits."""
        self.shared.entry_free[:] = -1
        jobs = self.layout.jobs[:1].copy()
        jobs["low"] = jobs["high"] = self.layout.memory.limit(bound)
        [value] = self._run_all(jobs, decide=True)
        return None if value == math.inf else self.proven(value)

    def scheme(self) -> Choice:
        """After `walk_root`: decide the inside of each joint call, now that its free memory is known."""
        entry_free, walked = self.shared.entry_free, self.layout.size == 1
        while len(joint := np.flatnonzero((entry_free >= 0) & ~walked)):
            walked[joint] = True
            jobs = self.layout.jobs[joint]
            jobs["low"] = jobs["high"] = entry_free[joint]
            self._run_all(jobs, decide=True)
        return Choice(np.flatnonzero(entry_free >= 0).tolist())

    def proven(self, value: float, round_up: bool = True) -> int:
        """A curve's value as a lower bound in ticks, allowing for the rounding errors of sloped pieces.

        Costs are whole, so one bound may be rounded up; the corners of a line that must stay a bound may not.
        """
        margin = 8 * NOISE * len(self.layout.calls) * (abs(value) + 1) if self.thinned else 0
        return max(0, (math.ceil if round_up else math.floor)(value - margin)) * self.layout.cost.unit

    def _run_all(self, jobs: NDArray[Any], decide: bool) -> list[float]:
        def run(part: NDArray[Any]) -> float:
            with self._workspace() as own:
                self._run(own, part, len(self.layout.events), 0, decide)
                return float(own.registers["value"][0])

        work = self.layout.size[jobs["call"]].cumsum()
        cuts = np.searchsorted(work, np.linspace(0, work[-1], min(8 * self.threads, work[-1] // 200 + 1) + 1)[1:-1])
        return list(self.executor.map(run, [part for part in np.split(jobs, cuts) if len(part)]))

    def _walk_large(self, call: int, walks: dict[int, Future[None]]) -> None:
        """A callee's curve is needed only after its inside was walked, so a caller's walk runs beside its callee's."""
        callees, twin = self.layout.problem.tree.callees, self.layout.problem.twin

        def wait_for(calls: Iterable[int]) -> None:
            for other in calls:
                if twin[other] in walks:
                    walks[twin[other]].result()

        job, position = self.layout.jobs[call : call + 1], len(self.layout.events)
        with self._workspace() as own:
            for callee in reversed(callees[call]):
                if twin[callee] in walks:
                    wait_for(callees[callee])
                    enter = int(self.layout.calls["enter"][callee])
                    self._run(own, job, position, enter + 1, decide=False)
                    wait_for([callee])
                    position = enter
            self._run(own, job, position, 0, decide=False)

    def _run(self, own: Workspace, jobs: NDArray[Any], first: int, last: int, decide: bool) -> None:
        if self.kernel(self.shared, own, jobs, self.limit, first, last, decide) != DONE:
            raise RoundCutShortError

    @contextmanager
    def _workspace(self) -> Iterator[Workspace]:
        own = self.idle.get()
        try:
            yield own
        finally:
            self.idle.put(own)
