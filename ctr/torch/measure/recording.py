"""Take down what a confirming step uses, as the baseline that a guard holds later steps against."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from torch import Tensor, nn

from ctr.torch import compat
from ctr.torch.measure.allocator import Meter
from ctr.torch.runtime.guard import Guard
from ctr.torch.runtime.guard.inventory import Inventory
from ctr.torch.runtime.guard.monitor import OutsideUsage
from ctr.torch.runtime.ledger import Ledger
from ctr.torch.runtime.operators import Traits
from ctr.torch.runtime.replay.calls import ModuleCall
from ctr.torch.runtime.replay.frames import Recomputation
from ctr.torch.runtime.replay.tape import Tape
from ctr.torch.runtime.schedule import Baseline, Limits, Usage


class Doing(Enum):
    FORWARD = auto()
    OUTSIDE = auto()
    BACKWARD = auto()
    REPLAY = auto()
    OTHER = auto()


@dataclass(slots=True)
class MeteredPhase:
    """From one pause of the meter until the next phase."""

    doing: Doing
    call: str
    pause: int
    live: int
    """What the ledger had as it began."""
    estimate: int
    """Of the most that the ledger's tensors and the operators' own needed in it."""
    given: int | None = None
    """The bytes that the call was given, if it begins with this phase."""


class Recorder(Guard):
    """A guard that never steps in."""

    is_alert, needs_monitor = False, True

    def __init__(self, ledger: Ledger, meter: Meter) -> None:
        super().__init__(Limits(0), ledger)
        self.meter = meter
        self._usage: dict[str, dict[str, int]] = {}
        self._trainable = self._most_returned = self._read_outside = self._made_outside = 0
        self._retains_graph = False
        self.phases: list[MeteredPhase] = []

    def _begin(self, doing: Doing, call: ModuleCall | None = None, need: int = 0) -> None:
        with self.meter.pause():
            if self.phases and self.phases[-1].doing is Doing.FORWARD:
                self.phases[-1].estimate = self.ledger.peak
            live = self.ledger.peak = self.ledger.live
            self.phases.append(MeteredPhase(doing, call.id if call else "", self.meter.pauses - 1, live, live + need))

    def _raise_usage(self, call: str, **figures: int) -> None:
        usage = self._usage.setdefault(call, {})
        usage |= {name: int(max(usage.get(name, figure), figure)) for name, figure in figures.items()}

    def begin_round(self, baseline: Baseline, inventory: Inventory) -> None:
        self.inventory, self.returned, self._trainable = inventory, 0, max(self._trainable, inventory.trainable)
        self.outside = OutsideUsage(self.ledger)

    def note_tape(self, tape: Tape, given: int) -> None:
        """What is unseen is worked out afterwards."""

    def note_entry(self, call: ModuleCall, module: nn.Module, given: int) -> None:
        self._raise_usage(call.id, given=given, before=self.ledger.live)
        self._begin(Doing.FORWARD, call)
        self.phases[-1].given = given

    def note_exit(self, tape: Tape, call: ModuleCall) -> None:
        self._raise_usage(call.id, saved=call.saved, allocated=call.allocated, after=self.ledger.live)
        if tape.current is not None:
            self._begin(Doing.FORWARD, tape.current)

    def note_return(self, tape: Tape, returned: int) -> None:
        self.returned += returned
        self._most_returned = max(self._most_returned, self.returned)
        self._begin(Doing.OUTSIDE)

    def before_outside(self, operator: Any, traits: Traits, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.outside.note_reads((args, kwargs))
        self._read_outside = max(self._read_outside, self.outside.read.peak)

    def after_outside(self, results: list[Tensor]) -> None:
        self.outside.note_results(results)
        self._made_outside = max(self._made_outside, self.outside.made.peak)

    def begin_pass(self) -> None:
        self._retains_graph |= compat.retains_graph()
        compat.after_backward(lambda: self._begin(Doing.OTHER))

    def watches(self, tape: Tape) -> bool:
        super().watches(tape)
        return compat.backward_pass() >= 0

    def before_use(self, tape: Tape, position: int | None, recomputed: int = 0) -> None:
        if self.watches(tape) and position is not None and tape.current is None:
            with self.meter.pause():
                likely = self.backward_need(tape, position).likely + recomputed
            self._begin(Doing.BACKWARD, tape.call_at(position), likely)

    def admits(self, tape: Tape, replay: Recomputation, position: int | None) -> bool:
        if tape.current is None:
            calls = (call for call in replay.frame.call.outwards() if not call.level)  # A stretch is its caller's.
            self._begin(Doing.REPLAY, next(calls, tape.calls[replay.frame.call.number]))
        return True

    def as_baseline(self, resident: int) -> Baseline:
        heap, phases = self.meter.heap, self.phases
        live, starts = resident + heap.live(), [heap.pause_ticks[phase.pause] for phase in phases]
        entries = [
            live[start] - phase.live
            for earlier, phase, start in zip([None, *phases], phases, starts, strict=False)
            if phase.doing is Doing.FORWARD and (earlier is None or earlier.doing is not Doing.FORWARD)
        ]
        unseen, outside = max(entries, default=0), 0
        for phase, peak in zip(phases, np.maximum.reduceat(live, starts) if starts else (), strict=True):
            missed = peak - unseen - phase.estimate
            if phase.doing is Doing.FORWARD:
                self._raise_usage(phase.call, missed_forward=missed)
            elif phase.doing is Doing.BACKWARD:
                self._raise_usage(phase.call, missed_backward=missed)
            elif phase.doing is Doing.OUTSIDE:
                outside = max(outside, missed)
        afterwards = live[starts[-1] :].max() - unseen - self.inventory.size if starts else 0
        return Baseline(
            usage={call: Usage(**usage) for call, usage in self._usage.items()},
            peak=int(live.max()),
            trainable=self._trainable,
            retains_graph=self._retains_graph,
            unseen=int(unseen),
            outside=int(outside),
            returned=self._most_returned,
            afterwards=int(afterwards),
            read_outside=self._read_outside,
            made_outside=self._made_outside,
        )
