"""Tell of each block that is alive at a confirming step's peak whose it is, and of what kind.

A block belongs to the call that was running when it was allocated; a gradient belongs to its parameter's module.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from ctr.torch import compat
from ctr.torch.breakdown import ACTIVATIONS, LOGITS, RECOMPUTED, STEP, TEMPORARIES, Breakdown
from ctr.torch.footprint import Footprint
from ctr.torch.measure.allocator import Heap
from ctr.torch.measure.recording import Doing, Recorder
from ctr.torch.measure.rehearsal import Rehearsal
from ctr.torch.measure.residents import plain_parts
from ctr.torch.runtime.objects import tensors_in
from ctr.torch.runtime.schedule import path_of

_OTHER = "batch and other"
_KINDS = {
    Doing.FORWARD: ACTIVATIONS,
    Doing.OUTSIDE: ACTIVATIONS,
    Doing.REPLAY: RECOMPUTED,
    Doing.BACKWARD: TEMPORARIES,
    Doing.OTHER: TEMPORARIES,
}
_MOMENTS = {
    Doing.FORWARD: "in the forward pass of {}",
    Doing.OUTSIDE: "in the step's own code, such as its loss",
    Doing.REPLAY: "while {} is recomputed",
    Doing.BACKWARD: "in the backward pass of {}",
    Doing.OTHER: "after the backward pass, as in the optimizer's step",
}
_WIDENING = 2
"""A model's last layer gives logits if they are more than this many times as large as what it takes."""


def break_down(rehearsal: Rehearsal, recorder: Recorder, footprint: Footprint) -> Breakdown:
    heap, phases = recorder.meter.heap, recorder.phases
    owners = {
        t: path for path, module in _modules(rehearsal)[::-1] for t in compat.own_tensors(module) if t is not None
    }
    shares: dict[str, Counter[str]] = defaultdict(Counter)
    for owner, kind, size in _residents(rehearsal, owners):
        shares[owner][kind] += size
    shares[STEP]["DDP's buckets"] = footprint.buckets
    shares[STEP][_OTHER] = footprint.resident - sum(kinds.total() for kinds in shares.values())

    peak, starts = int(heap.live().argmax()), np.array([heap.pause_ticks[phase.pause] for phase in phases])
    gradients = {block: leaf for pause, leaf in rehearsal.gradient_pauses for block in heap.pause_blocks[pause]}
    head, logits = _logits(rehearsal, recorder, starts, peak)
    for block in np.flatnonzero((heap.born <= peak) & (peak < heap.freed)).tolist():
        number = np.searchsorted(starts, heap.born[block], "right") - 1
        if block in gradients:
            owner, kind = owners.get(gradients[block], STEP), "gradients"
        elif int(heap.born[block]) in logits:
            owner, kind = head, LOGITS
        elif number < 0:
            owner, kind = STEP, _OTHER
        else:
            owner, kind = path_of(phases[number].call) or STEP, _KINDS[phases[number].doing]
        shares[owner][kind] += int(heap.size[block])

    now = np.searchsorted(starts, peak, "right") - 1
    moment = _MOMENTS[phases[now].doing].format(phases[now].call) if now >= 0 else "before the model is called"
    if peak in logits:
        moment = "while the loss is worked out or differentiated"
    return Breakdown(moment, {owner: dict(+kinds) for owner, kinds in shares.items() if +kinds})


def _modules(rehearsal: Rehearsal) -> list[tuple[str, Any]]:
    return list(rehearsal.model.named_modules(prefix="model"))


def _residents(rehearsal: Rehearsal, owners: dict[Tensor, str]) -> Iterator[tuple[str, str, int]]:
    """Each storage once."""
    model, states = rehearsal.model, [item for o in rehearsal.snapshot.optimizers for item in o.state.items()]
    tensors = [
        *((parameter, "parameters", parameter) for parameter in model.parameters()),
        *((buffer, "buffers", buffer) for buffer in model.buffers()),
        *((parameter, "optimizer state", tensor) for parameter, state in states for tensor in tensors_in(state)),
    ]
    counted = set()
    for key, kind, tensor in tensors:
        for storage in (part.untyped_storage() for part in plain_parts(tensor)):
            if storage.device == rehearsal.device and storage not in counted:
                counted.add(storage)
                yield owners.get(key, STEP), kind, storage.nbytes()


def _logits(rehearsal: Rehearsal, recorder: Recorder, starts: np.ndarray, peak: int) -> tuple[str, range]:
    """The head, which is the last call with weights before the peak, and the ticks at which logits and loss are made.

    Those go from the head's result until the backward pass is back at the head. If it gives no logits, there are none.
    """
    heap, phases = recorder.meter.heap, recorder.phases
    weighted = {path for path, module in _modules(rehearsal) if next(module.parameters(False), None) is not None}
    entries = [i for i, phase in enumerate(phases) if phase.given is not None and path_of(phase.call) in weighted]
    first = max((i for i in entries if starts[i] <= peak), default=None)
    if first is None:
        return STEP, range(0)
    head, ends = phases[first], [*starts[1:], heap.ticks]
    # The calls that the head returns to, and those that they go on to, work out the loss.
    last, calls = first, set()
    for number, phase in enumerate(phases[first + 1 :], first + 1):
        if number in entries[entries.index(first) + 1 :][:1]:
            return STEP, range(0)  # The peak is in the midst of a forward pass.
        if phase.doing in (Doing.FORWARD, Doing.OUTSIDE):
            calls.add(phase.call)
        elif phase.call not in calls - {head.call} or phase.doing is Doing.OTHER:
            break
        last = number
    ticks = range(_last_survivor(heap, starts[first], ends[first]), ends[last])
    largest = heap.size[(heap.born >= ticks.start) & (heap.born < ticks.stop)].max(initial=0)
    return path_of(head.call), ticks if largest > _WIDENING * (head.given or 0) else range(0)


def _last_survivor(heap: Heap, start: int, stop: int) -> int:
    """The tick of a call's result. Before it come such blocks as autocast's copy of the weights."""
    return int(heap.born[(heap.born >= start) & (heap.born < stop) & (heap.freed >= stop)].max(initial=start))
