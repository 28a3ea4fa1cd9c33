"""The trade-off with a bounded disk, which no one curve describes. Each point is a solve of its own."""

from __future__ import annotations

from ctr.solvers import portfolio
from ctr.solvers.long_loops.frontier import StretchFrontierSearch
from ctr.solvers.running import find_least_memory, takes_search
from ctr.solvers.search import Search

SHARE = 0.1
"""Of the time that is left, for one solve."""
SAMPLED = 16
"""The bounds that are solved first. Only if all are proven are those between them solved too."""


class SolvingFrontierSearch(StretchFrontierSearch):
    def _refine(self) -> None:
        known, self.low = dict[int, Search](), self.problem.priced(self.problem.tree.prices).least_memory or 0
        self.lower = [(self.low, self.least_extra)]
        if takes_search(self.problem):
            lean, least = find_least_memory(Search(self.problem, 0, self.clock, threads=self.threads), 2 * SHARE)
            self._add([(lean.peak, lean.extra)])
            self.low = least or self.low
        proven = [self._solve(bound, known) for bound in self._samples(1)[:SAMPLED]]
        if all(proven) and not self.target_gap:
            # Just below each point's peak lies the next point.
            bound = self.high
            while bound >= 0 and (is_proven := self._solve(bound, known)) and (best := known[bound].best):
                bound = best.peak - 1
            self.exact = is_proven
        self.stopped = None if self._is_done else self.clock.stopped or "size"

    def _solve(self, bound: int, known: dict[int, Search]) -> bool:
        """Say whether the answer is proven."""
        if bound not in known:
            self.clock.check()
            search = known[bound] = Search(self.problem, bound, self.clock, gap=self.target_gap, threads=self.threads)
            with search.turn(SHARE):
                portfolio.run(search, "auto")
            self._add([(search.best.peak, search.best.extra)] if search.best else [])
            self._raise_lower([(bound, search.lower)] if search.best and search.lower else [])
        return known[bound].solved
