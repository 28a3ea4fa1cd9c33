"""The reversal as indented text: one line for each time that a call is entered, with its run mode."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ctr._base.bulk import paused_gc
from ctr._base.nested import finish
from ctr._base.text import printable
from ctr.api import summary
from ctr.model.arrays import subtree_sums
from ctr.model.replay.actions import spelt_out_events
from ctr.model.replay.fold import Measuring
from ctr.model.replay.machine import Kind
from ctr.model.replay.results import stored_results
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.flat import as_parts
from ctr.model.scheme.fold import Walk, labelled
from ctr.model.scheme.parts import Call, Checkpoint, Part, Times, pieces, placed
from ctr.model.scheme.unrolling import unroll
from ctr.model.storage import DISK
from ctr.model.tree import CallTree
from ctr.plot.diagram import Drawn
from ctr.plot.subject import Chosen, Source, counted, resolve

MODES = {
    Kind.RECORD: "RECORD",
    Kind.RUN: "RUN_ONLY",
    Kind.REVERSE: "INTERPRET",
    Kind.STORE_ARGUMENTS: "STORE_ARGUMENTS",
    Kind.RESTORE_ARGUMENTS: "RESTORE_ARGUMENTS",
    Kind.WRITE_ARGUMENTS: "WRITE_ARGUMENTS",
    Kind.READ_ARGUMENTS: "READ_ARGUMENTS",
    Kind.WRITE_TAPE: "WRITE_TAPE",
    Kind.READ_TAPE: "READ_TAPE",
    Kind.STORE_RESULT: "STORE_RESULT",
    Kind.RESTORE_RESULT: "RESTORE_RESULT",
}
MOST_SPELT_OUT = 40
"""A tree with more calls is folded."""
MOST_INDENT = 40
MOST_LINES = 2000
"""For a tree with loops, whose reversal can be far longer than the tree."""
NESTINGS = (math.inf, 2, 1, 0)
"""How many stretches inside each other are opened. The first of these whose lines are few enough is taken."""

Line = tuple[int, str]
"""Its level and its text."""


@paused_gc()
def listing(source: Source, scheme: Chosen = None) -> str:
    """What the reversal does, from top to bottom, with callees indented below their caller.

    In a larger tree, one line stands for a joint call's whole run, and repeats of the same lines are counted.
    """
    tree, choice = resolve(source, scheme)
    lines = _spelt_out(Drawn.of(tree, choice)) if tree.unrolled_calls <= MOST_SPELT_OUT else _folded(tree, choice)
    return "".join(f"{_indent(level)}|_ {text}\n" for level, text in lines)


def _indent(level: int) -> str:
    """Beyond a point the depth is written out, or a chain's listing would grow with its square."""
    return "   " * level if level <= MOST_INDENT else f"[depth {level:,}] ".rjust(3 * MOST_INDENT + 3)


def _spelt_out(drawn: Drawn) -> Iterator[Line]:
    tree = drawn.tree
    for kind, (call, *_), segment, *_ in spelt_out_events(tree, drawn.choice):
        if kind in MODES and (kind is not Kind.REVERSE or segment == len(tree.callees[call])):
            mode = MODES[kind].replace("ARGUMENTS", "STATE") if call in drawn.stretches else MODES[kind]
            yield tree.depth[call], f"{printable(tree.ids[call])} ({mode})"


def _folded(tree: CallTree, choice: Choice) -> Iterable[Line]:
    tree, choice = unroll(tree, choice) if choice.results else (tree, choice)
    root = as_parts(tree, choice._replace(results=stored_results(tree, choice)))
    lister = _Lister(tree, labelled(tree, root) if tree.has_loops else root, bool(choice.results))
    if not tree.has_loops:
        return _without_repeats(lister.lines(math.inf))
    for nesting in NESTINGS:
        if len(lines := list(islice(lister.lines(nesting), MOST_LINES + 1))) <= MOST_LINES:
            return _without_repeats(lines)
    return [*_without_repeats(lines[:MOST_LINES]), (0, "... (the listing ends here; ctr.actions streams every step)")]


class _CountedLine(NamedTuple):
    level: int
    text: str
    times: int
    owner: object
    """Entries in a row that have the same owner belong to one call or stretch."""


def _without_repeats(entries: Iterable[_CountedLine]) -> Iterator[Line]:
    """Where calls in a row have the same lines, down to their last callee, give those lines once, with a count."""
    Block = tuple[str, tuple[tuple[tuple[int, ...], int], ...]]  # a line, and each run of equal calls below it
    numbers: dict[Block, int] = {}
    open_lines: list[tuple[_CountedLine, list[tuple[Any, int]]]] = [(_CountedLine(-1, "", 1, None), [])]

    def close() -> tuple[Any, int]:
        (entry, below), runs = open_lines.pop(), list[tuple[tuple[int, ...], int]]()
        for (_, times), own in groupby(below, itemgetter(0)):
            blocks = tuple(map(itemgetter(1), own))
            earlier = runs.pop()[1] if runs and runs[-1][0] == blocks else 0
            runs.append((blocks, earlier + times))
        return (entry.owner, entry.times), numbers.setdefault((entry.text, tuple(runs)), len(numbers))

    for entry in chain(entries, [_CountedLine(0, "", 1, None)]):
        while len(open_lines) > entry.level + 1:
            closed = close()
            open_lines[-1][1].append(closed)
        open_lines.append((entry, []))
    open_lines.pop()
    pending, blocks = [(-1, close()[1], 1)], list(numbers)
    while pending:
        level, block, times = pending.pop()
        text, runs = blocks[block]
        if level >= 0:
            yield level, text if times == 1 else f"{text} x {times:,}"
        pending += [(level + 1, inner, count) for run, count in reversed(runs) for inner in reversed(run)]


