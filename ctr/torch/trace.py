"""What happened in a step, in order."""

from dataclasses import dataclass, field
from enum import Enum, auto

ROOT = "step"

OwnCosts = dict[tuple[int, str], float]
"""By round and call id."""


class Event(Enum):
    ROUND = auto()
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
    event: Event
    subject: int
    """The call that begins or ends, or the mark at which the saved tensor in question was packed."""
    segment: int
    """The tape segment being recorded from here on."""
    clock: float
    pause: int


@dataclass(slots=True)
class Call:
    id: str
    name: str
    parent: int
    first_mark: int
    last_mark: int = -1
    buffer_bytes: int = 0
    """What a checkpoint would copy of its modules' buffers."""


@dataclass
class Trace:
    """Calls, segments and marks are numbered through all rounds; each round has a root call of its own."""

    calls: list[Call] = field(default_factory=list)
    owners: list[int] = field(default_factory=list)
    """The call that each segment belongs to."""
    marks: list[Mark] = field(default_factory=list)

    def rounds(self) -> list[range]:
        """The marks of each round."""
        starts = [i for i, mark in enumerate(self.marks) if mark.event is Event.ROUND]
        return [range(start, stop) for start, stop in zip(starts, [*starts[1:], len(self.marks) - 1], strict=True)]

    def own_costs(self) -> OwnCosts:
        """Share the clock out among the calls of each round.

        A recomputation stops at the last tensor that the call saves. Work after that point is charged to the nearest
        caller that would repeat it; the root takes the backward pass and the optimizer too.
        """
        costs: OwnCosts = {}
        for number, marks in enumerate(self.rounds()):
            saves_later: set[int] = set()
            for i in reversed(marks):
                mark, following = self.marks[i], self.marks[i + 1]
                call = self.owners[mark.segment]
                costs.setdefault((number, self.calls[call].id), 0.0)
                outer = call
                while following.event is Event.PACK and outer >= 0 and outer not in saves_later:
                    saves_later.add(outer)
                    outer = self.calls[outer].parent
                while call not in saves_later and self.calls[call].parent >= 0:
                    call = self.calls[call].parent
                key = number, self.calls[call].id
                costs[key] = costs.get(key, 0.0) + following.clock - mark.clock
        return costs
