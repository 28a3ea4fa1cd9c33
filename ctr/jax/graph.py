"""A step as a flat list of operators, any part of which can be run, and the cheapest values to keep of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from math import prod
from typing import Any

import jax
import networkx as nx
from jax import lax
from jax.extend import core
from jax.interpreters import partial_eval

from ctr.jax.lists import Values, size

_VIEWS = {"broadcast_in_dim", "convert_element_type", "copy", "reshape", "slice", "split", "squeeze", "stop_gradient"}
_DEAR = {"atan2", "cos", "erf", "erf_inv", "exp", "expm1", "log", "log1p", "logistic", "pow", "sin", "tan", "tanh"}
_DEAR |= {"fft", "gather", "random_bits", "rsqrt", "scatter", "scatter-add", "sort", "sqrt"}
_CUBIC = {"cholesky", "eig", "eigh", "lu", "qr", "svd", "triangular_solve"}
_PER_NUMBER, _PER_DEAR_NUMBER = 6, 64
_PRODUCTS = {"conv_general_dilated", "dot_general"}
_UNFUSED = 4
"""How much dearer it is to tape what a product reads or gives, since XLA cannot fuse that with the copy."""
_TURNS = 10
"""What is assumed of a `while_loop`."""
_CALLBACK = 10**7
_LEAST_STAGE = 2**13


def cost(eqn: Any) -> int:
    """Estimate an operator's time, in that of one floating-point operation of a matrix product."""
    name, params = eqn.primitive.name, eqn.params
    shapes: list[Any] = [getattr(var.aval, "shape", ()) for var in (*eqn.invars, *eqn.outvars)]
    if name == "dot_general":
        return 2 * prod(shapes[-1]) * prod(shapes[0][axis] for axis in params["dimension_numbers"][0][0])
    if name == "conv_general_dilated":
        return 2 * prod(shapes[-1]) * prod(shapes[1][axis] for axis in params["dimension_numbers"].rhs_spec[1:])
    if inner := [sum(map(cost, jaxpr.eqns)) for jaxpr in core.jaxprs_in_params(params)]:
        return max(inner) * params.get("length", _TURNS if name == "while" else 1)
    if name in ("pure_callback", "ffi_call"):
        return _CALLBACK
    numbers = 0 if name in _VIEWS else max(map(prod, shapes), default=0)
    return numbers * (_PER_DEAR_NUMBER if name in _DEAR else shapes[0][-1] if name in _CUBIC else _PER_NUMBER)


def live_jaxpr(function: Callable[..., Values], avals: Values) -> Any:
    """Trace a function, and leave out what neither its results nor its effects need."""
    closed = jax.make_jaxpr(function)(*avals)
    return closed.replace(jaxpr=partial_eval.dce_jaxpr(closed.jaxpr, True, instantiate=True)[0])


def all_equations(jaxpr: Any) -> Iterator[Any]:
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in core.jaxprs_in_params(eqn.params):
            yield from all_equations(inner)


def effect_names(effects: Iterable[Any]) -> set[str]:
    """JAX's classes of effects are private. To name an axis, as `psum` does, changes nothing outside."""
    return {type(effect).__name__ for effect in effects} - {"NamedAxisEffect", "InternalMutableArrayEffect"}


def _variables(atoms: Iterable[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


def _is_plain_jit(eqn: Any) -> bool:
    if eqn.primitive is not core.primitives.jit_p:
        return False
    shardings = *eqn.params["in_shardings"], *eqn.params["out_shardings"]
    return not any(isinstance(each, jax.sharding.Sharding) for each in shardings)


def _evaluate(eqns: Iterable[Any], values: dict[Any, Any], wanted: Values, fences: Mapping[Any, Any]) -> list[Any]:
    """Calls of `jit` are written out, since most of `jax.numpy` is one, and a tape may begin inside."""

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for eqn in eqns:
        operands = list(map(read, eqn.invars))
        if _is_plain_jit(eqn):
            results = _written_out(eqn.params["jaxpr"], operands)
        else:
            with eqn.ctx.manager:
                results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
            results = results if eqn.primitive.multiple_results else [results]
        for var, value in zip(eqn.outvars, results, strict=True):
            values[var] = lax.cond(fences[var], lambda x: x, lax.neg, value) if var in fences else value
    return list(map(read, wanted))


def _written_out(closed: Any, operands: Values) -> list[Any]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *operands], strict=True))
    return _evaluate(jaxpr.eqns, values, jaxpr.outvars, {})


