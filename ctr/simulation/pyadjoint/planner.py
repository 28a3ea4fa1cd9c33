"""Which steps are taped, and where snapshots are kept, so that the measured values fit in the bound."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

import numpy as np
from pyadjoint.block_variable import BlockVariable

from ctr._base.units import format_bytes
from ctr.simulation.online import Room, cheapest_merge, first_stretch, period, stretch_on_disk
from ctr.simulation.pyadjoint.budget import Budget, StepSpan
from ctr.simulation.pyadjoint.steps import CONSTANT_FROM, TapeSteps
from ctr.simulation.pyadjoint.store import INPUT, Store

_NO_BOUND = 2**60


class Planner:
    """Under MPI, every decision rests on sizes that the ranks have agreed on, so that all rerun the same steps."""

    def __init__(self, store: Store, steps: TapeSteps, budget: Budget) -> None:
        self.peak = 0
        self.length = 0
        """The number of steps when the taping ended."""
        self._store, self._steps, self._budget = store, steps, budget
        self._advice: Iterator[StepSpan] | None = budget.schedule.runs() if budget.schedule else None
        """The rest of the schedule, until the run departs from it."""
        self._schedule, self._has_solved_again = budget.schedule, False
        self._advised: StepSpan = (0, 0, False, False)
        self._cramped_end = -1
        """The latest step on whose way a snapshot had to go. The disk is then left aside, or that could recur."""
        self._gradient = 0
        self._taped_size = self._largest_tape = self._largest_state = 0
        self._typical = (1, 1)
        """A step's tape and state."""
        self._tape = self._state = self._before = self._need = np.zeros(0, np.int64)

    def note_peak(self) -> None:
        self.peak = max(self.peak, self._store.held + self._steps.retained)

    def within_step(self) -> None:
        """A step that is larger than all before it takes its memory from them. Ranks meet only between steps."""
        budget, store, steps = self._budget, self._store, self._steps
        if not budget.is_shared and not self._trusts_advice:
            while store.held + steps.retained + steps.largest > budget.bound and self._thin():
                pass
            if not budget.schedule and (lack := store.held + steps.retained - budget.bound) > 0:
                where = f"step {len(steps)}" if steps else "the first step (tape.timestepper marks the steps)"
                self._fall_short(int(lack), f"within {where}")
        self.note_peak()

    def after_step(self) -> None:
        """Make room for the next step, whose anchor is there already."""
        steps, budget, step = self._steps, self._budget, len(self._steps) - 1
        self._measure(step)
        steps.changes.refuse(budget.agreed)
        if self._advice:
            self._follow_advice(step)
        if steps.is_lending or self._store.pinned > budget.bound / 2:
            steps.lend_inputs()
        # The first step holds the set-up too, and says little of the next.
        while not self._trusts_advice and (lack := self._largest_tape - self._free()) > 0:
            if not self._thin():
                self._fall_short(lack, f"by step {step}")

    def after_taping(self) -> None:
        steps, budget = self._steps, self._budget
        self.length = len(steps)
        if self.length == 1:
            self._measure(0)
        steps.changes.refuse(budget.agreed)
        self._tape, self._state = np.array(budget.agreed(*steps.tape, *steps.state[:-1])).reshape(2, -1)
        self._before, self._need = np.concatenate([[0], self._tape.cumsum()]), self._tape + self._state
        self._largest_state = int(self._state.max())
        if budget.schedule and budget.schedule.max_n != self.length:
            self._advice = None
        elif self._advice and self._advised[1] < self.length:
            next(self._advice)
        while not self._advice and self._merge(only_if_free=True):
            pass

    def begin(self, controls: list[BlockVariable]) -> None:
        """Before a pass from the first step."""
        self._reserve_for(controls)
        budget = self._budget
        if budget.schedule and not self._advice and not self._has_solved_again:
            self._has_solved_again = True
            if budget.schedule.max_n == self.length and (tighter := budget.schedule_for(self._free())):
                self._schedule, self._advice = tighter, tighter.runs()
        elif self._advice and self._schedule:
            self._advice = self._schedule.runs()

    def before_adjoint(self, controls: list[BlockVariable]) -> None:
        if self._store.anchors == [0] and not self._store.taped:
            self.begin(controls)
        self._reserve_for(controls)
        while not self._trusts_advice and (lack := -self._free()) > 0:
            if not self._thin():
                self._fall_short(lack, "for the gradient")

    def next_run(self, end: int) -> StepSpan:
        """What to run from the last anchor, if the steps from `end` on need nothing more."""
        self._store.fetch(self._store.anchors[-1])
        if self._advice:
            run = next(self._advice, None)
            if run and run[0] == self._store.anchors[-1] and (self._trusts_advice or self._fits(run, end)):
                return run
            self._advice = None
        while True:
            self._store.fetch(first := self._store.anchors[-1])
            free = self._free()
            if first in self._store.taped:
                self._store.untape(first)
            elif self._before[end] - self._before[first] <= free:
                return first, end, True, False
            elif (lack := self._least(first, end) - free) <= 0:
                return self._next_stretch(first, end, free)
            elif not self._thin():
                if first:
                    self._store.release(first)
                    self._cramped_end = end
                else:
                    self._fall_short(lack, "to reverse the largest step")

    @property
    def _trusts_advice(self) -> bool:
        return self._advice is not None and self._budget.is_blind

    def _measure(self, step: int) -> None:
        steps, budget = self._steps, self._budget
        if step == 0:
            budget.after_first_step(variable.output for variable in steps.values)
            if budget.is_blind:
                steps.count_values()
        # What a step takes over is known in full only once the next few have read it.
        settled = min(step, max(step - 2, 1))
        tape, state, is_seeing = budget.agreed(steps.tape[step], steps.state[settled], not budget.is_blind)
        budget.is_blind = not is_seeing
        if step:
            self._taped_size += tape
            self._largest_tape = max(self._largest_tape, tape)
            self._largest_state = state if step <= CONSTANT_FROM else max(self._largest_state, state)
            self._typical = self._taped_size // step, state
            if step <= CONSTANT_FROM:
                budget.calibrate(settled, tape, state)

    def _follow_advice(self, step: int) -> None:
        assert self._advice
        assert self._budget.schedule
        if step >= self._budget.schedule.max_n:
            self._advice = None
            return
        if step == self._advised[1]:
            self._advised = next(self._advice)
        first, _, is_taped, is_for_disk = self._advised
        if not is_taped:
            (self._store.untape if step == first else self._store.release)(step)
        if step == first:
            self._store.move(step, is_for_disk)

    def _reserve_for(self, controls: list[BlockVariable]) -> None:
        """Each control gets a derivative, and so may each constant that was computed from one."""
        values = self._steps.values
        derived = {each for each in values.values() if each.is_pinned and each.made != INPUT}
        self._gradient = sum(each.size for each in derived | {values[each] for each in controls if each in values})

    def _beside_steps(self) -> int:
        """What is never dropped, and room for the adjoint of a state and for the result of a block."""
        steps = self._steps
        return self._store.pinned + steps.retained + self._gradient + self._largest_state + steps.largest

    def _free(self) -> int:
        [used] = self._budget.agreed(self._beside_steps() + self._store.held - self._store.pinned)
        return int(min(self._budget.bound, _NO_BOUND)) - used

    def _least(self, first: int, end: int) -> int:
        """The memory that these steps need beside the snapshot of the first."""
        return int(self._need[first + 1 : end].max(initial=self._tape[first]))

    def _fits(self, run: StepSpan, end: int) -> bool:
        first, stop, is_taped, _ = run
        return (self._before[stop] - self._before[first] if is_taped else self._least(first, stop)) <= self._free()

    def _next_stretch(self, first: int, end: int, free: int) -> StepSpan:
        later = slice(first + 1, end)
        rest_fits = self._state[later] + self._before[end] - self._before[later] <= free
        tail = first + 1 + int(rest_fits.argmax())
        tape = (self._before[end] - self._before[first + 1]) // (end - first - 1)
        room = Room(free, int(tape), int(self._state[later].mean()))
        length = first_stretch(room, end - first)
        if self._store.disk and end != self._cramped_end:
            # The first step needs no snapshot, so its stretch is only as short as the others will be.
            is_written = not first or self._store.is_on_disk(first)
            price, slots = self._budget.disk_price / (1 + is_written), self._disk_slots() + bool(first and is_written)
            length = (on_disk := stretch_on_disk(room, end - first, price, slots)) or length
            if on_disk and first:
                return first, first + length, False, True
        cut = min(first + length, tail)
        return first, cut if cut == tail or self._state[cut] + self._least(cut, end) <= free else tail, False, False

    def _disk_slots(self) -> int:
        """How many more snapshots the disk has room for."""
        assert self._store.disk
        [used] = self._budget.agreed(self._store.disk.used)
        return int(min(self._store.disk.bound, _NO_BOUND) - used) // max(1, self._largest_state)

    def _oldest_taped(self) -> int:
        """In memory. The last anchor stands in if there is none."""
        store = self._store
        return min((step for step in store.taped if not store.is_on_disk(step)), default=store.anchors[-1])

    def _thin(self) -> bool:
        """Give up what is missed least, but nothing of the last anchor's. False if there is nothing."""
        store = self._store
        oldest = self._oldest_taped()
        if oldest == store.anchors[-1]:
            has_thinned = self._merge(only_if_free=False) or self._thin_beneath_disk()
        else:
            has_thinned = True
            if not self._merge(only_if_free=True):
                store.untape(oldest)
        if has_thinned:
            self._advice = None
        return has_thinned

    def _merge(self, only_if_free: bool) -> bool:
        """Release a snapshot that lies between the disk's and the taped steps, or move the first to the disk."""
        store, end = self._store, self._oldest_taped()
        beneath = store.on_disk[: bisect_left(store.on_disk, end)]
        anchors = store.anchors[
            bisect_left(store.anchors, beneath[-1] if beneath else 0) : bisect_right(store.anchors, end)
        ]
        if len(anchors) < 3:
            return False
        [beside] = self._budget.agreed(self._beside_steps())
        room = Room(int(min(self._budget.bound, _NO_BOUND)) - beside, *self._typical)
        place, loss = cheapest_merge(room, np.diff(anchors))
        if only_if_free and loss > 0:
            return False
        merged = anchors[2] - anchors[0]
        is_dear = store.disk and loss > 0 and merged > period(room, self._budget.disk_price, merged)
        if is_dear and self._make_disk_slot(beneath, anchors[1] - anchors[0]):
            store.move(anchors[1], to_disk=True)
        else:
            store.release(anchors[place])
        return True

    def _make_disk_slot(self, on_disk: list[int], most_steps: int) -> bool:
        """If the disk is full, two neighbours there are merged, unless they have more steps together than this."""
        if self._disk_slots() > 0:
            return True
        lengths = np.diff([0, *on_disk])
        merged = lengths[:-1] + lengths[1:]
        if not len(merged) or merged.min() > most_steps:
            return False
        self._store.release(on_disk[merged.argmin()])
        return True

    def _thin_beneath_disk(self) -> bool:
        """A schedule may have left snapshots in memory there, and so may a disk that had too little room for one."""
        store = self._store
        if not store.disk:
            return False
        [step] = self._budget.agreed(max(filter(store.takes_memory, store.anchors[1:-1]), default=0))
        if step and not store.is_on_disk(step) and self._disk_slots() > 0:
            store.move(step, to_disk=True)
        elif step:
            store.release(step)
        return bool(step)

    def _fall_short(self, lack: int, when: str) -> None:
        beside, pinned, retained = self._budget.agreed(self._beside_steps(), self._store.pinned, self._steps.retained)
        why = f"{when}, with {format_bytes(pinned)} for copies of inputs and constants"
        if retained:
            why += f" and {format_bytes(retained)} for objects that the loop makes anew instead of overwriting them"
        self._budget.fall_short(int(self._budget.bound) + lack, beside + self._largest_state, why)
