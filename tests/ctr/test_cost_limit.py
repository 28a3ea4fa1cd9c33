import json
from fractions import Fraction

import pytest
from click.testing import CliRunner

import ctr
from ctr.cli import main
from tests import stretch_oracle
from tests.oracle import Oracle, exact, random_document
from tests.support import CASES, as_decimal, document_of, in_two_parts


def assert_finds(document, frontier, **settings):
    """At the cost of the ends and the middle of a known frontier, and a hair below."""
    tree, oracle = ctr.Tree.from_dict(document), Oracle(document)
    one_run = sum(exact(call["cost"]) for call in document["calls"])
    points = frontier[0], frontier[len(frontier) // 2], frontier[-1]
    for limit in {cost - one_run - hair for _, cost in points for hair in (0, Fraction(1, 10**40))}:
        if limit >= 0:
            found = ctr.solve(tree, max_extra_cost=as_decimal(limit), gap=0, **settings)
            expected = next((tuple(point) for point in frontier if point[1] <= one_run + limit), None)
            assert found.status == ("optimal" if expected else "infeasible")
            if expected:
                assert oracle.replay(set(found.joint), found.results) == expected
                assert exact(found.peak) == exact(found.bound) == exact(found.peak_lower_bound) == expected[0]


@pytest.mark.parametrize("cases", in_two_parts(CASES[:16], 8))
def test_it_finds_the_points_of_known_frontiers(cases):
    for case in cases:
        assert_finds(case["tree"], case["basic"], solver="dp")


@pytest.mark.slow
def test_with_result_checkpoints():
    assert_finds(CASES[0]["tree"], CASES[0]["with_results"], result_checkpoints=True)


@pytest.mark.parametrize("numbers", ["decimal", "float"])
def test_decimals_and_fixed_calls_against_brute_force(numbers):
    documents = [random_document(seed, 5, numbers) for seed in range(60)]
    documents = [document for document in documents if any(call.get("fixed") == "joint" for call in document["calls"])]
    assert documents
    for document in documents[:1]:
        assert_finds(document, Oracle(document).frontier(), solver="dp")


@pytest.mark.parametrize("seeds", in_two_parts(list(range(18)), 9))
def test_loops_and_stretches_against_brute_force(seeds):
    for seed in seeds:
        document = stretch_oracle.random_document(seed, 4 - seed % 2, repeats=(1, 2) if seed % 2 else (1,))
        tree, frontier = ctr.Tree.from_dict(document), stretch_oracle.frontier(document)
        one_run = exact(tree.as_cost(tree.one_run))
        for limit in {cost - one_run - less for _, cost in frontier for less in (0, 1)} - {-1}:
            found = ctr.solve(tree, max_extra_cost=as_decimal(limit), gap=0)
            expected = next((point for point in frontier if point[1] <= one_run + limit), None)
            assert found.status == ("optimal" if expected else "infeasible")
            assert not expected or stretch_oracle.replay_solution(document, tree, found) == expected


def test_the_gap_bounds_the_distance_from_the_least_peak():
    tree = ctr.load("gpt2")
    least = next(peak for peak, cost in ctr.frontier(tree).points if cost <= 1.05 * tree.one_run)
    found = ctr.solve(tree, max_extra_cost="5%", gap=0.01)
    assert found.status == "optimal"
    assert found.extra_cost <= 0.05 * tree.one_run
    assert 0.99 * found.peak <= found.peak_lower_bound <= least <= found.peak


@pytest.mark.parametrize("settings", [{"solver": "lmd"}, {"time_limit": 0}])
def test_without_a_proof_it_is_only_feasible(settings):
    found = ctr.solve(ctr.load("sequence"), max_extra_cost="50%", **settings)
    assert (found.status, found.stopped) == ("feasible", "time limit" if "time_limit" in settings else None)
    assert found.extra_cost <= 45


def test_a_limit_may_be_a_time():
    tree = ctr.Tree.from_dict(document_of("thesis") | {"units": {"cost": "ms"}})
    assert [ctr.solve(tree, solver="dp", max_extra_cost=limit).peak for limit in ("0.05s", "49999us")] == [285, 300]


def test_the_command_prints_json_that_is_a_scheme(tmp_path):
    printed = CliRunner().invoke(main, "solve thesis --solver dp --max-extra-cost 20% --json").stdout
    assert json.loads(printed).items() >= {"peak": 285, "max_extra_cost": 60, "peak_lower_bound": 285}.items()
    (tmp_path / "answer.json").write_text(printed)
    assert ctr.load_scheme(tmp_path / "answer.json").joint == ("i",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "in its place '--max-extra-cost'"),
        ("--bound 250 --max-extra-cost 10%", "either --bound or --max-extra-cost"),
        ("--max-extra-cost 10% --write-model m.lp", "needs --bound"),
        ("--max-extra-cost -1", "negative"),
        ("--max-extra-cost 1GiB", "a share such as 10%"),
        ("--max-extra-cost 5ms", "the tree's costs are not"),
    ],
)
def test_bad_usage(options, message):
    result = CliRunner().invoke(main, f"solve thesis {options}")
    assert result.exit_code == 2
    assert message in result.stderr
