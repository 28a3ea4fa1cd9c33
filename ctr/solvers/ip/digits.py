"""The bound at one moment, stated exactly.

The model lets through every scheme that overflows by a hair, and in a network of like layers there are far too many to
cut off one by one. So the moment's memory is added up as in school: digit by digit, with whole carries. All numbers
stay small, and no tolerance can hide one byte. Stored results are left out, which only lets more schemes in.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import Any

import pyomo.core as pyo

from ctr.solvers.ip.algebra import Algebra, bounds
from ctr.solvers.ip.model import BasicModel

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
        self._kept: dict[int, list[Any]] = {}
        """For each call, the sums of each digit of all that it leaves on the stack."""

    def require_fit(self, block: pyo.Block, call: int, segment: int, bound: int) -> None:
        """Add to the block that the memory is within the bound while this segment is reversed."""
        tree, let = self.tree, Algebra(block)
        certain, before, around = tree.overhead[call][segment], Counter[int](), []
        while call >= 0:
            certain += sum(tree.tape[call][: segment + 1])
            before.update(self.twin[callee] for callee in tree.callees[call][:segment])
            if call and tree.hold_checkpoints:
                around.append((self.built.joint(call), self._of(tree.checkpoint[call])))
            call, segment = tree.parent[call], tree.callees[tree.parent[call]].index(call) if call else 0
        self._define_kept(let, list(before))

        room = (bound - certain) // self.step
        block.carry = pyo.Var(self.places[:-1], domain=pyo.NonNegativeIntegers)
        carried: Any = 0 * self.built.model.peak[0]  # It keeps a sum without variables an expression.
        for place in self.places:
            column = carried + sum(count * self._kept[callee][place] for callee, count in before.items())
            column += sum(joint * checkpoint[place] for joint, checkpoint in around)
            allowed = room >> (self.bits * place)
            if place != self.places[-1]:
                carried, allowed = block.carry[place], allowed % 2**self.bits
                carried.setub(math.ceil(bounds(column)[1] / 2**self.bits))
                column -= 2**self.bits * carried
            let.require("fits", place, (None, column, allowed + 0.5))

    def _define_kept(self, let: Algebra, wanted: list[int]) -> None:
        tree, missing = self.tree, set()
        while wanted:
            if (call := wanted.pop()) not in self._kept and call not in missing:
                missing.add(call)
                wanted += [self.twin[callee] for callee in tree.callees[call]]
        self._count_alike(let, missing)
        for call in sorted(missing, reverse=True):
            callees = Counter(self.twin[callee] for callee in tree.callees[call])
            checkpoint, tape = self._of(tree.checkpoint[call]), self._of(sum(tree.tape[call]))
            self._kept[call] = []
            for place in self.places:
                recorded = tape[place] + sum(count * self._kept[callee][place] for callee, count in callees.items())
                kept = let.either(f"kept_{place}", call, self.built.joint(call), checkpoint[place], recorded)
                self._kept[call].append(kept)

    def _count_alike(self, let: Algebra, calls: set[int]) -> None:
        """Give HiGHS the number of joint calls of each size to branch on. Singly, they stand in for each other."""
        alike = defaultdict(list)
        for call in sorted(calls):
            alike[self.tree.checkpoint[call], self.tree.tape[call]].append(call)
        for same in alike.values():
            if len(same) > 2:
                let.sum("joint_alike", same[0], sum(map(self.built.joint, same))).domain = pyo.Integers

    def _of(self, size: int) -> list[int]:
        return [(size // self.step >> (self.bits * place)) % 2**self.bits for place in self.places]
