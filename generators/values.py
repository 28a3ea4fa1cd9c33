"""What a size, cost or count may be: a constant, a function of its place in the tree, or a draw."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from numbers import Integral, Real
from typing import Any, Protocol, TypeAlias

import numpy as np

from generators.errors import GeneratorError, unknown

Number: TypeAlias = int | Decimal
Sampler: TypeAlias = Callable[[int, int], Number]  # (depth, index) -> the value there

_LARGEST_BATCH = 4096


class Distribution(Protocol):
    """A frozen scipy distribution, such as `scipy.stats.poisson(3)`."""

    def rvs(self, *, size: int, random_state: np.random.Generator) -> Any: ...


@dataclass(frozen=True)
class Draw:
    """A random value and the precision to which it is rounded. Make one with `draw`."""

    source: Any
    arguments: tuple[float, ...] = ()
    decimals: int = 0


Value: TypeAlias = float | Decimal | Draw | Distribution | Callable[..., Any]


def draw(source: str | Distribution | Callable[..., Any], *arguments: float, decimals: int = 0) -> Draw:
    """A value drawn anew for every vertex, rounded to `decimals` places (-3 gives thousands).

    `source` is a method of `numpy.random.Generator` followed by its arguments, as in `draw("uniform", 1, 9)`, or a
    scipy distribution, or a function such as `lambda rng, depth: rng.poisson(depth)`.
    """
    if isinstance(source, str):
        methods = [name for name in dir(np.random.Generator) if not name.startswith("_")]
        if source not in methods:
            raise unknown("numpy has no distribution", source, methods)
    elif arguments:
        raise GeneratorError("draw takes arguments only after the name of a numpy distribution")
    return Draw(source, arguments, decimals)


def exact(value: object) -> Number:
    """The number as it would be written down, so that tapes of 0.1 and 0.2 add up to 0.3."""
    if type(value) is int and value >= 0:  # the common case, ahead of the slow checks against abstract classes
        return value
    if isinstance(value, Integral | np.bool_):
        if int(value) >= 0:
            return int(value)
    elif isinstance(value, float | Decimal | Real):
        number = value if isinstance(value, Decimal) else Decimal(repr(float(value)))
        if number.is_finite() and number >= 0:
            return int(number) if number == int(number) else number
    raise GeneratorError(f"expected a non-negative number, got {value if isinstance(value, Real) else repr(value)}")


def prepare(value: Value, rng: np.random.Generator) -> Number | Sampler:
    """A constant as an exact number, and anything else as a function of depth and repeat index."""
    source, arguments, decimals = value, (), None
    if isinstance(value, Draw):
        source, arguments, decimals = value.source, value.arguments, value.decimals  # type: ignore[assignment]
        if isinstance(source, str):
            return _batched(lambda size: getattr(rng, value.source)(*arguments, size=size), decimals)
    if hasattr(source, "rvs"):
        return _batched(lambda size: source.rvs(size=size, random_state=rng), decimals)
    if hasattr(source, "sample"):  # scipy's newer random variables, such as scipy.stats.Normal
        return _batched(lambda size: source.sample(size, rng=rng), decimals)
    if callable(source):
        return _function(source, rng, decimals)
    return exact(source)


def _batched(sample: Callable[[int], Any], decimals: int | None) -> Sampler:
    # One scipy draw costs as much as a thousand in a batch.
    def stream() -> Iterator[Number]:
        size = 8
        while True:
            yield from (_rounded(value, decimals or 0) for value in np.asarray(sample(size)).tolist())
            size = min(2 * size, _LARGEST_BATCH)

    draws = stream()
    return lambda _depth, _index: next(draws)


def _function(function: Callable[..., Any], rng: np.random.Generator, decimals: int | None) -> Sampler:
    """Call `function` with those of `depth`, `index` and `rng` that it asks for by name."""
    parameters = inspect.signature(function).parameters
    wanted = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    for name in wanted:
        if name not in ("depth", "index", "rng"):
            raise GeneratorError(f"a function's parameters must be named depth, index or rng, not {name!r}")
    if "rng" in wanted:
        function = partial(function, rng=rng)
        decimals = decimals or 0
    takes_depth, takes_index = "depth" in wanted, "index" in wanted

    def sample(depth: int, index: int) -> Number:
        place = {"depth": depth} if takes_depth else {}
        if takes_index:
            place["index"] = index
        value = function(**place)
        return exact(value) if decimals is None else _rounded(value, decimals)

    return sample


def _rounded(value: object, decimals: int) -> Number:
    if type(value) is int and decimals >= 0:
        return exact(value)
    return exact(round(value, decimals) if isinstance(value, Real | Decimal) else value)
