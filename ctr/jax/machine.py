"""Follow a plan's table in nested `while_loop`s.

Every branch is a loop of no turn or one, since XLA updates buffers in place in a loop and copies them in a `cond`. For
the same reason, nothing writes to a buffer after reading it within one turn.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ctr.jax.lists import Mask, Values, blank, pick, rows_at, with_rows, zeros
from ctr.jax.planning import ScanPlan
from ctr.jax.stack import STATE, TAPE
from ctr.jax.step import ScanStep
from ctr.jax.table import ALL, TableRow

_MOST_UNROLLED = 8


class MachineState(NamedTuple):
    row: Any
    now: Any
    """The step before which `carry` stands."""
    floor: Any
    """The steps from here up to `now` are on the tape."""
    snapshots: Any
    tapes: Any
    is_stored: Any
    """Whether the carry still lies just above the stack, from where it was restored."""
    frames: Any
    """For each snapshot, the `row`, `now` and `floor` with which to go on from it."""
    buffers: list[Any]
    carry: list[Any]


class Machine:
    def __init__(self, step: ScanStep, plan: ScanPlan, operands: Values) -> None:
        self._step, self._plan, self._loop, self._operands = step, plan, step.recording, operands
        self._init, self._xs, self._constants = step.loop.split(operands)
        self._length, self._reverse, unroll, _ = step.loop.options
        self._unroll = min(unroll, _MOST_UNROLLED)

    def start(self) -> MachineState:
        """Return the state before any step has run. The reversal can begin here too, at the price of one more run."""
        first, zero, (snapshots, *heights) = np.int32(self._plan.table.first), np.int32(0), self._plan.table.heights
        frames, buffers = jnp.zeros((snapshots + 1, 3), np.int32), self._plan.stack.empty(heights)
        return MachineState(first, zero, zero, zero, zero, np.False_, frames, buffers, self._init)

    def _place(self, number: Any) -> Any:
        return self._length - 1 - number if self._reverse else number

    def _x(self, number: Any) -> list[Any]:
        return rows_at(self._xs, self._place(number))

    def _steps(self, first: Any, stop: Any, body: Callable[[Any, Any], Any], value: Any) -> Any:
        def several(turn: Any, value: Any) -> Any:
            for offset in range(self._unroll):
                value = body(first + turn * self._unroll + offset, value)
            return value

        if self._unroll > 1:
            turns = (stop - first) // self._unroll
            value, first = lax.fori_loop(np.int32(0), turns, several, value), first + turns * self._unroll
        return lax.fori_loop(first, stop, body, value)

    def _advance(self, state: MachineState, stop: Any, ys: Any, wanted: Mask = ()) -> tuple[MachineState, Any]:
        """Go on to the last step before `stop`. Only the first run has effects, and fills in the wanted `ys`."""
        plan, is_first = self._plan, ys is not None

        def with_y(ys: Any, number: Any, y: Values) -> Any:
            return with_rows(ys, self._place(number), pick(y, wanted)) if is_first else None

        def run(number: Any, value: Any) -> Any:
            carry, y = self._loop.step(value[0], self._x(number), self._constants, is_first, number >= 0)
            return carry, with_y(value[1], number, y)

        def visit(value: tuple[MachineState, Any]) -> tuple[MachineState, Any]:
            (number, now, floor, snapshots, tapes, is_stored, frames, buffers, carry), ys = value
            row = TableRow(*rows_at([plan.table.rows], number)[0])

            def record(number: Any, value: Any) -> Any:
                free = self._x(number) + self._constants
                carry, y, tape = self._step.record(value[0], free, plan.kept, is_first, number >= 0)
                buffers = plan.stack.write(value[2], TAPE, snapshots, tapes + number - now, tape)
                return carry, with_y(value[1], number, y), buffers

            def store(value: Any) -> Any:
                return value[0] - 1, plan.stack.write(value[1], STATE, snapshots, tapes, carry)

            if plan.taped:
                count = lax.max(stop - now - row.begin, np.int32(0))
                carry, ys, buffers = self._steps(now, now + count, record, (carry, ys, buffers))
                now, tapes, is_stored = now + count, tapes + count, is_stored & (count == 0)
            if plan.table.restores:
                room = stop - now - row.end
                length = lax.select(row.begin == ALL, room, lax.min(row.length, room))
                inner = lax.select(length > row.length, number, row.inner)
                # A stretch over all that is left needs no snapshot.
                is_all = length == stop - now
                number = lax.select(is_all, inner, lax.select(length == room, row.rest, number))
                length = lax.select(is_all, np.int32(0), length)
                stores = (length > 0).astype(np.int32)
                [frames] = with_rows([frames], snapshots, [jnp.stack([inner, now, floor])])
                # The run must wait for the store, and so adds its count of zero, or XLA gives it a copy of the carry.
                due = stores * (~is_stored).astype(np.int32)
                due, buffers = lax.while_loop(lambda value: value[0] > 0, store, (due, buffers))
                carry, ys = self._steps(now + due, now + length, run, (carry, ys))
                now, floor, snapshots = now + length, lax.select(length > 0, now + length, floor), snapshots + stores
            return MachineState(number, now, floor, snapshots, tapes, np.False_, frames, buffers, carry), ys

        return lax.while_loop(lambda value: value[0].now < stop - 1, visit, (state, ys))

    def forward(self, wanted: Mask) -> tuple[list[Any], MachineState]:
        """Return the loop's results, and the state before its last step."""
        ys = [blank(var.aval, self._length) for var in pick(self._step.results[len(self._init) :], wanted)]
        state, ys = self._advance(self.start(), np.int32(self._length), ys, wanted)
        carry, y = self._loop.step(state.carry, self._x(self._length - 1), self._constants)
        return [*carry, *with_rows(ys, self._place(self._length - 1), pick(y, wanted))], state

    def backward(self, state: MachineState, cotangents: Values) -> list[Any]:
        """Take the cotangents of the moved results, where None is zero, to those of the active operands."""
        step, plan = self._step, self._plan
        carry_bar, xs_bar, constants_bar = (
            [zeros(jax.typeof(each)) for each in pick(group, mask)]
            for group, mask in zip(self._loop.split(self._operands), self._loop.split(step.active), strict=True)
        )
        carries, xs = len(carry_bar), len(xs_bar)
        given, ys_bar = cotangents[:carries], cotangents[carries:]
        carry_bar = [zero if bar is None else bar for zero, bar in zip(carry_bar, given, strict=True)]
        used = [bar is not None for bar in ys_bar]

        def reverse(number: Any, kept: Values, values: Values, bars: Any) -> Any:
            graph = step.reversal(kept, [True] * carries + used)
            y_bar = rows_at(pick(ys_bar, used), self._place(number))
            operands = [*values, *self._x(number), *self._constants, *bars[0], *y_bar]
            found = graph.run(graph.inputs, operands, graph.outputs, effects=True, true=number >= 0)
            totals = [total + part for total, part in zip(bars[2], found[carries + xs :], strict=True)]
            return found[:carries], with_rows(bars[1], self._place(number), found[carries : carries + xs]), totals

        def restore(state: MachineState) -> MachineState:
            snapshots = state.snapshots - 1
            row, now, floor = rows_at([state.frames], snapshots)[0]
            carry = plan.stack.read(state.buffers, STATE, snapshots, state.tapes)
            return state._replace(row=row, now=now, floor=floor, snapshots=snapshots, is_stored=np.True_, carry=carry)

        def turn(value: tuple[Any, MachineState, Any]) -> tuple[Any, MachineState, Any]:
            stop, state, bars = value
            if plan.table.restores:
                state = lax.while_loop(lambda state: state.now >= stop, restore, state)
            state, _ = self._advance(state, stop, None)
            bars, count = reverse(state.now, step.carry, state.carry, bars), state.now - state.floor

            def from_tape(done: Any, bars: Any) -> Any:
                tape = plan.stack.read(state.buffers, TAPE, state.snapshots, state.tapes - 1 - done)
                return reverse(state.now - 1 - done, plan.kept, tape, bars)

            if plan.taped:
                bars = self._steps(np.int32(0), count, from_tape, bars)
            return state.floor, state._replace(tapes=state.tapes - count), bars

        value = np.int32(self._length), state, (carry_bar, xs_bar, constants_bar)
        return [bar for bars in lax.while_loop(lambda value: value[0] > 0, turn, value)[2] for bar in bars]
