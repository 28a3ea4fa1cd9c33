"""One primitive, through which JAX transforms a loop before it is planned. Its rules ask its `ScanOperation`.

`jax.custom_vjp` would not do. It has no forward mode, and `vmap` would multiply its buffers unseen.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir, partial_eval

from ctr._base.errors import InputError
from ctr.jax.graph import effect_names, live_jaxpr
from ctr.jax.lists import Mask, Values, pick
from ctr.jax.loop import Scan

Function = Callable[..., Any]
primitive = core.Primitive("ctr_scan")
primitive.multiple_results = True


class ScanOperation(ABC):
    """What `function` computes of a loop. It takes and gives flat lists of arrays."""

    def __init__(self, loop: Scan, function: Function) -> None:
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

    def pruned(self, used: Mask) -> tuple[ScanOperation, Mask]:
        """Return an operation without results that nothing uses, and which ones it has. XLA would keep them."""
        return self, [True] * len(used)

    def types(self) -> tuple[Values, Any]:
        return self.traced.out_avals, self.traced.effects

    @abstractmethod
    def jvp(self, primals: Values, tangents: Values, perturbed: Mask) -> tuple[Values, Values]:
        """Only the tangents of the perturbed operands are given. One that is returned may be None, for zero."""

    @abstractmethod
    def batch(self, vmap: Function, count: int, operands: Values, axes: Values) -> tuple[Values, Values]:
        """Return the results and their axes, for a batch of `count` over which `vmap(f, in_axes, out_axes)` maps."""

    def transpose(self, cotangents: Values, operands: Values) -> Values:
        raise InputError("a loop is transposed only as part of a derivative; use jax.vjp for jax.linear_transpose")


def _jvp_rule(primals: Values, tangents: Values, *, operation: ScanOperation, **_: Any) -> tuple[Values, Values]:
    perturbed = [not isinstance(each, ad.Zero) and each.dtype != jax.dtypes.float0 for each in tangents]
    results, moved = operation.jvp(primals, pick(tangents, perturbed), perturbed)
    pairs = zip(results, moved, strict=True)
    return results, [ad.Zero(jax.typeof(result).to_tangent_aval()) if dot is None else dot for result, dot in pairs]


def _batch_rule(
    axis: Any, operands: Values, axes: Values, *, operation: ScanOperation, **_: Any
) -> tuple[Values, Values]:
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
