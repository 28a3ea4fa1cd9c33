"""Rows of many unequal steps: their schemes in arrays, and the passes that a solver reads."""

import cProfile
import json
import pstats
import random

import numpy as np
import pytest

import ctr
from ctr._base import kernels
from ctr.api import summary
from ctr.model.least import patterns, stretched
from ctr.model.problem import Problem
from ctr.model.replay.fold import measure_parts
from ctr.model.replay.holders import holders_at_peak
from ctr.model.replay.machine import measure
from ctr.model.scheme import entries, flat
from ctr.model.scheme.binomial import cuts, extra_runs
from ctr.model.scheme.parts import SPLIT_CALL, Call, Written
from ctr.model.ties import group_calls
from tests import stretch_oracle as oracle
from tests.ctr.test_least import loop_of_trade_offs
from tests.ctr.test_loops import random_case, random_parts
from tests.oracle import exact
from tests.support import in_two_parts


@pytest.fixture
def as_if_long(monkeypatch):
    for module, name in (flat, "MOST_FOLDED"), (patterns, "MOST_FOLDED"), (entries, "MOST_NAMED"):
        monkeypatch.setattr(module, name, 0)


def uneven_row(steps, hold=False):
    rng, calls = random.Random(0), [{"id": "main", "tape": [0] * (steps + 1), "cost": 0}]
    for step in range(steps):
        sizes = {"checkpoint": 1000 + step, "state": 1000 + step, "cost": rng.randint(1, 99)}
        calls.append({"id": f"s{step}", "parent": "main", "tape": [rng.randint(0, 9999), 3], **sizes})
        calls.append({"id": f"i{step}", "parent": f"s{step}", "tape": 5000, "repeat": rng.randint(2, 12), **sizes})
    return ctr.Tree.from_dict({"hold_checkpoints": hold, "calls": calls})


@pytest.mark.parametrize("seeds", in_two_parts(range(400), 5))
def test_a_scheme_by_place_is_stored_and_replayed_as_the_definition(as_if_long, seeds):
    for seed in seeds:
        document, tree, scheme = random_case(seed)
        stored = ctr.Scheme.from_dict(json.loads(json.dumps(scheme.to_dict())))
        assert stored == scheme
        assert (scheme.to_dict()["format"] == "ctr-scheme/3") == tree.has_loops
        replay, (_, lists) = ctr.replay(tree, stored), ctr.unroll(tree, stored)
        expected = oracle.replay(oracle.written_out(document), lists.joint, lists.stretches)
        assert (exact(replay.peak), exact(replay.cost)) == expected, seed
        assert measure_parts(tree, random_parts(tree, random.Random(seed)))[:2] == measure(tree, stored.to_choice(tree))
        actions = list(ctr.actions(tree, stored))
        assert (max(action.memory for action in actions), actions[-1].cost) == (replay.peak, replay.cost)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"way": [0, 1, 0, 0, 0]}, "field 'way': it must list places in the palette"),
        ({"way": []}, "field 'way': it must list places in the palette"),
        ({"way": [0, 0, 0, 0, 0.5]}, "field 'way': it must be a list of whole numbers"),
        ({"way": [0] * 4}, r"call 'main': it makes 5 call\(s\), but the part inside it covers 4"),
        ({"palette": [1]}, "field 'palette': 1 is not the place of an earlier part"),
        ({"checkpoints": [0, 2, 1]}, "field 'checkpoints': it must list first items and numbers"),
        ({"checkpoints": [3, 3]}, "that lie within 'way'"),
        ({"checkpoints": [3, 0]}, "that lie within 'way'"),
        ({"checkpoints": [-1, 2]}, "field 'checkpoints': it must be a list of whole numbers"),
        ({"checkpoints": [2, 3, 0, 3]}, "field 'checkpoints': those from items 0 and 2 cross"),
        ({"checkpoints": [1, 3, 1, 3]}, "call 'step': a stretch that begins here is given twice"),
    ],
)
@pytest.mark.parametrize("is_long", [False, True])
def test_a_bad_written_part_gets_one_message(request, is_long, fields, message):
    if is_long:
        request.getfixturevalue("as_if_long")
    parts = [{"call": None}, {"palette": [0], "way": [0] * 5, "checkpoints": []} | fields, {"call": None, "inside": 1}]
    with pytest.raises(ctr.InputError, match=message):
        ctr.replay(ctr.Tree.from_dict(oracle.loop(5, 3, 2)), ctr.Scheme(parts=parts))


