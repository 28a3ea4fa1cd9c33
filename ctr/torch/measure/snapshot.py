"""Remember everything that a training step changes, to put it back. What has not changed is never written to.

A tensor is put back as its storages' bytes, its view of them and its attributes. No code of a subclass runs for that.
"""

import weakref
from array import array
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage, nn
from torch.amp import GradScaler
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from ctr.torch import compat
from ctr.torch.measure.attributes import STATEFUL, Undo, remember, walk
from ctr.torch.measure.parts import as_bytes, plain_parts, storages_of
from ctr.torch.measure.reach import reachable_instances
from ctr.torch.measure.stash import Stash, Stashed
from ctr.torch.runtime.objects import tensors_in
from ctr.torch.runtime.randomness import GENERATORS, GLOBAL_SOURCES, RandomState, device_source, source_of

_SHARE = 1 / 8
"""Of the host's free memory. The activations have more use for it."""
_CHUNK = 64 * 2**20
"""Storages are compared in pieces of this size. An attribute that is larger is kept only once it is written to."""


class Snapshot:
    """What the step can reach, as it is now. The bytes of more storages are added as it is seen to write to them.

    While the snapshot is open, the gradients are cleared.
    """

    def __init__(self) -> None:
        self._stash = Stash(_SHARE)
        self._undo: list[Undo] = []
        self._undo_at_last: list[Undo] = []
        self._seen: dict[int, Any] = {}
        self._of_model: dict[int, Any] = {}
        self._storages: set[UntypedStorage] = set()
        self.leaves: dict[Tensor, None] = {}
        self.optimizers: list[Optimizer] = []
        """Those that are passed or stepped."""
        self.scalers: list[GradScaler] = []
        self.parallel_wrappers: list[DistributedDataParallel] = []

    def take(self, model: nn.Module, others: Iterable[Any], device: torch.device) -> None:
        found = reachable_instances([model, *others], (*STATEFUL, *GENERATORS))
        own = [source_of(item) for item in found if isinstance(item, GENERATORS) and _has_state(item)]
        self._undo.append(RandomState(filter(None, [*GLOBAL_SOURCES, device_source(device), *own])).restore)
        self.scalers = [item for item in found if isinstance(item, GradScaler)]
        self.parallel_wrappers = [w for w in found if isinstance(w, DistributedDataParallel) and model in w.modules()]
        self.keep_bytes(storages_of([*model.parameters(), *model.buffers()]))
        self._keep_contents(self.keep_attributes(model.modules()))
        self._of_model = dict(self._seen)
        self.keep_attributes(item for item in found if isinstance(item, STATEFUL))
        for parameter in model.parameters():
            self.keep_gradient(parameter)
        for module in (item for item in found if isinstance(item, nn.Module)):
            for parameter in module.parameters(recurse=False):
                self._undo.append(partial(_set, parameter, "requires_grad", parameter.requires_grad))
                if parameter not in self.leaves and parameter.is_leaf:  # The step may clear it before it uses it.
                    self._undo_at_last.append(partial(_set, parameter, "grad", parameter.grad))

    def of_optimizer(self, optimizer: Optimizer) -> "Snapshot":
        """A second one, of the optimizer as it is now. It leaves the model, and all tensors here, to this one."""
        later = Snapshot()
        later._seen = self._of_model | {key: item for key, item in self._seen.items() if issubclass(type(item), Tensor)}
        later._storages = set(self._storages)
        later.keep_optimizer(optimizer)
        return later

    def keep_attributes(self, roots: Iterable[Any], leaving_out: Iterable[Any] = ()) -> list[Any]:
        """Those of these objects and of all that they hold, which is returned. Of a tensor, its view is kept."""
        self._seen |= {id(item): item for item in leaving_out}
        found = list(walk(roots, self._seen))
        with compat.without_modes(), compat.without_subclasses():
            for item in found:
                self._undo += remember(item)
                if issubclass(type(item), Tensor):
                    self._keep_view(item)
        return found

    def _keep_view(self, tensor: Tensor) -> None:
        if not tensor.is_inference():
            self._undo.append(partial(_restore_version, tensor, compat.version_of(tensor)))
        if compat.has_storage(tensor):
            self._undo.append(partial(_restore_view, tensor, tensor.data))
        elif "sparse" in str(tensor.layout) and not compat.has_own_dispatch(type(tensor)):
            # An operator may give a sparse tensor other parts, or resize those that it has.
            self._undo.append(partial(_restore_sparse, tensor, tensor.detach().to("cpu", copy=True)))

    def _keep_contents(self, items: list[Any]) -> None:
        """A custom kernel or NumPy writes to them unseen."""
        storages = storages_of(item for item in items if issubclass(type(item), Tensor))
        self.keep_bytes(storage for storage in storages if storage.nbytes() <= _CHUNK)
        for item in items:
            if issubclass(type(item), np.ndarray) and (plain := np.asarray(item)).nbytes <= _CHUNK:
                self._undo.append(partial(_restore_array, plain, plain.copy()))
            elif type(item) in (array, bytearray) and memoryview(item).nbytes <= _CHUNK:
                self._undo.append(partial(_restore_sequence, item, item[:]))

    def keep_bytes(self, storages: Iterable[UntypedStorage]) -> None:
        with compat.without_modes():
            for storage in storages:
                if storage not in self._storages and not compat.is_hollow(storage):
                    chunks = [(chunk, self._stash.put(chunk)) for chunk in as_bytes(storage).split(_CHUNK)]
                    self._undo.append(partial(self._restore_bytes, storage, storage.nbytes(), chunks))
                    self._storages.add(storage)

    def _restore_bytes(self, storage: UntypedStorage, size: int, chunks: list[tuple[Tensor, Stashed]]) -> None:
        if storage.nbytes() != size:
            storage.resize_(size)
        for chunk, stashed in chunks:
            if not self._stash.holds(stashed, chunk):
                self._stash.fill(chunk, stashed)

    def keep_gradient(self, leaf: Tensor) -> None:
        if leaf in self.leaves or not leaf.is_leaf:
            return
        if type(gradient := leaf.grad) is Tensor and compat.is_plain(gradient):
            restore = partial(self._restore_gradient, leaf, weakref.ref(gradient), self._stash.put(gradient))
            self._undo_at_last.append(restore)
        elif gradient is not None:
            self._undo_at_last.append(partial(_set, leaf, "grad", gradient))
        self.leaves[leaf] = None
        leaf.grad = None

    def _restore_gradient(self, leaf: Tensor, original: Callable[[], Tensor | None], stashed: Stashed) -> None:
        gradient = original()  # It is alive if someone else holds it.
        leaf.grad = self._stash.get(stashed) if gradient is None else gradient

    def keep_generator(self, generator: torch.Generator) -> None:
        # Each operator gets a new Python object for the same generator; undoing in reverse ends at the first state.
        self._undo.append(RandomState([source_of(generator)]).restore)

    def keep_optimizer(self, optimizer: Optimizer) -> None:
        if optimizer in self.optimizers:
            return
        self.optimizers.append(optimizer)
        entries = [*optimizer.param_groups, *optimizer.state.values()]
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.keep_bytes(storages_of([*parameters, *(tensor for entry in entries for tensor in tensors_in(entry))]))
        self.keep_attributes([optimizer, *entries, *parameters])
        self._keep_contents(list(walk([optimizer], {})))

    def restore(self) -> None:
        """Return to the remembered state, but without gradients."""
        with compat.without_modes(), compat.without_subclasses():
            _run_all([*(partial(_set, leaf, "grad", None) for leaf in self.leaves), *reversed(self._undo)])

    def discard(self) -> None:
        """It lets go of all at once. Left to the collector, a rehearsed optimizer's state would stay on the device."""
        self._stash.close()
        self._undo, self._seen, self._storages = [], {}, set()

    def close(self) -> None:
        _run_all([self.restore, *reversed(self._undo_at_last), self.discard])


