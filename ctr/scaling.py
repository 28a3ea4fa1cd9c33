"""From a sweep: each solver's time against the size of the tree, and the largest tree within a budget."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from ctr._base.errors import InputError, located, unknown
from ctr._base.extras import require_own
from ctr._base.kernels import MOST_INTERPRETED
from ctr.model.terms import MAX_CALLS
from ctr.solvers import abilities
from ctr.sweep.results import read_results
from ctr.sweep.settings import split_solver

require_own("fitting")

import fitting  # noqa: E402
from fitting.readers.grouping import sets_size  # noqa: E402
from fitting.series import LEAST_SIZES  # noqa: E402

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = "ctr-scaling/1"
FAR = 10
"""A size that is this many times the largest finished one is far beyond the measurements."""
SIZE_LABEL, TIME_LABEL = "size of the tree (calls)", "time to solve (s)"

ResultRow = dict[str, Any]

_SETTINGS = ("solver", "tightness", "requested_bound")
_GAVE_UP = "gave up without a proof"
_FAILURES = {"crashed": "crashed", "out_of_memory": "ran out of memory", "out_of_time": "had no tree in time"}


@dataclass(frozen=True, kw_only=True)
class Scaling(fitting.Analysis):
    """One solver at one choice of settings. The model gives seconds against calls."""

    budget: float
    settings: dict[str, Any]
    runs: fitting.Series
    """All that were timed, the held-out ones too."""
    remarks: tuple[str, ...] = ()
    first_failure: float = math.inf
    """The size of the smallest tree on which the solver crashed, ran out of memory or gave up."""
    reach: float = math.inf
    """The most calls that the solver takes on."""
    switches: tuple[int, ...] = ()
    """The solver changes its method above these numbers of calls."""

    @property
    def contradictions(self) -> list[str]:
        """`warnings` has them, judged by most of the runs at a size."""
        return []

    @property
    def all_runs(self) -> fitting.Series:
        """Also those that were left out of the fit for the solver's change of method."""
        fitted = self.model.runs
        return fitted + self.runs.where(~np.isin(self.runs.sizes, fitted.sizes))

    def largest(self, level: float | None = None) -> float:
        """The most calls that a typical run solves within the budget, or with a `level` the interval's upper end.

        It is 0 if no tree is small enough, and infinite if the model never reaches the budget.
        """
        size = self.model.largest_size(self.budget, level)
        return size if size == math.inf else math.floor(size)

    @property
    def warnings(self) -> list[str]:
        """Reasons to doubt `largest()`."""
        largest, finished, fitted, found = self.largest(), self.runs.finished.sizes, self.model.used.sizes, []
        if largest == math.inf:
            found.append("The time barely grows over the fitted sizes, so it shows no limit. Measure larger trees.")
        elif largest > FAR * finished.max():
            found.append(f"The prediction is {largest / finished.max():,.0f} times the largest tree that finished.")
        elif 0 < largest < fitted.min():
            found.append("The prediction is smaller than any tree that was fitted.")
        for switch in self.switches:
            if largest and min(largest, fitted.min()) <= switch < max(largest, fitted.max()):
                found.append(f"The solver changes its method above {switch:,} calls, and the formula spans that.")
        if largest > MAX_CALLS:
            found.append(f"A tree file holds at most {MAX_CALLS:,} calls.")
        if largest > self.reach:
            found.append(f"The integer program is not built for more than {self.reach:,} calls.")
        if self.first_failure <= largest and self.first_failure < math.inf:
            found.append(f"A run already failed or gave up at {self.first_failure:,} calls.")
        sizes, index, counts = np.unique(self.runs.sizes, return_inverse=True, return_counts=True)
        mostly_late = np.bincount(index, self.runs.times > self.budget) > counts / 2
        mostly_in_time = np.bincount(index, (self.runs.times <= self.budget) & ~self.runs.timed_out) > counts / 2
        if len(late := sizes[mostly_late & (sizes <= largest)]):
            found.append(f"Most runs at {late[0]:,.0f} calls took longer than the budget.")
        if len(in_time := sizes[mostly_in_time & (sizes > largest)]):
            found.append(f"Most runs at {in_time[-1]:,.0f} calls finished within the budget.")
        return found

    @property
    def notes(self) -> list[str]:
        return [*self.warnings, *self.remarks, *super().notes]

    def to_dict(self) -> dict[str, Any]:
        """A size without a limit is null."""
        sizes = {"largest_calls": self.largest(), "safe_calls": self.largest(self.level)}
        return {
            "name": self.name,
            "settings": self.settings,
            **{key: None if size == math.inf else size for key, size in sizes.items()},
            "warnings": self.warnings,
            "fit": super().to_dict(),
        }


