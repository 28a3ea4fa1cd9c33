"""The one walk that lays parts over a tree. An `Algebra` says what to make of them: a peak, a timeline or a tally.

What a part does to the stack does not depend on what lies below it. So a part is evaluated once for each call at which
it stands, however long the loop. The walk also checks that the parts cover the tree and keep its rules.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ctr._base.bulk import paused_gc
from ctr._base.nested import Nested, finish
from ctr.model.scheme import checkpoint, rules
from ctr.model.scheme.binomial import census, extra_runs
from ctr.model.scheme.parts import (
    JOINT_CALL,
    SPLIT_CALL,
    Binomial,
    Call,
    Checkpoint,
    InSeries,
    Part,
    Restarts,
    Times,
    Written,
    pieces,
    placed,
    series,
    times,
)
from ctr.model.storage import MEMORY, NOWHERE, Storage
from ctr.model.tree import CallTree

Value = TypeVar("Value")


class Stored(NamedTuple):
    """A checkpoint at its place in the tree."""

    call: int
    """The first of the calls behind it."""
    calls: int
    size: int
    """The room that it takes in its place."""
    place: int
    cost: int


def stored_at(tree: CallTree, caller: int, start: int, calls: int, place: int = MEMORY, found: int = NOWHERE) -> Stored:
    """Describe the checkpoint before so many of a caller's calls."""
    (first, copy), (last, last_copy) = tree.callee_at(caller, start), tree.callee_at(caller, start + calls - 1)
    size = checkpoint.size(calls, tree.checkpoint[first], tree.state[first] or 0)
    run = (last_copy + 1) * tree.total_cost[last] - copy * tree.total_cost[first]
    run += int(tree.cost_before[last] - tree.cost_before[first]) if last != first else 0
    cost = checkpoint.cost(tree.storage, run, size, place, found)
    is_served = checkpoint.is_served(tree.storage, found)
    return Stored(first, calls, 0 if is_served else size, MEMORY if is_served else place, cost)


def inside_of(tree: CallTree, part: Call, call: int) -> Part | None:
    """Return the part that covers a call's callees, if it has any."""
    if part.inside or not tree.callees[call]:
        return part.inside
    callees = tree.callees[call]
    return series(times(JOINT_CALL if tree.fixed[c] == "joint" else SPLIT_CALL, tree.repeat[c]) for c in callees)


class Algebra(ABC, Generic[Value]):
    """Each method makes the value of a part from those of the parts inside it."""

    def __init__(self, tree: CallTree) -> None:
        self.tree, self.storage = tree, tree.storage

    @abstractmethod
    def segment(self, call: int, segment: int, is_spilled: bool) -> Value: ...

    @abstractmethod
    def in_turn(self, values: list[Value]) -> Value: ...

    @abstractmethod
    def times(self, unit: Value, count: int) -> Value: ...

    @abstractmethod
    def checkpoint(self, stored: Stored, inside: Value) -> Value: ...

    @abstractmethod
    def restarts(self, stored: Stored, after: Value, unit: Value, count: int) -> Value:
        """All the checkpoints are like `stored`, whose cost is that of all together. None of them is held."""

    def call(self, part: Call, call: int, body: Value) -> Value:
        """The body is the call's segments and callees in turn."""
        return body

    def binomial(self, part: Binomial, single: Stored, several: Stored, unit: Value, is_served: bool) -> Value | None:
        """Give a closed form, or None to have the part cut up.

        The checkpoints are those of one unit and of two. The cost of `single` is that of all checkpoints together.
        """
        return None


@paused_gc()
def fold(root: Part, algebra: Algebra[Value]) -> Value:
    walk = Walk(algebra)
    if not isinstance(root, Call):
        raise rules.against_fixed(algebra.tree, 0)
    value = finish(walk.call(root, 0))
    rules.check_ends(algebra.tree, *np.array(sorted(walk.stretches), np.int64).reshape(-1, 2).T)
    return value


