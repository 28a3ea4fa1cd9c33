"""Count an operator's floating-point operations."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.utils.flop_counter import flop_registry, sdpa_backward_flop_count, sdpa_flop_count

from ctr.torch.runtime.operators import traits_of

_ATTENTION = "aten._scaled_dot_product_flash_attention_for_cpu"


def product_flops(operator: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> int:
    """Those of matrix products, convolutions and attention, by PyTorch's formulas; 0 for any other operator."""
    packet = getattr(operator, "overloadpacket", None)
    if packet in flop_registry:
        return flop_registry[packet](*args, **kwargs, out_val=result)
    # PyTorch lists its attention kernels for CUDA only.
    if str(packet) == _ATTENTION:
        return sdpa_flop_count(*(tensor.shape for tensor in args[:3]))
    if str(packet) == f"{_ATTENTION}_backward":
        return sdpa_backward_flop_count(*(tensor.shape for tensor in args[:4]))
    return 0


def flops(operator: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any, tensors: list[Tensor]) -> int:
    """As `product_flops`, but any other operator that is no view counts one for each element of its largest tensor."""
    if traits_of(operator) is None:
        return 0
    return product_flops(operator, args, kwargs, result) or max((tensor.numel() for tensor in tensors), default=0)
