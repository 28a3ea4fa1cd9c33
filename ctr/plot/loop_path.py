"""The path of a reversal through one caller's calls, as the lines of the diagram of step against time.

Running, recording or interpreting a step takes one unit of time, whatever happens inside it. A long reversal is
sampled: only the parts that are under way at one of some evenly spread moments are followed further down.
"""

from __future__ import annotations

from bisect import bisect
from dataclasses import dataclass, field
from typing import NamedTuple

from ctr.model.scheme.binomial import extra_runs
from ctr.model.scheme.parts import Binomial, Call, Checkpoint, Part, Restarts, Times, inner_first, placed
from ctr.model.storage import DISK

MOST_EXACT = 3000
"""Units of time. A longer reversal has more lines than a picture can show."""
SAMPLES = 600
"""About one for each point of a picture's width."""

PathPoint = tuple[int, int]
"""A time and a step."""


class ForwardLeg(NamedTuple):
    """Forwards over `length` steps."""

    time: int
    step: int
    length: int


class Taped(NamedTuple):
    """Steps that are recorded in one go from one time on, and interpreted from another."""

    recorded: int
    interpreted: int
    step: int
    length: int


class Lifetime(NamedTuple):
    since: int
    until: int
    step: int


@dataclass
class LoopPath:
    duration: int
    is_exact: bool
    sweeps: list[ForwardLeg] = field(default_factory=list)
    """Each is a run without taping, but for the steps in `taped`."""
    taped: list[Taped] = field(default_factory=list)
    snapshots: list[Lifetime] = field(default_factory=list)
    checkpoints: list[Lifetime] = field(default_factory=list)
    on_disk: list[Lifetime] = field(default_factory=list)
    """Checkpoints and snapshots there."""
    spilled: list[Taped] = field(default_factory=list)
    """Steps whose own tape goes there."""
    progress: list[PathPoint] = field(default_factory=list)
    """How far the interpretation has come."""


class _Reversal(NamedTuple):
    part: Part
    step: int
    recorded: int
    """When the sweep that recorded the part came to its first step."""
    time: int
    """When its reversal begins."""


def trace(loop: Part, hold: bool) -> LoopPath:
    """`loop` covers all calls of one caller."""
    reruns = _Reruns(loop)
    duration = 2 * loop.length + reruns(loop)
    pitch = 1 if duration <= MOST_EXACT else -(-duration // SAMPLES)
    path = LoopPath(duration, pitch == 1, [ForwardLeg(0, 0, loop.length)])
    pending = [_Reversal(loop, 0, 0, loop.length)]
    shown: set[tuple[int, int]] = set()
    while pending:
        part, step, recorded, time = pending.pop()
        end, to_sample = time + part.length + reruns(part), -time % pitch
        if time + to_sample >= end:
            continue
        if not reruns(part) and (len(spills := _spills(part)) == 1 or (part.length <= pitch and not path.is_exact)):
            (path.spilled if True in spills else path.taped).append(Taped(recorded, time, step, part.length))
            path.progress += (time, step + part.length), (end, step)
        elif isinstance(part, Checkpoint):
            stored = path.snapshots if part.length > 1 else path.checkpoints
            # Of the sweeps from one step between two samples, the first is the longest and would hide the others.
            if (time // pitch, step) not in shown:
                shown.add((time // pitch, step))
                path.progress += (time, step + part.length), (time + part.length, step + part.length)
                if part.place == DISK:
                    path.on_disk.append(Lifetime(recorded, time, step))
                if part.place != DISK or hold:
                    stored.append(Lifetime(time if part.place == DISK else recorded, end if hold else time, step))
                path.sweeps.append(ForwardLeg(time, step, part.length))
            pending.append(_Reversal(part.inside, step, time, time + part.length))
        elif isinstance(part, Restarts) and (rest := _skip_restarts(part, reruns, to_sample)):
            resumed = end - rest.length - reruns(rest)
            path.snapshots.append(Lifetime(recorded, end if hold else resumed, step))
            pending.append(_Reversal(rest, step, resumed - rest.length, resumed))
        else:
            for piece, start in placed(part, step):
                end -= piece.length + reruns(piece)
                pending.append(_Reversal(piece, start, recorded + start - step, end))
    path.progress.append((duration, 0))
    return path


def _spills(part: Part) -> set[bool]:
    """Say for the part's steps whether they put tape of their own on the disk."""
    found, pending = set(), [part]
    while pending:
        if isinstance(part := pending.pop(), Call):
            found.add(bool(part.spilled))
        else:
            pending += set(part.made_of)
    return found


def _skip_restarts(part: Restarts, reruns: _Reruns, time: int) -> Restarts | None:
    """The fewest restarts that are left after no more than this time, if that is not all of them."""

    def left(skipped: int) -> Restarts:
        return Restarts(part.after, part.unit, part.times - skipped)

    def time_for(skipped: int) -> int:
        return part.length + reruns(part) - left(skipped).length - reruns(left(skipped))

    skipped = bisect(range(part.times), time, key=time_for) - 1
    return left(skipped) if skipped else None


class _Reruns:
    """How many steps a part's reversal runs or records again."""

    def __init__(self, loop: Part) -> None:
        self._known: dict[Part, int] = {}
        for part in inner_first(loop):
            self._known[part] = self(part)

    def __call__(self, part: Part) -> int:
        if part in self._known:
            return self._known[part]
        match part:
            case Call():
                return 0
            case Checkpoint(inside):
                return part.length + self(inside)
            case Times(unit, count):
                return count * self(unit)
            case Binomial(unit, count, snapshots):
                return count * self(unit) + extra_runs(count, snapshots) * unit.length
            case Restarts(after, unit, count):
                return self(after) + count * (after.length + self(unit)) + count * (count - 1) // 2 * unit.length
        return sum(map(self, part.made_of))
