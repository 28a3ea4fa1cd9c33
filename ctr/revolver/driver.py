"""pyrevolve's interface: its arguments are checked, the loop is solved, and the stacks are provided."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from itertools import count
from math import comb
from numbers import Integral
from os import PathLike
from typing import Any

from ctr._base.errors import InputError, quoted
from ctr.api.solution import Solution
from ctr.equal_steps import LoopPrices, least_room, read_bytes, runs, solve_steps
from ctr.model.storage import DISK, MEMORY
from ctr.model.terms import MAX_REPEAT
from ctr.revolver import devito
from ctr.revolver.disk import measure, read_disk
from ctr.revolver.simulation import Simulation
from ctr.revolver.stacks import Arrays, FileStack, MemoryStack

_TO_DISK = "give disk=folder"
_INSTEAD = {
    "timings": "time apply_forward and apply_reverse",
    "profiler": "time apply_forward and apply_reverse",
    "compression_params": "give a smaller bound, or a disk",
    "diskstorage": _TO_DISK,
    "filedir": _TO_DISK,
    "singlefile": _TO_DISK,
    "storage_list": _TO_DISK,
    "scheduler": "the schedule is solved for the memory given",
    "uf": "a step is timed where that matters",
    "ub": "a step is timed where that matters",
    "up": "a step is timed where that matters",
}


def _whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= MAX_REPEAT:
        raise InputError(f"{name}: {quoted(value)} is not a whole number from {least} to {MAX_REPEAT:,}")
    return int(value)


class Revolver:
    """`pyrevolve.Revolver`, with steps taped where that saves running them again.

    The memory is that of `n_checkpoints` snapshots, or `bound` in bytes or as a text such as "2GiB". `disk` is a folder
    in which more may be kept. `reads(step)` gives the live arrays that the reverse operator reads once the forward one
    has run that step. Devito's operators are asked for those; with other operators, nothing is taped without it.
    """

    solution: Solution
    """With a disk, this and `steps` are known once `apply_forward` has timed a step."""
    steps: int
    """How often a step is run forwards, in all."""

    def __init__(
        self,
        checkpoint: Any,
        fwd_operator: Any,
        rev_operator: Any,
        n_checkpoints: int | None = None,
        n_timesteps: int | None = None,
        timings: None = None,
        profiler: None = None,
        compression_params: Mapping[str, None] | None = None,
        *,
        bound: int | str | None = None,
        disk: str | PathLike[str] | Mapping[str, Any] | None = None,
        reads: Callable[[int], Arrays] | None = None,
        **others: Any,
    ) -> None:
        if compression_params and compression_params.get("scheme") is not None:
            others["compression_params"] = compression_params
        for name, value in {"timings": timings, "profiler": profiler, **others}.items():
            if name not in _INSTEAD:
                raise TypeError(f"Revolver() got an unexpected keyword argument {name!r}")
            if value is not None and (name, value) != ("diskstorage", False):
                raise InputError(f"{name}: this option of pyrevolve is not supported; {_INSTEAD[name]}")
        if bound is not None and n_checkpoints is not None:
            raise InputError("give either n_checkpoints or bound, and None for the other")
        if reads is not None and not callable(reads):
            raise InputError("reads: it must be a function, which takes a step's number and gives a list of arrays")
        self.checkpoint, self.fwd_operator, self.rev_operator = checkpoint, fwd_operator, rev_operator
        self.n_timesteps = steps = _whole("n_timesteps", n_timesteps, 1)
        if n_checkpoints is None and bound is None:
            n_checkpoints = next(
                each for each in count(1) if comb(2 * each, each) >= steps
            )  # As in Revolve's `adjust`.
        self.n_checkpoints = n_checkpoints

        self._simulation = simulation = Simulation(checkpoint, fwd_operator, rev_operator, reads)
        sizes = simulation.saved.size, simulation.taped.size
        # All ranks must run the same steps, so each plans for the largest.
        largest, tape = map(max, zip(*devito.of_all_ranks(fwd_operator, sizes), strict=True))
        room = _whole("n_checkpoints", n_checkpoints, 0) * largest if bound is None else read_bytes("bound", bound)
        self._sizes = steps, largest, tape if simulation.can_tape else None, room
        self._disk = None if disk is None else read_disk(disk)
        self._reversal: Generator[None] | None = None
        self._file: FileStack | None = None
        if not self._disk:
            self._solve(LoopPrices())

    def _solve(self, prices: LoopPrices) -> None:
        steps, state, tape, room = self._sizes
        solution = solve_steps(steps, state, tape, room, prices)
        if not solution.fits:
            disk = "" if prices.disk_bound is None else f" beside {prices.disk_bound:,} on the disk"
            least = f"the least that works without a disk is {least_room(steps, state, tape):,} bytes"
            raise InputError(f"no schedule fits in {room:,} bytes of memory{disk}; {least}")
        self.solution, self.steps = solution, runs(solution)

    def apply_forward(self) -> None:
        """Run all steps from the live arrays as they are, and keep what the reversal will need."""
        self._release()
        try:
            self._reversal = self._begin()
            next(self._reversal)
        except BaseException:
            self._release()
            raise

    def apply_reverse(self) -> None:
        """Apply the reverse operator to each step from the last to the first, and give back the memory and the file."""
        if self._reversal is None:
            raise RuntimeError("apply_reverse needs a finished apply_forward before each call")
        try:
            next(self._reversal, None)
        finally:
            self._release()

    def _begin(self) -> Generator[None]:
        stacks: dict[int, MemoryStack | FileStack] = {}
        if self._disk:
            stacks[DISK] = self._file = FileStack(self._disk.folder)
            self._solve(max(devito.of_all_ranks(self.fwd_operator, measure(self._disk, self._file, self._simulation))))
        stacks[MEMORY] = MemoryStack(min(self._sizes[-1], int(self.solution.peak or 0)))
        return self._simulation.follow(self.solution, stacks)

    def _release(self) -> None:
        if self._file:
            self._file.close()
        self._reversal = self._file = None
