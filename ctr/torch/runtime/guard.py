"""Keep a step within its budget while it runs.

As long as each call uses no more than it did in the step that confirmed the plan, the plan is followed as it is. From
the first call that uses more, the guard is *alert*: before each operator, each replay and each use of a saved tensor it
makes room, by making more calls joint.
"""

from __future__ import annotations

import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn

from ctr.torch import compat
from ctr.torch.runtime.calls import Call
from ctr.torch.runtime.forecast import BackwardForecast, Need, forward_need, workspace
from ctr.torch.runtime.frames import Replay
from ctr.torch.runtime.inventory import Inventory
from ctr.torch.runtime.ledger import Ledger
from ctr.torch.runtime.objects import bytes_of
from ctr.torch.runtime.operators import Traits
from ctr.torch.runtime.schedule import (
    AFTER,
    ALLOCATED,
    BEFORE,
    GIVEN,
    MISSED_BACKWARD,
    MISSED_FORWARD,
    SAVED,
    Baseline,
    Limits,
)
from ctr.torch.runtime.tape import Tape
from ctr.torch.runtime.values import gone
from ctr.units import format_bytes

_SCALARS = 1024
"""Bytes that make no step a larger one, such as the last step's loss."""
_RESERVE = 0.02
"""The share of the memory beyond the parameters that an alert guard keeps free, for what no estimate covers."""


class BudgetWarning(UserWarning):
    """A step needs more than its plan's budget, however much is recomputed."""


