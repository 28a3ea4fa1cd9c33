"""Estimate from the log what operators will need beyond the tensors that are alive now.

Each estimate has two parts. The *likely* bytes decide whether a step is reported as over its budget. The *margin* on
top of them covers what kernels allocate for themselves, and decides, with them, whether to recompute more.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import zip_longest
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ctr.torch import compat
from ctr.torch.runtime.objects import bytes_of, flat_tensors
from ctr.torch.runtime.operators import Traits, traits_of
from ctr.torch.runtime.replay.forms import View
from ctr.torch.runtime.replay.functions import FunctionOperation
from ctr.torch.runtime.replay.values import Operation, Value

# How many temporaries as large as its operand an operator's derivative has at once, by PyTorch's formulas.
_TEMPORARIES = dict.fromkeys(("pow", "rsqrt", "cos", "logsumexp", "var", "std", "erf", "linalg_vector_norm"), 2)
_TEMPORARIES |= dict.fromkeys(("sin", "abs", "sqrt", "reciprocal", "log1p", "clamp", "convolution"), 1)
_PASSES_ON = {"add", "add_", "clone", "copy_"}
"""Their gradient is the one that they receive."""


class Need(NamedTuple):
    likely: int
    margin: int

    def plus(self, likely: int) -> "Need":
        """An estimate that is lowered keeps its upper end."""
        return Need(self.likely + likely, self.margin + max(-likely, 0))


class _Shape(NamedTuple):
    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype


def forward_need(operator: Any, traits: Traits, args: Sequence[Any], kwargs: dict[str, Any]) -> Need:
    """Of an operator that is about to run."""
    operands = [tensor for tensor in flat_tensors([args, list(kwargs.values())]) if compat.is_plain(tensor)]
    largest = max((tensor.nbytes for tensor in operands), default=0)
    if traits.written:
        return Need(0, largest)
    results = _simple_result_bytes(traits, operands)
    if results is None and operator.namespace == "aten" and not traits.has_dynamic_shape:
        results = _result_bytes(operator, _described(args), _described(tuple(kwargs.items())))
    if results is None:
        return Need(0, 2 * bytes_of(operands))
    if traits.name == "convolution":
        return Need(results, results + largest + _unfolded(results, args[1].shape))
    return Need(results, results if traits.is_pointwise else results + largest)


def _simple_result_bytes(traits: Traits, operands: list[Tensor]) -> int | None:
    """For the commonest operators, since PyTorch's own rules take far longer than a small operator does."""
    if not operands or not traits.is_repeatable:
        return None
    element = max(tensor.element_size() for tensor in operands)
    if traits.is_pointwise:
        dimensions = zip_longest(*(reversed(tensor.shape) for tensor in operands), fillvalue=1)
        return element * prod(map(max, dimensions))
    if traits.name in ("mm", "addmm", "bmm", "baddbmm") and len(operands) > 1:
        return element * operands[-2].shape[:-1].numel() * operands[-1].shape[-1]
    return None


def _described(item: Any) -> Any:
    if isinstance(item, Tensor):
        return _Shape(item.shape, item.stride(), item.dtype) if compat.is_plain(item) else None
    if isinstance(item, list | tuple):
        return tuple(map(_described, item))
    if isinstance(item, torch.device):
        return torch.device("meta")
    return None if isinstance(item, torch.Generator | torch.UntypedStorage) else item


@lru_cache(maxsize=4096)
def _result_bytes(operator: Any, args: Any, kwargs: Any) -> int | None:
    """Run the operator on tensors without memory."""

    def built(item: Any) -> Any:
        if isinstance(item, _Shape):
            return torch.empty_strided(item.shape, item.stride, dtype=item.dtype, device="meta")
        return [built(member) for member in item] if isinstance(item, tuple) else item

    keywords = dict(built(kwargs))
    if any(entry.name == "device" and entry.kwarg_only for entry in compat.arguments_of(operator) or ()):
        keywords["device"] = torch.device("meta")
    elif not flat_tensors(built(args)):
        return None
    try:
        with compat.without_modes():
            return bytes_of(flat_tensors(operator(*built(args), **keywords)))
    except Exception:  # Any kind of error means that the sizes depend on the data, or that no rule gives them.
        return None


