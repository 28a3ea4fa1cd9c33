"""Make a step on fake CPU tensors run the operators that it would on CUDA.

PyTorch cannot differentiate for a device that it lacks, so fake CUDA tensors need a GPU. What is imitated here are the
choices that change a step's memory the most. In the others, such as RMS norm and recurrent cells, the CPU needs more.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ctr.torch import compat

aten = torch.ops.aten
_CPU = torch.device("cpu")
_WIDEST_FLASH, _ALIGNED_BYTES, _ALIGNED_MASK = 256, 16, 8
_IN_SINGLE_PRECISION = (
    *("layer_norm", "group_norm", "softmax.int", "log_softmax.int", "logsumexp", "softplus", "cosine_similarity"),
    *("pow.Tensor_Scalar", "exp", "expm1", "log", "log1p", "rsqrt", "reciprocal", "linalg_vector_norm"),
    *("sum", "sum.dim_IntList", "cumsum", "cumprod", "upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_bicubic2d", "upsample_trilinear3d", "rms_norm"),
)
"""Under CUDA's autocast, but not under the CPU's."""


@contextmanager
def imitating_cuda() -> Iterator[None]:
    fused: dict[str, Callable[..., Tensor]] = {"scaled_dot_product_attention": _attention, "dropout": _dropout}
    widened = {name: partial(_widened, attrgetter(name)(aten)) for name in _IN_SINGLE_PRECISION}
    begin_autocast: Callable[..., None] = torch.autocast.__init__

    def autocast(self: torch.autocast, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        begin_autocast(self, "cpu", dtype or torch.get_autocast_dtype(device_type), *args, **kwargs)

    with (
        compat.overriding_kernels("AutogradCPU", fused),
        compat.overriding_kernels("AutocastCPU", widened),
        compat.foreach_on_cpu(),
        mock.patch.object(torch.autocast, "__init__", autocast),
        _OnCpu(),
    ):
        yield


class _OnCpu(TorchFunctionMode):
    """The step may name the GPU that it is written for."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.cuda:
            return args[0]
        kwargs = {name: _on_cpu(value) for name, value in (kwargs or {}).items()}
        return func(*(map(_on_cpu, args) if func is Tensor.to else args), **kwargs)


def _on_cpu(item: Any) -> Any:
    return _CPU if isinstance(item, str | torch.device) and str(item).startswith("cuda") else item


def _widened(operator: Any, *args: Any, **kwargs: Any) -> Any:
    with compat.without_autocast():
        return operator(*(arg.float() if _is_half(arg) else arg for arg in args), **kwargs)


def _is_half(item: object) -> bool:
    return isinstance(item, Tensor) and item.dtype in (torch.float16, torch.bfloat16)


def _dropout(tensor: Tensor, probability: float, is_training: bool) -> Tensor:
    """Its mask takes one byte for each element."""
    if is_training and 0 < probability < 1:
        return aten.native_dropout(tensor, probability, is_training)[0]
    return aten.dropout.default.decompose(tensor, probability, is_training)


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """The first of CUDA's kernels that takes these arguments. Only the last one keeps the scores."""
    if not compat.is_fake(q):
        options = {"scale": scale, "enable_gqa": enable_gqa}
        return aten.scaled_dot_product_attention.default.decompose(q, k, v, mask, dropout, is_causal, **options)
    is_fusable = q.dim() == 4 and q.itemsize <= 4 and all(each.stride(-1) == 1 for each in (q, k, v))
    if is_fusable and _is_half(q) and mask is None and q.shape[-1] == v.shape[-1] <= _WIDEST_FLASH:
        return aten._scaled_dot_product_flash_attention(q, k, v, dropout, is_causal, scale=scale)[0]
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.where(mask, q.new_zeros(()), -torch.inf)
    if not is_fusable or q.shape[1] != k.shape[1] or q.shape[-1] * q.itemsize % _ALIGNED_BYTES:
        math = aten._scaled_dot_product_attention_math
        return math(q, k, v, mask, dropout, is_causal, scale=scale, enable_gqa=enable_gqa)[0]
    if mask is not None:
        if any(stride % _ALIGNED_MASK for stride in mask.stride()[:-1]) or mask.stride(-1) != 1:
            width = mask.shape[-1]
            mask = torch.nn.functional.pad(mask, (0, _ALIGNED_MASK - width % _ALIGNED_MASK))[..., :width]
        mask = mask.expand(*q.shape[:3], k.shape[2])
    is_trained = torch.is_grad_enabled() and any(each.requires_grad for each in (q, k, v))
    return aten._scaled_dot_product_efficient_attention(q, k, v, mask, is_trained, dropout, is_causal, scale=scale)[0]
