"""Run the user's step any number of times, always from the same state, and leave that state behind."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ctr import InputError
from ctr.bulk import paused_gc
from ctr.torch.allocator import Meter
from ctr.torch.identity import unwrapped
from ctr.torch.objects import address, is_plain, tensors_in
from ctr.torch.outcome import Outcome
from ctr.torch.routing import Router, intercept, release
from ctr.torch.snapshot import Snapshot
from ctr.torch.spill import SpillFile
from ctr.torch.trace import Event
from ctr.torch.tracing import Tracer

Step = Callable[..., object]


def device_of(model: nn.Module) -> torch.device:
    tensors = [*model.parameters(), *model.buffers()]
    if any(nn.parameter.is_lazy(tensor) for tensor in tensors):
        raise InputError("the model has lazy modules without weights yet; run one forward pass first")
    if any(type(module).__name__.startswith(("FSDP", "FullySharded")) for module in model.modules()):
        raise InputError("a sharded model cannot be planned; plan before sharding it, and then apply the plan")
    devices = {tensor.device for tensor in model.parameters()} or {torch.get_default_device()}
    if len(devices) > 1 or next(iter(devices)).type not in ("cpu", "cuda"):
        raise InputError(f"the parameters must be on one CPU or CUDA device, not on {sorted(map(str, devices))}")
    return devices.pop()


@contextmanager
def _around_backward(around: Callable[[Any], AbstractContextManager[None]]) -> Iterator[None]:
    """Enclose each `backward` and `autograd.grad`; PyTorch has no hook for that."""
    engine = vars(torch.autograd)["_engine_run_backward"]

    def run(roots: Any, gradients: Any, retain_graph: bool, create_graph: bool, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            if not create_graph and torch._C._current_graph_task_id() == -1:
                stack.enter_context(around(roots))
            return engine(roots, gradients, retain_graph, create_graph, *args, **kwargs)

    vars(torch.autograd)["_engine_run_backward"] = run
    try:
        yield
    finally:
        vars(torch.autograd)["_engine_run_backward"] = engine


class Rehearsal:
    """A context in which steps can be run without consequence.

    Each run begins like a later step of training: optimizer state that the first run created is there, as zeros.
    """

    def __init__(self, model: nn.Module, optimizer: Optimizer | None) -> None:
        model = unwrapped(model)
        self.device = device_of(model)
        if optimizer is not None and not isinstance(optimizer, Optimizer):
            raise InputError(f"the optimizer must be a torch.optim.Optimizer, not {type(optimizer).__name__}")
        self.model, self.optimizer = model, optimizer
        self.trained: dict[Tensor, None] = {}
        """The tensors that have been seen to get a dense gradient."""
        self.left_gradients = False
        """Whether the last step returned with gradients allocated."""
        self._names: dict[Tensor, str] = {parameter: name for name, parameter in model.named_parameters(prefix="model")}

    def __enter__(self) -> "Rehearsal":
        self.tape = SpillFile()
        self.snapshot = Snapshot(self.model)
        if self.optimizer is not None:
            self.snapshot.keep_optimizer(self.optimizer)
        return self

    def __exit__(self, *error: object) -> None:
        self.snapshot.close()
        self.tape.close()

    def reset(self) -> None:
        """Go to the state in which a run begins."""
        states = {(o, p): dict(state) for o in self.snapshot.optimizers for p, state in o.state.items() if state}
        self.snapshot.restore()
        release(self.model)
        for (optimizer, parameter), state in states.items():
            if not optimizer.state.get(parameter):
                optimizer.state[parameter] = state
                for tensor in tensors_in(state):
                    tensor.detach().zero_()
        for scaler in self.snapshot.scalers:
            # A first step in float16 tends to overflow and be skipped, which would hide the optimizer's memory.
            vars(scaler)["_maybe_opt_step"] = lambda optimizer, _, *args, **kwargs: optimizer.step(*args, **kwargs)
        for wrapper in self.snapshot.parallel_wrappers:
            if wrapper.static_graph:
                raise InputError("static_graph=True would learn from planning runs; plan before wrapping the model")
            # As under no_sync(), since each process runs the step as often as its own planning needs.
            wrapper.require_backward_grad_sync = wrapper.require_forward_param_sync = False

    def allocate_gradients(self) -> None:
        for leaf in self.trained:
            leaf.grad = torch.zeros_like(leaf)

    def run(
        self,
        step: Step,
        router: Router,
        paths: Iterable[str],
        meter: Meter,
        after_backward: Callable[[], None] = lambda: None,
    ) -> Outcome:
        """One step, and the optimizer's if that is not part of it. Call `reset` first."""
        outcome, stepped = Outcome(), set()

        def note_optimizer(optimizer: Optimizer, *_: object) -> None:
            with meter.pause():
                self.snapshot.keep_optimizer(optimizer)
                stepped.add(optimizer)

        intercept(self.model, router, paths)
        with ExitStack() as stack:
            if "torch._dynamo" in sys.modules:  # else nothing is compiled, and importing it would take a second
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(paused_gc())  # it would strike at moments that differ from run to run
            stack.enter_context(register_optimizer_step_pre_hook(note_optimizer))
            stack.enter_context(_around_backward(partial(self._backward, router, meter, outcome, after_backward)))
            stack.enter_context(meter.timing())
            if isinstance(router, Tracer):
                stack.enter_context(router.tracing())
            result = step()
            self.left_gradients = any(leaf.grad is not None for leaf in self.snapshot.leaves)
            if self.optimizer is not None and self.optimizer not in stepped:
                self.optimizer.step()
        with meter.pause():
            del result
            for name, buffer in self.model.named_buffers(prefix="model"):
                outcome.add(name, buffer)
        return outcome

    @contextmanager
    def _backward(
        self, router: Router, meter: Meter, outcome: Outcome, after: Callable[[], None], roots: Any
    ) -> Iterator[None]:
        def marking(event: Event) -> AbstractContextManager[list[int]]:
            return router.marking(event) if isinstance(router, Tracer) else meter.pause()

        def note_gradient(name: str, gradient: Tensor | None) -> None:
            if gradient is not None:
                with meter.pause():
                    outcome.add(f"the gradient of {name}", gradient)

        def note_accumulation(leaf: Tensor) -> None:
            with marking(Event.GRADIENT) as addresses:
                if leaf.grad is not None and is_plain(leaf.grad):
                    self.trained[leaf] = None
                    addresses.append(address(leaf.grad))

        with ExitStack() as hooks:
            with marking(Event.BACKWARD):
                for root in tensors_in(roots):
                    outcome.add("the loss", root)
                for number, leaf in enumerate(self.snapshot.leaves):
                    if leaf.requires_grad:
                        name = self._names.get(leaf, f"tensor {number} outside the model")
                        hooks.enter_context(leaf.register_hook(partial(note_gradient, name)))
                        hooks.enter_context(leaf.register_post_accumulate_grad_hook(note_accumulation))
            yield
            with marking(Event.BACKWARD_END):
                hooks.close()
                after()
