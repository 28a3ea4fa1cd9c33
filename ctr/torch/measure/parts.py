"""Take any tensor apart into plain ones, without running code of its class, which might quantize it again."""

from collections.abc import Iterable

import torch
from torch import Tensor, UntypedStorage

from ctr.torch import compat
from ctr.torch.runtime.objects import tensors_in


def plain_parts(tensor: Tensor) -> list[Tensor]:
    """Those that hold its elements, and those in its attributes, such as a quantized weight's scales."""
    tensor = compat.local_part(tensor)
    if compat.is_fake(tensor) or (type(tensor) is Tensor and compat.is_plain(tensor) and not vars(tensor)):
        return [tensor]
    found, parts = {id(tensor): tensor}, []
    with compat.without_modes(), compat.without_subclasses():
        for whole in (pending := [tensor]):
            parts += _own_parts(whole)
            names = whole.__tensor_flatten__()[0] if hasattr(whole, "__tensor_flatten__") else ()
            for inner in tensors_in([vars(whole), *(getattr(whole, name) for name in names)]):
                if id(inner) not in found:
                    found[id(inner)] = inner
                    pending.append(inner)
    return parts


def storages_of(tensors: Iterable[Tensor]) -> list[UntypedStorage]:
    """Each once."""
    return list({part.untyped_storage(): None for tensor in tensors for part in plain_parts(tensor)})


def as_bytes(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _own_parts(tensor: Tensor) -> list[Tensor]:
    is_subclass = compat.has_own_dispatch(type(tensor))
    if tensor.layout is not torch.strided:
        return [] if is_subclass else _sparse_parts(tensor)
    is_own = is_subclass and tensor.data_ptr() > tensor.storage_offset() * tensor.element_size()
    if not (compat.has_storage(tensor) or tensor.is_nested or is_own):
        return []  # It only wraps other tensors, or has no data.
    storage = tensor.untyped_storage()
    if tensor.is_quantized or tensor.is_nested:
        return [as_bytes(storage)]
    plain = torch.empty(0, dtype=tensor.dtype, device=storage.device)
    if storage.nbytes():  # Setting one that has been emptied would grow it again.
        return [plain.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())]
    return [plain.set_(storage)]


def _sparse_parts(tensor: Tensor) -> list[Tensor]:
    if tensor.is_sparse:
        return compat.sparse_parts(tensor)
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.detach().values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.detach().values()]
    return []
