"""Run a scheme while checking that each replay saves the values that the first run saved."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from ctr.torch.allocator import Meter
from ctr.torch.joint import JointCall
from ctr.torch.objects import is_plain
from ctr.torch.routing import RoutedForward, Router, Schedule

_SAMPLES = 128


def _sample(tensor: Tensor) -> list[float]:
    # Bytes are kernels' workspaces, parts of which are never written.
    if not is_plain(tensor) or tensor.dtype is torch.uint8:
        return []
    stride = max(tensor.numel() // _SAMPLES - 1, 1) | 1  # odd, so that it does not stay in one column
    if tensor.is_contiguous():
        return tensor.detach().view(-1)[::stride].tolist()
    return tensor.detach().take(torch.arange(0, tensor.numel(), stride, device=tensor.device)).tolist()


class Verifier(Router):
    """`tolerance` is the relative difference that the step's own nondeterminism may explain."""

    def __init__(self, schedule: Schedule, meter: Meter, tolerance: float) -> None:
        super().__init__(schedule)
        self.meter, self.tolerance = meter, tolerance
        self.differing: set[str] = set()
        self.extra_seconds = 0.0
        """Spent on replays, and on preparing for them."""
        self._samples: weakref.WeakKeyDictionary[JointCall, list[list[float]]] = weakref.WeakKeyDictionary()

    def run(self, call_id: str, patch: RoutedForward, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        began = self.meter.read_clock()
        try:
            return super().run(call_id, patch, args, kwargs)
        finally:
            if call_id in self.joint:
                self._count_extra(self.meter.read_clock() - began)

    def _count_extra(self, seconds: float) -> None:
        """A joint call's time, less that of its forward, is preparation. Within a replay it is counted already."""
        if torch._C._current_graph_task_id() == -1:
            self.extra_seconds += seconds

    @contextmanager
    def around(self, counts: dict[str, int], joint: frozenset[str], call: JointCall, replaying: bool) -> Iterator[None]:
        samples: list[list[float]] = []
        # These are the checkpoint's hooks. Only the innermost pair is called, so ours must pass each tensor on.
        pack, unpack = torch._C._autograd._top_saved_tensors_default_hooks(True)

        def sample_and_pack(tensor: Tensor) -> Any:
            with self.meter.pause():
                samples.append(_sample(tensor))
            return pack(tensor)

        began = self.meter.read_clock()
        try:
            with super().around(counts, joint, call, replaying), saved_tensors_hooks(sample_and_pack, unpack):
                yield
        finally:
            if not replaying:
                self._samples[call] = samples
                self._count_extra(began - self.meter.read_clock())
            else:
                self.extra_seconds += self.meter.read_clock() - began
                with self.meter.pause():
                    if not self._agree(self._samples.get(call, samples), samples):
                        self.differing.add(call.id)

    def _agree(self, first: list[list[float]], replayed: list[list[float]]) -> bool:
        return first == replayed or (len(first) == len(replayed) and all(map(self._close, first, replayed)))

    def _close(self, first: list[float], replayed: list[float]) -> bool:
        if len(first) != len(replayed):
            return False
        a, b = np.nan_to_num(np.array([first, replayed]) * 1.0, posinf=0.0, neginf=0.0)
        return bool(np.abs(a - b).max(initial=0) <= self.tolerance * np.abs(a).max(initial=0))
