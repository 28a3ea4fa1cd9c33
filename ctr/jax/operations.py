"""One primitive, through which JAX transforms a loop before it is planned.

`jax.custom_vjp` would not do. It has no forward mode, and `vmap` would multiply its buffers unseen.

A loop is a `Run`. Its derivative is a `Sweep`, which fills the buffers, and a `Linear` map of the tangents. JAX
evaluates that map in forward mode, and transposes it to a `Reversal` in reverse mode.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir, partial_eval

from ctr._base.errors import InputError
from ctr.jax.graph import all_equations, effect_names, live_jaxpr
from ctr.jax.lists import Mask, Values, merge, pick, zeros
from ctr.jax.loop import Loop, Options, traced_step
from ctr.jax.machine import Machine
from ctr.jax.planning import Plan, plan
from ctr.jax.step import Step

Function = Callable[..., Any]
Plans = Callable[[int], Plan]
"""A loop's plan for each number of copies."""
primitive = core.Primitive("ctr_scan")
primitive.multiple_results = True


class Operation:
    def __init__(self, loop: Loop, function: Function) -> None:
        self.loop, self.function = loop, function

    def __repr__(self) -> str:
        return type(self).__name__

    def __call__(self, *operands: Any) -> list[Any]:
        self.avals = list(map(jax.typeof, operands))
        # The last two let JAX, and the estimate of an outer loop, look into the step.
        return primitive.bind(*operands, operation=self, jaxpr=self.loop.graph.closed, length=self.loop.options.length)

    @cached_property
    def traced(self) -> Any:
        return live_jaxpr(self.function, self.avals)

    def runnable(self) -> Function:
        return core.jaxpr_as_fun(self.traced)

    def pruned(self, used: Mask) -> tuple[Operation, Mask]:
        """Return an operation without results that nothing uses, and which ones it has. XLA would keep them."""
        return self, [True] * len(used)

    def types(self) -> tuple[Values, Any]:
        return self.traced.out_avals, self.traced.effects

    def jvp(self, primals: Values, tangents: Values, perturbed: Mask) -> tuple[Values, Values]:
        """Only the tangents of the perturbed operands are given. One that is returned may be None, for zero."""
        raise NotImplementedError

    def batch(self, vmap: Function, count: int, operands: Values, axes: Values) -> tuple[Values, Values]:
        raise NotImplementedError

    def transpose(self, cotangents: Values, operands: Values) -> Values:
        raise InputError("a loop is transposed only as part of a derivative; use jax.vjp for jax.linear_transpose")


def _jvp(function: Function, primals: Values, tangents: Values, perturbed: Mask) -> Any:
    return jax.jvp(
        lambda *chosen: function(*merge(primals, perturbed, chosen)), pick(primals, perturbed), list(tangents)
    )


class Run(Operation):
    def __init__(self, loop: Loop) -> None:
        super().__init__(loop, loop.run)

    def pruned(self, used: Mask) -> tuple[Operation, Mask]:
        ys = used[self.loop.carries :]
        return Run(self.loop.with_ys(ys)), [*[True] * self.loop.carries, *ys]

    def jvp(self, primals: Values, tangents: Values, perturbed: Mask, may_sweep: bool = True) -> tuple[Values, Values]:
        step, count = Step(self.loop, primals, perturbed), len(primals)
        if not any(step.moved):
            return self(*primals), [None] * len(step.moved)
        plans, given = cache(partial(plan, step)), pick(perturbed, step.active)
        # JAX passes unknown tangents if it linearises. Else this is mostly forward mode, which needs no buffers.
        is_linearised = may_sweep and any(isinstance(each, partial_eval.JaxprTracer) for each in tangents)
        first = Sweep(step, plans, [True] * (len(step.moved) - self.loop.carries)) if is_linearised else self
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


def _push_forward(step: Step, operands: Values, given: Mask, tangents: Values) -> list[Any]:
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


def _pull_back(step: Step, plans: Plans, fixed: Values, cotangents: Values) -> list[Any]:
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


class Sweep(Operation):
    """The first run of a gradient. It gives the carry, those `ys` that are wanted, and the machine's state.

    That state has no room for a batch or for tangents. So under `vmap` and `jvp` it stays at the start, and the
    reversal makes a plan of its own.
    """

    def __init__(self, step: Step, plans: Plans, ys: Mask) -> None:
        super().__init__(step.loop.with_ys(ys), self._forward)
        self._step, self._plans, self._ys = step, plans, ys

    def _forward(self, *operands: Any) -> list[Any]:
        return jax.tree.leaves(Machine(self._step, self._plans(1), operands).forward(self._ys))

    def _start(self, operands: Values) -> list[Any]:
        return list(map(jnp.asarray, jax.tree.leaves(Machine(self._step, self._plans(1), operands).start())))

    def runnable(self) -> Function:
        self._plans(1).check()
        return super().runnable()

    def pruned(self, used: Mask) -> tuple[Operation, Mask]:
        count = len(self.loop.graph.outputs)
        (run, results), keeps = Run(self.loop).pruned(used[:count]), any(used[count:])
        sweep = Sweep(self._step, self._plans, merge(self._ys, self._ys, results[self.loop.carries :]))
        return sweep if keeps else run, [*results, *[keeps] * (len(used) - count)]

    def jvp(self, primals: Values, tangents: Values, perturbed: Mask) -> tuple[Values, Values]:
        recording = Run(self._step.recording.with_ys(self._ys))
        (results, moved), state = recording.jvp(primals, tangents, perturbed, may_sweep=False), self._start(primals)
        return [*results, *state], [*moved, *[None] * len(state)]

    def batch(self, vmap: Function, count: int, operands: Values, axes: Values) -> tuple[Values, Values]:
        (results, found), state = Run(self.loop).batch(vmap, count, operands, axes), self._start(operands)
        carries = self.loop.carries
        return [*results, *state], [*found, *[None] * (len(state) - carries), *axes[:carries]]


