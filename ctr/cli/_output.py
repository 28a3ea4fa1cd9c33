"""Printing for people and for programs."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from ctr._base.exact import dumps
from ctr._base.text import printable
from ctr.solvers import Progress

if TYPE_CHECKING:
    from ctr.api import summary
    from ctr.api.tree import Tree


QUIET_SECONDS = 2
"""A solve that is done by then shows no progress."""


def print_json(document: Any) -> None:
    click.echo(dumps(document))


def print_rows(rows: summary.Rows) -> None:
    width = max(len(heading) for heading, _ in rows)
    for heading, text in rows:
        click.echo(f"{click.style(heading.ljust(width), bold=True)}  {printable(text)}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 0) -> None:
    """The first `left` columns hold words, and the rest numbers."""
    table = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = (cell.ljust(widths[i]) if i < left else cell.rjust(widths[i]) for i, cell in enumerate(row))
        click.secho("  ".join(cells).rstrip(), bold=row is header)


@contextmanager
def showing_progress(tree: Tree, title: str = "") -> Iterator[Callable[[Progress], None]]:
    """Keep the incumbent, bound and gap on standard error: as one line on a terminal, and now and then in a log."""
    from ctr.api import summary

    latest, started, done = Progress(None, None, None), time.monotonic(), threading.Event()
    on_terminal = sys.stderr.isatty()
    erase = "\r\033[K" if on_terminal else ""

    def note(progress: Progress) -> None:
        nonlocal latest
        latest = progress

    def show() -> None:
        pause: float = QUIET_SECONDS
        while not done.wait(pause):
            best, lower = ("-" if x is None else summary.cost(tree, x) for x in (latest.cost, latest.lower_bound))
            gap = "-" if latest.gap is None else summary.percent(latest.gap)
            line = f"{title}{time.monotonic() - started:4.0f} s  incumbent {best}  lower bound {lower}  gap {gap}"
            click.echo(erase + printable(line), err=True, nl=not on_terminal)
            pause = 0.25 if on_terminal else 5
        click.echo(erase, err=True, nl=False)

    thread = threading.Thread(target=show)
    thread.start()
    try:
        yield note
    finally:
        done.set()
        thread.join()