def test_revolve_s_cuts_rerun_as_often_as_the_closed_form_says():
    for steps in range(1, 70):
        for snapshots in range(1, 6):
            assert cuts(steps, snapshots)[:, 1].sum() == extra_runs(steps, snapshots)
    assert extra_runs(10, 3) == 15


@pytest.mark.parametrize("seeds", in_two_parts(range(150), 7))
@pytest.mark.parametrize("is_long", [False, True])
def test_the_least_memory_is_that_of_brute_force_and_its_scheme_needs_no_more(request, monkeypatch, is_long, seeds):
    if is_long:
        request.getfixturevalue("as_if_long")
        monkeypatch.setattr(stretched, "CALLS_BETWEEN_PAUSES", 1)
    for seed in seeds:
        calls, repeats = [(5, (1,)), (3, (1, 2)), (2, (4, 5))][seed % 3]
        document = oracle.random_document(seed, calls, ["small", "zeros", "small", "bytes"][seed % 4], repeats)
        tree = ctr.Tree.from_dict(document)
        leanest = Problem(tree).leanest
        assert leanest.peak == oracle.frontier(document)[0][0] == measure(tree, leanest.choice)[0], seed


def test_a_call_with_many_ways_needs_time_for_its_proof():
    document = loop_of_trade_offs(60)
    document["calls"][1]["state"] = 1  # No stretch can begin at a lone call, so the answer stays the same.
    for above in 0, 25, 59:
        document["calls"][0]["overhead"] = [0, 10**12 - 18_300 + above]
        tree = ctr.Tree.from_dict(document)
        assert ctr.solve(tree, "min", "revolve").least_memory == ctr.least_memory(tree, stretches=False)
    assert ctr.least_memory(tree, time_limit=0) is None
    assert ctr.solve(tree, "min", time_limit=0).fits


def test_each_call_s_figures_are_those_of_its_own_tree():
    for seed in range(40):
        document = oracle.random_document(seed, 7, ["small", "zeros"][seed % 2], repeats=(1, 2, 5))
        tree = ctr.Tree.from_dict(document)
        problem = Problem(tree)
        for call in range(1, len(tree)):
            top, *below = document["calls"][call : tree.end[call]]
            top = {name: top[name] for name in ("id", "tape", "overhead", "cost") if name in top}
            own = ctr.Tree.from_dict(document | {"calls": [top, *below]})
            split = measure(own, group_calls(own).all_split())
            assert (problem.split.reach[call], problem.split.extra[call]) == split
            [part], _ = problem.leanest.parts_of([call])
            assert problem.leanest.of_call[call] == ctr.least_memory(own) == measure_parts(own, part)[0]


@pytest.mark.parametrize("change", [{"state": 2}, {"repeat": 3}, {"cost": [0, 1]}, {"state": None}])
def test_twins_agree_in_state_repeat_and_the_cost_of_each_segment(change):
    calls = [{"id": "main", "tape": [0] * 4, "cost": 0}]
    for label in "abc":
        step = {"id": label, "parent": "main", "tape": [1, 1], "cost": [1, 0], "checkpoint": 1, "state": 1}
        calls += (
            step | (change if label == "b" else {}),
            {**step, "id": label * 2, "parent": label, "tape": 1, "cost": 1},
        )
    tree = ctr.Tree.from_dict({"calls": calls})
    assert Problem(tree).twin.tolist() == [0, 5, 6, 3, 6, 5, 6]


@pytest.mark.slow
@pytest.mark.parametrize("hold", [False, True])
def test_python_s_work_does_not_grow_with_a_row(monkeypatch, tmp_path, hold):
    def functions_called(steps):
        tree = uneven_row(steps, hold)
        with cProfile.Profile() as profile:
            problem = Problem(tree)
            revolved = Call(inside=Written((SPLIT_CALL,), np.zeros(steps, int), cuts(steps, 9)))
            for choice in problem.leanest.choice, flat.as_choice(tree, revolved):
                ctr.save_scheme(ctr.Scheme.from_choice(tree, choice), tmp_path / "scheme.json")
                peak = ctr.replay(tree, ctr.load_scheme(tmp_path / "scheme.json")).peak
                assert peak == sum(sum(holder.sizes) for holder in holders_at_peak(tree, choice))
                summary.describe_loops(tree, choice)
                assert (peak == problem.leanest.peak) == (choice is problem.leanest.choice)
        return pstats.Stats(profile).total_calls

    monkeypatch.setattr(kernels, "MOST_INTERPRETED", 0)
    functions_called(12_000)  # The first run compiles.
    assert functions_called(60_000) < 1.5 * functions_called(12_000)
