"""Measured runs: a size, a time, and whether that time is only a bound."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctr._base.errors import InputError

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

LEAST_SIZES = 3


def positive(values: ArrayLike, what: str, or_zero: bool = False) -> Floats:
    """`values` as an array with at least one axis, refused unless all are finite and above zero."""
    try:
        array = np.array(values, dtype=float, ndmin=1)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"each {what} must be a number: {error}") from None
    wrong = np.flatnonzero(~(np.isfinite(array) & (array >= 0 if or_zero else array > 0)))
    if wrong.size:
        place = f" (at index {wrong[0]})" if array.size > 1 else ""
        raise InputError(f"a {what} must be positive and finite, not {array.flat[wrong[0]]:g}{place}")
    return array


@dataclass(frozen=True, eq=False)
class Series:
    """Runs, in any order. A size may repeat.

    A run that `timed_out` took at least its time. One with a time of 0 was `too_fast` for the timer.
    """

    sizes: Floats
    times: Floats
    timed_out: Flags

    @classmethod
    def of(cls, sizes: ArrayLike, times: ArrayLike, timed_out: ArrayLike | None = None) -> "Series":
        """Checked runs. `times` holds a number, or a row of repetitions, for each size; `timed_out` likewise."""
        size_array = positive(sizes, "size")
        if size_array.ndim != 1:
            raise InputError(f"sizes must be a flat list, not of shape {size_array.shape}")
        rows = _rows(times, len(size_array), "times")
        counts = [row.size for row in rows]
        flat_times = positive(np.concatenate(rows) if rows else [], "time", or_zero=True)
        flags = np.zeros(len(flat_times), dtype=bool)
        if timed_out is not None and rows:
            flag_rows = _rows(timed_out, len(rows), "timed_out")
            if any(row.size not in (1, count) for row, count in zip(flag_rows, counts, strict=True)):
                raise InputError("timed_out must have one flag for each size, or one for each repetition")
            marks = np.concatenate([np.broadcast_to(row, n) for row, n in zip(flag_rows, counts, strict=True)])
            if not np.isin(marks, (0, 1)).all():
                raise InputError("timed_out must hold only true and false")
            flags = marks.astype(bool)
            positive(flat_times[flags], "time limit")
        return cls(np.repeat(size_array, counts), flat_times, flags)

    def __len__(self) -> int:
        return len(self.sizes)

    def __add__(self, other: "Series") -> "Series":
        return Series(
            np.concatenate([self.sizes, other.sizes]),
            np.concatenate([self.times, other.times]),
            np.concatenate([self.timed_out, other.timed_out]),
        )

    def where(self, keep: Flags) -> "Series":
        return Series(self.sizes[keep], self.times[keep], self.timed_out[keep])

    @property
    def too_fast(self) -> Flags:
        return self.times == 0

    @property
    def sides(self) -> Floats:
        """Where the true time lies: above `limits` (1), below (-1), or on it (0)."""
        return self.timed_out.astype(float) - self.too_fast

    @property
    def limits(self) -> Floats:
        """The times, with the shortest that the timer did show in place of 0."""
        shown = self.times[~self.too_fast]
        return np.where(self.too_fast, shown.min() if shown.size else 0, self.times)

    @property
    def finished(self) -> "Series":
        """The runs whose time is known."""
        return self.where(self.sides == 0)

    def check_enough_sizes(self) -> None:
        found = len(np.unique(self.finished.sizes))
        if found < LEAST_SIZES:
            bounds = " (runs that timed out are only lower bounds)" * bool(self.timed_out.any())
            bounds += " (times of 0 are only upper bounds)" * bool(self.too_fast.any())
            raise InputError(f"too few sizes: a fit needs finished runs at {LEAST_SIZES} sizes, found {found}{bounds}")


def _rows(values: Any, expected: int, what: str) -> list[Floats]:
    try:
        rows = [np.asarray(row, dtype=float).ravel() for row in values]
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{what} must be a list of numbers, or of lists of numbers: {error}") from None
    if len(rows) != expected:
        raise InputError(f"there are {expected} sizes but {len(rows)} entries in {what}")
    return rows
