"""What the log is made of.

A *value* is one version of one storage, and an *operation* makes values from others. Views are not logged: a tensor
is a value seen through a geometry. Neither keeps any memory alive; only a *hold* does. No reference leads from an
operation to what it made, so the log has no cycle and goes when the last saved tensor does.

All have slots, and views share their geometries, since the log of a long loop can outweigh its tensors.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage, nn

from ctr.torch import compat

if TYPE_CHECKING:
    from ctr.torch.runtime.randomness import RandomState
    from ctr.torch.runtime.spill import ParkedStorage

Data = Any
"""A storage; or the tensor itself, where that is more than plain bytes, as a sparse one is."""

OUTSIDE = -1


class Value:
    __slots__ = (
        *("born", "checksum", "data", "dtype", "holds", "is_current", "is_parameter"),
        *("maker", "resizable", "size", "slot", "version", "witness"),
    )

    def __init__(self, data: Data, dtype: torch.dtype, born: int = OUTSIDE) -> None:
        self.data: Callable[[], Data] = weakref.ref(data)
        """Gives None once the storage is freed or overwritten."""
        self.dtype = dtype
        self.born = born
        """The number of the operation that allocated the storage."""
        self.size, self.resizable = (data.nbytes(), data.resizable()) if type(data) is UntypedStorage else (0, False)
        self.maker: Operation | None = None
        """The operation that can make the value again, as its result number `slot`."""
        self.slot = 0
        self.holds: tuple[weakref.ref[Hold], ...] | list[weakref.ref[Hold]] = ()
        self.is_parameter = False
        self.is_current = False
        """Whether writes only put back what was there, as FSDP's do when it gathers a parameter."""
        self.witness: Callable[[], Tensor | None] | None = None
        """A tensor whose version counter shows the writes that happen while the log is not looking."""
        self.version: int | None = None
        self.checksum: Any = None

    def add(self, hold: Hold) -> None:
        if isinstance(self.holds, list):
            self.holds.append(weakref.ref(hold))
        else:
            self.holds = [weakref.ref(hold)]

    def live_holds(self) -> list[Hold]:
        return [hold for reference in self.holds if (hold := reference()) is not None and hold.value is self]

    def is_intact(self) -> bool:
        witness = self.witness and self.witness()
        return witness is None or self.version is None or compat.version_of(witness) == self.version


def gone() -> None:
    """The `data` of a value that was overwritten."""


class Geometry(NamedTuple):
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool
    shape: torch.Size
    stride: tuple[int, ...]


_geometry = lru_cache(maxsize=4096)(Geometry)


class View:
    """A tensor as an operation saw it. Without a value, it stands for fresh memory of that geometry."""

    __slots__ = ("geometry", "offset", "value")

    def __init__(self, value: Value | None, tensor: Tensor) -> None:
        self.value, self.offset = value, tensor.storage_offset()
        self.geometry = _geometry(tensor.dtype, tensor.device, tensor.requires_grad, tensor.shape, tensor.stride())

    @property
    def requires_grad(self) -> bool:
        return self.geometry.requires_grad

    @property
    def size(self) -> int:
        return self.geometry.shape.numel() * self.geometry.dtype.itemsize

    def on(self, data: UntypedStorage | Tensor | None) -> Tensor:
        """A tensor stands for its storage, and is quicker to make a view of."""
        dtype, device, _, shape, stride = self.geometry
        if data is None:
            return torch.empty_strided(shape, stride, dtype=dtype, device=device)
        if isinstance(data, Tensor):
            if data.dtype is dtype:
                return data.as_strided(shape, stride, self.offset)
            data = data.untyped_storage()
        return torch.empty(0, dtype=dtype, device=device).set_(data, self.offset, shape, stride)


class Whole(View):
    """A tensor that is more than plain bytes, and is passed on as it is."""

    __slots__ = ()

    def __init__(self, value: Value, tensor: Tensor) -> None:
        self.value, self.geometry = value, Geometry(tensor.dtype, tensor.device, False, torch.Size(), ())

    def on(self, data: Any) -> Tensor:
        return data


_NESTED = {View, Whole, list, tuple, dict}


