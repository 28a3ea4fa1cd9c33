"""Recursion constructors, and the applications that the thesis builds them from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from generators.values import Value


@dataclass(eq=False, slots=True, repr=False)
class Constructor:
    """A vertex with a left, a middle and a right edge, which unfolds into `repeat` copies of itself.

    An edge is either *called*, so that its target becomes a callee, or *contracted*, so that its target melts into
    the vertex: their costs and checkpoints add, the target's callees become the vertex's, and its tape lands between
    the calls before and after it. The middle edge is called and the other two are contracted, unless wrapped in
    `called` or `contracted`. A list in place of an edge stands for several in a row.

    Every copy has the left and right edges. A copy's middle edge leads to the next copy, and only the last one's to
    `middle`. So `Constructor(tape=5, right=tape(1), repeat=3)` is a routine that records 5, calls itself and records
    1, three levels deep. A repeat count of 0 leaves out the constructor and all that hangs under it.

    One constructor may be the target of many edges; each gets a copy with draws of its own.
    """

    name: str | None = None
    _: KW_ONLY
    tape: Value = 0
    """Recorded ahead of all the vertex's edges."""
    cost: Value = 0
    checkpoint: Value = 0
    result: Value | None = None
    """None: the result cannot be stored."""
    state: Value | None = None
    """The snapshot from which its caller can be resumed just before the call. None: no stretch begins here."""
    left: Edges = ()
    middle: Edges = ()
    right: Edges = ()
    repeat: Value | None = None
    """None: one copy, in which `index` stays that of the nearest repeated constructor above."""
    contract_repeats: bool = False
    """Whether the edges between the copies are contracted, which turns the recursion into a loop."""

    def __repr__(self) -> str:
        # Printing the edges would take exponential time on shared constructors.
        return f"<constructor {self.name!r}>" if self.name else "<unnamed constructor>"


@dataclass(frozen=True, slots=True)
class Edge:
    """An edge with an explicit mark. Make one with `called`, `contracted` or `repeated`."""

    target: Constructor
    contracted: bool
    times: Value | None = None
    """The `repeat` of the callee."""


Part: TypeAlias = Constructor | Edge
Edges: TypeAlias = Part | Sequence[Part]


def called(target: Constructor) -> Edge:
    """An edge whose target becomes a callee."""
    return Edge(target, contracted=False)


def contracted(target: Constructor) -> Edge:
    """An edge whose target melts into the vertex that the edge leaves."""
    return Edge(target, contracted=True)


def repeated(target: Constructor, times: Value) -> Edge:
    """One callee that stands for `times` equal calls in a row. Unlike `loop` it is unfolded, and drawn, only once."""
    return Edge(target, contracted=False, times=times)


def tape(size: Value) -> Edge:
    """Tape recorded at this point between the calls."""
    return contracted(Constructor(tape=size))


def loop(*body: Part, times: Value) -> Edge:
    """The calls and tapes of `body`, `times` times in a row, in the vertex that this edge leaves."""
    return contracted(Constructor(left=Constructor(middle=body), repeat=times, contract_repeats=True))


def branch(first: Constructor, second: Constructor) -> Constructor:
    """The branch application: a new vertex that calls both."""
    return Constructor(middle=[first, second])


def right_branch(first: Constructor, second: Constructor) -> Constructor:
    """The right-hand branch application: a new vertex that calls `first` and then goes on as `second`."""
    return Constructor(middle=first, right=second)
