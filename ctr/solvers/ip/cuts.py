"""Constraints that rule out a scheme, and as many others like it as can be."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import pyomo.core as pyo

from ctr.model.problem import Problem
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.unrolling import wrapped
from ctr.model.ties import group_calls
from ctr.solvers.blame import to_blame
from ctr.solvers.ip.digits import Digits, StretchDigits
from ctr.solvers.ip.model import BasicModel
from ctr.solvers.ip.moments import Moment, highest_moment
from ctr.solvers.ip.overflow import ways_out
from ctr.solvers.ip.storage_model import StorageModel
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
        results = could_save(self.problem, choice) if self.built.scaled.results else []
        return self._one_of(self._changes(choice, choice.joint, results))

    def _state_exactly(self, block: pyo.Block, moment: Moment, bound: int) -> None:
        if self._digits.affordable and moment not in self._exact_moments:
            self._exact_moments.add(moment)
            self._digits.require_fit(block, moment, bound)

    def _changes(self, choice: Choice, *involved: Collection[int]) -> list[Any]:
        """Whether each of the first calls differs from the scheme in its mode, and each of the second in its result."""
        containing = self.built.groups.containing
        return [
            1 - switches[group] if group in on else switches[group]
            for switches, on, calls in zip(
                self.built.switches.values(), map(containing, choice[:2]), involved, strict=False
            )
            for group in sorted(containing(calls))
        ]

    def _one_of(self, changes: Iterable[Any]) -> pyo.Block:
        block = pyo.Block(concrete=True)
        block.differs = pyo.Constraint(expr=(1, sum(changes, 0 * self.built.model.peak[0]), None))
        self.blocks.append(block)
        return block


class StretchCuts(Cuts):
    def overflow(self, choice: Choice, bound: int) -> pyo.Block:
        """The blame is found on the tree that has a joint call for each stretch."""
        tree, chosen = self.problem.tree, set(choice.stretches)
        plain, plain_choice, origin = wrapped(tree, choice)

        def first_call(call: int) -> int:
            return next(origin[later] for later in range(call, len(plain)) if origin[later] >= 0)

        blamed, results = to_blame(Problem(plain, group_calls(plain)), plain_choice, bound)
        changes = self._changes(choice, *([origin[c] for c in calls if origin[c] >= 0] for calls in (blamed, results)))
        # A stretch from any earlier call could change how long a result waits.
        firsts = range(len(tree)) if results else set(map(first_call, blamed))
        changes += [1 - z if ends in chosen else z for ends, z in self.built.model.stretch.items() if ends[0] in firsts]
        block = self._one_of(changes)

        _, (call, segment) = highest_moment(plain, set(plain_choice.joint))
        callees = plain.callees[call]
        if origin[call] >= 0 and segment == len(callees):
            self._state_exactly(block, Moment(origin[call], len(tree.callees[origin[call]])), bound)
        elif segment < len(callees):
            following = first_call(callees[segment])
            caller = tree.parent[following]
            self._state_exactly(block, Moment(caller, tree.callees[caller].index(following)), bound)
        return block

    def no_cheaper(self, choice: Choice) -> pyo.Block:
        not_stored = set(range(1, len(self.problem.tree))) - set(choice.results)
        dropped = [1 - self.built.model.stretch[ends] for ends in choice.stretches]
        return self._one_of(self._changes(choice, choice.joint, not_stored) + dropped)


class StorageCuts(Cuts):
    built: StorageModel

    def overflow(self, choice: Choice, bound: int) -> pyo.Block:
        return self._one_of(ways_out(self.built, choice, bound))

    def no_cheaper(self, choice: Choice) -> pyo.Block:
        """Another checkpoint can make one cheaper, so only the checkpoints as they stand are ruled out."""
        tape_on_disk = self.built.model.tape_on_disk
        settings = (
            each for each in self.built.settings(choice) if each[1] or each[0].parent_component() is not tape_on_disk
        )
        return self._one_of(1 - switch if is_on else switch for switch, is_on in settings)


def cuts_for(built: BasicModel) -> Cuts:
    if isinstance(built, StorageModel):
        return StorageCuts(built, Digits(built))
    return StretchCuts(built, StretchDigits(built)) if isinstance(built, StretchModel) else Cuts(built, Digits(built))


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
