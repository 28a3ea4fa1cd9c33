"""What a step computed, in a form small enough to keep: its losses, gradients and buffers."""

from collections import Counter

import numpy as np
import torch
from torch import Tensor

_BINS = 1021  # a prime, so that the rows of a matrix do not line up and cancel
_ROUNDING = 1e-6
_NOISE_FACTOR = 8
_GRADIENT_ROUNDINGS = 4
"""Backward kernels on an accelerator add in a free order. That flips a rounding only now and then, so two runs that
agree prove nothing."""
GRADIENT = "the gradient of "


def _sketch(tensor: Tensor) -> np.ndarray:
    """Every element added into one of a few bins. Distances between sketches follow those between tensors."""
    tensor = tensor.detach()
    if tensor.layout is not torch.strided:
        tensor = tensor.to_sparse_coo().coalesce().values()
    flat = (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).reshape(-1)
    dtype = torch.float64 if flat.dtype in (torch.float64, torch.int64) else torch.float32
    whole = flat.numel() // _BINS * _BINS
    parts = [flat[:whole].view(-1, _BINS).sum(0, dtype=dtype), flat[whole:].to(dtype)]
    values = torch.cat(parts).cpu().numpy().astype(np.float64)
    return np.nan_to_num(values, nan=0.0, posinf=0.0, neginf=0.0)


class Outcome:
    def __init__(self) -> None:
        self._sketches: dict[tuple[str, int], np.ndarray] = {}
        self._counts: Counter[str] = Counter()

    def add(self, name: str, tensor: Tensor) -> None:
        self._sketches[name, self._counts[name]] = _sketch(tensor)
        self._counts[name] += 1

    def _distance(self, other: "Outcome", key: tuple[str, int]) -> float:
        mine, theirs = self._sketches.get(key), other._sketches.get(key)
        if mine is None or theirs is None or mine.shape != theirs.shape:
            return np.inf
        return float(np.linalg.norm(mine - theirs))

    def _size(self, key: tuple[str, int]) -> float:
        return float(np.linalg.norm(self._sketches.get(key, 0.0)))

    def noise(self, repeat: "Outcome") -> float:
        """The relative difference from another run that nine tensors in ten stay below."""
        shares = [min(self._distance(repeat, key) / size, 1.0) for key in self._sketches if (size := self._size(key))]
        return float(np.quantile(shares, 0.9)) if shares else 0.0

    def difference(self, other: "Outcome", repeat: "Outcome", epsilon: float) -> str | None:
        """The name of something that `other` computed differently, beyond how `repeat` differs from this run.

        `epsilon` is that of the coarsest floating-point type in the step.
        """
        share = _ROUNDING + _NOISE_FACTOR * self.noise(repeat)
        # A gradient that cancels to nearly nothing has the rounding errors of a typical one.
        typical = float(np.median([self._size(key) for key in self._sketches if key[0].startswith(GRADIENT)] or [0]))
        for key in self._sketches | other._sketches:
            allowed = _NOISE_FACTOR * self._own_noise(repeat, key) + share * self._size(key)
            if key[0].startswith(GRADIENT):
                allowed += _GRADIENT_ROUNDINGS * epsilon * max(self._size(key), typical)
            if self._distance(other, key) > allowed:
                return key[0]
        return None

    def _own_noise(self, repeat: "Outcome", key: tuple[str, int]) -> float:
        return self._distance(repeat, key) if key in self._sketches or key in repeat._sketches else 0.0
