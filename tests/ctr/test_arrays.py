"""The passes over a tree's arrays give the same when compiled, and are exact beyond what machine code holds."""

import pickle
import random

import pytest

import ctr
from ctr._base import kernels, labels
from ctr.model.arrays import MACHINE_LIMIT
from ctr.model.problem import Problem
from ctr.model.replay.tally import tally
from tests.oracle import Oracle, exact, random_document


@pytest.fixture
def as_if_large(monkeypatch):
    """Returns the names of the kernels that have run compiled."""
    used, compiled = set(), kernels.compiled
    monkeypatch.setattr(kernels, "MOST_INTERPRETED", 0)
    monkeypatch.setattr(kernels, "compiled", lambda kernel: used.add(kernel.__name__) or compiled(kernel))
    return used


def assert_replays_as_the_literal_model(document, rng):
    calls = document["calls"][1:]
    joint = [c["id"] for c in calls if c.get("fixed", rng.choice(["joint", "joint", "split"])) == "joint"]
    results = [c["id"] for c in calls if "result" in c and rng.random() < 0.5]
    tree, scheme = ctr.Tree.from_dict(document), ctr.Scheme(joint, results)
    expected, replay, stream = (
        Oracle(document).replay(joint, results),
        ctr.replay(tree, scheme),
        list(ctr.actions(tree, scheme)),
    )
    assert (exact(replay.peak), exact(replay.cost)) == expected
    assert (max(exact(action.memory) for action in stream), exact(stream[-1].cost)) == expected


@pytest.mark.parametrize("numbers", ["small", "zeros", "bytes", "decimal", "float"])
def test_compiled_passes_match_brute_force(as_if_large, numbers):
    for seed in range(40):
        assert_replays_as_the_literal_model(random_document(seed, 14, numbers), random.Random(seed))
        document = random_document(seed, 6, numbers)
        assert exact(ctr.least_memory(ctr.Tree.from_dict(document))) == Oracle(document).frontier()[0][0]
    assert numbers == "float" or {"_stack_machine", "_plan", "_sum_up", "_carry_ways_up"} <= as_if_large


@pytest.mark.parametrize("size", [MACHINE_LIMIT // 40, MACHINE_LIMIT // 3, 2**63 - 1, 2**63, 2**64 + 1, 10**99])
def test_numbers_around_the_limits_of_machine_code_stay_exact(as_if_large, tmp_path, size):
    chain = [
        {
            "id": str(i),
            "parent": str(i - 1),
            "tape": [size, 1][: 1 + (i < 5)],
            "checkpoint": size - i,
            "result": 3,
            "cost": size,
        }
        for i in range(1, 6)
    ]
    document = {"calls": [{"id": "0", "tape": [1, size], "cost": 1}, *chain]}
    for seed in range(10):
        assert_replays_as_the_literal_model(document, random.Random(seed))
    ctr.save(ctr.Tree.from_dict(document), tmp_path / "tree.json")
    assert ctr.least_memory(ctr.load(tmp_path / "tree.json")) == Oracle(document).frontier()[0][0]


def test_without_room_for_the_compiler_the_passes_run_in_python(as_if_large, monkeypatch):
    def no_room(_kernel):
        raise MemoryError

    monkeypatch.setattr(kernels, "compiled", no_room)
    assert_replays_as_the_literal_model(random_document(0, 14), random.Random(0))


@pytest.mark.parametrize("compiled", [False, True])
def test_twins_are_the_calls_with_equal_subtrees(request, compiled):
    if compiled:
        request.getfixturevalue("as_if_large")
    rng = random.Random(0)
    parents = [rng.randrange(call) for call in range(1, 300)]
    calls = [
        {"id": call, "tape": [(rng.random() < 0.1 and 1) or 2] * (1 + parents.count(call)), "checkpoint": 1, "cost": 1}
        | ({"parent": parents[call - 1]} if call else {})
        for call in range(300)
    ]
    tree = ctr.Tree.from_dict({"calls": calls})

    def subtree(call):
        return tree.tape[call], tuple(map(subtree, tree.callees[call]))

    last = {subtree(call): call for call in range(len(tree))}
    assert Problem(tree).twin.tolist() == [last[subtree(call)] for call in range(len(tree))]
    assert len(last) < 200


@pytest.mark.parametrize("hashed", [hash, lambda label: len(label or "")], ids=["usual", "colliding"])
@pytest.mark.parametrize("ids", [["a", "bb", "ccc"], ["a", "b", "ccc"]])
def test_equal_hashes_do_not_confuse_labels(monkeypatch, hashed, ids):
    monkeypatch.setattr(labels, "hash", hashed, raising=False)
    finder = labels.LabelFinder(ids)
    assert finder.find(["ccc", "x", None, "a", "longer"]).tolist() == [2, -1, -1, 0, -1]
    assert (finder.first_repeat(), labels.LabelFinder([*ids, "ccc"]).first_repeat()) == (None, (2, 3))


def test_a_pickled_tree_finds_its_calls_afresh():
    """Another process hashes text differently."""
    tree = ctr.Tree.from_dict(random_document(0, 9))
    copy = pickle.loads(pickle.dumps(tree))
    assert ("finder" in vars(tree), "finder" in vars(copy), copy) == (True, False, tree)


def test_reruns_may_cost_more_than_machine_code_holds(as_if_large):
    cost, steps = MACHINE_LIMIT // 1000, range(200)
    leaves = [{"id": i, "parent": "main", "tape": 1, "checkpoint": 1, "state": 1, "cost": cost} for i in steps]
    tree = ctr.Tree.from_dict({"calls": [{"id": "main", "tape": [0] * 201, "cost": 0}, *leaves]})
    scheme = ctr.Scheme(stretches=[("0", str(last)) for last in steps[1:]])
    extra = ctr.replay(tree, scheme).extra_cost
    assert extra == cost * sum(range(2, 201)) == sum(tally(tree, scheme.to_choice(tree)).recomputed) > 2**64
    assert "_stack_machine" in as_if_large
