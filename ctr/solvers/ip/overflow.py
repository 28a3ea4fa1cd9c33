"""Why a scheme overflows the memory or the disk, in the switches of the model that has both."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ctr.model.replay.actions import Event, stream
from ctr.model.replay.machine import Kind
from ctr.model.scheme import checkpoint
from ctr.model.scheme.choice import Choice
from ctr.model.storage import DISK, MEMORY
from ctr.model.tree import CallTree
from ctr.solvers.ip.storage_model import StorageModel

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


def ways_out(built: StorageModel, choice: Choice, bound: int) -> Iterator[Any]:
    """Yield changes, of which a scheme needs at least one if it is to fit where this one first overflows."""
    tree, model = built.tree, built.model
    place, now, stacked, excess = _first_overflow(tree, choice, bound)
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
            yield 1 - model.tape_on_disk[item.key] if place == DISK else model.tape_on_disk[item.key]
    for ends, switch in built.chosen.items():
        is_over = tree.end[ends[1]] <= upto and not holds(ends, here)
        inside = [item for item in blamed if holds(ends, item.span(tree))] if ends not in chosen else []
        if any(
            is_over or (tree.hold_checkpoints and not item.is_segment and item.key[0] == ends[0]) for item in inside
        ):
            yield switch


def _first_overflow(tree: CallTree, choice: Choice, bound: int) -> tuple[int, _Item, dict[_Item, int], int]:
    """Give the place, the item that was last moved, the sizes of all that are there, and by how much they overflow."""
    stacks: list[dict[_Item, int]] = [{}, {}]
    for event in stream(tree, choice):
        item, size = _item_of(tree, event)
        if event.kind in _WRITES:
            stacks[DISK][item] = size
        elif event.kind in _READS:
            del stacks[DISK][item]
        if event.change > 0:
            stacks[MEMORY][item] = size
        overhead = tree.overhead[item.key[0]][item.key[1]] if event.kind is Kind.REVERSE else 0
        # What has just been read is still in memory at the next event that pushes or reverses a segment.
        for place, room in (
            (MEMORY, None if event.kind in (*_READS, Kind.RECORD, Kind.RUN) else bound - overhead),
            (DISK, tree.disk_bound),
        ):
            if room is not None and (excess := sum(stacks[place].values()) - room) > 0:
                return place, item, stacks[place], excess
        if event.change < 0:
            del stacks[MEMORY][item]
    raise AssertionError("the scheme fits")


def _item_of(tree: CallTree, event: Event) -> tuple[_Item, int]:
    call = event.copy.call
    if event.segment is not None or event.kind is Kind.RECORD:
        return _Item((call, event.segment or 0), True), tree.tape[call][event.segment or 0]
    last = tree.callees[tree.parent[call]][event.copy.place + event.calls - 1]
    return _Item((call, last), False), checkpoint.size(event.calls, tree.checkpoint[call], tree.state[call] or 0)
