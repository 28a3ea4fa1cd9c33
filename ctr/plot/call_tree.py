"""The annotated call tree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ctr._base import lettering
from ctr.api import summary
from ctr.model.replay.machine import measure
from ctr.model.replay.tally import Tally, tally
from ctr.model.scheme.choice import Choice
from ctr.model.tree import CallTree
from ctr.plot import diagram, folding
from ctr.plot.canvas import Canvas, LegendEntry, Symbol, swatch
from ctr.plot.outline import Outline, within_height
from ctr.plot.picture import CHECKPOINT, INK, JOINT_FILL, MUTED, RESULT, SNAPSHOT, SPLIT_FILL, TAPE, Picture, styled
from ctr.plot.sheet import Sheet
from ctr.plot.subject import Chosen, Source, counted, describe_scheme, resolve, solution_in

TITLE = "Call tree"
HEIGHT, LEVEL = 30, 68
"""Of a call's box, and from one box down to the next."""


@styled()
def tree(
    source: Source,
    scheme: Chosen = None,
    rows: int = folding.ROWS,
    *,
    width: float | None = None,
    height: float | None = None,
    title: bool = True,
) -> Picture:
    """The calls with their tapes, checkpoints and costs, and with a scheme or a solution, which of them are joint.

    A small tree is a diagram of boxes. A larger one is an outline of at most `rows` rows, with repeated calls folded.
    `width` and the most `height` are in inches.
    """
    sheet = Sheet.from_inches(width, height, title)
    drawn, choice = resolve(source, scheme)
    one_run = summary.cost(drawn, drawn.as_cost(drawn.total_cost[0]))
    caption = f"{counted(drawn.unrolled_calls, 'call')}, depth {max(drawn.depth):,}; one run costs {one_run}."
    if scheme or solution_in(source):
        caption += f" {describe_scheme(drawn, choice, *measure(drawn, choice))}"
    rows, counts = folding.read_rows(rows), tally(drawn, choice)
    boxed = _diagram(drawn, choice, counts, caption, rows, sheet) if diagram.is_small(drawn, rows) else None
    return within_height(sheet, boxed, lambda most: _outline(drawn, counts, caption, most, sheet), rows)


def _size(tree: CallTree, ticks: int) -> str:
    return lettering.shorten(summary.memory(tree, tree.as_memory(ticks)), 110, 8)


def _cost(tree: CallTree, ticks: int) -> str:
    return lettering.shorten(summary.cost(tree, tree.as_cost(ticks)), 110, 8)


class _Tag(NamedTuple):
    """A size beside a box. It is filled if the scheme stores it."""

    text: str
    color: str
    is_stored: bool


class _CallBox(NamedTuple):
    name: str
    notes: str
    is_joint: bool
    left: list[_Tag]
    right: list[_Tag]


def _call_box(tree: CallTree, call: int, counts: Tally) -> _CallBox:
    def tag(size: int | None, color: str, stored: int) -> list[_Tag]:
        return [] if size is None else [_Tag(_size(tree, size), color, stored > 0)]

    name, joint = lettering.shorten(tree.names[call], diagram.NAME_ROOM, 10), counts.joint[call]
    name += f" \N{MULTIPLICATION SIGN} {tree.repeat[call]:,}" if tree.repeat[call] > 1 else ""
    notes = f"cost {_cost(tree, tree.cost[call])}"
    notes += f"; {joint:,} of {tree.copies[call]:,} joint" if 0 < joint < tree.copies[call] else ""
    stored = "checkpoint" if not counts.stretches[call] else "checkpoint or state" if joint else "state"
    places = {stored: counts.written[call], "tape": counts.spilled[call]}
    notes += (
        f"; {' and '.join(name for name, count in places.items() if count)} on disk" if any(places.values()) else ""
    )
    left = tag(tree.checkpoint[call], CHECKPOINT, joint) + tag(tree.state[call], SNAPSHOT, counts.stretches[call])
    return _CallBox(name, notes, joint > 0, left if call else [], tag(tree.result[call], RESULT, counts.storing[call]))


