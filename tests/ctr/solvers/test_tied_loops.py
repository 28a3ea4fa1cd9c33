"""Ties on trees with loops."""

import random
from itertools import combinations_with_replacement, product

import pytest

import ctr
from ctr.export import binomial_loops, split_groups
from ctr.model.problem import Problem
from ctr.solvers.tied_loops.ranges import Range, exactly
from ctr.solvers.tied_loops.stand_in import TiedTree
from tests import stretch_oracle as oracle
from tests import tied_oracle
from tests.ctr.solvers.test_stretches import revolve_runs
from tests.oracle import bounds_to_try, exact
from tests.support import as_decimal, in_two_parts


def solve(tree, bound, solver="auto", **options):
    return ctr.solve(tree, bound, solver, tie="name", gap=0, threads=1, **options)


def small_documents(seeds):
    documents = map(tied_oracle.random_document, seeds)
    return [document for document in documents if len(oracle.written_out(document)["calls"]) <= 40]


def simulation(steps, **fields):
    """A step with two routines inside, and calls before and after the loop."""
    calls = [
        {"id": "main", "tape": [11, 0, 5, 0], "cost": 1},
        {"id": "setup", "parent": "main", "tape": 70_001, "checkpoint": 13, "cost": 900},
        {"id": "step", "parent": "main", "tape": [7, 0, 9], "checkpoint": 1009, "state": 1009, "cost": 2},
        {"id": "flux", "parent": "step", "tape": 40_009, "checkpoint": 211, "cost": 5},
        {"id": "update", "parent": "step", "tape": 30_011, "checkpoint": 307, "cost": 40},
        {"id": "misfit", "parent": "main", "tape": 503, "checkpoint": 17, "cost": 70},
    ]
    calls[2] |= {"repeat": steps} | fields
    return {"calls": [call | {"name": call["id"]} for call in calls]}


@pytest.mark.parametrize("seeds", in_two_parts(range(40), 19))
def test_matches_brute_force(seeds):
    for document in small_documents(seeds):
        tree, frontier = ctr.Tree.from_dict(document), tied_oracle.frontier(document)
        assert ctr.least_memory(tree, "name") == solve(tree, "min").peak == frontier[0][0]
        for bound, optimum in bounds_to_try(frontier):
            solution = solve(tree, as_decimal(bound))
            assert solution.status == ("infeasible" if optimum is None else "optimal"), bound
            if solution.fits:
                assert oracle.replay_solution(document, tree, solution) == (exact(solution.peak), optimum), bound
                assert solution.peak <= bound
                split_groups(tree, solution.scheme, "name")  # It refuses what is not tied.


@pytest.mark.parametrize(("solver", "results"), [("anneal", False), ("auto", True)])
@pytest.mark.parametrize("seeds", [pytest.param(range(6), marks=pytest.mark.slow)])
def test_the_annealer_and_result_checkpoints_claim_nothing_false(seeds, solver, results):
    for document in small_documents(seeds):
        tree = ctr.Tree.from_dict(document)
        for peak, cost in tied_oracle.frontier(document)[:3]:
            solution = solve(tree, peak, solver, result_checkpoints=results)
            assert oracle.replay_solution(document, tree, solution) == (solution.peak, solution.cost)
            assert solution.peak <= peak
            assert (solution.lower_bound or 0) <= cost
            assert solution.cost <= cost or (solver, solution.status) == ("anneal", "feasible")


@pytest.mark.parametrize(("checkpoint", "hold", "is_flat"), list(product([1, 5, 9], [False, True], [False, True])))
def test_the_stand_in_of_a_range_is_below_all_its_numbers_and_that_of_one_number_is_exact(checkpoint, hold, is_flat):
    rng, document = random.Random(0), oracle.loop(14, 20, 5, hold=hold, checkpoint=checkpoint, name="step")
    if is_flat:
        document = oracle.written_out(document)
        document["calls"][0] |= {name: [rng.randint(1, 3) for _ in range(15)] for name in ("tape", "cost")}
        for call in document["calls"][1:]:
            call |= {name: call[name][0] + rng.randint(0, 3) for name in ("tape", "cost")}
    tree = ctr.Tree.from_dict(document)
    tied = TiedTree(problem := Problem(tree, "name"))

    def figures(snapshots):
        stand_in = tied.stand_in({1: snapshots})
        return stand_in.problem.measure(stand_in.choice([]))[0], tied.extra(1, snapshots)

    replayed = [problem.measure(tied.loops.choice([], {1: count})) for count in range(14)]
    assert [figures(exactly({1: count})[1]) for count in range(14)] == replayed
    for low, high in combinations_with_replacement(range(14), 2):
        least_peak, least_extra = map(min, zip(*replayed[low : high + 1], strict=True))
        peak, extra = figures(Range(low, high))
        assert peak <= least_peak
        assert extra <= least_extra


