"""The one stream of what a reversal does, in memory that does not grow with a loop's length.

No stack of tape is kept, since it could be as long as the loop. The reversal reads the parts backwards instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ctr.model.replay.machine import ARGUMENTS, STATE, Kind
from ctr.model.replay.results import plan_results
from ctr.model.scheme import checkpoint
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.flat import as_flat, as_parts
from ctr.model.scheme.fold import inside_of
from ctr.model.scheme.parts import Call, Checkpoint, Part, placed
from ctr.model.storage import DISK, MEMORY, NOWHERE
from ctr.model.tree import CallTree


class Action(NamedTuple):
    kind: Kind
    call: str
    """Its id. A copy in a loop has its number added, as in `step[3]`."""
    segment: int | None
    memory: float
    """In use once the action is done; for REVERSE, while it lasts."""
    cost: float
    """Paid so far."""


class CallCopy(NamedTuple):
    """One copy of a call."""

    call: int
    marks: str = ""
    """What it adds to the call's id."""
    place: int = 0
    """Its number among its caller's calls, where each copy counts."""
    caller: CallCopy | None = None

    def callee(self, tree: CallTree, place: int) -> CallCopy:
        call, copy = tree.callee_at(self.call, place)
        return CallCopy(call, self.marks + tree.copy_mark(call, copy), place, self)


class Event(NamedTuple):
    kind: Kind
    copy: CallCopy
    segment: int | None = None
    change: int = 0
    """Of the memory, in ticks."""
    calls: int = 1
    """How many calls from this one on are behind the checkpoint that is stored, run, restored or freed."""
    price: int = 0
    """What this copy, write or read costs."""


def stream(tree: CallTree, choice: Choice) -> Iterator[Event]:
    """Yield each event of the reversal. One RUN stands for all calls behind a checkpoint, and for their results."""
    root, storage = as_parts(tree, choice), tree.storage
    assert isinstance(root, Call)

    def segment(part: Call, copy: CallCopy, number: int, back: bool) -> list[Event]:
        """As for all work, the events come in the order of the recording."""
        tape = tree.tape[copy.call][number]
        events = [Event(Kind.REVERSE, copy, number, -tape) if back else Event(Kind.PUSH, copy, number, tape)]
        if number in part.spilled and back:
            events.append(Event(Kind.READ_TAPE, copy, number, tape, 1, checkpoint.restoring(storage, tape, DISK)))
        elif number in part.spilled:
            events.append(Event(Kind.WRITE_TAPE, copy, number, -tape, 1, checkpoint.storing(storage, tape, DISK)))
        return events

    def call(part: Call, copy: CallCopy, back: bool) -> list[Any]:
        work: list[Any] = segment(part, copy, 0, back)
        if inside := inside_of(tree, part, copy.call):
            work.append((row, inside, part, copy, 0, NOWHERE, back))
            work += segment(part, copy, len(tree.callees[copy.call]), back)
        return work[::-1] if back else [Event(Kind.RECORD, copy), *work]

    def row(part: Part, owner: Call, caller: CallCopy, first: int, found: int, back: bool) -> list[Any]:
        if isinstance(part, Call):
            return call(part, caller.callee(tree, first), back)
        if isinstance(part, Checkpoint):
            return behind_checkpoint(part, owner, caller, first, found, back)
        work: list[Any] = []
        for piece, start in placed(part, first):
            if start != first and (number := tree.segment_before(caller.call, start)):
                work += segment(owner, caller, number, back)
            work.append((row, piece, owner, caller, start, found if start == first else NOWHERE, back))
        return work[::-1] if back else work

    def behind_checkpoint(
        part: Checkpoint, owner: Call, caller: CallCopy, start: int, found: int, back: bool
    ) -> list[Any]:
        copy, calls, is_served = caller.callee(tree, start), part.length, checkpoint.is_served(storage, found)
        size = checkpoint.size(calls, tree.checkpoint[copy.call], tree.state[copy.call] or 0)
        place = MEMORY if is_served else part.place
        store, restore, free = (STATE if calls > 1 or is_served else ARGUMENTS)[place]
        kept, written = (size, 0) if place == MEMORY else (0, size)
        if not back:
            stored = Event(store, copy, None, kept, calls, checkpoint.storing(storage, size, place, found))
            return [stored, Event(Kind.RUN, copy, None, 0, calls)][is_served:]
        held, inner = checkpoint.beneath(storage, written), checkpoint.found_after(storage, place)
        restored = Event(restore, copy, None, held, calls, checkpoint.restoring(storage, size, place, found))
        again = [(row, part.inside, owner, caller, start, inner, phase) for phase in (False, True)]
        freed = [] if is_served or not (storage.hold or place == MEMORY) else [Event(free, copy, None, -size, calls)]
        return [restored, *([*again, *freed] if storage.hold else [*freed, *again])]

    return _worked_off([(call, root, CallCopy(0), False), (call, root, CallCopy(0), True)])


