"""Choose a scheme for a bound by prediction alone, without running the step."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import ctr
from ctr.torch.measure.survey import Survey
from ctr.torch.planning.costs import StepPrices
from ctr.torch.planning.operators import OperatorSearch
from ctr.torch.planning.trees import StepTree
from ctr.torch.plans import Gain, Proof
from ctr.torch.runtime.schedule import ModuleScheme

_TIME_NOISE = 0.04
_TIED_SECONDS = 4
"""For an integer program that can only improve on a scheme which is known."""
_MOST_EXTRA_WORK = 1.0
"""Stretches may double a step's FLOPs. The very least memory would run a loop of n steps n / 2 times over."""
_LOOP_GAP = 1e-2
"""On a long loop the last part of the proof takes many times as long as the scheme."""
_LEAST_TOLERANCE = 0.02
"""Of the least memory, and of the FLOPs there. Each solve near it can take seconds."""
_LEAST_GAIN = 0.02
_MOST_SURCHARGE = 0.25
"""For one checkpoint, of all the memory that must be freed."""


@dataclass(frozen=True)
class Candidate:
    """A scheme, and what is predicted of a step that follows it."""

    scheme: ModuleScheme
    peak: int
    seconds: float
    flops: float
    """Beyond those of the plain step."""
    proof: Proof | None = None
    gain: Gain | None = None


