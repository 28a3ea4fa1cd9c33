"""One step, linearised: how to run it while taping, and how to reverse it from its tape."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from ctr._base.errors import InputError
from ctr.jax.graph import StepGraph, effect_names
from ctr.jax.lists import Mask, Values, merge, pick
from ctr.jax.loop import PRINTS, Scan


def _moved_results(loop: Scan, operands: Values, perturbed: Mask) -> list[bool]:
    """Ask `lax.scan` which results have a derivative."""
    moved = [False] * len(loop.graph.outputs)

    def note(primals: Values, tangents: Values) -> tuple[tuple[()], tuple[()]]:
        moved[:] = (not isinstance(each, SymbolicZero) for each in tangents)
        return (), ()

    def trial(*operands: Any) -> None:
        chosen = pick(operands, perturbed)
        jax.jvp(lambda *chosen: probe(*loop.run(*merge(operands, perturbed, chosen))), chosen, chosen)

    probe = jax.custom_jvp(lambda *results: ())
    probe.defjvp(note, symbolic_zeros=True)
    jax.eval_shape(trial, *operands)
    return moved


class ScanStep:
    """`active` says which operands have a derivative at some step, and `moved` which results."""

    def __init__(self, loop: Scan, operands: Values, perturbed: Mask) -> None:
        self.loop, self.moved, carries = loop, _moved_results(loop, operands, perturbed), loop.carries
        self.active = [*self.moved[:carries], *perturbed[carries:]]
        self.graph = graph = StepGraph(self._linearised, loop.graph.closed.in_avals)
        self.carry, self.free = graph.inputs[:carries], graph.inputs[carries:]
        self.results, self.residuals = graph.outputs[: len(self.moved)], graph.outputs[len(self.moved) :]
        repeated = graph.needed(graph.inputs, [*self.results[:carries], *self.residuals])
        if any(effect_names(eqn.effects) - PRINTS for eqn in repeated):
            raise InputError(
                "the gradient would repeat an io_callback, whose result the step uses. Use jax.pure_callback, pass "
                "the values in as xs, or use jax.lax.scan"
            )

    def _linearised(self, *inputs: Any) -> list[Any]:
        def step(*active: Any) -> tuple[list[Any], list[Any]]:
            carry, y = self.loop.step(*self.loop.split(merge(inputs, self.active, active)))
            return pick(carry + y, self.moved), carry + y

        _, linear, results = jax.linearize(step, *pick(inputs, self.active), has_aux=True)
        residuals, self._linear = jax.tree.flatten(linear)
        return [*results, *residuals]

    @cached_property
    def recording(self) -> Scan:
        """Return the loop as a derivative runs it, with the forward rule in the place of each `custom_vjp`."""
        loop, graph = self.loop, self.graph

        def step(carry: Values, x: Values, constants: Values) -> list[Any]:
            return graph.run(graph.inputs, [*carry, *x, *constants], self.results, effects=True)

        return Scan(step, *loop.split(graph.closed.in_avals), loop.options)

    def record(self, carry: Values, free: Values, kept: Values, effects: bool, true: Any) -> tuple[list[Any], ...]:
        """Return the next carry, the y, and the values of the variables `kept`."""
        values = self.graph.run(self.graph.inputs, [*carry, *free], [*self.results, *kept], effects, true)
        return values[: len(carry)], values[len(carry) : len(self.results)], values[len(self.results) :]

    def reversal(self, kept: Values, used: Mask) -> StepGraph:
        """Return the way back through a step. It reads `kept`, the free inputs, and the used results' cotangents.

        An unused result stays out of the arithmetic, where its zero could meet an infinite slope.
        """
        given, inputs = [*kept, *self.free], [var.aval for var in pick(self.graph.inputs, self.active)]

        def reverse(*values: Any) -> Values:
            linear = jax.tree.unflatten(self._linear, self.graph.run(given, values[: len(given)], self.residuals))
            return jax.linear_transpose(lambda *dots: pick(linear(*dots), used), *inputs)(list(values[len(given) :]))

        cotangents = [var.aval.to_tangent_aval() for var in pick(pick(self.results, self.moved), used)]
        return StepGraph(reverse, [*(var.aval for var in given), *cotangents])
