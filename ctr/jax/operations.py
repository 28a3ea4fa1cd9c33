"""A loop and its derivatives, each with the way that it is differentiated and batched.

A loop is a `PlainRun`. Its derivative is a `ForwardSweep`, which fills the buffers, and a `Linear` map of the
tangents. JAX evaluates that map in forward mode, and transposes it to a `Reversal` in reverse mode.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad, partial_eval

from ctr._base.errors import InputError
from ctr.jax.graph import all_equations
from ctr.jax.lists import Mask, Values, merge, pick, zeros
from ctr.jax.loop import Options, Scan, traced_step
from ctr.jax.machine import Machine
from ctr.jax.planning import ScanPlan, plan
from ctr.jax.primitive import Function, ScanOperation
from ctr.jax.step import ScanStep

Plans = Callable[[int], ScanPlan]
"""A loop's plan for each number of copies."""


def _jvp(function: Function, primals: Values, tangents: Values, perturbed: Mask) -> Any:
    return jax.jvp(
        lambda *chosen: function(*merge(primals, perturbed, chosen)), pick(primals, perturbed), list(tangents)
    )


class PlainRun(ScanOperation):
    def __init__(self, loop: Scan) -> None:
        super().__init__(loop, loop.run)

    def pruned(self, used: Mask) -> tuple[ScanOperation, Mask]:
        ys = used[self.loop.carries :]
        return PlainRun(self.loop.with_ys(ys)), [*[True] * self.loop.carries, *ys]

    def jvp(self, primals: Values, tangents: Values, perturbed: Mask, may_sweep: bool = True) -> tuple[Values, Values]:
        step, count = ScanStep(self.loop, primals, perturbed), len(primals)
        if not any(step.moved):
            return self(*primals), [None] * len(step.moved)
        plans, given = cache(partial(plan, step)), pick(perturbed, step.active)
        # JAX passes unknown tangents if it linearises. Else this is mostly forward mode, which needs no buffers.
        is_linearised = may_sweep and any(isinstance(each, partial_eval.JaxprTracer) for each in tangents)
        first = ForwardSweep(step, plans, [True] * (len(step.moved) - self.loop.carries)) if is_linearised else self
        outputs = first(*primals)
        results, fixed = outputs[: len(step.moved)], [*primals, *outputs[len(step.moved) :]]

        def forward(fixed: Values, tangents: Values) -> list[Any]:
            return _push_forward(step, fixed[:count], given, tangents)

        def backward(fixed: Values, cotangents: Values) -> list[Any]:
            return pick(_pull_back(step, plans, fixed, cotangents), given)

        avals = [jax.typeof(each).to_tangent_aval() for each in pick(results, step.moved)]
        moved = Linear(self.loop, forward, backward, len(fixed), avals)(*fixed, *tangents)
        return results, merge([None] * len(results), step.moved, moved)

    def batch(self, vmap: Function, count: int, operands: Values, axes: Values) -> tuple[Values, Values]:
        """The batch goes into the step, so that a gradient is planned for all of it."""
        loop, batched = self.loop, [False] * len(self.loop.graph.outputs)

        def note(_: int, found: Mask, *results: Any) -> tuple[tuple[()], tuple[()]]:
            batched[:] = found
            return (), ()

        probe = jax.custom_batching.custom_vmap(lambda *results: ())
        probe.def_vmap(note)
        jax.eval_shape(vmap(lambda *operands: probe(*loop.run(*operands)), tuple(axes)), *operands)
        (carry, xs, constants), (carry_axes, xs_axes, constants_axes) = loop.split(operands), loop.split(axes)
        firsts = [0 if each else None for each in batched]
        outer = firsts[: loop.carries], [None if axis is None else 1 for axis in xs_axes]
        carry, xs = vmap(lambda *both: both, (carry_axes, xs_axes), outer)(carry, xs)
        inner = outer[0], [None if axis is None else 0 for axis in xs_axes], constants_axes
        step = vmap(loop.step, inner, (outer[0], firsts[loop.carries :]))
        carry, ys = _scan_like(loop, lambda carry, x: step(carry, x, constants), carry, xs)
        return [*carry, *ys], [*outer[0], *(1 if each else None for each in batched[loop.carries :])]


