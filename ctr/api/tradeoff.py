"""The frontier: the least cost at every memory bound."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ctr._base.bulk import paused_gc
from ctr._base.clock import Clock, Stop
from ctr._base.notebook import ShownAsHtml
from ctr.api.options import read_clock, read_gap, read_threads
from ctr.api.tree import Tree, as_tree
from ctr.model.problem import Problem

if TYPE_CHECKING:
    import networkx as nx


class Point(NamedTuple):
    peak: float
    cost: float


@dataclass(frozen=True)
class Frontier(ShownAsHtml):
    """`ctr.solve(tree, point.peak)` gives a scheme for any point."""

    points: list[Point] = field(repr=False)
    """Peaks and costs that schemes reach, from the least memory to the least cost."""
    exact: bool
    """Whether `points` is the whole frontier. If not, it is an upper curve."""
    lower: list[Point] = field(repr=False)
    """Unless `exact`: the corners of a polyline that no scheme is below."""
    gap: float
    """The most that any point is above `lower`, as a share of its extra cost or of 1 % of one run."""
    seconds: float
    tree: Tree = field(compare=False)
    stopped: Stop | None = None
    """Why the work ended early, if it did."""
    stretches: bool = False
    """Whether its schemes may have stretches."""

    def to_dict(self) -> dict[str, Any]:
        """What `frontier --json` prints."""
        curves = {"points": self.points} if self.exact else {"points": self.points, "lower": self.lower}
        listed = {name: [point._asdict() for point in points] for name, points in curves.items()}
        return {**listed, "exact": self.exact, "gap": self.gap, "stopped": self.stopped}


def frontier(
    tree: Tree | nx.DiGraph,
    time_limit: float | Clock = 60,
    gap: float = 0,
    threads: int | None = None,
    *,
    stretches: bool = True,
) -> Frontier:
    """The trade-off between peak and cost, without result checkpoints or ties.

    It is exact unless the time limit, the memory, a `gap` above 0 or the length of a loop ends the work first.
    """
    clock = read_clock(time_limit)
    from ctr.solvers.dp.frontier import FrontierSearch
    from ctr.solvers.long_loops.frontier import StretchFrontierSearch
    from ctr.solvers.running import takes_search
    from ctr.solvers.solving_frontier import SolvingFrontierSearch

    tree = as_tree(tree)
    problem = Problem(tree, None, clock.is_up, stretches)
    with clock.running():
        kind = FrontierSearch if problem.is_plain else StretchFrontierSearch
        kind = SolvingFrontierSearch if tree.disk_bound is not None or takes_search(problem) else kind
        search = kind(problem, clock, read_gap(gap), read_threads(threads))
        search.run()
        stopped = search.stopped

    @paused_gc()
    def in_units(points: list[tuple[int, int]]) -> list[Point]:
        peaks, costs = [peak for peak, _ in points], [tree.one_run + extra for _, extra in points]
        sizes = map(tree.as_memory, peaks) if tree.memory_places else peaks
        return list(map(Point._make, zip(sizes, map(tree.as_cost, costs) if tree.cost_places else costs, strict=True)))

    lower = [] if search.exact else in_units(search.lower)
    points = in_units(search.points)
    return Frontier(points, search.exact, lower, search.gap, clock.elapsed, tree, stopped, problem.stretches)
