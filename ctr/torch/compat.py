"""Every private name of PyTorch that this package uses.

A name that the installed version lacks raises when it is first called, so that applying a plan does not depend on
what only planning needs.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache, partial, reduce, wraps
from importlib import import_module
from operator import attrgetter
from types import FrameType
from typing import Any, TypeVar, cast
from unittest import mock

import torch
from torch import Tensor, UntypedStorage, nn
from torch.utils._python_dispatch import TorchDispatchMode

OLDEST = "2.8"
Function = TypeVar("Function", bound=Callable[..., Any])


class UnsupportedTorchError(ImportError):
    """The installed PyTorch lacks something that is needed."""


def _find(path: str) -> Any:
    try:
        return reduce(getattr, path.split(".")[1:], torch)
    except AttributeError:
        raise UnsupportedTorchError(
            f"ctr.torch needs {path}, which torch {torch.__version__} does not have; "
            f"it is tested with torch {OLDEST} to 2.14"
        ) from None


def _function(path: str) -> Callable[..., Any]:
    try:
        return _find(path)
    except UnsupportedTorchError:
        return lambda *args, **kwargs: _find(path)(*args, **kwargs)


# Autograd

backward_pass = _function("torch._C._current_graph_task_id")
"""The number of the running backward pass, or -1."""
retains_graph = _function("torch._C._autograd._get_current_graph_task_keep_graph")
running_node = _function("torch._C._current_autograd_node")
next_node_number = _function("torch._C._autograd._get_sequence_nr")
_top_hooks = _function("torch._C._autograd._top_saved_tensors_default_hooks")
_hooks_are_allowed = _function("torch._C._autograd._saved_tensors_hooks_is_enabled")
_is_forward_mode_enabled = _function("torch._C._is_fwd_grad_enabled")
is_transforming = _function("torch._C._are_functorch_transforms_active")


def saved_tensor_hooks() -> tuple[Callable[[Tensor], Any], Callable[[Any], Tensor]] | None:
    """The innermost pair, which alone is called."""
    return _top_hooks(True)


_push_hooks = _function("torch._C._autograd._push_saved_tensors_default_hooks")
_pop_hooks = _function("torch._C._autograd._pop_saved_tensors_default_hooks")


@contextmanager
def underneath_later_hooks(pack: Callable[[Tensor], Any], unpack: Callable[[Any], Tensor]) -> Iterator[None]:
    """Set saved-tensor hooks that can be taken out while others, which were set after them, stay."""
    _push_hooks(pack, unpack)
    try:
        yield
    finally:
        later = []
        while (hooks := saved_tensor_hooks()) is not None:
            _pop_hooks()
            if hooks[0] is pack:
                break
            later.append(hooks)
        for hooks in reversed(later):
            _push_hooks(*hooks)


def can_intercept() -> bool:
    """Transforms of `torch.func` and tracing take no saved-tensor hooks."""
    return _hooks_are_allowed() and not is_transforming() and not torch.jit.is_tracing()


def is_checkpoint_hook(pack: Callable[..., Any]) -> bool:
    return getattr(pack, "__module__", None) == "torch.utils.checkpoint"


def is_checkpoint_recomputing() -> bool:
    """Whether the backward pass is running `torch.utils.checkpoint`'s function again, of either kind."""
    hooks = saved_tensor_hooks()
    is_reentrant = type(running_node()).__name__ == "CheckpointFunctionBackward"
    return is_reentrant or (hooks is not None and is_checkpoint_hook(hooks[0]))


def after_backward(action: Callable[[], object]) -> None:
    _find("torch.autograd.Variable._execution_engine").queue_callback(action)


@contextmanager
def around_backward(run: Callable[..., Any]) -> Iterator[None]:
    """Send `backward` and `autograd.grad` through `run(engine, roots, gradients, retain_graph, create_graph, ...)`."""
    engine = _find("torch.autograd._engine_run_backward")
    vars(torch.autograd)["_engine_run_backward"] = lambda *args, **kwargs: run(engine, *args, **kwargs)
    try:
        yield
    finally:
        vars(torch.autograd)["_engine_run_backward"] = engine