def _push_forward(step: ScanStep, operands: Values, given: Mask, tangents: Values) -> list[Any]:
    """Run the loop of the step's `jvp`, without its effects. Only some active operands are `given` a tangent."""
    loop = step.loop
    filled = merge([zeros(jax.typeof(each)) for each in pick(operands, step.active)], given, tangents)
    (carry, xs, constants), dots = loop.split(operands), loop.split(merge([None] * len(operands), step.active, filled))

    def moving(*inputs: Any) -> tuple[list[Any], list[Any]]:
        carry, y = loop.step(*loop.split(inputs), effects=False)
        return carry, pick(y, step.moved[loop.carries :])

    def both(carries: Any, xs: Any) -> Any:
        inputs, tangents = [*carries[0], *xs[0], *constants], jax.tree.leaves([carries[1], xs[1], dots[2]])
        (carry, _), (carry_dot, y_dot) = _jvp(moving, inputs, tangents, step.active)
        return (carry, pick(carry_dot, step.moved)), y_dot

    (_, carry_dot), ys_dot = _scan_like(loop, both, (carry, jax.tree.leaves(dots[0])), (xs, dots[1]))
    return [*carry_dot, *ys_dot]


def _pull_back(step: ScanStep, plans: Plans, fixed: Values, cotangents: Values) -> list[Any]:
    """`fixed` is the loop's operands, and then the state that a sweep has left, if there was one."""
    count, kept, used = len(step.active), len(fixed), [each is not None for each in cotangents]

    def backward(copies: int, *operands: Any) -> list[Any]:
        machine = Machine(step, plans(copies), operands[:count])
        state = machine.start()
        if copies == 1 and kept > count:
            state = jax.tree.unflatten(jax.tree.structure(state), operands[count:kept])
        return machine.backward(state, merge([None] * len(used), used, operands[kept:]))

    def pairing(weights: Values, *operands: Any) -> Any:
        if any("custom_vjp" in eqn.primitive.name for eqn in all_equations(step.loop.graph.closed.jaxpr)):
            raise InputError(
                "reverse mode cannot be taken twice through a step with a custom_vjp. Use jax.jvp of the gradient, "
                "jax.hessian, or jax.lax.scan"
            )
        moved = pick(_push_forward(step, operands[:count], [True] * len(weights), weights), used)
        return sum((jnp.sum(a * b).real for a, b in zip(moved, operands[kept:], strict=True)), jnp.zeros(()))

    stored = [True] * kept + [False] * sum(used)
    return Reversal(step.loop, plans, 1, stored, backward, pairing)(*fixed, *pick(cotangents, used))


class ForwardSweep(ScanOperation):
    """The first run of a gradient. It gives the carry, those `ys` that are wanted, and the machine's state.

    That state has no room for a batch or for tangents. So under `vmap` and `jvp` it stays at the start, and the
    reversal makes a plan of its own.
    """

    def __init__(self, step: ScanStep, plans: Plans, ys: Mask) -> None:
        super().__init__(step.loop.with_ys(ys), self._forward)
        self._step, self._plans, self._ys = step, plans, ys

    def _forward(self, *operands: Any) -> list[Any]:
        return jax.tree.leaves(Machine(self._step, self._plans(1), operands).forward(self._ys))

    def _start(self, operands: Values) -> list[Any]:
        return list(map(jnp.asarray, jax.tree.leaves(Machine(self._step, self._plans(1), operands).start())))

    def runnable(self) -> Function:
        self._plans(1).check()
        return super().runnable()

    def pruned(self, used: Mask) -> tuple[ScanOperation, Mask]:
        count = len(self.loop.graph.outputs)
        (run, results), keeps = PlainRun(self.loop).pruned(used[:count]), any(used[count:])
        sweep = ForwardSweep(self._step, self._plans, merge(self._ys, self._ys, results[self.loop.carries :]))
        return sweep if keeps else run, [*results, *[keeps] * (len(used) - count)]

    def jvp(self, primals: Values, tangents: Values, perturbed: Mask) -> tuple[Values, Values]:
        recording = PlainRun(self._step.recording.with_ys(self._ys))
        (results, moved), state = recording.jvp(primals, tangents, perturbed, may_sweep=False), self._start(primals)
        return [*results, *state], [*moved, *[None] * len(state)]

    def batch(self, vmap: Function, count: int, operands: Values, axes: Values) -> tuple[Values, Values]:
        (results, found), state = PlainRun(self.loop).batch(vmap, count, operands, axes), self._start(operands)
        carries = self.loop.carries
        return [*results, *state], [*found, *[None] * (len(state) - carries), *axes[:carries]]


