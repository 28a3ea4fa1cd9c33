"""`python -m fitting`. It uses argparse because `--predict` takes any number of values."""

import argparse
import io
import json
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import fitting
from ctr._base import figures
from ctr._base.atomic import check_output
from ctr._base.errors import InputError
from ctr._base.text import printable

if TYPE_CHECKING:
    from fitting.estimate import Settings
    from fitting.readers.runs import Group
    from fitting.series import Series
    from fitting.showing.analysis import Analysis

_SCHEDULE = {
    "chains": int,
    "temperatures": int,
    "steps_per_temperature": int,
    "first_temperature": float,
    "last_temperature": float,
    "backtrack_after": int,
}


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(_parser().parse_args(arguments))
    except InputError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        return 141
    except OSError as error:
        print(f"Error: {printable(str(error.filename or 'output'))}: {error.strerror}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _run(options: argparse.Namespace) -> None:
    _check_outputs(options)
    groups = fitting.read(
        options.file,
        size=options.size,
        time=options.time,
        group=options.group,
        timed_out=options.timed_out,
        decimal=options.decimal,
    )
    for name in options.only or ():
        if name not in groups:
            raise InputError(f"{options.file}: no series is named {name!r}; there are {', '.join(map(repr, groups))}")
    settings, analyses, unfitted = _settings(options), [], {}
    for name in dict.fromkeys(options.only or groups):
        group = groups[name].holding_out_above(options.hold_out_above)
        try:
            analyses.append(_analyse(name, group, settings, options))
        except InputError as error:
            # A solver that never finished must not hide the models of the others.
            unfitted[name] = (group.fault or f"{group.place}: {error}") + (f", in {name!r}" if name else "")
    if not analyses:
        raise InputError(f"{options.file}: {next(iter(unfitted.values()))}")

    if options.figure:
        shown = {name: groups[name].training + groups[name].held_out for name in unfitted if not groups[name].fault}
        _draw(analyses, {name: runs for name, runs in shown.items() if len(runs)}, options)
    if options.report:
        fitting.write_report(analyses, options.report)
    if options.json:
        document = {"format": "fitting-result/1", "series": [entry.to_dict() for entry in analyses]}
        print(json.dumps(document | {"unfitted": unfitted}, indent=2, allow_nan=False))
    else:
        print(f"\n\n{'-' * 40}\n".join(entry.text() for entry in analyses))
    for cause in unfitted.values():
        print(printable(f"Not fitted: {options.file}: {cause}"), file=sys.stderr)


def _check_outputs(options: argparse.Namespace) -> None:
    figures.check_options(options.figure, options.width, options.height, options.no_title, options.log)
    for output in filter(None, [options.report, options.figure]):
        if Path(output).exists() and Path(options.file).exists() and Path(output).samefile(options.file):
            raise InputError(f"cannot write {output}: it is the input file")
        check_output(output)
    if options.report and options.figure and Path(options.report).resolve() == Path(options.figure).resolve():
        raise InputError(f"cannot write {options.figure}: it is given for two outputs")


def _draw(analyses: list["Analysis"], unfitted: dict[str, "Series"], options: argparse.Namespace) -> None:
    size_labels, time_labels = {entry.size_label for entry in analyses}, {entry.time_label for entry in analyses}
    figure = fitting.draw(
        {**{entry.name: entry for entry in analyses}, **unfitted},
        width=options.width,
        height=options.height,
        title=None if options.no_title else Path(options.file).name,
        log=options.log,
        size_label=options.size_label or ", ".join(sorted(size_labels)),
        time_label=options.time_label or ", ".join(sorted(time_labels)),
        budget=options.budget,
        until=max(options.predict or [None]),
    )
    figures.save(figure, options.figure)


def _settings(options: argparse.Namespace) -> "Settings":
    from fitting.fitter import read_settings

    schedule = fitting.Schedule(**{key: getattr(options, key) for key in _SCHEDULE if key in options})
    return read_settings(options.family or "auto", options.metric, options.seed, dict(options.range or ()), schedule)


def _analyse(name: str, group: "Group", settings: "Settings", options: argparse.Namespace) -> "Analysis":
    from fitting.fitter import fit_series

    model, held_out = fit_series(group.training, settings), group.held_out
    validation = None
    if len(held_out):
        validation = fitting.validate(
            model, held_out.sizes, held_out.times, timed_out=held_out.timed_out, level=options.level
        )
    predict, skipped = tuple(options.predict or ()), tuple(group.skipped_lines)
    analysis = fitting.Analysis(name, model, validation, predict, options.budget, options.level, skipped)
    return replace(analysis, size_name=group.size_name, time_name=group.time_name, counted=group.counted)


class _Once(argparse.Action):
    """argparse would keep the last of a repeated option without a word."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        given = vars(namespace).setdefault("given", {})
        if given.setdefault(self.dest, values) != values:
            parser.error(f"{option} takes one value; run once for {given[self.dest]} and once for {values}")
        setattr(namespace, self.dest, values)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see --help)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="python -m fitting",
        usage="%(prog)s FILE [options]",
        description="Model runtime against size, and predict larger sizes.",
    )
    parser.register("action", None, _Once)
    add = parser.add_argument
    add(
        "file",
        metavar="FILE",
        help="CSV, or from pytest-benchmark, hyperfine, Google Benchmark, JMH, Extra-P or SimAnMo",
    )
    families = (
        "auto (default), constant, pol-log, pol-pol, plateau, exp, exp-pol, factorial or lin-log; "
        "repeat it to choose among several"
    )
    add("--family", action="append", metavar="F", help=families)
    metrics = "what to minimise: relative (default), mape, rss or log; with one --family, nothing else is heeded"
    add("--metric", metavar="M", help=metrics)
    add("--predict", action="extend", nargs="+", type=_positive, metavar="P", help="sizes to predict")
    add("--budget", type=_positive, metavar="TIME", help="find the largest size that takes at most this time")
    add("--level", type=_level, default=0.9, help="of the intervals (default: 0.9)")
    add("--json", action="store_true", help="print JSON")
    add("--report", type=_pdf, metavar="OUT.pdf", help="write the fit, prediction, metrics and annealing history")

    add = parser.add_argument_group("input").add_argument
    add("--size", metavar="COLUMN", help="or a benchmark's parameter (default: told from the headings)")
    add("--time", metavar="COLUMN", help="or a benchmark's statistic (default: told from the headings)")
    add(
        "--group",
        action="extend",
        nargs="*",
        metavar="COLUMN",
        help="a model for each value (default: those that tell series apart)",
    )
    add("--timed-out", metavar="COLUMN", help="true where the time is only a lower bound (default: timed_out)")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark; the other one groups thousands")
    add("--only", action="extend", nargs="+", metavar="NAME", help="fit only these series")
    add("--hold-out-above", type=_positive, default=math.inf, metavar="P", help="test on the larger sizes")

    add = parser.add_argument_group("figure").add_argument
    add("--figure", metavar="FILE", help="draw all series in one .pdf, .svg or .png")
    add("--width", type=float, metavar="INCHES", help="3.5 is one column of a paper")
    add("--height", type=float, metavar="INCHES", help="default: to suit the width")
    add("--no-title", action="store_true")
    add("--log", choices=figures.LOG_AXES, help="the logarithmic axes (default: those with a wide range)")
    add("--size-label", metavar="TEXT", help="default: from the file")
    add("--time-label", metavar="TEXT", help="default: from the file")

    add = parser.add_argument_group("annealer").add_argument
    add("--seed", type=int, default=0, metavar="N")
    add("--range", action="append", type=_range, metavar="NAME=LOW:HIGH", help="limit a coefficient, as in i=1:3")
    for name, kind in _SCHEDULE.items():
        add(f"--{name.replace('_', '-')}", type=kind, default=argparse.SUPPRESS, metavar="N" if kind is int else "T")
    return parser


def _positive(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number, not {text!r}")


def _level(text: str) -> float:
    if _positive(text) >= 1:
        raise argparse.ArgumentTypeError(f"expected a number between 0 and 1, such as 0.9, not {text!r}")
    return float(text)


def _pdf(text: str) -> str:
    if not text.lower().endswith(".pdf"):
        raise argparse.ArgumentTypeError(f"the report's name must end in .pdf, not {text!r}")
    return text


def _range(text: str) -> tuple[str, tuple[float, float]]:
    name, _, limits = text.partition("=")
    low, _, high = limits.partition(":")
    try:
        return name, (float(low), float(high or low))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected NAME=LOW:HIGH or NAME=VALUE, not {text!r}") from None
