import json
from collections import Counter
from pathlib import Path

import networkx as nx
import pytest

import ctr
from generators import FAMILIES, BuildMatrix, Constructor, GeneratorError, find_family

SEQUENCE = Path(__file__).parents[2] / "instances" / "sequence.json"


def tapes(graph):
    return [sizes for _, sizes in graph.nodes(data="tape")]


def test_the_sequence_is_the_thesis_example():
    graph = FAMILIES["sequence"](depth=9)
    calls = [{"id": call, **fields} for call, fields in graph.nodes(data=True)]
    for caller, callee in graph.edges:
        calls[list(graph).index(callee)]["parent"] = caller
    assert calls == json.loads(SEQUENCE.read_text())["calls"]


@pytest.mark.parametrize(
    ("balance", "k", "expected"),
    [
        ("even", 1, [[5, 5], [5, 5], [5, 5], [10]]),
        ("shrinking-remainder", 1, [[5, 15], [5, 10], [5, 5], [10]]),
        ("shrinking-remainder", 0.14, [[5, 2.1], [5, 1.4], [5, 0.7], [10]]),
        ("shifting", 2, [[10, 30], [20, 20], [30, 10], [10]]),
        ("shrinking-prefix", 1, [[15, 5], [10, 5], [5, 5], [10]]),
    ],
)
def test_tape_balances(balance, k, expected):
    assert tapes(FAMILIES["sequence"](depth=4, balance=balance, k=k)) == expected


def test_a_fork_calls_the_sequence_again_and_again():
    graph = FAMILIES["fork"](depth=3, width=2, balance="shrinking-remainder", remainder=100)
    assert tapes(graph) == [[5, 5, 105], *[[5, 10], [5, 5], [10]] * 2]


def test_a_balanced_tree_is_complete():
    assert nx.is_isomorphic(FAMILIES["balanced"](depth=4, width=3), nx.balanced_tree(3, 3, nx.DiGraph))


@pytest.mark.parametrize("calls", [1, 2, 300])
def test_a_random_tree_has_as_many_calls_as_asked(calls):
    assert len(FAMILIES["random"](calls=calls)) == calls


def test_the_seed_changes_the_shape_of_a_random_tree():
    assert list(FAMILIES["random"](seed=0).edges) != list(FAMILIES["random"](seed=1).edges)


def test_time_steps_nest_their_solvers():
    graph = FAMILIES["timestepping"](steps=100, newton=3, krylov=5)
    names = dict(graph.nodes(data="name"))
    nesting = Counter((names[caller], names[callee]) for caller, callee in graph.edges)
    assert nesting["main", "step"] == 100
    assert nesting["step", "newton"] == nesting["newton", "solve"] == pytest.approx(300, rel=0.15)
    assert nesting["solve", "matvec"] == pytest.approx(1500, rel=0.15)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_gives_a_valid_call_tree(name):
    graph = FAMILIES[name]()
    assert list(ctr.Tree.from_networkx(graph).ids) == list(graph)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"dept": 3}, "no parameter 'dept'; did you mean 'depth'"),
        ({"depth": 2.5}, "whole number"),
        ({"depth": True}, "whole number"),
        ({"depth": 0}, "from 1 to"),
        ({"depth": 10**12}, "from 1 to"),
        ({"balance": "odd"}, "one of even"),
        ({"k": "two"}, "a number"),
    ],
)
def test_bad_parameters_are_refused(parameters, message):
    with pytest.raises(GeneratorError, match=message):
        FAMILIES["sequence"](**parameters)


@pytest.fixture
def own(tmp_path):
    file = tmp_path / "own.py"
    file.write_text(
        "from __future__ import annotations\n"
        "from generators import Constructor\n"
        "def chain(length: int, seed):\n"
        "    return Constructor(repeat=length, cost=lambda depth: seed + 6 // (3 - depth))\n"
    )
    return file


def test_a_family_of_ones_own(own):
    family = find_family(f"{own}:chain")
    assert [cost for _, cost in family(seed=10, length=3).nodes(data="cost")] == [12, 13, 16]
    with pytest.raises(GeneratorError, match="needs a value for its parameter 'length'"):
        family()
    with pytest.raises(GeneratorError, match="whole number"):
        family(length="3")
    with pytest.raises(GeneratorError, match=r"own\.py, line 4: ZeroDivisionError"):
        family(length=4)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("frok", "did you mean 'fork'"),
        ("{}:chian", "did you mean 'chain'"),
        ("{}", "name the function too"),
        ("{}x:chain", "no such file"),
    ],
)
def test_a_family_that_does_not_exist(own, name, message):
    with pytest.raises(GeneratorError, match=message):
        find_family(name.format(own))


def test_a_build_matrix_is_the_product_of_its_properties_and_seeds():
    def flat(size, calls):
        return Constructor(tape=size, cost=lambda rng: rng.integers(10**9), repeat=calls)

    matrix = BuildMatrix({"size": [1, 2], "calls": range(1, 4)}, seeds=[5, 6])
    trees = list(matrix.trees(flat))
    assert (matrix.shape, len(matrix), len(trees)) == ((2, 3, 2), 12, 12)
    assert [configuration for configuration, _ in trees[:3]] == [
        ({"size": 1, "calls": 1}, 5),
        ({"size": 1, "calls": 1}, 6),
        ({"size": 1, "calls": 2}, 5),
    ]
    assert all(len(graph) == configuration.parameters["calls"] for configuration, graph in trees)
    assert len({graph.nodes["s1"]["cost"] for _, graph in trees}) == 2


@pytest.mark.parametrize("properties", [{"depth": []}, {"depth": 4}, {"seed": [1]}, {"depth": [1, 0]}])
def test_a_bad_build_matrix_is_refused_before_the_first_tree(properties):
    with pytest.raises(GeneratorError):
        BuildMatrix(properties).trees("sequence")
