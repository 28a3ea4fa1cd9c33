"""Record what PyTorch's allocator hands out and takes back on one device, and how long the step runs.

The events are the profiler's, on CPU and CUDA alike. It is started through its lower layer, which alone can leave
out the operators: recording those would slow the step that is being timed.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch._C import _profiler
from torch.autograd import (
    _disable_profiler,
    _enable_profiler,
    _prepare_profiler,
    _record_function_with_args_enter,
    _record_function_with_args_exit,
)

from ctr import InputError

_PAUSE = "ctr.pause"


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


class Meter:
    """Measures a run, leaving out the time and the memory that the measuring itself takes in pauses."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds = 0.0
        self.heap: Heap
        self._addresses: list[Sequence[int]] = []
        self._resumed: float | None = None
        self._recording = False

    def read_clock(self) -> float:
        """Seconds outside pauses so far."""
        if self._resumed is not None:
            if self.device.type == "cuda":
                torch.cuda.synchronize(self.device)
            now = time.perf_counter()
            self.seconds, self._resumed = self.seconds + now - self._resumed, now
        return self.seconds

    @contextmanager
    def pause(self) -> Iterator[list[int]]:
        """Stop measuring. Addresses added to the list are looked up as blocks."""
        self.read_clock()
        running, self._resumed = not self.paused, None
        addresses: list[int] = []
        self._addresses.append(addresses)
        handle = _record_function_with_args_enter(_PAUSE) if self._recording else None
        try:
            yield addresses
        finally:
            if handle is not None:
                _record_function_with_args_exit(handle)
            self.read_clock()
            if running:
                self._resumed = time.perf_counter()

    @property
    def paused(self) -> bool:
        return self._resumed is None

    @property
    def pauses(self) -> int:
        return len(self._addresses)

    @contextmanager
    def timing(self) -> Iterator[None]:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self._resumed = time.perf_counter()
        try:
            yield
        finally:
            self.read_clock()
            self._resumed = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Collect the allocator's events into `heap`."""
        if torch.autograd._profiler_enabled():
            raise InputError("a step cannot be planned or profiled while torch.profiler is running")
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it logs every start and stop to standard error
        options = _profiler._ExperimentalConfig()
        config = _profiler.ProfilerConfig(_profiler.ProfilerState.KINETO, False, True, False, False, False, options)
        activities = {_profiler.ProfilerActivity.CPU}
        _prepare_profiler(config, activities)
        _enable_profiler(config, activities, {_profiler.RecordScope.USER_SCOPE})  # type: ignore[call-arg]
        self._recording = True
        try:
            yield
        finally:
            self._recording = False
            result = _disable_profiler()
        self.heap = self._follow_blocks(self._events(result.experimental_event_tree()))

    def _events(self, roots: list[Any]) -> list[tuple[int, int, int]]:
        """(time, address, bytes) in order. A pause has address 0, and what it allocates is left out."""
        events = []
        pending = [(event, False) for event in reversed(roots)]
        while pending:
            event, paused = pending.pop()
            tag, fields = event.typed
            if tag == _profiler._EventType.Allocation:
                if fields.ptr and fields.device == self.device and not (paused and fields.alloc_size > 0):
                    events.append((event.start_time_ns, fields.ptr, fields.alloc_size))
                continue
            if event.name == _PAUSE:
                events.append((event.start_time_ns, 0, 0))
                paused = True
            pending.extend((child, paused) for child in reversed(event.children))
        return sorted(events, key=lambda event: event[0])

    def _follow_blocks(self, events: list[tuple[int, int, int]]) -> Heap:
        ticks = len(events) + 1
        blocks: list[list[int]] = []  # size, born, freed
        pause_ticks: list[int] = []
        pause_blocks = []
        live: dict[int, int] = {}
        for tick, (_, address, change) in enumerate(events):
            if not address:
                pause_blocks.append(sorted({live[a] for a in self._addresses[len(pause_ticks)] if a in live}))
                pause_ticks.append(tick)
            elif change > 0:
                live[address] = len(blocks)
                blocks.append([change, tick, ticks])
            elif address in live:  # else it is older than the run, and stays counted
                blocks[live.pop(address)][2] = tick
        if len(pause_ticks) != self.pauses:
            raise InputError("the step runs modules on threads of its own, whose memory cannot be followed")
        size, born, freed = np.array(blocks, dtype=np.int64).reshape(-1, 3).T
        return Heap(size, born, freed, ticks, pause_ticks, pause_blocks)