class StepGraph:
    def __init__(self, function: Callable[..., Values], avals: Values) -> None:
        nested = live_jaxpr(function, avals)
        self.closed = closed = jax.make_jaxpr(lambda *operands: _written_out(nested, operands))(*avals)
        self.inputs, self.outputs = list(closed.jaxpr.invars), list(closed.jaxpr.outvars)
        self._constants = dict(zip(closed.jaxpr.constvars, closed.consts, strict=True))

    def needed(self, given: Iterable[Any], wanted: Values, effects: bool = False) -> list[Any]:
        """List the operators that lead from the given values to the wanted, and on request all that have effects."""
        known, eqns = set(given), []
        missing = set(_variables(wanted)) - known
        for eqn in reversed(self.closed.jaxpr.eqns):
            if missing.intersection(eqn.outvars) or (effects and effect_names(eqn.effects)):
                eqns.append(eqn)
                missing.update(set(_variables(eqn.invars)) - known)
        return eqns[::-1]

    def cost(self, given: Iterable[Any], wanted: Values) -> int:
        return sum(map(cost, self.needed(given, wanted)))

    @cached_property
    def _stages(self) -> list[Any]:
        """List the fields that one stencil makes and another reads, as the stages of Runge-Kutta are."""
        shifted, stages = set[Any](), list[Any]()
        for eqn in self.closed.jaxpr.eqns:
            reads, is_stencil = shifted.intersection(_variables(eqn.invars)), eqn.primitive.name == "pad"
            stages += reads if is_stencil else ()
            shifted.update(eqn.outvars if reads or is_stencil else ())
        return [var for var in stages if var.aval.dtype.name.startswith("float") and size(var.aval) >= _LEAST_STAGE]

    def run(self, given: Values, values: Values, wanted: Values, effects: bool = False, true: Any = None) -> list[Any]:
        """`true` is a condition that always holds, though XLA cannot know it.

        With it, each stage passes through a `cond`. On a CPU, XLA would else compute all earlier stages again for each.
        """
        known = self._constants | dict(zip(given, values, strict=True))
        fences = dict.fromkeys(self._stages, true) if true is not None and jax.default_backend() == "cpu" else {}
        return _evaluate(self.needed(known, wanted, effects), known, wanted, fences)

    @cached_property
    def _unfused(self) -> set[Any]:
        products = (eqn for eqn in self.closed.jaxpr.eqns if eqn.primitive.name in _PRODUCTS)
        return {var for eqn in products for var in _variables([*eqn.invars, *eqn.outvars])}

    def weight(self, var: Any) -> int:
        """Estimate what taping a value takes, in bytes copied."""
        return size(var.aval) * (_UNFUSED if var in self._unfused else 1)

    def cut(self, free: Values, wanted: Values, price: Callable[[Any], int]) -> list[Any]:
        """Choose the values to keep, so that the wanted follow from them and the free ones at the least cost.

        That cost is the `price` of each value kept, plus the operators that run again. It is a minimum cut, whose far
        side has the operators that run again and the values that they read.
        """
        known = {*free, *self._constants}
        eqns = self.needed(known, wanted)
        makers = {var: number for number, eqn in enumerate(eqns) for var in eqn.outvars}
        readers: list[tuple[Any, Values]] = [*enumerate(eqn.invars for eqn in eqns), ("reverse", wanted)]
        reads = [(var, reader) for reader, atoms in readers for var in _variables(atoms) if var not in known]
        # Numbers in the place of variables make the flow the same in every process.
        nodes = {var: len(eqns) + number for number, var in enumerate(dict.fromkeys(var for var, _ in reads))}
        network = nx.DiGraph([(nodes[var], reader) for var, reader in reads])
        network.add_nodes_from(["forward", "reverse"])
        network.add_edges_from(("forward", number, {"capacity": cost(eqn)}) for number, eqn in enumerate(eqns))
        for var, node in nodes.items():
            network.add_edge(makers.get(var, "forward"), node, capacity=price(var))
        _, (_, far) = nx.minimum_cut(network, "forward", "reverse")
        return [var for var, node in nodes.items() if node in far and makers.get(var) not in far]
