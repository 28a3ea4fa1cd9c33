import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ctr
from benchmarks.make_tree import family
from ctr._base import jit
from ctr._base.clock import Clock
from ctr._base.pareto import undominated
from ctr.api.warming import warm_up
from ctr.model.problem import Problem
from ctr.solvers.dp import frontier, refinement, rounds
from ctr.solvers.dp.curves import LONG_MERGE
from ctr.solvers.dp.layout import Layout
from generators import FAMILIES
from tests.oracle import Oracle, bounds_to_try, exact, random_document
from tests.support import CASES, DATA, as_decimal, assert_matches, assert_sound, in_two_parts, table

MADE = table("made-optima.csv")


@pytest.fixture
def only_round(monkeypatch):
    """Force one relaxed round with curves of so many pieces, after the linear ones."""

    def force(limit):
        for module in (refinement, frontier):
            monkeypatch.setattr(module, "limits", lambda *_, **__: [limit])
            monkeypatch.setattr(module, "SLOW_ROUND", 0)
        monkeypatch.setattr(refinement, "LINEAR_LIMITS", (limit // 2, limit, limit))

    return force


def test_known_frontiers():
    for case in CASES:
        assert_matches(case["tree"], case["basic"], solver="dp")
        assert ctr.frontier(ctr.Tree.from_dict(case["tree"])).points == list(map(tuple, case["basic"]))


@pytest.mark.parametrize("numbers", ["small", "bytes", "decimal"])
@pytest.mark.parametrize("seeds", in_two_parts(range(30), 3))
def test_matches_brute_force(numbers, seeds):
    for seed in seeds:
        document = random_document(seed, 8, numbers, names=3 * (seed % 2))
        known, found = Oracle(document).frontier(), ctr.frontier(ctr.Tree.from_dict(document))
        assert_matches(document, known, solver="dp")
        assert found.exact
        assert [(exact(peak), exact(cost)) for peak, cost in found.points] == known


@pytest.mark.slow
@pytest.mark.parametrize("seeds", in_two_parts(range(30), 3))
def test_claims_only_what_holds_for_numbers_with_too_many_digits(seeds):
    for seed in seeds:
        document = random_document(seed, 7, "float")
        known, tree = Oracle(document).frontier(), ctr.Tree.from_dict(document)
        for bound, optimum in bounds_to_try(known):
            solution = ctr.solve(tree, as_decimal(bound), "dp", gap=0)
            assert_sound(document, solution, bound, optimum)
            assert (exact(solution.cost) if solution.fits else None) == optimum
        assert [(exact(peak), exact(cost)) for peak, cost in ctr.frontier(tree).points] == known


def test_real_trees():
    for row in table("trees/optima.csv"):
        solution = ctr.solve(ctr.load(DATA / "trees" / row["tree"]), row["bound"], gap=0)
        assert (solution.status, solution.solver, solution.cost) == ("optimal", "dp", row["cost"])


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, marks=[] if row["kind"] in ("chain", "random") and row["calls"] == 1000 else pytest.mark.slow)
        for row in MADE
    ],
)
@pytest.mark.slow
def test_made_optima(row):
    solution = ctr.solve(ctr.Tree.from_dict(family(row["kind"], row["calls"])), row["bound"], gap=0, time_limit=600)
    assert (solution.status, solution.cost) == ("optimal", row["cost"])


@pytest.mark.parametrize("numbers", ["small", "bytes"])
@pytest.mark.parametrize("seeds", in_two_parts(range(25), 3))
def test_relaxed_bounds_never_exceed_brute_force(only_round, numbers, seeds):
    only_round(4)
    gaps = []
    for seed in seeds:
        document = random_document(seed, 10, numbers)
        tree = ctr.Tree.from_dict(document)
        for bound, optimum in bounds_to_try(Oracle(document).frontier()):
            solution = ctr.solve(tree, bound, "dp", gap=0)
            assert_sound(document, solution, bound, optimum)
            gaps.append(solution.gap)
    assert any(gaps), "nothing was relaxed"


@pytest.mark.parametrize("limit", [16, pytest.param(256, marks=pytest.mark.slow)])
@pytest.mark.parametrize("rows", in_two_parts(MADE, 5))
def test_relaxed_bounds_never_exceed_the_made_optima(only_round, limit, rows):
    only_round(limit)
    for row in rows:
        solution = ctr.solve(ctr.Tree.from_dict(family(row["kind"], row["calls"])), row["bound"], "dp", gap=0)
        assert solution.lower_bound <= row["cost"] <= solution.cost
        assert solution.peak <= row["bound"]
        assert limit < 256 or solution.gap < 0.01


