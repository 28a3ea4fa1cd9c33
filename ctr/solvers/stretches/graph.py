"""Curves of extra cost against free memory, each the least of some options over earlier curves.

An option is a fixed cost, plus the curve of what is reversed from its checkpoint, plus the curve of what follows it.
The curves are those of `dp.curves`: exact while they are short, and else lower bounds with the right least memory.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctr._base.clock import Clock
from ctr._base.jit import compiled
from ctr.solvers.dp.curves import NOISE, piece_type, view_type
from ctr.solvers.routines import Segment
from ctr.solvers.stretches import merging
from ctr.solvers.stretches.merging import GIVEN, NEED, OPTION, Scratch

MOST_PIECES = 2**25
"""Of all curves together: 0.8 GB."""
_FIELDS = len(OPTION.names or ())
_BATCH, _MOST_SPARE = 2**15, 2**29
"""The fields that are stored at once, and the bytes by which an array may be longer than it must."""

Staircase = tuple[NDArray[Any], NDArray[np.float64]]
"""The rising memory at which each step starts, and its cost."""
Cursor = tuple[int, int]
"""A node, and the memory that is free there."""


def some_of(values: NDArray[Any], most: int) -> NDArray[Any]:
    """Take up to so many, evenly from the first to the last."""
    return values[np.linspace(0, len(values) - 1, min(most, len(values)), dtype=int)]


def falling(frees: NDArray[Any], costs: NDArray[Any]) -> Staircase:
    """Keep the points that are cheaper than all before them."""
    is_step = costs < np.minimum.accumulate(np.append(inf, costs))[:-1]
    return frees[is_step], costs[is_step]


class NodeCurve(NamedTuple):
    """A node's curve, moved right by `shift`. It is infinite below `least`, and only there."""

    node: int
    shift: int
    least: float

    def behind(self, segment: Segment) -> NodeCurve:
        """As seen from before a tape segment."""
        return NodeCurve(self.node, self.shift + segment.tape, max(self.least, segment.overhead) + segment.tape)

    def above(self, size: int) -> NodeCurve:
        return NodeCurve(self.node, self.shift + size, self.least + size)

    def at(self, free: int) -> Cursor:
        return self.node, free - self.shift


NOTHING, IMPOSSIBLE = NodeCurve(0, 0, 0), NodeCurve(0, 0, inf)
NodeOption = tuple[int, int, NodeCurve, NodeCurve]
"""What it stands for, its fixed cost, and its two curves."""


class Decision(NamedTuple):
    """The best option at some free memory, with each of its nodes and the memory that is free there."""

    tag: int
    inside: Cursor
    rest: Cursor


