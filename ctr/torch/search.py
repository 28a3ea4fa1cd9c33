"""Solve, run, and solve again, until a real step is within the budget and computes what the reference does."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

import ctr
from ctr.torch.costs import Costs
from ctr.torch.routing import path_of
from ctr.torch.survey import Survey
from ctr.torch.trial import Trial

Joint = tuple[str, ...]

_MOST_MISSES = 3
_SOLVER_SECONDS = 20
_COST_SPREAD = 0.3
_TIME_NOISE = 0.04


@dataclass(frozen=True)
class Found:
    joint: Joint
    predicted_peak: int
    trial: Trial


class Search:
    """`run(joint, accumulating)` tries a scheme. `unsafe` grows as calls are found that must stay split."""

    def __init__(self, survey: Survey, costs: Costs, run: Callable[[Joint, bool], Trial]) -> None:
        self.survey, self.costs, self.run = survey, costs, run
        self.unsafe = dict(survey.unsafe)
        self.parents = {
            label: entry.ids[parent]
            for entry in survey.rounds
            for label, parent in zip(entry.ids[1:], entry.parents[1:], strict=True)
        }

    def _trees(self, costs: Costs, accumulating: bool) -> list[ctr.Tree]:
        fixed = dict.fromkeys(self.unsafe, "split")
        return [costs.tree(self.survey, number, fixed, accumulating) for number in range(len(self.survey.rounds))]

    def _plain_peak(self, accumulating: bool) -> int:
        return self.survey.plain_peak_accumulating if accumulating else self.survey.plain_peak

    def predicted_peak(self, joint: Joint, accumulating: bool = False) -> int:
        if not joint:
            return self._plain_peak(accumulating)  # known exactly, where the tree's figure is on the safe side
        return max(_peak(tree, joint) for tree in self._trees(self.costs, accumulating))

    def solve(self, bound: int, costs: Costs, accumulating: bool = False) -> Joint | None:
        """The cheapest scheme that is predicted to fit. Rounds share one scheme, so later ones can only add to it."""
        if self._plain_peak(accumulating) <= bound:
            return ()
        joint: Joint = ()
        trees = self._trees(costs, accumulating)
        for number in sorted(range(len(trees)), key=lambda n: -_peak(trees[n], ())):
            tree = trees[number]
            if _peak(tree, joint) > bound:
                if joint:
                    fixed = dict.fromkeys(self.unsafe, "split") | dict.fromkeys(joint, "joint")
                    tree = costs.tree(self.survey, number, fixed, accumulating)
                solution = ctr.solve(tree, max(bound, 0), solver="dp", time_limit=_SOLVER_SECONDS, gap=1e-3)
                if solution.stopped == "interrupt":
                    raise KeyboardInterrupt
                if solution.peak is None:
                    return None
                joint = tuple(dict.fromkeys((*joint, *solution.joint)))
        return joint

    def choose(self, bound: int, accumulating: bool = False) -> Joint | None:
        """The fastest scheme, or that of the fewest FLOPs if the measured times cannot tell the two apart.

        The latter is the same from one plan to the next, and owes nothing to a call that happened to be timed low.
        """
        fastest = self.solve(bound, self.costs, accumulating)
        if not fastest or self.costs.unit == "flop":
            return fastest
        fewest = self.solve(bound, Costs.counted(self.survey), accumulating) or fastest
        limit = (1 + _TIME_NOISE) * self.costs.seconds(self.survey, fastest)
        return fewest if self.costs.seconds(self.survey, fewest) <= limit else fastest

    def leanest(self) -> Joint:
        """A scheme of the least memory. FLOP counts choose it, so that it is the same whenever the step is planned."""
        costs = Costs.counted(self.survey)
        bound = max(int(ctr.least_memory(tree) or 0) for tree in self._trees(costs, False))
        while (joint := self.solve(bound, costs)) is None:  # only where rounds disagree about a call
            bound += bound // 100 + 1
        return joint

    def fit(self, budget: int, accumulating: bool = False) -> Found | None:
        """A confirmed scheme within the budget, if the solver leads to one."""
        bound, misses = budget, 0
        while misses < _MOST_MISSES and (joint := self.choose(bound, accumulating)) is not None:
            try:
                found = self.confirm(joint, accumulating)
            except torch.OutOfMemoryError:
                excess = budget // 50
            else:
                if found is None:
                    continue
                if found.trial.peak <= budget:
                    return found
                excess = found.trial.peak - budget
            bound = min(bound, self.predicted_peak(joint, accumulating)) - (excess + budget // 1000) * 3**misses
            misses += 1
        return None

    def fit_leanest(self) -> Found:
        while (found := self.confirm(self.leanest(), False)) is None:
            pass
        return found

    def alternatives(self, found: Found, budget: int, count: int) -> list[Joint]:
        """Up to `count` other schemes that are predicted to fit: the best of those that slightly other costs give."""
        bound = min(budget, budget + found.predicted_peak - found.trial.peak)
        noise = np.random.default_rng(0)
        models = [self.costs, Costs.counted(self.survey)] + [
            replace(self.costs, own=[own * noise.lognormal(0, _COST_SPREAD, len(own)) for own in self.costs.own])
            for _ in range(3 * count)
        ]
        schemes = {joint for costs in models if (joint := self.solve(bound, costs)) is not None} - {found.joint}
        return sorted(schemes, key=lambda joint: (self.costs.seconds(self.survey, joint), joint))[:count]

    def confirm(self, joint: Joint, accumulating: bool) -> Found | None:
        """Run the scheme. If it computes something else, the calls at fault become unsafe, and this returns None."""
        trial = self.run(joint, accumulating)
        if trial.difference is None:
            return Found(joint, self.predicted_peak(joint, accumulating), trial)
        # A replay that goes wrong hands wrong arguments to the joint calls inside it.
        culprits = {call for call in trial.culprits if not trial.culprits.intersection(self._outwards(call)[1:])}
        sites = {_site(call) for call in culprits or [self._bisect(joint, accumulating, trial.difference)]}
        for call in self.parents:
            if _site(call) in sites:
                for enclosing in self._outwards(call):
                    self.unsafe.setdefault(enclosing, f"recomputing it {trial.difference}")
        return None

    def _outwards(self, call: str) -> list[str]:
        chain = []
        while call in self.parents and call not in chain:
            chain.append(call)
            call = self.parents[call]
        return chain

    def _bisect(self, joint: Joint, accumulating: bool, difference: str) -> str:
        """A call that turns a right result wrong when it is added to those before it."""
        right, wrong = 0, len(joint)
        while wrong - right > 1:
            middle = (right + wrong) // 2
            if self.run(joint[:middle], accumulating).difference:
                wrong = middle
            else:
                right = middle
        if not joint:
            raise ctr.InputError(
                f"no plan can be confirmed, since merely running the step again {difference}; "
                "plan with a step that does the same each time"
            )
        return joint[right]


def _peak(tree: ctr.Tree, joint: Joint) -> int:
    return int(ctr.replay(tree, ctr.Scheme(joint=[call for call in joint if call in tree.index])).peak)


def _site(call: str) -> str:
    """The same for a module's calls and for its counterparts in other layers."""
    return re.sub(r"\.\d+(?=\.|$)", ".*", path_of(call))
