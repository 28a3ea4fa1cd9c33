"""Time steps under a plan, as it will be applied, against plain steps that nothing of this package takes part in."""

import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from math import sqrt
from statistics import mean, median, stdev
from typing import NamedTuple

from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from ctr import InputError
from ctr.torch.measure.allocator import Meter, is_shortage
from ctr.torch.measure.host import free_memory, queued_seconds
from ctr.torch.measure.rehearsal import SHARE_FOR_ACTIVATIONS, Rehearsal, Step
from ctr.torch.measure.stash import Stashed
from ctr.torch.measure.survey import Gradients, Survey
from ctr.torch.runtime.guard import BudgetWarning
from ctr.torch.runtime.objects import address
from ctr.torch.runtime.stack import with_roomy_stack

_FEWEST_PAIRS, _MOST_PAIRS = 2, 25
_PRECISION, _FEWEST_TO_AGREE = 0.02, 6
"""Timing ends once the standard error of the slowdown is this share of it. Fewer pairs agree by chance too often."""
_PATIENCE = 3.0
"""Or once they have taken this many seconds."""
_PURPOSE = "timing the plan and the plain step"


class Timing(NamedTuple):
    plain: float
    """In seconds."""
    slowdown: float
    is_stashed: bool
    """Whether the plain step did not fit, and so had its saved tensors moved away while the clock stood still."""


class Timer:
    def __init__(self, rehearsal: Rehearsal, step: Step, survey: Survey, accumulating: bool) -> None:
        self.rehearsal, self.step, self._is_compiled = rehearsal, step, survey.is_compiled
        self._with_gradients = accumulating or survey.gradients is Gradients.KEPT
        self._is_hurried = not survey.reference.is_repeatable()
        """Whether each run may use up a batch."""
        # A device can run out of memory and go on, but a process that fills the host's is killed.
        needed = survey.plain_peak - survey.footprint.resident
        self._may_fit = survey.device.type == "cuda" or needed < SHARE_FOR_ACTIVATIONS * free_memory()

    def against_plain(self, apply: Callable[[nn.Module], object]) -> Timing | None:
        """In turns, so that a slow spell of the machine falls on both. None if the plain step finds no room at all."""
        rehearsal, pairs, began = self.rehearsal, list[tuple[float, float]](), time.monotonic()
        rehearsal.reset(_PURPOSE)
        apply(rehearsal.model)
        applied, is_compiling = rehearsal.applied(), self._is_compiled
        while True:
            with warnings.catch_warnings(action="ignore", category=BudgetWarning):
                planned = self._seconds()
            if (plain := self.plain_seconds() or self._stashed_seconds()) is None:
                return None
            if is_compiling:  # The first pair has timed the compiler.
                is_compiling, began = False, time.monotonic()
            else:
                pairs.append((plain, planned))
            is_late = self._is_hurried or time.monotonic() - began > _PATIENCE
            if pairs and (not self._may_fit or _is_enough(pairs, is_late)):
                break
            rehearsal.reset(_PURPOSE)
            applied()
        pairs = pairs[len(pairs) > _FEWEST_PAIRS :]  # The first warms up.
        return Timing(median(plain for plain, _ in pairs), median(b / a for a, b in pairs), not self._may_fit)

    def plain_seconds(self) -> float | None:
        """Of one plain step, if that fits."""
        if self._may_fit:
            self.rehearsal.reset(_PURPOSE)
            try:
                return self._seconds()
            except (RuntimeError, MemoryError) as error:
                if not is_shortage(error):
                    raise
                self._may_fit = False
        return None

    def _stashed_seconds(self) -> float | None:
        self.rehearsal.reset("timing the plain step, which does not fit")
        with suppress(InputError):  # The temporary folder is full.
            return self._seconds(self._stashing)
        return None

    def _seconds(self, context: Callable[[Meter], AbstractContextManager[object]] = nullcontext) -> float:
        """On CPU, less the time that other processes had the processor."""
        rehearsal, meter = self.rehearsal, Meter(self.rehearsal.device)
        rehearsal.allocate_leftovers(self._with_gradients)
        began, queued = time.perf_counter(), queued_seconds()
        with context(meter):
            with_roomy_stack(rehearsal.run_unwatched, self.step, meter, compiled=self._is_compiled)
        lost = (queued_seconds() - queued) / (time.perf_counter() - began)
        return meter.seconds * (1 - lost if rehearsal.device.type == "cpu" else 1)

    def _stashing(self, meter: Meter) -> saved_tensors_hooks:
        stash, model = self.rehearsal.stash, self.rehearsal.model
        resident = {0, *map(address, (*model.parameters(), *model.buffers()))}
        stash.clear()

        def pack(tensor: Tensor) -> Stashed | Tensor:
            with meter.pause():
                return tensor.detach() if address(tensor) in resident else stash.put_once(tensor)

        def unpack(saved: Stashed | Tensor) -> Tensor:
            with meter.pause():
                return saved if isinstance(saved, Tensor) else stash.get(saved)

        return saved_tensors_hooks(pack, unpack)


def _is_enough(pairs: list[tuple[float, float]], is_late: bool) -> bool:
    ratios = [planned / plain for plain, planned in pairs]
    if len(pairs) == _MOST_PAIRS or (is_late and len(pairs) > _FEWEST_PAIRS):
        return True
    warm, fewest = (ratios, _FEWEST_PAIRS) if is_late else (ratios[1:], _FEWEST_TO_AGREE)
    return len(warm) >= fewest and stdev(warm) / sqrt(len(warm)) < _PRECISION * mean(warm)