def _worked_off(work: list[Any]) -> Iterator[Event]:
    """Work is a list of events, and of functions with their arguments that return more work."""
    pending = work[::-1]
    while pending:
        if type(item := pending.pop()) is Event:
            yield item
        else:
            pending += reversed(item[0](*item[1:]))


def spelt_out_events(tree: CallTree, choice: Choice) -> Iterator[Event]:
    """Yield the stream with a RUN for each call, and one for each of the caller's segments within a stretch."""
    visits = _result_visits(tree, choice)
    restores_left: dict[tuple[int, str], int] = {}

    def run(caller: CallCopy, place: int, stop: int, with_segments: bool) -> list[Any]:
        copy = caller.callee(tree, place)
        key, size, callees = copy[:2], tree.result[copy.call] or 0, tree.places[copy.call][-1]
        if key in restores_left:
            restores_left[key] -= 1
            work: list[Any] = [Event(Kind.RESTORE_RESULT, copy)]
            work += [] if restores_left[key] else [Event(Kind.FREE_RESULT, copy, None, -size)]
        else:
            work = [Event(Kind.RUN, copy), *([(run, copy, 0, callees, False)] if callees else [])]
            if count := visits(copy):
                restores_left[key] = count - 1
                work.append(Event(Kind.STORE_RESULT, copy, None, size))
        if place + 1 < stop:
            if with_segments and (number := tree.segment_before(caller.call, place + 1)):
                work.append(Event(Kind.RUN, caller, number))
            work.append((run, caller, place + 1, stop, with_segments))
        return work

    for event in stream(tree, choice):
        if event.kind is Kind.RUN:
            yield from _worked_off([(run, event.copy.caller, event.copy.place, event.copy.place + event.calls, True)])
        else:
            yield event


def _result_visits(tree: CallTree, choice: Choice) -> Callable[[CallCopy], int]:
    """Return a function that says how often a copy's result is stored or restored."""
    if not choice.results:
        return lambda _: 0
    plan = plan_results(tree, as_flat(tree, choice))
    stored = plan.is_stored.nonzero()[0].tolist()
    visits = {(tree.unrolled.origin[copy], tree.marks_of(copy)): int(plan.visits[copy]) for copy in stored}
    return lambda copy: visits.get(copy[:2], 0)


def actions_of(tree: CallTree, choice: Choice) -> Iterator[Action]:
    memory = cost = 0
    for kind, (call, marks, _, _), segment, change, _, price in spelt_out_events(tree, choice):
        in_use = memory + (tree.overhead[call][segment or 0] if kind is Kind.REVERSE else change)
        if kind is Kind.RUN and segment is None:
            cost += tree.cost[call]
        elif kind is Kind.RECORD or (segment and kind in (Kind.RUN, Kind.PUSH)):
            cost += tree.segment_cost[call][segment or 0]
        memory, cost = memory + change, cost + price
        yield Action(kind, tree.ids[call] + marks, segment, tree.as_memory(in_use), tree.as_cost(cost))
