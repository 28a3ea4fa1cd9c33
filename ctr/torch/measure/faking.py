"""Run the step of a model on the `meta` device with fake tensors, which have a device's shapes and kernels but no data.

Small tensors that owe nothing to a weight, such as positions and masks, stay real. A library then takes the turns
that it will take in training.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import nan
from numbers import Integral
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, UntypedStorage, nn
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode

from ctr._base.errors import InputError, quoted, unknown
from ctr.torch import compat
from ctr.torch.measure.allocator import block_size
from ctr.torch.measure.attributes import remember, walk
from ctr.torch.measure.fake_kernels import FakeKernels
from ctr.torch.measure.imitation import imitating_cuda
from ctr.torch.measure.reach import reachable_instances
from ctr.torch.measure.workspaces import workspace
from ctr.torch.runtime.objects import flat_tensors
from ctr.torch.runtime.operators import argument, traits_of

aten = torch.ops.aten
_MOST_REAL = 2**18
"""Elements of a tensor that is worked out."""
_MOST_REAL_WEIGHTS = 0.01
_READING = (aten._local_scalar_dense.default, aten.equal.default, aten.allclose.default)
_DEVICE, _CONSTANT, _STRIDED = torch.ops.prim.device.default, aten.lift_fresh.default, aten.empty_strided.default
_META = torch.device("meta")


def is_on_meta(model: nn.Module) -> bool:
    """A few small weights may be real all the same, since `torch.Tensor(size)` ignores the default device."""
    weights = [compat.local_part(each) for each in model.parameters() if not nn.parameter.is_lazy(each)]
    real = sum(weight.numel() for weight in weights if not weight.is_meta)
    return real < _MOST_REAL_WEIGHTS * sum(weight.numel() for weight in weights)


class Hardware(NamedTuple):
    """What a model on the meta device is planned for."""

    device: torch.device
    ranks: int = 1

    @property
    def present(self) -> torch.device:
        """The device of the fake tensors, which must be one that this machine has."""
        is_gpu = self.device.type == "cuda" and torch.cuda.is_available()
        return torch.device("cuda", torch.cuda.current_device()) if is_gpu else torch.device("cpu")


def hardware_for(model: nn.Module, device: str | torch.device | None = None, ranks: int = 1) -> Hardware | None:
    """None for a real model."""
    if not isinstance(ranks, Integral) or ranks < 1:
        raise InputError(f"ranks: {quoted(ranks)} is not a whole number from 1 up")
    if not is_on_meta(model):
        if ranks > 1:
            raise InputError(
                "`ranks` is for a model on the meta device; shard a real one, and plan it with native=True"
            )
        if device is not None:
            raise InputError("`device` is for a model on the meta device; a real one is planned where it is")
        return None
    kind = ("cuda" if torch.cuda.is_available() else "cpu") if device is None else str(device).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise unknown("device", str(device), ("cpu", "cuda"))
    return Hardware(torch.device(kind), ranks)


def _mapped(function: Callable[[Tensor], Tensor], item: Any) -> Any:
    if isinstance(item, Tensor):
        return function(item)
    if type(item) in (list, tuple):
        return type(item)([_mapped(function, member) for member in item])
    return {name: _mapped(function, member) for name, member in item.items()} if type(item) is dict else item


class FakeAllocator:
    """Tells a meter of storages as they come and go, as the profiler does of real ones."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._blocks: dict[int, list[Any]] = {}
        """By a storage's id: a weak reference to it, its address and its size."""
        self._events: list[compat.Allocation] | None = None
        self._pauses = 0

    def start(self) -> None:
        self._events = []

    def stop(self) -> list[compat.Allocation]:
        events, self._events = self._events, None
        return events or []

    def open_pause(self) -> None:
        self._note(0, 0)
        self._pauses += 1

    def close_pause(self, handle: None) -> None:
        self._pauses -= 1

    def _note(self, address: int, change: int) -> None:
        if self._events is not None and (change or not address):
            self._events.append((0, address, change, self._pauses > 0))

    def see(self, storage: UntypedStorage, is_new: bool) -> None:
        """One that is not new was there before, unless it has since changed its size."""
        key, size = id(storage), block_size(storage.nbytes(), self.device)
        if (block := self._blocks.get(key)) is None:
            block = self._blocks[key] = [weakref.ref(storage, partial(self._free, key)), 0, 0 if is_new else size]
        if block[2] != size:
            self._note(block[1] or -1, -block[2])
            block[1:] = compat.address_of(storage), size
            self._note(block[1] or -1, size)

    def _free(self, key: int, reference: object) -> None:
        _, address, size = self._blocks.pop(key)
        self._note(address or -1, -size)

    def borrow(self, size: int) -> None:
        """As a kernel does for itself."""
        self._note(-2, size)
        self._note(-2, -size)


