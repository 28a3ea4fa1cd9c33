"""Keep a step within its budget while it runs.

As long as each call uses no more than it did in the step that confirmed the plan, the plan is followed as it is. From
the first call that uses more, the guard is *alert*: before each operator, each replay and each use of a saved tensor it
makes room, by making more calls and stretches joint. A step that is given less puts the planned checkpoints off, and
makes room in the same way, but only by taking those.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from ctr._base.units import format_bytes
from ctr.torch import compat
from ctr.torch.runtime.guard.backlog import Backlog, PendingCheckpoint
from ctr.torch.runtime.guard.candidates import Candidates
from ctr.torch.runtime.guard.drift import SCALARS, Drift
from ctr.torch.runtime.guard.forecast import BackwardForecast, Need, forward_need, workspace
from ctr.torch.runtime.guard.inventory import Inventory
from ctr.torch.runtime.guard.monitor import OutsideUsage
from ctr.torch.runtime.guard.overruns import Overruns
from ctr.torch.runtime.ledger import Ledger, counted_on, has_counter
from ctr.torch.runtime.operators import Traits
from ctr.torch.runtime.replay.calls import ModuleCall
from ctr.torch.runtime.replay.frames import Recomputation
from ctr.torch.runtime.replay.selective import Selector
from ctr.torch.runtime.replay.tape import Tape
from ctr.torch.runtime.replay.values import Data, Value
from ctr.torch.runtime.schedule import Baseline, Limits, Usage

_LOSS_COPIES = 4
"""A loss's input, its temporaries and their gradients."""
_RESERVE = 0.02
"""The share of the memory beyond the parameters that an alert guard keeps free, for what no estimate covers."""
_KEPT_SCALARS = 16 * 512
"""Room for the losses and norms that a training loop keeps between steps. CUDA's allocator gives each 512 bytes."""


