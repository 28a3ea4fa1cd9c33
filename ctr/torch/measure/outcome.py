"""What a step computed, in a form small enough to keep: its losses, gradients and buffers."""

from collections import Counter
from dataclasses import dataclass
from itertools import filterfalse
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ctr.torch import compat
from ctr.torch.measure.parts import plain_parts

LOSS, GRADIENT, OUTSIDE = "the loss", "the gradient of ", " outside the model"
_BINS = 1021  # a prime, so that the rows of a matrix do not line up and cancel
_ROUNDING = 1e-6
_NOISE_FACTOR = 8
_GRADIENT_ROUNDINGS = 4
_SUMMABLE = (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32)
_LARGEST = 1e290
"""A sum of these does not overflow."""

Key = tuple[str, int]
"""A tensor's name, and how many of that name came before it."""


class Sketch(NamedTuple):
    """Every element added into one of a few bins. Distances between sketches follow those between tensors."""

    sums: np.ndarray
    """Of the finite elements."""
    others: bytes = b""
    """How many in each bin are NaN, infinity and minus infinity, if any are."""

    @staticmethod
    def of(part: Tensor) -> "Sketch":
        flat = (torch.view_as_real(part) if part.is_complex() else part).reshape(-1)
        if flat.dtype not in _SUMMABLE:
            flat = flat.contiguous().view(torch.uint8)
        sums = _binned(flat, torch.float64 if flat.element_size() == 8 else torch.float32)
        if np.isfinite(sums).all():
            return Sketch(sums)
        counts = np.array([_binned(test(flat), torch.int64) for test in (torch.isnan, torch.isposinf, torch.isneginf)])
        finite = flat.double().nan_to_num(0, 0, 0).clamp_(-_LARGEST, _LARGEST)
        return Sketch(_binned(finite, torch.float64), counts.tobytes() if counts.any() else b"")


def _binned(flat: Tensor, dtype: torch.dtype) -> np.ndarray:
    whole = flat.numel() // _BINS * _BINS
    parts = [flat[:whole].view(-1, _BINS).sum(0, dtype=dtype), flat[whole:].to(dtype)]
    return torch.cat(parts).cpu().numpy().astype(np.float64)


class Outcome:
    def __init__(self) -> None:
        self.sketches: dict[Key, Sketch] = {}
        self._counts: Counter[str] = Counter()

    def add(self, name: str, tensor: Tensor) -> None:
        with torch.no_grad(), compat.without_modes(), compat.without_subclasses():
            if type(tensor) is Tensor:
                tensor = tensor.coalesce() if tensor.is_sparse else tensor.resolve_conj().resolve_neg()
            for part in filterfalse(compat.is_fake, plain_parts(tensor)):
                self.sketches[name, self._counts[name]] = Sketch.of(part.detach())
                self._counts[name] += 1

    def forget_strays(self, other: "Outcome") -> None:
        """The leaves that a step makes for itself, as with `detach`, are known only in the run that is watched."""
        strays = {key for key in self.sketches.keys() - other.sketches.keys() if key[0].endswith(OUTSIDE)}
        self.sketches = {key: sketch for key, sketch in self.sketches.items() if key not in strays}

    def distance(self, other: "Outcome", key: Key) -> float:
        mine, theirs = self.sketches.get(key), other.sketches.get(key)
        if mine is None or theirs is None:
            return 0.0 if mine is theirs else np.inf
        if mine.sums.shape != theirs.sums.shape or mine.others != theirs.others:
            return np.inf
        return float(np.hypot.reduce(mine.sums - theirs.sums))

    def size(self, key: Key) -> float:
        return float(np.hypot.reduce(self.sketches[key].sums)) if key in self.sketches else 0.0


@dataclass
class Reference:
    """Two or more runs of the plain step. How they differ from the first is the step's own noise."""

    runs: list[Outcome]
    epsilon: float
    """That of the coarsest floating-point type in the step."""

    def _noise(self, key: Key) -> float:
        return max(self.runs[0].distance(other, key) for other in self.runs[1:])

    def noise(self) -> float:
        """The relative difference between the runs that nine tensors in ten stay below."""
        first = self.runs[0]
        shares = [min(self._noise(key) / size, 1.0) for key in first.sketches if (size := first.size(key))]
        return float(np.quantile(shares, 0.9)) if shares else 0.0

    def is_repeatable(self) -> bool:
        """Whether all runs begin with the same loss, as far as a free order of sums allows."""
        key = LOSS, 0
        return self._noise(key) <= _ROUNDING * self.runs[0].size(key)

    def is_exactly(self, outcome: Outcome) -> bool:
        return not any(run.distance(outcome, key) for run in self.runs for key in run.sketches | outcome.sketches)

    def difference(self, outcome: Outcome, is_lenient: bool = False, to: Outcome | None = None) -> str | None:
        """The name of the first thing in the outcome that differs from the first run, or `to`, by more than the noise.

        A backward kernel on an accelerator adds in a free order. That flips a rounding only now and then, so runs
        that agree do not rule it out. A lenient comparison allows for it in the coarsest type.
        """
        first, share = to or self.runs[0], _ROUNDING + _NOISE_FACTOR * self.noise()
        epsilon = self.epsilon if is_lenient else min(self.epsilon, torch.finfo(torch.float32).eps)
        # A gradient that cancels to nearly nothing has the rounding errors of a typical one.
        typical = float(np.median([first.size(key) for key in first.sketches if key[0].startswith(GRADIENT)] or [0]))
        for key in first.sketches | outcome.sketches:
            allowed = _NOISE_FACTOR * self._noise(key) + share * first.size(key)
            if key[0].startswith(GRADIENT):
                allowed += _GRADIENT_ROUNDINGS * epsilon * max(first.size(key), typical)
            if first.distance(outcome, key) > allowed:
                return key[0]
        return None
