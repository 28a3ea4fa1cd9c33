"""Measure memory with PyTorch's own profiler, as a check on the planner's measurements."""

from contextlib import ExitStack
from itertools import accumulate

import torch
from torch._C._profiler import _EventType

from ctr.torch.runtime.objects import tensors_in


def allocated(*items):
    """The bytes of these tensors or storages, which CUDA's allocator rounds up."""
    sizes = [(item.nbytes if torch.is_tensor(item) else item.nbytes(), item.device.type) for item in items]
    return sum(size + (-size % 512 if device == "cuda" else 0) for size, device in sizes)


def start_profiler():
    profiler = torch.autograd.profiler.profile(profile_memory=True, use_kineto=True).__enter__()
    profiler.scope = ExitStack()
    if torch.cuda.is_available():  # It shows a GPU's allocations only within a range, which covers only its thread.
        profiler.scope.enter_context(torch.autograd.set_multithreading_enabled(False))
        profiler.scope.enter_context(torch.profiler.record_function("gauge"))
        return profiler
    # The allocations are still recorded. The operators would take most of the time.
    profiler.toggle_collection_dynamic(False, [torch.profiler.ProfilerActivity.CPU])
    return profiler


def most_allocated(profiler, model):
    """Stop it, and return the most that has been allocated at once on the model's device since it started."""
    profiler.scope.close()
    profiler.__exit__(None, None, None)
    device = next(model.parameters(), torch.empty(0)).device
    events, pending = [], profiler.kineto_results.experimental_event_tree()
    while pending:
        event = pending.pop()
        pending += event.children
        if event.tag == _EventType.Allocation and (fields := event.extra_fields).device == device:
            events.append((event.start_time_ns, fields.ptr, fields.alloc_size))
    sizes = {}  # A block that is older than the profiler was never added, so it must not be taken off.
    changes = [sizes.setdefault(at, size) if size > 0 else -sizes.pop(at, 0) for _, at, size in sorted(events)]
    return max(accumulate(changes, initial=0))


class Gauge:
    """Measures the steps of a trainer from its callbacks."""

    def __init__(self):
        self.peaks = []

    def start(self, model, optimizers, batches):
        states = [list(optimizer.state.values()) for optimizer in optimizers]
        tensors = [*model.parameters(), *model.buffers(), *tensors_in(states), *tensors_in(batches)]
        storages = {tensor.untyped_storage() for tensor in tensors if tensor.device == tensors[0].device}
        self._resident = allocated(*storages)
        self._model, self._profiler = model, start_profiler()
        for parameter in model.parameters():  # The profiler sees a block go only if it saw it come.
            if parameter.grad is not None:
                parameter.grad = parameter.grad.clone()

    def stop(self):
        self.peaks.append(self._resident + most_allocated(self._profiler, self._model))
