"""A problem with its loops written out, for the solvers that know none, and the way there and back for schemes."""

from __future__ import annotations

from dataclasses import replace

from ctr.model.problem import Problem
from ctr.model.scheme.choice import Choice, in_parts
from ctr.model.scheme.flat import as_parts
from ctr.model.scheme.unrolling import spelt_out, unrolled
from ctr.solvers.search import Search


class WrittenOut:
    def __init__(self, original: Problem, stretches: bool = True, loops: bool = False) -> None:
        """Without `stretches` it allows none. With `loops` they stay as they are."""
        self.original = self.problem = original
        tree, self._origin = (original.tree, range(0)) if loops else unrolled(original.tree)
        if tree is not original.tree or original.stretches > stretches:
            self.problem = replace(original, tree=tree, stretches_allowed=original.stretches and stretches)

    def spell(self, choice: Choice) -> Choice:
        if self.problem.tree is self.original.tree:
            return choice
        return spelt_out(self.original.tree, self.problem.tree, choice)

    def fold(self, choice: Choice) -> Choice:
        if self.problem.tree is self.original.tree:
            return choice
        return in_parts(as_parts(self.problem.tree, choice, self._origin))

    def search(self, parent: Search, results: bool = True) -> Search:
        lift = None if self.problem.tree is self.original.tree else self.fold
        return parent.sub(self.problem, results=results, lift=lift)
