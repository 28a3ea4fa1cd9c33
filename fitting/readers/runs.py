"""What every reader produces."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ctr._base.errors import InputError, quoted
from fitting.series import Series

# Narrower than float(), which also takes "nan", "inf" and "1_0"
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Choices:
    """What the user said about the file. None leaves the choice to the reader."""

    size: str | None = None
    time: str | None = None
    group: Sequence[str] | None = None
    timed_out: str | None = None
    decimal: str | None = None

    def refuse_all_but(self, kind: str, *allowed: str) -> None:
        for name, value in vars(self).items():
            if value is not None and name not in allowed:
                raise InputError(f"--{name.replace('_', '-')} can be given only in a CSV file, and this is {kind}")


class TimedRun(NamedTuple):
    line: int
    size: float
    time: float
    timed_out: bool = False
    held_out: bool = False


@dataclass
class Group:
    """One series of a file, and the lines of runs that have no time, such as those that crashed."""

    runs: list[TimedRun] = field(default_factory=list)
    skipped_lines: list[int] = field(default_factory=list)
    size_name: str = ""
    time_name: str = ""
    """What the file calls the two, with the unit where it is known."""
    counted: str = "line"
    """What the numbers in `runs` and `skipped_lines` count: lines, or the entries of a JSON list."""
    fault: str | None = None
    """Why the series cannot be read. Asking for its runs then raises this."""

    @contextmanager
    def keeping_faults(self) -> Iterator[None]:
        """A bad value costs its own series, and no other."""
        try:
            yield
        except InputError as error:
            self.fault = self.fault or str(error)

    def add(self, line: int, size: str, time: str, timed_out: bool = False, held_out: bool = False) -> None:
        """A time written as ">60" is a lower bound. No formula has a value at size 0, so such a run is left out."""
        time = time.strip()
        timed_out = timed_out or time.startswith(">")
        with self.keeping_faults():
            place = f"{self.counted} {line}"
            numbers = read_amount(size, "size", place), read_amount(time.removeprefix(">"), "time", place)
            if numbers[0] and (numbers[1] or not timed_out):
                self.runs.append(TimedRun(line, *numbers, timed_out, held_out))
            else:
                self.skipped_lines.append(line)

    @property
    def training(self) -> Series:
        return self._series([run for run in self.runs if not run.held_out])

    @property
    def held_out(self) -> Series:
        return self._series([run for run in self.runs if run.held_out])

    def add_untimed_time_outs(self, lines_and_sizes: list[tuple[int, float]]) -> None:
        """A run that was stopped at an unrecorded limit lasted at least as long as the others under that limit."""
        if longest := max((run.time for run in self.runs), default=0):
            self.runs += [TimedRun(line, size, longest, timed_out=True) for line, size in lines_and_sizes]
        else:
            self.skipped_lines += [line for line, _ in lines_and_sizes]

    def holding_out_above(self, size: float) -> "Group":
        return replace(self, runs=[run._replace(held_out=run.held_out or run.size > size) for run in self.runs])

    @property
    def place(self) -> str:
        """Where in the file the training runs are."""
        lines = [run.line for run in self.runs if not run.held_out] + self.skipped_lines or [self.runs[0].line]
        several = "lines" if self.counted == "line" else "entries"
        return f"{self.counted} {lines[0]}" if len(set(lines)) == 1 else f"{several} {min(lines)} to {max(lines)}"

    def _series(self, runs: list[TimedRun]) -> Series:
        if self.fault:
            raise InputError(self.fault)
        _, sizes, times, timed_out, _ = np.array(runs, dtype=float).reshape(-1, len(TimedRun._fields)).T
        return Series(sizes, times, timed_out.astype(bool))


def new_groups() -> defaultdict[str, Group]:
    return defaultdict(Group)


def at_line(line: int, cause: str) -> InputError:
    return InputError(f"line {line}: {cause}")


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def read_amount(text: str, what: str, place: str) -> float:
    """A number from 0 up."""
    text = text.strip()
    if not is_number(text):
        advice = "; write it like 1234.5, with no unit or thousands separator" if re.search(r"\d", text) else ""
        cause = f"{quoted(text)} is not a number{advice}" if text else "is missing"
        raise InputError(f"{place}: the {what} {cause}")
    if not 0 <= float(text) < math.inf:
        raise InputError(f"{place}: the {what} must be positive and finite, not {quoted(text)}")
    return float(text)
