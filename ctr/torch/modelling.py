"""The three cost models of a step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from ctr import Tree
from ctr.errors import InputError, unknown
from ctr.torch.costs import Costs
from ctr.torch.empirical import Extrapolation, check_sizes
from ctr.torch.rehearsal import Rehearsal, Step
from ctr.torch.search import Joint, Search
from ctr.torch.survey import Survey, survey_step
from ctr.torch.trial import Trial, time_scheme, try_scheme

COST_MODELS = ("analytic", "profile", "empirical")


@dataclass(frozen=True)
class StepModel:
    """A step with its sizes and costs."""

    rehearsal: Rehearsal
    step: Step
    survey: Survey
    costs: Costs
    smaller: "StepModel | None" = None
    """Where the survey is extrapolated, the largest size that has a reference to compare with."""

    def tree(self) -> Tree:
        """That of the round that needs the most memory."""
        peaks = [entry.sizes.plain_peak() for entry in self.survey.rounds]
        return self.costs.tree(self.survey, peaks.index(max(peaks)), dict.fromkeys(self.survey.unsafe, "split"))

    def search(self) -> Search:
        return Search(self.survey, self.costs, self.try_scheme)

    def try_scheme(self, joint: Joint, accumulating: bool) -> Trial:
        if self.smaller and (trial := self.smaller.try_scheme(joint, accumulating)).difference:
            return trial
        return try_scheme(self.rehearsal, self.step, self.survey, joint, accumulating, compare=self.smaller is None)

    def time_scheme(self, joint: Joint) -> float:
        return time_scheme(self.rehearsal, self.step, self.survey, joint)

    def calibrated(self) -> "StepModel":
        """With times scaled to those of a step that nothing watches, under a scheme that is sure to fit.

        Tracing slows every call by about the same share. That changes no choice, so planning can do without this.
        """
        search = self.search()
        joint = search.fit_leanest().joint
        model = replace(self, survey=replace(self.survey, unsafe=search.unsafe))
        return model.scaled_to(joint, median(self.time_scheme(joint) for _ in range(3)))

    def scaled_to(self, joint: Joint, measured: float) -> "StepModel":
        """With all calls' times scaled so that this scheme is predicted to take the measured seconds."""
        traced = replace(self.costs, per_checkpoint=0, per_save=0.0).seconds(self.survey, joint)
        checkpoints = min(self.costs.seconds(self.survey, joint) - traced, measured / 2)
        rounds = [replace(r, seconds=r.seconds * (measured - checkpoints) / traced) for r in self.survey.rounds]
        survey = replace(self.survey, rounds=rounds)
        return replace(self, survey=survey, costs=Costs.timed(survey))


def check_cost_model(costs: str, sizes: Sequence[int] | None, size: int | None) -> None:
    if costs not in COST_MODELS:
        raise unknown("cost model", costs, COST_MODELS)
    if costs == "empirical":
        check_sizes(sizes, size)
    elif sizes is not None or size is not None:
        raise InputError('`sizes` and `size` go with costs="empirical"')


def measure(rehearsal: Rehearsal, step: Step, costs: str = "profile") -> StepModel:
    survey = survey_step(rehearsal, step)
    return StepModel(rehearsal, step, survey, Costs.counted(survey) if costs == "analytic" else Costs.timed(survey))


def extrapolate(rehearsal: Rehearsal, step: Step, sizes: Sequence[int] | None, size: int | None) -> StepModel:
    sizes, size = check_sizes(sizes, size)
    measured = [measure(rehearsal, partial(step, small)).calibrated() for small in sizes]
    survey = Extrapolation(sizes, size).survey([model.survey for model in measured])
    return StepModel(rehearsal, partial(step, size), survey, Costs.timed(survey), smaller=measured[-1])
