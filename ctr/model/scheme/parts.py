"""A scheme as parts that are written once and used many times.

A part covers `length` consecutive calls of one caller, where each copy of a repeated call counts. Parts go by place:
one stands for whichever calls it is laid over. These are six steps with two snapshots, of which the last two steps
are taped in the first run:

    step = Call()
    Call(inside=InSeries(Checkpoint(InSeries(Checkpoint(step), Times(step, 3))), Times(step, 2)))
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr.model.scheme.binomial import first_length
from ctr.model.storage import DISK, MEMORY

ANY = -1


@dataclass(slots=True, eq=False, repr=False)
class Part:
    """Parts never change once they are made, and are told apart by identity."""

    length: int = field(init=False, default=1)

    @property
    def made_of(self) -> tuple[Part, ...]:
        raise NotImplementedError


@dataclass(slots=True, eq=False, repr=False)
class Call(Part):
    """One copy of a call. `inside` covers all its callees. Without it they are split, as far as `fixed` allows."""

    call: int = ANY
    """The replay does not read this. Parts that come from `labelled` say here which call they stand for."""
    inside: Part | None = None
    result: bool = False
    spilled: frozenset[int] = frozenset()
    """The numbers of its tape segments that go to the disk."""

    @property
    def made_of(self) -> tuple[Part, ...]:
        return (self.inside,) if self.inside else ()


@dataclass(slots=True, eq=False, repr=False)
class InSeries(Part):
    parts: tuple[Part, ...]

    def __post_init__(self) -> None:
        self.length = sum(part.length for part in self.parts)

    @property
    def made_of(self) -> tuple[Part, ...]:
        return self.parts


@dataclass(slots=True, eq=False, repr=False)
class Checkpoint(Part):
    """Its calls are run from a checkpoint, and recorded later. One call is then joint, and several are a stretch."""

    inside: Part
    place: int = MEMORY

    def __post_init__(self) -> None:
        self.length = self.inside.length

    @property
    def made_of(self) -> tuple[Part, ...]:
        return (self.inside,)


@dataclass(slots=True, eq=False, repr=False)
class Times(Part):
    """The same part, so many times in a row."""

    unit: Part
    times: int

    def __post_init__(self) -> None:
        self.length = self.unit.length * self.times

    @property
    def made_of(self) -> tuple[Part, ...]:
        return (self.unit,)


@dataclass(slots=True, eq=False, repr=False)
class Binomial(Part):
    """As `Times`, but under Revolve's stretches, so that only one unit at a time is on the tape."""

    unit: Part
    times: int
    snapshots: int

    def __post_init__(self) -> None:
        self.length = self.unit.length * self.times

    @property
    def made_of(self) -> tuple[Part, ...]:
        return (self.unit,)


@dataclass(slots=True, eq=False, repr=False)
class Restarts(Part):
    """`after`, and then the unit so many times, each with one stretch over all that came before it in this part."""

    after: Part
    unit: Part
    times: int

    def __post_init__(self) -> None:
        self.length = self.after.length + self.unit.length * self.times

    @property
    def made_of(self) -> tuple[Part, ...]:
        return self.after, self.unit


@dataclass(slots=True, eq=False, repr=False)
class Written(Part):
    """A long series, held in arrays. Its item number k is `palette[way[k]]`."""

    palette: tuple[Part, ...]
    way: NDArray[Any]
    stretches: NDArray[Any]
    """For each checkpoint, the first item behind it and the number of items. They nest."""
    on_disk: Any = ()
    """The numbers of those checkpoints that lie on the disk."""

    def __post_init__(self) -> None:
        uses = np.bincount(self.way, minlength=len(self.palette)).tolist()
        self.length = sum(count * part.length for count, part in zip(uses, self.palette, strict=True))
        self.stretches = np.asarray(self.stretches, np.int32).reshape(-1, 2)

    @property
    def made_of(self) -> tuple[Part, ...]:
        return self.palette

    @property
    def places(self) -> NDArray[Any]:
        places = np.full(len(self.stretches), MEMORY)
        places[np.asarray(self.on_disk, int)] = DISK
        return places