def route_functions(run: Callable[..., Any] | None) -> None:
    """Send each custom Function's forward pass through `run(function, forward, context, args, kwargs)`, or no longer.

    `apply` cannot be replaced for that, since an alias such as `swish = Swish.apply` holds on to the original. But it
    looks `forward` up each time, and is alone in doing so with forward-mode differentiation turned off.
    """
    meta = type(torch.autograd.Function)
    if run is None:
        del meta.__getattribute__
        return

    @never_compiled
    def look_up(function: type, name: str) -> Any:
        found = type.__getattribute__(function, name)
        if name != "forward" or _is_forward_mode_enabled():
            return found

        @never_compiled
        @wraps(found)
        def forward(*args: Any, **kwargs: Any) -> Any:
            if args and type(args[0]) is function._backward_cls:  # type: ignore[attr-defined]
                return run(function, partial(found, args[0]), args[0], args[1:], kwargs)
            if function.setup_context is torch.autograd.Function.setup_context:  # type: ignore[attr-defined]
                return found(*args, **kwargs)  # Another Function has called it by hand.
            return run(function, found, None, args, kwargs)

        return forward

    meta.__getattribute__ = look_up  # type: ignore[assignment, method-assign]


def apply_function(function: type, args: Any, kwargs: dict[str, Any]) -> Any:
    """Apply a custom Function to the very arguments that its `forward` got."""
    return vars(_find("torch._C._FunctionBase"))["apply"].__get__(None, function)(*args, **kwargs)


# Tensors

version_of = attrgetter("_version")
_is_wrapped = _function("torch._C._functorch.is_functorch_wrapped_tensor")
_PLAIN_DISPATCH = Tensor.__torch_dispatch__
_FAKE = _find("torch._subclasses.FakeTensor")


def has_own_dispatch(kind: type[Tensor]) -> bool:
    """A fake tensor counts as a plain one, whose storage is on the meta device."""
    return kind.__torch_dispatch__ is not _PLAIN_DISPATCH and kind is not _FAKE


def has_storage(tensor: Tensor) -> bool:
    """Whether the tensor's elements lie in one storage of its own."""
    return (
        (type(tensor).__torch_dispatch__ is _PLAIN_DISPATCH or type(tensor) is _FAKE)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_meta or tensor._is_zerotensor() or _is_wrapped(tensor))
    )


def is_plain(tensor: Tensor) -> bool:
    """Whether the tensor is nothing but a strided view of the bytes in one storage."""
    return has_storage(tensor) and not (tensor.is_quantized or tensor.is_conj() or tensor.is_neg())


def base_of(tensor: Tensor) -> Tensor:
    """The tensor that this one is a view of, or itself."""
    base = tensor._base
    return tensor if base is None else base


def claimed(data: Any) -> Any:
    """What a weak reference gave, made to keep its memory alive.

    In torch 2.8 a storage's Python object belongs to its tensors once Python has let go of it, and is left hollow
    when they go, unless it is told of its new owner.
    """
    if hasattr(data, "_fix_weakref"):
        data._fix_weakref()
    return data


def sparse_parts(tensor: Tensor) -> list[Tensor]:
    return [tensor._indices(), tensor._values()]


negated_view = _function("torch._neg_view")
is_batched_gradient = _function("torch._C._functorch.is_legacy_batchedtensor")
"""Whether it is one of those that `is_grads_batched=True` sends through a backward pass."""


def is_fake(tensor: Tensor) -> bool:
    return type(tensor) is _FAKE


def is_hollow(storage: UntypedStorage) -> bool:
    """Whether it is a fake tensor's."""
    return storage.device.type == "meta"


def is_on(storage: UntypedStorage, device: torch.device) -> bool:
    return storage.device == device or is_hollow(storage)


def address_of(storage: UntypedStorage) -> int:
    return storage._cdata if is_hollow(storage) else storage.data_ptr()


def hook_tables(tensor: Tensor) -> list[dict[int, Any] | None]:
    """Those of its gradient's hooks, which are not among its attributes. One is None until its first hook comes."""
    return [tensor._backward_hooks, tensor._post_accumulate_grad_hooks]


def set_version(tensor: Tensor, version: int) -> None:
    _find("torch._C._autograd._unsafe_set_version_counter")((tensor,), (version,))


# The dispatcher

without_modes = _function("torch._C._DisableTorchDispatch")
without_subclasses = _function("torch._C.DisableTorchFunctionSubclass")
without_function_modes = _function("torch._C.DisableTorchFunction")
without_autocast = _function("torch._C._DisableAutocast")
_show_to_profiler = _function("torch.autograd._enable_record_function")
mode_depth = _function("torch._C._len_torch_dispatch_stack")
_push_mode = _function("torch._C._push_on_torch_dispatch_stack")
_pop_mode = _function("torch._C._pop_torch_dispatch_stack")
_MODES_ALLOW_COMPILING = hasattr(TorchDispatchMode, "ignore_compile_internals")