class _Faker(compat.Mode):
    """It lies underneath all other modes, where the device's kernels would be."""

    def __init__(self, allocator: FakeAllocator, device: torch.device) -> None:
        super().__init__()
        self.allocator, self.device, self.kernels = allocator, device, FakeKernels()
        self._unknown: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()
        """Real storages that something fake was written to."""
        self._stand_ins: dict[int, tuple[Tensor, Tensor]] = {}

    def stand_in(self, tensor: Tensor) -> Tensor:
        """The same one each time, for a tensor of the user's on the meta device. Any other is itself."""
        return self.fake_of(tensor) if tensor.is_meta else tensor

    def replace(self, weights: dict[Tensor, Tensor]) -> None:
        self._stand_ins |= {id(old): (old, new) for old, new in weights.items()}

    def fake_of(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._stand_ins:
            fake = self._like(tensor).requires_grad_(tensor.requires_grad)
            self.allocator.see(fake.untyped_storage(), is_new=False)
            is_parameter = isinstance(tensor, nn.Parameter)
            self._stand_ins[id(tensor)] = tensor, nn.Parameter(fake, tensor.requires_grad) if is_parameter else fake
        return self._stand_ins[id(tensor)][1]

    def _like(self, tensor: Tensor) -> Tensor:
        return self.kernels.like(tensor, self.device if tensor.is_meta else tensor.device)

    def _faked(self, tensor: Tensor) -> Tensor:
        return tensor if compat.is_fake(tensor) else self._like(tensor)

    def _is_known(self, tensor: Tensor) -> bool:
        return not (compat.is_fake(tensor) or tensor.is_meta or tensor.untyped_storage() in self._unknown)

    @compat.never_compiled
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with (
            compat.without_function_modes()
        ):  # In a backward pass the stand-ins would replace the kernels' own tensors.
            return self._dispatch(func, types, args, kwargs or {})

    def _dispatch(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if any(map(compat.has_own_dispatch, types)):
            return NotImplemented  # The subclass goes first, and its operators on plain tensors come back here.
        if func is _DEVICE:
            return compat.fake_device(args[0])
        is_shape_alone = func is _STRIDED and kwargs.get("device") == _META
        if is_shape_alone or compat.is_faking() or func.namespace == "profiler":
            return func(*args, **kwargs)
        given = flat_tensors([args, list(kwargs.values())])
        if is_meta := kwargs.get("device") == _META:
            kwargs = kwargs | {"device": self.device}
        is_known = not is_meta and all(map(self._is_known, given))
        if is_known and (func in _READING or traits_of(func) is None):
            result = func(*args, **kwargs)
        elif func is _READING[0] and args[0].is_floating_point():
            return nan  # Such as a loss that is logged.
        else:
            result = self._run(func, args, kwargs, given, is_known)
        is_constant = func is _CONSTANT
        if is_constant or traits_of(func) is not None:
            self._count(result, [] if is_constant else given)
            self.allocator.borrow(workspace(func, args, result, self.allocator.device))
        return result

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any], given: list[Tensor], is_known: bool) -> Any:
        traits = traits_of(func)
        written = flat_tensors([argument(place, args, kwargs) for place in traits.written]) if traits else []
        if is_known and (written or (traits and traits.has_dynamic_shape)):
            return func(*args, **kwargs)
        if func.is_view and not compat.is_fake(args[0]) and not args[0].is_meta:
            return func(*args, **kwargs)
        if all(map(compat.is_fake, given)):
            result = self.kernels.run(func, args, kwargs, given)
        else:
            fake_args, fake_kwargs = _mapped(self._faked, (args, kwargs))
            result = self.kernels.run(func, fake_args, fake_kwargs, flat_tensors([fake_args, fake_kwargs]))
        if is_known and all(tensor.numel() <= _MOST_REAL for tensor in flat_tensors(result)):
            return func(*args, **kwargs)
        real = [tensor for tensor in written if not compat.is_fake(tensor)]
        self._unknown.update(tensor.untyped_storage() for tensor in real)
        return real[0] if real and isinstance(result, Tensor) else result

    def _count(self, result: Any, given: list[Tensor]) -> None:
        older = [tensor.untyped_storage() for tensor in given if compat.has_storage(tensor)]
        for tensor in flat_tensors(result):
            if compat.has_storage(tensor) and tensor.device == self.device:
                storage = tensor.untyped_storage()
                self.allocator.see(storage, is_new=not any(storage is other for other in older))


