"""The user's simulation, as pyrevolve's objects present it, and how it follows the stream of actions."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from typing import Any

import numpy as np

from ctr._base.errors import InputError
from ctr.api.solution import Solution
from ctr.model.replay.actions import stream
from ctr.model.replay.machine import ARGUMENTS, STATE, Kind
from ctr.model.storage import DISK, MEMORY
from ctr.revolver import devito
from ctr.revolver.stacks import Arrays, FileStack, MemoryStack, bytes_of

Stacks = Mapping[int, MemoryStack | FileStack]
_STORES = {kinds[place][0]: place for kinds in (ARGUMENTS, STATE) for place in (MEMORY, DISK)}
_RESTORES = {kinds[place][1]: place for kinds in (ARGUMENTS, STATE) for place in (MEMORY, DISK)}


class _LiveArrays:
    """A user's function from a step to arrays, whose bytes must be the same at each step."""

    def __init__(self, name: str, function: Callable[[int], Any]) -> None:
        self._name, self._function = name, function
        self.size = bytes_of(self._arrays(0))

    def _arrays(self, step: int) -> Arrays:
        given = self._function(step)
        arrays = [given] if isinstance(given, np.ndarray) else given
        if not isinstance(arrays, list | tuple) or not all(isinstance(each, np.ndarray) for each in arrays):
            raise InputError(f"{self._name} must give a list of the live NumPy arrays, and gave {type(given).__name__}")
        return list(map(np.asarray, arrays))

    def __call__(self, step: int) -> Arrays:
        if (size := bytes_of(arrays := self._arrays(step))) != self.size:
            raise InputError(f"{self._name} gave {self.size:,} bytes for step 0, but {size:,} for step {step:,}")
        return arrays


class Simulation:
    def __init__(self, checkpoint: Any, forward: Any, reverse: Any, reads: Callable[[int], Arrays] | None) -> None:
        self.forward, self._reverse = forward, reverse
        self.saved = _LiveArrays("checkpoint.get_data", checkpoint.get_data)
        self.restored = _LiveArrays("checkpoint.get_data_location", checkpoint.get_data_location)
        if self.saved.size != self.restored.size or not self.saved.size:
            raise InputError("the checkpoint's get_data and get_data_location must give the same bytes, and some")
        reads = reads or devito.arrays_read(forward, reverse, self.restored(0))
        self.can_tape, self.taped = reads is not None, _LiveArrays("reads", reads or (lambda _: []))

    def run(self, first: int, stop: int) -> None:
        self.forward.apply(t_start=first, t_end=stop)

    def follow(self, solution: Solution, stacks: Stacks) -> Generator[None]:
        """It pauses once, when the forward run is over."""
        assert solution.choice
        live = None  # The step whose tape is in the live arrays, and nowhere else.
        restored = None  # The place from which the state has just come.
        for event in stream(solution.tree, solution.choice):
            kind, step = event.kind, event.copy.place
            if event.copy.caller is None:
                if kind is Kind.REVERSE and event.segment:
                    yield
                continue
            if live is not None and (kind is Kind.RECORD or kind in _STORES):
                stacks[MEMORY].push(self.taped(live))
                live = None
            if kind in _STORES:
                stacks[_STORES[kind]].push(self.saved(step), is_there=restored == _STORES[kind])
            elif kind in _RESTORES:
                stacks[restored := _RESTORES[kind]].pop(self.restored(step))
            elif kind is Kind.RUN or kind is Kind.RECORD:
                self.run(step, step + event.calls)
                live, restored = step if kind is Kind.RECORD else None, None
            elif kind is Kind.WRITE_TAPE:
                stacks[DISK].push(self.taped(step))
                live = None
            elif kind is Kind.READ_TAPE:
                stacks[DISK].pop(self.taped(step))
                live = step
            elif kind is Kind.REVERSE:
                if live != step:
                    stacks[MEMORY].pop(self.taped(step))
                self._reverse.apply(t_start=step, t_end=step + 1)
                live = None