@pytest.mark.parametrize("kind", ["random", "bytes", "deep", "loop"])
def test_a_relaxed_frontier_encloses_the_exact_one(only_round, kind):
    tree = ctr.Tree.from_dict(family(kind, 400 if kind == "loop" else 150))
    peaks, costs = np.array(ctr.frontier(tree).points).T
    only_round(64)
    relaxed = ctr.frontier(tree)
    assert not relaxed.exact
    assert np.all(np.interp(peaks, *np.array(relaxed.lower).T) <= costs)
    assert all(cost >= costs[np.searchsorted(peaks, peak, side="right") - 1] for peak, cost in relaxed.points)
    assert len(relaxed.points) > 15


@pytest.mark.slow
def test_threads_do_not_change_the_scheme():
    tree = ctr.Tree.from_dict(family("deep", 500))
    one, four = (ctr.solve(tree, ctr.bound_at(tree, 0.9), "dp", threads=threads) for threads in (1, 4))
    assert one.joint == four.joint


def test_keeps_a_fitting_scheme_when_its_memory_runs_out(monkeypatch):
    monkeypatch.setattr(rounds, "memory_allowance", lambda _: 20_000)
    solution = ctr.solve(ctr.Tree.from_dict(family("random", 1000)), 51248, "dp")
    assert solution.status == "feasible"
    assert solution.peak <= 51248


@pytest.mark.parametrize("numbers", ["small", "bytes"])
@pytest.mark.parametrize("seeds", in_two_parts(range(40), 3))
def test_estimates_of_nesting_stay_below_brute_force_and_above_free_nesting(monkeypatch, numbers, seeds):
    def lower_bound(problem, bound, find_callees):
        with ThreadPoolExecutor(1) as executor:
            curves = rounds.Round(Layout(problem, bound, bound), 1000, Clock(600), executor, 1)
            find_callees(curves)
            lower = curves.walk_root(bound)
            assert problem.measure(curves.scheme())[0] <= bound
            return lower

    monkeypatch.setattr(rounds, "LARGEST_UNPRICED", 1)
    gains = []
    for seed in seeds:
        document = random_document(seed, 9, numbers)
        tree = ctr.Tree.from_dict(document)
        problem = Problem(tree)
        for peak, cost in Oracle(document).frontier():
            free, estimated = (
                lower_bound(problem, int(peak), way)
                for way in (rounds.Round.assume_nesting_is_free, rounds.Round.estimate_nesting)
            )
            assert max(free, estimated) <= cost - tree.one_run
            gains.append(estimated - free)
    assert max(gains) > 0


@pytest.mark.parametrize("unit", [1, 2**60 + 1], ids=["float", "wide"])
@pytest.mark.slow
def test_long_merges_of_the_frontier_match_a_knapsack(unit):
    """The root's last overhead is the peak, so the frontier is that of the subsets of the others."""
    rng = random.Random(0)
    items = [(rng.randint(1, 40) * unit + rng.randint(0, 1), rng.randint(1, 40)) for _ in range(40)]
    leaves = [
        {"id": i, "parent": "m", "tape": size, "checkpoint": 0, "cost": cost} for i, (size, cost) in enumerate(items)
    ]
    root = {"id": "m", "tape": [0] * 41, "overhead": [0] * 40 + [50 * unit], "cost": 0}
    points = [(50 * unit, sum(cost for _, cost in items))]
    for size, cost in items:
        points = undominated([(peak + size, paid) for peak, paid in points] + [(p, paid + cost) for p, paid in points])
    assert len(points) > 4 * LONG_MERGE
    assert ctr.frontier(ctr.Tree.from_dict({"calls": [root, *leaves]})).points == points


@pytest.mark.slow
def test_warming_up_loads_every_kernel_that_a_loop_needs(monkeypatch):
    used, load = [], jit._compiled
    monkeypatch.setattr(jit, "_compiled", lambda kernel: used.append(kernel) or load(kernel))
    warm_up("dp", loops=True)
    warmed, used[:] = set(used), []
    for steps in 20, 10**5:
        ctr.solve(FAMILIES["timestepping"](steps=steps, krylov=1, equal=True), 9000, gap=0.01)
    assert set() < set(used) <= warmed
