"""What every reader produces."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ctr._base.errors import InputError
from fitting.series import Series

# Narrower than float(), which also takes "nan", "inf" and "1_0"
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


class Run(NamedTuple):
    line: int
    size: float
    time: float
    timed_out: bool = False
    held_out: bool = False


@dataclass
class Group:
    """One series of a file, and the lines of runs that have no time, such as those that crashed."""

    runs: list[Run] = field(default_factory=list)
    skipped_lines: list[int] = field(default_factory=list)

    @property
    def training(self) -> Series:
        return self._series([run for run in self.runs if not run.held_out])

    @property
    def held_out(self) -> Series:
        return self._series([run for run in self.runs if run.held_out])

    def add_untimed_time_outs(self, lines_and_sizes: list[tuple[int, float]]) -> None:
        """A run that was stopped at an unrecorded limit lasted at least as long as the others under that limit."""
        if self.runs:
            longest = max(run.time for run in self.runs)
            self.runs += [Run(line, size, longest, timed_out=True) for line, size in lines_and_sizes]
        else:
            self.skipped_lines += [line for line, _ in lines_and_sizes]

    def holding_out_above(self, size: float) -> "Group":
        return Group([run._replace(held_out=run.held_out or run.size > size) for run in self.runs], self.skipped_lines)

    @property
    def place(self) -> str:
        """Where in the file the training runs are."""
        lines = [run.line for run in self.runs if not run.held_out] + self.skipped_lines or [self.runs[0].line]
        return f"line {lines[0]}" if len(set(lines)) == 1 else f"lines {min(lines)} to {max(lines)}"

    @staticmethod
    def _series(runs: list[Run]) -> Series:
        _, sizes, times, timed_out, _ = np.array(runs, dtype=float).reshape(-1, len(Run._fields)).T
        return Series(sizes, times, timed_out.astype(bool))


def new_groups() -> defaultdict[str, Group]:
    return defaultdict(Group)


def at_line(line: int, cause: str) -> InputError:
    return InputError(f"line {line}: {cause}")


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def positive_number(text: str, what: str, line: int) -> float:
    text = text.strip()
    if not is_number(text):
        advice = "; write it like 1234.5, with no unit or thousands separator" if re.search(r"\d", text) else ""
        raise at_line(line, f"the {what} {quoted(text)} is not a number{advice}" if text else f"the {what} is missing")
    if not 0 < float(text) < math.inf:
        raise at_line(line, f"the {what} must be positive and finite, not {quoted(text)}")
    return float(text)


def parse_run(line: int, size: str, time: str, timed_out: bool = False, held_out: bool = False) -> Run:
    """A time written as ">60" is a lower bound."""
    time = time.strip()
    return Run(
        line,
        positive_number(size, "size", line),
        positive_number(time.removeprefix(">"), "time", line),
        timed_out or time.startswith(">"),
        held_out,
    )