class Reversal(Operation):
    """The gradient's way back, under any number of `vmap`s and `jvp`s, which together hold `copies` of each buffer.

    `stored` says which operands reach the buffers. `pairing` gives the inner product of the results with any weights,
    by a loop that runs forwards. Its gradient is what reverse mode needs of this operation.
    """

    def __init__(self, loop: Loop, plans: Plans, copies: int, stored: Mask, backward: Function, pairing: Function):
        super().__init__(loop, lambda *operands: backward(copies, *operands))
        self._plans, self._copies, self._stored, self._backward, self._pairing = (
            plans,
            copies,
            stored,
            backward,
            pairing,
        )

    @property
    def plan(self) -> Plan:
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


class Linear(Operation):
    """A map and its transpose. Each takes a list of the first `fixed` operands, and a list in which it is linear."""

    def __init__(self, loop: Loop, forward: Function, backward: Function, fixed: int, avals: Values) -> None:
        super().__init__(loop, lambda *operands: forward(operands[:fixed], operands[fixed:]))
        self._forward, self._backward, self._fixed, self._results = forward, backward, fixed, avals

    def types(self) -> tuple[Values, Any]:
        """Reverse mode never runs the map, so it is not traced for this."""
        return self._results, {each for each in self.loop.graph.closed.effects if hasattr(each, "name")}

    def pruned(self, used: Mask) -> tuple[Operation, Mask]:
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
        blank = jax.make_jaxpr(vmap(lambda *_: list(map(zeros, self._results)), 0))(*linear)
        results = Linear(self.loop, forward, backward, fixed, blank.out_avals)(*operands[:fixed], *linear)
        return results, [0] * len(results)

    def transpose(self, cotangents: Values, operands: Values) -> Values:
        given = [None if isinstance(each, ad.Zero) else each for each in cotangents]
        found = [*[None] * self._fixed, *self._backward(tuple(operands[: self._fixed]), given)]
        return [bar if ad.is_undefined_primal(each) else None for each, bar in zip(operands, found, strict=True)]


def _jvp_rule(primals: Values, tangents: Values, *, operation: Operation, **_: Any) -> tuple[Values, Values]:
    perturbed = [not isinstance(each, ad.Zero) and each.dtype != jax.dtypes.float0 for each in tangents]
    results, moved = operation.jvp(primals, pick(tangents, perturbed), perturbed)
    pairs = zip(results, moved, strict=True)
    return results, [ad.Zero(jax.typeof(result).to_tangent_aval()) if dot is None else dot for result, dot in pairs]


def _batch_rule(axis: Any, operands: Values, axes: Values, *, operation: Operation, **_: Any) -> tuple[Values, Values]:
    def vmap(function: Function, in_axes: Any, out_axes: Any = 0) -> Function:
        return jax.vmap(function, in_axes, out_axes, axis.name, axis.size, axis.spmd_name)

    is_named = any(getattr(effect, "name", None) == axis.name for effect in operation.types()[1])
    if is_named or any(each is not None for each in axes):
        return operation.batch(vmap, axis.size, operands, axes)
    return operation(*operands), [None] * len(operation.types()[0])


def _pruning_rule(used: Mask, *others: Any) -> tuple[Mask, Any]:
    eqn = others[-1]  # Releases of JAX differ in what comes before it.
    if not any(used) and not effect_names(eqn.effects):
        return [False] * len(eqn.invars), None
    if not all(used):
        operation, kept = eqn.params["operation"].pruned(used)
        operation.avals = eqn.params["operation"].avals
        eqn = eqn.replace(outvars=pick(eqn.outvars, kept), params=eqn.params | {"operation": operation})
    return [True] * len(eqn.invars), eqn


primitive.def_impl(lambda *operands, operation, **_: jax.jit(operation.runnable())(*operands))
primitive.def_effectful_abstract_eval(lambda *_, operation, **__: operation.types())
mlir.register_lowering(primitive, mlir.lower_fun(lambda *operands, operation, **_: operation.runnable()(*operands)))
ad.primitive_jvps[primitive] = _jvp_rule
ad.primitive_transposes[primitive] = lambda bars, *operands, operation, **_: operation.transpose(bars, operands)
batching.fancy_primitive_batchers[primitive] = _batch_rule
partial_eval.dce_rules[primitive] = _pruning_rule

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

    def step(*inputs: Any) -> list[Any]:
        carry, x, constants = (
            inputs[: sum(changes)],
            inputs[sum(changes) : len(avals) - sum(stays)],
            inputs[len(avals) - sum(stays) :],
        )
        whole = merge(merge(changes, changes, carry), stays, constants)
        results = jax.core.eval_jaxpr(jaxpr, constants[sum(stays) :], *whole, *x)
        return [*pick(results, changes), *results[carries:]]

    known = _COMPILED.setdefault(jaxpr, {})
    if (key := (carries, options)) not in known:
        loop = Loop(step, pick(avals, changes), avals[carries:], list(map(jax.typeof, constants)), options)
        known[key] = jax.jit(lambda *operands: Run(loop)(*operands))
    results = known[key](*carry, *jax.tree.leaves(xs), *constants)
    whole = merge(list(map(jnp.asarray, leaves)), changes, results)
    return jax.tree.unflatten(structure, [*whole, *results[len(carry) :]])


def _scan_like(loop: Loop, f: Function, init: Any, xs: Any) -> Any:
    return scan_traced(*traced_step(f, init, xs, loop.options.length, 1), init, xs, loop.options)
