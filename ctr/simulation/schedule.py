"""A scheme for a loop of steps, told in the protocol of `checkpoint_schedules`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import chain, pairwise
from math import inf
from os import PathLike
from typing import NamedTuple

from checkpoint_schedules import (
    CheckpointAction,
    CheckpointSchedule,
    Copy,
    EndForward,
    EndReverse,
    Forward,
    Move,
    Reverse,
    StorageType,
)

from ctr.api.solution import Solution
from ctr.api.solving import solve
from ctr.model.replay.actions import stream
from ctr.model.replay.machine import Kind

RAM, DISK, WORK = StorageType.RAM, StorageType.DISK, StorageType.WORK
RECORD, RUN, RESTORE, REVERSE = Kind.RECORD, Kind.RUN, Kind.RESTORE_STATE, Kind.REVERSE
_EVENTS = {kind: kind for kind in (RECORD, RUN, RESTORE, REVERSE)}
_EVENTS |= dict.fromkeys((Kind.RESTORE_ARGUMENTS, Kind.READ_ARGUMENTS, Kind.READ_STATE), RESTORE)
_ON_DISK = {
    RUN: (Kind.WRITE_ARGUMENTS, Kind.WRITE_STATE),
    RESTORE: (Kind.READ_ARGUMENTS, Kind.READ_STATE),
    REVERSE: (Kind.READ_TAPE,),
}
"""What an event follows, or for a restore what it is, if it uses the disk."""
_GAP_AGAIN, _SECONDS_AGAIN = 0.01, 10
"""For a second solve, during which an optimisation waits."""


class _Event(NamedTuple):
    kind: Kind | None
    first: int = 0
    end: int = 0
    """The step after the last."""
    storage: StorageType = RAM
    """Of the snapshot that they are run or restored from, or of the tape."""


class SolvedSchedule(CheckpointSchedule):
    """It makes each action as it is asked for.

    A step that is reversed at once is taped into WORK, as tlm_adjoint demands. pyadjoint's own manager would then give
    wrong gradients, but never sees this schedule: `ctr.simulation.pyadjoint` takes its place.
    """

    def __init__(
        self, steps: int, solution: Solution, tape: Sequence[float], state: Sequence[float], folder: str | PathLike[str]
    ) -> None:
        super().__init__(steps)
        self.solution, self.folder = solution, folder
        self._sizes = tape, state
        self._is_exhausted = False

    def __repr__(self) -> str:
        found = self.solution
        return f"<Schedule of {self.max_n:,} steps: {found.status}, peak {found.peak:,}, cost {found.cost:,}>"

    @property
    def is_exhausted(self) -> bool:
        return self._is_exhausted

    @property
    def is_running(self) -> bool:
        return self.n > 0 or self.r > 0

    def uses_storage_type(self, storage_type: StorageType) -> bool:
        return storage_type in (RAM, WORK) or (storage_type == DISK and self.solution.tree.prices.has_disk)

    @property
    def disk_bound(self) -> float:
        tree = self.solution.tree
        return inf if tree.disk_bound is None else tree.as_memory(tree.disk_bound)

    @property
    def disk_price(self) -> float | None:
        """Of writing and reading the last step's snapshot, in steps of the mean cost. None if there is no disk."""
        tree = self.solution.tree
        if not (prices := tree.prices).has_disk:
            return None
        steps = tree.one_run / self.max_n
        return (2 * prices.latency + (prices.write + prices.read) * tree.checkpoint[-1]) / steps if steps else inf

    def sizes(self, step: int) -> tuple[float, float]:
        """The tape and the state that were given for this step, or for the last if there are fewer."""
        tape, state = (column[min(step, len(column) - 1)] for column in self._sizes)
        return tape, state

    def within(self, bound: float) -> SolvedSchedule | None:
        """For the same steps and a lower bound, if they differ in cost and there is a schedule."""
        tree = self.solution.tree
        if len(set(tree.cost[1:])) == 1:
            return None
        solution = solve(tree, bound, gap=_GAP_AGAIN, time_limit=_SECONDS_AGAIN)
        return SolvedSchedule(self.max_n, solution, *self._sizes, self.folder) if solution.fits else None

    def runs(self) -> Iterator[tuple[int, int, bool, bool]]:
        """For each `Forward` from the start: its first step, the one after its last, whether it tapes, and whether its
        tape or the snapshot before it lies on the disk."""
        return (
            (event.first, event.end, event.kind is RECORD, event.storage == DISK)
            for event in self._events()
            if event.kind in (RECORD, RUN)
        )

    def _iterator(self) -> Iterator[CheckpointAction]:
        for action in self._actions():
            match action:
                case Forward():
                    self._n = action.n1
                case Copy() | Move():
                    self._n = action.n
                case Reverse():
                    self._n, self._r = action.n1, self.r + 1
                case EndReverse():
                    self._is_exhausted = True
            yield action

    def _actions(self) -> Iterator[CheckpointAction]:
        before = _Event(None)
        for event, after in pairwise(chain(self._events(), [_Event(None)])):
            kind, first, end, storage = event
            if kind is RECORD:
                yield Forward(first, end, False, True, WORK if after.kind is REVERSE else storage)
            elif kind is RUN:
                is_stored = (before.kind, before.storage) == (RESTORE, storage)
                yield Forward(first, end, not is_stored, False, WORK if is_stored else storage)
            elif kind is RESTORE:
                yield (Copy if (after.kind, after.storage) == (RUN, storage) else Move)(first, storage, WORK)
            else:
                if end == self.max_n:
                    yield EndForward()
                if before.kind is not RECORD:
                    yield Move(first, storage, WORK)
                yield Reverse(end, first, True)
            before = event
        yield EndReverse()

    def _events(self) -> Iterator[_Event]:
        """What happens to the steps."""
        tree, scheme = self.solution.tree, self.solution.scheme
        assert scheme
        held, before = None, None
        for step in stream(tree, scheme.to_choice(tree)):
            if step.copy.caller is None:
                continue
            if step.kind is Kind.WRITE_TAPE and held:
                held = held._replace(storage=DISK)
            elif kind := _EVENTS.get(step.kind):
                is_on_disk = (step.kind if kind is RESTORE else before) in _ON_DISK.get(kind, ())
                event = _Event(kind, step.copy.place, step.copy.place + step.calls, DISK if is_on_disk else RAM)
                # Where steps cost nothing, a scheme may run some only to go back at once. tlm_adjoint refuses that.
                if held and (held.kind, kind) == (RUN, RESTORE):
                    held = None
                else:
                    yield from [held] if held else []
                    held = event
            before = step.kind
        yield from [held] if held else []


if find_spec("pyadjoint") and find_spec("pyadjoint.checkpointing"):
    from ctr.simulation.pyadjoint.tape import accept_schedules

    accept_schedules(SolvedSchedule)
