"""Trees, solutions and frontiers as HTML, for Jupyter and for the report. Styles are inline, so that none leak."""

from __future__ import annotations

import base64
import html
import io
from collections.abc import Iterable, Sequence

from ctr._base.figures import FORMATS
from ctr._base.text import printable
from ctr.api import budgets, summary
from ctr.api.solution import Solution
from ctr.api.solving import least_memory
from ctr.api.tradeoff import Frontier
from ctr.api.tree import Tree
from ctr.plot import budget_chart, call_tree, memory_chart, run_modes, trade_off
from ctr.plot.loop_chart import has_loop
from ctr.plot.picture import Picture
from ctr.plot.subject import resolve

MOST_DRAWN = 20_000
"""A larger tree is neither replayed nor drawn unless the user asks."""
MOST_WITH_BASELINES = 1_000
MOST_CHARACTERS = 600
_CELL = "padding:3px 16px 3px 0;vertical-align:top;"
_WORDS = "max-width:44em;overflow-wrap:break-word"
"""A column is as wide as its longest word. Only one that is longer than a line is broken."""
# Jupyter would otherwise hand a pair of dollar signs to MathJax.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


def as_html(shown: Tree | Solution | Frontier | budgets.TradeOff) -> str:
    if isinstance(shown, budgets.TradeOff):
        return _block(image(budget_chart.budgets(shown)), table(budgets.HEADER, shown.rows(), words=[4]))
    if isinstance(shown, Tree):
        return tree_html(shown)
    return solution_html(shown) if isinstance(shown, Solution) else frontier_html(shown)


def tree_html(tree: Tree) -> str:
    if len(tree) > MOST_DRAWN:
        rows = [("description", tree.description)] if tree.description else []
        rows += [("calls", f"{tree.unrolled_calls:,}, depth {tree.height:,}"), ("root", tree.ids[0])]
        return _block(facts([*rows, ("picture", "ctr.plot.tree(tree)")]))
    return _block(facts(summary.describe_tree(tree, least_memory(tree))), image(call_tree.tree(tree)))


def solution_html(solution: Solution) -> str:
    rows = summary.describe_solution(solution)
    if not solution.fits:
        return _block(facts(rows))
    if len(solution.tree) > MOST_DRAWN:
        return _block(facts([*rows, ("picture", "ctr.plot.memory(solution)")]))
    loop = [run_modes.reversal(solution)] if has_loop(*resolve(solution, None)) else []
    return _block(facts(rows), *map(image, [memory_chart.memory(solution), *loop]))


def frontier_html(frontier: Frontier) -> str:
    picture = trade_off.frontier(frontier, baselines=len(frontier.tree) <= MOST_WITH_BASELINES)
    rows = [list(map(escape, row)) for row in summary.frontier_rows(frontier, most=8)]
    return _block(image(picture), table(summary.frontier_header(frontier.tree), rows))


def escape(text: str) -> str:
    cut = text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}…"
    return html.escape(printable(cut))


def facts(rows: summary.Rows) -> str:
    left = f"{_CELL}text-align:left;"
    lines = (
        f'<tr><th style="{left}white-space:nowrap">{escape(heading)}</th>'
        f'<td style="{left}{_WORDS}">{escape(text)}</td></tr>'
        for heading, text in rows
    )
    return f"<table>{''.join(lines)}</table>"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], words: Sequence[int] = ()) -> str:
    """The cells are HTML already. The columns `words` are set left, and the rest, being numbers, right."""

    def line(tag: str, cells: Sequence[str]) -> str:
        styles = (f"left;{_WORDS}" if i in words else "right;white-space:nowrap" for i in range(len(cells)))
        pairs = zip(styles, cells, strict=True)
        return "<tr>" + "".join(f'<{tag} style="{_CELL}text-align:{s}">{cell}</{tag}>' for s, cell in pairs) + "</tr>"

    return (
        f"<table><thead>{line('th', header)}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
    )


def image(picture: Picture) -> str:
    """As an image of its own, an SVG shares neither ids nor styles with the page."""
    buffer = io.BytesIO()
    picture.savefig(buffer, format="svg", metadata=FORMATS[".svg"])
    source = f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return f'<img alt="{html.escape(str(picture.get_label()))}" style="max-width:100%" src="{source}">'


def _block(*parts: str) -> str:
    return f'<div class="{_NO_MATH}">{"".join(parts)}</div>'
