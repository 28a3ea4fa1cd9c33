"""The integer program with stretches, on a tree without `repeat`.

A stretch needs no stack of its own: it is recorded on the stack that its first callee would have found. So each segment
keeps its one `stack`, and only the step from a callee to the next segment changes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from math import inf
from typing import Any

import pyomo.core as pyo

from ctr.model.scheme.choice import Choice
from ctr.model.scheme.ranges import Ends
from ctr.model.storage import DISK, MEMORY
from ctr.model.tree import CallTree
from ctr.solvers.ip.linearizer import Linearizer
from ctr.solvers.ip.model import BasicModel, switched_on
from ctr.solvers.ip.scaled import ScaledProblem

_Size = Callable[[int], float]


def possible_stretches(tree: CallTree) -> Iterator[tuple[Ends, int]]:
    """Each with the cost of running it once."""
    for caller, callees in enumerate(tree.callees):
        for start, first in enumerate(callees):
            if tree.state[first] is None or tree.fixed[first] == "split":
                continue
            run = tree.total_cost[first]
            for place in range(start + 1, len(callees)):
                if tree.fixed[callees[place]] == "split":
                    break
                run += tree.segment_cost[caller][place] + tree.total_cost[callees[place]]
                yield (first, callees[place]), run


class StretchModel(BasicModel):
    def __init__(self, scaled: ScaledProblem) -> None:
        super().__init__(scaled)
        self.runs = dict(possible_stretches(self.tree)) if scaled.problem.stretches else {}
        self.model.stretch = pyo.Var(pyo.Set(dimen=2, initialize=list(self.runs)), domain=pyo.Binary)
        self.opens: dict[int, Any] = {}
        """For each call at which a stretch can begin, whether one does."""
        self.closing: dict[int, dict[int, Any]] = defaultdict(dict)
        """By last and first call, whether that stretch is the longest that ends there."""
        self._add_nesting()
        self.chosen = {(call, call): self.joint(call) for call in range(1, len(self.tree))}
        """The switch of each checkpoint, by its first and its last call. A joint call is both."""
        self.chosen |= self.model.stretch.items()
        self.on_disk: Any = defaultdict(int)
        self.tape_on_disk: Any = defaultdict(int)
        """A model with a disk has switches here, by checkpoint and by segment."""
        self.stacks = StackVariables(self, self.let, scaled.size, at_most=scaled.bound)

    def _add_nesting(self) -> None:
        lasts, firsts = defaultdict(list), defaultdict(list)
        for first, last in self.runs:
            lasts[first].append(last)
            firsts[last].append(first)
        onwards: dict[Ends, Any] = {}
        for first, its_lasts in lasts.items():
            onwards |= self._running_any("ends_from", [(first, last) for last in reversed(its_lasts)])
            self.opens[first] = onwards[first, its_lasts[0]]
        for last, its_firsts in firsts.items():
            so_far = self._running_any("begins_by", [(first, last) for first in its_firsts])
            for first, (earlier, by_now) in zip(its_firsts, pairwise([0, *so_far.values()]), strict=True):
                self.closing[last][first] = by_now - earlier
            # One that begins after another has begun, and by its last call, must not go on past that call.
            following = self.tree.end[last]
            for earlier, first in pairwise([*its_firsts, last]):
                if (first, following) in onwards:
                    self.let.require("nested", (first, last), so_far[earlier, last] + onwards[first, following] <= 1)

    def _running_any(self, name: str, stretches: list[Ends]) -> dict[Ends, Any]:
        """For each of the stretches, whether it or one before it in the list is chosen."""
        found = {stretches[0]: self.model.stretch[stretches[0]]}
        for earlier, ends in pairwise(stretches):
            found[ends] = self.let.any(name, ends, [found[earlier], self.model.stretch[ends]])
        return found

    def in_place(self, ends: Ends, place: int) -> Any:
        return self.on_disk[ends] if place == DISK else self.chosen[ends] - self.on_disk[ends]

    def snapshots(self, call: int, place: int) -> list[Any]:
        """List switches of which one is on if a stretch that begins at the call has its snapshot there."""
        return [self.opens[call]] if call in self.opens else []

    def add(self, call: int) -> None:
        self.stacks.add(call)
        self.stacks.add_peak(call, "peak")

    def extra_cost(self) -> Any:
        stretches = (self.scaled.cost(run) * self.model.stretch[ends] for ends, run in self.runs.items())
        return super().extra_cost() + pyo.quicksum(stretches)

    def settings(self, choice: Choice) -> list[tuple[Any, int]]:
        chosen = set(choice.stretches)
        return super().settings(choice) + [(switch, int(ends in chosen)) for ends, switch in self.model.stretch.items()]

    def read(self, value: Callable[[Any], float]) -> Choice:
        return super().read(value)._replace(stretches=switched_on(self.model.stretch, value))


class StackVariables:
    """The stack at every segment, with each size counted as `size` says: scaled, or as one of its digits."""

    def __init__(
        self,
        built: StretchModel,
        let: Linearizer,
        size: _Size,
        suffix: str = "",
        at_most: float = inf,
        at: int = MEMORY,
    ) -> None:
        self.built, self.let, self.size, self.suffix, self.at_most = built, let, size, suffix, at_most
        self.place, self.holds = at, built.tree.hold_checkpoints and at == MEMORY
        self.stack: dict[tuple[int, int], Any] = {}
        self.held: dict[int, Any] = {}
        """The checkpoint or snapshot that stays below a call while it is recorded."""
        self.left: dict[int, Any] = {}
        """What a call adds to the stack, unless a stretch ends with it."""

    def add(self, call: int) -> None:
        """Callees come before their callers."""
        tree, size, name = self.built.tree, self.size, f"stack{self.suffix}"
        stack = self.stack[call, 0] = self.let.sum(name, (call, 0), self._tape(call, 0), self.at_most)
        before = {}
        for segment, callee in enumerate(tree.callees[call], 1):
            before[callee], tape, closing = stack, self._tape(call, segment), self.built.closing.get(callee, {})
            cases = [(1 - sum(closing.values()), stack + self.left[callee] + tape)]
            for first, is_so in closing.items():
                snapshot = size(tree.state[first] or 0) * self._share(self.built.on_disk[first, callee])
                cases.append((is_so, before[first] + snapshot + tape))
            stack = self.stack[call, segment] = self.let.one_of(name, (call, segment), cases, self.at_most)
        if call:
            self._add_modes(call, recorded=stack)

    def add_peak(self, call: int, name: str) -> None:
        built, tree, size = self.built, self.built.tree, self.size
        moments = [self.stack[call, segment] for segment in range(len(tree.tape[call]))]
        for segment, tape in enumerate(tree.tape[call]) if self.place == MEMORY else ():
            # A segment from the disk is in memory while it is pushed, and while it is reversed.
            moments[segment] += size(tape) * built.tape_on_disk[call, segment] + size(tree.overhead[call][segment])
        for segment, callee in enumerate(tree.callees[call]):
            above = [self.held[callee] + getattr(built.model, name)[callee]]
            # No segment is pushed on what is stored last in a stretch, so these have moments of their own.
            above += [size(tree.state[callee] or 0) * is_there for is_there in built.snapshots(callee, self.place)]
            above += [self.left[callee]] * (callee in built.closing)
            moments += [self.stack[call, segment] + each for each in above]
        self.let.largest(name, call, moments, self.at_most)

    def _share(self, is_on_disk: Any) -> Any:
        return is_on_disk if self.place == DISK else 1 - is_on_disk

    def _tape(self, call: int, segment: int) -> Any:
        return self.size(self.built.tree.tape[call][segment]) * self._share(self.built.tape_on_disk[call, segment])

    def _add_modes(self, call: int, recorded: Any) -> None:
        tree, joint, opens = self.built.tree, self.built.joint(call), self.built.opens.get(call)
        size, snapshot = self.size(tree.checkpoint[call]), 0
        checkpoint = size * self._share(self.built.on_disk[call, call])
        self.held[call] = size * joint if self.holds else 0
        if self.holds and opens is not None:
            state = self.size(tree.state[call] or 0)
            self.held[call] = self.let.either(f"held{self.suffix}", call, opens, state, self.held[call])
            checkpoint, snapshot = checkpoint - size * opens, state * opens
        self.left[call] = snapshot + self.let.either(f"kept{self.suffix}", call, joint, checkpoint, recorded)
