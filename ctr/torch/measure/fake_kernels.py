"""Run operators on fake tensors. A large model repeats a few calls, whose results are made from notes of the first."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ctr import InputError
from ctr.torch import compat
from ctr.torch.measure.workspaces import with_reserve

_PLAIN = (int, float, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)


class _Result(NamedTuple):
    operand: int | None
    """The one whose storage it shares."""
    is_operand: bool
    size: int
    """Of its storage."""
    dtype: torch.dtype
    device: torch.device
    geometry: tuple[Any, ...]


def _described(item: Any) -> Any:
    if isinstance(item, Tensor):
        return item.dtype, item.shape, item.stride(), item.storage_offset(), compat.fake_device(item), item.is_conj()
    if isinstance(item, list | tuple):
        return tuple(map(_described, item))
    return (type(item), item) if isinstance(item, _PLAIN) else type(item)


class FakeKernels:
    def __init__(self) -> None:
        self._mode = compat.new_fake_mode()
        self._notes: dict[object, list[_Result]] = {}

    def like(self, tensor: Tensor, device: torch.device) -> Tensor:
        storage = torch.UntypedStorage(tensor.untyped_storage().nbytes(), device="meta")
        return compat.fake_on(self._mode, storage, tensor.dtype, device, _geometry(tensor))

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any], operands: list[Tensor]) -> Any:
        """The operands are all tensors among the arguments, and are fake."""
        key = id(operator), _described(args), _described(tuple(kwargs.items()))
        if (notes := self._notes.get(key)) is not None:
            results = [self._made(note, operands) for note in notes]
            return results[0] if len(results) == 1 else tuple(results)
        before = list(map(_geometry, operands))
        try:
            result = with_reserve(operator, operands, compat.run_faked(self._mode, operator, args, kwargs))
        except Exception as error:
            if not compat.is_about_data(error):
                raise
            raise InputError(
                f"the step's shapes or branches depend on data, in {operator}, and a model on the meta device has "
                "none; plan it with real weights"
            ) from error
        results = list(result) if type(result) is tuple and len(result) > 1 else [result]
        is_simple = all(isinstance(each, Tensor) and compat.is_plain(each) for each in results)
        if is_simple and before == list(map(_geometry, operands)) and not _moves(operator):
            self._notes[key] = [_noted(each, operands) for each in results]
        return result

    def _made(self, note: _Result, operands: list[Tensor]) -> Tensor:
        if note.operand is None:
            storage = torch.UntypedStorage(note.size, device="meta")
        elif note.is_operand:
            return operands[note.operand]
        else:
            storage = operands[note.operand].untyped_storage()
        return compat.fake_on(self._mode, storage, note.dtype, note.device, note.geometry)


def _moves(operator: Any) -> bool:
    """Whether it gives an operand another shape or storage."""
    return torch.Tag.inplace_view in operator.tags or operator.overloadpacket is torch.ops.aten.set_


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def _noted(result: Tensor, operands: list[Tensor]) -> _Result:
    storage = result.untyped_storage()
    same = [place for place, operand in enumerate(operands) if operand is result]
    shared = same or [place for place, operand in enumerate(operands) if operand.untyped_storage() is storage]
    return _Result(
        next(iter(shared), None), bool(same), storage.nbytes(), result.dtype, result.device, _geometry(result)
    )
