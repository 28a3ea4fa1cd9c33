"""Solve, run, and solve again, until a real step is within the budget and computes what the reference does."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
import torch

import ctr
from ctr.torch.measure.confirming import Confirmation, Refutation
from ctr.torch.measure.survey import Survey
from ctr.torch.planning.costs import Costs
from ctr.torch.runtime.schedule import path_of

Joint = tuple[str, ...]
Run = Callable[[Joint, bool], Confirmation | Refutation]

_MOST_MISSES = 3
_SOLVER_SECONDS = 20
_COST_SPREAD = 0.3
_TIME_NOISE = 0.04


@dataclass(frozen=True)
class Found:
    joint: Joint
    predicted_peak: int
    confirmation: Confirmation

    @property
    def peak(self) -> int:
        return self.confirmation.peak


class Search:
    """`run(joint, accumulating)` tries a scheme. `unsafe` grows as calls are found that must stay split."""

    def __init__(self, survey: Survey, costs: Costs, run: Run, accumulating: bool = False) -> None:
        self.survey, self.costs, self.run, self.accumulating = survey, costs, run, accumulating
        self.unsafe = dict(survey.unsafe)
        self.parents = {
            label: entry.ids[parent]
            for entry in survey.passes
            for label, parent in zip(entry.ids[1:], entry.parents[1:], strict=True)
        }
        self.plain_peak = survey.plain_peak_accumulating if accumulating else survey.plain_peak

    def _starts(self) -> list[Joint]:
        """The calls that are joint from the start: none, or else those whose graph outlives a pass.

        The second costs a forward pass more. In return a pass frees what it has used, as a call tree assumes.
        """
        lingering = {call for entry in self.survey.passes for call in entry.lingering} - self.unsafe.keys()
        return [(), tuple(sorted(lingering))] if lingering else [()]

    def _tree(self, costs: Costs, number: int, joint: Collection[str]) -> ctr.Tree:
        fixed = dict.fromkeys(self.unsafe, "split") | dict.fromkeys(joint, "joint")
        return costs.tree(self.survey, number, fixed, self.accumulating)

    def _trees(self, costs: Costs, joint: Collection[str]) -> list[ctr.Tree]:
        return [self._tree(costs, number, joint) for number in range(len(self.survey.passes))]

    def predicted_peak(self, joint: Joint) -> int:
        if not joint:
            return self.plain_peak  # This is known exactly, where the tree's figure is on the safe side.
        return max(_peak(tree, joint) for tree in self._trees(self.costs, joint))

    def solve(self, bound: int, costs: Costs, start: Joint = ()) -> Joint | None:
        """The cheapest scheme that is predicted to fit. Passes share one scheme, so later ones can only add to it."""
        if self.plain_peak <= bound:
            return ()
        joint, trees = start, self._trees(costs, start)
        for number in sorted(range(len(trees)), key=lambda n: -_peak(trees[n], start)):
            tree = trees[number] if joint == start else self._tree(costs, number, joint)
            if _peak(tree, joint) > bound:
                solution = ctr.solve(tree, max(bound, 0), solver="dp", time_limit=_SOLVER_SECONDS, gap=1e-3)
                if solution.stopped == "interrupt":
                    raise KeyboardInterrupt
                if solution.peak is None:
                    return None
                joint = tuple(dict.fromkeys((*joint, *solution.joint)))
        return joint

    def choose(self, bound: int, start: Joint = ()) -> Joint | None:
        """The fastest scheme, or that of the fewest FLOPs if the measured times cannot tell the two apart.

        The latter is the same from one plan to the next, and owes nothing to a call that happened to be timed low.
        """
        fastest = self.solve(bound, self.costs, start)
        if not fastest or self.costs.unit == "flop":
            return fastest
        fewest = self.solve(bound, Costs.counted(self.survey), start) or fastest
        limit = (1 + _TIME_NOISE) * self.costs.seconds(self.survey, fastest)
        return fewest if self.costs.seconds(self.survey, fewest) <= limit else fastest

    def leanest(self, start: Joint = ()) -> Joint:
        """A scheme of the least memory. FLOP counts choose it, so that it is the same whenever the step is planned."""
        costs = Costs.counted(self.survey)
        bound = max(int(ctr.least_memory(tree) or 0) for tree in self._trees(costs, start))
        while (joint := self.solve(bound, costs, start)) is None:  # This happens where passes disagree about a call.
            bound += bound // 100 + 1
        return joint

    def fit(self, budget: int) -> Found | None:
        """A confirmed scheme within the budget, if the solver leads to one."""
        return next(filter(None, (self._fit(budget, start) for start in self._starts())), None)

    def _fit(self, budget: int, start: Joint) -> Found | None:
        bound, misses = budget, 0
        while misses < _MOST_MISSES and (joint := self.choose(bound, self._safe(start))) is not None:
            try:
                found = self.confirm(joint)
            except torch.OutOfMemoryError:
                excess = budget // 50
            else:
                if found is None:
                    continue
                if found.peak <= budget:
                    return found
                excess = found.peak - budget
            bound = min(bound, self.predicted_peak(joint)) - (excess + budget // 1000) * 3**misses
            misses += 1
        return None

    def _safe(self, joint: Joint) -> Joint:
        return tuple(call for call in joint if call not in self.unsafe)

    def fit_leanest(self) -> Found:
        """The scheme with the least measured peak.

        A tree sees no gain in making the last of a series of blocks joint, yet a replay lets go of what the step's own
        hooks have packed sooner than autograd does. So with such hooks, that is tried too.
        """
        results = []
        for start in self._starts():
            while (found := self.confirm(self.leanest(self._safe(start)))) is None:
                pass
            results.append(found)
        best = min(results, key=lambda found: found.peak)
        sites = set(map(_site, best.joint))
        wider = tuple(call for call in self.parents if _site(call) in sites and call not in self.unsafe)
        if self.survey.has_own_hooks and len(wider) > len(best.joint) and (other := self.confirm(wider)):
            return min(best, other, key=lambda found: found.peak)
        return best

    def alternatives(self, found: Found, budget: int, count: int) -> list[Joint]:
        """Up to `count` other schemes that are predicted to fit: the best of those that slightly other costs give."""
        bound = min(budget, budget + found.predicted_peak - found.peak)
        noise = np.random.default_rng(0)
        models = [self.costs, Costs.counted(self.survey)] + [
            replace(self.costs, work=[work * noise.lognormal(0, _COST_SPREAD, len(work)) for work in self.costs.work])
            for _ in range(3 * count)
        ]
        schemes = {joint for costs in models if (joint := self.solve(bound, costs)) is not None} - {found.joint}
        return sorted(schemes, key=lambda joint: (self.costs.seconds(self.survey, joint), joint))[:count]

    def confirm(self, joint: Joint) -> Found | None:
        """Run the scheme. If it computes something else, the call at fault becomes unsafe, and this returns None."""
        result = self.run(joint, self.accumulating)
        if isinstance(result, Confirmation):
            return Found(joint, self.predicted_peak(joint), result)
        site = _site(result.culprit or self._bisect(joint, result.reason))
        for call in self.parents:
            if _site(call) == site:
                for enclosing in self._outwards(call):
                    self.unsafe.setdefault(enclosing, result.reason)
        return None

    def _outwards(self, call: str) -> list[str]:
        chain = []
        while call in self.parents and call not in chain:
            chain.append(call)
            call = self.parents[call]
        return chain

    def _bisect(self, joint: Joint, reason: str) -> str:
        """A call that turns a right result wrong when it is added to those before it."""
        if not joint:
            effect = reason.removeprefix("recomputing it ")
            raise ctr.InputError(
                f"no plan can be confirmed, since merely running the step again {effect}; "
                "plan with a step that does the same each time"
            )
        right, wrong = 0, len(joint)
        while wrong - right > 1:
            middle = (right + wrong) // 2
            if isinstance(self.run(joint[:middle], self.accumulating), Refutation):
                wrong = middle
            else:
                right = middle
        return joint[right]


def _peak(tree: ctr.Tree, joint: Joint) -> int:
    return int(ctr.replay(tree, ctr.Scheme(joint=[call for call in joint if call in tree.index])).peak)


def _site(call: str) -> str:
    """The same for a module's calls and for its counterparts in other layers."""
    return re.sub(r"\.\d+(?=\.|$)", ".*", path_of(call))