class BackwardForecast:
    """The gradients and temporaries while each operation of one log is differentiated.

    A value's gradient lives from its last reader's turn until its maker's. A parameter's lives to the end, or, if it is
    added to an older one, until its first reader's turn.
    """

    def __init__(
        self, operations: Sequence[Operation], saving: Collection[int], older: Collection[int], begun: Collection[int]
    ) -> None:
        """`saving` are the operations that saved a tensor. The others are ids of parameters' storages: those with an
        `older` gradient, and those whose new one another tape has `begun` to add up.
        """
        count = len(operations)
        self._margin, self._own, self._operands = np.zeros((3, count + 1), dtype=np.int64)
        self.parameters: dict[int, int] = {}
        """The size of each parameter's storage that gets a gradient here, by its id."""
        last_reader: dict[Value, int] = {}
        first_reader: dict[Value, int] = {}
        for operation in reversed(operations):
            if operation.is_differentiable:
                values = [value for _, value in _differentiated(operation)]
                last_reader |= {value: count for value in values if id(value.data()) in begun}
                self._add_temporaries(operation, last_reader)
                for value in values:
                    last_reader.setdefault(value, operation.number)
                    first_reader[value] = operation.number
        change, new = np.zeros((2, count + 2), dtype=np.int64)
        for value, last in last_reader.items():
            until = max(value.maker.number if value.maker else value.born, 0)
            if value.is_parameter:
                self.parameters[id(value.data())] = value.size
                until = first_reader[value] if id(value.data()) in older else 0
            change[until] += value.size
            change[last + 1] -= value.size
            new[last] += value.size
        self._waiting = np.cumsum(change)[:-1] - new[:-1]
        consumed = {value.maker for value in last_reader}
        # The results of a Function that is made of operators have those as their makers.
        consumed |= {operations[value.born] for value in last_reader if 0 <= value.born < count}
        for operation in operations:
            if operation.is_differentiable and operation not in consumed:  # Its gradient comes from outside.
                self._waiting[operation.number] += operation.size
        self._likely = self._waiting + new[:-1] + self._own
        self.most = int((self._likely + self._margin).max())
        """The upper end of all its needs."""
        self._saving = np.array(sorted({-1, *saving}))
        self.first_saving = min(saving, default=-1)

    def _add_temporaries(self, operation: Operation, later_readers: Collection[Value]) -> None:
        traits = traits_of(operation.form.function) if operation.is_operator else None
        name, is_pointwise = (traits.name, traits.is_pointwise) if traits else ("", False)
        largest = operation.largest
        extra, possible = _TEMPORARIES.get(name, 0) * largest, 0
        if isinstance(operation, FunctionOperation):
            extra += operation.inner_gradients
        for view, value in _differentiated(operation):
            whole, has_gradient = value.size, value in later_readers
            if view.size < whole:
                # The gradient of a slice is soon copied into one for the whole storage, but that of a chunk waits for
                # the other chunks'. Either way, that comes after this operation has let go of what it saved.
                extra += view.size - whole * (not has_gradient)
                possible += whole
            elif name in _PASSES_ON:
                extra -= whole * (not has_gradient and whole == largest)
            elif is_pointwise and whole < largest:
                extra += largest * (2 if name == "div" else 1)  # It is worked out in full, and then summed.
            elif has_gradient or view.size > whole:
                extra += view.size  # It is added to the others, or summed over what was expanded.
        self._own[operation.number] = extra
        self._margin[operation.number] = possible + workspace(operation) + (0 if is_pointwise else largest)
        self._operands[operation.number] = operation.size + sum(view.size for view in operation.form.views)

    def need(self, position: int) -> Need:
        """From this operation's turn until that of the next one that saved a tensor."""
        position = min(position, len(self._likely) - 1)
        between = slice(self._saving[np.searchsorted(self._saving, position) - 1] + 1, position + 1)
        # By the turn of those that follow, this one has let go of what it saved.
        released = 0 if compat.retains_graph() else self._operands[position]
        likely = max(self._likely[position], self._likely[between].max() - released)
        return Need(int(likely), int((self._likely[between] + self._margin[between]).max() - likely))

    def waiting(self, position: int) -> int:
        """The gradients that exist as this operation's turn comes."""
        return int(self._waiting[min(position, len(self._waiting) - 1)])


def _differentiated(operation: Operation) -> list[tuple[View, Value]]:
    return [
        (view, value) for view, value in zip(operation.form.views, operation.reads, strict=True) if view.requires_grad
    ]


def workspace(operation: Operation) -> int:
    """What the kernel of an operation that has run may allocate for itself."""
    largest = operation.largest
    if operation.form.function is torch.ops.aten.convolution.default:
        return 2 * largest + _unfolded(operation.size, operation.form.views[1].shape)
    return 2 * largest


def _unfolded(result: int, weight: torch.Size) -> int:
    """A convolution may copy its input once for each position of its kernel."""
    return result * weight[1:].numel() // max(weight[0], 1)