class Reversal(ScanOperation):
    """The gradient's way back, under any number of `vmap`s and `jvp`s, which together hold `copies` of each buffer.

    `stored` says which operands reach the buffers. `pairing` gives the inner product of the results with any weights,
    by a loop that runs forwards. Its gradient is what reverse mode needs of this operation.
    """

    def __init__(self, loop: Scan, plans: Plans, copies: int, stored: Mask, backward: Function, pairing: Function):
        super().__init__(loop, lambda *operands: backward(copies, *operands))
        self._plans, self._copies, self._stored = plans, copies, stored
        self._backward, self._pairing = backward, pairing

    @property
    def plan(self) -> ScanPlan:
        found = self._plans(self._copies).check()
        is_swept = self._copies == 1 and sum(self._stored) > len(self.loop.graph.inputs)
        return found if is_swept else replace(found, steps=found.steps + found.length - 1)

    def runnable(self) -> Function:
        self._plans(self._copies).check()
        return super().runnable()

    def jvp(self, primals: Values, tangents: Values, perturbed: Mask) -> tuple[Values, Values]:
        count, stored = len(primals), pick(self._stored, perturbed)
        # XLA may hold the buffers of the results beside those of their tangents, which are two.
        copies = self._copies * (3 if any(stored) else 1)

        def derivative(function: Function) -> Function:
            return lambda first, *both: _jvp(lambda *x: function(first, *x), both[:count], both[count:], perturbed)[1]

        def forward(fixed: Values, tangents: Values) -> list[Any]:
            functions = map(derivative, (self._backward, self._pairing))
            return Reversal(self.loop, self._plans, copies, [*self._stored, *stored], *functions)(*fixed, *tangents)

        def backward(fixed: Values, cotangents: Values) -> list[Any]:
            weights = [zeros(aval) if bar is None else bar for aval, bar in zip(avals, cotangents, strict=True)]
            return jax.grad(lambda x: self._pairing(weights, *merge(fixed, perturbed, x)))(pick(fixed, perturbed))

        avals = self.traced.out_avals
        results = Reversal(self.loop, self._plans, copies, self._stored, self._backward, self._pairing)(*primals)
        return results, Linear(self.loop, forward, backward, count, avals)(*primals, *tangents)

    def batch(self, vmap: Function, count: int, operands: Values, axes: Values) -> tuple[Values, Values]:
        def backward(copies: int, *operands: Any) -> list[Any]:
            return vmap(lambda *operands: self._backward(copies, *operands), tuple(axes))(*operands)

        def pairing(weights: Values, *operands: Any) -> Any:
            return vmap(self._pairing, (0, *axes))(weights, *operands).sum()

        is_shared = all(axis is None for axis in pick(axes, self._stored)) and any(axis is not None for axis in axes)
        copies = self._copies * (1 if is_shared else count)
        results = Reversal(self.loop, self._plans, copies, self._stored, backward, pairing)(*operands)
        return results, [0] * len(results)