class Guard:
    def __init__(self, limits: Limits, ledger: Ledger) -> None:
        self.limits, self.ledger = limits, ledger
        self.baseline: Baseline | None = None
        self.has_grown = False
        """Whether a call of this round was larger than planned."""
        self.is_crowded = False
        """Whether more was in use than planned when last looked. That can pass, as the last step's output does."""
        self.needed = 0
        """The most that this step has likely needed."""
        self.unseen = 0
        """In use, and not in the ledger."""
        self.has_parked = False
        """Whether tensors that no log could make again have had to wait in a file."""
        self._has_warned = False
        self._queues: weakref.WeakKeyDictionary[Tape, tuple[deque[Call], deque[Call]]] = weakref.WeakKeyDictionary()
        """Finished calls that may become joint: first the outermost ones that are no stacks, then the stacks."""
        self._tapes: weakref.WeakSet[Tape] = weakref.WeakSet()
        self._last_tape: Callable[[], Tape | None] = gone
        self._grown: weakref.WeakSet[Tape] = weakref.WeakSet()
        self._pass = -1
        self._forecasts: weakref.WeakKeyDictionary[Tape, tuple[BackwardForecast, int]] = weakref.WeakKeyDictionary()
        self._in_flight: dict[int, int] = {}

    @property
    def is_alert(self) -> bool:
        return self.has_grown or self.is_crowded

    # Telling a larger step from the planned one

    def begin_round(self, baseline: Baseline | None, inventory: Inventory) -> None:
        self._warn()
        self.baseline, self.inventory, self.returned = baseline, inventory, 0
        self._resident, self.accumulates, limits = self.ledger.live, inventory.has_gradients(), self.limits
        ddp = compat.running_ddp()
        is_uncounted = ddp is not None and not limits.counts_buckets
        self._buckets = inventory.trainable if is_uncounted else 0
        if baseline is None:
            self.unseen, self._surplus, self.has_grown = limits.optimizer_state, 0, True
            return
        growth = max(inventory.trainable / max(baseline.trainable, 1), 1)
        self._surplus = self._buckets + int(limits.optimizer_state * (growth - 1))
        self.unseen = baseline.unseen + self._surplus
        # Half of what the planned step left free may go to more tensors in use, and half to larger ones.
        self._slack = (limits.budget - baseline.peak) // 2 + _SCALARS
        lasting = baseline.unseen + min((usage[BEFORE] for usage in baseline.usage.values()), default=0)
        self._growth = 1 + (limits.budget - baseline.peak) / 2 / max(baseline.peak - lasting, 1)
        self.has_grown, self.is_crowded = growth > self._growth, False

    def note_tape(self, tape: Tape) -> None:
        if (earlier := self._last_tape()) is not None:
            earlier.show_unlogged()
        self._tapes.add(tape)
        self._last_tape = weakref.ref(tape)
        # An accelerator's allocator knows all that is in use, also what this step is the first to have.
        if self.ledger.device.type == "cuda" and self.baseline is not None:
            self.unseen = torch.cuda.memory_allocated(self.ledger.device) - self.ledger.live
            self._surplus = self.unseen - self.baseline.unseen

    def note_entry(self, call: Call, module: nn.Module, given: int) -> None:
        if self.baseline is None and call.caller is None:
            # Without a baseline, all that is known is one sum, which has the batch and may have DDP's buckets.
            self.unseen = self.limits.optimizer_state + max(self.limits.other - given, self._buckets)
        usage = self.baseline.usage.get(call.id) if self.baseline else None
        if usage is not None:
            call.missed_forward, call.missed_backward = usage[MISSED_FORWARD], usage[MISSED_BACKWARD]
            if usage[GIVEN] and given != usage[GIVEN]:
                # A miss grows with the batch, except as far as copies of the weights or their gradients explain it.
                weights = 2 * bytes_of([tensor for tensor in compat.own_tensors(module) if tensor is not None])
                growth = given / usage[GIVEN] - 1
                call.missed_forward += int(growth * max(call.missed_forward - weights, min(call.missed_forward, 0)))
                call.missed_backward += int(growth * max(call.missed_backward - weights, min(call.missed_backward, 0)))
        if not self.has_grown and self.baseline is not None:
            self.has_grown = usage is None or given > self._growth * usage[GIVEN]
            self.is_crowded = usage is not None and self.ledger.live + self._surplus > usage[BEFORE] + self._slack

    def note_exit(self, tape: Tape, call: Call) -> None:
        if not self.has_grown and self.baseline is not None:
            usage = self.baseline.usage[call.id]
            is_larger = call.saved > self._growth * usage[SAVED] or call.allocated > self._growth * usage[ALLOCATED]
            self.has_grown = is_larger and not call.is_compiled  # Its own code takes in that of its callees.
            self.is_crowded = self.ledger.live + self._surplus > usage[AFTER] + self._slack
        if call.stop > call.start and call.weight:
            _enqueue(call, self._queues.setdefault(tape, (deque(), deque())), self.limits.kept_split)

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

    # Making room

    def before_operator(
        self, call: Call | None, operator: Any, traits: Traits, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        if self.is_alert and call is not None and compat.backward_pass() < 0:
            self._make_room(forward_need(operator, traits, args, kwargs).plus(call.missed_forward))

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
        left, peak = replay.sizes(lambda operation: tape.call_at(operation.number).missed_forward)
        likely = in_flight + forecast.waiting(position) + peak
        during = likely + max(map(workspace, replay.operations), default=0)
        upper = max(during, left + sum(self.backward_need(tape, position)))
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
        self.has_grown |= compat.retains_graph() and not (self.baseline and self.baseline.retains_graph)
        if self.is_alert and (last := self._last_tape()) is not None:
            last.show_unlogged()
        compat.after_backward(self._end_pass)

    def _end_pass(self) -> None:
        if self.is_alert:  # Graphs that are still there will be differentiated, beginning with the step's own code.
            self.inventory.show_gradients(self.ledger)
            self._free(Need(0, sum(self._outside_need())), None, -1)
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

    def _make_room(self, need: Need, tape: Tape | None = None, position: int = -1) -> None:
        self._free(need, tape, position)
        self._note(need.likely)

    def _note(self, likely: int) -> None:
        self.needed = max(self.needed, self.unseen + self.ledger.live + likely)

    def _shortage(self, need: Need) -> int:
        room = self.limits.budget - self.unseen
        return self.ledger.live + need.likely + need.margin + int(_RESERVE * max(room - self._resident, 0)) - room

    def _free(self, need: Need, in_use: Tape | None, position: int) -> int:
        """Make the earliest calls joint, until there is room. Return the bytes that are still lacking."""
        if self._shortage(need) > 0:
            for tape, call in self._candidates(in_use, position):
                if not (tape is in_use and call.start > position and not compat.retains_graph()):
                    tape.drop(call, only_for_gain=True)
                if self._shortage(need) <= 0:
                    break
            else:
                for tape in self._tapes:
                    self.has_parked |= tape.park()
        return self._shortage(need)

    def _candidates(self, in_use: Tape | None, position: int) -> Iterator[tuple[Tape, Call]]:
        """Each is offered once, except while the backward pass is inside it."""
        for rank in range(2):
            for tape, queues in list(self._queues.items()):
                queue, skipped = queues[rank], []
                try:
                    while queue:
                        call = queue.popleft()
                        if tape is in_use and call.start <= position < call.stop:
                            skipped.append(call)
                        else:
                            yield tape, call
                finally:
                    queue.extendleft(reversed(skipped))
                if rank and not any(queues):
                    del self._queues[tape]

    def _subdivide(self, tape: Tape, outer: Call, shortage: int) -> bool:
        """Make calls joint inside a joint one, in the order in which they would have been chosen outside."""
        queues: tuple[deque[Call], deque[Call]] = deque(), deque()
        for call in sorted(tape.subtree(outer)[1:], key=lambda call: (call.end, -call.number)):
            if call.weight and not call.is_joint:
                _enqueue(call, queues, self.limits.kept_split)
        has_dropped = False
        for call in (*queues[0], *queues[1]):
            call.is_joint = True  # It is not tried again.
            if call.frame() is None and tape.drop(call, only_for_gain=True):
                has_dropped, shortage = True, shortage - call.weight
                if shortage <= 0:
                    break
        return has_dropped

    def _warn(self) -> None:
        needed, self.needed = self.needed, 0
        if needed > self.limits.budget + _SCALARS and not self._has_warned:
            self._has_warned = True
            buckets = f" That includes {format_bytes(self._buckets)} of DDP's buckets." if self._buckets else ""
            advice = " Gradients were still allocated as it began: pass accumulate=True." * self.accumulates
            warnings.warn(
                f"This step needs about {format_bytes(needed)} ({needed} bytes) with all recomputed that can be, and "
                f"its plan's budget is {format_bytes(self.limits.budget)}.{buckets} Plan again with this step.{advice}",
                BudgetWarning,
                stacklevel=1,
            )


def _enqueue(call: Call, queues: tuple[deque[Call], deque[Call]], kept_split: frozenset[str]) -> None:
    """Calls come as they end. One that is no stack takes the place of those inside it."""
    if call.path in kept_split:
        return
    blocks, stacks = queues
    while not call.is_stack and blocks and blocks[-1].number > call.number:
        blocks.pop()
    (stacks if call.is_stack else blocks).append(call)
