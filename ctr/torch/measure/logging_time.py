"""The host's work for a plan, beside the arithmetic.

Only one operator's logging is timed. The rest keeps nearly the same proportion to that on any machine, and timing each
part by itself would take differences that drown in noise. `benchmarks/test_torch_slowdown.py` checks the proportions.
"""

import time
from collections.abc import Callable
from functools import cache
from statistics import median
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ctr.torch.runtime.intercept.router import Router, follow
from ctr.torch.runtime.native import Checkpointed
from ctr.torch.runtime.schedule import StepSchedule

_OPERATORS, _REPEATS = 48, 15
_IN_A_MODEL = 2
"""Among a model's other code, a checkpoint takes at least this many times as long as in a loop of its own."""


class HostTimes(NamedTuple):
    """Every step pays for its calls, operators and saved tensors, whatever is recomputed."""

    call: float
    operator: float
    save: float
    checkpoint: float
    """For each joint call, stretch, or piece of a call."""
    replayed: float
    """For each operator that is run again."""


_PROPORTIONS = HostTimes(call=2.5, operator=0.6, save=1.4, checkpoint=10.0, replayed=0.6)
"""To the time that the log adds to a sine, in a loop that keeps its code in the caches."""


class _Sines(nn.Module):
    def __init__(self, count: int = _OPERATORS) -> None:
        super().__init__()
        self.count = count

    def forward(self, x: Tensor) -> Tensor:
        for _ in range(self.count):
            x = x.sin()
        return x


@cache
def host_times() -> HostTimes:
    """In seconds."""
    plain, logged = _Sines(), _Sines()
    follow(logged, Router(logged, StepSchedule({"model": 1})))
    with torch.enable_grad():
        unit = median(_seconds(logged) - _seconds(plain) for _ in range(_REPEATS)) / _OPERATORS
    return HostTimes(*(max(unit, 0.0) * proportion for proportion in _PROPORTIONS))


@cache
def native_times() -> HostTimes:
    """What PyTorch's `checkpoint` takes for itself and for each saved tensor. Other calls cost nothing."""
    added = []
    for sines in (_Sines(1), _Sines()):
        with torch.enable_grad():
            added.append(median(_seconds(Checkpointed(sines).forward) - _seconds(sines) for _ in range(_REPEATS)))
    return HostTimes(0.0, 0.0, 0.0, _IN_A_MODEL * max(added[0], 0.0), max(added[1] - added[0], 0.0) / _OPERATORS)


def _seconds(model: Callable[[Tensor], Tensor]) -> float:
    x = torch.ones((), device="cpu", requires_grad=True)
    began = time.perf_counter()
    model(x).backward()
    return time.perf_counter() - began
