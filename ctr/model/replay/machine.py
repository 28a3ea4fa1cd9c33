"""The replay: what a scheme does, step by step. Only `measure_all` states a peak or a cost.

The stack machine is the definition. The fold gives the same figures for a long loop without writing it out.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from ctr._base.jit import inlined
from ctr._base.kernels import for_python, run_kernel
from ctr.model.arrays import MACHINE_LIMIT, Costs, Shape, Sizes
from ctr.model.replay.fold import measure_parts
from ctr.model.replay.results import ResultPlan, plan_results
from ctr.model.scheme import checkpoint
from ctr.model.scheme.choice import Choice, Flat
from ctr.model.scheme.flat import as_flat, as_parts, uses_machine
from ctr.model.storage import DISK, MEMORY, NOWHERE, Storage
from ctr.model.tree import CallTree


class Kind(StrEnum):
    RECORD = "record"
    """Start a call, taping, and pay its cost."""
    PUSH = "push"
    """Put one tape segment on the stack."""
    STORE_ARGUMENTS = "store arguments"
    RUN = "run"
    """Start a call without taping, and pay its cost."""
    STORE_RESULT = "store result"
    RESTORE_RESULT = "restore result"
    """Use a stored result in place of a run."""
    FREE_RESULT = "free result"
    RESTORE_ARGUMENTS = "restore arguments"
    FREE_ARGUMENTS = "free arguments"
    REVERSE = "reverse"
    """Interpret one tape segment, with its overhead, and pop it."""
    STORE_STATE = "store state"
    """This and the next two are those of a stretch, and name its first call."""
    RESTORE_STATE = "restore state"
    FREE_STATE = "free state"
    WRITE_ARGUMENTS = "write arguments"
    """This and the rest are for the disk. What is read from there takes no more room on it."""
    READ_ARGUMENTS = "read arguments"
    WRITE_STATE = "write state"
    READ_STATE = "read state"
    WRITE_TAPE = "write tape"
    READ_TAPE = "read tape"


KINDS = tuple(Kind)
ARGUMENTS = {
    MEMORY: (Kind.STORE_ARGUMENTS, Kind.RESTORE_ARGUMENTS, Kind.FREE_ARGUMENTS),
    DISK: (Kind.WRITE_ARGUMENTS, Kind.READ_ARGUMENTS, Kind.FREE_ARGUMENTS),
}
STATE = {
    MEMORY: (Kind.STORE_STATE, Kind.RESTORE_STATE, Kind.FREE_STATE),
    DISK: (Kind.WRITE_STATE, Kind.READ_STATE, Kind.FREE_STATE),
}
"""By place: putting a checkpoint there, getting it back, and freeing the memory that it takes."""
# Compiled code has no use for text, so the machine gives each kind as its place in KINDS.
_RECORD, _PUSH, _STORE_ARGUMENTS, _RUN, _STORE_RESULT, _RESTORE_RESULT = range(6)
_FREE_RESULT, _RESTORE_ARGUMENTS, _FREE_ARGUMENTS, _REVERSE, _STORE_STATE, _RESTORE_STATE, _FREE_STATE = range(6, 13)
_WRITE_ARGUMENTS, _READ_ARGUMENTS, _WRITE_STATE, _READ_STATE, _WRITE_TAPE, _READ_TAPE = range(13, 19)
_STORED, _SERVED, _HELD, _WRITTEN = -1, -2, -3, -4
"""What a checkpoint on the stack can be. Any other item there is the number of a tape segment, to which the count of
all segments is added if it lies on the disk."""


class Measurement(NamedTuple):
    """In ticks."""

    peak: int
    extra: int
    disk_peak: int


@dataclass(frozen=True)
class Replay:
    peak: float
    cost: float
    extra_cost: float
    """The cost beyond one run of the program."""
    disk_peak: float = 0
    copy_cost: float = 0
    disk_cost: float = 0
    """The parts of the extra cost that are paid for copies in memory and for the disk. The rest is for recomputing."""

    @staticmethod
    def of(tree: CallTree, choice: Choice, outcome: Measurement | None = None) -> Replay:
        peak, extra, disk_peak = outcome or measure_all(tree, choice)

        def paid_for(**prices: Any) -> int:
            """Return what would be saved if these prices were 0."""
            cheaper = tree.priced(tree.prices._replace(**prices))
            return extra - measure(cheaper, choice)[1] if cheaper.prices != tree.prices else 0

        costs = tree.one_run + extra, extra, paid_for(copy=0), paid_for(write=0, read=0, latency=0)
        cost, extra_cost, copy_cost, disk_cost = map(tree.as_cost, costs)
        return Replay(tree.as_memory(peak), cost, extra_cost, tree.as_memory(disk_peak), copy_cost, disk_cost)


class MachineLog(NamedTuple):
    """What the machine reports. A step's *subject* is its segment if it pushes or reverses one, and else its call."""

    peak: Any
    """Its entries are those of the memory and of the disk."""
    length: Any
    """It has one entry. The steps are listed only if the next four have room."""
    kind: Any
    copy: Any
    subject: Any
    memory: Any
    until: Any
    """Its one entry is the memory up to whose first use the steps are counted, by kind and subject, in `done`."""
    done: Any
    last_done: Any
    """The kind and the subject of the last step that was counted."""
    is_detailed: bool
    """Whether steps are listed or counted."""