class Guard:
    def __init__(self, limits: Limits, ledger: Ledger) -> None:
        self.limits, self.ledger = limits, ledger
        self.baseline = Baseline()
        self.drift = Drift(self.baseline, limits.budget, 0)
        self.needed = 0
        """The most that this step has likely needed."""
        self.unseen = 0
        """In use, and not in the ledger."""
        self._unsplit = 0
        """How much more of that than planned is put down to the allocator's history, for which the plan left room."""
        self.returned = 0
        """By the model, in this round."""
        self.outside = OutsideUsage(ledger)
        self._surplus = 0
        """How much more the step's own code has read than planned, in this round or else in the last."""
        self._later_state: dict[str, int] = {}
        """What the optimizer holds for the parameters that the planned step left out, and a later one has trained."""
        self._overruns = Overruns(limits.budget)
        self._is_wary = self._was_surprised = False
        """Whether this round, and the next, is alert from its start, since a call grew that was given no more."""
        self.expects_less = False
        """Whether to take the next round for a smaller one, though its first calls will not show that."""
        self.hidden: Mapping[str, int] = {}
        """The modules that run other code than in the baseline, as compiled ones do, with the bytes saved there."""
        self._candidates, self._backlog = Candidates(limits), Backlog()
        self._has_put_off = False
        self._tapes: weakref.WeakKeyDictionary[Tape, None] = weakref.WeakKeyDictionary()
        """The earliest first."""
        self._grown: weakref.WeakSet[Tape] = weakref.WeakSet()
        self._pass = self._enclosing_pass = -1
        self._forecasts: weakref.WeakKeyDictionary[Tape, tuple[BackwardForecast, int]] = weakref.WeakKeyDictionary()
        self._in_flight: dict[int, int] = {}

    @property
    def is_alert(self) -> bool:
        return self.drift.has_grown or self.drift.is_crowded or self._is_wary

    def estimates_operators(self, call: ModuleCall | None) -> bool:
        """For the call's own code. A smaller step need not while all that the planned call allocated would fit."""
        if self.is_alert or call is None or not self._backlog:
            return self.is_alert
        planned = self.baseline.usage.get(call.id, Usage())
        return self._shortage(Need(planned.allocated, max(planned.allocated, planned.missed_forward))) > 0

    @property
    def needs_monitor(self) -> bool:
        """On CUDA the allocator tells what else is in use, but not what the step's own code is about to need."""
        return not self._has_counter or bool(self._backlog)

    @property
    def _has_counter(self) -> bool:
        return has_counter(self.ledger.device)

    # The forward pass

    def begin_round(self, baseline: Baseline, inventory: Inventory) -> None:
        self._warn()
        self._candidates.forget_freed()
        self._is_wary, self._was_surprised = self._was_surprised or (self._is_wary and self.drift.has_grown), False
        self.baseline, self.inventory, self.returned, limits = baseline, inventory, 0, self.limits
        self.drift, self._accumulates = Drift(baseline, limits.budget, inventory.trainable), inventory.has_gradients()
        self.drift.is_smaller, self.expects_less, self._has_put_off = self.expects_less, False, False
        self._buckets = 0 if limits.counts_buckets or compat.running_ddp() is None else inventory.trainable
        self._surplus, self._data_to_place = self._outside_surplus(), baseline.data
        self.outside = OutsideUsage(self.ledger)
        grown_state = int(limits.optimizer_state * (self.drift.weights - 1)) + sum(self._later_state.values())
        self.unseen = baseline.unseen + self._buckets + self._surplus + grown_state

    def note_tape(self, tape: Tape, given: int) -> None:
        self._tapes[tape], self._enclosing_pass = None, compat.backward_pass()
        self.ledger.peak = self.ledger.live
        if self._has_counter:  # It knows of all, also what this step is the first to have.
            allocated, unsplit = counted_on(self.ledger.device)
            self.unseen = max(allocated - self.ledger.live, self.baseline.unseen)
            self._unsplit = min(unsplit, int(self.drift.slack), self.unseen - self.baseline.unseen - self._scalars())
        elif self._data_to_place:
            self.unseen += max(self._data_to_place - given, 0)
            self._data_to_place = 0

    def _scalars(self) -> int:
        """The part of what is unseen that is put down to scalars, and so makes no step a larger one."""
        return min(self.unseen - self.baseline.unseen, _KEPT_SCALARS)

    def _in_use(self) -> int:
        """What the ledger would have if all that is unseen were as in the baseline."""
        return self.ledger.live + self.unseen - self.baseline.unseen - self._scalars() - self._unsplit

    def note_entry(self, call: ModuleCall, module: nn.Module, given: int) -> None:
        self.drift.note_entry(call, module, given, self._in_use(), self._has_put_off and bool(self._backlog))
        if call.path in self.hidden:  # Its kernels may allocate past the dispatcher, so the room is made beforehand.
            planned = self.baseline.usage.get(call.id, Usage()).given or given or 1
            self._make_room(Need(0, self.hidden[call.path] * max(given, 1) // planned))

    def note_exit(self, tape: Tape, call: ModuleCall) -> None:
        self.drift.note_exit(call, self._in_use(), self._has_put_off and bool(self._backlog))
        self._candidates.add(tape, call)

    def puts_off(self, tape: Tape, call: ModuleCall, pins: dict[Value, Data], selector: Selector | None) -> bool:
        """Whether a planned checkpoint waits until memory is short. One around such a checkpoint has to."""
        is_larger = self.drift.has_grown or self._is_wary
        if not (self._has_put_off or (self.drift.is_smaller and not is_larger)):
            return False
        self._backlog.add(PendingCheckpoint(tape, call, pins, selector))
        self._has_put_off = True
        return True

    def note_return(self, tape: Tape, returned: int) -> None:
        """Leave room for the step's own code, which needs the more, the more the model returns."""
        self.returned += returned
        if self.is_alert:
            self._grown.add(tape)
            self._make_room(self._outside_need())
            self._note_past_peak()

    def _note_past_peak(self) -> None:
        """A call that is given no more than planned, yet makes larger tensors, shows that only as it ends."""
        used, allowed = self.unseen + self.ledger.peak, self._allowed()
        if used > allowed >= self.needed and not self._is_wary:
            self._was_surprised = True
            self._overruns.warn_too_late(used, "the model made larger tensors than its inputs let expect")
        else:
            self.needed = max(self.needed, used)

    def note_unmonitored(self) -> None:
        """Nothing will show what the step's own code needs, so leave it all that it had in the planned step."""
        if self._backlog:
            self._take_backlog(Need(self.baseline.outside, 0))

    def _outside_need(self) -> Need:
        outside = int(self.baseline.outside * self.returned / max(self.baseline.returned, 1))
        return Need(outside, max(self.baseline.outside - outside, 0) + outside // 4)

    def before_operator(
        self, tape: Tape, operator: Any, traits: Traits, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        if (call := tape.current) is not None and compat.backward_pass() == self._enclosing_pass:
            need = forward_need(operator, traits, args, kwargs)
            self._make_room(need.plus(call.missed_forward) if self.is_alert else self._with_planned_miss(need, call))

    # The step's own code

    def _outside_surplus(self) -> int:
        return 0 if self._has_counter else max(self.outside.read.peak - self.baseline.read_outside, 0)

    def before_outside(self, operator: Any, traits: Traits, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.outside.note_reads((args, kwargs))
        if (surplus := self._outside_surplus()) > self._surplus + self.drift.slack:
            self.unseen, self._surplus = self.unseen + surplus - self._surplus, surplus
            self.drift.has_grown = True
            cause = "tensors that it never gives to the model, such as a loss's targets, take {} more than planned"
            self._overruns.warn_too_late(self.unseen + self.ledger.live, cause.format(format_bytes(surplus)))
        if self.is_alert or self._backlog:
            self._make_room(forward_need(operator, traits, args, kwargs))

    def after_outside(self, results: list[Tensor]) -> None:
        """Room has been left for results that grow with what the model returns. Others need some too."""
        self.outside.note_results(results)
        growth = max(self.returned / max(self.baseline.returned, 1), 1)
        extra = int(self.outside.made.peak - growth * self.baseline.made_outside)
        if self._backlog:  # The gradients of the weights that it reads are as large as in the planned step.
            share = self.outside.made.peak / max(self.baseline.made_outside, 1)
            scaled = max(self._outside_need().likely, int(share * self.baseline.outside))
            most = min(scaled + _LOSS_COPIES * self.outside.weights.peak, self.baseline.outside)
            self._take_backlog(Need(most - self.outside.made.live, 0))
        if _LOSS_COPIES * extra > self.drift.slack and not self._has_counter:
            self.drift.has_grown = True
            self._make_room(Need(extra, (_LOSS_COPIES - 2) * extra + sum(self._outside_need())))

    # The backward pass

    def before_use(self, tape: Tape, position: int | None, recomputed: int = 0) -> None:
        """`recomputed` is what a checkpoint of the step's own is about to make again."""
        if not self.watches(tape) or position is None:
            return
        if self._exceeds_plan(tape) or self._shortage(self._most_in_pass(tape).plus(recomputed)) > 0:
            self._make_room(self.backward_need(tape, position).plus(recomputed), tape, position)

    def _most_in_pass(self, tape: Tape) -> Need:
        """No `backward_need` of a smaller step is above this, which is quicker to work out."""
        forecast, in_flight = self.forecast(tape)
        outside = sum(self._outside_need()) if len(self._tapes) > 1 else 0
        return Need(forecast.most + in_flight, self.baseline.missed_backward + outside)

    def backward_need(self, tape: Tape, position: int) -> Need:
        forecast, in_flight = self.forecast(tape)
        need, call = forecast.need(position).plus(in_flight), tape.call_at(position)
        need = need.plus(call.missed_backward) if self._exceeds_plan(tape) else self._with_planned_miss(need, call)
        if position == forecast.first_saving and len(self._tapes) > 1:  # The loss of an earlier call may come next.
            return Need(need.likely, need.margin + sum(self._outside_need()))
        return need

    def admits(self, tape: Tape, replay: Recomputation, position: int | None) -> bool:
        """Make room for a replay. If it is too large even so, make calls inside it joint, and ask to begin anew."""
        if not self.watches(tape) or position is None:
            return True
        forecast, in_flight = self.forecast(tape)
        peak = replay.rerun.peak(lambda operation: tape.call_at(operation.number).missed_forward)
        likely = in_flight + forecast.waiting(position) + peak
        during = likely + max(map(workspace, replay.operations), default=0)
        upper = max([during, *(held + sum(self.backward_need(tape, turn)) for turn, held in replay.remaining())])
        need = Need(likely, upper - likely)
        if not self._exceeds_plan(tape):
            self._take_backlog(need, tape, position)
            return True
        if self._free(need, tape, position) > 0 and self._subdivide(tape, replay.frame.call, need):
            return False
        self._note(likely)
        return True

    def watches(self, tape: Tape) -> bool:
        this_pass = compat.backward_pass()
        if this_pass >= 0 and this_pass != self._pass:
            self._pass, self._in_flight = this_pass, {}
            self._forecasts.clear()
            self.begin_pass()
        return this_pass >= 0 and (self._exceeds_plan(tape) or bool(self._backlog))

    def _exceeds_plan(self, tape: Tape | None) -> bool:
        return self.is_alert or (tape is not None and tape in self._grown)

    def begin_pass(self) -> None:
        self.drift.has_grown |= compat.retains_graph() and not self.baseline.retains_graph
        compat.after_backward(self._end_pass)

    def _end_pass(self) -> None:
        if self.is_alert:  # Graphs that are still there will be differentiated, beginning with the step's own code.
            self.inventory.show_gradients(self.ledger)
            self._free(Need(0, sum(self._outside_need())), None, -1)
        elif self._backlog:
            self.inventory.show_gradients(self.ledger)
            self._take_backlog(Need(max(self.baseline.outside, self.baseline.afterwards), 0))
        self._note_optimizer(self.baseline)
        self._warn()

    def _note_optimizer(self, baseline: Baseline) -> None:
        """Its step comes next, in which nothing can be recomputed."""
        gradients = {name: size for name in baseline.idle_state if (size := self.inventory.gradient_bytes(name))}
        for name in gradients.keys() - self._later_state.keys():
            self._later_state[name] = baseline.idle_state[name]
            self.unseen += baseline.idle_state[name]
        if self.is_alert or gradients:
            afterwards = int(self.drift.weights * baseline.afterwards) + sum(gradients.values())
            self.needed = max(self.needed, self.unseen + self.inventory.size + afterwards)

    def forecast(self, tape: Tape) -> tuple[BackwardForecast, int]:
        """That of one tape in this backward pass, and the gradients from other tapes that wait to be added up."""
        if tape not in self._forecasts:
            # The ledger gets the gradients that exist now. The forecast has those that are still to come.
            older = self.inventory.show_gradients(self.ledger)
            forecast = BackwardForecast(tape.log.operations, tape.saving, older, self._in_flight)
            waiting = self._in_flight.keys() - older - forecast.parameters.keys()
            self._forecasts[tape] = forecast, sum(self._in_flight[key] for key in waiting)
            self._in_flight |= forecast.parameters
            if self._backlog and compat.retains_graph():
                # A replay's tensors go as they are used, and others stay. Within a call it is too late to drop them.
                self._take_backlog(self._most_in_pass(tape))
        return self._forecasts[tape]

    # Making room

    def _with_planned_miss(self, need: Need, call: ModuleCall) -> Need:
        """For a smaller step. A kernel's workspace need not shrink, so the margin covers the planned one."""
        usage = self.baseline.usage.get(call.id, Usage())
        missed = usage.missed_forward if call.end == call.number else usage.missed_backward
        return Need(need.likely, max(need.margin, missed))

    def _make_room(self, need: Need, tape: Tape | None = None, position: int = -1) -> None:
        if self._exceeds_plan(tape):
            self._free(need, tape, position)
            self._note(need.likely)
        else:
            self._take_backlog(need, tape, position)

    def _take_backlog(self, need: Need, in_use: Tape | None = None, position: int = -1) -> None:
        if self._shortage(need) > 0:
            for checkpoint in self._backlog.offer(in_use, position):
                checkpoint.take()
                if self._shortage(need) <= 0:
                    break

    def _note(self, likely: int) -> None:
        self.needed = max(self.needed, self.unseen + self.ledger.live + likely)

    def _shortage(self, need: Need) -> int:
        room = self.limits.budget - self.unseen
        return self.ledger.live + need.likely + need.margin + int(_RESERVE * max(room - self.inventory.size, 0)) - room

    def _is_pressed(self, need: Need) -> bool:
        """Whether to make stretches. They run calls a third time, which the last half of a margin is not worth."""
        return self._shortage(need) > need.margin // 2

    def _free(self, need: Need, in_use: Tape | None, position: int) -> int:
        """Make the earliest calls joint, until there is room. Return the bytes that are still lacking."""
        self._take_backlog(need, in_use, position)
        if self._shortage(need) > 0:
            is_pressed = partial(self._is_pressed, need)
            for tape, call in self._candidates.take(list(self._tapes), in_use, position, is_pressed):
                if not (tape is in_use and call.start > position and not compat.retains_graph()):
                    tape.drop(call, only_for_gain=True)
                if self._shortage(need) <= 0:
                    break
        return self._shortage(need)

    def _subdivide(self, tape: Tape, outer: ModuleCall, need: Need) -> bool:
        """Make calls or a stretch joint inside a joint call. Return whether that has changed its replay."""
        has_dropped, shortage = False, self._shortage(need)
        for call in self._candidates.inside(tape, outer):
            call.is_joint = True  # It is not tried again.
            if not call.live_frames() and tape.drop(call, only_for_gain=True):
                has_dropped, shortage = True, shortage - call.weight
                if shortage <= 0:
                    break
        while not has_dropped and self._is_pressed(need) and (stretch := self._candidates.stretch_inside(tape, outer)):
            has_dropped = tape.drop(stretch, only_for_gain=True)
        return has_dropped

    def _allowed(self) -> int:
        return self.limits.budget + SCALARS + self._scalars()

    def _warn(self) -> None:
        needed, self.needed = self.needed, 0
        if needed > self._allowed():
            self._overruns.warn_of_need(needed, self._buckets, self._accumulates)
