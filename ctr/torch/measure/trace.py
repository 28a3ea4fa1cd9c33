"""What happened in a step, in order."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from ctr.torch.runtime.replay.values import Operation, Value

ROOT = "step"
ROOT_CALL = 0


class TraceEvent(Enum):
    BEGIN = auto()
    ENTER = auto()
    EXIT = auto()
    PACK = auto()
    UNPACK = auto()
    RELEASE = auto()
    BACKWARD = auto()
    BACKWARD_END = auto()
    GRADIENT = auto()
    END = auto()


@dataclass(slots=True)
class Mark:
    event: TraceEvent
    subject: int
    """The call that begins or ends, or the mark at which the saved tensor in question was packed."""
    pause: int
    stamp: int
    flops: int
    """So far, in the run that counts them."""


@dataclass(slots=True)
class TracedCall:
    id: str
    name: str
    parent: int
    round: int
    first_mark: int
    first_operator: int = 0
    tape: int = 0
    """Calls with the same number share one log."""
    last_mark: int = -1
    stop_operator: int = 0
    is_stack: bool = False
    inputs: int = -1
    """The pause that looked up the blocks which a replay starts from."""
    private_inputs: int = 0
    """The bytes that it starts from besides: copies of what is overwritten, and results that cannot be made again."""
    replayed: list[int] = field(default_factory=list)
    """The operators that a replay runs."""


@dataclass(slots=True)
class TracedOperator:
    operation: Operation
    call: int
    began: int
    ended: int
    flops: int
    first_pause: int
    last_pause: int
    """The pauses around it."""
    name: str = ""
    """As a selector counts it."""


class Birth(NamedTuple):
    pause: int
    """The one that looked up the value's block."""
    allocator: int
    """The operator that allocated that, or -1."""


class Span(NamedTuple):
    """The marks of one backward pass, and of all since the one before."""

    start: int
    backward: int
    stop: int


@dataclass
class Trace:
    """The first call is the step."""

    calls: list[TracedCall] = field(default_factory=lambda: [TracedCall(ROOT, ROOT, -1, 0, 0)])
    marks: list[Mark] = field(default_factory=list)
    operators: list[TracedOperator] = field(default_factory=list)
    births: dict[Value, Birth] = field(default_factory=dict)
    """Only in a run that records the allocator."""
    saves: dict[int, Value | None] = field(default_factory=dict)
    positions: dict[int, int | None] = field(default_factory=dict)
    """By mark, the value that was saved, and the operation of its log that saved it."""
    lasting: set[int] = field(default_factory=set)
    """The marks at which a tensor was saved that the log cannot make again."""
    is_native: bool = False
    """If so, it has no operators, and its calls can form no stretches."""

    def passes(self) -> list[Span]:
        """The last one takes in the rest of the step."""
        begins = [i for i, mark in enumerate(self.marks) if mark.event is TraceEvent.BACKWARD]
        ends = [i for i, mark in enumerate(self.marks) if mark.event is TraceEvent.BACKWARD_END][: len(begins) - 1]
        return list(map(Span, [0, *ends], begins, [*ends, len(self.marks) - 1]))
