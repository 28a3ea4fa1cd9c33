"""A scheme's peak and cost as a circuit in which a switch updates only what lies above it.

A gate stands for a span of one call: either one callee with the tape segment before it, or a pair of spans.
Pairing halves a long loop again and again, so a switch touches about depth + log(callees) gates. With ties, equal
spans are one gate, and a loop of a million calls may need a few hundred.

A gate's summary holds the quantities of the integer program with result checkpoints, under the same names and by the
same equations (docs/internals.md, "With result checkpoints"). After `propagate`, every summary is the one that
`evaluate` gives from the switches and its inputs' summaries.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ctr._base.jit import inlined, jitable
from ctr.model.problem import Problem
from ctr.solvers.scale import Scale

GATE = np.dtype(
    [
        (name, "i8")
        for name in (
            *("group", "left", "right"),  # group -1 marks a pair; a callee's `left` is its inside
            *("lead_tape", "lead_overhead", "last_tape", "last_overhead", "checkpoint", "held", "result", "cost"),
        )
    ]
)
SUMMARY = np.dtype(
    [
        ("kept", "i8"),  # what the span leaves in memory once recorded
        ("peak", "i8"),  # the most memory while it is reversed
        ("pressure", "f8"),  # the same as a soft maximum, which every moment near the peak adds to
        ("surge", "i8"),  # the most while it is recorded again, when stored results are still waiting
        ("waiting", "i8"),  # the results waiting when that recording starts
        ("near", "i8"),  # the results that would be, too, if its caller were joint inside a joint call
        ("rerun", "i8"),  # the cost of running it again
        ("rerecord", "i8"),  # the cost of recording it again
        ("extra", "i8"),  # the cost of all the recordings that its reversal makes
    ]
)


class Circuit(NamedTuple):
    """Gate 0 is the empty span, the last gate is the root, and every gate comes after its inputs."""

    gates: Any
    reader_start: Any
    readers: Any
    """readers[reader_start[g]:reader_start[g + 1]] have gate g as an input."""
    member_start: Any
    members: Any
    """The gates of each group, in the same form."""


class CircuitState(NamedTuple):
    on: Any
    """Switch 2g makes group g joint, and switch 2g + 1 stores its result."""
    summaries: Any
    queue: Any
    """A heap of the gates to update; its length is in slot 0."""
    queued: Any
    undo_gates: Any
    undo_summaries: Any


def build(problem: Problem, memory: Scale, cost: Scale) -> Circuit:
    tree, group = problem.tree, problem.groups.of_call.tolist()
    twin = problem.twin.tolist() if problem.tie else range(len(tree))
    number: dict[tuple[int, ...], int] = {(-1, 0, 0, *[0] * 8): 0}
    inside = [0] * len(tree)

    def callee_gate(call: int, lead_tape: int, lead_overhead: int) -> int:
        checkpoint = tree.checkpoint[call] if call else 0
        sizes = tree.tape[call][-1], tree.overhead[call][-1], checkpoint, checkpoint * tree.hold_checkpoints
        gate = group[call], inside[call], 0, lead_tape, lead_overhead, *sizes, tree.result[call] or 0, tree.cost[call]
        return number.setdefault(gate, len(number))

    for call in range(len(tree) - 1, -1, -1):
        if twin[call] == call and tree.callees[call]:
            leads = zip(tree.callees[call], tree.tape[call], tree.overhead[call], strict=False)
            row = [callee_gate(twin[callee], tape, overhead) for callee, tape, overhead in leads]
            while len(row) > 1:
                pairs = [(-1, *pair, *[0] * 8) for pair in zip(row[::2], row[1::2], strict=False)]
                row = [number.setdefault(pair, len(number)) for pair in pairs] + row[2 * len(pairs) :]
            inside[call] = row[0]
    callee_gate(0, 0, 0)

    gates = np.empty(len(number), GATE)
    for name, column in zip(GATE.names or (), zip(*number, strict=True), strict=True):
        gates[name] = (
            column
            if name in ("group", "left", "right")
            else (cost if name == "cost" else memory)(np.array(column, object))
        )
    every = np.arange(len(gates))
    readers = grouped(np.concatenate([gates["left"], gates["right"]]), np.tile(every, 2), len(gates))
    return Circuit(gates, *readers, *grouped(gates["group"], every, len(problem.groups)))


def grouped(keys: Any, values: Any, count: int) -> tuple[Any, Any]:
    """The values sorted by key, and where the keys from 0 to `count` start among them."""
    order = np.argsort(keys, kind="stable")
    return np.searchsorted(keys[order], np.arange(count + 1)), values[order]


def new_state(circuit: Circuit, on: Any) -> CircuitState:
    count = len(circuit.gates)
    queue, queued, undo_gates = np.zeros((3, count + 1), np.int64)
    return CircuitState(on.copy(), np.zeros(count, SUMMARY), queue, queued, undo_gates, np.zeros(count, SUMMARY))


@inlined
def _write(out: Any, kept: int, peak: int, surge: int, waiting: int, near: int, rerun: int, rerecord: int) -> None:
    out.kept, out.peak, out.surge, out.waiting, out.near = kept, peak, surge, waiting, near
    out.rerun, out.rerecord = rerun, rerecord


@inlined
def _soft_max(a: float, b: float, softness: float) -> float:
    """Close to softness * log(exp(a / softness) + exp(b / softness)), and far quicker.

    It is a parabola that meets the maximum smoothly where the two are `width` apart. Where they are equal it adds a
    quarter of that, which is about ln 2 x softness.
    """
    width = 2.8 * softness
    closeness = max(0.0, width - abs(a - b))
    return max(a, b) + closeness * closeness / (4 * width)


@jitable
def evaluate(gates: Any, on: Any, summaries: Any, index: int, softness: float) -> None:
    """Write a gate's summary from those of its inputs, which must be up to date."""
    gate, out = gates[index], summaries[index]
    a, b = summaries[gate.left], summaries[gate.right]
    out.extra = a.extra + b.extra
    if gate.group < 0:
        peak, surge = max(a.peak, a.kept + b.peak), max(a.surge + b.waiting, a.kept + b.surge)
        waiting, near = a.waiting + b.waiting, a.near + b.near
        out.pressure = _soft_max(a.pressure, a.kept + b.pressure, softness)
        _write(out, a.kept + b.kept, peak, surge, waiting, near, a.rerun + b.rerun, a.rerecord + b.rerecord)
        return
    kept = a.kept + gate.last_tape
    peak, surge, waiting = max(a.peak, kept + gate.last_overhead), max(a.surge, kept), a.waiting
    near, rerun = (gate.result, 0) if on[2 * gate.group + 1] else (a.near, gate.cost + a.rerun)
    rerecord, pressure = gate.cost + a.rerecord, float(kept + gate.last_overhead)
    if gate.left:
        pressure = _soft_max(a.pressure, pressure, softness)
    if on[2 * gate.group]:
        out.extra += rerecord
        pressure = gate.held + max(pressure, surge)
        peak, kept = gate.held + max(peak, surge), gate.checkpoint + waiting
        surge = kept + near  # This is `entering` of a joint call: checkpoint + far + near.
        waiting, near = waiting + near, 0  # Its near results now have a joint call above them.
        rerecord = rerun  # When its caller is recorded again, it only runs.
    lead = gate.lead_tape
    out.pressure = lead + max(gate.lead_overhead, pressure)
    _write(out, lead + kept, lead + max(gate.lead_overhead, peak), lead + surge, waiting, near, rerun, rerecord)


