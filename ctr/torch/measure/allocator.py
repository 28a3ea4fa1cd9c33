"""Record what PyTorch's allocator hands out and takes back on one device. The events are the profiler's."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, islice
from typing import Any, Protocol

import numpy as np
import torch

from ctr import InputError
from ctr.torch import compat
from ctr.torch.measure.clock import Stopwatch

_PAUSE = "ctr.pause"
CUDA_ROUNDING = 512
CUDA_UNSPLIT = 2**20
"""CUDA's allocator leaves up to this much on a block that is larger than this, rather than split it off."""
_CUDA_OWN_SEGMENT, _CUDA_PAGE = 10 * 2**20, 2 * 2**20
"""From the first size on, a block gets a segment of its own, in whole multiples of the second."""
_DISORDER = 8
"""By how many places the allocations of two runs may differ."""


def block_size(size: int, device: torch.device) -> int:
    """What the allocator counts for so many bytes, if it has nothing cached."""
    if device.type != "cuda":
        return size
    size += -size % CUDA_ROUNDING
    rest = -size % _CUDA_PAGE
    return size + rest if size >= _CUDA_OWN_SEGMENT and rest <= CUDA_UNSPLIT else size


@dataclass
class Heap:
    """The blocks of one run. Time counts events: a block is live from tick `born` until just before `freed`."""

    size: np.ndarray
    born: np.ndarray
    freed: np.ndarray
    ticks: int
    pause_ticks: list[int]
    pause_blocks: list[list[int]]
    """For each pause, the blocks at the addresses it asked about, as far as the run allocated them."""

    def live(self, freed: np.ndarray | None = None) -> np.ndarray:
        """Bytes in use at each tick, with the blocks freed at other ticks if those are given."""
        change = np.zeros(self.ticks + 1, dtype=np.int64)
        np.add.at(change, self.born, self.size)
        np.subtract.at(change, self.freed if freed is None else freed, self.size)
        return np.cumsum(change)[:-1]

    def as_requested(self, tensor_sizes: Sequence[int]) -> "Heap":
        """Without what CUDA's allocator added, which depends on its past and does not grow smoothly with a batch.

        `tensor_sizes` are those of another run, in order. The blocks that kernels take for themselves are not there.
        """
        size, pending = self.size.copy(), deque(tensor_sizes)
        for block, given in enumerate(self.size.tolist()):
            for place, asked in enumerate(islice(pending, 2 * _DISORDER)):
                if 0 <= given - asked < CUDA_ROUNDING + CUDA_UNSPLIT * (asked > CUDA_UNSPLIT):
                    size[block] = asked
                    del pending[place]
                    for _ in range(place - _DISORDER):  # Those so far back had no block in this run.
                        pending.popleft()
                    break
        return replace(self, size=size)


class Allocations(Protocol):
    """Where a meter gets its events from."""

    def start(self) -> None: ...
    def stop(self) -> list[compat.Allocation]: ...
    def open_pause(self) -> Any: ...
    def close_pause(self, handle: Any) -> None: ...


class _Profiler:
    def __init__(self, device: torch.device) -> None:
        self.device, self._before = device, 0
        self.open_pause, self.close_pause = partial(compat.open_range, _PAUSE), compat.close_range

    def start(self) -> None:
        if compat.is_profiling():
            raise InputError("a step cannot be planned or profiled while torch.profiler is running")
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
            self._before = torch.cuda.memory_allocated(self.device)
        compat.start_profiler()

    def stop(self) -> list[compat.Allocation]:
        return compat.stop_profiler(self.device, _PAUSE)

    def check(self, events: list[compat.Allocation]) -> None:
        if self.device.type == "cuda":
            check_reported(events, torch.cuda.max_memory_allocated(self.device) - self._before)


class Meter:
    """Measures a run, leaving out the time and the memory that the measuring itself takes in pauses."""

    def __init__(self, device: torch.device, allocations: Allocations | None = None) -> None:
        self.device, self.clock = device, Stopwatch(device)
        self._allocations = allocations or _Profiler(device)
        self.heap: Heap
        self._addresses: list[Sequence[int]] = []
        self._recording = False

    @contextmanager
    def pause(self) -> Iterator[list[int]]:
        """Stop measuring. Addresses added to the list are looked up as blocks."""
        was_running = self.clock.is_running
        self.clock.switch(running=False)
        addresses: list[int] = []
        self._addresses.append(addresses)
        is_open, handle = self._recording, self._allocations.open_pause() if self._recording else None
        try:
            yield addresses
        finally:
            if is_open:
                self._allocations.close_pause(handle)
            self.clock.switch(was_running)

    @property
    def is_recording(self) -> bool:
        return self._recording

    @property
    def paused(self) -> bool:
        return not self.clock.is_running

    @property
    def pauses(self) -> int:
        return len(self._addresses)

    @property
    def seconds(self) -> float:
        return float(self.clock.seconds()[-1])

    @contextmanager
    def timing(self) -> Iterator[None]:
        self.clock.switch(running=True)
        try:
            yield
        finally:
            self.clock.switch(running=False)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Collect the allocator's events into `heap`."""
        self._allocations.start()
        self._recording = True
        try:
            yield
        finally:
            self._recording = False
            events = self._events = self._allocations.stop()
        if isinstance(self._allocations, _Profiler):
            self._allocations.check(events)
        self.heap = self._follow_blocks(events)

    def salvage(self) -> None:
        """Collect the events of a recording that ended in an error."""
        self.heap = self._follow_blocks(self._events)

    def _follow_blocks(self, events: list[compat.Allocation]) -> Heap:
        ticks = len(events) + 1
        blocks: list[list[int]] = []  # Each has its size, when it was born, and when it was freed.
        pause_ticks: list[int] = []
        pause_blocks = []
        live: dict[int, int] = {}
        for tick, (_, address, change, is_paused) in enumerate(events):
            if not address:
                pause_blocks.append(sorted({live[a] for a in self._addresses[len(pause_ticks)] if a in live}))
                pause_ticks.append(tick)
            elif change > 0 and not is_paused:
                live[address] = len(blocks)
                blocks.append([change, tick, ticks])
            elif change < 0 and address in live:  # Otherwise it is older than the run, and stays counted.
                blocks[live.pop(address)][2] = tick
        if len(pause_ticks) != self.pauses:
            raise InputError("the step runs modules on threads of its own, whose memory cannot be followed")
        size, born, freed = np.array(blocks, dtype=np.int64).reshape(-1, 3).T
        return Heap(size, born, freed, ticks, pause_ticks, pause_blocks)


def is_shortage(error: BaseException) -> bool:
    """On CPU, PyTorch reports a failed allocation as a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


def check_reported(events: list[compat.Allocation], true_growth: int) -> None:
    """Refuse an allocator that keeps its blocks from the profiler, rather than confirm a budget that does not hold."""
    reported = max(accumulate((change for _, _, change, _ in events), initial=0))
    if reported < true_growth - max(CUDA_UNSPLIT, true_growth // 100):
        raise InputError(
            f"the device's allocator reported {reported} bytes to the profiler while it handed out {true_growth}, as "
            "cudaMallocAsync does; plan with PYTORCH_CUDA_ALLOC_CONF=backend:native, and apply the saved plan"
        )