@dataclass(frozen=True)
class Study:
    budget: float
    unfinished_cells: int
    series: list[Scaling] = field(default_factory=list)
    unfitted: dict[str, str] = field(default_factory=dict)
    """Why, by the name of the series."""
    runs: dict[str, fitting.Series] = field(default_factory=dict)
    """Of every series, fitted or not."""

    def figure(
        self, width: float | None = None, height: float | None = None, title: bool = True, log: str | None = None
    ) -> Figure:
        """All solvers in one chart. `width` and `height` are in inches; `log` names the logarithmic axes."""
        shown: dict[str, fitting.Analysis | fitting.Series] = {name: own for name, own in self.runs.items() if len(own)}
        shown |= {entry.name: entry for entry in self.series}
        # A setting that all series share goes into the title, and leaves the legend short.
        words = [name.split(" ") for name in shown]
        shared = [word for word in words[0][1:] if "=" in word and all(word in own for own in words)] if words else []
        names = [" ".join(word for word in own if word not in shared) for own in words]
        longest = max((own.times.max() for own in self.runs.values() if len(own)), default=0)
        return fitting.draw(
            dict(zip(names, shown.values(), strict=True)),
            width=width,
            height=height,
            title=", ".join(["Time to solve", *shared]) if title else None,
            log=log,
            size_label=SIZE_LABEL,
            time_label=TIME_LABEL,
            budget=self.budget if self.budget <= FAR * longest else None,
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "budget": self.budget,
            "series": [entry.to_dict() for entry in self.series],
            "unfitted": self.unfitted,
            "unfinished_cells": self.unfinished_cells,
        }


def study(
    database: str | PathLike[str], budget: float = 60, hold_out_above: float = math.inf, by: Sequence[str] = ()
) -> Study:
    """Fit a model for each solver, bound and parameter value of a sweep.

    Seeds are repetitions. Tree files, and parameters that change the number of calls, are pooled into the size unless
    `by` names them. Trees of more than `hold_out_above` calls are kept out of the fit, and test it.
    """
    if not 0 < budget < math.inf:
        raise InputError(f"budget: {budget:g} is not a positive number of seconds")
    if not hold_out_above > 0:
        raise InputError(f"the size to hold out above must be positive, not {hold_out_above:g}")
    results = read_results(database)
    rows = [dict(zip(results.columns, values, strict=True)) for values in zip(*results.columns.values(), strict=True)]
    with located(database):
        if not rows:
            raise InputError("no cell has finished")
        axes = [axis for axis in results.axes if axis != "seed"]
        for axis in by:
            if axis not in results.axes:
                raise unknown("axis", axis, results.axes)
    pooled = [axis for axis in axes if axis not in (*_SETTINGS, *by) and _sets_size(axis, results.axes, rows)]
    apart = [axis for axis in dict.fromkeys(["solver", *axes, *by]) if axis not in pooled]
    named = [axis for axis in apart[1:] if axis in _SETTINGS or len(results.axes[axis]) > 1]

    found = Study(budget, results.cells - len(rows))
    groups = _grouped(rows, apart)
    for values in sorted(groups, key=lambda values: results.axes["solver"].index(values[0])):
        settings = dict(zip(apart, values, strict=True))
        name = " ".join([settings["solver"], *(f"{axis}={settings[axis]}" for axis in named)])
        found.runs[name] = _runs(_timed(groups[values]))
        try:
            found.series.append(_fit(name, settings, groups[values], pooled, budget, hold_out_above))
        except InputError as error:
            found.unfitted[name] = str(error)
    return found


def _grouped(rows: Iterable[ResultRow], columns: Sequence[str]) -> dict[tuple[Any, ...], list[ResultRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[column] for column in columns)].append(row)
    return groups


