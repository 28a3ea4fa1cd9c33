"""Name the cause where a model, or a step's first run, cannot be planned."""

import traceback
from typing import Any, cast

import torch
from torch import Tensor, nn

from ctr import InputError
from ctr.torch import compat
from ctr.torch.measure.tracing import Tracer


def is_sharded(model: nn.Module) -> bool:
    return any(map(compat.is_sharded, model.modules()))


def check_model(model: nn.Module) -> None:
    tensors = [*model.parameters(), *model.buffers()]
    if any(nn.parameter.is_lazy(tensor) for tensor in tensors):
        raise InputError("the model has lazy modules without weights yet; run one forward pass first")
    if any(compat.is_sharded(module) and not compat.is_sharded_in_place(module) for module in model.modules()):
        raise InputError("FullyShardedDataParallel cannot be planned; use fully_shard, or plan before sharding")
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError("the calls in a model of TorchScript cannot be followed; plan the model that it was made from")
    if any(map(compat.is_fake, tensors)):
        raise InputError("the model's weights are fake tensors, and planning runs the step; give it real ones")
    if any(compat.is_distributed(t) and cast(Any, t).device_mesh.device_type != t.device.type for t in tensors):
        raise InputError("the shards are offloaded to the host, and a budget is for one device; turn offloading off")
    for tensor in () if is_sharded(model) else tensors:
        check_tensor(tensor)


def check_tensor(tensor: Tensor) -> None:
    """A DTensor hides collectives in its operators, and other processes would not take part in this one's runs."""
    if compat.is_distributed(tensor):
        raise InputError(
            "a step on DTensors, as in tensor parallelism, cannot be planned; plan the whole model instead"
        )


def explain_failure(error: Exception) -> None:
    """Raise a refusal if the error comes of following the step. Any other is the step's own."""
    if "torch.func" in str(error) and "saved tensor hooks" in str(error):
        raise InputError(
            "the step uses torch.func.grad, vjp, jacrev or hessian, under which PyTorch lets no saved tensor be "
            "followed; differentiate with torch.autograd instead"
        ) from error
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    if not isinstance(error, InputError) and any(name.startswith("torch._higher_order_ops.") for name in modules):
        raise InputError(
            "the step failed in a higher-order operator, such as torch.cond, whose functions PyTorch traces and "
            "planning cannot follow; use Python's own `if` and `for` instead"
        ) from error


def check_first_run(tracer: Tracer, communicates: bool, differentiates: bool) -> None:
    if communicates:
        raise InputError(
            "the step communicates with other processes, whose planning runs would not match this one's; "
            "plan with a step that does not, and then apply the plan"
        )
    if not tracer.outermost and tracer.calls_transformed:
        raise InputError(
            "the step calls the model only under a transform of torch.func, such as vmap or jvp, where nothing can be "
            "recomputed; call the model on the whole batch, or differentiate with torch.autograd"
        )
    if not tracer.outermost and tracer.checkpoints_itself:
        raise InputError("the step calls the model only under reentrant checkpointing; take that out to plan it")
    if not tracer.outermost:
        raise InputError(
            "the step never calls the model, or one of its modules, with gradients enabled; if it computes with the "
            "weights by itself, as in a loop, move that code into an nn.Module of the model"
        )
    if not tracer.trace.passes() and differentiates:
        raise InputError(
            "each backward pass of the step has create_graph=True, and so frees nothing that could be recomputed; "
            "put the pass that uses that graph into the step too"
        )
    if not tracer.trace.passes():
        raise InputError("the step never calls backward(); it must run the forward and the backward pass")
