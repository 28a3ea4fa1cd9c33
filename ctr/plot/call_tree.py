"""The annotated call tree."""

from __future__ import annotations

from ctr._base import lettering
from ctr.api import summary
from ctr.api.tree import Tree
from ctr.model.results import stored_results
from ctr.model.reversal import measure
from ctr.model.scheme import Choice
from ctr.plot import diagram, folding
from ctr.plot.canvas import Canvas, Key, Symbol, swatch
from ctr.plot.outline import Outline, within_height
from ctr.plot.picture import CHECKPOINT, INK, JOINT_FILL, MUTED, RESULT, SPLIT_FILL, TAPE, Picture, styled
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
    caption = f"{counted(len(drawn), 'call')}, depth {max(drawn.depth):,}; one run costs {one_run}."
    if scheme or solution_in(source):
        caption += f" {describe_scheme(drawn, choice, *measure(drawn, choice))}"
    choice = Choice(choice.joint, set(stored_results(drawn, choice)))
    small = diagram.is_small(drawn, folding.read_rows(rows))
    boxed = _diagram(drawn, choice, caption, sheet) if small else None
    return within_height(sheet, boxed, lambda most: _outline(drawn, choice, caption, most, sheet), rows)


def _size(tree: Tree, ticks: int) -> str:
    return lettering.shorten(summary.memory(tree, tree.as_memory(ticks)), 110, 8)


def _cost(tree: Tree, ticks: int) -> str:
    return lettering.shorten(summary.cost(tree, tree.as_cost(ticks)), 110, 8)


def _diagram(tree: Tree, choice: Choice, caption: str, sheet: Sheet) -> Picture | None:
    """None if it would be too wide."""
    calls = range(len(tree))
    names = [lettering.shorten(name, diagram.NAME_ROOM, 10) for name in tree.names]
    costs = [f"cost {_cost(tree, cost)}" for cost in tree.cost]
    checkpoints = ["", *(_size(tree, size) for size in tree.checkpoint[1:])]
    results = ["" if size is None else _size(tree, size) for size in tree.result]
    tapes = [
        [_size(tree, size) + (f" (+{_size(tree, more)})" if more else "") for size, more in zip(*pair, strict=True)]
        for pair in zip(tree.tape, tree.overhead, strict=True)
    ]
    half = [max(lettering.width(names[call], 10), lettering.width(costs[call], 7)) / 2 + 7 for call in calls]
    reach = [half[call] + max(map(_tag_width, (checkpoints[call], results[call]))) + 8 for call in calls]
    for call, callees in enumerate(tree.callees):
        room = max(lettering.width(tape, 9) for tape in tapes[call]) + 10
        for callee in callees:
            reach[callee] = max(reach[callee], room)
        reach[call] = max(reach[call], room / 2)
    middles, width = diagram.spread(tree.callees, reach)
    if diagram.is_too_wide(width, sheet):
        return None

    canvas = Canvas(sheet)
    for call, x in enumerate(middles):
        top, joint = LEVEL * tree.depth[call], call in choice.joint
        canvas.box(x - half[call], top, 2 * half[call], HEIGHT, JOINT_FILL if joint else SPLIT_FILL, INK)
        canvas.text(x, top + 10, names[call], 10, ha="center")
        canvas.text(x, top + 22.5, costs[call], 7, MUTED, ha="center")
        _tag(canvas, x - half[call] - 2 - _tag_width(checkpoints[call]), top, checkpoints[call], CHECKPOINT, joint)
        _tag(canvas, x + half[call] + 2, top, results[call], RESULT, call in choice.results)
        _tapes(canvas, x, top, tapes[call], [middles[callee] for callee in tree.callees[call]])

    legend: list[Key] = [(_sample("10"), "tape, in call order")]
    if any(map(any, tree.overhead)):
        legend.append((_sample("(+5)"), "overhead"))
    for shown, symbol, meaning in (
        (len(tree) > 1, swatch("white", CHECKPOINT), "checkpoint"),
        (any(results), swatch("white", RESULT), "result"),
        (choice.joint, swatch(JOINT_FILL, INK), "joint call"),
        (choice.results, swatch(RESULT, RESULT), "stored result"),
    ):
        legend += [(symbol, meaning)] if shown else []
    return canvas.finish(TITLE, caption, width, LEVEL * tree.height + HEIGHT + 16, legend)


def _tag_width(text: str) -> float:
    return max(16, lettering.width(text, 8) + 7) if text else 0


def _tag(canvas: Canvas, left: float, top: float, text: str, color: str, stored: bool) -> None:
    """A checkpoint's size beside the box of its call."""
    if text:
        canvas.box(left, top + HEIGHT / 2 - 8, _tag_width(text), 16, color if stored else "white", color)
        canvas.text(left + _tag_width(text) / 2, top + HEIGHT / 2, text, 8, "white" if stored else INK, ha="center")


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


def _outline(tree: Tree, choice: Choice, caption: str, most: int, sheet: Sheet) -> Picture:
    rows = folding.fold(tree, most)
    outline = Outline(rows, sheet, pitch=16)
    own, whole = folding.sums(rows, list(map(sum, tree.tape)))
    outline.bars("tape", [_size(tree, size) for size in whole], own, whole, TAPE)
    own, whole = folding.sums(rows, tree.cost)
    outline.bars("cost", [_cost(tree, cost) for cost in whole], own, whole, MUTED)

    def mean_checkpoint(calls: list[int]) -> str:
        return _size(tree, (sum(tree.checkpoint[call] for call in calls) + len(calls) // 2) // len(calls))

    outline.numbers("mean checkpoint", ["", *(mean_checkpoint(row.calls) for row in rows[1:])])
    if any(map(any, tree.overhead)):
        most_of_call = list(map(max, tree.overhead))
        outline.numbers("most overhead", [_size(tree, max(most_of_call[call] for call in row.calls)) for row in rows])
    for heading, chosen in (("joint", choice.joint), ("stored results", choice.results)):
        if chosen:
            counts = [(sum(call in chosen for call in row.calls), len(row.calls)) for row in rows]
            outline.numbers(heading, [f"{some:,} of {total:,}" if some else "" for some, total in counts])
    return outline.finish(TITLE, caption)
