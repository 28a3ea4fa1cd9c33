"""The bound at one moment, stated exactly.

The model lets through every scheme that overflows by a hair, and in a network of like layers there are far too many to
cut off one by one. So the moment's memory is added up as in school: digit by digit, with whole carries. All numbers
stay small, and no tolerance can hide one byte. Stored results are left out, which only lets more schemes in.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import pyomo.core as pyo

from ctr.solvers.ip.copies import StackedCopies
from ctr.solvers.ip.linearizer import Linearizer, bounds
from ctr.solvers.ip.model import BasicModel
from ctr.solvers.ip.moments import Moment
from ctr.solvers.ip.stretch_model import StackVariables, StretchModel

SUM_BITS = 17
"""A digit summed over all calls has about this many bits, which HiGHS handles reliably."""
MOST_DIGIT_BITS = 10
"""A carry's factor times HiGHS's tolerance for whole numbers must stay far below 1."""
MOST_VARIABLES = 20_000
"""More would take longer to build than single cuts do."""


class Digits:
    def __init__(self, built: BasicModel) -> None:
        self.built, self.tree, self.twin = built, built.tree, built.scaled.twin
        problem = built.scaled.problem
        self.step = problem.size_step
        self.bits = min(MOST_DIGIT_BITS, SUM_BITS - len(self.tree).bit_length())
        self.places = range(-(-(problem.size_sum // self.step).bit_length() // max(1, self.bits)))
        self.affordable = self.bits > 0 and len(self.places) * len(built.scaled.calls) <= MOST_VARIABLES
        self.digits = [partial(self._digit, place) for place in self.places]
        self._stacked = [
            StackedCopies(f"kept_{n}", built.scaled, built.joint, digit) for n, digit in enumerate(self.digits)
        ]

    def require_fit(self, block: pyo.Block, moment: Moment, bound: int) -> None:
        """Add to the block that the memory is within the bound at this moment."""
        let = Linearizer(block)
        certain, columns = self._on_stack(let, moment)
        room = (bound - certain - self.tree.overhead[moment.call][moment.segment]) // self.step
        block.carry = pyo.Var(self.places[:-1], domain=pyo.NonNegativeIntegers)
        carried: Any = 0 * self.built.model.peak[0]  # It keeps a sum without variables an expression.
        for place in self.places:
            column, allowed = carried + columns[place], room >> (self.bits * place)
            if place != self.places[-1]:
                carried, allowed = block.carry[place], allowed % 2**self.bits
                carried.setub(math.ceil(bounds(column)[1] / 2**self.bits))
                column -= 2**self.bits * carried
            let.require("fits", place, (None, column, allowed + 0.5))

    def _on_stack(self, let: Linearizer, moment: Moment) -> tuple[int, list[Any]]:
        """What is there in every scheme, and the sum of each digit of all the rest."""
        tree, path = self.tree, list(moment.path(self.tree))
        stacked = Counter((self.twin[call], copies) for call, copies in moment.stacked(tree))
        held = [call for call, _ in path if call and tree.hold_checkpoints]
        known = set(self._stacked[0].defined)
        columns = [
            of_place.total(let, stacked) + sum(self.built.joint(call) * digit(tree.checkpoint[call]) for call in held)
            for of_place, digit in zip(self._stacked, self.digits, strict=True)
        ]
        self._count_alike(let, {call for call, _ in self._stacked[0].defined.keys() - known})
        return sum(sum(tree.tape[call][: segment + 1]) for call, segment in path), columns

    def _count_alike(self, let: Linearizer, calls: set[int]) -> None:
        """Give HiGHS the number of joint calls of each size to branch on. Singly, they stand in for each other."""
        alike = defaultdict(list)
        for call in sorted(calls):
            alike[self.tree.checkpoint[call], self.tree.tape[call]].append(call)
        for same in alike.values():
            if len(same) > 2:
                let.sum("joint_alike", same[0], sum(map(self.built.joint, same))).domain = pyo.Integers

    def _digit(self, place: int, size: int) -> int:
        return (size // self.step >> (self.bits * place)) % 2**self.bits


class StretchDigits(Digits):
    built: StretchModel
    _stacks: Sequence[StackVariables] = ()

    def _on_stack(self, let: Linearizer, moment: Moment) -> tuple[int, list[Any]]:
        if not self._stacks:
            self._stacks = [
                StackVariables(self.built, let, digit, f"_{place}") for place, digit in enumerate(self.digits)
            ]
            for stacks, call in product(self._stacks, self.built.scaled.calls):
                stacks.add(call)
        path = list(moment.path(self.tree))
        return 0, [sum(each.stack[at] + each.held.get(at.call, 0) for at in path) for each in self._stacks]
