"""Run the user's step any number of times, always from the same state, and leave that state behind."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ctr import InputError
from ctr._base.bulk import paused_gc
from ctr.torch import compat
from ctr.torch.executors import remove_plans
from ctr.torch.measure import collectives
from ctr.torch.measure.allocator import Allocations, Meter
from ctr.torch.measure.faking import Hardware, faking, hardware_for
from ctr.torch.measure.outcome import GRADIENT, LOSS, OUTSIDE, Outcome
from ctr.torch.measure.parts import storages_of
from ctr.torch.measure.progress import ProgressLine
from ctr.torch.measure.refusals import check_model, is_sharded
from ctr.torch.measure.snapshot import Snapshot
from ctr.torch.measure.stash import Stash
from ctr.torch.measure.trace import TraceEvent
from ctr.torch.measure.tracing import Tracer
from ctr.torch.runtime.identity import unwrapped
from ctr.torch.runtime.intercept import step_code
from ctr.torch.runtime.intercept.router import Router, follow
from ctr.torch.runtime.intercept.wrappers import WRAPPED
from ctr.torch.runtime.objects import address, bytes_of, tensors_in

Step = Callable[..., object]

SHARE_FOR_ACTIVATIONS = 0.8
"""Of the host's free memory. The rest is left to the operators."""


class BackwardPass(NamedTuple):
    """The pauses of a run's meter around it."""

    begin: int
    end: int
    creates_graph: bool


def device_of(model: nn.Module, hardware: Hardware | None = None) -> torch.device:
    """For a model on the meta device, that of its fake tensors."""
    check_model(model)
    if hardware := hardware or hardware_for(model):
        return hardware.present
    devices = {tensor.device for tensor in model.parameters()} or {torch.get_default_device()}
    if len(devices) > 1 or next(iter(devices)).type not in ("cpu", "cuda"):
        raise InputError(
            f"the parameters must be on one CPU or CUDA device, or all on meta, not on {sorted(map(str, devices))}"
        )
    return devices.pop()


def _reshard(model: nn.Module) -> None:
    """A forward pass that no backward pass has followed leaves weights gathered."""
    for unit in filter(compat.is_sharded_in_place, model.modules()):
        cast(Any, unit).reshard()


def _state_bytes(optimizer: Optimizer) -> dict[Tensor, int]:
    states = ((parameter, state) for parameter, state in optimizer.state.items() if state)
    return {parameter: sum(s.nbytes() for s in storages_of(tensors_in(state))) for parameter, state in states}


def _state_count(optimizer: Optimizer) -> int:
    return sum(map(bool, optimizer.state.values()))


def filled_gradient(leaf: Tensor, value: float) -> Tensor:
    """A plain tensor, whatever the leaf is; but a shard's is a shard."""
    if compat.is_distributed(leaf):
        return torch.full_like(leaf, value, requires_grad=False)
    with compat.without_subclasses():
        return (
            torch.empty_like(leaf).fill_(value)
            if compat.has_storage(leaf)
            else torch.full(leaf.shape, value, dtype=leaf.dtype, device=leaf.device)
        )


def _is_bare(item: object) -> bool:
    """Whether it is a tensor that a clone can stand in for."""
    return type(item) is Tensor and not vars(item)


def _refuse_growing(optimizer: Optimizer) -> InputError:
    return InputError(
        f"the state of {type(optimizer).__name__} grows from step to step, so no one step shows what it needs; "
        "plan a step that only runs forward and backward, within the budget less that state at its largest"
    )


