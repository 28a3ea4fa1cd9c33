"""What many copies of a call leave on the stack."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from ctr.solvers.ip.linearizer import Linearizer
from ctr.solvers.ip.scaled import ScaledProblem

RepeatedCall = tuple[int, int]
"""A call, and how many copies of it."""


class StackedCopies:
    """The copies multiply each size before it is scaled. As a factor of a variable, they would magnify its error."""

    def __init__(
        self, name: str, scaled: ScaledProblem, joint: Callable[[int], Any], size: Callable[[int], float]
    ) -> None:
        self.name, self.tree, self.twin, self.joint, self.size = name, scaled.problem.tree, scaled.twin, joint, size
        self.defined: dict[RepeatedCall, Any] = {}

    def total(self, let: Linearizer, stacked: Counter[RepeatedCall]) -> Any:
        """The variables that this needs are added on first use."""
        wanted, missing = list(stacked), set()
        while wanted:
            if (entry := wanted.pop()) not in self.defined and entry not in missing:
                missing.add(entry)
                wanted += self._inside(*entry)
        for call, copies in sorted(missing, reverse=True):
            recorded = self.size(copies * sum(self.tree.tape[call])) + self._sum(self._inside(call, copies))
            checkpoint = self.size(copies * self.tree.checkpoint[call])
            self.defined[call, copies] = let.either(self.name, (call, copies), self.joint(call), checkpoint, recorded)
        return self._sum(stacked)

    def _inside(self, call: int, copies: int) -> Counter[RepeatedCall]:
        return Counter((self.twin[callee], copies * self.tree.repeat[callee]) for callee in self.tree.callees[call])

    def _sum(self, stacked: Counter[RepeatedCall]) -> Any:
        return sum(count * self.defined[entry] for entry, count in stacked.items())
