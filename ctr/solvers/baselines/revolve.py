"""Revolve: binomial checkpointing on a tree's longest loops, with as many snapshots as fit.

It does not look inside a step. All other calls are split or, as by Tapenade's default, all joint; the cheaper counts.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby

from ctr._base.clock import Clock
from ctr._base.nested import Nested, finish
from ctr.model.scheme.binomial import first_stretch, least_reruns
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.flat import as_choice
from ctr.model.scheme.parts import Call, Part, Restarts, binomial, checkpointed, series, times
from ctr.solvers.routines import Loop, Routine, routines_of
from ctr.solvers.search import Search

MOST_JOINT_STEPS = 200_000
"""Of a loop whose step is fixed as joint, and which is therefore written out. A longer one gets no stretches."""


class StepRow:
    """Consecutive loops, with the part of each one's step."""

    def __init__(self, loops: Sequence[Loop], parts: list[Part], clock: Clock) -> None:
        self.loops, self.parts, self.clock = loops, parts, clock
        self.ends = list(accumulate(loop.times for loop in loops))

    def revolve(self, snapshots: int, start: int = 0, stop: int | None = None) -> Part:
        return finish(_binomial(self, start, stop or self.ends[-1], snapshots))


def revolve(search: Search) -> None:
    if not search.offer(search.problem.groups.all_split()) and search.problem.stretches:
        around = Surroundings(search)
        for others_joint in around.modes:
            around.most_snapshots(others_joint)


class Surroundings:
    """A tree's longest rows, and the calls around them and inside their steps."""

    def __init__(self, search: Search) -> None:
        self.search, self.routines = search, routines_of(search.problem)
        self.rows = _longest_rows(self.routines)
        self.loops = [routine.loops[number] for routine, rows in self.rows.items() for row in rows for number in row]
        self.count = sum(map(len, self.rows.values()))
        has_other_calls = len(self.routines) > len({loop.step for loop in self.loops}) + 1
        self.modes = [False, True][: bool(self.loops) * (1 + has_other_calls)]
        """Whether the other calls are joint."""

    def most_snapshots(self, others_joint: bool) -> int:
        """Offer Revolve with more and more, and return the most that fit."""
        search, loops = self.search, self.loops
        snapshot = max(1, sum((loop.step.state or 0) + loop.gap.tape for loop in loops) // len(loops))
        fitting, too_many = 0, sum(loop.times for loop in loops)
        snapshots, tries = 1, 0
        while fitting + 1 < too_many and not search.clock.expired:
            choice = self.scheme(others_joint, partial(StepRow.revolve, snapshots=snapshots))
            spare = search.bound - search.problem.measure(choice)[0]
            fitting, too_many = (snapshots, too_many) if search.offer(choice) else (fitting, snapshots)
            # The spare memory tells how many more fit, which is exact for one loop of equal steps.
            guess = snapshots + spare // snapshot if (tries := tries + 1) < 4 else (fitting + too_many) // 2
            snapshots = min(max(guess, fitting + 1), too_many - 1)
        return fitting

    def scheme(self, others_joint: bool, reverse: Callable[[StepRow], Part]) -> Choice:
        # Each routine has a part for where it stands inside a step, and may have another for outside all rows.
        inner: dict[Routine, Call] = {}
        outer: dict[Routine, Call] = {}

        def in_mode(routine: Routine, split: Call) -> Part:
            return checkpointed(split) if routine.fixed == "joint" or (others_joint and not routine.fixed) else split

        for routine in self.routines:
            loops = routine.loops
            parts = [times(in_mode(step, inner[step]), count) for step, count, _ in loops]
            inner[routine] = Call(routine.call, series(parts) if parts else None)
            parts = [times(in_mode(step, outer[step]), count) for step, count, _ in loops]
            for row in reversed(self.rows.get(routine, ())):
                own = loops[row.start : row.stop]
                calls = [checkpointed(inner[step]) if step.fixed else inner[step] for step, _, _ in own]
                parts[row.start : row.stop] = [reverse(StepRow(own, calls, self.search.clock))]
            outer[routine] = Call(routine.call, series(parts) if parts else None)
        return as_choice(self.search.problem.tree, outer[self.routines[-1]])


def _longest_rows(routines: list[Routine]) -> dict[Routine, list[range]]:
    """The rows of each routine that has a longer one than any below it, unless one above it has too."""
    longest: dict[Routine, int] = {}
    own: dict[Routine, list[range]] = {}
    for routine in routines:
        rows, below = list(_rows(routine)), max((longest[loop.step] for loop in routine.loops), default=0)
        steps = max((sum(routine.loops[number].times for number in row) for row in rows), default=0)
        longest[routine], own[routine] = max(steps, below), rows if steps >= below else []
    chosen, reached = {}, {routines[-1]}
    for routine in reversed(routines):
        if routine in reached:
            chosen[routine] = own[routine]
            inside = {number for row in own[routine] for number in row}
            reached |= {loop.step for number, loop in enumerate(routine.loops) if number not in inside}
    return chosen


def _rows(routine: Routine) -> Iterator[range]:
    """Consecutive loops whose steps give a state. A lone loop among fewer single calls is the time loop."""
    loops = routine.loops

    def is_step(number: int) -> bool:
        step, count, _ = loops[number]
        return step.state is not None and (not step.fixed or count <= MOST_JOINT_STEPS)

    for are_steps, group in groupby(range(len(loops)), is_step):
        row = list(group)
        steps, longest = sum(loops[number].times for number in row), max(row, key=lambda number: loops[number].times)
        if are_steps and loops[longest].times > len(row) == steps - loops[longest].times + 1:
            yield range(longest, longest + 1)
        elif are_steps and steps > 1:
            yield range(row[0], row[-1] + 1)


def _binomial(steps: StepRow, start: int, stop: int, snapshots: int) -> Nested[Part]:
    """Stretches are only written out where they hold steps of several loops."""
    parts: list[Part] = []
    while True:
        steps.clock.check()
        loop, count = bisect(steps.ends, start), stop - start
        if count == 1 or (stop <= steps.ends[loop] and isinstance(steps.parts[loop], Call)):
            return series([*parts, binomial(steps.parts[loop], count, snapshots)])
        if snapshots == 1 and count > 2:
            return series([*parts, _from_one_snapshot(steps, start, stop)])
        if count <= snapshots + 1:
            length = min(stop - 1, steps.ends[loop]) - start
            parts.append(times(checkpointed(steps.parts[loop]), length))
            start, snapshots = start + length, snapshots - length
        else:
            length = first_stretch(count, snapshots, least_reruns(count, snapshots))
            parts.append(checkpointed((yield _binomial(steps, start, start + length, snapshots))))
            start, snapshots = start + length, snapshots - 1


def _from_one_snapshot(steps: StepRow, start: int, stop: int) -> Part:
    first, second = (steps.parts[bisect(steps.ends, place)] for place in (start, start + 1))
    whole = series([checkpointed(first), second])
    while (place := start + whole.length) < stop:
        loop = bisect(steps.ends, place)
        whole = Restarts(whole, steps.parts[loop], min(stop, steps.ends[loop]) - place)
    return whole