@pytest.mark.parametrize("bound", [42_400, 75_000, 200_000, 10**7])
def test_a_billion_steps_get_the_best_modes_with_the_snapshots_that_are_left(bound):
    steps, costs = 10**9, []
    prices = {"setup": 900, "flux": 5 * steps, "update": 40 * steps, "misfit": 70}
    one_step = ctr.Tree.from_dict(simulation(1))
    for modes in product([False, True], repeat=4):
        joint = [name for name, is_joint in zip(prices, modes, strict=True) if is_joint]
        # Only `setup` is recorded with no snapshots below it.
        actions = list(ctr.actions(one_step, ctr.Scheme(joint)))
        of_setup, of_rest = (max(a.memory for a in actions if (a.call == "setup") == own) for own in (True, False))
        if of_setup <= bound and (snapshots := (bound - of_rest) // 1009) > 0:
            costs.append(47 * revolve_runs(steps, snapshots) + sum(map(prices.get, joint)))
    solution = solve(ctr.Tree.from_dict(simulation(steps)), bound)
    assert (solution.status, solution.extra_cost) == ("optimal" if costs else "infeasible", min(costs, default=None))
    assert len(solution.parts) < 20


def test_a_billion_steps_without_snapshots_are_exact_to_the_byte():
    steps = 10**9
    tree = ctr.Tree.from_dict(simulation(steps))
    for joint in ["flux"], ["setup", "flux"], ["flux", "update"]:
        known = ctr.replay(tree, ctr.Scheme(joint))
        at, below = (solve(tree, bound, stretches=False) for bound in (known.peak, known.peak - 1))
        assert (at.status, below.status, at.cost) == ("optimal", "optimal", known.cost)
        assert below.cost > known.cost


def test_consecutive_calls_of_one_site_are_a_loop():
    tree = ctr.Tree.from_dict(simulation(300, site="main.f90:20"))
    flat, _ = ctr.unroll(tree)
    solution = solve(flat, 80_000)
    assert (solution.status, solution.cost) == ("optimal", solve(tree, 80_000).cost)
    by_site = ctr.solve(flat, 80_000, tie="site")
    assert [loop.steps for loop in binomial_loops(flat, by_site.scheme, "site")] == [300]


def test_a_loop_inside_a_long_loop_gets_snapshots_of_its_own():
    document = simulation(10**6)
    document["calls"][3] |= {"repeat": 10**4, "state": 211}
    tree = ctr.Tree.from_dict(document)
    solution = ctr.solve(tree, 150_000, tie="name")
    assert solution.status == "optimal"
    assert [loop.routine for loop in binomial_loops(tree, solution.scheme, "name")] == ["step", "flux"]


def test_the_stand_in_of_loops_in_loops_has_one_copy_of_each_step():
    calls = [{"id": 0, "tape": [0, 0], "cost": 1}]
    step = {"tape": [9, 0], "cost": 1, "checkpoint": 3, "state": 2, "repeat": 5}
    calls += [step | {"id": level, "name": f"s{level}", "parent": level - 1} for level in range(1, 13)]
    tree = ctr.Tree.from_dict({"calls": [*calls[:-1], calls[-1] | {"tape": 9}]})
    tied = TiedTree(problem := Problem(tree, "name"))
    stand_in = tied.stand_in(exactly(snapshots := dict.fromkeys(tied.all_ranges, 2)))
    assert len(stand_in.group) == len(tree)
    assert stand_in.problem.all_split_peak == problem.measure(tied.loops.choice([], snapshots))[0]


def test_where_only_the_ties_stand_in_the_way_they_are_blamed():
    calls = [
        {"id": name, "name": name, "parent": "m", "tape": 9, "checkpoint": 2, "state": 2, "cost": 1} for name in "abcde"
    ]
    tree = ctr.Tree.from_dict({"calls": [{"id": "m", "tape": [0] * 6, "cost": 0}, *calls]})
    solution = solve(tree, ctr.least_memory(tree))
    assert (solution.status, solution.least_memory, solution.shortfall.cause) == ("infeasible", 17, "ties")