class _Phase(NamedTuple):
    """The lines of a part's recording, or of its reversal. A part that is repeated is shown where it first stands."""

    part: Part
    is_reversal: bool
    nesting: float
    level: int = 0
    caller: int = -1
    place: int = 0
    is_first_run: bool = True
    times: int = 1


class _Lister:
    def __init__(self, tree: CallTree, root: Part, has_results: bool = False) -> None:
        self.tree, self.root, self._walk = tree, root, Walk(Measuring(tree))
        self._below = (subtree_sums(tree.shape, np.ones(len(tree), object), tree.repeat_counts) - 1).tolist()
        self._has_results = has_results

    def lines(self, nesting: float) -> Iterator[_CountedLine]:
        pending: list[_CountedLine | _Phase] = [
            _Phase(self.root, is_reversal, nesting) for is_reversal in (True, False)
        ]
        while pending:
            if isinstance(work := pending.pop(), _Phase):
                pending += reversed(self._opened(work))
            else:
                yield work

    def _opened(self, phase: _Phase) -> list[_CountedLine | _Phase]:
        match phase.part:
            case Call(_, inside, _, spilled):
                call, (mode, way) = (
                    self._call_at(phase),
                    ("INTERPRET", "from") if phase.is_reversal else ("RECORD", "to"),
                )
                mode += f", {counted(len(spilled), 'segment')} {way} the disk" if spilled else ""
                line = self._line(phase, self.tree.names[call], mode)
                below = phase.is_reversal, phase.nesting, phase.level + 1, call, 0, phase.is_first_run
                return [line, _Phase(inside, *below)] if inside else [line]
            case Checkpoint(inside, place):
                return self._checkpoint(inside, phase, place == DISK)
            case Times(unit, count) if unit.length == 1:
                return [phase._replace(part=unit, times=count)]
            case Times(unit, count):
                return [
                    _CountedLine(phase.level, f"{count:,} times", 1, (phase.place, 0)),
                    phase._replace(part=unit, level=phase.level + 1),
                ]
        inner = [phase._replace(part=piece, place=place) for piece, place in placed(phase.part, phase.place)]
        return [*(inner[::-1] if phase.is_reversal else inner)]

    def _call_at(self, phase: _Phase) -> int:
        return self.tree.callee_at(phase.caller, phase.place)[0] if phase.level else 0

    def _line(self, phase: _Phase, name: str, mode: str) -> _CountedLine:
        return _CountedLine(phase.level, f"{printable(name)} ({mode})", phase.times, phase.place)

    def _checkpoint(self, inside: Part, phase: _Phase, is_on_disk: bool) -> list[_CountedLine | _Phase]:
        call, is_joint = self._call_at(phase), inside.length == 1
        name = self.tree.names[call] if is_joint else f"stretch of {counted(inside.length, 'call')}"
        stored, below = ("ARGUMENTS", self._below[call]) if is_joint else ("STATE", 0)
        if not phase.is_reversal:
            run = self._line(phase, name, "RUN_ONLY" + (f", with {below:,} below" if below else ""))
            is_restored = isinstance(inside, Call) and inside.result and not phase.is_first_run
            work = [self._line(phase, name, "RESTORE_RESULT")] if is_restored else [run, *self._results(inside, phase)]
            return [self._line(phase, name, f"{'WRITE' if is_on_disk else 'STORE'}_{stored}"), *work]
        restore = self._line(phase, name, f"{'READ' if is_on_disk else 'RESTORE'}_{stored}")
        again = phase._replace(part=inside, is_reversal=False, is_first_run=False)
        if is_joint:
            return [restore, again, again._replace(is_reversal=True)]
        if not phase.nesting:
            extra = self.tree.as_cost(finish(self._walk.part(inside, phase.caller, phase.place))[1])
            paid = "recomputing" if self.tree.storage.is_plain else "at an extra cost of"
            mode = f"RECORD and INTERPRET, {paid} {summary.cost(self.tree, extra)} inside"
            return [restore, self._line(phase, name, mode)]
        again = again._replace(times=1, level=phase.level + 1, nesting=phase.nesting - 1)
        recorded, interpreted = (self._line(phase, name, mode) for mode in ("RECORD", "INTERPRET"))
        return [restore, recorded, again, interpreted, again._replace(is_reversal=True)]

    def _results(self, inside: Part, phase: _Phase) -> list[_CountedLine]:
        """The first run stores all results inside it. A later one shows those that it restores for the last time."""
        found, pending = Counter[str](), [(inside, 1)] if self._has_results else []
        while pending:
            part, count = pending.pop()
            if isinstance(part, Call) and part.result:
                found[self.tree.names[part.call]] += count
            if isinstance(part, Times):
                pending.append((part.unit, count * part.times))
            elif phase.is_first_run or not (isinstance(part, Checkpoint) or (isinstance(part, Call) and part.result)):
                pending += [(inner, count) for inner in reversed(pieces(part))]
        mode = "STORE_RESULT" if phase.is_first_run else "RESTORE_RESULT"
        return [
            _CountedLine(phase.level + 1, f"{printable(name)} ({mode})", count, name) for name, count in found.items()
        ]