def _sets_size(axis: str, axes: Iterable[str], rows: list[ResultRow]) -> bool:
    """Whether the number of calls changes along this axis while the others stand still."""
    others = ([row[other] for row in rows] for other in axes if other != axis)
    return axis in ("tree", "calls") or sets_size(others, [row["calls"] for row in rows])


def _left_out_because(row: ResultRow) -> str | None:
    """Why a run says nothing on how long a solution takes."""
    if row["timed_out"]:
        return None
    if row["status"] == "infeasible":
        return "had a bound that nothing fits"
    if row["status"] in ("feasible", "unknown") and abilities(split_solver(row["solver"])[0]).proves:
        return _GAVE_UP
    return _FAILURES.get(row["status"])


def _timed(rows: list[ResultRow]) -> list[ResultRow]:
    """Cells with equal trees share one run, which is no repetition."""
    timed = [row for row in rows if not _left_out_because(row)]
    return [equal[0] for equal in _grouped(timed, ["fingerprint", "bound", "seed"]).values()]


def _runs(rows: list[ResultRow]) -> fitting.Series:
    return fitting.Series.of(*([row[column] for row in rows] for column in ("calls", "seconds", "timed_out")))


def _fit(
    name: str, settings: ResultRow, rows: list[ResultRow], pooled: list[str], budget: float, largest_fitted: float
) -> Scaling:
    left_out = Counter(filter(None, map(_left_out_because, rows)))
    remarks = [f"Left out: {count} of {len(rows)} runs {cause}." for cause, count in left_out.items()]
    timed = _timed(rows)
    runs = _runs(timed)
    training, held_out = runs.where(runs.sizes <= largest_fitted), runs.where(runs.sizes > largest_fitted)
    switches = _switches(rows[0])
    for switch in reversed(switches):
        later = training.where(training.sizes > switch)
        if len(later) < len(training) and len(np.unique(later.finished.sizes)) >= LEAST_SIZES:
            remarks.append(f"Left out: trees of up to {switch:,} calls, for which the solver has another method.")
            training = later
    try:
        model = fitting.fit(training.sizes, training.times, timed_out=training.timed_out)
    except InputError as error:
        held = [f"Held out: {len(held_out)} of {len(rows)} runs."] if len(held_out) else []
        raise InputError(" ".join([f"{error}.", *held, *remarks])) from None

    validation = None
    if len(held_out):
        validation = fitting.validate(model, held_out.sizes, held_out.times, timed_out=held_out.timed_out)
    elif largest_fitted < math.inf:
        remarks.append(f"Nothing was held out: no timed run has more than {largest_fitted:,.0f} calls.")
    failed = [row["calls"] for row in rows if row["calls"] and _left_out_because(row) and row["status"] != "infeasible"]
    return Scaling(
        name,
        model,
        validation,
        budget=budget,
        size_name=SIZE_LABEL,
        time_name=TIME_LABEL,
        settings=settings,
        runs=runs,
        remarks=(*_differences(timed, pooled), *remarks),
        first_failure=min(failed, default=math.inf),
        reach=_reach(rows[0]),
        switches=switches,
    )


def _differences(rows: list[ResultRow], pooled: list[str]) -> list[str]:
    """What sets the runs of one series apart, beyond their size and seed."""
    found = []
    if varied := [axis for axis in pooled if axis != "calls" and len({row[axis] for row in rows}) > 1]:
        found.append(f"Pooled by their number of calls: trees that differ in {' and '.join(map(repr, varied))}.")
    if (versions := len({row["solver_version"] for row in rows})) > 1:
        found.append(f"Pooled: runs of {versions} versions of the solver.")
    if empty := sum(row["status"] == "unknown" and not row["timed_out"] for row in rows):
        found.append(f"In {empty} of {len(rows)} runs the solver ended without a scheme. Their times count.")
    return found


def _switches(row: ResultRow) -> tuple[int, ...]:
    """The solver's own, and that of the replay and the least memory, which are part of every solver's time."""
    own = 0 if row["tie"] else abilities(split_solver(row["solver"])[0]).changes_method_above
    return tuple(sorted({own, MOST_INTERPRETED} - {0}))


def _reach(row: ResultRow) -> float:
    """With ties only distinct calls count, and a sweep does not record how many there are."""
    solver, results = split_solver(row["solver"])
    return math.inf if row["tie"] else abilities(solver).reach(results)
