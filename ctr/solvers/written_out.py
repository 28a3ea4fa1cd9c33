"""A problem with its loops written out, for the solvers that know none, and the way there and back for schemes."""

from __future__ import annotations

from ctr.model.problem import Problem
from ctr.model.scheme.choice import Choice, in_parts
from ctr.model.scheme.flat import as_parts
from ctr.model.scheme.unrolling import spelt_out, unrolled
from ctr.model.ties import group_calls
from ctr.solvers.search import Search


class WrittenOut:
    def __init__(self, original: Problem, stretches: bool = True, loops: bool = False) -> None:
        """Without `stretches` it allows none. With `loops` they stay as they are."""
        self.original = self.problem = original
        tree, groups = original.tree, original.groups
        if tree.has_loops and not loops:
            tree, self._origin = unrolled(tree)
            groups = group_calls(tree, groups.tie)
        if tree is not original.tree or original.stretches > stretches:
            self.problem = Problem(tree, groups, original.is_late, original.stretches and stretches)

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
