"""The layout of a small tree as the thesis draws it: callers above callees, which run from left to right."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ctr._base import lettering
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.unrolling import unroll, unrolled
from ctr.model.tree import CallTree
from ctr.plot.canvas import Canvas
from ctr.plot.sheet import Sheet
from ctr.plot.wrapping import wrapped

MOST_CALLS, MOST_LEVELS, MOST_WIDTH = 40, 12, 1000
"""Beyond these a diagram no longer fits a screen, and an outline takes its place."""
NAME_ROOM = 120


@dataclass(frozen=True)
class Drawn:
    """A small tree as it is drawn: with a call for each copy in a loop, and a joint call for each stretch."""

    tree: CallTree
    choice: Choice
    origin: Sequence[int]
    """Each call's number in the tree as it was given. A stretch has that of its first call."""
    stretches: Collection[int]

    @staticmethod
    def of(tree: CallTree, choice: Choice) -> Drawn:
        plain, choice, within = wrapped(*unroll(tree, choice))
        origin, copied_from = [0] * len(plain), unrolled(tree)[1]
        for call in reversed(range(len(plain))):
            origin[call] = origin[call + 1] if within[call] < 0 else copied_from[within[call]]
        return Drawn(plain, choice, origin, {call for call, source in enumerate(within) if source < 0})


def is_small(tree: CallTree, rows: int) -> bool:
    return len(tree) <= min(rows, MOST_CALLS) and tree.height < MOST_LEVELS


def written_out_if_small(tree: CallTree, choice: Choice, rows: int) -> Drawn | None:
    plain = Drawn.of(tree, choice) if tree.unrolled_calls <= MOST_CALLS else None
    return plain if plain and is_small(plain.tree, rows) else None


def names(plain: Drawn, given: CallTree) -> list[str]:
    """A stretch and a copy in a loop go by their ids, which say where they stand."""
    tree = plain.tree
    has_place = (call in plain.stretches or given.repeat[origin] > 1 for call, origin in enumerate(plain.origin))
    labels = (label if by_id else name for label, name, by_id in zip(tree.ids, tree.names, has_place, strict=True))
    return [lettering.shorten(label, NAME_ROOM, 10) for label in labels]


def is_too_wide(width: float, sheet: Sheet) -> bool:
    return width > min(MOST_WIDTH, sheet.diagram_room)


def spread(children: Sequence[Sequence[int]], reach: Sequence[float]) -> tuple[list[float], float]:
    """The middle of each node, and the width of all. Nodes follow their parents, and need `reach` on each side."""
    left, right, x = list(reach), list(reach), [0.0] * len(reach)
    for node in reversed(range(len(reach))):
        if not children[node]:
            continue
        edge = 0.0
        for child in children[node]:
            x[child] = edge + left[child]
            edge = x[child] + right[child]
        middle = (x[children[node][0]] + x[children[node][-1]]) / 2
        left[node], right[node] = max(reach[node], middle), max(reach[node], edge - middle)
        for child in children[node]:
            x[child] -= middle
    x[0] = left[0]
    for node, below in enumerate(children):
        for child in below:
            x[child] += x[node]
    return x, left[0] + right[0]


def connect(canvas: Canvas, x: float, top: float, fork: float, ends: Sequence[float], bottom: float) -> None:
    """Lines from a caller down to the height `fork`, and from there to each of its callees."""
    canvas.line((x, top), (x, fork))
    canvas.line((ends[0], fork), (ends[-1], fork))
    for end in ends:
        canvas.arrow((end, fork - 0.4), (end, bottom), "#8a959f", 0.8)
