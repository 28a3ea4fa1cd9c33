"""What many tests need."""

import csv
import json
from decimal import Decimal
from pathlib import Path

import pytest

import ctr
from tests.oracle import Oracle, bounds_to_try, exact

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
CASES = [json.loads(line) for line in (DATA / "frontiers.jsonl").read_text().splitlines()]


def instance(name):
    return ctr.load(ROOT / "instances" / f"{name}.json")


def document_of(name):
    return json.loads((ROOT / "instances" / f"{name}.json").read_text())


def table(path):
    rows = csv.DictReader((DATA / path).read_text().splitlines())
    return [{name: int(cell) if cell.isdigit() else cell for name, cell in row.items()} for row in rows]


def as_decimal(fraction):
    return Decimal(f"{fraction * 10**80 // 1}e-80")


def assert_sound(document, solution, bound, optimum):
    """The scheme is what the solution says it is, and nothing false is claimed."""
    if solution.fits:
        assert Oracle(document).replay(set(solution.joint), solution.results) == (
            exact(solution.peak),
            exact(solution.cost),
        )
        assert exact(solution.peak) <= bound
        assert solution.lower_bound is None or exact(solution.lower_bound) <= optimum
    assert solution.status != "infeasible" or optimum is None


def assert_matches(document, frontier, proven=True, **settings):
    """At each point of a known frontier and just below it, the solver finds the least cost."""
    tree = ctr.Tree.from_dict(document)
    for bound, optimum in bounds_to_try(frontier):
        solution = ctr.solve(tree, as_decimal(bound), gap=0, **settings)
        assert_sound(document, solution, bound, optimum)
        assert (exact(solution.cost) if solution.fits else None) == optimum, bound
        assert exact(solution.least_memory) == frontier[0][0]
        assert not proven or solution.status == ("infeasible" if optimum is None else "optimal")


def converted(document, divisor):
    """The tree with its sizes divided in floating point, as a change of unit leaves them: with 17 digits."""

    def divided(value):
        return [size / divisor for size in value] if isinstance(value, list) else value / divisor

    sizes = ("tape", "overhead", "checkpoint", "result")
    calls = [call | {name: divided(call[name]) for name in sizes if name in call} for call in document["calls"]]
    return document | {"calls": calls}


def in_two_parts(values, every):
    """For `parametrize`: a sample of the values for the quick tests, and the rest for the slow ones."""
    rest = [value for place, value in enumerate(values) if place % every]
    return [pytest.param(values[::every], id="sample"), pytest.param(rest, id="rest", marks=pytest.mark.slow)]
