"""Let one rank of a sharded model run its step alone, as often as its own planning needs.

Its collectives act as if every rank held what this one does. That takes the memory and the arithmetic of a real step.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ctr.torch import compat


def _gather(whole: Tensor, part: Tensor, *options: object) -> Tensor:
    for place in whole.view(-1, *part.shape):  # FSDP's part is one of them.
        place.copy_(part)
    return whole


def _scatter(part: Tensor, whole: Tensor, *options: object) -> Tensor:
    summed = whole.clone() if whole.is_cpu else whole  # Gloo sums in a copy, and NCCL in place.
    part.copy_(summed.view(-1, *part.shape)[0])
    return part


def _reduce(tensors: list[Tensor], *options: object) -> list[Tensor]:
    return tensors


_KERNELS: dict[str, Callable[..., Any]] = {
    "_allgather_base_": _gather,
    "_reduce_scatter_base_": _scatter,
    "allreduce_": _reduce,
}
ANSWERED = {*_KERNELS, "all_reduce", "all_gather_into_tensor", "wait_tensor", "_wrap_tensor_autograd"}
"""With the functional collectives that come down to them."""


@contextmanager
def alone() -> Iterator[None]:
    thread = threading.get_ident()

    def answer(name: str, keys: Any, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread and compat.backward_pass() < 0:  # It may be saving a checkpoint.
            return compat.redispatch(getattr(torch.ops.c10d, name).default, keys, *args, **kwargs)
        with torch.no_grad():
            return _KERNELS[name](*args), compat.finished_work()

    with compat.replacing_kernels("c10d", {name: partial(answer, name) for name in _KERNELS}):
        yield
