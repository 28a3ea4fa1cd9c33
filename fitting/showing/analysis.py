"""All that the command says about one series, as text and as JSON."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctr._base.text import printable
from fitting.curves.notation import from_logarithm, number
from fitting.display import TextTable, aligned, candidate_table, listed, metric_table, percent, size_text
from fitting.model import Model
from fitting.series import Series
from fitting.storage import finite
from fitting.validation import Validation


@dataclass(frozen=True)
class Analysis:
    name: str
    model: Model
    validation: Validation | None = None
    predict: tuple[float, ...] = ()
    budget: float | None = None
    level: float = 0.9
    skipped_lines: tuple[int, ...] = ()
    size_name: str = ""
    time_name: str = ""
    counted: str = "line"
    """These three are as in a reader's `Group`."""

    @property
    def size_label(self) -> str:
        return self.size_name or "size p"

    @property
    def time_label(self) -> str:
        return "time (s)" if self.time_name.lower() == "seconds" else self.time_name or "time"

    @property
    def all_runs(self) -> Series:
        """Those of the model, then the held-out ones."""
        return self.model.runs + self.validation.runs if self.validation else self.model.runs

    @property
    def notes(self) -> list[str]:
        skipped = f"Runs that failed or lack a time or size were left out: {self.counted} {listed(self.skipped_lines)}."
        return self.model.notes + [skipped] * bool(self.skipped_lines)

    @property
    def contradictions(self) -> list[str]:
        """Runs that speak against the largest size: single ones, held-out ones, or all of them in a plain fit."""
        if self.budget is None:
            return []
        runs, largest, found = self.all_runs, self.model.largest_size(self.budget), []
        late = runs.where((runs.sizes <= largest) & (runs.times > self.budget))
        if len(late):
            worst = late.times.argmax()
            took = f"{'at least ' * bool(late.timed_out[worst])}{number(late.times[worst])}"
            found.append(f"But a run at p = {size_text(late.sizes[worst])} took {took}.")
        early = runs.where((runs.sizes > largest) & (runs.limits <= self.budget) & ~runs.timed_out)
        if len(early):
            found.append(f"But a run at p = {size_text(early.sizes.max())} was within the budget.")
        return found

    def text(self) -> str:
        title = f"{printable(self.name)}: " if self.name else ""
        meanings = [f"{symbol} is {name!r}" for symbol, name in (("p", self.size_name), ("t", self.time_name)) if name]
        head = [f"{title}t(p) = {self.model.text()}", *[f"{', and '.join(meanings)}."] * bool(meanings), *self.notes]
        return "\n\n".join("\n".join(block) for block in [head, *self.model_blocks(), *self.outcome_blocks()])

    def model_blocks(self) -> list[list[str]]:
        columns = {"training": self.model.metrics}
        if self.validation and self.validation.metrics:
            columns["held out"] = self.validation.metrics
        return [aligned(candidate_table(self.model)), aligned(metric_table(self.model, columns))]

    def outcome_blocks(self) -> list[list[str]]:
        blocks = []
        if self.validation:
            blocks.append(self._held_out_lines(self.validation) + aligned(self._robustness_table(self.validation)))
        if self.predict:
            blocks.append(aligned(self._prediction_table()))
        if self.budget is not None:
            typical, safe = (_size_limit(self.model.largest_size(self.budget, level)) for level in (None, self.level))
            safely = f"by the upper end of the {percent(self.level)} interval"
            blocks.append([f"Largest size within {number(self.budget, 10)}: {typical}; {safely}: {safe}"])
            blocks[-1] += self.contradictions
        return blocks

    def to_dict(self) -> dict[str, Any]:
        """A number that is infinite or undefined is null."""
        model = self.model
        low, high = model.interval(self.predict, self.level)
        document = {
            "name": self.name,
            "size_name": self.size_name,
            "time_name": self.time_name,
            **_formula(model),
            "metric": model.settings.metric.name,
            "metrics": _finite_values(model.metrics),
            "candidates": [
                {"family": entry.family, "probability": entry.probability, "formula": entry.curve.text()}
                for entry in model.candidates
            ],
            "outliers": np.unique(model.runs.sizes[model.outliers]).tolist(),
            "start_up": np.unique(model.runs.sizes[model.start_up]).tolist(),
            "timed_out_runs": int(model.runs.timed_out.sum()),
            "skipped_lines": list(self.skipped_lines),
            "notes": self.notes + self.contradictions,
            "level": self.level,
            "predictions": [
                _finite_values(dict(zip(("size", "time", "low", "high", "log10_time"), row, strict=True)))
                for row in zip(
                    self.predict, model.predict(self.predict), low, high, model.curve.log10(self.predict), strict=True
                )
            ],
        }
        if self.budget is not None:
            typical, safe = model.largest_size(self.budget), model.largest_size(self.budget, self.level)
            document["budget"] = _finite_values({"time": self.budget, "largest_size": typical, "safe_size": safe})
        if self.validation:
            document["held_out"] = {
                "runs": len(self.validation.runs),
                "error": finite(self.validation.error),
                "coverage": finite(self.validation.coverage),
                "contradicted_bounds": self.validation.contradicted_bounds,
                "metrics": _finite_values(self.validation.metrics),
                "robust": _formula(self.validation.robust),
            }
        return document

    def _held_out_lines(self, validation: Validation) -> list[str]:
        lines, interval = [], f"the {percent(self.level)} interval"
        if finished := len(validation.runs.finished):
            factor = from_logarithm(validation.error * math.log(10))
            covered = round(validation.coverage * finished)
            lines.append(
                f"Held out: off by a factor of {factor} on average; {covered} of {finished} within {interval}."
            )
        if validation.contradicted_bounds:
            lines.append(f"Held-out time-outs above {interval}: {validation.contradicted_bounds}.")
        return lines

    def _robustness_table(self, validation: Validation) -> TextTable:
        before, after = self.model.coefficients, validation.robust.coefficients
        rows = [[name, number(before[name]), number(after[name])] for name in before]
        return [["robustness", "training", "all runs"], *rows]

    def _prediction_table(self) -> TextTable:
        low, high = self.model.interval(self.predict, self.level)
        times, logs = self.model.predict(self.predict), self.model.curve.log10(self.predict) * math.log(10)
        rows = [
            [size_text(size), number(time) if time < math.inf else from_logarithm(log), f"{number(a)} to {number(b)}"]
            for size, time, log, a, b in zip(self.predict, times, logs, low, high, strict=True)
        ]
        return [["p", "time", f"{percent(self.level)} interval"], *rows]


def _size_limit(size: float) -> str:
    if size in (0, math.inf):
        return "no limit" if size else "none"
    return str(math.floor(size)) if size >= 1000 else number(math.floor(size * 100) / 100, 5)


def _formula(model: Model) -> dict[str, Any]:
    coefficients = _finite_values(model.coefficients)
    return {"family": model.family, "formula": model.text(), "latex": model.latex(), "coefficients": coefficients}


def _finite_values(values: dict[str, float]) -> dict[str, float | None]:
    return {name: finite(value) for name, value in values.items()}