class Linear(ScanOperation):
    """A map and its transpose. Each takes a list of the first `fixed` operands, and a list in which it is linear."""

    def __init__(self, loop: Scan, forward: Function, backward: Function, fixed: int, avals: Values) -> None:
        super().__init__(loop, lambda *operands: forward(operands[:fixed], operands[fixed:]))
        self._forward, self._backward, self._fixed, self._results = forward, backward, fixed, avals

    def types(self) -> tuple[Values, Any]:
        """Reverse mode never runs the map, so it is not traced for this."""
        graph = self.loop.graph
        return self._results, {effect for eqn in graph.needed([], graph.outputs) for effect in eqn.effects}

    def pruned(self, used: Mask) -> tuple[ScanOperation, Mask]:
        def forward(fixed: Values, tangents: Values) -> list[Any]:
            return pick(self._forward(fixed, tangents), used)

        def backward(fixed: Values, cotangents: Values) -> list[Any]:
            return self._backward(fixed, merge([None] * len(used), used, cotangents))

        return Linear(self.loop, forward, backward, self._fixed, pick(self._results, used)), used

    def jvp(self, primals: Values, tangents: Values, perturbed: Mask) -> tuple[Values, Values]:
        return _jvp(self.function, primals, tangents, perturbed)

    def batch(self, vmap: Function, count: int, operands: Values, axes: Values) -> tuple[Values, Values]:
        fixed = self._fixed
        linear = vmap(lambda *operands: operands, tuple(axes[fixed:]))(*operands[fixed:])
        forward, backward = (vmap(each, (tuple(axes[:fixed]), 0)) for each in (self._forward, self._backward))
        avals = jax.make_jaxpr(vmap(lambda *_: list(map(zeros, self._results)), 0))(*linear).out_avals
        results = Linear(self.loop, forward, backward, fixed, avals)(*operands[:fixed], *linear)
        return results, [0] * len(results)

    def transpose(self, cotangents: Values, operands: Values) -> Values:
        given = [None if isinstance(each, ad.Zero) else each for each in cotangents]
        found = [*[None] * self._fixed, *self._backward(tuple(operands[: self._fixed]), given)]
        return [bar if ad.is_undefined_primal(each) else None for each, bar in zip(operands, found, strict=True)]


_COMPILED: WeakKeyDictionary[Any, dict[Any, Function]] = WeakKeyDictionary()
"""JAX gives the same jaxpr for the same step, so calls outside `jit` are compiled once."""


def scan_traced(closed: Any, structure: Any, init: Any, xs: Any, options: Options) -> Any:
    """Run the loop of a traced step. A part of the carry that is only handed on counts as a constant."""
    jaxpr, leaves = closed.jaxpr, jax.tree.leaves(init)
    carries, avals = len(leaves), closed.in_avals
    leaves = [
        each if jax.typeof(each).dtype == aval.dtype else lax.convert_element_type(each, aval.dtype)
        for each, aval in zip(leaves, avals, strict=False)
    ]
    changes = [before is not after for before, after in zip(jaxpr.invars[:carries], jaxpr.outvars, strict=False)]
    stays, carry = [not each for each in changes], pick(leaves, changes)
    constants = [*pick(leaves, stays), *closed.consts]

    def step(carry: Values, x: Values, constants: Values) -> list[Any]:
        handed_on, closed_over = constants[: sum(stays)], constants[sum(stays) :]
        whole = merge(merge([None] * carries, changes, carry), stays, handed_on)
        results = jax.core.eval_jaxpr(jaxpr, closed_over, *whole, *x)
        return [*pick(results, changes), *results[carries:]]

    known = _COMPILED.setdefault(jaxpr, {})
    if (key := (carries, options)) not in known:
        loop = Scan(step, pick(avals, changes), avals[carries:], list(map(jax.typeof, constants)), options)
        known[key] = jax.jit(lambda *operands: PlainRun(loop)(*operands))
    results = known[key](*carry, *jax.tree.leaves(xs), *constants)
    whole = merge(list(map(jnp.asarray, leaves)), changes, results)
    return jax.tree.unflatten(structure, [*whole, *results[len(carry) :]])


def _scan_like(loop: Scan, f: Function, init: Any, xs: Any) -> Any:
    return scan_traced(*traced_step(f, init, xs, loop.options.length, 1), init, xs, loop.options)
