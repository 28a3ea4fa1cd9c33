"""Train and measure with PyTorch's own profiler, as a check on the planner's own measurements."""

import gc
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from ctr.torch.measure.flops import product_flops
from ctr.torch.runtime.replay.frames import Recomputation
from tests.ctr.torch.gauge import allocated, most_allocated, start_profiler


def autocast(dtype=torch.bfloat16, enabled=True):
    return torch.autocast(torch.get_default_device().type, dtype, enabled)


def peak_of(model, action):
    """The model's own bytes, plus the most that `action` has allocated at once."""
    resident = allocated(*model.parameters(), *model.buffers())
    gc.collect()
    profiler = start_profiler()
    try:
        action()
    finally:
        most = most_allocated(profiler, model)
    return resident + most


def step_peak(model, step, *data, optimizer=None):
    """As `peak_of`, with the gradients and the optimizer's state that exist already, and the batch."""
    state = [tensor for entry in optimizer.state.values() for tensor in entry.values()] if optimizer else []
    gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    return allocated(*state, *gradients, *data) + peak_of(model, step)


def checkpoint_by_hand(blocks):
    for block in blocks:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)


def train(step, optimizer, steps=3):
    torch.manual_seed(1)
    for _ in range(steps):
        step()
        optimizer.step()
        optimizer.zero_grad()


@contextmanager
def counting_forwards(model):
    """Count, for each module, how often its class's `forward` is entered."""
    counts = Counter()

    def counted(forward):
        @wraps(forward)
        def wrapper(self, /, *args, **kwargs):
            counts[self] += 1
            return forward(self, *args, **kwargs)

        return wrapper

    with ExitStack() as stack:
        for kind, forward in {type(module): type(module).forward for module in model.modules()}.items():
            stack.enter_context(mock.patch.object(kind, "forward", counted(forward)))
        yield counts


@contextmanager
def counting_replays():
    """The list gets the number of operators of each replay."""
    counts, run = [], Recomputation.run

    def counted(replay, ledger):
        counts.append(len(list(replay.rerun.unfolded())))
        run(replay, ledger)

    with mock.patch.object(Recomputation, "run", counted):
        yield counts


class _FlopCounter(TorchDispatchMode):
    """FlopCounterMode leaves out attention on CPU."""

    total = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.total += product_flops(func, args, kwargs or {}, result)
        return result


def flops_of(step):
    with _FlopCounter() as counter:
        step()
    return counter.total


def assert_same_state(model, reference):
    """Bit for bit, buffers outside the state_dict and gradients included."""

    def state(module):
        gradients = {f"{name}.grad": p.grad for name, p in module.named_parameters() if p.grad is not None}
        return dict(module.named_parameters()) | dict(module.named_buffers()) | gradients

    torch.testing.assert_close(state(model), state(reference), rtol=0, atol=0)
