"""Why a scheme overflows the memory or the disk, in the switches of the model with stretches."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from ctr.model.replay.actions import Event, stream
from ctr.model.replay.machine import Kind
from ctr.model.scheme import checkpoint
from ctr.model.scheme.choice import Choice
from ctr.model.storage import DISK, MEMORY
from ctr.model.tree import CallTree
from ctr.solvers.ip.moments import Moment
from ctr.solvers.ip.stretch_model import StretchModel

_WRITES = Kind.WRITE_ARGUMENTS, Kind.WRITE_STATE, Kind.WRITE_TAPE
_READS = Kind.READ_ARGUMENTS, Kind.READ_STATE, Kind.READ_TAPE


class _Item(NamedTuple):
    """A checkpoint by its first and its last call, or a segment by its call and its number."""

    key: tuple[int, int]
    is_segment: bool

    def span(self, tree: CallTree) -> tuple[int, int]:
        """Give the first and the last call of the smallest checkpoint that would hide it."""
        if not self.is_segment:
            return self.key
        call, number = self.key
        is_between = 0 < number < len(tree.callees[call])
        return (tree.callees[call][number - 1], tree.callees[call][number]) if is_between else (call, call)


class Overflow(NamedTuple):
    place: int
    now: _Item
    """The item that was last moved."""
    stacked: dict[_Item, int]
    excess: int

    def moment(self, tree: CallTree) -> Moment:
        """For a checkpoint, it is that of the segment after its calls."""
        call, last = self.now.key
        caller = tree.parent[call]
        return Moment(call, last) if self.now.is_segment else Moment(caller, tree.callees[caller].index(last) + 1)


def ways_out(built: StretchModel, choice: Choice, overflow: Overflow) -> Iterator[Any]:
    """Yield changes, of which a scheme needs at least one if it is to fit where this one overflows."""
    tree, (place, now, stacked, excess) = built.tree, overflow
    here, chosen = now.span(tree), {*choice.stretches, *((call, call) for call in choice.joint)}
    call, number = now.key
    upto = [*tree.callees[call], tree.end[call]][number] if now.is_segment else call

    def holds(outer: tuple[int, int], inner: tuple[int, int]) -> bool:
        return outer[0] <= inner[0] and tree.end[inner[1]] <= tree.end[outer[1]]

    # The smallest items are let off, as long as the others still overflow.
    blamed = sorted(stacked, key=stacked.__getitem__, reverse=True)
    while blamed and stacked[blamed[-1]] < excess:
        excess -= stacked[blamed.pop()]
    for item in blamed:
        if not item.is_segment:
            is_held = item != now and holds(item.key, here)
            yield 1 - (built.chosen[item.key] if is_held else built.in_place(item.key, place))
        elif item != now or place == DISK:
            yield 1 - built.tape_on_disk[item.key] if place == DISK else built.tape_on_disk[item.key]
    spans, may_serve = sorted((item.span(tree), item) for item in blamed), tree.hold_checkpoints
    for ends in sorted(built.chosen.keys() - chosen):
        near = range(*(bisect_left(spans, (call,), key=itemgetter(0)) for call in (ends[0], tree.end[ends[1]])))
        inside = (spans[each][1] for each in near if holds(ends, spans[each][0]))
        # A new checkpoint hides what lies in it once its calls are over. A held one also serves for a later one.
        if tree.end[ends[1]] > upto or holds(ends, here):
            inside = (item for item in inside if may_serve and not item.is_segment and item.key[0] == ends[0])
        if any(inside):
            yield built.chosen[ends]


def first_overflow(tree: CallTree, choice: Choice, bound: int) -> Overflow | None:
    """Stored results are left out."""
    stacks: list[dict[_Item, int]] = [{}, {}]
    used = [0, 0]
    for event in stream(tree, choice):
        item, size = _item_of(tree, event)
        if event.kind in _WRITES:
            stacks[DISK][item], used[DISK] = size, used[DISK] + size
        elif event.kind in _READS:
            used[DISK] -= stacks[DISK].pop(item)
        if event.change > 0:
            stacks[MEMORY][item], used[MEMORY] = size, used[MEMORY] + size
        overhead = tree.overhead[item.key[0]][item.key[1]] if event.kind is Kind.REVERSE else 0
        # What has just been read is still in memory at the next event that pushes or reverses a segment.
        in_memory = None if event.kind in (*_READS, Kind.RECORD, Kind.RUN) else bound - overhead
        for place, room in (MEMORY, in_memory), (DISK, tree.disk_bound):
            if room is not None and used[place] > room:
                return Overflow(place, item, stacks[place], used[place] - room)
        if event.change < 0:
            used[MEMORY] -= stacks[MEMORY].pop(item)
    return None


def _item_of(tree: CallTree, event: Event) -> tuple[_Item, int]:
    call = event.copy.call
    if event.segment is not None or event.kind is Kind.RECORD:
        return _Item((call, event.segment or 0), True), tree.tape[call][event.segment or 0]
    last = tree.callees[tree.parent[call]][event.copy.place + event.calls - 1]
    return _Item((call, last), False), checkpoint.size(event.calls, tree.checkpoint[call], tree.state[call] or 0)
