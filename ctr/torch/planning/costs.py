"""What the calls of a step cost."""

from dataclasses import dataclass

import numpy as np

from ctr.torch.measure.logging_time import host_times, native_times
from ctr.torch.measure.survey import Survey
from ctr.torch.runtime.schedule import ModuleScheme

_NOMINAL_FLOP_RATE = 1e11
"""Only ratios of FLOPs are told. To time a product would make cuBLAS take a workspace that the step may not have."""


@dataclass(frozen=True, eq=False)
class StepPrices:
    """A cost model applied to one step."""

    unit: str
    seconds_per_unit: float
    work: list[np.ndarray]
    """For each pass, two rows: its `replay` and its `onward` work."""
    per_checkpoint: int = 0
    per_operator: float = 0.0
    logging: float = 0.0
    """What the log adds to a step, whatever is recomputed. It is a part of the steps' own work."""
    surcharge: int = 0
    """Bytes that a tree adds to each checkpoint, to make the solver sparing with them."""
    is_tied: bool = False
    """Whether a tree charges each checkpoint's own cost exactly, to a leaf of no size that is tied to the call."""

    @staticmethod
    def counted(survey: Survey) -> "StepPrices":
        work = [np.array([entry.replay.flops, entry.onward.flops]) for entry in survey.passes]
        return StepPrices("flop", 1 / _NOMINAL_FLOP_RATE, work)

    @staticmethod
    def timed(survey: Survey) -> "StepPrices":
        host, (calls, operators, saves) = native_times() if survey.is_native else host_times(), survey.logged
        work = [np.array([entry.replay.seconds, entry.onward.seconds]) * 1e6 for entry in survey.passes]
        logging = (calls * host.call + operators * host.operator + saves * host.save) * 1e6
        return StepPrices("us", 1e-6, work, round(host.checkpoint * 1e6), host.replayed * 1e6, logging)

    def recomputation(self, survey: Survey, number: int) -> tuple[np.ndarray, np.ndarray]:
        """For each call of a pass: what it adds to make it joint, and to take a stretch from it on to the next."""
        entry, (replay, onward) = survey.passes[number], self.work[number]
        overhead = self.per_operator * entry.replay.operators + self.per_checkpoint * (entry.replay.operators > 0)
        return replay + overhead, onward + self.per_operator * entry.onward.operators

    @property
    def plain(self) -> float:
        """Of a step in which nothing is recomputed."""
        return float(sum(work[0, 0] for work in self.work))

    def extra(self, survey: Survey, scheme: ModuleScheme) -> float:
        """What a scheme of whole calls and stretches adds to that."""
        total = 0.0
        for number, entry in enumerate(survey.passes):
            joint, onward = self.recomputation(survey, number)
            places = {call: place for place, call in enumerate(entry.ids) if entry.is_reversed[place]}
            total += sum(joint[places[call]] for call in scheme.joint if call in places)
            for members in entry.members(scheme.stretches):
                if entry.is_reversed[members].any():
                    total += onward[members[:-1]].sum() + joint[members[-1]]
                    total += self.per_checkpoint * (entry.replay.operators[members[-1]] == 0)
        return float(total)

    def seconds(self, survey: Survey, scheme: ModuleScheme) -> float:
        """The predicted time of a step."""
        return (self.plain + self.extra(survey, scheme)) * self.seconds_per_unit