class Graph:
    """For free memory up to `high`. Node 0 is the zero curve."""

    def __init__(self, high: int, clock: Clock) -> None:
        self.high, self.clock = high, clock
        self._options, self._ends = np.empty(0, OPTION), array("q", [0, 0])
        """Node n has the options from _ends[n] up to _ends[n + 1]."""
        self._new = array("d")
        """The fields of the last options, which are yet to go into that array."""
        self._given: dict[int, Callable[[int, int], Staircase]] = {}
        self._curves = np.array([(0, 1, 0, 0)], view_type(float))
        self._pool = np.zeros(1, piece_type(float))
        self._scratch = Scratch.new()

    def __len__(self) -> int:
        return len(self._ends) - 1

    @property
    def is_exact(self) -> bool:
        """Whether no curve was shortened."""
        return not self._scratch.tolerances["bump"][0]

    def add(self, options: list[NodeOption]) -> NodeCurve:
        lowest, new, before = inf, self._new, len(self._new)
        for tag, cost, (inside, inside_shift, inside_least), (rest, rest_shift, rest_least) in options:
            least = inside_least if inside_least > rest_least else rest_least
            if least <= self.high:
                new.extend((tag, cost, least, inside, inside_shift, rest, rest_shift))
                lowest = least if least < lowest else lowest
        if lowest == inf:
            return IMPOSSIBLE
        self._ends.append(self._ends[-1] + (len(new) - before) // _FIELDS)
        if len(new) > _BATCH:
            self._store()
        return NodeCurve(len(self._ends) - 2, 0, lowest)

    def _store(self) -> None:
        stop, start = self._ends[-1], self._ends[-1] - len(self._new) // _FIELDS
        self._options = _with_room(self._options, start, stop)
        self._options[start:stop].view(float)[:] = self._new
        del self._new[:]

    def add_given(self, least: float, reads: list[NodeCurve], provide: Callable[[int, int], Staircase]) -> NodeCurve:
        """A node whose curve is provided for a span of memory, once those that it reads are known."""
        if least > self.high:
            return IMPOSSIBLE
        curve = self.add([(GIVEN, 0, NOTHING, read._replace(least=0)) for read in reads if read.least <= self.high])
        self._given[curve.node] = provide
        return curve._replace(least=least)

    @contextmanager
    def for_a_moment(self) -> Iterator[int]:
        """The nodes that are added inside are dropped after it. Gives the first one's number.

        After an exception the graph is of no more use.
        """
        nodes = len(self)
        yield nodes
        self._store()
        del self._ends[nodes + 1 :]
        self._given = {node: provide for node, provide in self._given.items() if node < nodes}

    def evaluate(
        self, pieces: int, root: NodeCurve | None, low: int, high: int, ceiling: float = inf, first: int = 1
    ) -> None:
        """Find the curves from node `first` on, as far as the root's needs them between `low` and `high`.

        Without a root, all are found in that span. Whatever costs `ceiling` or more in all counts as impossible.
        """
        self._store()
        options, ends = self._options, np.array(self._ends)
        new = options[ends[first] : ends[-1]]
        # The kernels check no index, and a node that was added for a moment may have been remembered.
        assert max(new["inside"].max(initial=0), new["rest"].max(initial=0)) < len(self)
        needs = np.full(len(self), np.array((inf, -inf, -inf) if root else (low, high, ceiling), NEED))
        if root:
            needs[root.node] = low - root.shift, high - root.shift, ceiling
            compiled(merging.pass_down_needs)(options, ends, needs, first)
        self._curves = np.concatenate([self._curves[:first], np.zeros(len(self) - first, self._curves.dtype)])
        if first == 1:
            self._scratch = Scratch.new()
        node, longest = first, self._longest(0, first)
        while node < len(self):
            arrays = options, ends, needs, self._curves, self._pool, self._scratch
            start, (node, room) = node, compiled(merging.merge_options)(*arrays, node, pieces, longest, self.clock.flag)
            self.clock.check()
            if room:
                self._make_room(node, room)
            elif node < len(self):
                self._provide(node, max(0, int(needs[node]["low"])), int(needs[node]["high"]))
                node += 1
            longest = max(longest, self._longest(start, node))

    def _longest(self, start: int, stop: int) -> int:
        return int((self._curves["stop"][start:stop] - self._curves["start"][start:stop]).max(initial=0))

    def _provide(self, node: int, low: int, high: int) -> None:
        frees, costs = self._given[node](low, high)
        self._make_room(node, len(frees))
        start = int(self._curves["stop"][node - 1])
        steps = self._pool[start : start + len(frees)]
        steps["free"], steps["cost"], steps["slope"] = frees, costs, 0
        self._curves[node] = start, start + len(frees), 0, frees[0] if len(frees) else inf

    def _make_room(self, node: int, pieces: int) -> None:
        used = int(self._curves["stop"][node - 1])
        if used + pieces > MOST_PIECES:
            raise MemoryError
        self._pool = _with_room(self._pool, used, used + pieces)

    def pieces(self, curve: NodeCurve) -> NDArray[Any]:
        """Each piece's `free`, `cost` and `slope`, from where the curve is finite."""
        start, stop, _, least = self._curves[curve.node]
        least = max(least + curve.shift, curve.least)
        pieces = self._pool[start : stop if least < inf else start].copy()
        pieces["free"] += curve.shift
        pieces = pieces[max(0, int(np.searchsorted(pieces["free"], least, side="right")) - 1) :]
        pieces["cost"][:1] += pieces["slope"][:1] * (least - pieces["free"][:1])
        pieces["free"][:1] = least
        return pieces

    def sample(self, curve: NodeCurve, frees: NDArray[Any]) -> NDArray[np.float64]:
        pieces = self.pieces(curve)
        if not len(pieces):
            return np.full(len(frees), inf)
        index = np.searchsorted(pieces["free"], frees, side="right") - 1
        costs = pieces["cost"][index] + pieces["slope"][index] * (frees - pieces["free"][index])
        return np.where(index < 0, inf, np.maximum(costs, 0))

    def value(self, curve: NodeCurve, free: int) -> float:
        return float(self.sample(curve, np.array([free]))[0])

    def error(self, value: float) -> float:
        """The most that rounding can have raised a value."""
        return 0.0 if self.is_exact and value < 2**52 else 8 * NOISE * len(self) * (value + 1)

    def is_given(self, node: int) -> bool:
        return node in self._given

    def decide(self, node: int, free: int) -> Decision:
        options = self._options[self._ends[node] : self._ends[node + 1]]
        best = compiled(merging.best_option)(options, self._curves, self._pool, float(free))
        tag, _, _, inside, inside_shift, rest, rest_shift = map(int, options[best].tolist())
        return Decision(tag, (inside, free - inside_shift), (rest, free - rest_shift))


def _with_room(records: NDArray[Any], used: int, needed: int) -> NDArray[Any]:
    """Pages that are never written take no memory, so large steps cost little and save copies."""
    if needed <= len(records):
        return records
    longer = np.empty(min(8 * needed, needed + _MOST_SPARE // records.itemsize), records.dtype)
    longer[:used].view(np.uint8)[:] = records[:used].view(np.uint8)
    return longer
