"""Tell of each block that is alive at a confirming step's peak whose it is, and of what kind.

A block belongs to the call that was running when it was allocated; a gradient belongs to its parameter's module.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain

import numpy as np
from torch import Tensor, nn

from ctr.torch import compat
from ctr.torch.breakdown import ACTIVATIONS, DERIVATIVES, LOGITS, RECOMPUTED, STEP, TEMPORARIES, Breakdown
from ctr.torch.footprint import Footprint
from ctr.torch.measure.allocator import CUDA_ROUNDING, Heap
from ctr.torch.measure.parts import storages_of
from ctr.torch.measure.recording import Doing, MeteredPhase
from ctr.torch.measure.rehearsal import BackwardPass, Rehearsal
from ctr.torch.runtime.objects import bytes_of, tensors_in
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
}
_WIDENING = 2
"""A model's last layer gives logits if they are more than this many times as large as what it takes."""


def break_down(rehearsal: Rehearsal, heap: Heap, phases: list[MeteredPhase], footprint: Footprint) -> Breakdown:
    modules = dict(rehearsal.model.named_modules(prefix="model"))
    # A tied weight is that of the first module that has it.
    owners = {t: path for path in reversed(modules) for t in compat.own_tensors(modules[path]) if t is not None}
    shares: dict[str, Counter[str]] = defaultdict(Counter)
    for owner, kind, size in _residents(rehearsal, owners):
        shares[owner][kind] += size
    shares[STEP]["DDP's buckets"] = footprint.buckets
    shares[STEP][_OTHER] = footprint.resident - sum(kinds.total() for kinds in shares.values())

    run = _Run(heap, phases, rehearsal.backward_passes)
    peak = int(heap.live().argmax())
    gradients = {block: leaf for pause, leaf in rehearsal.gradient_pauses for block in heap.pause_blocks[pause]}
    head, is_logits = run.logits(modules, peak)
    for block in np.flatnonzero((heap.born <= peak) & (peak < heap.freed)).tolist():
        if block in gradients:
            owner, kind = owners.get(gradients[block], STEP), "gradients"
        elif (phase := run.phase_at(heap.born[block])) is None:
            owner, kind = STEP, _OTHER
        elif phase.doing is not Doing.REPLAY and run.is_differentiating(heap.born[block]):
            owner, kind = path_of(phase.call) or STEP, DERIVATIVES
        elif is_logits[block]:
            owner, kind = head or path_of(phase.call) or STEP, LOGITS
        else:
            owner, kind = path_of(phase.call) or STEP, _KINDS[phase.doing]
        shares[owner][kind] += int(heap.size[block])

    moment = run.moment(peak, has_optimizer=bool(rehearsal.snapshot.optimizers))
    if is_logits[heap.born == peak].any() and not run.is_differentiating(peak):
        moment = "while the loss is worked out or differentiated"
    return Breakdown(moment, {owner: dict(+kinds) for owner, kinds in shares.items() if +kinds})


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
        for storage in storages_of([tensor]):
            if compat.is_on(storage, rehearsal.device) and storage not in counted:
                counted.add(storage)
                yield owners.get(key, STEP), kind, storage.nbytes()


class _Run:
    """A heap, and the phases that its ticks fall into."""

    def __init__(self, heap: Heap, phases: list[MeteredPhase], passes: list[BackwardPass]) -> None:
        self.heap, self.phases = heap, phases
        self.starts = [*(heap.pause_ticks[phase.pause] for phase in phases), heap.ticks]
        self.passes = [(range(heap.pause_ticks[p.begin], heap.pause_ticks[p.end]), p.creates_graph) for p in passes]

    def is_differentiating(self, tick: int) -> bool:
        return any(creates_graph and int(tick) in ticks for ticks, creates_graph in self.passes)

    def moment(self, tick: int, has_optimizer: bool) -> str:
        if (phase := self.phase_at(tick)) is None:
            return "before the model is called"
        if phase.doing is not Doing.REPLAY and self.is_differentiating(tick):
            return "while a derivative is taken with create_graph=True"
        if phase.doing is not Doing.OTHER:
            return _MOMENTS[phase.doing].format(phase.call)
        if any(tick in ticks for ticks, _ in self.passes):
            has_graph = any(creates_graph and ticks.stop <= tick for ticks, creates_graph in self.passes)
            return "in the backward pass" + " through the graph of derivatives" * has_graph
        if any(tick < ticks.start for ticks, _ in self.passes):
            return "in the step's own code, between two backward passes"
        return "after the backward pass" + ", as in the optimizer's step" * has_optimizer

    def phase_at(self, tick: int) -> MeteredPhase | None:
        number = bisect_right(self.starts, tick) - 1
        return self.phases[number] if number >= 0 else None

    def _born_in(self, number: int) -> np.ndarray:
        return (self.starts[number] <= self.heap.born) & (self.heap.born < self.starts[number + 1])

    def logits(self, modules: dict[str, nn.Module], peak: int) -> tuple[str | None, np.ndarray]:
        """The module that gives the logits, if one does, and which blocks are logits and loss.

        Those are made from the result of the last call with weights until the backward pass is back at that call.
        """
        heap, phases = self.heap, self.phases
        none = np.zeros(len(heap.size), dtype=bool)
        weights = {path: [bytes_of([p]) for p in module.parameters(recurse=False)] for path, module in modules.items()}
        entries = [i for i, phase in enumerate(phases) if phase.given is not None and weights.get(path_of(phase.call))]
        place = bisect_right(entries, peak, key=self.starts.__getitem__) - 1
        if place < 0:
            return None, none
        first, following = entries[place], entries[place + 1 : place + 2]
        made, replayed, calls = none.copy(), none.copy(), set()
        # Before the call's result come such blocks as autocast's copy of its weights.
        result = np.flatnonzero(self._born_in(first) & (heap.freed >= self.starts[first + 1]))[-1:]
        made[result] = True
        for number, phase in enumerate(phases[first + 1 :], first + 1):
            if number in following:  # The forward pass goes on.
                return None, none
            if phase.doing in (Doing.FORWARD, Doing.OUTSIDE):
                calls.add(phase.call)
            elif phase.doing is Doing.OTHER or (phase.doing is Doing.BACKWARD and phase.call not in calls):
                break
            (replayed if phase.doing is Doing.REPLAY else made)[self._born_in(number)] = True

        least = _WIDENING * (phases[first].given or 0)
        is_head = heap.size[result].sum() > least
        if not is_head:  # The head is a function. One that works in chunks makes its weight's gradient as it goes.
            made &= ~np.isin(-heap.size // CUDA_ROUNDING, [-size // CUDA_ROUNDING for size in chain(*weights.values())])
        largest = heap.size[made].max(initial=0)
        if largest <= least:
            return None, none
        return path_of(phases[first].call) if is_head else None, made | (replayed & (2 * heap.size >= largest))
