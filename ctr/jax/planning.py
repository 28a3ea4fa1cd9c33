"""Choose what to tape of a step and how much of the budget to use, by an estimate of the gradient's time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import jax

from ctr._base.errors import InputError
from ctr._base.units import format_bytes
from ctr.api.solution import Solution
from ctr.equal_steps import LoopPrices, least_room, runs, solve_steps
from ctr.jax.lists import size
from ctr.jax.stack import Stack
from ctr.jax.step import ScanStep
from ctr.jax.table import SchemeTable, tabulate

# Prices are in the unit of `graph.cost`, and were measured on a CPU.
_COPY = 7
"""For each byte that is written to a buffer, and again when it is read."""
_FRESH = 64
"""For each byte of a buffer, which must be fetched from the system and cleared."""
_TURN = 100_000
"""For going back to a snapshot."""
_LOOP = 10_000
"""For a step, beside its operators."""
_ANY_PRICE = 10**12
"""At this price for a byte, a cut keeps as few as possible."""
_FRAME = 12
"""The bytes that say where a snapshot belongs."""


@dataclass(frozen=True, eq=False)
class ScanPlan:
    """How the gradient of one loop is taken."""

    solution: Solution = field(repr=False)
    length: int
    budget: int
    memory: int
    """The bytes that the gradient keeps of the loop."""
    steps: int
    """How often a step is run forwards, in all."""
    snapshot: int
    """The bytes of one snapshot."""
    tape: int
    """The bytes that are kept of a taped step."""
    taped: int
    """How many steps are reversed from a tape. The others are reversed as soon as they have run."""
    kept: list[Any] = field(repr=False)
    stack: Stack = field(repr=False)
    table: SchemeTable = field(repr=False)

    def check(self) -> ScanPlan:
        """Refuse a plan that is to be carried out. Until then, a `vmap` may still change the least that works."""
        if self.memory > self.budget:
            raise InputError(
                f"budget: {self.budget:,} bytes are too few for this gradient; the least that works is "
                f"{self.memory:,} bytes"
            )
        return self

    def __str__(self) -> str:
        tapes = (
            f"{self.taped:,} steps are taped, with {format_bytes(self.tape)} each" if self.taped else "none is taped"
        )
        return (
            f"{self.length:,} steps in {format_bytes(self.memory)} of {format_bytes(self.budget)}: "
            f"{self.steps:,} are run, a snapshot takes {format_bytes(self.snapshot)}, and {tapes}"
        )


class _Planner:
    def __init__(self, step: ScanStep, copies: int) -> None:
        self._step, self._copies, self._options = step, copies, step.loop.options
        self.state = self.bytes(step.carry) + _FRAME
        self._prices = LoopPrices(copies * step.loop.cost + _LOOP, _COPY)
        self._is_unsharded = jax.device_count() == 1 and jax.sharding.get_abstract_mesh().empty

    def bytes(self, variables: list[Any]) -> int:
        return self._copies * sum(size(var.aval) for var in variables)

    def least(self, kept: list[Any] | None) -> int:
        return least_room(self._options.length, self.state, None if kept is None else self.bytes(kept))

    def _plan(self, kept: list[Any] | None, room: int) -> ScanPlan:
        length, tape = self._options.length, self.bytes(kept or [])
        solution = solve_steps(length, self.state, None if kept is None else tape, room, self._prices)
        state, taped = ([var.aval for var in variables] for variables in (self._step.carry, kept or []))
        stack = Stack(state, taped, self._is_unsharded)
        table = tabulate(solution, [1, *stack.strides[0]], [0, *stack.strides[1]])
        memory = _FRAME * table.heights[0] + self._copies * stack.bytes(table.heights[1:])
        steps, from_tape = runs(solution) + 1, length - 1 - table.restores
        sizes = self._options.budget, memory, steps, self.state, tape, from_tape
        return ScanPlan(solution, length, *sizes, kept or [], stack, table)

    def _work(self, plan: ScanPlan) -> int:
        """Estimate the time that depends on the plan, but for that of providing its buffers."""
        step, graph = self._step, self._step.graph
        direct = graph.cost(graph.inputs, step.residuals)
        from_tape = graph.cost(graph.inputs, [*step.results[: len(step.carry)], *plan.kept])
        from_tape += graph.cost([*plan.kept, *step.free], step.residuals)
        arithmetic = (plan.steps - plan.length) * int(self._prices.step)
        arithmetic += self._copies * plan.taped * (from_tape - direct)
        moved = plan.taped * self._copies * sum(map(graph.weight, plan.kept)) + plan.table.restores * plan.snapshot
        return arithmetic + 2 * _COPY * moved + _TURN * plan.table.restores

    def candidates(self, kept: list[Any] | None, budget: int) -> Iterator[tuple[int, ScanPlan]]:
        """Yield plans with their times, in less and less memory while that saves time."""
        length, least = self._options.length, self.least(kept)
        room, last = min(budget, (length - 1) * (self.state if kept is None else self.bytes(kept))), None
        while room >= least:
            plan = self._plan(kept, room)
            if plan.memory > budget:
                # Buffers of different types are full at different times, so together they can exceed the peak.
                room = max(least, room * budget // plan.memory - self.state // 4) if room > least else -1
                continue
            time = self._work(plan) + _FRESH * plan.memory
            yield time, plan
            if (last is not None and time >= last) or _FRESH * plan.memory < time / 50:
                return
            room, last = min(room, plan.memory) // 3, time


def plan(step: ScanStep, copies: int) -> ScanPlan:
    """`copies` is how often `vmap` and `jvp` will hold each buffer. If nothing fits, the plan is the leanest."""
    planner, graph = _Planner(step, copies), step.graph
    prices = (lambda var: 2 * _COPY * graph.weight(var)), (lambda var: _ANY_PRICE * size(var.aval))
    cuts = {tuple(graph.cut(step.free, step.residuals, price)): None for price in prices}
    # To tape the whole carry is to take a snapshot.
    choices = [None, *(list(cut) for cut in cuts if not cut or set(cut) != set(step.carry))]
    budget = max(step.loop.options.budget, min(map(planner.least, choices)))
    return min((each for kept in choices for each in planner.candidates(kept, budget)), key=lambda each: each[0])[1]