class Mode(TorchDispatchMode):
    """Sees each operator, and leaves compiled code compiled. A subclass's handler must be `never_compiled`."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def is_infra_mode(cls) -> bool:
        return not _MODES_ALLOW_COMPILING  # In torch 2.8, any other mode turns compiled code into eager code for good.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # That would import the compiler, for a second or more, and slow each operator.


def passed_on(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Run an operator that a mode was given. The profiler has seen it come, and would count it and its FLOPs twice."""
    _show_to_profiler(False)
    try:
        return run(*args, **kwargs)
    finally:
        _show_to_profiler(True)


def outermost_mode() -> Any:
    """None without one. A mode is not among them while it handles an operator."""
    return _find("torch._C._get_dispatch_stack_at")(0) if mode_depth() else None


_outermost: Mode | None = None
"""One that stays underneath even the mode that is put underneath all others."""


@contextmanager
def underneath_modes(mode: Mode) -> Iterator[None]:
    """Make this the outermost mode, so that all others can end before it does, or after."""

    def restack(*outermost: Mode) -> None:
        others = [_pop_mode(None) for _ in range(mode_depth())]
        faker = [other for other in others if other is _outermost]
        for each in (*faker, *outermost, *(other for other in reversed(others) if other not in (mode, _outermost))):
            _push_mode(each)

    restack(mode)
    try:
        yield
    finally:
        restack()


@contextmanager
def compiling_under_modes() -> Iterator[None]:
    """Torch 2.8 makes the guards of compiled code without the modes in place, so that under one they never hold."""
    if _MODES_ALLOW_COMPILING or not has_compiled():
        yield
        return
    compiler, keys = vars(sys.modules["torch._dynamo.convert_frame"]), _find("torch._C.DispatchKey")
    original, include = compiler["CheckFunctionManager"], _find("torch._C._IncludeDispatchKeyGuard")

    def make_guards(*args: Any, **kwargs: Any) -> Any:
        with include(keys.Python), include(keys.PythonTLSSnapshot):
            return original(*args, **kwargs)

    compiler["CheckFunctionManager"] = make_guards
    try:
        yield
    finally:
        compiler["CheckFunctionManager"] = original


def never_compiled(function: Function) -> Function:
    """Keep the compiler out of a callback that can fire in the midst of compiled code, and out of all it calls."""
    frames = _find("torch._C._dynamo.eval_frame")
    try:
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    except AttributeError:
        return torch.compiler.disable(function)
    return function


def without_mode_keys(argument: Any) -> Any:
    """The Function of a `torch.library` operator is told where to dispatch to, which had the log in it at first."""
    if type(argument).__module__ != "torch._library.autograd" or not hasattr(argument, "keyset"):
        return argument
    keys = _find("torch._C.DispatchKey")
    return replace(argument, keyset=argument.keyset.remove(keys.Python).remove(keys.PythonTLSSnapshot))


def arguments_of(operator: Any) -> list[Any] | None:
    """From its schema, which a higher-order operator lacks."""
    return operator._schema.arguments if isinstance(operator, torch._ops.OpOverload) else None


# Fake tensors


def new_fake_mode() -> Any:
    return _find("torch._subclasses.FakeTensorMode")(allow_fallback_kernels=False)


def has_real_kernels() -> bool:
    """Not while a step runs on fake tensors, where even the values of real ones mean nothing."""
    return _outermost is None


def is_faking() -> bool:
    """Whether someone else's fake tensors are at work, as they are when a DTensor works out its shapes."""
    return _find("torch._C._get_dispatch_mode")(_find("torch._C._TorchDispatchModeKey.FAKE")) is not None


fake_device = attrgetter("fake_device")
without_any_mode = without_modes


def fake_on(mode: Any, storage: UntypedStorage, dtype: torch.dtype, device: torch.device, geometry: Any) -> Tensor:
    """The geometry is the offset, the shape and the strides."""
    with without_any_mode():
        return _FAKE(mode, torch.empty(0, dtype=dtype, device="meta").set_(storage, *geometry), device)