@jitable
def toggle(circuit: Circuit, state: CircuitState, switch: int) -> None:
    """Flip a switch and queue its gates for `propagate`."""
    state.on[switch] ^= 1
    for member in range(circuit.member_start[switch // 2], circuit.member_start[switch // 2 + 1]):
        _push(state.queue, state.queued, circuit.members[member])


@jitable
def propagate(circuit: Circuit, state: CircuitState, softness: float) -> int:
    """Update the queued gates and all above them. Returns the length of the undo log.

    The lowest number goes first, so a gate's inputs are final when it is updated, and it is updated once.
    """
    logged = 0
    while state.queue[0]:
        index = _pop(state.queue, state.queued)
        state.undo_gates[logged], state.undo_summaries[logged] = index, state.summaries[index]
        logged += 1
        evaluate(circuit.gates, state.on, state.summaries, index, softness)
        for reader in range(circuit.reader_start[index], circuit.reader_start[index + 1]):
            _push(state.queue, state.queued, circuit.readers[reader])
    return logged


@jitable
def roll_back(state: CircuitState, logged: int) -> None:
    for entry in range(logged):
        state.summaries[state.undo_gates[entry]] = state.undo_summaries[entry]


@inlined
def _push(queue: Any, queued: Any, index: int) -> None:
    if not queued[index]:
        queued[index] = 1
        queue[0] += 1
        slot = queue[0]
        while slot > 1 and queue[slot // 2] > index:
            queue[slot] = queue[slot // 2]
            slot //= 2
        queue[slot] = index


@inlined
def _pop(queue: Any, queued: Any) -> int:
    first, moved = queue[1], queue[queue[0]]
    queued[first] = 0
    queue[0] -= 1
    slot = 1
    while 2 * slot <= queue[0]:
        child = 2 * slot + (2 * slot < queue[0] and queue[2 * slot + 1] < queue[2 * slot])
        if queue[child] >= moved:
            break
        queue[slot] = queue[child]
        slot = child
    queue[slot] = moved
    return first
