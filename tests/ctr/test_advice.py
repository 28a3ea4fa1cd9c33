"""What an answer says when nothing fits."""

import pytest

import ctr
from ctr.api import summary
from tests.support import document_of


def advice(document, bound, **settings):
    return dict(summary.describe_solution(ctr.solve(ctr.Tree.from_dict(document), bound, **settings)))


def test_it_says_what_fills_the_memory():
    rows = advice(document_of("thesis"), 200)
    assert rows["filled by"] == "200 tape of h, 15 tape of f, 10 tape of g"
    assert rows["next"].endswith("at least 225 (--bound min), or cut the tape of h into more calls.")


@pytest.mark.parametrize(
    ("leaf", "remedy"),
    [
        ({"tape": 1, "checkpoint": 1, "overhead": [500]}, "lower the overhead of step"),
        ({"tape": 20, "checkpoint": 15}, "shrink the checkpoints of step"),
        ({"tape": 20, "checkpoint": 1, "fixed": "split"}, "free the calls that are fixed"),
        ({"tape": 200, "checkpoint": 1, "fixed": "split"}, "cut the tape of step"),
    ],
)
def test_the_remedy_suits_the_cause(leaf, remedy):
    steps = [{"id": step, "name": "step", "parent": "main", "cost": 1, **leaf} for step in range(10)]
    assert remedy in advice({"calls": [{"id": "main", "tape": [0] * 11, "cost": 1}, *steps]}, 100)["next"]


@pytest.mark.parametrize(("bound", "remedy"), [(120, "drop the ties"), (50, "or cut the tape of a")])
def test_ties_are_blamed_only_if_a_scheme_fits_without_them(bound, remedy):
    sizes = [(10, 90), (100, 1), (100, 1)]
    leaves = [
        {"id": i, "name": "a", "parent": "m", "tape": tape, "checkpoint": checkpoint, "cost": 1}
        for i, (tape, checkpoint) in enumerate(sizes)
    ]
    rows = advice({"calls": [{"id": "m", "tape": [0] * 4, "cost": 1}, *leaves]}, bound, tie="name")
    assert rows["least memory"] == "191"
    assert remedy in rows["next"]


def test_a_search_that_was_cut_short_blames_neither_the_tree_nor_the_solver():
    rows = advice(document_of("thesis"), 250, solver="lmi", time_limit=0)
    assert "filled by" not in rows
    assert "Raise --time-limit" in rows["next"]
