"""The solvers side by side: `pytest benchmarks/test_solvers.py`."""

import timeit

import pytest

import ctr
from benchmarks.make_loops import STATE, plain_loop
from benchmarks.make_tree import family
from ctr.api.warming import warm_up
from ctr.solvers import BASELINES, solvers_for


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    warm_up("auto", 100_000)


def tree_and_bound(kind, calls):
    tree = ctr.Tree.from_dict(family(kind, calls))
    return tree, ctr.bound_at(tree, 0.5)


@pytest.mark.benchmark(group="random 1,000, tightness 0.5")
@pytest.mark.parametrize("solver", solvers_for())
def test_one_bound(benchmark, solver):
    tree, bound = tree_and_bound("random", 1000)
    solution = benchmark.pedantic(ctr.solve, (tree, bound, solver), {"time_limit": 30})
    benchmark.extra_info.update(status=solution.status, extra_cost=solution.extra_cost, gap=solution.gap)
    assert solution.peak <= bound


@pytest.mark.benchmark(group="random 1,000, tightness 0.5")
def test_the_whole_frontier_takes_a_fiftieth_of_one_integer_program(benchmark):
    tree, bound = tree_and_bound("random", 1000)
    frontier = benchmark.pedantic(ctr.frontier, (tree,), rounds=5)
    ratio = benchmark.extra_info["ip / frontier"] = (
        ctr.solve(tree, bound, "ip", time_limit=30).seconds / frontier.seconds
    )
    assert frontier.exact
    assert ratio > 50


@pytest.mark.benchmark(group="baselines, 100,000 calls")
@pytest.mark.parametrize("kind", ["random", "chain", "fork"])
@pytest.mark.parametrize("solver", BASELINES)
def test_a_baseline_takes_less_than_reading_the_tree(benchmark, kind, solver):
    document = family(kind, 100_000)
    tree, bound = tree_and_bound(kind, 100_000)
    solution = benchmark.pedantic(ctr.solve, (tree, bound, solver))
    assert solution.seconds < timeit.timeit(lambda: ctr.Tree.from_dict(document), number=1)


@pytest.mark.benchmark(group="loops")
def test_a_loop_s_time_does_not_follow_its_length(benchmark):
    short, long = (ctr.Tree.from_dict(plain_loop(steps)) for steps in (10**4, 10**9))
    ctr.solve(short, 100 * STATE, gap=0.001)
    solution = benchmark(ctr.solve, long, 100 * STATE, gap=0.001)
    assert solution.seconds < 30 * ctr.solve(short, 100 * STATE, gap=0.001).seconds
