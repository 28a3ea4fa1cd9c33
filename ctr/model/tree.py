"""The annotated call tree."""

from __future__ import annotations

import hashlib
from bisect import bisect
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from decimal import Decimal
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr._base.bulk import paused_gc
from ctr._base.errors import InputError
from ctr._base.exact import from_ticks
from ctr._base.labels import LabelFinder
from ctr.model import arrays
from ctr.model.arrays import MODES, NO_RESULT, NO_STATE, Costs, Shape, Sizes, Ticks, Unrolled
from ctr.model.storage import Storage
from ctr.model.terms import MAX_REPLAYED


@dataclass(frozen=True, repr=False, eq=False)
class CallTree:
    """Labels, and the arrays of `ctr.model.arrays`. Users meet it as `ctr.Tree`, which adds reading and writing.

    Sizes and costs are whole ticks (see `ctr._base.exact`); `as_memory` and `as_cost` turn those into the tree's units.
    """

    ids: Sequence[str]
    given_names: Sequence[str | None]
    given_sites: Sequence[str | None]
    shape: Shape
    sizes: Sizes
    costs: Costs
    memory_places: int = 0
    cost_places: int = 0
    hold_checkpoints: bool = False
    units: Mapping[str, str] = field(default_factory=dict)
    description: str = ""
    # Each of the last three is None where no call makes use of it.
    states: Ticks | None = None
    repeats: NDArray[np.int64] | None = None
    segment_costs: Ticks | None = None
    """They add up to `costs.own`. Without them, all of that lies in the call's first segment."""
    prices: Storage = field(default=Storage())
    """As `storage`, which adds `hold_checkpoints`."""
    disk_bound: int | None = None
    adjoint_cost: int | Decimal | None = None
    """What taping and reversing add to a gradient under any scheme. This alone is in the tree's unit."""

    def __post_init__(self) -> None:
        """Give the costs a type that also holds what the storage can add to them."""
        if not self.prices.is_plain:
            sizes = self.own_tape, self.sizes.checkpoint, *(() if self.states is None else [np.abs(self.states)])
            stored = arrays.subtree_sums(self.shape, np.sum(sizes, 0, float) + 1, self.repeat_counts)
            if stored[0] * 8 * sum(self.prices) >= arrays.MACHINE_LIMIT:
                vars(self)["costs"] = Costs(*(each.astype(object) for each in self.costs))

    @property
    def has_states(self) -> bool:
        return self.states is not None

    @property
    def has_loops(self) -> bool:
        """Whether some call has a `repeat`."""
        return self.repeats is not None

    @cached_property
    def storage(self) -> Storage:
        return self.prices._replace(hold=self.hold_checkpoints)

    def priced(self, prices: Storage, disk_bound: int | None = None) -> CallTree:
        """Return the same calls with another storage. All that was derived from the calls alone is shared."""
        tree = CallTree.__new__(type(self))
        vars(tree).update({name: value for name, value in vars(self).items() if name not in ("storage", "fingerprint")})
        vars(tree).update(prices=prices._replace(hold=False), disk_bound=disk_bound)
        tree.__post_init__()
        return tree

    def reshaped(self, shape: Shape, sizes: Iterable[Ticks], own_costs: Ticks, **others: Any) -> CallTree:
        """Return other calls in the same units and storage. `others` has their labels, and any further arrays."""
        others = dict.fromkeys(("states", "repeats", "segment_costs")) | others
        costs = arrays.costs_of(shape, own_costs, others["repeats"])
        return replace(self, shape=shape, sizes=arrays.sizes_of(*sizes), costs=costs, **others)

    def as_memory(self, ticks: int) -> float:
        return from_ticks(ticks, self.memory_places)

    def as_cost(self, ticks: int) -> float:
        return from_ticks(ticks, self.cost_places)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Tree of {len(self):,} calls, depth {self.height:,}, root {self.ids[0]!r}>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CallTree):
            return NotImplemented
        compared = attrgetter("fingerprint", "units", "description", "adjoint_cost")
        return compared(self) == compared(other)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds nothing that was derived."""
        return {own.name: getattr(self, own.name) for own in fields(self)}

    @cached_property
    def height(self) -> int:
        """The depth of the deepest call."""
        return int(self.shape.depth.max())

    @cached_property
    def one_run(self) -> int:
        """The cost of one run of the program."""
        return int(self.costs.total[0])

    @cached_property
    def unrolled_calls(self) -> int:
        """How many calls one run of the program makes."""
        return len(self) if self.repeats is None else arrays.exact_sum(arrays.copies_of(self.shape, self.repeats))

    @cached_property
    def repeat_counts(self) -> NDArray[np.int64]:
        """Each call's `repeat`, also where the tree has no loops."""
        return np.ones(len(self), np.int64) if self.repeats is None else self.repeats

    @cached_property
    def summable(self) -> tuple[Sizes, Ticks]:
        """The sizes and the states, in a type that holds the peak of any scheme."""
        states = np.full(len(self), NO_STATE, self.sizes.tape.dtype) if self.states is None else self.states
        if not (self.has_states or self.has_loops):
            return self.sizes, states
        tape, overhead, *others = *self.sizes, states
        own = np.add.reduceat(tape + overhead, self.shape.first_segment[:-1]).astype(float)
        own += sum(np.maximum(column, 0).astype(float) for column in others)
        kind = np.int64 if arrays.subtree_sums(self.shape, own, self.repeats)[0] < arrays.MACHINE_LIMIT else object
        return Sizes(*(column.astype(kind, copy=False) for column in self.sizes)), states.astype(kind, copy=False)

    @property
    def cost_by_segment(self) -> Ticks:
        if self.segment_costs is not None:
            return self.segment_costs
        costs = np.zeros(len(self.sizes.tape), self.costs.own.dtype)
        costs[self.shape.first_segment[:-1]] = self.costs.own
        return costs

    @cached_property
    def cost_before(self) -> Ticks:
        """What a run of each call's caller has cost when it first comes to the call."""
        return arrays.sums_before(self.shape, self.costs.total * self.repeat_counts, self.segment_costs)

    @cached_property
    def unrolled(self) -> Unrolled:
        self.check_unrollable(MAX_REPLAYED)
        return arrays.unrolled_shape(self.shape, self.repeat_counts)

    @cached_property
    def copy_offset(self) -> NDArray[np.int32]:
        """How far each call's first copy lies after its caller in the `unrolled` tree."""
        return 1 + arrays.sums_before(self.shape, self.unrolled.size * self.repeat_counts).astype(np.int32)

    @cached_property
    def callee_before(self) -> NDArray[np.int32]:
        """For each segment, the callee that it follows. A call's first has 0."""
        callees = np.zeros(len(self.sizes.tape), np.int32)
        callees[self.shape.segment_after[1:]] = np.arange(1, len(self))
        return callees

    def by_call(self, segments: Collection[int]) -> Iterator[tuple[int, list[int]]]:
        """Yield each call that has some of these segments, with their numbers within it."""
        ordered = np.sort(np.fromiter(segments, np.int64))
        calls = np.searchsorted(self.shape.first_segment, ordered, "right") - 1
        pairs = zip(calls.tolist(), (ordered - self.shape.first_segment[calls]).tolist(), strict=True)
        return ((call, [number for _, number in own]) for call, own in groupby(pairs, itemgetter(0)))

    def check_unrollable(self, limit: int) -> None:
        if self.unrolled_calls > limit:
            raise InputError(f"written out, the loops make {self.unrolled_calls:,} calls, past the limit of {limit:,}")

    @cached_property
    def own_tape(self) -> Ticks:
        """The sum of each call's segments."""
        return np.add.reduceat(self.sizes.tape, self.shape.first_segment[:-1])

    @cached_property
    def fingerprint(self) -> str:
        """A digest of everything that can change a solution."""
        digest = hashlib.sha256()
        for part in self._fingerprinted():
            digest.update(part)
        return digest.hexdigest()

    def _fingerprinted(self) -> Iterator[bytes]:
        for value in self.ids, self.given_names, self.given_sites:
            yield ascii(value).encode()
        yield repr((self.memory_places, self.cost_places, self.hold_checkpoints)).encode()
        for array in self.shape.parent, self.shape.fixed, *self.sizes:
            yield _as_bytes(array)
        # Sweeps store fingerprints, so these two keep the spelling of Python's integers whatever their type is.
        yield _as_bytes(self.costs.own.astype(object) if self.has_loops else self.costs.own)
        for name in "states", "repeats", "segment_costs":
            if (given := getattr(self, name)) is not None:
                yield name.encode() + _as_bytes(given.astype(object) if name == "segment_costs" else given)
        if not self.prices.is_plain:
            yield repr((*self.prices[1:], self.disk_bound)).encode()

    @cached_property
    def index(self) -> dict[str, int]:
        """Each call's number, by its id."""
        return dict(zip(self.ids, range(len(self)), strict=True))

    @cached_property
    def finder(self) -> LabelFinder:
        """As `index`, for many ids at once."""
        return LabelFinder(self.ids)

    @cached_property
    def names(self) -> Sequence[str]:
        return self._or_ids(self.given_names)

    @cached_property
    def sites(self) -> Sequence[str]:
        return self._or_ids(self.given_sites)

    def _or_ids(self, given: Sequence[str | None]) -> Sequence[str]:
        return [own or label for own, label in zip(given, self.ids, strict=True)] if any(given) else self.ids

    # The rest are the arrays as lists with an entry for each call, made on first use. They are for code that goes from
    # call to call in Python anyway, such as the pictures and the integer program.

    @cached_property
    def parent(self) -> list[int]:
        return self.shape.parent.tolist()

    @cached_property
    def depth(self) -> list[int]:
        return self.shape.depth.tolist()

    @cached_property
    def end(self) -> list[int]:
        return self.shape.end.tolist()

    @cached_property
    def fixed(self) -> list[str | None]:
        return [MODES[code] for code in self.shape.fixed.tolist()]

    @cached_property
    def tape(self) -> list[tuple[int, ...]]:
        return self._tuples(self.sizes.tape)

    @cached_property
    def overhead(self) -> list[tuple[int, ...]]:
        return self._tuples(self.sizes.overhead)

    @cached_property
    def checkpoint(self) -> list[int]:
        return self.sizes.checkpoint.tolist()

    @cached_property
    def result(self) -> list[int | None]:
        return [None if size == NO_RESULT else size for size in self.sizes.result.tolist()]

    @cached_property
    def state(self) -> list[int | None]:
        sizes = [NO_STATE] * len(self) if self.states is None else self.states.tolist()
        return [None if size == NO_STATE else size for size in sizes]

    @cached_property
    def repeat(self) -> list[int]:
        return self.repeat_counts.tolist()

    @cached_property
    def copies(self) -> list[int]:
        """How often one run of the program makes each call."""
        return arrays.copies_of(self.shape, self.repeat_counts).tolist()

    @cached_property
    def segment_cost(self) -> list[tuple[int, ...]]:
        return self._tuples(self.cost_by_segment)

    @cached_property
    def cost(self) -> list[int]:
        return self.costs.own.tolist()

    @cached_property
    def total_cost(self) -> list[int]:
        return self.costs.total.tolist()

    @cached_property
    @paused_gc()
    def callees(self) -> list[list[int]]:
        callees: list[list[int]] = [[] for _ in self.ids]
        for call, caller in enumerate(self.parent[1:], 1):
            callees[caller].append(call)
        return callees

    @cached_property
    @paused_gc()
    def places(self) -> list[list[int]]:
        """Where each of a call's callees begins among its calls, if every copy counts; and how many those are."""
        return [[0, *accumulate(map(self.repeat.__getitem__, callees))] for callees in self.callees]

    def callee_at(self, caller: int, place: int) -> tuple[int, int]:
        """The callee, and which copy of it."""
        which = bisect(self.places[caller], place) - 1
        return self.callees[caller][which], place - self.places[caller][which]

    def segment_before(self, caller: int, place: int) -> int:
        """Return the caller's segment that comes just before a place, or 0 if the place lies within a loop."""
        segment = bisect(self.places[caller], place) - 1
        return segment if self.places[caller][segment] == place else 0

    def copy_mark(self, call: int, copy: int) -> str:
        """Return what a copy adds to its own id, and to the ids of all below it."""
        return f"[{copy}]" if self.repeat[call] > 1 else ""

    def marks_of(self, copy: int) -> str:
        """Return all that a copy of the `unrolled` tree adds to its call's id."""
        copies, marks = self.unrolled, ""
        while self.has_loops and copy:
            call, caller = copies.origin[copy], copies.parent[copy]
            marks = self.copy_mark(call, (copy - caller - self.copy_offset[call]) // copies.size[call]) + marks
            copy = caller
        return marks

    @paused_gc()
    def _tuples(self, segments: Ticks) -> list[tuple[int, ...]]:
        flat = tuple(segments.tolist())
        return [flat[start:stop] for start, stop in pairwise(self.shape.first_segment.tolist())]


def _as_bytes(array: Ticks) -> bytes:
    return repr(array.tolist()).encode() if array.dtype == object else array.astype("<i8").tobytes()
