"""Watch every operator of one step, to learn what it touches and which calls would not come out the same twice."""

import pickle
import random
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from ctr.torch.allocator import Meter
from ctr.torch.flops import flops
from ctr.torch.joint import is_copied
from ctr.torch.objects import PLAIN_VALUES, address, fingerprint, is_plain, reachable
from ctr.torch.snapshot import Snapshot, generator_state

_MODULE_INTERNALS = {*vars(nn.Module()), "forward"}
_GENERATORS = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)
_BATCH_NORMS = {getattr(torch.ops.aten, f"{kind}_batch_norm").default for kind in ("native", "cudnn", "miopen")}
# Their hooks compute weights (spectral_norm, pruning) or do nothing in a replay (Hugging Face's collectors).
_REPEATABLE_HOOKS = ("torch.", "transformers.")


@dataclass(eq=False)
class _Visit:
    """One call of a module."""

    id: str
    module: nn.Module
    caller: "_Visit | None"
    began: int

    def outwards(self) -> Iterator["_Visit"]:
        visit: _Visit | None = self
        while visit is not None:
            yield visit
            visit = visit.caller


@dataclass
class _History:
    """Of one storage."""

    born: int
    users: set[_Visit] = field(default_factory=set)


def _tensors(values: Any) -> list[Tensor]:
    nested = (value if isinstance(value, list | tuple) else (value,) for value in values)
    return [item for items in nested for item in items if isinstance(item, Tensor)]


@cache
def _written_arguments(operator: Any) -> list[tuple[int, str]]:
    arguments = enumerate(operator._schema.arguments)
    return [(i, a.name) for i, a in arguments if a.alias_info is not None and a.alias_info.is_write]


def _written_tensors(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    written = [args[i] if i < len(args) else kwargs.get(name) for i, name in _written_arguments(operator)]
    if operator in _BATCH_NORMS and args[5]:
        written += args[3:5]  # in training it updates the running statistics, and its schema does not say so
    return _tensors(written)


def _has_foreign_hook(module: nn.Module) -> bool:
    hooks = (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
    return any(not (getattr(hook, "__module__", None) or "").startswith(_REPEATABLE_HOOKS) for hook in hooks)


def _is_global(generator: Any) -> bool:
    """Whether it is behind the functions of `random` or `numpy.random`, which a replay rewinds."""
    legacy = np.random.mtrand._rand
    return generator in (vars(random)["_inst"], legacy, legacy._bit_generator)


class Inspector(TorchDispatchMode):
    """Adds to the snapshot whatever the step is about to change, counts FLOPs, and collects `unsafe` calls."""

    def __init__(self, model: nn.Module, snapshot: Snapshot, meter: Meter) -> None:
        super().__init__()
        self.snapshot, self.meter = snapshot, meter
        self.flops = 0
        self.unsafe: dict[str, str] = {}
        """Call id, and why it must stay split."""
        self.communicates = False
        self.older: weakref.WeakSet[Any] = weakref.WeakSet()
        """The storages that the step used and did not allocate."""
        self._kept = {
            tensor.untyped_storage() for tensor in (*model.parameters(), *model.buffers()) if is_plain(tensor)
        }
        self._histories: weakref.WeakKeyDictionary[Any, _History] = weakref.WeakKeyDictionary()
        self._visit: _Visit | None = None
        self._visits = 0
        self._round_began = 0
        self._private = [generator for generator in snapshot.generators if not _is_global(generator)]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import the compiler, for a second or more

    def _forbid(self, visit: _Visit | None, reason: str) -> None:
        """Keep the call split, and with it every call that it is part of."""
        for enclosing in visit.outwards() if visit else ():
            self.unsafe.setdefault(enclosing.id, reason)

    @contextmanager
    def watching(self, call_id: str, module: nn.Module, arguments: Any) -> Iterator[None]:
        self._visits += 1
        visit = self._visit = _Visit(call_id, module, self._visit, self._visits)
        held = [v for k, v in vars(module).items() if k not in _MODULE_INTERNALS and not isinstance(v, PLAIN_VALUES)]
        arguments_before, held_before, random_before = fingerprint(arguments), fingerprint(held), self._random_state()
        if _has_foreign_hook(module):
            self._forbid(visit.caller, "a forward hook inside it would fire twice")
        try:
            yield
        finally:
            self._visit = visit.caller
        if fingerprint(arguments) != arguments_before:
            self.unsafe.setdefault(call_id, "it changes an object that it is given")
        if fingerprint(held) != held_before:
            self._forbid(visit, "it changes an object that a module holds")
        if self._random_state() != random_before or any(isinstance(item, _GENERATORS) for item in reachable(held)):
            self._forbid(visit, "it draws from a generator of its own")

    def _random_state(self) -> bytes:
        return pickle.dumps([generator_state(generator) for generator in self._private])

    def note_backward_end(self) -> None:
        """Calls so far will not be replayed, so what they used may now change."""
        self._round_began = self._visits

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = _tensors((*args, *kwargs.values()))
        watched = not self.meter.paused and func is not torch.ops.aten.lift_fresh.default
        if watched:
            self._note_inputs(func, args, kwargs, inputs)
        result = func(*args, **kwargs)
        outputs = _tensors((result,))
        for tensor in outputs:
            if is_plain(tensor) and (not func.is_view or func is torch.ops.aten.lift_fresh.default):
                self._histories.setdefault(tensor.untyped_storage(), _History(self._visits))
        if watched:
            self.flops += flops(func, args, kwargs, result, outputs)
        return result

    def _note_inputs(self, func: Any, args: Any, kwargs: dict[str, Any], inputs: list[Tensor]) -> None:
        self.communicates |= "c10d" in func.namespace
        for value in (*args, *kwargs.values()):
            if isinstance(value, torch.Generator):
                self.snapshot.keep_generator(value)
                self._forbid(self._visit, "it draws from a generator of its own")
        for tensor in filter(is_plain, inputs):
            self._note_use(tensor)
        for tensor in filter(is_plain, _written_tensors(func, args, kwargs)):
            self._note_write(tensor)

    def _note_use(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        history = self._histories.get(storage)
        if history is None:
            history = self._histories[storage] = _History(born=-1)
            self.older.add(storage)
        if history.born < 0 and not tensor._is_view() and tensor.is_leaf:
            self.snapshot.keep_gradient(tensor)
        if self._visit is not None:
            history.users.add(self._visit)

    def _keep(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if storage not in self._kept:
            self._kept.add(storage)
            self.snapshot.keep_tensor(torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage))

    def _note_write(self, tensor: Tensor) -> None:
        """A replay would find this storage changed, unless it makes the storage anew or has a copy."""
        history = self._histories[tensor.untyped_storage()]
        if history.born < 0:
            self._keep(tensor)
        if torch._C._current_graph_task_id() != -1:
            return
        writers = set(self._visit.outwards()) if self._visit else set()
        for visit in {visit for user in history.users for visit in user.outwards()}:
            if visit.began > max(history.born, self._round_began) and not self._has_copy(visit.module, tensor):
                reason = (
                    "it overwrites a tensor made outside it" if visit in writers else "its input is overwritten later"
                )
                self.unsafe.setdefault(visit.id, reason)

    @staticmethod
    def _has_copy(module: nn.Module, tensor: Tensor) -> bool:
        return any(address(buffer) == address(tensor) and is_copied(buffer) for buffer in module.buffers())
