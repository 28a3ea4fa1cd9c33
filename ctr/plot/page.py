"""The report: one page that needs no other file, no network and no script."""

from __future__ import annotations

import os

from ctr._base.atomic import check_output, replacing
from ctr.api import summary
from ctr.api.solution import Solution
from ctr.model.replay.holders import Holder, holders_at_peak, together
from ctr.model.replay.timeline import USES, Timeline
from ctr.model.scheme.choice import Choice
from ctr.plot import call_tree, run_modes, trade_off
from ctr.plot.display import escape, facts, image, table
from ctr.plot.loop_chart import has_loop
from ctr.plot.memory_chart import COLORS, draw_timeline
from ctr.plot.picture import BOUND, FAINT, INK, MUTED, PAPER, RESULT
from ctr.plot.sheet import Sheet
from ctr.plot.subject import counted

MOST_ROUTINES = 15
LEAST_SHARE = 1e-4

_STYLE = f"""
body {{ font: 15px/1.5 system-ui, sans-serif; color: {INK}; background: white; max-width: 920px; margin: 0 auto;
       padding: 24px }}
h1 {{ font-size: 26px; margin: 0; overflow-wrap: break-word }}
h2 {{ font-size: 17px; margin: 20px 0 8px }}
p {{ color: {MUTED}; margin: 4px 0 12px; overflow-wrap: break-word }}
section {{ border-top: 1px solid {FAINT}; margin-top: 20px; overflow-x: auto }}
section > :not(img) {{ margin-left: 21px }}
table {{ border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }}
thead {{ border-bottom: 1px solid {FAINT}; color: {MUTED} }}
dl {{ display: flex; flex-wrap: wrap; gap: 12px; margin: 16px 0 }}
dl div {{ flex: auto; min-width: 110px; max-width: 100%; background: {PAPER}; border-radius: 6px; padding: 10px 14px }}
dt {{ color: {MUTED}; font-size: 13px }}
dd {{ font-size: 20px; font-weight: 600; margin: 0; overflow-wrap: break-word }}
header {{ margin-left: 21px }}
.bar {{ display: flex; width: 140px; height: 12px; margin-top: 5px; print-color-adjust: exact }}
.key {{ display: inline-block; width: 10px; height: 10px; margin-right: 5px; print-color-adjust: exact }}
"""


def report(
    solution: Solution, path: str | os.PathLike[str], title: str | None = None, time_limit: float | None = None
) -> None:
    """Write the answer, the pictures and what fills memory at the peak as one HTML page.

    `time_limit` is for the frontier, which by default gets a few seconds.
    """
    check_output(path, ".html", ".htm")
    tree, title = solution.tree, title or f"Reversal of {solution.tree.names[0]}"
    sections = []
    if solution.scheme:
        choice = solution.scheme.to_choice(tree)
        timeline = Timeline(tree, choice)
        sections += [image(draw_timeline(timeline, choice, solution.bound, Sheet())), _at_peak(timeline, choice)]
    sections.append(image(trade_off.frontier(solution, time_limit=time_limit)))
    if solution.scheme:
        if has_loop(tree, choice):
            sections.append(image(run_modes.reversal(solution)))
        sections.append(image(run_modes.reversal(solution, by_call=True)))
    sections.append(image(call_tree.tree(solution if solution.fits else tree)))
    body = "\n".join(f"<section>{section}</section>" for section in sections)
    page = f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{escape(title)}</title>
<style>{_STYLE}</style>
</head>
<body>
<header>
<h1>{escape(title)}</h1>
<p>{escape(tree.description)}</p>
{_headlines(solution)}
{facts(summary.describe_solution(solution))}
</header>
{body}
</body>
</html>
"""
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _headlines(solution: Solution) -> str:
    tree = solution.tree
    figures = [("bound", summary.memory(tree, solution.bound))]
    if solution.peak is not None and solution.extra_cost is not None:
        figures.append(("peak", summary.memory(tree, solution.peak)))
        figures.append(
            (
                "recomputation" if tree.storage.is_plain else "extra cost",
                summary.recomputation(tree, solution.extra_cost),
            )
        )
    if solution.least_memory is not None:
        figures.append(("least memory", summary.memory(tree, solution.least_memory)))
    status = f'<div><dt>status</dt><dd style="color:{RESULT if solution.fits else BOUND}">{solution.status}</dd></div>'
    return f"<dl>{status}{''.join(f'<div><dt>{name}</dt><dd>{escape(text)}</dd></div>' for name, text in figures)}</dl>"


def _at_peak(timeline: Timeline, choice: Choice) -> str:
    tree, holders = timeline.tree, holders_at_peak(timeline.tree, choice)
    heading = "<h2>What fills memory at the peak</h2>"
    if not holders:
        return f"{heading}<p>Nothing is ever stored.</p>"
    whole = together("all", holders)
    if len(holders) > MOST_ROUTINES:
        rest = holders[MOST_ROUTINES - 1 :]
        holders[MOST_ROUTINES - 1 :] = [together(counted(len(rest), "other routine"), rest)]
    used = {part: name for part, name in enumerate(USES) if whole.sizes[part]}
    largest = max(sum(holder.sizes) for holder in holders)

    def cells(holder: Holder) -> list[str]:
        total = sum(holder.sizes)
        sizes = [*(holder.sizes[part] for part in used), total]
        texts = [summary.memory(tree, tree.as_memory(size)) if size else "" for size in sizes]
        share = total / timeline.peak
        shown = summary.percent(share) if share >= LEAST_SHARE else f"< {summary.percent(LEAST_SHARE)}"
        return list(map(escape, [holder.name, f"{holder.calls:,}", *texts, shown]))

    def bar(holder: Holder) -> str:
        widths = ((holder.sizes[part] / largest, COLORS[name]) for part, name in used.items())
        pieces = "".join(f'<span style="width:{width:.2%};background:{color}"></span>' for width, color in widths)
        return f'<div class="bar">{pieces}</div>'

    keys = [f'<span class="key" style="background:{COLORS[name]}"></span>{name}' for name in used.values()]
    rows = [[*cells(holder), bar(holder)] for holder in holders] + [[*(f"<b>{cell}</b>" for cell in cells(whole)), ""]]
    moment = f"<p>By routine, when the peak is first reached, in {escape(timeline.label(timeline.peak_step))}."
    return f"{heading}{moment}</p>{table(['routine', 'calls', *keys, 'total', 'share', ''], rows, words=[0])}"