class Chooser:
    solver_seconds, gap = 20, 1e-3
    tie: str | None = None
    """The field of a tree by which calls must be joint together."""

    def __init__(self, survey: Survey, costs: StepPrices, accumulating: bool = False) -> None:
        self.survey, self.costs, self.accumulating = survey, costs, accumulating
        self.counted = costs if costs.unit == "flop" else StepPrices.counted(survey)
        self.unsafe, self.alone = dict(survey.unsafe), dict(survey.alone)
        """As the survey's. They grow as schemes are refuted."""
        self.plain_peak = survey.plain_peak_accumulating if accumulating else survey.plain_peak
        self.plain_seconds: float | None = None
        """Of a step without a plan, once that has been timed."""
        self._trees: dict[object, StepTree] = {}

    def starts(self) -> list[tuple[str, ...]]:
        """The calls that are joint from the start: none, or else those whose graph outlives a pass.

        The second costs a forward pass more. In return a pass frees what it has used, as a call tree assumes.
        """
        lingering = {call for entry in self.survey.passes for call in entry.lingering} - self.unsafe.keys()
        return [(), tuple(sorted(lingering))] if lingering else [()]

    def tree(self, costs: StepPrices, number: int, joint: Collection[str] = ()) -> StepTree:
        """That of one backward pass."""
        fixed = dict.fromkeys(joint, "joint") | dict.fromkeys(self.kept_split(), "split")
        key = costs, number, *fixed.items(), len(self.alone)
        if key not in self._trees:
            self._trees[key] = StepTree(self.survey, costs, number, fixed, self.alone, self.accumulating)
        return self._trees[key]

    def kept_split(self) -> Collection[str]:
        return self.unsafe

    def tied(self, scheme: ModuleScheme) -> ModuleScheme:
        """With the calls that must be joint because these are."""
        return scheme

    def members(self, scheme: ModuleScheme) -> tuple[str, ...]:
        """The calls that its stretches are made of."""
        found = ((entry, places) for entry in self.survey.passes for places in entry.members(scheme.stretches))
        return tuple({entry.ids[place]: None for entry, places in found for place in places})

    def _peak(self, scheme: ModuleScheme, number: int) -> int:
        lingering = set(self.survey.passes[number].lingering)
        return self.tree(self.counted, number, [call for call in scheme.joint if call in lingering]).peak(scheme)

    def predicted(self, scheme: ModuleScheme, peak: int | None = None, proof: Proof | None = None) -> Candidate:
        """For a scheme of whole calls and stretches."""
        if not scheme:
            peak = self.plain_peak  # This is known exactly, where the tree's figure is on the safe side.
        elif peak is None:
            peak = max(self._peak(scheme, number) for number in range(len(self.survey.passes)))
        return Candidate(
            scheme, peak, self.costs.seconds(self.survey, scheme), self.counted.extra(self.survey, scheme), proof
        )

    def slowdown(self, choice: Candidate) -> float:
        """The predicted time of a step under a plan, over that of one without."""
        costs = self.costs
        logged, logging = costs.plain * costs.seconds_per_unit, costs.logging * costs.seconds_per_unit
        plain = self.plain_seconds if costs.logging and self.plain_seconds else logged
        return 1 + (logging + choice.seconds - logged) / plain

    def solve(
        self, bound: int, costs: StepPrices, start: Collection[str] = (), gap: float | None = None
    ) -> Candidate | None:
        """The cheapest scheme of whole calls and stretches that is predicted to fit."""
        if self.plain_peak <= bound:
            return self.predicted(ModuleScheme())
        gap = gap or self.gap
        choice = self._solve(bound, costs, start, gap, with_stretches=True)
        # The peak is too high where one pass's stretches have taken the place of those that another needs.
        if choice and (choice.peak > bound or self._is_too_much_work(choice)):
            choice = self._solve(bound, costs, start, gap, with_stretches=False)
            return choice and replace(choice, proof=None)
        return choice

    def _is_too_much_work(self, choice: Candidate) -> bool:
        return bool(choice.scheme.stretches) and choice.flops > _MOST_EXTRA_WORK * self.counted.plain

    def _solve(
        self, bound: int, costs: StepPrices, start: Collection[str], gap: float, with_stretches: bool
    ) -> Candidate | None:
        """Passes share one scheme, so later ones can only add to its joint calls, and then nothing is proven."""
        kept = self.kept_split()
        scheme = self.tied(ModuleScheme(tuple(call for call in start if call not in kept)))
        passes = sorted(range(len(self.survey.passes)), key=lambda number: -self._peak(scheme, number))
        for number in passes:
            if self._peak(scheme, number) > bound:
                tree, tie = self.tree(costs, number, scheme.joint), "site" if costs.is_tied else self.tie
                solution = ctr.solve(
                    tree.flat,
                    max(bound, 0),
                    solver="auto" if tie else "dp",
                    tie=tie,
                    stretches=with_stretches,
                    time_limit=min(self.solver_seconds, _TIED_SECONDS) if costs.is_tied else self.solver_seconds,
                    gap=max(gap, _LOOP_GAP) if tree.has_long_loop else gap,
                )
                if solution.stopped == "interrupt":
                    raise KeyboardInterrupt
                if solution.scheme is None or solution.peak is None:
                    return None
                own = tree.read(solution.scheme)
                others = [(first, last) for first, last in scheme.stretches if first not in tree and last not in tree]
                scheme = ModuleScheme(tuple(dict.fromkeys((*scheme.joint, *own.joint))), (*others, *own.stretches))
                scheme = self.tied(scheme)
                if len(passes) == 1 and not start and solution.gap is not None:
                    return self.predicted(scheme, int(solution.peak), Proof(bound, costs.unit, solution.gap))
        return self.predicted(scheme)

    def choose(self, bound: int, start: Collection[str] = ()) -> Candidate | None:
        """The fastest scheme, or that of the fewest FLOPs if the measured times cannot tell the two apart.

        The latter is the same from one plan to the next, and owes nothing to a call that happened to be timed low.
        """
        fewest = self.solve(bound, self.counted, start)
        if fewest is None or not fewest.scheme or self.costs is self.counted:
            return fewest
        fastest = self.solve(bound, self.costs, start) or fewest
        if (sparing := self._with_fewer_checkpoints(fastest, bound, start)) and sparing.seconds < fastest.seconds:
            fastest = replace(sparing, proof=fastest.proof)
        return fewest if self.slowdown(fewest) <= (1 + _TIME_NOISE) * self.slowdown(fastest) else fastest

    def _with_fewer_checkpoints(self, choice: Candidate, bound: int, start: Collection[str]) -> Candidate | None:
        """A call tree has no cost that a checkpoint pays once, however many calls it covers. But it has such a size.

        So each is charged the memory that its time would free if that went into recomputing instead.
        """
        costs, count = self.costs, len(choice.scheme.joint) + len(choice.scheme.stretches)
        with_one = replace(choice, seconds=choice.seconds - (count - 1) * costs.per_checkpoint * costs.seconds_per_unit)
        if self.slowdown(choice) <= (1 + _TIME_NOISE) * self.slowdown(with_one):
            return None
        arithmetic = replace(costs, per_checkpoint=0)
        share = costs.per_checkpoint / max(arithmetic.extra(self.survey, choice.scheme), 1)
        surcharge = int(min(share, _MOST_SURCHARGE) * (self.plain_peak - bound))
        # It needs at least one checkpoint, whose surcharge takes no real room.
        found = self.solve(bound + surcharge, replace(arithmetic, surcharge=surcharge), start, _LOOP_GAP)
        return found if found and (found := self.predicted(found.scheme)).peak <= bound else None

    def leanest(self, start: Collection[str] = ()) -> Candidate:
        """A scheme of the least memory. FLOP counts choose it, so that it is the same whenever the step is planned."""
        trees = [self.tree(self.counted, number, start).flat for number in range(len(self.survey.passes))]
        low = bound = max(int(ctr.least_memory(tree, tie=self.tie) or 0) for tree in trees)
        # That bound is out of reach where passes disagree about a call, or stretches would be too much work.
        growth = 0.01
        while (best := self.solve(bound, self.counted, start, _LEAST_TOLERANCE)) is None:
            low, bound, growth = bound, int(bound * (1 + growth)) + 1, 4 * growth
        while bound - low > max(_LEAST_TOLERANCE * low, 1):
            middle = (low + bound) // 2
            if (choice := self.solve(middle, self.counted, start, _LEAST_TOLERANCE)) is None:
                low = middle
            else:
                best, bound = choice, min(choice.peak, middle)
        return best

    def refine(self, exact: Candidate, bound: int, costs: StepPrices, effort: float = 1.0) -> Candidate | None:
        """A choice among single operators that is predicted to fit, and to be cheaper by these costs."""
        survey = self.survey
        graph = (survey.graph_accumulating if self.accumulating else None) or survey.graph
        if graph is None or not exact.scheme:
            return None
        resident = survey.footprint.resident + self.accumulating * survey.footprint.gradients
        search = OperatorSearch(graph, exact.scheme, self.unsafe)
        if (state := search.improve(bound - resident, costs, effort)) is None:
            return None
        gain = 1 - search.cost(state, costs) / search.cost(search.exact, costs)
        if gain < _LEAST_GAIN:
            return None
        seconds = (self.costs.plain + search.cost(state, self.costs)) * self.costs.seconds_per_unit
        return Candidate(
            search.scheme(state),
            resident + search.peak(state),
            seconds,
            search.cost(state, self.counted),
            exact.proof,
            Gain(costs.unit, gain),
        )

    def predict(self, bound: int, effort: float = 1.0) -> Candidate | None:
        """What a plan would try first. `effort` scales the search among operators."""
        exact = next(filter(None, (self.choose(bound, start) for start in self.starts())), None)
        return exact and (self.refine(exact, bound, self.costs, effort) or exact)

    def least(self) -> int:
        return min(self.leanest(start).peak for start in self.starts())