def _has_state(generator: Any) -> bool:
    return type(generator).__name__ != "SystemRandom"


def _set(tensor: Tensor, attribute: str, value: object) -> None:
    if getattr(tensor, attribute) is not value:
        setattr(tensor, attribute, value)


def _restore_version(tensor: Tensor, version: int) -> None:
    if compat.version_of(tensor) != version:
        compat.set_version(tensor, version)  # A graph that was recorded before planning stays usable.


def _restore_view(tensor: Tensor, data: Tensor) -> None:
    def view(of: Tensor) -> tuple[object, ...]:
        return of.untyped_storage(), of.dtype, of.storage_offset(), of.shape, of.stride()

    if view(tensor) != view(data):
        tensor.requires_grad_(tensor.requires_grad and (data.is_floating_point() or data.is_complex()))
        tensor.data = data


def _restore_sparse(tensor: Tensor, copy: Tensor) -> None:
    def contents(of: Tensor) -> list[bytes]:
        return [part.cpu().flatten().view(torch.uint8).numpy().tobytes() for part in map(torch.clone, plain_parts(of))]

    if contents(tensor) != contents(copy):
        with torch.no_grad():
            (tensor if tensor.is_sparse else tensor.resize_as_sparse_(copy)).copy_(copy)


def _restore_array(target: np.ndarray, copy: np.ndarray) -> None:
    if target.tobytes() != copy.tobytes():
        target[...] = copy


def _restore_sequence(target: Any, copy: Any) -> None:
    if bytes(target) != bytes(copy):
        target[:] = copy


def _run_all(actions: Iterable[Undo]) -> None:
    """One that fails, or Ctrl-C in the midst of one, must not leave the others undone."""
    errors: list[BaseException] = []
    for action in actions:
        for _ in range(2):
            try:
                action()
                break
            except BaseException as error:
                errors.append(error)
    if errors:
        raise errors[0]