def measure(tree: CallTree, choice: Choice) -> tuple[int, int]:
    """Return the peak and the extra cost, in ticks, in time linear in the tree and the scheme."""
    return measure_all(tree, choice)[:2]


def measure_all(tree: CallTree, choice: Choice) -> Measurement:
    if not uses_machine(tree, choice):
        return Measurement(*measure_parts(tree, as_parts(tree, choice)))
    log, cost = replay(tree, as_flat(tree, choice))
    return Measurement(int(log.peak[MEMORY]), cost - tree.one_run, int(log.peak[DISK]))


def steps(tree: CallTree, choice: Choice) -> Iterator[tuple[Kind, int, int | None, int, int]]:
    """Yield each step's kind, its call, which of its segments, the memory in use, and which copy it is.

    One RUN stands for all calls behind a checkpoint. Of those, only the storing and freeing of results is listed.
    """
    log, _ = replay(tree, as_flat(tree, choice), is_listed=True)
    origin, first_segment = tree.unrolled.origin.data, tree.shape.first_segment.data
    for kind, copy, subject, memory in zip(*map(for_python, log[2:6]), strict=True):
        call = origin[copy]
        is_segment = kind in (_PUSH, _REVERSE, _WRITE_TAPE, _READ_TAPE)
        yield KINDS[kind], call, subject - first_segment[call] if is_segment else None, memory, copy


def replay(tree: CallTree, flat: Flat, is_listed: bool = False, until: int = 0) -> tuple[MachineLog, int]:
    """Run the machine, and return its log and the cost."""
    (sizes, states), count = tree.summable, len(flat.joint)
    checkpoints, memory = int(np.count_nonzero(flat.joint)) + len(flat.first), sizes.tape.dtype
    # A call takes a step and has up to two segments of two steps each. A checkpoint takes four, and a result three.
    room = 5 * count + 4 * checkpoints + 3 * int(flat.results.sum() + flat.spilled.sum()) if is_listed else 0
    columns = [np.empty(room, kind) for kind in (np.int8, np.int32, np.int32, memory)]
    done = np.zeros((len(KINDS), len(sizes.tape) if until else 1), np.int32)
    counting = np.full(1, until, memory), done, np.zeros(2, int), bool(is_listed or until)
    log = MachineLog._make([np.zeros(2, memory), np.zeros(1, int), *columns, *counting])
    opening, (owners, items) = np.zeros(count, np.int32), np.empty((2, 2 * count + checkpoints), np.int32)
    opening[flat.first[::-1]] = np.arange(count + len(flat.first) - 1, count - 1, -1, dtype=np.int32)
    scheme = flat, opening, plan_results(tree, flat)
    carried, cost = run_kernel(
        _stack_machine, count, tree.shape, sizes, states, tree.costs, tree.storage, *scheme, owners, items, log
    )
    listed = (each[: log.length[0]] for each in columns)
    return MachineLog._make([*log[:2], *listed, *log[6:]]), carried * MACHINE_LIMIT + cost


