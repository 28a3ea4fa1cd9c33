"""The part of a budget that a plan leaves free, since a later step may need more than the run that was measured."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import torch

from ctr.torch.measure.allocator import CUDA_UNSPLIT, Heap

_FOR_KERNELS = 0.02
"""For what real kernels take for themselves beyond the estimates that fake ones go by."""
_UNSPLIT = CUDA_UNSPLIT // 8
"""For each of CUDA's large blocks. What the allocator leaves on it depends on the history of its cache."""


@dataclass(frozen=True)
class Margin:
    share: float = 0.0
    """Of the peak."""
    fixed: int = 0

    def usable(self, budget: int) -> int:
        """How much of a budget a step may be seen to use."""
        return int((budget - self.fixed) / (1 + self.share))

    def needed(self, peak: int) -> int:
        """The least budget for a step that was seen to use this much."""
        return self.fixed + (ceil((peak + 1) * (1 + self.share)) if self.share else peak)


def margin_of(device: torch.device, is_fake: bool, resident: list[int], heap: Heap) -> Margin:
    """From the sizes of the blocks that outlast a step, and from a run that keeps no activations on the device."""
    share = _FOR_KERNELS * is_fake
    if device.type != "cuda":
        return Margin(share)
    is_large = heap.size > CUDA_UNSPLIT
    always = sum(size > CUDA_UNSPLIT for size in resident) + replace(heap, size=is_large.astype(np.int64)).live().max()
    # How many activations there are beside those is up to the scheme, but they are as large as the run's blocks.
    for_activations = _UNSPLIT * int(is_large.sum()) / max(int(heap.size.sum()), 1)
    return Margin(share + for_activations, max(int(_UNSPLIT * always - for_activations * sum(resident)), 0))
