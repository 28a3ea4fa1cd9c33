"""The three cost models of a step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from ctr._base.errors import InputError, unknown
from ctr.torch.measure.allocator import CUDA_ROUNDING
from ctr.torch.measure.confirming import Confirmation, Refutation, confirm, time_scheme
from ctr.torch.measure.faking import Hardware
from ctr.torch.measure.passes import Work
from ctr.torch.measure.rehearsal import Rehearsal, Step
from ctr.torch.measure.survey import Survey, Wishes, survey_step
from ctr.torch.planning.costs import StepPrices
from ctr.torch.planning.empirical import Extrapolation, check_sizes
from ctr.torch.planning.native import NativeSearch
from ctr.torch.planning.search import PlanSearch
from ctr.torch.planning.trees import StepTree
from ctr.torch.runtime.schedule import ModuleScheme

COST_MODELS = ("analytic", "profile", "empirical")


@dataclass(frozen=True)
class StepModel:
    """A step with its sizes and costs."""

    rehearsal: Rehearsal
    step: Step
    survey: Survey
    costs: StepPrices
    smaller: "StepModel | None" = None
    """Where the survey is extrapolated, the largest size that has a reference to compare with."""

    def tree(self) -> StepTree:
        """That of the backward pass that needs the most memory."""
        peaks = [entry.sizes.plain_peak() for entry in self.survey.passes]
        return self.search().tree(self.costs, peaks.index(max(peaks)))

    def search(self, accumulating: bool = False) -> PlanSearch:
        return (NativeSearch if self.survey.is_native else PlanSearch)(
            self.survey, self.costs, self.confirm, accumulating
        )

    def confirm(self, scheme: ModuleScheme, accumulating: bool) -> Confirmation | Refutation:
        if self.smaller and isinstance(result := self.smaller.confirm(scheme, accumulating), Refutation):
            return result
        return confirm(self.rehearsal, self.step, self.survey, scheme, accumulating, compare=self.smaller is None)

    def time_scheme(self, scheme: ModuleScheme) -> float:
        return time_scheme(self.rehearsal, self.step, self.survey, scheme)

    def calibrated(self) -> "StepModel":
        """With times scaled to those of a step that nothing watches, under a scheme that is sure to fit.

        Tracing slows every call by about the same share. That changes no choice, so planning can do without this.
        """
        search = self.search()
        scheme = search.fit_leanest().scheme
        model = replace(self, survey=replace(self.survey, unsafe=search.unsafe, alone=search.alone))
        return model.scaled_to(scheme, median(self.time_scheme(scheme) for _ in range(3)))

    def scaled_to(self, scheme: ModuleScheme, measured: float) -> "StepModel":
        """With all calls' times scaled so that this scheme is predicted to take the measured seconds."""
        traced = replace(self.costs, per_checkpoint=0, per_operator=0.0).seconds(self.survey, scheme)
        checkpoints = min(self.costs.seconds(self.survey, scheme) - traced, measured / 2)

        def scaled(work: Work) -> Work:
            return work._replace(seconds=work.seconds * (measured - checkpoints) / traced)

        passes = [
            replace(entry, replay=scaled(entry.replay), onward=scaled(entry.onward)) for entry in self.survey.passes
        ]
        survey = replace(self.survey, passes=passes)
        return replace(self, survey=survey, costs=StepPrices.timed(survey))


def check_cost_model(costs: str, sizes: Sequence[int] | None, size: int | None) -> None:
    if costs not in COST_MODELS:
        raise unknown("cost model", costs, COST_MODELS)
    if costs == "empirical":
        check_sizes(sizes, size)
    elif sizes is not None or size is not None:
        raise InputError('`sizes` and `size` go with costs="empirical"')


def check_measured_costs(costs: str) -> None:
    """For callers whose step takes no small sizes to extrapolate from."""
    if costs not in COST_MODELS[:2]:
        raise unknown("cost model", costs, COST_MODELS[:2])


def costs_on(hardware: Hardware | None, costs: str) -> str:
    """The cost model to use. Fake tensors take no time."""
    if hardware is None:
        return costs
    if costs == "empirical":
        raise InputError("a model on the meta device has no times to extrapolate; plan for the large size itself")
    return "analytic"


def measure(rehearsal: Rehearsal, step: Step, costs: str = "profile", wishes: Wishes | None = None) -> StepModel:
    survey = survey_step(rehearsal, step, wishes or Wishes())
    return StepModel(
        rehearsal, step, survey, StepPrices.counted(survey) if costs == "analytic" else StepPrices.timed(survey)
    )


def extrapolate(
    rehearsal: Rehearsal, step: Step, sizes: Sequence[int] | None, size: int | None, accumulating: bool = False
) -> StepModel:
    sizes, size = check_sizes(sizes, size)
    wishes = Wishes(accumulating, unrounded=True)
    measured = [measure(rehearsal, partial(step, small), wishes=wishes).calibrated() for small in sizes]
    rounding = CUDA_ROUNDING if rehearsal.device.type == "cuda" else 0
    survey = Extrapolation(sizes, size, rounding).survey([model.survey for model in measured])
    return StepModel(rehearsal, partial(step, size), survey, StepPrices.timed(survey), smaller=measured[-1])
