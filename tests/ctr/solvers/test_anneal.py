import random

import numpy as np
import pytest

import ctr
from benchmarks.make_tree import family
from ctr.model.problem import Problem
from ctr.model.ties import group_calls
from ctr.solvers.anneal import circuit
from ctr.solvers.scale import Scale
from tests.oracle import Oracle, random_document
from tests.support import CASES, assert_matches, in_two_parts


@pytest.mark.parametrize("tie", [None, "name"])
@pytest.mark.parametrize("seeds", in_two_parts(range(25), 3))
def test_the_circuit_follows_the_literal_model_switch_by_switch(tie, seeds):
    for seed in seeds:
        document, rng = random_document(seed, 20, names=6), random.Random(seed)
        tree, oracle = ctr.Tree.from_dict(document), Oracle(document)
        groups = group_calls(tree, tie)
        gates = circuit.build(Problem(tree, tie), Scale(1, True), Scale(1, True))
        gates = gates._replace(gates=gates.gates.view(np.recarray))
        state = circuit.new_state(gates, np.zeros(2 * len(groups), np.int64))
        state = state._replace(summaries=state.summaries.view(np.recarray))
        for gate in range(1, len(gates.gates)):
            circuit.evaluate(gates.gates, state.on, state.summaries, gate, 1.0)
        for _ in range(20):
            group = rng.randrange(1, len(groups))
            circuit.toggle(gates, state, 2 * group + (groups.storable[group] and rng.random() < 0.4))
            circuit.propagate(gates, state, 1.0)
            choice = groups.choice(np.flatnonzero(state.on[::2]), np.flatnonzero(state.on[1::2]))
            scheme, root = ctr.Scheme.from_choice(tree, choice), state.summaries[-1]
            assert (root.peak, tree.total_cost[0] + root.extra) == oracle.replay(scheme.joint, scheme.results)


@pytest.mark.parametrize("results", [False, True])
@pytest.mark.parametrize("starts", in_two_parts(range(0, len(CASES) - 1, 4), 2))
@pytest.mark.slow
def test_finds_the_known_optima_of_tiny_trees(results, starts):
    for case in (CASES[start + results] for start in starts):
        known = case["with_results" if results else "basic"]
        assert_matches(case["tree"], known, proven=False, solver="anneal", result_checkpoints=results)


@pytest.mark.parametrize("seeds", in_two_parts(range(6), 3))
def test_honours_ties(seeds):
    for seed in seeds:
        document = random_document(seed, 14, names=4)
        known = Oracle(document).frontier(True, "name")
        assert_matches(document, known, proven=False, solver="anneal", result_checkpoints=True, tie="name")


def test_a_seed_gives_one_scheme_on_any_number_of_threads():
    tree = ctr.Tree.from_dict(family("deep", 40))
    one, four = (ctr.solve(tree, "40%", "anneal", True, seed=5, threads=threads) for threads in (1, 4))
    assert (one.status, one.lower_bound) == ("feasible", None)
    assert one.scheme == four.scheme
