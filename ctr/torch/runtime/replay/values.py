"""What the log is made of.

A *value* is one version of one storage, and an *operation* makes values from others. Views are not logged: a tensor
is a value seen through a `View`. Neither keeps any memory alive; only a *hold* does. No reference leads from an
operation to what it made, so the log has no cycle and goes when the last saved tensor does.

All have slots, and share what they can, since the log of a long loop can outweigh its tensors.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, UntypedStorage, nn

from ctr.torch import compat
from ctr.torch.runtime.composites import flattened
from ctr.torch.runtime.objects import flat_tensors
from ctr.torch.runtime.replay.forms import Form, View, tensor_on, view_of

if TYPE_CHECKING:
    from ctr.torch.runtime.randomness import RandomState

Data = Any
"""A storage; or the tensor itself, where that is more than plain bytes, as a quantized one is."""

OUTSIDE = -1
BLANK = -1
"""Among what an operation has `written`: its first argument, which it did not read."""


@lru_cache(maxsize=4096)
def shared(item: Any) -> Any:
    """One object for equal sizes or tuples of places."""
    return item


class Value:
    __slots__ = (
        *("born", "checksum", "data", "dtype", "holds", "is_checked", "is_parameter", "is_unfilled"),
        *("maker", "resizable", "size", "slot", "tolerance", "version", "witness"),
    )

    def __init__(self, data: Data, dtype: torch.dtype, born: int = OUTSIDE) -> None:
        self.data: Callable[[], Data] = weakref.ref(data)
        """Gives None once the storage is freed or overwritten."""
        self.dtype = dtype
        self.born = born
        """The number of the operation that allocated the storage."""
        is_storage = type(data) is UntypedStorage
        self.size: int = shared(data.nbytes()) if is_storage else 0
        self.resizable: bool = is_storage and data.resizable()
        self.maker: Operation | None = None
        """The operation that can make the value again, as its result number `slot`."""
        self.slot = 0
        self.holds: weakref.ref[Hold] | list[weakref.ref[Hold]] | None = None
        """Most values have one, or none."""
        self.is_parameter = False
        self.is_unfilled = False
        """Whether it is the first version of what an `Allocation` gave."""
        self.witness: Callable[[], Tensor | None] | None = None
        """A tensor whose version counter shows the writes that happen while the log is not looking."""
        self.version: int | None = None
        self.is_checked = True
        """False if a kernel may have left some of it unwritten."""
        self.checksum: Any = None
        self.tolerance = 0.0
        """The relative difference that its last replay was allowed."""

    def add(self, hold: Hold) -> None:
        if self.holds is None:
            self.holds = weakref.ref(hold)
        elif isinstance(self.holds, list):
            self.holds.append(weakref.ref(hold))
        else:
            self.holds = [self.holds, weakref.ref(hold)]

    def live_holds(self) -> list[Hold]:
        references = self.holds if isinstance(self.holds, list) else [self.holds] if self.holds else []
        return [hold for reference in references if (hold := reference()) is not None and hold.value is self]

    def forget_if_freed(self) -> bool:
        """Drop the reference to a storage that is gone, since a long log has many. Returns whether it is gone."""
        if self.data() is not None:
            return False
        if self.data is not gone:
            self.data = _freed
        return True

    def is_intact(self) -> bool:
        witness = self.witness and self.witness()
        return witness is None or self.version is None or compat.version_of(witness) == self.version


def gone() -> None:
    """The `data` of a value that was overwritten."""


def _freed() -> None:
    """The `data` of a value whose storage is gone."""


class Operation:
    """One call of an ATen operator. Its results are the storages that it wrote, and then all that it returned."""

    __slots__ = ("form", "is_repeatable", "number", "random", "reads", "size", "written")
    is_operator = True
    """Whether it is a single one of PyTorch's."""

    def __init__(self, form: Form, is_repeatable: bool) -> None:
        self.form, self.number, self.is_repeatable = form, 0, is_repeatable
        self.reads: tuple[Value, ...] = ()
        """The value of each of the form's views."""
        self.written: tuple[int, ...] = ()
        """Places among those."""
        self.size = 0
        """The bytes that it allocated for its results."""
        self.random: RandomState | None = None

    @property
    def is_differentiable(self) -> bool:
        return self.form.grad_enabled and any(view.requires_grad for view in self.form.views)

    @property
    def largest(self) -> int:
        """The bytes by which its temporaries are estimated."""
        return max([self.size, *(view.size for view in self.form.views)])

    def operands(self, found: Sequence[Data]) -> list[Tensor]:
        """For a replay, from the data of what it reads."""
        return [view.on(data) for view, data in zip(self.form.views, found, strict=True)]

    def results(self, returned: Any) -> list[Tensor]:
        return flattened([returned] if type(returned) is Tensor else flat_tensors(returned))

    def first_call(self, args: Any, kwargs: Any) -> Any:
        return self.form.function(*args, **kwargs)

    def repeat(self, args: Any, kwargs: Any) -> Any:
        return self.form.function(*args, **kwargs)


