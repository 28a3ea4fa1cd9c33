"""What PyTorch's kernels allocate for themselves, which fake tensors do not show.

The rules are rounded up from the profiler's events. Kernels that are not named here took next to nothing.
"""

from collections.abc import Sequence
from math import ceil
from typing import Any

import torch
from torch import Tensor

from ctr.torch.runtime.objects import flat_tensors
from ctr.torch.runtime.operators import Traits, traits_of

CUBLAS_WORKSPACES = 2 * (32 + 1) * 2**20
"""cuBLAS and cuBLASLt each keep one for the forward pass's thread and one for the backward pass's, as on an H100."""
_LONG_COLUMN, _MOST_STAGED = 1024, 160 * 2**20
"""CUDA sums columns of this length in parts, as for the gradient of a bias, and holds up to that many bytes of them."""
_RNN_RESERVE, _RNN_SCRATCH = 16, 5
"""Times the size of a layer's output."""


def workspace(operator: Any, args: Sequence[Any], result: Any, device: torch.device) -> int:
    """In bytes, beyond its results."""
    traits, given, made = traits_of(operator), flat_tensors(args), flat_tensors(result)
    if traits is None or not given or not made:
        return 0
    if traits.name == "convolution":  # Operands and results are copied to and from the layouts of oneDNN or cuDNN.
        return max(given[0].nbytes, 2 * made[0].nbytes) + given[1].nbytes
    if traits.name == "convolution_backward":
        return 2 * max(given[0].nbytes, given[1].nbytes) + given[2].nbytes
    return (_on_cuda if device.type == "cuda" else _on_cpu)(traits, given, made)


def _on_cuda(traits: Traits, given: list[Tensor], made: list[Tensor]) -> int:
    name, first = traits.name, given[0]
    if name == "sum" and first.numel() >= _LONG_COLUMN * made[0].numel() and made[0].numel() > 1:
        return min(8 * first.numel(), _MOST_STAGED)
    if name == "embedding_dense_backward":
        return 5 * first.numel()
    if name.startswith("_scaled_dot_product") and name.endswith("backward"):
        # The queries' gradient is summed in tiles of single precision. Grouped keys and values get one for each head.
        (batch, heads, length, width), keys = given[1].shape, given[2]
        tiles, groups = batch * heads * ceil(length / 128) * ceil(width / 64), heads // keys.shape[1]
        return tiles * 128 * (64 + 2) * 4 + 2 * keys.nbytes * groups * (groups > 1)
    return 0


def _on_cpu(traits: Traits, given: list[Tensor], made: list[Tensor]) -> int:
    name, first = traits.name, given[0]
    if traits.is_pointwise:  # Operands are converted to the type of the result.
        others = (tensor for tensor in given if tensor.dtype != made[0].dtype and tensor.is_floating_point())
        return sum(tensor.numel() for tensor in others) * made[0].itemsize * made[0].is_floating_point()
    if name == "native_batch_norm_backward":
        return first.nbytes
    if name == "_safe_softmax":
        return first.numel()
    if name == "mean" and first.itemsize == 2:
        return 2 * first.nbytes
    if name.startswith("mkldnn_rnn_layer"):
        return _RNN_SCRATCH * (made[0] if name == "mkldnn_rnn_layer" else given[7]).nbytes
    if name.startswith("_scaled_dot_product_flash_attention_for_cpu"):  # Each thread has tiles of scores.
        length = first.shape[-2]
        rows = min(length, 256 if length >= 768 else 64 if length >= 192 else 32)
        tiles = (2 if name.endswith("backward") else 1) * (2 if first.itemsize == 2 else 1)
        return torch.get_num_threads() * tiles * 4 * rows * min(length, 512)
    return 0


def with_reserve(operator: Any, result: Any) -> Any:
    """An LSTM saves its gates in a tensor whose size only oneDNN knows, and which a fake result leaves empty."""
    if operator is torch.ops.aten.mkldnn_rnn_layer.default:
        return (*result[:3], result[3].new_empty(_RNN_RESERVE * result[0].nbytes))
    return result
