"""A traced loop, with all that its step closes over turned into operands."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax
from jax import lax

from ctr._base.errors import InputError
from ctr.jax.graph import StepGraph, effect_names
from ctr.jax.lists import Mask, Values, pick

PRINTS = {"DebugEffect", "OrderedDebugEffect"}
CALLBACKS = {"IOEffect", "OrderedIOEffect"}


class Options(NamedTuple):
    length: int
    reverse: bool
    unroll: int
    budget: int


class Scan:
    """Its operands are the carry, the xs and the constants, and its results the carry and the ys, in flat lists."""

    def __init__(self, step: Callable[..., Values], carry: Values, x: Values, constants: Values, options: Options):
        self.carries, self._xs, self.options = len(carry), len(x), options
        self.graph = StepGraph(lambda *inputs: step(*self.split(inputs)), [*carry, *x, *constants])
        effects = (effect for eqn in self.graph.closed.jaxpr.eqns for effect in eqn.effects)
        if others := effect_names(effects) - PRINTS - CALLBACKS:
            raise InputError(
                f"the step has an effect that cannot be repeated ({', '.join(sorted(others))}). Pass a Ref's value, or "
                "the error of a step wrapped in checkify.checkify, through the carry; or use jax.lax.scan"
            )

    def split(self, operands: Values) -> tuple[list[Any], list[Any], list[Any]]:
        first, second = self.carries, self.carries + self._xs
        return list(operands[:first]), list(operands[first:second]), list(operands[second:])

    def step(
        self, carry: Values, x: Values, constants: Values, effects: bool = True, true: Any = None
    ) -> tuple[list[Any], list[Any]]:
        results = self.graph.run(self.graph.inputs, [*carry, *x, *constants], self.graph.outputs, effects, true)
        return results[: self.carries], results[self.carries :]

    def run(self, *operands: Any) -> list[Any]:
        (carry, xs, constants), (length, reverse, unroll, _) = self.split(operands), self.options
        carry, ys = lax.scan(lambda carry, x: self.step(carry, x, constants), carry, xs, length, reverse, unroll)
        return [*carry, *ys]

    def with_ys(self, wanted: Mask) -> Scan:
        def step(*groups: Any) -> list[Any]:
            carry, y = self.step(*groups)
            return carry + pick(y, wanted)

        return self if all(wanted) else Scan(step, *self.split(self.graph.closed.in_avals), self.options)

    @cached_property
    def cost(self) -> int:
        """Estimate one step that is run again."""
        return self.graph.cost(self.graph.inputs, self.graph.outputs[: self.carries])


def traced_step(f: Callable[..., Any], init: Any, xs: Any, length: int | None, unroll: int | bool) -> tuple[Any, Any]:
    """Return the step's jaxpr and the structure of its results. `lax.scan` checks them, and settles the types."""
    traces = []

    def step(carry: Any, x: Any) -> Any:
        closed, shapes = jax.make_jaxpr(f, return_shape=True)(carry, x)
        traces.append((closed, jax.tree.structure(shapes)))
        results = jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *jax.tree.leaves((carry, x)))
        return jax.tree.unflatten(traces[-1][1], results)

    jax.eval_shape(lambda: lax.scan(step, init, xs, length, unroll=unroll))
    return traces[-1]
