"""A call of an operator without its data: the geometry of each tensor, and the other arguments.

Equal calls share one form, within a step and from step to step, since the log of a long loop can outweigh its tensors.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from ctr.torch import compat
from ctr.torch.runtime.composites import Recipe, taken_apart

_MOST_FORMS = 8192
_EXACT = {int, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format}
_BY_REPR = {bool, float, complex}
"""Equality would confuse 1 with 1.0 and True, and 0.0 with -0.0."""


class View:
    """How an operator saw a storage."""

    __slots__ = ("device", "dtype", "offset", "requires_grad", "shape", "size", "stride")

    def __init__(
        self,
        dtype: torch.dtype,
        device: torch.device,
        requires_grad: bool = False,
        shape: torch.Size = torch.Size(),  # noqa: B008
        stride: tuple[int, ...] = (),
        offset: int = 0,
    ) -> None:
        self.dtype, self.device, self.requires_grad = dtype, device, requires_grad
        self.shape, self.stride, self.offset, self.size = shape, stride, offset, shape.numel() * dtype.itemsize

    def on(self, data: UntypedStorage | Tensor) -> Tensor:
        """A tensor stands for its storage, and is quicker to make a view of."""
        if isinstance(data, Tensor):
            if data.dtype is self.dtype:
                if data.shape == self.shape and data.stride() == self.stride and data.storage_offset() == self.offset:
                    return data
                return data.as_strided(self.shape, self.stride, self.offset)
            data = data.untyped_storage()
        return torch.empty(0, dtype=self.dtype, device=data.device).set_(data, self.offset, self.shape, self.stride)


class Whole(View):
    """A tensor that is more than plain bytes and is not taken apart, but passed on as it is."""

    __slots__ = ()

    def on(self, data: Any) -> Tensor:
        return data


class Blank(View):
    """An argument whose contents do not matter. It is no operand: a replay passes fresh memory."""

    __slots__ = ()

    def allocate(self) -> Tensor:
        return torch.empty_strided(self.shape, self.stride, dtype=self.dtype, device=self.device)


class _Assembled(NamedTuple):
    """An argument whose parts are the operands."""

    recipe: Recipe
    views: list[View]


_view, _blank = lru_cache(_MOST_FORMS)(View), lru_cache(_MOST_FORMS)(Blank)


def view_of(tensor: Tensor) -> View:
    """Of a plain one."""
    return _view(
        tensor.dtype, tensor.device, tensor.requires_grad, tensor.shape, tensor.stride(), tensor.storage_offset()
    )


def tensor_on(storage: UntypedStorage, dtype: torch.dtype) -> Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)


def blank_like(tensor: Tensor, device: torch.device | None = None) -> Blank:
    return _blank(tensor.dtype, device or tensor.device, False, tensor.shape, tensor.stride())


class Form:
    """`args` and `kwargs` have a view in place of each tensor, and `views` lists those in order."""

    __slots__ = ("_places", "args", "function", "grad_enabled", "kwargs", "views")

    def __init__(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], grad_enabled: bool) -> None:
        views: list[View] = []
        self.function, self.grad_enabled = function, grad_enabled
        is_operator = not isinstance(function, type)  # A custom Function may tell a tensor from one assembled like it.
        self.args, self.kwargs = _template(list(args), views, is_operator), _template(kwargs, views, is_operator)
        self.views = [view for view in views if type(view) is not Blank]
        places = [place for place, item in enumerate(self.args) if type(item) in (View, Whole)]
        self._places = places if len(places) == len(views) and is_operator else None
        """Where the operands go, if they are plain arguments. A custom Function may write to a list that it gets."""

    def filled(self, operands: Sequence[Tensor]) -> tuple[list[Any], dict[str, Any]]:
        if self._places is None:
            supply = iter(operands)
            return _filled(self.args, supply), _filled(self.kwargs, supply)
        args = self.args.copy()
        for place, operand in zip(self._places, operands, strict=True):
            args[place] = operand
        return args, self.kwargs


def _template(item: Any, views: list[View], takes_apart: bool) -> Any:
    if isinstance(item, Tensor):
        if compat.is_plain(item):
            item = view_of(item)
        elif takes_apart and (composite := taken_apart(item)):
            return _Assembled(composite.recipe, _template(composite.parts, views, takes_apart))
        else:
            item = Whole(item.dtype, item.device)
    if isinstance(item, View):
        views.append(item)
    if type(item) in (list, tuple):
        return type(item)([_template(member, views, takes_apart) for member in item])
    if type(item) is dict:
        return {key: _template(member, views, takes_apart) for key, member in item.items()}
    return item


def _filled(item: Any, operands: Iterator[Tensor]) -> Any:
    if isinstance(item, View):
        return item.allocate() if isinstance(item, Blank) else next(operands)
    if type(item) is _Assembled:
        return item.recipe.assemble(_filled(item.views, operands))
    if type(item) in (list, tuple):
        return type(item)([_filled(member, operands) for member in item])
    if type(item) is dict:
        return {key: _filled(member, operands) for key, member in item.items()}
    return item


_forms: dict[tuple[Any, ...], Form] = {}


def form_of(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Form, list[Tensor]]:
    """The form of a call, and its operands."""
    grad_enabled, operands = torch.is_grad_enabled(), list[Tensor]()
    key: list[Any] = [id(operator), grad_enabled, *kwargs]  # An operator's own hash is slow, and its form keeps it.
    if not _describe((*args, *kwargs.values()) if kwargs else args, key, operands):
        return Form(operator, args, kwargs, grad_enabled), operands
    form = _forms.get(whole_key := tuple(key))
    if form is None:
        if len(_forms) >= _MOST_FORMS:
            _forms.clear()
        form = _forms[whole_key] = Form(operator, args, kwargs, grad_enabled)
    return form, operands


def _describe(items: Iterable[Any], key: list[Any], operands: list[Tensor]) -> bool:
    """Add to the key and to the operands. Return False if there is an object that no shared form should keep alive."""
    can_be_shared = True
    for item in items:
        kind = type(item)
        if kind in _EXACT or kind is Blank:
            key.append(item)
        elif kind in _BY_REPR:
            key.append(repr(item))
        elif kind is list or kind is tuple or kind is dict:
            key += kind, len(item)
            can_be_shared &= _describe(item.values() if kind is dict else item, key, operands) and kind is not dict
        elif not isinstance(item, Tensor):
            can_be_shared = False
        elif compat.is_plain(item):
            operands.append(item)
            key += item.dtype, item.device, item.requires_grad, item.shape, item.stride(), item.storage_offset()
        elif composite := taken_apart(item):
            key.append(composite.recipe)
            _describe(composite.parts, key, operands)
        else:
            operands.append(item)
            key += item.dtype, item.device, Whole
    return can_be_shared
