"""What holds the memory at the peak."""

from __future__ import annotations

from collections import Counter, defaultdict
from heapq import heappop, heappush
from typing import Any, NamedTuple

import numpy as np

from ctr.model.arrays import copies_of
from ctr.model.replay.machine import ARGUMENTS, KINDS, STATE, Kind, measure, replay
from ctr.model.replay.timeline import OVERHEAD, USES, Interval, Timeline
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.flat import as_flat, uses_machine
from ctr.model.storage import DISK, MEMORY
from ctr.model.tree import CallTree


class Holder(NamedTuple):
    """A routine's share of memory. In a loop, a checkpoint or a snapshot counts as a call of its own."""

    name: str
    calls: int
    sizes: list[int]
    """One for each of `USES`, in ticks."""


def holders_at_peak(tree: CallTree, choice: Choice) -> list[Holder]:
    """List each routine that holds anything when the peak is first reached, the largest first."""
    (sizes, states), first_segment = tree.summable, tree.shape.first_segment
    done, kind, subject = _done_at_peak(tree, choice)
    held, copies = np.zeros((len(USES), len(tree)), sizes.tape.dtype), np.zeros(len(tree), np.int64)
    if kind is Kind.REVERSE:
        done[KINDS.index(kind), subject] -= 1
        held[OVERHEAD, np.searchsorted(first_segment, subject, "right") - 1] = sizes.overhead[subject]
    # What is written leaves the memory, and what is read enters it. A checkpoint only stays there if it is held.
    done[KINDS.index(Kind.PUSH)] += done[KINDS.index(Kind.READ_TAPE)] - done[KINDS.index(Kind.WRITE_TAPE)]
    for kinds in (ARGUMENTS, STATE) if tree.hold_checkpoints else ():
        done[KINDS.index(kinds[MEMORY][0])] += done[KINDS.index(kinds[DISK][1])]
    for use, size, begun, ended in (
        ("tape", sizes.tape, Kind.PUSH, Kind.REVERSE),
        ("checkpoints", sizes.checkpoint, Kind.STORE_ARGUMENTS, Kind.FREE_ARGUMENTS),
        ("results", sizes.result, Kind.STORE_RESULT, Kind.FREE_RESULT),
        ("snapshots", states, Kind.STORE_STATE, Kind.FREE_STATE),
    ):
        count = (done[KINDS.index(begun)] - done[KINDS.index(ended)])[: len(size)].astype(np.int64) * (size > 0)
        starts = first_segment[:-1] if use == "tape" else np.arange(len(tree))
        held[USES.index(use)] = np.add.reduceat(count * size, starts)
        copies += np.maximum.reduceat(count, starts)
    copies, routines = copies.clip(1, copies_of(tree.shape, tree.repeat_counts)), defaultdict(list)
    calls = np.flatnonzero((held != 0).any(axis=0))
    for call, count, own in zip(calls.tolist(), copies[calls].tolist(), held[:, calls].T.tolist(), strict=True):
        routines[tree.names[call]].append(Holder("", count, own))
    return sorted((together(*routine) for routine in routines.items()), key=lambda holder: -sum(holder.sizes))


def together(name: str, holders: list[Holder]) -> Holder:
    sizes = list(map(sum, zip(*(holder.sizes for holder in holders), strict=True)))
    return Holder(name, sum(holder.calls for holder in holders), sizes)


def _done_at_peak(tree: CallTree, choice: Choice) -> tuple[Any, Kind, int]:
    """Count the steps up to the peak by kind and subject, and also return the kind and the subject of the last."""
    if uses_machine(tree, choice):
        log, _ = replay(tree, as_flat(tree, choice), until=measure(tree, choice)[0] or 1)
        return log.done, KINDS[log.last_done[0]], log.last_done[1]
    timeline, done = Timeline(tree, choice), np.zeros((len(KINDS), len(tree.sizes.tape)), object)
    before, last = timeline.cut_at(timeline.peak_step)
    done[KINDS.index(last.kind), last.subject] = 1
    # The longest go first, so that each hands its count on once all that contain it have.
    counts: Counter[Interval] = Counter(before)
    pending = sorted((-steps.length, id(steps), steps) for steps in counts)
    while pending:
        steps = heappop(pending)[2]
        if steps.instant:
            done[KINDS.index(steps.instant.kind), steps.instant.subject] += counts[steps]
        for half in steps.halves():
            if half not in counts:
                heappush(pending, (-half.length, id(half), half))
            counts[half] += counts[steps]
    return done, last.kind, last.subject
