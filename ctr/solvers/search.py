"""The state of one solve. Solvers offer schemes and prove bounds here; the replay judges every offer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from fractions import Fraction
from operator import le
from typing import NamedTuple

from ctr._base.clock import Clock, Stop
from ctr._base.shortage import is_out_of_memory
from ctr.model.problem import Problem
from ctr.model.replay.results import stored_results
from ctr.model.scheme.choice import Choice
from ctr.model.tree import CallTree
from ctr.solvers.progress import DIRECT, Progress

QUICK_REPLAY = 50_000
"""Up to this many calls, solvers can afford to have each improvement replayed as they go."""


class Incumbent(NamedTuple):
    choice: Choice
    peak: int
    extra: int
    solver: str = DIRECT


class _Parent(NamedTuple):
    """The search that another works for, and what it takes over from that one."""

    search: Search
    lift: Callable[[Incumbent], Incumbent | None] | None
    """Turns a scheme into one for the parent's tree. It is None if they are of no use there."""
    takes_bounds: bool
    takes_infeasibility: bool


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
    rounds_done: int = 0
    """Of `dp`, which goes on from there when it is run again."""
    annealed: int = 0
    """How often the annealer has been started. Each start makes other draws."""
    running: str = DIRECT
    """The solver that is at work, or was last. The schemes that are offered are credited to it."""
    obstacle: Stop | None = None
    """What other than the clock has kept a solver from going on."""
    to_beat: int | None = None
    """The search is of no more use once it proves that no scheme is cheaper than this."""
    elsewhere: int = 0
    """The extra cost that the real tree has beyond that of this stand-in. The gap is a share of both together."""
    _parent: _Parent | None = None
    _handed_up: Incumbent | None = None

    def offer(self, choice: Choice) -> bool:
        """Replay a scheme and keep it if it is the best that fits. Returns whether it fits."""
        found = self._replayed(choice, self.running)
        if found and (self.best is None or found.extra <= self.best.extra):
            choice = choice._replace(results=stored_results(self.problem.tree, choice))
            # A solver that has just finished the proof takes the credit for a scheme as good as the best.
            self.adopt(found._replace(choice=choice), if_as_good=self.solved)
        return found is not None

    def _replayed(self, choice: Choice, solver: str) -> Incumbent | None:
        """It is None if the scheme does not fit."""
        (peak, extra, disk_peak), disk_bound = self.problem.outcome(choice), self.problem.tree.disk_bound
        fits = peak <= self.bound and (disk_bound is None or disk_peak <= disk_bound)
        return Incumbent(choice, peak, extra, solver) if fits else None

    def prove(self, lower: int) -> None:
        """Note that no scheme within the bound has a smaller extra cost."""
        if self.lower is None or lower > self.lower:
            self.lower = lower
            self._announce()

    def _announce(self) -> None:
        if self.report:
            self.report(self.progress())
        # Translating a large scheme takes long, so that waits for the end of the turn.
        tree = self.problem.tree
        if self._parent and (len(tree) <= QUICK_REPLAY or tree is self._parent.search.problem.tree):
            self._hand_up()

    def offer_obvious(self, leanest: bool = True) -> None:
        """The schemes that need no search: all split, which is best where it fits, and else the leanest."""
        problem = self.problem
        if problem.all_split_peak <= self.bound:
            self.offer(problem.groups.all_split())
            if self.best and not self.results and problem.all_split_is_cheapest:
                self.prove(self.best.extra)
        elif (problem.least_memory or 0) > self.bound:
            self.infeasible = True
        elif problem.tie:
            _ = self.offer(problem.leanest_tied) or self.offer(problem.groups.all_joint())
        elif leanest:
            self.offer(problem.leanest.choice)

    @property
    def proven_gap(self) -> Fraction | None:
        if self.best is None or self.lower is None:
            return None
        return Fraction(self.best.extra - self.lower, self.best.extra + self.elsewhere or 1)

    @property
    def solved(self) -> bool:
        return self.infeasible or (self.proven_gap is not None and self.proven_gap <= self.gap)

    @property
    def over(self) -> bool:
        is_beaten = self.to_beat is not None and self.lower is not None and self.lower >= self.to_beat
        return self.solved or is_beaten or self.clock.expired

    @property
    def stopped(self) -> Stop | None:
        if self.clock.interrupted:
            return "interrupt"
        return None if self.solved else self.obstacle or self.clock.stopped

    def progress(self) -> Progress:
        tree, gap = self.problem.tree, self.proven_gap
        return Progress(
            cost=None if self.best is None else tree.as_cost(tree.one_run + self.best.extra),
            lower_bound=None if self.lower is None else tree.as_cost(tree.one_run + self.lower),
            gap=None if gap is None else float(gap),
        )

    @contextmanager
    def within_memory(self) -> Iterator[None]:
        """If the memory runs out inside, go on after the block with what has been found."""
        try:
            yield
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            self.obstacle = "memory"

    @contextmanager
    def turn(self, share: float | None = None) -> Iterator[Search]:
        """A child's turn of work, with this share of the time that is left."""
        with self.within_memory(), nullcontext() if share is None else self.clock.share(share):
            yield self
        if self._parent:
            self._hand_up()
            parent = self._parent.search
            parent.running, parent.obstacle = self.running, self.obstacle or parent.obstacle
            parent.build_seconds, self.build_seconds = parent.build_seconds + self.build_seconds, 0.0

    def sub(
        self,
        problem: Problem | None = None,
        *,
        results: bool = True,
        lift: Callable[[Choice], Choice] | None = None,
        is_stand_in: bool = False,
        bound: int | None = None,
    ) -> Search:
        """Return a child search with the same settings. What it finds in its turns reaches this one by itself.

        Its problem has all of this one's schemes or only some, so its schemes hold here; `lift` translates them if its
        tree is written differently. Its lower bounds hold only if it lacks no scheme. Results never lower the least
        memory, so its `infeasible` holds without them. Of a stand-in, which is another tree, nothing holds.

        It may also have another storage and bound. Its schemes are then replayed here, and count only if they fit. Its
        proofs hold only if it has room for all that this one can store, at no higher price.
        """
        problem, results = problem or self.problem, results and self.results
        bound, tree = self.bound if bound is None else bound, self.problem.tree
        is_same = (problem.tree.prices, problem.tree.disk_bound, bound) == (tree.prices, tree.disk_bound, self.bound)

        def lifted(found: Incumbent) -> Incumbent | None:
            if is_same and not lift:
                return found
            return self._replayed(lift(found.choice) if lift else found.choice, found.solver)

        has_room, is_no_dearer = _compare_storage(problem.tree, bound - self.bound, tree)
        has_every_peak = not is_stand_in and problem.stretches == self.problem.stretches and has_room
        has_every_scheme = has_every_peak and is_no_dearer and (results or not self.stores_results)
        settings = results, self.gap, self.seed, self.threads, self.highs_options
        child = Search(problem, bound, self.clock, *settings, running=self.running)
        child._parent = _Parent(self, None if is_stand_in else lifted, has_every_scheme, has_every_peak)
        if problem is self.problem and not is_stand_in and self.best and (results or not self.best.choice.results):
            child.best = child._handed_up = self.best
        child.lower = self.lower if is_same and not is_stand_in else None
        return child

    def _hand_up(self) -> None:
        if not self._parent:
            return
        parent, lift, takes_bounds, takes_infeasibility = self._parent
        if takes_bounds and self.lower is not None:
            parent.prove(self.lower)
        if takes_infeasibility and self.infeasible:
            parent.infeasible = True
        if lift and self.best and self.best is not self._handed_up:
            self._handed_up = self.best
            is_repriced = self.problem.tree.prices != parent.problem.tree.prices
            if parent.best is None or is_repriced or self.best.extra < parent.best.extra + parent.solved:
                parent.adopt(lift(self.best), if_as_good=parent.solved)

    @property
    def stores_results(self) -> bool:
        """Whether a scheme may store any."""
        return self.results and bool(self.problem.groups.storable.any())

    def adopt(self, found: Incumbent | None, if_as_good: bool = False) -> None:
        """Take over a scheme that has been replayed, if it is the best that fits."""
        if found and found.peak <= self.bound and (self.best is None or found.extra < self.best.extra + if_as_good):
            self.best = found
            self._announce()
            if not found.extra:
                self.prove(0)


def _compare_storage(tree: CallTree, more_memory: int, other: CallTree) -> tuple[bool, bool]:
    """Say whether the tree has room for all that the other can store, and whether it pays no more for that."""
    own, others = tree.prices, other.prices
    if others.has_disk and not own.has_disk:
        has_room = other.disk_bound is not None and more_memory >= other.disk_bound
        return has_room, own.copy <= min(others.copy, others.write, others.read)
    has_disk_room = tree.disk_bound is None or (other.disk_bound is not None and tree.disk_bound >= other.disk_bound)
    return more_memory >= 0 and has_disk_room, all(map(le, own, others))