class Allocation(Operation):
    """A call of `torch.empty` or its kin. It gives zeros, so that a buffer is the same again where it is not filled."""

    __slots__ = ()

    def first_call(self, args: Any, kwargs: Any) -> Any:
        buffer = self.form.function(*args, **kwargs)
        if compat.is_plain(buffer):
            with compat.without_modes():
                tensor_on(buffer.untyped_storage(), torch.uint8).zero_()
        return buffer

    repeat = first_call


class Hold:
    """A claim on a value: a tensor that autograd saved, or an input of a frame.

    While `data` is None the value is dropped, and `frame` makes it again.
    """

    __slots__ = (
        *("__weakref__", "data", "frame", "pending", "position", "spare"),
        *("taken_in", "tensor", "value", "version", "view"),
    )

    def __init__(self, value: Value | None, data: Data, tensor: Tensor | None = None) -> None:
        self.value, self.data = value, data
        self.tensor = tensor
        """What was saved. Once dropped it is empty, but still shares the original's version counter."""
        self.view: View | None = None
        self.version: int | None = None
        self.frame: Any = None
        """A `Frame`, or None."""
        self.position: int | None = None
        """The number of the operation that saved it; for a frame's input, the latest of those that wait for it."""
        self.taken_in: int | None = None
        """The backward pass that last used it."""
        self.spare: Sequence[Hold] = ()
        """The inputs of a call that may yet become joint, which are needed as long as its first saved tensor is."""
        self.pending: Any = None
        """The innermost checkpoint that would have dropped it, had the guard not put that off."""
        if value is not None:
            value.add(self)

    def release(self) -> None:
        if self.tensor is not None and self.view is None:
            self.view = view_of(self.tensor)
            empty(self.tensor)
        self.data = None
        if self.version is not None and self.value is not None and self.value.forget_if_freed():
            assert self.tensor is not None
            if compat.version_of(self.tensor) == self.version:  # Nothing is left that could be written to.
                self.tensor, self.version = _nothing(self.tensor.dtype, self.tensor.device), None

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
        alias.data = alias.new_empty(0) if compat.is_fake(alias) else _nothing(alias.dtype, alias.device)
    return alias


def detached(tensor: Tensor) -> Tensor:
    with compat.without_modes():
        return tensor.detach()


def witness_of(tensor: Tensor, parts: Sequence[Tensor]) -> Tensor:
    """A tensor without these parts that shares the version counter of the one that they make up."""
    if not compat.has_own_dispatch(type(tensor)):
        return empty(detached(parts[-1]))
    alias = tensor.detach()
    taken = {part.untyped_storage() for part in parts}
    for name, inner in list(vars(alias).items()) if alias is not tensor else ():
        if type(inner) is Tensor and compat.is_plain(inner) and inner.untyped_storage() in taken:
            vars(alias)[name] = _nothing(inner.dtype, inner.device)
    return alias


def is_weight(tensor: Tensor) -> bool:
    """Whether it is a parameter or a view of one. Those are no node's saved output, and are there anyway."""
    base = compat.base_of(tensor)
    return issubclass(type(base), nn.Parameter) or (compat.is_fake(base) and isinstance(base, nn.Parameter))
