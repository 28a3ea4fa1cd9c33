"""Sizes and costs with their units."""

import re
from decimal import Decimal
from fractions import Fraction

from ctr._base.errors import InputError, quoted
from ctr._base.exact import read_number
from ctr._base.text import printable

LEAST = "min"
"""The bound that stands for the least memory."""
_BYTES = {"b": 1, "byte": 1, "bytes": 1}
_BYTES |= {f"{prefix}b": 1000**power for power, prefix in enumerate("kmgtp", 1)}
_BYTES |= {f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgtp", 1)}
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0}
_QUANTITY = re.compile(r"\s*([+-]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[+-]?\d{1,9})?)\s*([a-z%]*)\s*", re.IGNORECASE)


def bytes_in(unit: str | None) -> int | None:
    """How many bytes a unit such as MiB is, or None if it is no unit of bytes."""
    return _BYTES.get((unit or "").lower())


def seconds_in(unit: str | None) -> Fraction | None:
    """How many seconds a unit such as ms is, or None if it is no unit of time."""
    return Fraction(str(_SECONDS[unit])) if unit in _SECONDS else None


def split_quantity(text: str) -> tuple[Fraction, str] | None:
    """The number and the unit of a text such as `1.5 GiB`."""
    match = _QUANTITY.fullmatch(text)
    return (Fraction(read_number(Decimal(match[1]))), match[2]) if match else None


def parse_bound(text: str) -> tuple[Fraction, str]:
    """A memory bound's number and unit. The unit may be empty, `%`, LEAST, a unit of bytes, or a tree's own."""
    if text.strip().lower() == LEAST:
        return Fraction(1), LEAST
    quantity = split_quantity(text)
    if not quantity or quantity[1] == LEAST:
        raise not_a_bound(text)
    return quantity


def not_a_bound(text: str) -> InputError:
    return InputError(f"{quoted(text)} is not a number, a size such as 1.5GiB, a share such as 40%, or min")


def parse_bytes(text: str) -> int:
    """Whole bytes from a size such as `1.5GiB`, `2 GB` or `4096`."""
    quantity = split_quantity(text)
    factor = quantity and bytes_in(quantity[1] or "B")
    if not quantity or not factor:
        raise InputError(f"{quoted(text)} is not a size such as 1.5GiB or 2GB")
    return int(quantity[0] * factor)


def format_bytes(size: float) -> str:
    for power, unit in reversed(list(enumerate(("KiB", "MiB", "GiB", "TiB", "PiB"), 1))):
        if abs(size) >= 1024**power:
            return f"{size / 1024**power:.4g} {unit}"
    return f"{size:.4g} B"


def format_memory(size: float, unit: str | None) -> str:
    """A size for people: bytes in a fitting multiple, anything else as it is."""
    factor = bytes_in(unit)
    return format_bytes(size * factor) if factor else _with_unit(size, unit)


def format_cost(cost: float, unit: str | None) -> str:
    """A cost for people: times in a fitting multiple, anything else as it is."""
    if unit not in _SECONDS or not cost:
        return _with_unit(cost, unit)
    seconds = cost * _SECONDS[unit]
    shown = next((name for name in ("s", "ms", "us") if seconds >= _SECONDS[name]), "ns")
    return f"{seconds / _SECONDS[shown]:,.4g} {shown}" if seconds < 1000 else f"{seconds:,.0f} s"


def _with_unit(number: float, unit: str | None) -> str:
    return f"{number:,} {printable(unit or '')}".rstrip()
