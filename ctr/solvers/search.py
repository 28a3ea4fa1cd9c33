"""The state of one solve. Solvers offer schemes and prove bounds here; the replay judges every offer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from ctr.reversal import stored_results
from ctr.scheme import Choice
from ctr.solution import Progress
from ctr.solvers.clock import Clock
from ctr.solvers.problem import Problem


class Incumbent(NamedTuple):
    choice: Choice
    peak: int
    extra: int


@dataclass
class Search:
    """All numbers are ticks, and all costs are extra costs."""

    problem: Problem
    bound: int
    clock: Clock
    results: bool = False
    gap: Fraction = Fraction()
    seed: int = 0
    threads: int = 1
    highs_options: dict[str, object] = field(default_factory=dict)
    report: Callable[[Progress], None] | None = None

    best: Incumbent | None = None
    lower: int | None = None
    infeasible: bool = False
    build_seconds: float = 0.0

    def offer(self, choice: Choice) -> bool:
        """Replay a scheme and keep it if it is the best that fits. Returns whether it fits."""
        tree = self.problem.tree
        peak, extra = self.problem.measure(choice)
        if peak <= self.bound and (self.best is None or extra < self.best.extra):
            self.best = Incumbent(Choice(choice.joint, list(stored_results(tree, choice))), peak, extra)
            self._announce()
            if not extra:
                self.prove(0)
        return peak <= self.bound

    def prove(self, lower: int) -> None:
        """Note that no scheme within the bound has a smaller extra cost."""
        if self.lower is None or lower > self.lower:
            self.lower = lower
            self._announce()

    def _announce(self) -> None:
        if self.report:
            self.report(self.progress())

    def offer_obvious(self) -> None:
        """The schemes that need no search: all split, which is best where it fits, and else the leanest."""
        problem = self.problem
        if problem.all_split_peak <= self.bound:
            self.offer(problem.groups.all_split())
            if self.best and not self.results:
                self.prove(self.best.extra)
        elif problem.leanest.of_call[0] > self.bound:
            self.infeasible = True
        elif problem.groups.tie:
            _ = self.offer(problem.leanest_tied) or self.offer(problem.groups.all_joint())
        else:
            self.offer(problem.leanest.choice)

    @property
    def proven_gap(self) -> Fraction | None:
        if self.best is None or self.lower is None:
            return None
        return Fraction(self.best.extra - self.lower, self.best.extra or 1)

    @property
    def solved(self) -> bool:
        return self.infeasible or (self.proven_gap is not None and self.proven_gap <= self.gap)

    @property
    def over(self) -> bool:
        return self.solved or self.clock.expired

    def progress(self) -> Progress:
        tree, gap = self.problem.tree, self.proven_gap
        return Progress(
            cost=None if self.best is None else tree.as_cost(tree.total_cost[0] + self.best.extra),
            lower_bound=None if self.lower is None else tree.as_cost(tree.total_cost[0] + self.lower),
            gap=None if gap is None else float(gap),
        )

    @contextmanager
    def without_results(self) -> Iterator[None]:
        """Solve the basic problem inside. Its schemes hold with result checkpoints too; its lower bounds do not."""
        results, lower, report = self.results, self.lower, self.report
        self.results, self.lower = False, None
        if report:
            self.report = lambda progress: report(Progress(progress.cost, None, None))
        try:
            yield
        finally:
            self.results, self.lower, self.report = results, lower, report
            self.prove(0)