SPLIT_CALL = Call()
JOINT_CALL = Checkpoint(SPLIT_CALL)


def times(unit: Part, count: int) -> Part:
    if count == 1:
        return unit
    return Times(unit.unit, unit.times * count) if isinstance(unit, Times) else Times(unit, count)


def series(parts: Iterable[Part]) -> Part:
    """Neighbours that repeat the same part become one."""
    merged = [
        times(unit, sum(part.length for part in group) // unit.length)
        for unit, group in groupby(parts, lambda part: part.unit if isinstance(part, Times) else part)
    ]
    return merged[0] if len(merged) == 1 else InSeries(tuple(merged))


def checkpointed(part: Part, place: int = MEMORY) -> Part:
    """Put the part behind a checkpoint in this place, instead of any that it has."""
    if isinstance(part, Checkpoint):
        return part if part.place == place else Checkpoint(part.inside, place)
    return Checkpoint(part, place)


def binomial(unit: Part, count: int, snapshots: int) -> Part:
    return unit if count == 1 else Binomial(unit, count, min(snapshots, count - 1))


def pieces(part: Part) -> tuple[Part, ...]:
    """Return parts that say the same in turn, for any part but a call or a checkpoint."""
    match part:
        case Times(unit, count):
            return times(unit, count // 2), times(unit, count - count // 2)
        case Restarts(after, unit, count):
            return Checkpoint(Restarts(after, unit, count - 1) if count > 1 else after), unit
        case Binomial(unit, count, snapshots) if count <= snapshots + 1:
            return times(checkpointed(unit), count - 1), unit
        case Binomial(unit, count, 1):
            return Checkpoint(Restarts(unit, unit, count - 2)), unit
        case Binomial(unit, count, snapshots):
            first = first_length(count, snapshots)
            return Checkpoint(binomial(unit, first, snapshots)), binomial(unit, count - first, snapshots - 1)
        case Written(palette, way, stretches):
            opened: dict[int, list[int]] = defaultdict(list)
            order = np.argsort(-stretches[:, 1], kind="stable")
            for first, place in zip(stretches[order, 0].tolist(), part.places[order].tolist(), strict=True):
                opened[first].append(place)
            closed = np.bincount(stretches.sum(axis=1) - 1, minlength=len(way)).tolist()
            items = enumerate(way.tolist())
            return tuple(nested((opened.get(item, ()), palette[each], closed[item]) for item, each in items))
    return part.made_of


def nested(items: Iterable[tuple[Sequence[int], Part, int]]) -> list[Part]:
    """Put parts behind their checkpoints.

    Each comes with the places of those that begin with it, the outermost first, and the number that end with it.
    """
    levels: list[list[Part]] = [[]]
    places: list[int] = []
    for opened, part, closed in items:
        levels += [[] for _ in opened]
        places += opened
        levels[-1].append(part)
        for _ in range(closed):
            inside = series(levels.pop())
            levels[-1].append(Checkpoint(inside, places.pop()))
    return levels[0]


def placed(part: Part, start: int) -> Iterator[tuple[Part, int]]:
    """Yield each of the `pieces`, with its place among the caller's calls."""
    for piece in pieces(part):
        yield piece, start
        start += piece.length


def uses_disk(part: Part) -> bool:
    """Say whether the part itself puts anything there."""
    match part:
        case Call(spilled=spilled):
            return bool(spilled)
        case Checkpoint(place=place):
            return place == DISK
    return isinstance(part, Written) and len(part.on_disk) > 0


def inner_first(root: Part) -> list[Part]:
    """List every distinct part, each after all that it is made of."""
    done: dict[Part, None] = {}
    pending = [(root, False)]
    while pending:
        part, is_ready = pending.pop()
        if is_ready:
            done[part] = None
        elif part not in done:
            pending.append((part, True))
            pending += [(inner, False) for inner in reversed(part.made_of)]
    return list(done)
