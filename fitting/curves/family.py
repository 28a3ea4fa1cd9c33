"""What a family of runtime models is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fitting.series import Floats


class Belief(NamedTuple):
    """One part of a prior: a normal distribution with its weight. With no spread, the value itself."""

    weight: float
    value: float
    spread: float = 0.0


@dataclass(frozen=True)
class Parameter:
    """An axis of the search, and where real programs lie on it. With no `prior`, anywhere in the range."""

    name: str
    low: float
    high: float
    prior: tuple[Belief, ...] = ()

    @property
    def beliefs(self) -> tuple[Belief, ...]:
        parts = 5
        width = (self.high - self.low) / parts
        even = tuple(Belief(1, self.low + (part + 0.5) * width, width / 2) for part in range(parts))
        return self.prior or even


class Family:
    """Runtimes of the form c0 + c1 * g(p). A subclass sets `name` and `parameters`, and defines `log_growth`."""

    name: str
    parameters: tuple[Parameter, ...] = ()
    weight: float = 0.1
    """The share of programs expected to be of this family, before any measurement."""
    is_explosive: bool = False
    """True if g outgrows every polynomial. After a turn, it then takes three sizes to believe in this family."""
    has_offset: bool = True
    """False if c0 is always 0."""

    log_growth: Callable[..., Floats]
    """`log_growth(p, **shape)` is ln g(p). The arguments are arrays that broadcast against each other."""

    def text(self, shape: dict[str, float]) -> str:
        """g(p) in plain text."""
        return f"{self.name}({', '.join(['p', *(f'{name}={value:.4g}' for name, value in shape.items())])})"

    def latex(self, shape: dict[str, float]) -> str:
        return r"\mathrm{" + self.text(shape).replace("_", r"\_") + "}"

    def shape(self, point: Floats, size: float) -> dict[str, Floats]:
        """The arguments of `log_growth` at a point of the search (last axis: `parameters`).

        Override this and `point` to search along other axes than the formula's. `size` is the largest one measured.
        """
        return {parameter.name: point[..., axis] for axis, parameter in enumerate(self.parameters)}

    def point(self, shape: dict[str, Floats], size: float) -> Floats:
        """The inverse of `shape`."""
        return np.stack([shape[parameter.name] for parameter in self.parameters], axis=-1)

    def log_growth_at(self, point: Floats, size: float, sizes: Floats) -> Floats:
        """ln g for many points of the search at once. The result's last axis is `sizes`."""
        shape = {name: value[..., None] for name, value in self.shape(point, size).items()}
        return self.log_growth(sizes, **shape) + np.zeros((*point.shape[:-1], 1))