def filled(template: Any, found: Mapping[Any, Data], make: Callable[[View, Data], Tensor]) -> Any:
    """Arguments as they were logged, with a tensor in place of each view."""
    if isinstance(template, View):
        return make(template, found.get(template.value))
    if type(template) in (list, tuple):
        return type(template)([filled(item, found, make) if type(item) in _NESTED else item for item in template])
    if type(template) is dict:
        return {key: filled(item, found, make) for key, item in template.items()}
    return template


class Operation:
    """One call of an ATen operator. Its results are the storages that it wrote, and then all that it returned."""

    __slots__ = (
        *("args", "function", "grad_enabled", "inputs", "is_repeatable", "kwargs"),
        *("node", "number", "random", "reads", "size", "written"),
    )

    def __init__(self, function: Any) -> None:
        self.function, self.number, self.is_repeatable = function, 0, True
        self.args: Any = ()
        self.kwargs: Any = None
        self.inputs: tuple[View, ...] = ()
        self.reads: tuple[Value, ...] = ()
        """The values of those."""
        self.written: Sequence[View] = ()
        self.size = 0
        """The bytes that it allocated for its results."""
        self.random: RandomState | None = None
        self.grad_enabled = torch.is_grad_enabled()
        self.node = compat.next_node_number()
        """The same for all that happens on behalf of one node of the autograd graph."""

    @property
    def is_differentiable(self) -> bool:
        return self.grad_enabled and any(view.requires_grad for view in self.inputs)

    def is_checked(self, slot: int, is_passed_on: bool) -> bool:
        """An operator's later results are by-products, parts of which may never be written."""
        return slot <= len(self.written) and not is_passed_on

    def tensor(self, view: View, data: Data) -> Tensor:
        return view.on(data)

    def first_call(self, args: Any, kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def repeat(self, args: Any, kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class Hold:
    """A claim on a value: a tensor that autograd saved, or an input of a frame.

    While `data` is None the value is dropped, and `frame` makes it again.
    """

    __slots__ = (
        *("__weakref__", "data", "due", "frame", "parked", "position"),
        *("spare", "taken_in", "tensor", "value", "version", "view"),
    )

    def __init__(self, value: Value | None, data: Data, tensor: Tensor | None = None) -> None:
        self.value, self.data = value, data
        self.tensor = tensor
        """What was saved. Once dropped it is empty, but still shares the original's version counter."""
        self.view: View | None = None
        self.version: int | None = None
        self.frame: Any = None
        """A `Frame`, or None."""
        self.parked: ParkedStorage | None = None
        """Where the data waits instead, if it was never logged."""
        self.position: int | None = None
        """The number of the operation that saved it."""
        self.due = 0
        """For a frame's input, the latest `position` among the tensors that wait for it."""
        self.taken_in: int | None = None
        """The backward pass that last used it."""
        self.spare: Sequence[Hold] = ()
        """The inputs of a call that may yet become joint, which are needed as long as its first saved tensor is."""
        if value is not None:
            value.add(self)

    def release(self) -> None:
        if self.tensor is not None and self.view is None:
            self.view = View(None, self.tensor)
            empty(self.tensor)
        self.data = None

    def refill(self) -> bool:
        """A saved tensor whose storage something else has kept alive needs no replay."""
        if self.data is None and self.tensor is not None and self.value is not None:
            self.data = compat.claimed(self.value.data())
        return self.data is not None

    def take(self) -> Data:
        """Hand the data over. What a frame can make again is not kept for a second backward pass."""
        data = self.data
        if self.frame is not None:
            self.data, self.taken_in = None, compat.backward_pass()
        return data


@cache
def _nothing(dtype: torch.dtype, device: torch.device) -> Tensor:
    with compat.without_modes(), torch.inference_mode(False):
        return torch.empty(0, dtype=dtype, device=device)


def empty(alias: Tensor) -> Tensor:
    """Take the memory from a detached tensor, and leave it its version counter."""
    with compat.without_modes():
        alias.data = _nothing(alias.dtype, alias.device)
    return alias


def detached(tensor: Tensor) -> Tensor:
    with compat.without_modes():
        return tensor.detach()


def is_weight(tensor: Tensor) -> bool:
    """Whether it is a parameter or a view of one. Those are no node's saved output, and are there anyway."""
    return issubclass(type(compat.base_of(tensor)), nn.Parameter)
