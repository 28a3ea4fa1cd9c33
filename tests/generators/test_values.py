import os
import subprocess
import sys
from statistics import mean

import numpy as np
import pytest
from scipy import stats

from generators import Constructor, GeneratorError, draw, generate, loop, tape


def costs(value, times=500, seed=0):
    graph = generate(Constructor(middle=loop(Constructor("f", cost=value), times=times)), seed)
    return [graph.nodes[call]["cost"] for call in graph["s1"]]


def test_depth_counts_calls_and_not_contractions():
    probe = Constructor("probe", cost=lambda depth: depth, right=tape(lambda depth: 10 * depth))
    graph = generate(Constructor(left=Constructor(left=Constructor(middle=probe)), middle=Constructor(middle=probe)))
    assert [(graph.nodes[call]["cost"], graph.nodes[call]["tape"]) for call in ("probe1", "probe2")] == [
        (1, [10]),
        (2, [20]),
    ]


def test_the_index_is_that_of_the_nearest_repeat():
    inner = loop(Constructor("f", cost=lambda index: index), times=lambda index: index)
    graph = generate(Constructor(middle=loop(inner, times=4)))
    assert [graph.nodes[call]["cost"] for call in graph["s1"]] == [0, 0, 1, 0, 1, 2]


def test_a_function_without_a_draw_is_not_rounded():
    assert costs(lambda index, step=0.25: index * step, times=3) == [0, 0.25, 0.5]


@pytest.mark.parametrize(
    "value",
    [stats.uniform(10, 10), stats.Uniform(a=10, b=20), draw("uniform", 10, 20), lambda rng: rng.uniform(10, 20)],
)
def test_draws_are_whole_numbers_by_default_and_new_for_every_call(value):
    drawn = costs(value)
    assert {type(cost) for cost in drawn} == {int}
    assert set(drawn) == set(range(10, 21))
    assert mean(drawn) == pytest.approx(15, abs=0.5)
    assert drawn == costs(value) != costs(value, seed=1)


@pytest.mark.parametrize("source", [("uniform", 0, 1), (stats.uniform(),), (lambda rng: rng.random(),)])
def test_draws_are_rounded_to_the_stated_precision(source):
    assert set(costs(draw(*source, decimals=1))) == {tenths / 10 for tenths in range(11)}


def test_draws_can_be_rounded_to_thousands():
    assert set(costs(draw("integers", 0, 2000, decimals=-3))) == {0, 1000, 2000}


def test_a_drawn_count_makes_a_call_conditional():
    graph = generate(Constructor(middle=loop(Constructor(repeat=stats.bernoulli(0.25)), times=1000)))
    assert 200 < len(graph) < 300


def test_numpy_numbers_become_plain_ones():
    assert [type(cost) for value in (np.int64(3), np.float32(0.5)) for cost in costs(value, times=1)] == [int, float]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (-1, "non-negative number, got -1"),
        (float("nan"), "got nan"),
        ("5", "got '5'"),
        (lambda depth: None, "at depth 1.*got None"),
        (stats.norm(), "non-negative"),
        (lambda d: d, "depth, index or rng, not 'd'"),
    ],
)
def test_a_bad_value_is_refused_with_its_constructor(value, message):
    with pytest.raises(GeneratorError, match=f"'f'.*{message}"):
        costs(value)


@pytest.mark.parametrize("times", [1.5, lambda depth: 1.5])
def test_a_count_must_be_whole(times):
    with pytest.raises(GeneratorError, match="whole number"):
        costs(1, times=times)


def test_a_misspelt_distribution_is_refused():
    with pytest.raises(GeneratorError, match="did you mean 'uniform'"):
        draw("unifrom", 0, 1)


def test_the_same_seed_gives_the_same_tree_in_any_process():
    script = (
        "import sys, generators\n"
        "for name in 'random', 'timestepping':\n"
        "    graph = generators.FAMILIES[name](seed=7)\n"
        "    print(graph.nodes(data=True), graph.edges)\n"
        "assert not {'ctr.model', 'fitting'} & set(sys.modules)"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": hash_seed})
        for hash_seed in "12"
    )
    assert b"matvec1" in first
    assert first == second
