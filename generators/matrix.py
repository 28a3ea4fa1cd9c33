"""Build matrices: every combination of some named properties, with seeds as one more axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

import networkx as nx

from generators.constructors import Constructor
from generators.errors import GeneratorError
from generators.family import Family, find_family


class Configuration(NamedTuple):
    """One element of a build matrix."""

    parameters: dict[str, Any]
    seed: int


class BuildMatrix:
    """Iterating gives the configurations, with the first property changing slowest and the seed fastest."""

    def __init__(self, properties: Mapping[str, Iterable[Any]], seeds: Iterable[int] = (0,)) -> None:
        if "seed" in properties:
            raise GeneratorError("'seed' cannot be a property of the matrix; give `seeds` instead")
        self.properties = {name: _axis(name, values) for name, values in properties.items()}
        self.seeds = _axis("seeds", seeds)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*map(len, self.properties.values()), len(self.seeds))

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __iter__(self) -> Iterator[Configuration]:
        for *values, seed in product(*self.properties.values(), self.seeds):
            yield Configuration(dict(zip(self.properties, values, strict=True)), seed)

    def trees(self, family: str | Family | Callable[..., Constructor]) -> Iterator[tuple[Configuration, nx.DiGraph]]:
        """Each configuration with its tree, built one at a time. All the values are checked before the first."""
        if isinstance(family, str):
            family = find_family(family)
        elif not isinstance(family, Family):
            family = Family(family)
        family.check(self.properties)
        return ((configuration, family(configuration.seed, **configuration.parameters)) for configuration in self)


def _axis(name: str, values: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise GeneratorError(f"{name!r} must be a list of values, got {values!r}")
    if not (axis := tuple(values)):
        raise GeneratorError(f"{name!r} has no values")
    return axis