@inlined
def _note(log: MachineLog, kind: int, copy: int, subject: int, memory: int) -> None:
    if log.is_detailed:
        if len(log.kind):
            step = log.length[0]
            log.kind[step], log.copy[step], log.subject[step], log.memory[step] = kind, copy, subject, memory
            log.length[0] = step + 1
        elif log.peak[MEMORY] < log.until[0]:
            log.done[kind, subject] += 1
            log.last_done[0], log.last_done[1] = kind, subject
    if memory > log.peak[MEMORY]:
        log.peak[MEMORY] = memory


@inlined
def _push(log: MachineLog, tape: Any, copy: int, segment: int, is_spilled: bool, memory: int) -> int:
    """Return the segment's item."""
    _note(log, _PUSH, copy, segment, memory + tape[segment])
    if is_spilled:
        _note(log, _WRITE_TAPE, copy, segment, memory)
    return segment + len(tape) * is_spilled


def _stack_machine(
    shape: Shape,
    sizes: Sizes,
    states: Any,
    costs: Costs,
    storage: Storage,
    flat: Flat,
    opening: Any,
    results: ResultPlan,
    owners: Any,
    items: Any,
    log: MachineLog,
) -> tuple[int, int]:
    """The definition: record the root, pop the stack down to the next checkpoint, record its calls, and so on.

    A joint call's checkpoint has the number of its copy, and the stretches have the numbers after those. `opening` is
    the outermost stretch that begins at each copy, or 0. The stack is items[:height], with the copy or the checkpoint
    that each belongs to in `owners`. `memory` is always the sum of the sizes in memory and of the results that
    wait, and `disk` that of the others.

    Returns the cost as a number of times MACHINE_LIMIT and the rest, since a long row of restarts can pass 64 bits.
    """
    origin, caller, span, count = flat.copies.origin, flat.copies.parent, flat.copies.size, len(flat.joint)
    tape, joint, first_segment, segment_after = sizes.tape, flat.joint, shape.first_segment, shape.segment_after
    memory = disk = cost = carried = height = recorded = 0
    uses_disk, around = len(flat.on_disk) > 0, NOWHERE
    while recorded >= 0:
        first = last = recorded
        if recorded >= count:
            first, last = flat.first[recorded - count], flat.last[recorded - count]
        copy = first
        while copy >= 0:
            call, stored = origin[copy], opening[copy]
            if copy == first:  # Only checkpoints inside the one that is being recorded are left.
                following = recorded - count + 1
                stored = recorded + 1 if 0 < following < len(flat.first) and flat.first[following] == copy else 0
            if not stored and joint[copy] and copy != recorded:
                stored = copy

            if not stored:
                cost += costs.own[call]
                _note(log, _RECORD, copy, call, memory)
                segment, is_spilled = first_segment[call], uses_disk and flat.spilled[copy]
                owners[height], items[height] = copy, _push(log, tape, copy, segment, is_spilled, memory)
                height, written = height + 1, tape[segment] * is_spilled
                memory, disk = memory + tape[segment] - written, disk + written
                if span[call] > 1:
                    copy += 1
                    continue
            else:
                is_stretch, found = stored >= count, around if copy == first else NOWHERE
                place = DISK if uses_disk and flat.on_disk[stored] else MEMORY
                size = checkpoint.size(1 + is_stretch, sizes.checkpoint[call], states[call])
                owners[height] = stored
                if checkpoint.is_served(storage, found):
                    items[height] = _SERVED
                elif place == DISK:
                    items[height], disk = _WRITTEN, disk + size
                    _note(log, _WRITE_STATE if is_stretch else _WRITE_ARGUMENTS, copy, call, memory)
                else:
                    items[height], memory = _STORED, memory + size
                    _note(log, _STORE_STATE if is_stretch else _STORE_ARGUMENTS, copy, call, memory)
                height += 1
                is_first_run, run = recorded == 0, flat.run[stored - count] if is_stretch else costs.total[call]
                planned = stored if len(results.saved) > 1 else 0
                cost += checkpoint.cost(storage, run - results.saved[planned], size, place, found)
                if cost >= MACHINE_LIMIT:
                    carried, cost = carried + 1, cost - MACHINE_LIMIT
                if is_first_run or not results.is_stored[planned]:
                    _note(log, _RUN, copy, call, memory)
                inner = results.first_stored[planned] if is_first_run else results.first_freed[planned]
                while inner:
                    if is_first_run:
                        memory += sizes.result[origin[inner]]
                        _note(log, _STORE_RESULT, inner, origin[inner], memory)
                    else:
                        _note(log, _RESTORE_RESULT, inner, origin[inner], memory)
                        memory -= sizes.result[origin[inner]]
                        _note(log, _FREE_RESULT, inner, origin[inner], memory)
                    inner = results.next_stored[inner] if is_first_run else results.next_freed[inner]
                if is_stretch:
                    copy = flat.last[stored - count]

            # This copy has returned. Its callers push their next segments, until one of them makes another call.
            following = copy + span[origin[copy]]
            while copy != last and origin[following] != origin[copy]:
                segment, is_spilled = segment_after[origin[copy]], uses_disk and flat.spilled[count + copy]
                copy = caller[copy]
                owners[height], items[height] = copy, _push(log, tape, copy, segment, is_spilled, memory)
                height, written = height + 1, tape[segment] * is_spilled
                memory, disk = memory + tape[segment] - written, disk + written
                if following < copy + span[origin[copy]]:
                    break
            copy = -1 if copy == last and following == last + span[origin[last]] else following

        recorded, log.peak[DISK] = -1, max(log.peak[DISK], disk)
        while height and recorded < 0:
            height -= 1
            owner, item = owners[height], items[height]
            if item >= len(tape):
                item -= len(tape)
                memory, disk = memory + tape[item], disk - tape[item]
                cost += checkpoint.spilling(storage, tape[item])
                _note(log, _READ_TAPE, owner, item, memory)
            if item >= 0:
                _note(log, _REVERSE, owner, item, memory + sizes.overhead[item])
                memory -= tape[item]
                continue
            is_stretch = owner >= count
            copy = flat.first[owner - count] if is_stretch else owner
            call = origin[copy]
            size = checkpoint.size(1 + is_stretch, sizes.checkpoint[call], states[call])
            if item == _WRITTEN:
                recorded, around = owner, checkpoint.found_after(storage, DISK)
                memory, disk = memory + checkpoint.beneath(storage, size), disk - size
                _note(log, _READ_STATE if is_stretch else _READ_ARGUMENTS, copy, call, memory)
            elif item != _HELD:
                recorded, around = owner, checkpoint.found_after(storage, MEMORY)
                _note(log, _RESTORE_STATE if is_stretch or item == _SERVED else _RESTORE_ARGUMENTS, copy, call, memory)
            if storage.hold and item in (_STORED, _WRITTEN):
                items[height] = _HELD
                height += 1
            elif item in (_STORED, _HELD):
                memory -= size
                _note(log, _FREE_STATE if is_stretch else _FREE_ARGUMENTS, copy, call, memory)
    return carried, cost
