"""The options of a solve, as users give them."""

from __future__ import annotations

import math
import os
from decimal import Decimal
from fractions import Fraction
from numbers import Integral

from ctr._base.clock import Clock
from ctr._base.errors import InputError, located, quoted
from ctr._base.exact import read_number


def read_clock(time_limit: float | Clock) -> Clock:
    """A command passes its own clock to make several steps share one limit."""
    return time_limit if isinstance(time_limit, Clock) else Clock(read_time_limit(time_limit))


def read_time_limit(seconds: float) -> float:
    with located("time limit"):
        return math.inf if seconds == math.inf else float(read_number(seconds))


def read_gap(gap: float | Decimal) -> Fraction:
    with located("gap"):
        return Fraction(read_number(gap))


def read_threads(threads: int | None) -> int:
    if threads is None:
        return min(4, os.cpu_count() or 1)
    if not isinstance(threads, Integral) or threads < 1:
        raise InputError(f"threads: {quoted(threads)} is not a whole number from 1 up")
    return int(threads)


def read_seed(seed: int) -> int:
    if isinstance(seed, bool) or not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed: {quoted(seed)} is not a whole number from 0 up")
    return int(seed)