def run_faked(mode: Any, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    mode.cache_enabled = operator.overloadpacket is not torch.ops.aten.set_  # The cache would keep the storage alive.
    with mode:
        return operator(*args, **kwargs)


def is_about_data(error: Exception) -> bool:
    return type(error).__name__ in ("DynamicOutputShapeException", "DataDependentOutputException")


@contextmanager
def underneath_all(mode: Mode) -> Iterator[None]:
    """Meanwhile `without_modes` spares this mode, since no real kernel must get hold of a fake tensor."""

    @contextmanager
    def without_others() -> Iterator[None]:
        modes = [_pop_mode(None) for _ in range(mode_depth())]
        try:
            with mode if mode in modes else nullcontext():
                yield
        finally:
            for each in reversed(modes):
                _push_mode(each)

    with mock.patch.dict(globals(), without_modes=without_others, _outermost=mode), mode:
        yield


@contextmanager
def fakes_in_foreach() -> Iterator[None]:
    """On a GPU, optimizers and clipping work on all tensors at once, with temporaries to match; but not on fakes."""
    with ExitStack() as stack:
        for module in map(import_module, ("torch.optim.optimizer", "torch.utils._foreach_utils")):
            module._foreach_supported_types.append(_FAKE)
            stack.callback(module._foreach_supported_types.remove, _FAKE)
        yield


def foreach_on_cpu() -> AbstractContextManager[object]:
    optimizers = import_module("torch.optim.optimizer")
    return mock.patch.object(optimizers, "_get_foreach_kernels_supported_devices", return_value=["cpu"])


@contextmanager
def overriding_kernels(key: str, kernels: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """Those of PyTorch's own operators, at one dispatch key."""
    with _find("torch.library._scoped_library")("aten", "IMPL") as library:
        for name, kernel in kernels.items():
            library.impl(name, kernel, key)
        yield


@contextmanager
def around_resizing(note: Callable[[UntypedStorage], object]) -> Iterator[None]:
    """FSDP frees and gathers weights by resizing their storages, which no mode sees. Note each before and after."""
    resize = UntypedStorage.resize_

    def noted(storage: UntypedStorage, size: int) -> UntypedStorage:
        note(storage)
        with without_any_mode():
            resize(storage, size)
        note(storage)
        return storage

    with mock.patch.object(UntypedStorage, "resize_", noted):
        yield


@contextmanager
def fake_process_group(ranks: int) -> Iterator[None]:
    store = import_module("torch.testing._internal.distributed.fake_pg").FakeStore()
    with mock.patch.object(sys, "excepthook", sys.excepthook):  # It would put the rank before each line of a traceback.
        torch.distributed.init_process_group("fake", rank=0, world_size=ranks, store=store)
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()


def forget_sharding(module: nn.Module) -> None:
    """What FSDP has noted outside the module itself."""
    _find("torch.distributed._composable_state._module_state_mapping").pop(module, None)


# Modules and their wrappers

COMPILED_CALL = "_compiled_call_impl"
"""The attribute through which a module is called after `module.compile()`."""


def has_compiled() -> bool:
    """If not, asking the compiler anything would import it."""
    return "torch._dynamo" in sys.modules


def is_compiled(function: object) -> bool:
    return "_torchdynamo_orig_callable" in getattr(function, "__dict__", ())


def is_compilers(frame: FrameType) -> bool:
    """Whether it is the frame through which compiled code is called, also while that is made to run eagerly."""
    return frame.f_code.co_name == "compile_wrapper" and frame.f_globals["__name__"] == "torch._dynamo.eval_frame"


def forward_hooks(module: nn.Module) -> list[Callable[..., Any]]:
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def remove_pre_hooks(module: nn.Module, kind: type) -> None:
    for key in [key for key, hook in module._forward_pre_hooks.items() if isinstance(hook, kind)]:
        del module._forward_pre_hooks[key], module._forward_pre_hooks_with_kwargs[key]


def inside_compile(module: nn.Module) -> nn.Module | None:
    """The module that this result of `torch.compile` wraps."""
    return module._modules["_orig_mod"] if "_orig_mod" in module._modules else None  # noqa: SIM401


def own_modules(module: nn.Module) -> Iterable[nn.Module | None]:
    return module._modules.values()


def own_tensors(module: nn.Module) -> list[Tensor | None]:
    """Its parameters and buffers, several times faster than the public iterators give them."""
    return [*module._parameters.values(), *module._buffers.values()]


def is_sharded(module: nn.Module) -> bool:
    return _is_sharded(cast(type, type(module)))


@cache
def _is_sharded(kind: type) -> bool:
    """Sharding a module gives it another class."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    return fsdp is not None and issubclass(kind, fsdp.FSDPModule | fsdp.FullyShardedDataParallel)


def is_sharded_in_place(module: nn.Module) -> bool:
    """By `fully_shard`, not by the older wrapper."""
    return isinstance(module, getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ()))


def abandon_sharded_step(root: Any) -> None:
    """After an error in the midst of a step. Older versions of torch have no way to go on from there."""
    if hasattr(root, "reset_iter_state"):
        with suppress(RuntimeError):
            root.reset_iter_state()


def is_distributed(tensor: Tensor) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def local_part(tensor: Tensor) -> Tensor:
    """This rank's part of a DTensor, or any other tensor itself."""
    return cast(Any, tensor)._local_tensor if is_distributed(tensor) else tensor


@contextmanager
def replacing_kernels(namespace: str, kernels: dict[str, Callable[..., Any]]) -> Iterator[None]:
    """On all devices. Each is first given the keys with which to `redispatch`."""
    with _find("torch.library._scoped_library")(namespace, "IMPL") as library:
        for name, kernel in kernels.items():
            library.impl(name, kernel, "BackendSelect", with_keyset=True)
        yield


def redispatch(operator: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
    return operator.redispatch(keys.remove(_find("torch._C.DispatchKey.BackendSelect")), *args, **kwargs)


def finished_work() -> Any:
    """What a collective returns."""
    future: torch.futures.Future[None] = torch.futures.Future()
    future.set_result(None)
    return _find("torch._C._distributed_c10d._create_work_from_future")(future).boxed()


def run_while_tracing(function: Function) -> Function:
    """As `torch.compiler.assume_constant_result`, which would import the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def allow_effects_in_checkpoints() -> None:
    """The compiler refuses even an effect that a call undoes, as the attention of transformers has."""
    config, name = _find("torch._dynamo.config"), "skip_fwd_side_effects_in_bwd_under_checkpoint"
    if hasattr(config, name):
        setattr(config, name, True)


def allow_versions(count: int) -> None:
    """Of one compiled function. Beyond that the compiler gives up, or with `fullgraph=True` fails."""
    config = _find("torch._dynamo.config")
    config.recompile_limit = max(config.recompile_limit, count)


def running_ddp() -> Any:
    """The DistributedDataParallel whose forward pass this is, or None."""
    return _find("torch.nn.parallel.DistributedDataParallel._get_active_ddp_module")()


def never_skip_steps(scaler: torch.amp.GradScaler) -> None:
    vars(scaler)["_maybe_opt_step"] = lambda optimizer, _, *args, **kwargs: optimizer.step(*args, **kwargs)


# The profiler's lower layer, which alone can record allocations and leave out the operators.

Allocation = tuple[int, int, int, bool]
"""The time, the address, the change in bytes, and whether it was within a range. A range's start has address 0."""


_profiling = ExitStack()
"""What `start_profiler` has set up for as long as the profiler runs."""


def is_profiling() -> bool:
    return _find("torch.autograd._profiler_enabled")()


def start_profiler() -> None:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or it logs every start and stop to standard error.
    kineto, options = _find("torch._C._profiler.ProfilerState.KINETO"), _find("torch._C._profiler._ExperimentalConfig")
    config = _find("torch._C._profiler.ProfilerConfig")(kineto, False, True, False, False, False, options())
    activities = {torch.profiler.ProfilerActivity.CPU}
    _find("torch.autograd._prepare_profiler")(config, activities)
    _find("torch.autograd._enable_profiler")(config, activities, {_find("torch._C._profiler.RecordScope.USER_SCOPE")})
    # The profiler shows a GPU's allocations only within a range, and a range covers only its own thread.
    _profiling.enter_context(torch.autograd.set_multithreading_enabled(False))
    _profiling.callback(close_range, open_range("ctr.step"))


# The public `record_function` is an operator, which the step's own dispatch modes would see.
open_range = _function("torch.autograd._record_function_with_args_enter")
close_range = _function("torch.autograd._record_function_with_args_exit")


def stop_profiler(device: torch.device, range_name: str) -> list[Allocation]:
    """The device's allocations and the starts of the named ranges, in order."""
    _profiling.close()
    result, allocation = _find("torch.autograd._disable_profiler")(), _find("torch._C._profiler._EventType.Allocation")
    events = []
    pending = [(event, False) for event in reversed(result.experimental_event_tree())]
    while pending:
        event, within = pending.pop()
        tag, fields = event.typed
        if tag == allocation:
            if fields.ptr and fields.device == device:
                events.append((event.start_time_ns, fields.ptr, fields.alloc_size, within))
            continue
        if event.name == range_name:
            events.append((event.start_time_ns, 0, 0, within))
            within = True
        pending.extend((child, within) for child in reversed(event.children))
    return sorted(events, key=lambda event: event[0])
