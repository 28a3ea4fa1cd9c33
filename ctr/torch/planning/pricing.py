"""Predict what other budgets would cost, from what planning has measured."""

from ctr._base.pareto import undominated
from ctr.api.budgets import Option, TradeOff
from ctr.torch.measure.survey import Survey
from ctr.torch.planning.choosing import Candidate, Chooser
from ctr.torch.planning.native import NativeChooser

_GAP = 0.03
"""As a share of the recomputation."""


def chooser_like(search: Chooser, survey: Survey) -> Chooser:
    """One that knows what the search has ruled out, but cannot run the step."""
    chooser = (NativeChooser if survey.is_native else Chooser)(survey, search.costs, search.accumulating)
    chooser.unsafe, chooser.alone = search.unsafe, search.alone
    chooser.plain_seconds = search.plain_seconds
    return chooser


def estimator_like(search: Chooser, survey: Survey) -> Chooser:
    """Good schemes come early; the rest of the time would go into the proof."""
    chooser = chooser_like(search, survey)
    chooser.solver_seconds, chooser.gap = 3, _GAP
    return chooser


class Pricing:
    """A plan keeps this, so it holds on to nothing of the model or the step."""

    def __init__(self, search: Chooser, planned: Candidate, budget: int, is_least: bool) -> None:
        self.chooser, self.estimator = chooser_like(search, search.survey), estimator_like(search, search.survey)
        self.planned, self.budget, self.is_least = planned, budget, is_least

    def __call__(self, rows: int) -> TradeOff:
        chooser = self.chooser
        survey = chooser.survey
        plain = Option(survey.margin.needed(chooser.plain_peak), 1.0, 0.0)
        planned = self._option(self.budget, self.planned) if self.planned.scheme else plain
        # What a run has shown counts for more than the prediction.
        least = planned.budget if self.is_least else min(survey.margin.needed(chooser.least()), planned.budget)
        # The cost rises fastest near the least memory, so the budgets lie closest there.
        span = plain.budget - least
        spread = [least + int(span * (row / (rows - 1)) ** 1.5) for row in range(1, rows - 1)]
        budgets = {least, *(budget for budget in spread if abs(budget - planned.budget) > span / (4 * rows))}
        choices = {
            budget: self.estimator.predict(survey.margin.usable(budget))
            for budget in sorted(budgets - {planned.budget})
        }
        options = [planned, *(self._option(budget, choice) for budget, choice in choices.items() if choice)]
        lean = undominated(option for option in options if option.budget < plain.budget)
        return TradeOff((*lean, plain), planned, min(survey.footprint.floor, least))

    def _option(self, budget: int, choice: Candidate) -> Option:
        return Option(budget, self.chooser.slowdown(choice), choice.flops / self.chooser.counted.plain)
