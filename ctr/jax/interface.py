"""What users call."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax import lax

from ctr._base.errors import InputError
from ctr.equal_steps import read_bytes
from ctr.jax.graph import all_equations
from ctr.jax.loop import Options, traced_step
from ctr.jax.operations import Linear, Reversal, scan_traced
from ctr.jax.planning import ScanPlan
from ctr.jax.primitive import primitive
from ctr.jax.table import ALL


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    budget: int | str,
) -> tuple[Any, Any]:
    """`jax.lax.scan`, whose gradient keeps at most `budget` of the loop: bytes, or a text such as "2GiB"."""
    room = read_bytes("budget", budget)
    if jax.config.jax_disable_jit:
        return lax.scan(f, init, xs, length, reverse, unroll)
    closed, structure = traced_step(f, init, xs, length, unroll)
    steps = len(jax.tree.leaves(xs)[0]) if length is None else int(length)
    if steps >= ALL:
        raise InputError(f"length: {steps:,} steps are more than the {ALL - 1:,} that one loop can have; nest two")
    if steps == 0:
        return lax.scan(f, init, xs, length, reverse, unroll)
    at_once = 1 if unroll is False else steps if unroll is True else int(unroll) or steps
    return scan_traced(closed, structure, init, xs, Options(steps, bool(reverse), at_once, room))


def explain(gradient: Callable[..., Any], *args: Any, **kwargs: Any) -> list[ScanPlan]:
    """Return the plan of each loop that a function such as `jax.grad(loss)` reverses. Nothing is compiled or run."""
    plans = list(dict.fromkeys(_plans(jax.make_jaxpr(lambda: gradient(*args, **kwargs))())))
    if not plans:
        raise InputError("the function reverses no ctr.jax.scan; pass its gradient, as in explain(jax.grad(loss), x)")
    return plans


def _plans(closed: Any) -> Iterator[ScanPlan]:
    for eqn in all_equations(closed.jaxpr):
        operation = eqn.params["operation"] if eqn.primitive is primitive else None
        if isinstance(operation, Reversal):
            yield operation.plan
        if isinstance(operation, Reversal | Linear):
            yield from _plans(operation.traced)