class _StandIns(TorchFunctionMode):
    """Replaces the step's own meta tensors, such as its batch, before autocast and autograd look at their device."""

    def __init__(self, faker: _Faker) -> None:
        super().__init__()
        self.faker = faker

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*_mapped(self.faker.stand_in, args), **_mapped(self.faker.stand_in, kwargs or {}))

    def run_backward(self, engine: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The mode is off while it handles `backward`, but a checkpoint's second run needs it as the first did."""
        with self:
            return engine(*args, **kwargs)


@contextmanager
def faking(model: nn.Module, others: list[Any], hardware: Hardware) -> Iterator[FakeAllocator]:
    """Meanwhile the model, and the optimizers that the `others` reach, have fake weights, sharded over the ranks."""
    if any(map(compat.is_sharded, model.modules())):
        raise InputError("plan a model on the meta device before sharding it, and give the number of `ranks`")
    faker = _Faker(allocator := FakeAllocator(hardware.device), hardware.present)
    optimizers = reachable_instances(others, (Optimizer,))
    with ExitStack() as stack:
        for item in walk([*model.modules(), *optimizers], {}):
            for undo in remember(item):
                stack.callback(undo)
        names = {parameter: name for name, parameter in model.named_parameters()}
        for module in model.modules():
            _give_fakes(module, faker)
        stack.enter_context(compat.underneath_all(faker))
        stack.enter_context(compat.fakes_in_foreach())
        stack.enter_context(compat.around_resizing(partial(allocator.see, is_new=False)))
        stack.enter_context(mock.patch("torch.get_rng_state", partial(_counted_state, allocator)))
        if hardware.ranks > 1:
            stack.enter_context(_sharded(model, hardware.ranks, faker.device))
        present = dict(model.named_parameters())
        for optimizer in optimizers:
            optimizer.state.clear()
            for group in optimizer.param_groups:
                group["params"] = [present[names[p]] if p in names else faker.fake_of(p) for p in group["params"]]
        faker.replace({parameter: present[name] for parameter, name in names.items()})
        if faker.device.type != hardware.device.type:
            stack.enter_context(imitating_cuda())
        stand_ins = stack.enter_context(_StandIns(faker))
        stack.enter_context(compat.around_backward(stand_ins.run_backward))
        yield allocator


def _counted_state(allocator: FakeAllocator) -> Tensor:
    """Each of PyTorch's checkpoints holds one, which no operator makes."""
    state = torch.default_generator.get_state()
    if allocator.device.type == "cpu":
        allocator.see(state.untyped_storage(), is_new=True)
    return state


def _give_fakes(module: nn.Module, faker: _Faker) -> None:
    for name, parameter in list(module.named_parameters(recurse=False, remove_duplicate=False)):
        setattr(module, name, faker.fake_of(parameter))
    for name, buffer in list(module.named_buffers(recurse=False, remove_duplicate=False)):
        is_counter = buffer.is_meta and not buffer.dim() and not buffer.is_floating_point()
        setattr(module, name, torch.zeros_like(buffer, device=faker.device) if is_counter else faker.stand_in(buffer))


@contextmanager
def _sharded(model: nn.Module, ranks: int, device: torch.device) -> Iterator[None]:
    """By FSDP itself, as its first rank, which has the largest shards."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    with ExitStack() as stack:
        if not torch.distributed.is_initialized():
            stack.enter_context(compat.fake_process_group(ranks))
        elif (size := torch.distributed.get_world_size()) != ranks:
            raise InputError(f"ranks: this job has {size} processes; plan for {ranks} in one that has no process group")
        mesh = init_device_mesh(device.type, (ranks,))
        for unit in (*_blocks(model), model):
            stack.callback(compat.forget_sharding, unit)
            fully_shard(unit, mesh=mesh)
        yield


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost lists of modules, as far as they have weights and can be called."""
    for child in module.children():
        is_member = isinstance(module, nn.ModuleList | nn.Sequential)
        if not is_member or isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from _blocks(child)
        elif any(True for _ in child.parameters()):
            yield child
