"""Constraints that rule out a scheme, and as many others like it as can be."""

from __future__ import annotations

from collections.abc import Collection

import pyomo.core as pyo

from ctr.model.problem import Problem
from ctr.model.reversal import Kind, steps
from ctr.model.scheme import Choice
from ctr.solvers.blame import to_blame
from ctr.solvers.ip.digits import Digits
from ctr.solvers.ip.model import BasicModel


class Cuts:
    """Each cut is a block, which may use variables of the blocks before it."""

    def __init__(self, built: BasicModel) -> None:
        self.built, self.problem, self.blocks = built, built.scaled.problem, list[pyo.Block]()
        self._digits, self._exact_moments = Digits(built), set[tuple[int, int]]()

    def overflow(self, choice: Choice, bound: int) -> pyo.Block:
        block = self._differing(choice, *to_blame(self.problem, choice, bound))
        if self._digits.affordable:
            replay = steps(self.problem.tree, Choice(choice.joint))
            memory, call, segment = max((m, call, s or 0) for kind, call, s, m, _ in replay if kind == Kind.REVERSE)
            if memory > bound and (call, segment) not in self._exact_moments:
                self._exact_moments.add((call, segment))
                self._digits.require_fit(block, call, segment, bound)
        return block

    def no_cheaper(self, choice: Choice) -> pyo.Block:
        results = could_save(self.problem, choice) if self.built.scaled.results else []
        return self._differing(choice, choice.joint, results)

    def _differing(self, choice: Choice, *involved: Collection[int]) -> pyo.Block:
        """Demand that one of the first calls differs from the scheme in its mode, or of the second in its result."""
        containing = self.built.groups.containing
        changes = [
            1 - switches[group] if group in on else switches[group]
            for switches, on, calls in zip(
                self.built.switches.values(), map(containing, choice[:2]), involved, strict=False
            )
            for group in sorted(containing(calls))
        ]
        block = pyo.Block(concrete=True)
        block.differs = pyo.Constraint(expr=(1, sum(changes, 0 * self.built.model.peak[0]), None))
        self.blocks.append(block)
        return block


def could_save(problem: Problem, choice: Choice) -> list[int]:
    """The calls whose result would be restored if it were stored as well.

    A scheme that stores none of these and has at least the same joint calls costs at least as much.
    """
    tree, joint, results = problem.tree, set(choice.joint), set(choice.results)
    around, covered = [0] * len(tree), [False] * len(tree)
    for call in range(1, len(tree)):
        around[call] = around[tree.parent[call]] + (call in joint)
        covered[call] = call in results or (covered[tree.parent[call]] and call not in joint)
    return [call for call in range(1, len(tree)) if around[call] > 1 and not covered[call]]
