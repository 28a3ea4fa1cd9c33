"""What a solver says of itself. Declaring one imports nothing large, so that `--help` can list them all."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from ctr._base.clock import OutOfTimeError

if TYPE_CHECKING:
    from ctr.model.problem import Problem
    from ctr.solvers.search import Search


@dataclass(kw_only=True)
class Abilities:
    name: str
    use: str
    """What it is good for, as the manual's table says it."""
    proves: bool = False
    results: bool = False
    """Whether it handles result checkpoints."""
    ties: bool = False
    loops: bool = False
    """Whether it uses stretches, and takes a loop as it is. Any other gets the tree written out."""
    disk: bool = False
    """Whether it uses one. Any other solves as if the tree had none."""
    needs_disk: bool = False
    needs_states: bool = False
    """Whether it is of no use on a tree that gives no `state`."""
    most_calls: float = math.inf
    """The distinct calls that it takes on."""
    most_calls_with_results: float = math.inf
    changes_method_above: int = 0
    """Without ties, its time follows another law above this many calls."""
    libraries: tuple[str, ...] = ()
    """Those whose release can change its answers or its time."""

    def handles(self, results: bool, tie: str | None) -> bool:
        return (self.results or not results) and (self.ties or not tie)

    def reach(self, results: bool) -> float:
        return self.most_calls_with_results if results else self.most_calls

    def reaches(self, problem: Problem, results: bool) -> bool:
        return len(problem.tree) <= self.reach(results) or problem.distinct_calls <= self.reach(results)


@dataclass(kw_only=True)
class Solver(Abilities):
    run: Callable[..., None]
    """It takes a search, and calls its `offer` and `prove` until that is `over`. It may end by an OutOfTimeError."""
    is_baseline: bool = False
    """A baseline runs as published: it is given no scheme, and `auto` is never worse than it."""
    wants_start: bool = False
    """Whether the heuristics should first find it a good scheme."""

    def solve(self, search: Search, **options: object) -> None:
        """Give the solver a turn. A baseline takes it even if the gap is closed, since it may still be cheaper."""
        if not (search.clock.expired if self.is_baseline else search.over):
            search.running = self.name
            with suppress(OutOfTimeError):
                self.run(search, **options)


def imported_on_use(function: str, **settings: object) -> Callable[..., None]:
    """The function is given as `module:name`, within `ctr.solvers`."""
    return lambda search, **options: resolve_name(f"ctr.solvers.{function}")(search, **settings, **options)
