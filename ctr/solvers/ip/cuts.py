"""Constraints that rule out a scheme, and as many others like it as can be."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import pyomo.core as pyo

from ctr.model.problem import Problem
from ctr.model.scheme.choice import Choice
from ctr.model.storage import MEMORY
from ctr.solvers.blame import to_blame
from ctr.solvers.ip.digits import Digits, StretchDigits
from ctr.solvers.ip.model import BasicModel
from ctr.solvers.ip.moments import Moment, highest_moment
from ctr.solvers.ip.overflow import first_overflow, ways_out
from ctr.solvers.ip.stretch_model import StretchModel


class Cuts:
    """Each cut is a block, which may use variables of the blocks before it."""

    def __init__(self, built: BasicModel, digits: Digits) -> None:
        self.built, self.problem, self.blocks = built, built.scaled.problem, list[pyo.Block]()
        self._digits, self._exact_moments = digits, set[Moment]()

    def overflow(self, choice: Choice, bound: int) -> pyo.Block:
        tree, joint = self.problem.tree, set(choice.joint)
        memory, moment = highest_moment(tree, joint)
        blamed = [moment.deciding_calls(tree, joint)] if tree.has_loops else to_blame(self.problem, choice, bound)
        block = self._one_of(self._changes(choice, *blamed))
        if memory > bound:
            self._state_exactly(block, moment, bound)
        return block

    def no_cheaper(self, choice: Choice) -> pyo.Block:
        results = _restorable(self.problem, choice) if self.built.scaled.results else []
        return self._one_of(self._changes(choice, choice.joint, results))

    def _state_exactly(self, block: pyo.Block, moment: Moment, bound: int) -> None:
        if self._digits.affordable and moment not in self._exact_moments:
            self._exact_moments.add(moment)
            self._digits.require_fit(block, moment, bound)

    def _changes(self, choice: Choice, *involved: Collection[int]) -> list[Any]:
        """Whether each of the first calls differs from the scheme in its mode, and each of the second in its result."""
        containing = self.built.groups.containing
        kinds = zip(self.built.switches.values(), map(containing, choice[:2]), involved, strict=False)
        return _flipped((kind[group], group in on) for kind, on, calls in kinds for group in sorted(containing(calls)))

    def _one_of(self, changes: Iterable[Any]) -> pyo.Block:
        block = pyo.Block(concrete=True)
        block.differs = pyo.Constraint(expr=(1, sum(changes, 0 * self.built.model.peak[0]), None))
        self.blocks.append(block)
        return block


class StretchCuts(Cuts):
    built: StretchModel

    def overflow(self, choice: Choice, bound: int) -> pyo.Block:
        if not (overflow := first_overflow(self.problem.tree, choice, bound)):
            # Its results are to blame, and any stretch could change how long those wait.
            stretches = ((switch, ends in choice.stretches) for ends, switch in self.built.model.stretch.items())
            return self._one_of(self._changes(choice, *to_blame(self.problem, choice, bound)) + _flipped(stretches))
        block = self._one_of(ways_out(self.built, choice, overflow))
        if overflow.place == MEMORY:
            self._state_exactly(block, overflow.moment(self.problem.tree), bound)
        return block

    def no_cheaper(self, choice: Choice) -> pyo.Block:
        def could_save(switch: Any, is_on: int) -> bool:
            """Where copies have a price, one more checkpoint can make another cheaper."""
            if self.problem.tree.storage.is_plain:
                return is_on != (switch.parent_component() is self.built.switches.get("stored"))
            return bool(is_on) or switch.parent_component() is not self.built.tape_on_disk

        return self._one_of(_flipped(each for each in self.built.settings(choice) if could_save(*each)))


def cuts_for(built: BasicModel) -> Cuts:
    return StretchCuts(built, StretchDigits(built)) if isinstance(built, StretchModel) else Cuts(built, Digits(built))


def _flipped(settings: Iterable[tuple[Any, int]]) -> list[Any]:
    return [1 - switch if is_on else switch for switch, is_on in settings]


def _restorable(problem: Problem, choice: Choice) -> list[int]:
    """The calls whose result would be restored if it were stored as well.

    A scheme that stores none of these and has at least the same joint calls costs at least as much.
    """
    tree, joint, results = problem.tree, set(choice.joint), set(choice.results)
    around, covered = [0] * len(tree), [False] * len(tree)
    for call in range(1, len(tree)):
        around[call] = around[tree.parent[call]] + (call in joint)
        covered[call] = call in results or (covered[tree.parent[call]] and call not in joint)
    return [call for call in range(1, len(tree)) if around[call] > 1 and not covered[call]]
