import random

import pytest

import ctr
from benchmarks.make_tree import family
from tests.oracle import Oracle, exact, random_document
from tests.support import instance

FIGURE_12 = [
    ("ghi", 225, 830),
    ("gh", 225, 780),
    ("gi", 285, 630),
    ("g", 295, 580),
    ("hi", 225, 550),
    ("h", 225, 500),
    ("i", 285, 350),
    ("", 300, 300),
]


@pytest.mark.parametrize(("joint", "peak", "cost"), FIGURE_12)
def test_figure_12(joint, peak, cost):
    assert ctr.replay(instance("thesis"), ctr.Scheme(list(joint))) == ctr.Replay(peak, cost, cost - 300)


def test_results_still_waiting_set_the_peak():
    assert ctr.replay(instance("transient-peak"), ctr.Scheme(list("abcd"), list("bcd"))).peak == 251


@pytest.mark.parametrize("numbers", ["small", "decimal", "float"])
def test_agrees_with_the_literal_model(numbers):
    for seed in range(300):
        document, rng = random_document(seed, 12, numbers), random.Random(seed)
        calls = document["calls"][1:]
        joint = [c["id"] for c in calls if c.get("fixed", rng.choice(["joint", "joint", "split"])) == "joint"]
        results = [c["id"] for c in calls if "result" in c and rng.random() < 0.5]
        tree, scheme = ctr.Tree.from_dict(document), ctr.Scheme(joint, results)
        expected = Oracle(document).replay(joint, results)

        replay, stream = ctr.replay(tree, scheme), list(ctr.actions(tree, scheme))
        assert (exact(replay.peak), exact(replay.cost)) == expected
        assert (max(exact(action.memory) for action in stream), exact(stream[-1].cost)) == expected


def test_the_actions_of_a_joint_call():
    stream = ctr.actions(instance("thesis"), ctr.Scheme(["h"]))
    assert [(action.kind, action.memory) for action in stream if action.call == "h"] == [
        ("store arguments", 30),
        ("run", 30),
        ("restore arguments", 30),
        ("free arguments", 25),
        ("record", 25),
        ("push", 225),
        ("reverse", 225),
    ]


def test_a_chain_far_deeper_than_the_interpreter_s_stack():
    document = family("chain", 20_000)
    replay = ctr.replay(ctr.Tree.from_dict(document), ctr.Scheme(call["id"] for call in document["calls"][1:]))
    assert replay.extra_cost == sum(depth * call["cost"] for depth, call in enumerate(document["calls"]))
