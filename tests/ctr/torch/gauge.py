"""Measure the steps of a trainer from its callbacks, with PyTorch's own profiler."""

from itertools import accumulate

import torch
from torch._C._profiler import _EventType

from ctr.torch.runtime.objects import tensors_in


class Gauge:
    def __init__(self):
        self.peaks = []

    def start(self, model, optimizers, batches):
        states = [list(optimizer.state.values()) for optimizer in optimizers]
        tensors = [*model.parameters(), *model.buffers(), *tensors_in(states), *tensors_in(batches)]
        self._resident = sum(storage.nbytes() for storage in {tensor.untyped_storage() for tensor in tensors})
        self._profiler = torch.autograd.profiler.profile(profile_memory=True, use_kineto=True)
        self._profiler.__enter__()
        for parameter in model.parameters():  # The profiler sees a block go only if it saw it come.
            if parameter.grad is not None:
                parameter.grad = parameter.grad.clone()

    def stop(self):
        self._profiler.__exit__(None, None, None)
        events, pending = [], self._profiler.kineto_results.experimental_event_tree()
        while pending:
            event = pending.pop()
            pending += event.children
            if event.tag == _EventType.Allocation:
                events.append((event.start_time_ns, event.extra_fields.ptr, event.extra_fields.alloc_size))
        sizes = {}
        changes = [sizes.setdefault(at, size) if size > 0 else -sizes.pop(at, 0) for _, at, size in sorted(events)]
        self.peaks.append(self._resident + max(accumulate(changes, initial=0)))
