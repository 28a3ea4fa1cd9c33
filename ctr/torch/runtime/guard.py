"""Keep a step within its budget while it runs.

As long as each call uses no more than it did in the step that confirmed the plan, the plan is followed as it is. From
the first call that uses more, the guard is *alert*: before each operator, each replay and each use of a saved tensor it
makes room, by making more calls joint.
"""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from ctr._base.units import format_bytes
from ctr.torch import compat
from ctr.torch.runtime.calls import Call
from ctr.torch.runtime.candidates import Candidates
from ctr.torch.runtime.drift import SCALARS, Drift
from ctr.torch.runtime.forecast import BackwardForecast, Need, forward_need, workspace
from ctr.torch.runtime.frames import Replay
from ctr.torch.runtime.inventory import Inventory
from ctr.torch.runtime.ledger import Ledger
from ctr.torch.runtime.operators import Traits
from ctr.torch.runtime.schedule import Baseline, Limits
from ctr.torch.runtime.tape import Tape
from ctr.torch.runtime.values import gone

_RESERVE = 0.02
"""The share of the memory beyond the parameters that an alert guard keeps free, for what no estimate covers."""


class BudgetWarning(UserWarning):
    """A step needs more than its plan's budget, however much is recomputed."""


class Guard:
    def __init__(self, limits: Limits, ledger: Ledger) -> None:
        self.limits, self.ledger = limits, ledger
        self.baseline: Baseline | None = None
        self.drift = Drift(None, limits.budget, 0)
        self.needed = 0
        """The most that this step has likely needed."""
        self.unseen = 0
        """In use, and not in the ledger."""
        self.returned = 0
        """By the model, in this round."""
        self.has_parked = False
        """Whether tensors that no log could make again have had to wait in a file."""
        self._has_warned = False
        self._candidates = Candidates(limits.kept_split)
        self._tapes: weakref.WeakSet[Tape] = weakref.WeakSet()
        self._unlogged: weakref.WeakSet[Tape] = weakref.WeakSet()
        self._last_tape: Callable[[], Tape | None] = gone
        self._grown: weakref.WeakSet[Tape] = weakref.WeakSet()
        self._pass = -1
        self._forecasts: weakref.WeakKeyDictionary[Tape, tuple[BackwardForecast, int]] = weakref.WeakKeyDictionary()
        self._in_flight: dict[int, int] = {}

    @property
    def is_alert(self) -> bool:
        return self.drift.has_grown or self.drift.is_crowded

    # The forward pass

    def begin_round(self, baseline: Baseline | None, inventory: Inventory) -> None:
        self._warn()
        self._candidates.forget_freed()
        self.baseline, self.inventory, self.returned, limits = baseline, inventory, 0, self.limits
        self.drift, self._accumulates = Drift(baseline, limits.budget, inventory.trainable), inventory.has_gradients()
        self._buckets = 0 if limits.counts_buckets or compat.running_ddp() is None else inventory.trainable
        if baseline is not None:
            self.unseen = baseline.unseen + self._buckets + int(limits.optimizer_state * (self.drift.weights - 1))

    def note_tape(self, tape: Tape, given: int) -> None:
        if (earlier := self._last_tape()) is not None:
            earlier.show_unlogged()
        self._tapes.add(tape)
        if tape.expected is not None:
            self._unlogged.add(tape)
        self._last_tape = weakref.ref(tape)
        if self.ledger.device.type == "cuda":  # Its allocator knows of all, also what this step is the first to have.
            planned = self.baseline.unseen if self.baseline else 0
            self.unseen = max(torch.cuda.memory_allocated(self.ledger.device) - self.ledger.live, planned)
        elif self.baseline is None:  # All that is known is one sum, which has the batch and may have DDP's buckets.
            self.unseen = self.limits.optimizer_state + max(self.limits.other - given, self._buckets)

    def _in_use(self) -> int:
        """What the ledger would have if all that is unseen were as in the baseline."""
        return self.ledger.live + self.unseen - (self.baseline.unseen if self.baseline else 0)

    def note_entry(self, call: Call, module: nn.Module, given: int) -> None:
        self.drift.note_entry(call, module, given, self._in_use())

    def note_exit(self, tape: Tape, call: Call) -> None:
        self.drift.note_exit(call, self._in_use())
        self._candidates.add(tape, call)

    def note_return(self, tape: Tape, returned: int) -> None:
        """Leave room for the step's own code, which needs the more, the more the model returns."""
        self.returned += returned
        if self.is_alert:
            self._grown.add(tape)
            self._make_room(self._outside_need())

    def _outside_need(self) -> Need:
        if self.baseline is None:
            return Need(0, 4 * self.returned)  # A loss, its temporaries and their gradients.
        outside = int(self.baseline.outside * self.returned / max(self.baseline.returned, 1))
        return Need(outside, max(self.baseline.outside - outside, 0) + outside // 4)

    def before_operator(
        self, call: Call | None, operator: Any, traits: Traits, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        if self.is_alert and call is not None and compat.backward_pass() < 0:
            self._make_room(forward_need(operator, traits, args, kwargs).plus(call.missed_forward))

    # The backward pass

    def before_use(self, tape: Tape, position: int | None, recomputed: int = 0) -> None:
        """`recomputed` is what a checkpoint of the step's own is about to make again."""
        if not self.watches(tape):
            return
        if position is None:  # Nothing tells what an unlogged operator will need, so make all the room there is.
            self.has_parked |= tape.park()
        else:
            self._make_room(self.backward_need(tape, position).plus(recomputed), tape, position)

    def backward_need(self, tape: Tape, position: int) -> Need:
        forecast, in_flight = self.forecast(tape)
        need = forecast.need(position).plus(in_flight).plus(tape.call_at(position).missed_backward)
        if position == forecast.first_saving and len(self._tapes) > 1:  # The loss of an earlier call may come next.
            return Need(need.likely, need.margin + sum(self._outside_need()))
        return need

    def admits(self, tape: Tape, replay: Replay, position: int | None) -> bool:
        """Make room for a replay. If it is too large even so, make calls inside it joint, and ask to begin anew."""
        if not self.watches(tape) or position is None:
            return True
        forecast, in_flight = self.forecast(tape)
        peak = replay.peak(lambda operation: tape.call_at(operation.number).missed_forward)
        likely = in_flight + forecast.waiting(position) + peak
        during = likely + max(map(workspace, replay.operations), default=0)
        upper = max([during, *(held + sum(self.backward_need(tape, turn)) for turn, held in replay.remaining())])
        shortage = self._free(Need(likely, upper - likely), tape, position)
        if shortage > 0 and self._subdivide(tape, replay.frame.call, shortage):
            return False
        self._note(likely)
        return True

    def watches(self, tape: Tape) -> bool:
        this_pass = compat.backward_pass()
        if this_pass >= 0 and this_pass != self._pass:
            self._pass, self._in_flight = this_pass, {}
            self._forecasts.clear()
            self.begin_pass()
        return this_pass >= 0 and (self.is_alert or tape in self._grown)

    def begin_pass(self) -> None:
        self.drift.has_grown |= compat.retains_graph() and not (self.baseline and self.baseline.retains_graph)
        if self.is_alert and (last := self._last_tape()) is not None:
            last.show_unlogged()
        compat.after_backward(self._end_pass)

    def _end_pass(self) -> None:
        if self.is_alert:  # Graphs that are still there will be differentiated, beginning with the step's own code.
            self.inventory.show_gradients(self.ledger)
            self._free(Need(0, sum(self._outside_need())), None, -1)
            afterwards = int(self.drift.weights * self.baseline.afterwards) if self.baseline else 0
            self.needed = max(self.needed, self.unseen + self.inventory.size + afterwards)
        self._warn()

    def forecast(self, tape: Tape) -> tuple[BackwardForecast, int]:
        """That of one tape in this backward pass, and the gradients from other tapes that wait to be added up."""
        if tape not in self._forecasts:
            # The ledger gets the gradients that exist now. The forecast has those that are still to come.
            older = self.inventory.show_gradients(self.ledger)
            forecast = BackwardForecast(tape.log.operations, tape.saving, older, self._in_flight)
            waiting = self._in_flight.keys() - older - forecast.parameters.keys()
            self._forecasts[tape] = forecast, sum(self._in_flight[key] for key in waiting)
            self._in_flight |= forecast.parameters
        return self._forecasts[tape]

    # Making room

    def _make_room(self, need: Need, tape: Tape | None = None, position: int = -1) -> None:
        self._free(need, tape, position)
        self._note(need.likely)

    def _note(self, likely: int) -> None:
        self.needed = max(self.needed, self.unseen + self.ledger.live + likely)

    def _shortage(self, need: Need) -> int:
        room = self.limits.budget - self.unseen
        return self.ledger.live + need.likely + need.margin + int(_RESERVE * max(room - self.inventory.size, 0)) - room

    def _free(self, need: Need, in_use: Tape | None, position: int) -> int:
        """Make the earliest calls joint, until there is room. Return the bytes that are still lacking."""
        if self._shortage(need) > 0:
            for tape, call in self._candidates.take(in_use, position):
                if not (tape is in_use and call.start > position and not compat.retains_graph()):
                    tape.drop(call, only_for_gain=True)
                if self._shortage(need) <= 0:
                    break
            else:
                for tape in list(self._unlogged):
                    self.has_parked |= tape.park()
                    if tape.is_logging or tape.current is None:  # It will save no more outside the log.
                        self._unlogged.discard(tape)
        return self._shortage(need)

    def _subdivide(self, tape: Tape, outer: Call, shortage: int) -> bool:
        """Make calls joint inside a joint one. Return whether that has changed its replay."""
        has_dropped = False
        for call in self._candidates.inside(tape, outer):
            call.is_joint = True  # It is not tried again.
            if call.frame() is None and tape.drop(call, only_for_gain=True):
                has_dropped, shortage = True, shortage - call.weight
                if shortage <= 0:
                    break
        return has_dropped

    def _warn(self) -> None:
        needed, self.needed = self.needed, 0
        if needed > self.limits.budget + SCALARS and not self._has_warned:
            self._has_warned = True
            buckets = f" That includes {format_bytes(self._buckets)} of DDP's buckets." if self._buckets else ""
            advice = " Gradients were still allocated as it began: pass accumulate=True." * self._accumulates
            warnings.warn(
                f"This step needs about {format_bytes(needed)} ({needed} bytes) with all recomputed that can be, and "
                f"its plan's budget is {format_bytes(self.limits.budget)}.{buckets} Plan again with this step.{advice}",
                BudgetWarning,
                stacklevel=1,
            )