class Rehearsal:
    """A context in which steps can be run without consequence.

    Each run begins like a later step of training: an optimizer that made its state in a run stays as that left it.
    """

    def __init__(
        self,
        model: nn.Module,
        step: Step,
        optimizer: Optimizer | None,
        progress: bool = False,
        is_native: bool = False,
        hardware: Hardware | None = None,
    ) -> None:
        self._reach, self.is_native = [model, step, optimizer], is_native
        model = unwrapped(model)
        hardware = hardware or hardware_for(model)
        self.device, self.is_sharded = device_of(model, hardware), is_sharded(model)
        self.target = self.device if hardware is None else hardware.device
        """The device whose memory is counted."""
        if self.is_sharded and not is_native:
            raise InputError("a sharded model needs native=True; for the log, plan before sharding it")
        self.is_fake, self._hardware = hardware is not None, hardware
        self._allocations: Allocations | None = None
        if not callable(step):
            raise InputError(f"the step must be a function that runs forward and backward, not {type(step).__name__}")
        if optimizer is not None and not isinstance(optimizer, Optimizer):
            raise InputError(f"the optimizer must be a torch.optim.Optimizer, not {type(optimizer).__name__}")
        self.model, self.optimizer, self.progress = model, optimizer, ProgressLine(progress)
        self.trained: dict[Tensor, None] = {}
        """The tensors that have been seen to get a dense gradient."""
        self.gradient_pauses: list[tuple[int, Tensor]] = []
        """The pauses of this run's meter that look up a gradient's block, and whose gradient that is."""
        self.backward_passes: list[BackwardPass] = []
        """Those of this run that are within no other."""
        self.left_gradients = False
        """Whether the last step returned with gradients allocated."""
        self.renewed: list[tuple[nn.Module, str]] = []
        """The attributes in which each step puts a new tensor like the last, as `weight_norm` does."""
        self._warm: dict[Optimizer, Snapshot] = {}
        self._gathered: dict[Tensor, str] = {}
        self._state_counts: dict[Optimizer, int] = {}
        """For how many parameters each optimizer had state before its step."""
        self._names: dict[Tensor, str] = {}

    def __enter__(self) -> "Rehearsal":
        with ExitStack() as stack:
            stack.callback(self.progress.close)
            if self._hardware is not None:
                self._allocations = stack.enter_context(faking(self.model, self._reach, self._hardware))
                self.is_sharded = self._hardware.ranks > 1
            if self.is_sharded:
                stack.enter_context(collectives.alone())
                _reshard(self.model)
            self._names = {parameter: name for name, parameter in self.model.named_parameters(prefix="model")}
            self.snapshot = Snapshot()
            stack.callback(self.snapshot.close)
            stack.callback(self._discard_warm)
            self.snapshot.take(self.model, self._reach, self.device)
            if self.optimizer is not None:
                self._keep_optimizer(self.optimizer)
            stack.callback(_reshard, self.model)
            self.stash = Stash(SHARE_FOR_ACTIVATIONS)
            stack.callback(self.stash.close)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def meter(self) -> Meter:
        return Meter(self.device, self._allocations)

    def _discard_warm(self) -> None:
        for snapshot in self._warm.values():
            snapshot.discard()

    def _keep_optimizer(self, optimizer: Optimizer) -> None:
        if isinstance(optimizer, torch.optim.LBFGS):
            raise _refuse_growing(optimizer)
        self.snapshot.keep_optimizer(optimizer)
        self._state_counts.setdefault(optimizer, _state_count(optimizer))

    def newly_warm(self) -> list[Optimizer]:
        """The optimizers that the last run has given more state."""
        return [optimizer for optimizer, count in self._state_counts.items() if _state_count(optimizer) > count]

    def reset(self, purpose: str, is_cold: bool = False) -> None:
        """Go to the state in which a run begins. A cold one has the optimizers as they came, too."""
        self.progress.begin_run(purpose)
        self.gradient_pauses, self.backward_passes = [], []
        if self.is_sharded:
            _reshard(self.model)
        for optimizer in self.newly_warm():
            if optimizer in self._warm:
                self._warm[optimizer].discard()
            self._warm[optimizer] = self.snapshot.of_optimizer(optimizer)
            self._state_counts[optimizer] = _state_count(optimizer)
        for snapshot in [self.snapshot] if is_cold else [self.snapshot, *self._warm.values()]:
            snapshot.restore()
        remove_plans(self.model)
        for scaler in self.snapshot.scalers:
            # A first step in float16 tends to overflow and be skipped, which would hide the optimizer's memory.
            compat.never_skip_steps(scaler)
        for wrapper in self.snapshot.parallel_wrappers:
            if wrapper.static_graph:
                raise InputError("static_graph=True would learn from planning runs; plan before wrapping the model")
            # As under no_sync(), since each process runs the step as often as its own planning needs.
            wrapper.require_backward_grad_sync = wrapper.require_forward_param_sync = False

    def applied(self) -> Callable[[], None]:
        """What this returns puts the very same wrappers back after a reset.

        The log's profit from what they have noted in earlier steps, and for new ones the compiler would start anew.
        """
        wrappers = [(vars(m), name, vars(m)[name]) for m in self.model.modules() for name in WRAPPED if name in vars(m)]

        def put_back() -> None:
            for attributes, name, wrapper in wrappers:
                attributes[name] = wrapper

        return put_back

    def allocate_leftovers(self, with_gradients: bool) -> int:
        """Allocate what an earlier step would have left, so that a recording sees it go. Return the renewed bytes."""
        for leaf in self.trained if with_gradients else ():
            leaf.grad = filled_gradient(leaf, 0)
        for module, name in self.renewed:
            vars(module)[name] = vars(module)[name].detach().clone()
        return bytes_of([vars(module)[name] for module, name in self.renewed])

    def idle_state(self) -> dict[str, int]:
        """What the optimizers will hold for the parameters that have had no gradient yet, going by the others."""
        idle = {}
        for optimizer in self.snapshot.optimizers:
            sizes = _state_bytes(optimizer)
            share = sum(sizes.values()) / max(bytes_of(list(sizes)), 1)
            for parameter in (parameter for group in optimizer.param_groups for parameter in group["params"]):
                is_idle = parameter.requires_grad and parameter not in sizes and parameter not in self.trained
                if share and is_idle and parameter in self._names:
                    idle[self._names[parameter]] = int(share * bytes_of([parameter]))
        return idle

    def look_up_gradient(self, leaf: Tensor, meter: Meter, addresses: list[int]) -> None:
        """In the pause that has these `addresses`."""
        if leaf.grad is not None:
            addresses.append(address(compat.local_part(leaf.grad)))
            self.gradient_pauses.append((meter.pauses - 1, leaf))

    def _attributes(self) -> dict[tuple[nn.Module, str], tuple[int, int]]:
        found = ((module, name, item) for module in self.model.modules() for name, item in vars(module).items())
        return {(m, name): (address(t), t.nbytes) for m, name, t in found if _is_bare(t) and address(t)}

    @contextmanager
    def noting_renewed(self) -> Iterator[None]:
        before = self._attributes()
        yield
        after = self._attributes()
        self.renewed = [
            key
            for key, (where, size) in before.items()
            if key in after and after[key][0] != where and after[key][1] == size
        ]

    def run(self, step: Step, router: Router, meter: Meter, compiled: bool = False) -> Outcome:
        """One step, and the optimizer's if that is not part of it. Call `reset` first."""
        outcome, thread = Outcome(), threading.get_ident()
        states = {optimizer: _state_bytes(optimizer) for optimizer in self.snapshot.optimizers}
        follow(self.model, router)
        with (
            paused_gc(),  # It would strike at moments that differ from run to run.
            compat.around_backward(partial(self._run_backward, thread, router, meter, outcome)),
        ):
            result = self.run_unwatched(step, meter, router.tracing() if isinstance(router, Tracer) else None, compiled)
        with meter.pause():
            del result
            for name, buffer in self.model.named_buffers(prefix="model"):
                outcome.add(name, buffer)
        for optimizer, before in states.items():
            if any(size > before.get(parameter, size) for parameter, size in _state_bytes(optimizer).items()):
                raise _refuse_growing(optimizer)
        return outcome

    def run_unwatched(
        self, step: Step, meter: Meter, context: AbstractContextManager[object] | None = None, compiled: bool = False
    ) -> object:
        """As `run`, with the model as it is and no outcome. It gives what the step returns."""
        stepped, thread = set(), threading.get_ident()

        def note_optimizer(optimizer: Optimizer, *_: object) -> None:
            if threading.get_ident() == thread or compat.backward_pass() >= 0:  # The hook fires for all threads.
                with meter.pause():
                    self._keep_optimizer(optimizer)
                    stepped.add(optimizer)

        with ExitStack() as stack:
            if compat.has_compiled() and not compiled:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(register_optimizer_step_pre_hook(note_optimizer))
            stack.enter_context(meter.timing())
            stack.enter_context(context or nullcontext())
            stack.callback(step_code.leave)
            result = self._step_sharded(step) if self.is_sharded else step()
            self.left_gradients = any(leaf.grad is not None for leaf in self.snapshot.leaves)
            if self.optimizer is not None and self.optimizer not in stepped:
                self.optimizer.step()
        return result

    def _step_sharded(self, step: Step) -> object:
        """Gradients are compared as autograd gives them to the gathered weights, which exist only within a call."""

        def note_gathered(path: str, unit: nn.Module, args: object) -> None:
            for name, weight in unit.named_parameters(prefix=path):
                if not compat.is_distributed(weight):
                    self._gathered.setdefault(weight, name)

        units = {path: unit for path, unit in self.model.named_modules(prefix="model") if compat.is_sharded(unit)}
        with ExitStack() as hooks:
            for path, unit in () if self._gathered else units.items():
                hooks.enter_context(unit.register_forward_pre_hook(partial(note_gathered, path)))
            try:
                return step()
            except BaseException:
                for weight in self._gathered:
                    weight.grad = None
                compat.abandon_sharded_step(next(iter(units.values())))
                raise

    def trained_weights(self) -> Outcome:
        """As the last run has left them."""
        weights = Outcome()
        for leaf, name in self._names.items():
            if leaf in self.trained and self.snapshot.optimizers:
                weights.add(f"the update of {name}", leaf)
        return weights

    def _run_backward(
        self,
        thread: int,
        router: Router,
        meter: Meter,
        outcome: Outcome,
        engine: Callable[..., Any],
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        roots, _, _, create_graph = args[:4]
        if isinstance(router, Tracer) and router.is_in_hook() and not create_graph:
            with router.inner_pass():
                return engine(*args, **kwargs)
        if threading.get_ident() != thread or compat.backward_pass() >= 0 or torch.compiler.is_compiling():
            return engine(*args, **kwargs)
        if create_graph or router.is_in_call:  # It is a part of the forward pass.
            with self._noting_pass(router, meter, create_graph):
                return engine(*args, **kwargs)

        def marking(event: TraceEvent) -> AbstractContextManager[list[int]]:
            return router.marking(event) if isinstance(router, Tracer) else meter.pause()

        def note_gradient(name: str, gradient: Tensor | None) -> None:
            if gradient is not None and not compat.is_batched_gradient(gradient):
                with meter.pause():
                    outcome.add(GRADIENT + name, gradient)

        def note_accumulation(leaf: Tensor) -> None:
            with marking(TraceEvent.GRADIENT) as addresses:
                if leaf.grad is not None and compat.is_plain(compat.local_part(leaf.grad)):
                    self.trained[leaf] = None
                    self.look_up_gradient(leaf, meter, addresses)

        with ExitStack() as hooks:
            with marking(TraceEvent.BACKWARD):
                for root in tensors_in(roots):
                    outcome.add(LOSS, root)
                for weight, name in self._gathered.items():
                    if weight.requires_grad:
                        hooks.enter_context(weight.register_hook(partial(note_gradient, name)))
                for number, leaf in enumerate(self.snapshot.leaves):
                    if leaf.requires_grad and leaf not in self._gathered:
                        name = self._names.get(leaf, f"tensor {number}{OUTSIDE}")
                        hooks.enter_context(leaf.register_hook(partial(note_gradient, name)))
                        hooks.enter_context(leaf.register_post_accumulate_grad_hook(note_accumulation))
            with self._noting_pass(router, meter, creates_graph=False):
                result = engine(*args, **kwargs)
            with marking(TraceEvent.BACKWARD_END):
                hooks.close()
        return result

    @contextmanager
    def _noting_pass(self, router: Router, meter: Meter, creates_graph: bool) -> Iterator[None]:
        obstacles = router.obstacles if isinstance(router, Tracer) else None
        with meter.pause():
            begin = meter.pauses - 1
            if obstacles is not None:
                obstacles.is_differentiating = creates_graph
        try:
            yield
        finally:
            with meter.pause():
                self.backward_passes.append(BackwardPass(begin, meter.pauses - 1, creates_graph))
                if obstacles is not None:
                    obstacles.is_differentiating = False
