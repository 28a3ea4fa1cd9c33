"""Find the largest batch or sequence that fits a budget."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import inf, sqrt
from numbers import Integral
from typing import NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer

from ctr._base.errors import InputError, quoted
from ctr._base.text import printable
from ctr._base.units import format_bytes
from ctr.torch.measure.faking import Hardware, hardware_for
from ctr.torch.measure.rehearsal import Rehearsal, Step, device_of
from ctr.torch.measure.survey import Gradients, Survey, Wishes
from ctr.torch.planning.budget import AUTO, is_relative, read_budget
from ctr.torch.planning.costs import StepPrices
from ctr.torch.planning.modelling import check_measured_costs, costs_on, measure
from ctr.torch.planning.planner import plan
from ctr.torch.plans import Plan
from ctr.torch.runtime.identity import unwrapped

_ALL_SIZES = range(1, 2**40)
_MOST_FLAT = 256
"""A step that needs no more at this many times a size does not use its size."""
_PATIENCE = 3
"""After this many guesses that together have not halved the range, it is halved."""


class Trial(NamedTuple):
    """One size that was run. If the step failed, both peaks are None."""

    size: int
    least: int | None
    """The measured peak under the leanest scheme."""
    plain: int | None
    failure: str | None = None

    def __str__(self) -> str:
        if self.least is None or self.plain is None:
            return f"{self.size} {self.failure}"
        return f"{self.size} needs {format_bytes(self.least)} ({format_bytes(self.plain)} without a plan)"


@dataclass(frozen=True, repr=False)
class Largest:
    size: int
    plan: Plan
    """For that size, confirmed by a run."""
    trials: tuple[Trial, ...]
    """From the smallest size up."""

    def __repr__(self) -> str:
        place = [trial.size for trial in self.trials].index(self.size)
        rows = {
            "fits": str(self.trials[place]),
            "next": str(self.trials[place + 1]) if self.trials[place + 1 :] else "none was among the sizes to try",
            "slowdown": f"{self.plan.measured_slowdown:.2f}x, "
            + ("measured" if self.plan.confirmed else "not confirmed"),
        }
        lines = [f"The largest size within {format_bytes(self.plan.budget)} is {self.size}"]
        return "\n".join(map(printable, lines + [f"  {heading:12}{text}" for heading, text in rows.items()]))


def largest(
    model: nn.Module,
    step: Step,
    budget: int | str = AUTO,
    *,
    sizes: Sequence[int] = _ALL_SIZES,
    optimizer: Optimizer | None = None,
    costs: str = "profile",
    accumulate: bool = False,
    native: bool = False,
    device: str | torch.device | None = None,
    ranks: int = 1,
    progress: bool = True,
) -> Largest:
    """The largest of the rising `sizes` at which `step(size)` fits the budget, with the plan for it.

    The size is whatever the step makes of it, such as a batch size or a sequence length. Both the result and the next
    size are run. The other arguments are those of `plan`. Raises BudgetError if not even the smallest size fits.
    """
    check_measured_costs(costs)
    _check_sizes(sizes)
    costs = costs_on(hardware := hardware_for(unwrapped(model), device, ranks), costs)
    if is_relative(budget):
        raise InputError(f'budget: {quoted(budget)} grows with the size; give bytes, a size such as "6GiB", or "auto"')
    if not callable(step):
        raise InputError(f"the step must be a function that takes a size, not {type(step).__name__}")
    limit = read_budget(budget, device_of(unwrapped(model), hardware))
    assert limit is not None

    bracket = _Bracket(sizes, limit)
    while (size := bracket.next_size()) is not None:
        try:
            trial, survey = _try(model, step, size, optimizer, accumulate, native or ranks > 1, hardware)
        except (torch.OutOfMemoryError, MemoryError):
            trial, survey = Trial(size, None, None, "runs out of memory"), None
        except Exception as error:
            # A step that fails at all sizes has a fault. One that fails from some size on has met the model's limit.
            if isinstance(error, InputError) or bracket.fitting is None:
                raise
            message = quoted(str(error).partition("\n")[0])
            trial, survey = Trial(size, None, None, f"raises {type(error).__name__}: {message}"), None
        bracket.add(trial, survey)
        if progress:
            print(printable(f"ctr.torch: size {trial}"), file=sys.stderr, flush=True)
    size = sizes[0] if bracket.fitting is None else bracket.fitting.size  # Planning the first says why none fits.
    made = plan(
        model,
        partial(step, size),
        limit,
        optimizer=optimizer,
        costs=costs,
        accumulate=accumulate,
        native=native,
        device=device,
        ranks=ranks,
        progress=False,
    )
    return Largest(size, made, tuple(sorted(bracket.trials)))


def _try(
    model: nn.Module,
    step: Step,
    size: int,
    optimizer: Optimizer | None,
    accumulate: bool,
    native: bool,
    hardware: Hardware | None,
) -> tuple[Trial, Survey]:
    """Run the leanest scheme, whose peak is the least budget that `plan` takes."""
    step = partial(step, size)
    with Rehearsal(model, step, optimizer, is_native=native, hardware=hardware) as rehearsal:
        modelled = measure(rehearsal, step, "analytic", Wishes(accumulate))
        search = modelled.search(accumulating=accumulate and modelled.survey.gradients is not Gradients.KEPT)
        needed = modelled.survey.margin.needed
        return Trial(size, needed(search.fit_leanest().peak), needed(search.plain_peak)), modelled.survey


def _check_sizes(sizes: Sequence[int]) -> None:
    is_listed = isinstance(sizes, Sequence) and len(sizes) > 0
    listed = (sizes[:2] if isinstance(sizes, range) else sizes) if is_listed else [None]
    if not all(isinstance(size, Integral) for size in listed) or any(a >= b for a, b in pairwise([0, *listed])):
        raise InputError(f"sizes: {quoted(sizes)} is not a rising series of whole numbers, such as range(8, 513, 8)")


class _Bracket:
    """Closes in on the place in `sizes` up to which all fit, since a larger step never needs less."""

    def __init__(self, sizes: Sequence[int], budget: int) -> None:
        self.sizes, self.budget = sizes, budget
        self.trials: list[Trial] = []
        self.fitting: Trial | None = None
        self._low, self._high = -1, len(sizes)
        self._widths: list[int] = []
        self._growth = 2.0
        self._first_with: dict[tuple[int, float], int] = {}

    def add(self, trial: Trial, survey: Survey | None) -> None:
        self.trials.append(trial)
        place = bisect_left(self.sizes, trial.size)
        if survey is None or trial.least is None or trial.least > self.budget:
            self._high = place
        else:
            self._low, self.fitting = place, trial
            self._check_growth(trial.size, survey)
            # On CPU a size that is far too large gets the process killed. Nothing grows faster than attention's square.
            lasting = survey.footprint.resident - survey.footprint.other
            self._growth = max(2, sqrt((self.budget - lasting) / max(trial.least - lasting, 1)))
        if self._high < len(self.sizes):
            self._widths.append(self._high - self._low)

    def _check_growth(self, size: int, survey: Survey) -> None:
        # The peak alone would not tell, since it can lie in the optimizer's step for a long while.
        first = self._first_with.setdefault((survey.plain_peak, StepPrices.counted(survey).plain), size)
        if size >= _MOST_FLAT * first and self.sizes is _ALL_SIZES:
            raise InputError(
                f"the step needs no more at size {size} than at {first}; make its batch as large as the size says, "
                "or pass the `sizes` to choose from"
            )

    def next_size(self) -> int | None:
        low, high, widths = self._low, self._high, self._widths
        if high - low == 1:
            return None
        if self.fitting is None:  # Batch norm and a shifted loss fail at size 1, so that is tried only if need be.
            return self.sizes[int(self.sizes[0] == 1 and high > 1)]
        guess = self._crossing()
        if not widths:
            guess = min(guess, self._growth * self.fitting.size)
        elif guess >= self.sizes[high] or (len(widths) > _PATIENCE and 2 * widths[-1] > widths[-1 - _PATIENCE]):
            return self.sizes[(low + high) // 2]
        return self.sizes[max(bisect_right(self.sizes, guess, low, high) - 1, low + 1)]

    def _crossing(self) -> float:
        """Where the line through the two peaks that are nearest to the budget meets it."""
        measured = [(trial.size, trial.least) for trial in self.trials if trial.least is not None]
        if len(measured) < 2:
            return inf
        (size, peak), (other, its_peak) = sorted(measured, key=lambda m: (abs(m[1] - self.budget), -m[0]))[:2]
        slope = (peak - its_peak) / (size - other)
        return size + (self.budget - peak) / slope if slope > 0 else inf
