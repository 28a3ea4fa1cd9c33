"""What each budget costs a training step. It lies here so that `ctr.torch` can make one and `ctr.plot` can draw it."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from typing import NamedTuple

from ctr._base.notebook import ShownAsHtml
from ctr._base.units import bytes_in, format_bytes

HEADER = ("budget", "of plain", "slowdown", "extra FLOPs", "")


class Option(NamedTuple):
    """What a plan is predicted to cost."""

    budget: int
    """In bytes."""
    slowdown: float
    extra_flops: float
    """As a share of the plain step's."""


@dataclass(frozen=True, repr=False)
class TradeOff(ShownAsHtml):
    options: tuple[Option, ...]
    """From the least memory to the plain step."""
    planned: Option
    floor: int
    """What no checkpointing can save."""

    def rows(self) -> list[tuple[str, ...]]:
        """Under HEADER."""
        least, plain = self.options[0], self.options[-1]
        marks = (("the least", least), ("this plan", self.planned), ("nothing recomputed", plain))
        return [
            (
                _rounded_up(option.budget),
                f"{100 * option.budget / plain.budget:.0f} %",
                f"{option.slowdown:.2f}x",
                f"{100 * option.extra_flops:.1f} %",
                ", ".join(mark for mark, marked in marks if marked == option),
            )
            for option in sorted({*self.options, self.planned})
        ]

    def __repr__(self) -> str:
        lines = ("".join(f"{cell:>13}" for cell in row[:-1]) + f"  {row[-1]}" for row in (HEADER, *self.rows()))
        return "\n".join(line[2:].rstrip() for line in lines)


def _rounded_up(size: int) -> str:
    """So that the figure is enough when it is given as a budget."""
    unit = format_bytes(size).split()[1]
    return f"{Context(4, ROUND_CEILING).divide(size, bytes_in(unit) or 1).normalize():f} {unit}"
