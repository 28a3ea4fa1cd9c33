"""Remember everything that a training step changes, to put it back."""

import copy
import gc
import random
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ctr.torch.objects import address, tensors_in
from ctr.torch.routing import Router
from ctr.torch.spill import Spilled, SpillFile

_GENERATORS = (random.Random, np.random.BitGenerator, np.random.RandomState)


def _live_instances(*classes: type) -> list[Any]:
    """A step is a black box, so the schedulers and generators it may use can only be found among all objects."""
    objects = gc.get_objects()
    wanted = {kind for kind in set(map(type, objects)) if issubclass(kind, classes)}
    return [item for item in objects if type(item) in wanted]


def generator_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    return generator.get_state(legacy=False) if isinstance(generator, np.random.RandomState) else generator.state


def _set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.state = state


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(contents)


class Snapshot:
    """The model, the generators and the schedulers as they are now; more is added as a step is seen to touch it.

    Tensor values wait in a file. Taking the snapshot clears the gradients, and `close` brings them back.
    """

    def __init__(self, model: nn.Module) -> None:
        self._file = SpillFile()
        self._undo: list[Callable[[], object]] = []
        self._kept: dict[int, Any] = {}
        self._gradients: list[tuple[Tensor, weakref.ref[Tensor], Spilled | Tensor]] = []
        self.leaves: list[Tensor] = []
        self.optimizers: list[Optimizer] = []

        for module in model.modules():
            self._keep_attributes(module)
        for tensor in (*model.parameters(), *model.buffers()):
            self.keep_tensor(tensor)
        self._undo.append(partial(torch.set_rng_state, torch.get_rng_state()))
        if torch.cuda.is_initialized():
            self._undo.append(partial(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))
        live = _live_instances(*_GENERATORS, LRScheduler, GradScaler, Router, DistributedDataParallel)
        self.generators = [g for g in live if isinstance(g, _GENERATORS) and not isinstance(g, random.SystemRandom)]
        self.scalers = [item for item in live if isinstance(item, GradScaler)]
        self.parallel_wrappers = [w for w in live if isinstance(w, DistributedDataParallel) and model in w.modules()]
        for generator in self.generators:
            self._undo.append(partial(_set_generator_state, generator, generator_state(generator)))
        for item in live:
            if not isinstance(item, _GENERATORS):
                self._keep_attributes(item)
        for parameter in model.parameters():
            self.keep_gradient(parameter)

    def _is_new(self, item: Any) -> bool:
        known = id(item) in self._kept
        self._kept[id(item)] = item
        return not known

    def _keep_container(self, container: Any) -> None:
        if isinstance(container, dict | list | set | deque) and self._is_new(container):
            self._undo.append(partial(_refill, container, copy.copy(container)))

    def _keep_attributes(self, owner: Any) -> None:
        for container in (vars(owner), *vars(owner).values()):
            self._keep_container(container)

    def keep_tensor(self, tensor: Tensor) -> None:
        if self._is_new(tensor):
            self._undo.append(partial(self._restore_tensor, tensor, tensor.data, self._file.put(tensor)))

    def _restore_tensor(self, tensor: Tensor, data: Tensor, values: Spilled | Tensor) -> None:
        if address(tensor) != address(data) or tensor.shape != data.shape:
            tensor.data = data
        with torch.inference_mode(data.is_inference()), torch.no_grad():
            self._file.fill(data if isinstance(values, Spilled) else tensor, values)

    def keep_gradient(self, leaf: Tensor) -> None:
        if not leaf.requires_grad or ~id(leaf) in self._kept:
            return
        self._kept[~id(leaf)] = leaf
        self.leaves.append(leaf)
        if leaf.grad is not None:
            self._gradients.append((leaf, weakref.ref(leaf.grad), self._file.put(leaf.grad)))
            leaf.grad = None

    def keep_generator(self, generator: torch.Generator) -> None:
        # Each operator gets a new Python object for the same generator; undoing in reverse ends at the first state.
        self._undo.append(partial(generator.set_state, generator.get_state()))

    def keep_optimizer(self, optimizer: Optimizer) -> None:
        if not self._is_new(optimizer):
            return
        self.optimizers.append(optimizer)
        self._keep_attributes(optimizer)
        for container in (*optimizer.param_groups, *optimizer.state.values()):
            self._keep_container(container)
        for entry in (*optimizer.param_groups, *optimizer.state.values()):
            for tensor in tensors_in({key: value for key, value in entry.items() if key != "params"}):
                self.keep_tensor(tensor)
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                self.keep_tensor(parameter)

    def restore(self) -> None:
        """Return to the remembered state, but without gradients."""
        for undo in reversed(self._undo):
            undo()
        for leaf in self.leaves:
            leaf.grad = None

    def close(self) -> None:
        self.restore()
        for leaf, reference, values in self._gradients:
            gradient = reference()  # alive if someone else holds it
            leaf.grad = self._file.get(values) if gradient is None else gradient
        self._file.close()
