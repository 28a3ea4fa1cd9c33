"""What PyTorch's kernels allocate for themselves, which fake tensors do not show.

The rules are rounded up from the profiler's events. Kernels that are not named here took next to nothing.
"""

import re
from collections.abc import Sequence
from math import ceil
from typing import Any

import torch
from torch import Tensor

from ctr.torch.runtime.objects import flat_tensors
from ctr.torch.runtime.operators import Traits, traits_of

CUBLAS_WORKSPACES = 2 * (32 + 1) * 2**20
"""cuBLAS and cuBLASLt each keep one for the forward pass's thread and one for the backward pass's, as on an H100."""
_LONG_COLUMN, _MANY_COLUMNS, _MOST_STAGED = 1024, 128, 160 * 2**20
"""CUDA sums long columns in parts, as for the gradient of a bias. It holds fewer parts of few columns."""
_RNN_RESERVE, _RNN_SCRATCH = 16, 5
"""Times the size of a layer's output."""
_NEEDS_CONTIGUOUS = re.compile(r"(layer|group|rms)_norm|softmax|embedding_dense_backward")
_STAGES = {
    **dict.fromkeys(("mse_loss", "smooth_l1_loss", "huber_loss", "logsumexp"), 1),
    **dict.fromkeys(("binary_cross_entropy_with_logits", "roll"), 2),
}
"""How many tensors as large as their input these hold at once, their result among them if it is as large."""


def workspace(operator: Any, args: Sequence[Any], result: Any, device: torch.device) -> int:
    """In bytes, beyond its results."""
    traits, given, made = traits_of(operator), flat_tensors(args), flat_tensors(result)
    if traits is None or not given or not made:
        return 0
    if traits.name == "convolution":  # Operands and results are copied to and from the layouts of oneDNN or cuDNN.
        return max(given[0].nbytes, 2 * made[0].nbytes) + given[1].nbytes
    if traits.name == "convolution_backward":
        return 2 * max(given[0].nbytes, given[1].nbytes) + given[2].nbytes
    own = (_on_cuda if device.type == "cuda" else _on_cpu)(traits, given, made)
    return own + _on_either(traits.name, given, made[0])


def _on_either(name: str, given: list[Tensor], result: Tensor) -> int:
    first = given[0]
    if _NEEDS_CONTIGUOUS.search(name):
        return sum(tensor.nbytes for tensor in given if not tensor.is_contiguous())
    if name in _STAGES:
        return max(_STAGES[name] * first.nbytes - result.nbytes, 0)
    if name == "where":
        return _converted(given[1:], result)
    return _converted(given, result) if name == "sum" and not first.is_floating_point() else 0


def _converted(operands: list[Tensor], result: Tensor) -> int:
    return sum(tensor.numel() for tensor in operands if tensor.dtype != result.dtype) * result.itemsize


def _on_cuda(traits: Traits, given: list[Tensor], made: list[Tensor]) -> int:
    name, first = traits.name, given[0]
    if name == "_softmax_backward_data":  # It begins with the product of its operands.
        return first.nbytes
    if name in ("sum", "mean") and first.numel() >= _LONG_COLUMN * (columns := made[0].numel()) and columns > 1:
        return min(int(8 * first.numel() * min(columns / _MANY_COLUMNS, 1) ** 2), _MOST_STAGED)
    if name == "embedding_dense_backward":
        return 5 * first.numel()
    if name.startswith("_scaled_dot_product") and name.endswith("backward"):
        # The queries' gradient is summed in tiles of single precision. Grouped keys and values get one for each head.
        (batch, heads, length, width), keys = given[1].shape, given[2]
        tiles, groups = batch * heads * ceil(length / 128) * ceil(width / 64), heads // keys.shape[1]
        return tiles * 128 * (64 + 2) * 4 + 2 * keys.nbytes * groups * (groups > 1) + 2 * _reordered(first)
    return 0


def _on_cpu(traits: Traits, given: list[Tensor], made: list[Tensor]) -> int:
    name, first = traits.name, given[0]
    if traits.is_pointwise and made[0].is_floating_point() and not name.startswith(("where", "masked_fill")):
        return _converted(given, made[0])
    if name == "native_batch_norm_backward":
        return first.nbytes
    if name == "_safe_softmax":
        return first.numel()
    if name.endswith(("mean", "_loss", "with_logits")) and first.itemsize == 2:  # It sums in single precision.
        return 2 * first.nbytes
    if name.startswith("mkldnn_rnn_layer"):
        return _RNN_SCRATCH * (made[0] if name == "mkldnn_rnn_layer" else given[7]).nbytes
    if name.startswith("_scaled_dot_product_flash_attention_for_cpu"):  # Each thread has tiles of scores.
        length = first.shape[-2]
        rows = min(length, 256 if length >= 768 else 64 if length >= 192 else 32)
        tiles = (2 if name.endswith("backward") else 1) * (3 if first.itemsize == 2 else 1)
        copied = _reordered(first) if name.endswith("backward") else 0
        return torch.get_num_threads() * tiles * 4 * rows * min(length, 512) + copied
    return 0


def _reordered(gradient: Tensor) -> int:
    """Attention wants the heads of each token side by side."""
    _, heads, _, width = gradient.shape
    return 0 if gradient.stride()[1:] == (width, heads * width, 1) else gradient.nbytes


def with_reserve(operator: Any, operands: list[Tensor], result: Any) -> Any:
    """The result with all the storage that a real one has."""
    aten = torch.ops.aten
    if operator is aten.mkldnn_rnn_layer.default:  # It saves its gates in a tensor whose size only oneDNN knows.
        return (*result[:3], result[3].new_empty(_RNN_RESERVE * result[0].nbytes))
    if operator in (aten.mse_loss.default, aten.smooth_l1_loss.default):  # They reduce within their terms' storage.
        return result.new_empty(operands[0].numel()).resize_(result.shape)
    return result
