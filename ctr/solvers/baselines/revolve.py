"""Revolve: binomial checkpointing on a tree's longest loops, with as many snapshots as fit.

It does not look inside a step. All other calls are split or, as by Tapenade's default, all joint; the cheaper counts.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from ctr._base.nested import Nested, finish
from ctr.model.binomial import first_stretch, least_reruns
from ctr.model.choice import Choice
from ctr.model.parts import Call, Part, binomial, checkpointed, series, times
from ctr.model.routines import Routine, as_choice
from ctr.solvers.search import Search

MOST_UNEQUAL_STEPS = 200_000
"""Of a row that is written out step by step. In a longer one, each loop of equal steps goes by itself."""


def revolve(search: Search) -> None:
    problem = search.problem
    if search.clock.expired:
        return
    search.running = "revolve"
    if search.offer(problem.groups.all_split()) or not problem.stretches:
        return
    rows = _longest_rows(problem.routines)
    loops = [routine.loops[number] for routine, its_rows in rows.items() for row in its_rows for number in row]
    if not loops:
        return
    snapshot = max(1, sum((loop.step.state or 0) + loop.gap.tape for loop in loops) // len(loops))
    has_other_calls = len(problem.routines) > len({loop.step for loop in loops}) + 1
    for others_joint in (False, True) if has_other_calls else (False,):
        fitting, too_many = 0, sum(loop.times for loop in loops)
        snapshots, tries = 1, 0
        while fitting + 1 < too_many and not search.clock.expired:
            choice = _scheme(search, rows, snapshots, others_joint)
            spare = search.bound - problem.measure(choice)[0]
            fitting, too_many = (snapshots, too_many) if search.offer(choice) else (fitting, snapshots)
            # The spare memory tells how many more fit, which is exact for one loop of equal steps.
            guess = snapshots + spare // snapshot if (tries := tries + 1) < 4 else (fitting + too_many) // 2
            snapshots = min(max(guess, fitting + 1), too_many - 1)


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
    """Consecutive loops whose steps give a state. A loop that has most of the steps is the time loop."""
    loops = routine.loops
    for has_state, group in groupby(range(len(loops)), lambda number: loops[number].step.state is not None):
        row = list(group)
        steps = sum(loops[number].times for number in row)
        if has_state and (steps > MOST_UNEQUAL_STEPS or 2 * max(loops[number].times for number in row) > steps + 1):
            alone = (n for n in row if loops[n].times <= MOST_UNEQUAL_STEPS or not loops[n].step.fixed)
            yield from (range(n, n + 1) for n in alone if loops[n].times * len(row) >= steps)
        elif has_state and steps > 1:
            yield range(row[0], row[-1] + 1)


def _scheme(search: Search, rows: dict[Routine, list[range]], snapshots: int, others_joint: bool) -> Choice:
    # Each routine has a part for where it stands inside a step, and may have another for outside all rows.
    inner: dict[Routine, Call] = {}
    outer: dict[Routine, Call] = {}

    def in_mode(routine: Routine, split: Call) -> Part:
        return checkpointed(split) if routine.fixed == "joint" or (others_joint and not routine.fixed) else split

    for routine in search.problem.routines:
        loops = routine.loops
        parts = [times(in_mode(step, inner[step]), count) for step, count, _ in loops]
        inner[routine] = Call(routine.call, series(parts) if parts else None)
        parts = [times(in_mode(step, outer[step]), count) for step, count, _ in loops]
        for row in reversed(rows.get(routine, ())):
            steps = [
                (checkpointed(inner[step]) if step.fixed else inner[step], count)
                for step, count, _ in loops[row.start : row.stop]
            ]
            if len(steps) == 1 and not loops[row.start].step.fixed:
                whole = binomial(*steps[0], snapshots)
            else:
                each = [step for step, count in steps for _ in range(count)]
                whole = finish(_binomial(each, 0, len(each), snapshots))
            parts[row.start : row.stop] = [whole]
        outer[routine] = Call(routine.call, series(parts) if parts else None)
    return as_choice(search.problem.tree, outer[search.problem.routines[-1]])


def _binomial(steps: list[Part], start: int, stop: int, snapshots: int) -> Nested[Part]:
    parts = []
    while stop - start > 1:
        length = first_stretch(stop - start, snapshots, least_reruns(stop - start, snapshots))
        parts.append(checkpointed((yield _binomial(steps, start, start + length, snapshots))))
        start, snapshots = start + length, snapshots - 1
    return series([*parts, steps[start]])
