"""Take down what a confirming step uses, as the baseline that a guard holds later steps against."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from torch import nn

from ctr.torch import compat
from ctr.torch.measure.allocator import Meter
from ctr.torch.runtime.calls import Call
from ctr.torch.runtime.frames import Replay
from ctr.torch.runtime.guard import Guard
from ctr.torch.runtime.inventory import Inventory
from ctr.torch.runtime.ledger import Ledger
from ctr.torch.runtime.schedule import Baseline, Limits, Usage
from ctr.torch.runtime.tape import Tape


class _Doing(Enum):
    FORWARD = auto()
    OUTSIDE = auto()
    BACKWARD = auto()
    OTHER = auto()


@dataclass(slots=True)
class _Stretch:
    """From one pause of the meter until the next stretch."""

    doing: _Doing
    call: str
    pause: int
    live: int
    """What the ledger had as it began."""
    estimate: int
    """Of the most that the ledger's tensors and the operators' own needed in it."""


class Recorder(Guard):
    """A guard that never steps in."""

    is_alert = False

    def __init__(self, ledger: Ledger, meter: Meter) -> None:
        super().__init__(Limits(0), ledger)
        self.meter = meter
        self._usage: dict[str, dict[str, int]] = {}
        self._trainable = self._most_returned = 0
        self._retains_graph = False
        self._stretches: list[_Stretch] = []

    def _begin(self, doing: _Doing, call: Call | None = None, need: int = 0) -> None:
        with self.meter.pause():
            if self._stretches and self._stretches[-1].doing is _Doing.FORWARD:
                self._stretches[-1].estimate = self.ledger.peak
            live = self.ledger.peak = self.ledger.live
            self._stretches.append(_Stretch(doing, call.id if call else "", self.meter.pauses - 1, live, live + need))

    def _raise_usage(self, call: str, **figures: int) -> None:
        usage = self._usage.setdefault(call, {})
        usage |= {name: int(max(usage.get(name, figure), figure)) for name, figure in figures.items()}

    def begin_round(self, baseline: Baseline | None, inventory: Inventory) -> None:
        self.inventory, self.returned, self._trainable = inventory, 0, max(self._trainable, inventory.trainable)

    def note_tape(self, tape: Tape, given: int) -> None:
        """What is unseen is worked out afterwards."""

    def note_entry(self, call: Call, module: nn.Module, given: int) -> None:
        self._raise_usage(call.id, given=given, before=self.ledger.live)
        self._begin(_Doing.FORWARD, call)

    def note_exit(self, tape: Tape, call: Call) -> None:
        self._raise_usage(call.id, saved=call.saved, allocated=call.allocated, after=self.ledger.live)
        if call.caller is not None:
            self._begin(_Doing.FORWARD, call.caller)

    def note_return(self, tape: Tape, returned: int) -> None:
        self.returned += returned
        self._most_returned = max(self._most_returned, self.returned)
        self._begin(_Doing.OUTSIDE)

    def begin_pass(self) -> None:
        self._retains_graph |= compat.retains_graph()
        compat.after_backward(lambda: self._begin(_Doing.OTHER))

    def watches(self, tape: Tape) -> bool:
        super().watches(tape)
        return compat.backward_pass() >= 0

    def before_use(self, tape: Tape, position: int | None, recomputed: int = 0) -> None:
        if self.watches(tape) and position is not None and tape.current is None:
            with self.meter.pause():
                likely = self.backward_need(tape, position).likely + recomputed
            self._begin(_Doing.BACKWARD, tape.call_at(position), likely)

    def admits(self, tape: Tape, replay: Replay, position: int | None) -> bool:
        if tape.current is None:
            self._begin(_Doing.OTHER)
        return True

    def as_baseline(self, resident: int) -> Baseline:
        heap, stretches = self.meter.heap, self._stretches
        live, starts = resident + heap.live(), [heap.pause_ticks[stretch.pause] for stretch in stretches]
        entries = [
            live[start] - stretch.live
            for earlier, stretch, start in zip([None, *stretches], stretches, starts, strict=False)
            if stretch.doing is _Doing.FORWARD and (earlier is None or earlier.doing is not _Doing.FORWARD)
        ]
        unseen, outside = max(entries, default=0), 0
        for stretch, peak in zip(stretches, np.maximum.reduceat(live, starts) if starts else (), strict=True):
            missed = peak - unseen - stretch.estimate
            if stretch.doing is _Doing.FORWARD:
                self._raise_usage(stretch.call, missed_forward=missed)
            elif stretch.doing is _Doing.BACKWARD:
                self._raise_usage(stretch.call, missed_backward=missed)
            elif stretch.doing is _Doing.OUTSIDE:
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
        )