def _diagram(given: CallTree, choice: Choice, counts: Tally, caption: str, rows: int, sheet: Sheet) -> Picture | None:
    """None if it would be too large. Without loops, each stretch is drawn as the joint call that it behaves as."""
    tree, boxes = given, [_call_box(given, call, counts) for call in range(len(given))]
    if choice.stretches and not given.has_loops:
        plain = diagram.Drawn.of(given, choice)
        tree, own = plain.tree, tally(plain.tree, plain.choice)
        counts = replace(counts, written=_of_given(own.written, plain), spilled=_of_given(own.spilled, plain))
        boxes = [_call_box(given, max(0, origin), counts) for origin in plain.origin]
        names = diagram.names(plain, given)
        for call in plain.stretches:
            snapshot = _Tag(_size(tree, tree.checkpoint[call]), SNAPSHOT, True)
            notes = f"stretch{' on disk' * bool(own.written[call])}; cost {_cost(tree, tree.cost[call])}"
            boxes[call] = _CallBox(
                names[call], notes + "; tape on disk" * bool(own.spilled[call]), True, [snapshot], []
            )
    tapes = [
        [_size(tree, size) + (f" (+{_size(tree, more)})" if more else "") for size, more in zip(*pair, strict=True)]
        for pair in zip(tree.tape, tree.overhead, strict=True)
    ]
    half = [max(lettering.width(box.name, 10), lettering.width(box.notes, 7)) / 2 + 7 for box in boxes]
    reach = [half[call] + _tag_width(box.left + box.right) + 8 for call, box in enumerate(boxes)]
    for call, callees in enumerate(tree.callees):
        room = max(lettering.width(tape, 9) for tape in tapes[call]) + 10
        for callee in callees:
            reach[callee] = max(reach[callee], room)
        reach[call] = max(reach[call], room / 2)
    middles, width = diagram.spread(tree.callees, reach)
    if diagram.is_too_wide(width, sheet) or not diagram.is_small(tree, rows):
        return None

    canvas = Canvas(sheet)
    for call, (box, x) in enumerate(zip(boxes, middles, strict=True)):
        top = LEVEL * tree.depth[call]
        canvas.box(x - half[call], top, 2 * half[call], HEIGHT, JOINT_FILL if box.is_joint else SPLIT_FILL, INK)
        canvas.text(x, top + 10, box.name, 10, ha="center")
        canvas.text(x, top + 22.5, box.notes, 7, MUTED, ha="center")
        _tags(canvas, x - half[call] - 2 - _tag_width(box.left), top, box.left)
        _tags(canvas, x + half[call] + 2, top, box.right)
        _tapes(canvas, x, top, tapes[call], [middles[callee] for callee in tree.callees[call]])

    tags = {(tag.color, tag.is_stored) for box in boxes for tag in box.left + box.right}
    colors = {color for color, _ in tags}
    legend: list[LegendEntry] = [(_sample("10"), "tape, in call order")]
    if any(map(any, tree.overhead)):
        legend.append((_sample("(+5)"), "overhead"))
    for shown, symbol, meaning in (
        (CHECKPOINT in colors, swatch("white", CHECKPOINT), "checkpoint"),
        ((SNAPSHOT, False) in tags, swatch("white", SNAPSHOT), "state"),
        (RESULT in colors, swatch("white", RESULT), "result"),
        (any(box.is_joint for box in boxes), swatch(JOINT_FILL, INK), "joint call"),
        ((SNAPSHOT, True) in tags, swatch(SNAPSHOT, SNAPSHOT), "state, where a stretch begins"),
        ((RESULT, True) in tags, swatch(RESULT, RESULT), "stored result"),
    ):
        legend += [(symbol, meaning)] if shown else []
    return canvas.finish(TITLE, caption, width, LEVEL * tree.height + HEIGHT + 16, legend)


def _of_given(by_call: Any, plain: diagram.Drawn) -> Any:
    """Leave out the calls that stand for stretches."""
    return by_call[[origin >= 0 for origin in plain.origin]]


def _tag_width(tags: list[_Tag]) -> float:
    return max((max(16, lettering.width(tag.text, 8) + 7) for tag in tags), default=0)


def _tags(canvas: Canvas, left: float, top: float, tags: list[_Tag]) -> None:
    """One above the other."""
    width, height = _tag_width(tags), 16 if len(tags) == 1 else 14
    for place, (text, color, is_stored) in enumerate(tags):
        middle = top + HEIGHT / 2 + 16 * (place - (len(tags) - 1) / 2)
        canvas.box(left, middle - height / 2, width, height, color if is_stored else "white", color)
        canvas.text(left + width / 2, middle, text, 8, "white" if is_stored else INK, ha="center")


def _tapes(canvas: Canvas, x: float, top: float, tapes: list[str], ends: list[float]) -> None:
    """The edges to a call's callees, with the tape segments around them."""
    if not ends:
        canvas.text(x, top + HEIGHT + 10, tapes[0], 9, TAPE, ha="center")
        return
    diagram.connect(canvas, x, top + HEIGHT, top + HEIGHT + 11, ends, top + LEVEL)
    y = top + HEIGHT + (22 if len(ends) > 1 else 18)
    canvas.text(ends[0] - 6, y, tapes[0], 9, TAPE, ha="right")
    for tape, before, after in zip(tapes[1:], ends, ends[1:], strict=False):
        canvas.text((before + after) / 2, y, tape, 9, TAPE, ha="center")
    canvas.text(ends[-1] + 6, y, tapes[-1], 9, TAPE)


def _sample(text: str) -> Symbol:
    return lambda canvas, x, y: canvas.text(x, y, text, 9, TAPE, ha="center")


def _outline(tree: CallTree, counts: Tally, caption: str, most: int, sheet: Sheet) -> Picture:
    rows = folding.fold(tree, most)
    outline = Outline(rows, sheet, pitch=16)
    own, whole = folding.sums(rows, folding.in_all_copies(tree, map(sum, tree.tape)))
    outline.bars("tape", [_size(tree, size) for size in whole], own, whole, TAPE)
    own, whole = folding.sums(rows, folding.in_all_copies(tree, tree.cost))
    outline.bars("cost", [_cost(tree, cost) for cost in whole], own, whole, MUTED)

    def mean(sizes: Sequence[int | None], calls: list[int]) -> str:
        given = [call for call in calls if sizes[call] is not None]
        total, count = sum(tree.copies[call] * (sizes[call] or 0) for call in given), folding.made(tree, given)
        return _size(tree, (total + count // 2) // count) if count else ""

    outline.numbers("mean checkpoint", ["", *(mean(tree.checkpoint, row.calls) for row in rows[1:])])
    if tree.has_states:
        outline.numbers("mean state", ["", *(mean(tree.state, row.calls) for row in rows[1:])])
    if any(map(any, tree.overhead)):
        most_of_call = list(map(max, tree.overhead))
        outline.numbers("most overhead", [_size(tree, max(most_of_call[call] for call in row.calls)) for row in rows])
    for heading, count in (("joint", counts.joint), ("stored results", counts.storing)):
        shares = [(int(count[row.calls].sum()), folding.made(tree, row.calls)) for row in rows]
        if any(some for some, _ in shares):
            outline.numbers(heading, [f"{some:,} of {total:,}" if some else "" for some, total in shares])
    outline.stored(counts)
    return outline.finish(TITLE, caption)