class Walk(Generic[Value]):
    """It remembers each value, so any number of parts can be asked for. `finish` runs its methods."""

    def __init__(self, algebra: Algebra[Value]) -> None:
        self.algebra, self.tree = algebra, algebra.tree
        self.stretches: set[tuple[int, int]] = set()
        self._done: dict[object, Value] = {}
        self._spilled: dict[int, frozenset[int]] = {}
        """The segments on the disk of each call that is being walked."""

    def call(self, part: Call, call: int) -> Nested[Value]:
        if (part, call) not in self._done:
            tree, algebra = self.tree, self.algebra
            if part.result and tree.result[call] is None:
                raise rules.no_result(tree, call)
            if part.spilled:
                rules.check_spilled(tree, call, max(part.spilled))
            self._spilled[call] = part.spilled
            body = self._segment(call, 0)
            if inside := inside_of(tree, part, call):
                if inside.length != tree.places[call][-1]:
                    raise rules.wrong_length(tree, call, inside.length)
                callees = yield self.part(inside, call, 0)
                body = algebra.in_turn([body, callees, self._segment(call, len(tree.callees[call]))])
            self._done[part, call] = algebra.call(part, call, body)
        return self._done[part, call]

    def part(self, part: Part, caller: int, start: int, found: int = NOWHERE) -> Nested[Value]:
        tree = self.tree
        first, copy = tree.callee_at(caller, start)
        if isinstance(part, Call):
            if tree.fixed[first] == "joint":
                raise rules.against_fixed(tree, first)
            return (yield self.call(part, first))
        last, last_copy = tree.callee_at(caller, start + part.length - 1)
        # Cutting a binomial part makes equal ones again and again, so those are known by their numbers.
        name = (part.unit, part.times, part.snapshots) if isinstance(part, Binomial) else part
        key = name, first, None if first == last else (copy, self._spilled.get(caller)), found
        if key not in self._done:
            value = None
            if isinstance(part, Checkpoint):
                value = yield self._checkpoint(part, caller, start, found)
            elif isinstance(part, Restarts):
                value = yield self._restarts(part, caller, start, found, last_copy + 1)
            elif isinstance(part, Times) and first == last and found == NOWHERE:
                value = self.algebra.times((yield self.part(part.unit, caller, start)), part.times)
            elif isinstance(part, Binomial) and first == last:
                value = yield self._binomial(part, caller, start, found)
            self._done[key] = (yield self._pieces(part, caller, start, found)) if value is None else value
        return self._done[key]

    def _segment(self, call: int, segment: int) -> Value:
        return self.algebra.segment(call, segment, segment in self._spilled.get(call, ()))

    def _pieces(self, part: Part, caller: int, first: int, found: int) -> Nested[Value]:
        values = []
        for piece, start in placed(part, first):
            if start != first and (segment := self.tree.segment_before(caller, start)):
                values.append(self._segment(caller, segment))
            values.append((yield self.part(piece, caller, start, found if start == first else NOWHERE)))
        return self.algebra.in_turn(values)

    def _stored(self, caller: int, start: int, calls: int, place: int = MEMORY, found: int = NOWHERE) -> Stored:
        stored = stored_at(self.tree, caller, start, calls, place, found)
        if place not in self.tree.storage.places:
            raise rules.no_disk(self.tree, stored.call)
        if calls > 1:
            self.stretches.add((stored.call, self.tree.callee_at(caller, start + calls - 1)[0]))
        elif self.tree.fixed[stored.call] == "split":
            raise rules.against_fixed(self.tree, stored.call)
        return stored

    def _checkpoint(self, part: Checkpoint, caller: int, start: int, found: int) -> Nested[Value]:
        stored, inside = self._stored(caller, start, part.length, part.place, found), part.inside
        while isinstance(inside, Written) or (inside.length == 1 and not isinstance(inside, Call | Checkpoint)):
            inside = series(pieces(inside))
        if isinstance(inside, Checkpoint):
            raise rules.error(self.tree, stored.call, rules.GIVEN_TWICE)
        if isinstance(inside, Call):
            return self.algebra.checkpoint(stored, (yield self.call(inside, stored.call)))
        found = checkpoint.found_after(self.algebra.storage, part.place)
        return self.algebra.checkpoint(stored, (yield self.part(inside, caller, start, found)))

    def _binomial(self, part: Binomial, caller: int, start: int, found: int) -> Nested[Value | None]:
        storage, length = self.algebra.storage, part.unit.length
        single, reused = self._stored(caller, start, length), checkpoint.found_after(storage, MEMORY)
        if isinstance(part.unit, Checkpoint):
            raise rules.error(self.tree, single.call, "the unit of a binomial part has a checkpoint of its own")
        if reused != NOWHERE and _opens_with_checkpoint(part.unit):
            return None  # The units are not alike then, since only some find a snapshot.
        several = self._stored(caller, start, 2 * length) if part.times > part.snapshots + 1 else single
        cost = length * self.tree.total_cost[single.call] * extra_runs(part.times, part.snapshots)
        if storage.copy:
            counts = census(part.times, part.snapshots)
            for stored, every, reusing, first in zip((single, several), *counts, strict=True):
                cost += every * checkpoint.restoring(storage, stored.size, MEMORY)
                cost += (every - reusing - first) * checkpoint.storing(storage, stored.size, MEMORY)
                cost += first * checkpoint.storing(storage, stored.size, MEMORY, found)
        unit = yield self.part(part.unit, caller, start)
        is_served = checkpoint.is_served(storage, found)
        return self.algebra.binomial(part, single._replace(cost=cost), several, unit, is_served)

    def _restarts(self, part: Restarts, caller: int, start: int, found: int, in_loop: int) -> Nested[Value | None]:
        """The closed form is for the units in the last loop, which has `in_loop` of the part's calls."""
        after, unit = part.after, part.unit
        is_plain = after.length > 1 and not isinstance(after, Checkpoint | Written)
        count = min(part.times - (not is_plain), (in_loop - 1) // unit.length)
        if count < 2 or found != checkpoint.found_after(self.algebra.storage, MEMORY):
            return None
        if count < part.times:
            after = Restarts(after, unit, part.times - count)
        each = unit.length * self.tree.total_cost[self.tree.callee_at(caller, start + after.length)[0]]
        stored = self._stored(caller, start, part.length - unit.length, MEMORY, found)
        stored = stored._replace(cost=count * stored.cost - count * (count - 1) // 2 * each)
        before = yield self.part(after, caller, start, found)
        later = yield self.part(unit, caller, start + after.length)
        return self.algebra.restarts(stored, before, later, count)


def _opens_with_checkpoint(part: Part) -> bool:
    while not isinstance(part, Call | Checkpoint | Binomial | Restarts):
        part = pieces(part)[0]
    return not isinstance(part, Call)


class _Labelling(Algebra[Part | None]):
    """Segments have no part. Equal parts become one object, so that `series` can count them."""

    def __init__(self, tree: CallTree, is_strict: bool) -> None:
        super().__init__(tree)
        self.storage, self._is_strict = Storage(), is_strict
        self._made: dict[object, Part] = {}

    def _once(self, kind: type[Part], *fields: object) -> Part:
        return self._made.get((kind, *fields)) or self._made.setdefault((kind, *fields), kind(*fields))

    def segment(self, call: int, segment: int, is_spilled: bool) -> None:
        return None

    def call(self, part: Call, call: int, body: Part | None) -> Part:
        if self._is_strict and part.call >= 0:
            if part.call != call:
                raise rules.error(self.tree, part.call, f"the tree has call {self.tree.ids[call]!r} in its place")
            if body and not part.inside:
                raise rules.wrong_length(self.tree, call, 0)
        return self._once(Call, call, body, part.result, part.spilled)

    def in_turn(self, values: list[Part | None]) -> Part:
        whole = series(filter(None, values))
        return self._once(InSeries, whole.parts) if isinstance(whole, InSeries) else whole

    def times(self, unit: Part | None, count: int) -> Part:
        return self._once(Times, unit, count)

    def checkpoint(self, stored: Stored, inside: Part | None) -> Part:
        return self._once(Checkpoint, inside, stored.place)

    def restarts(self, stored: Stored, after: Part | None, unit: Part | None, count: int) -> Part:
        return self._once(Restarts, after, unit, count)

    def binomial(self, part: Binomial, single: Stored, several: Stored, unit: Part | None, is_served: bool) -> Part:
        return self._once(Binomial, unit, part.times, part.snapshots)


def labelled(tree: CallTree, root: Part, is_strict: bool = False) -> Part:
    """Return the same scheme in parts that each stand for certain calls, and say which.

    If it is strict, any call that the given parts name must be the one in its place.
    """
    whole = fold(root, _Labelling(tree, is_strict))
    assert whole
    return whole
