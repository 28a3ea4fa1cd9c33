"""Solve, run, and solve again, until a real step is within the budget and computes what the reference does."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
import torch

import ctr
from ctr.torch.measure.confirming import Confirmation, Refutation
from ctr.torch.measure.survey import Survey
from ctr.torch.planning.choosing import Candidate, Chooser
from ctr.torch.planning.costs import StepPrices
from ctr.torch.runtime.schedule import ModuleScheme, site_of

Run = Callable[[ModuleScheme, bool], Confirmation | Refutation]

_MOST_MISSES = 3
_MOST_REFINEMENTS = 2
_COST_SPREAD = 0.3


@dataclass(frozen=True)
class Found:
    choice: Candidate
    confirmation: Confirmation

    @property
    def scheme(self) -> ModuleScheme:
        return self.choice.scheme

    @property
    def peak(self) -> int:
        return self.confirmation.peak


class PlanSearch(Chooser):
    """`run(scheme, accumulating)` tries a scheme."""

    def __init__(self, survey: Survey, costs: StepPrices, run: Run, accumulating: bool = False) -> None:
        super().__init__(survey, costs, accumulating)
        self.run = run
        self.parents = {
            label: entry.ids[parent]
            for entry in survey.passes
            for label, parent in zip(entry.ids[1:], entry.parents[1:], strict=True)
        }

    def fit(self, budget: int) -> Found | None:
        """A confirmed scheme within the budget, if the solver leads to one."""
        return next(filter(None, (self._fit(budget, start) for start in self.starts())), None)

    def _fit(self, budget: int, start: Collection[str]) -> Found | None:
        bound, misses, choice = budget, 0, self.choose(budget, start)
        if choice is not None and (found := self.fit_operators(choice, budget, self.costs)):
            return found
        while choice is not None:
            try:
                found = self.confirm(choice)
            except torch.OutOfMemoryError:
                excess = budget // 50
            else:
                if found is not None and found.peak <= budget:
                    return found
                excess = 0 if found is None else found.peak - budget
            if excess:
                bound = min(bound, choice.peak) - (excess + budget // 1000) * 3**misses
                misses += 1
            choice = self.choose(bound, start) if misses < _MOST_MISSES else None
        return None

    def fit_operators(self, exact: Candidate, budget: int, costs: StepPrices) -> Found | None:
        """A confirmed scheme of single operators that fits, and is cheaper than one of whole calls and stretches."""
        bound = budget
        for _ in range(_MOST_REFINEMENTS):
            if (choice := self.refine(exact, bound, costs)) is None:
                break
            try:
                result = self.run(choice.scheme, self.accumulating)
            except torch.OutOfMemoryError:
                excess = budget // 50
            else:
                if isinstance(result, Refutation):  # The whole calls will show which of them is at fault.
                    break
                if result.peak <= budget:
                    return Found(choice, result)
                excess = result.peak - budget
            bound = min(bound, choice.peak) - excess - budget // 1000
        return None

    def fit_leanest(self) -> Found:
        """The scheme of whole calls and stretches with the least measured peak.

        A tree sees no gain in making the last of a series of blocks joint, yet a replay lets go of what the step's own
        hooks have packed sooner than autograd does. So with such hooks, that is tried too.
        """
        results = []
        for start in self.starts():
            while (found := self.confirm(self.leanest(start))) is None:
                pass
            results.append(found)
        best = min(results, key=lambda found: found.peak)
        if self.survey.has_own_hooks:
            members = self.members(best.scheme)
            sites, kept = set(map(site_of, (*best.scheme.joint, *members))), self.kept_split()
            wider = tuple(call for call in self.parents if site_of(call) in sites and call not in kept)
            if len(wider) > len(best.scheme.joint):
                other = self.confirm(self.predicted(replace(best.scheme, joint=wider)))
                return min(best, other or best, key=lambda found: found.peak)
        return best

    def alternatives(self, found: Found, budget: int, count: int) -> list[Candidate]:
        """Up to `count` other schemes that are predicted to fit: the best of those that slightly other costs give."""
        bound = min(budget, budget + found.choice.peak - found.peak)
        noise = np.random.default_rng(0)
        models = [self.costs, self.counted] + [
            replace(
                self.costs, work=[work * noise.lognormal(0, _COST_SPREAD, work.shape[1]) for work in self.costs.work]
            )
            for _ in range(3 * count)
        ]
        choices = {choice.scheme: choice for costs in models if (choice := self.solve(bound, costs)) is not None}
        others = [replace(choice, proof=None) for scheme, choice in choices.items() if scheme != found.scheme]
        return sorted(others, key=lambda choice: choice.seconds)[:count]

    def confirm(self, choice: Candidate) -> Found | None:
        """Run the scheme. If it computes something else, what is at fault is ruled out, and this returns None."""
        scheme = choice.scheme
        result = self.run(scheme, self.accumulating)
        if isinstance(result, Confirmation):
            return Found(choice, result)
        known = len(self.unsafe) + len(self.alone)
        self._rule_out(culprit := result.culprit or self._bisect(scheme, result.reason), result.reason)
        if len(self.unsafe) + len(self.alone) == known:  # The same scheme would come up for ever.
            raise ctr.InputError(f"no plan can be confirmed, because of {culprit}: {result.reason}")
        return None

    def _rule_out(self, culprit: str, reason: str) -> None:
        first, is_stretch, _ = culprit.partition(" to ")
        if is_stretch:
            site = site_of(self.parents[first])
            self.alone |= {call: reason for call, caller in self.parents.items() if site_of(caller) == site}
            return
        for call in self.parents:
            if site_of(call) == site_of(culprit):
                for enclosing in self._outwards(call):
                    self.unsafe.setdefault(enclosing, reason)

    def _outwards(self, call: str) -> list[str]:
        chain = []
        while call in self.parents and call not in chain:
            chain.append(call)
            call = self.parents[call]
        return chain

    def _bisect(self, scheme: ModuleScheme, reason: str) -> str:
        """A call or stretch that turns a right result wrong when it is added to those before it."""
        if not scheme:
            effect = reason.removeprefix("recomputing it ")
            raise ctr.InputError(
                f"no plan can be confirmed, since merely running the step again {effect}; "
                "plan with a step that does the same each time"
            )
        names = [*scheme.joint, *map(" to ".join, scheme.stretches)]
        right, wrong = 0, len(names)
        while wrong - right > 1:
            middle = (right + wrong) // 2
            part = ModuleScheme(scheme.joint[:middle], scheme.stretches[: max(middle - len(scheme.joint), 0)])
            if isinstance(self.run(part, self.accumulating), Refutation):
                wrong = middle
            else:
                right = middle
        return names[right]
