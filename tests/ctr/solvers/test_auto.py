"""The default gives the best answer that it can, and says how it came by it."""

import random
import signal
from itertools import pairwise

import pytest

import ctr
from benchmarks.make_tree import family
from ctr._base.clock import Clock
from ctr.solvers import BASELINES, anneal, dp, ip, portfolio
from ctr.solvers.catalog import AUTO
from ctr.solvers.dp import refinement, rounds
from tests.oracle import Oracle, bounds_to_try, exact, random_document
from tests.support import as_decimal, assert_matches, assert_sound, converted, document_of, instance

pytestmark = pytest.mark.slow


def knapsack(calls):
    """Every subset of the callees is on the frontier."""
    sizes = random.Random(1).sample(range(10**6, 10**9), calls)
    leaves = [{"id": i, "parent": "m", "tape": size, "checkpoint": 0, "cost": size} for i, size in enumerate(sizes)]
    return ctr.Tree.from_dict({"calls": [{"id": "m", "tape": [0] * (calls + 1), "cost": 1}, *leaves]})


def with_names(kind, calls, names):
    document, rng = family(kind, calls), random.Random(1)
    return ctr.Tree.from_dict({"calls": [call | {"name": f"f{rng.randrange(names)}"} for call in document["calls"]]})


def with_many_equal_sums(seed, calls):
    """Sums that are equal in whole numbers differ in their last digit once the unit is changed."""
    document, rng = random_document(seed, calls), random.Random(seed)
    for call in document["calls"]:
        call |= {"tape": [rng.randint(0, 6) for _ in call["tape"]], "checkpoint": rng.randint(1, 5)}
    return converted(document, rng.choice([1.1e9, 3, 2**30]))


@pytest.mark.parametrize(
    ("calls", "seeds"),
    [(9, 8), pytest.param(AUTO.changes_method_above + 1, 8, marks=pytest.mark.slow)],
    ids=["9", "13"],
)
def test_17_digit_sizes_match_brute_force_at_and_just_below_every_frontier_point(monkeypatch, calls, seeds):
    monkeypatch.setattr(AUTO, "changes_method_above", calls - 1)
    for seed in range(seeds):
        document = with_many_equal_sums(seed, calls)
        known, found = Oracle(document).frontier(), ctr.frontier(ctr.Tree.from_dict(document))
        assert_matches(document, known)
        assert (found.exact, [(exact(peak), exact(cost)) for peak, cost in found.points]) == (True, known)


def test_17_digit_sizes_match_brute_force_on_trees_that_go_to_the_integer_program():
    for seed in range(4):
        document = with_many_equal_sums(seed, 7)
        assert_matches(document, Oracle(document).frontier())


def test_shortened_curves_of_17_digit_sizes_stay_below_brute_force(monkeypatch):
    monkeypatch.setattr(refinement, "limits", lambda *_: [4])
    gaps = []
    for seed in range(8):
        document = converted(random_document(seed, 10, "bytes" if seed % 2 else "small"), 1.1e9)
        for bound, optimum in bounds_to_try(Oracle(document).frontier()):
            solution = ctr.solve(ctr.Tree.from_dict(document), as_decimal(bound), "dp", gap=0)
            assert_sound(document, solution, bound, optimum)
            gaps.append(solution.gap)
    assert any(gaps), "nothing was relaxed"


def test_sizes_with_more_digits_than_dp_holds_are_left_to_the_integer_program(monkeypatch):
    monkeypatch.setattr(AUTO, "changes_method_above", 0)
    for seed in range(4):
        document = with_many_equal_sums(seed, 7)
        document["calls"][0]["tape"][0] = 1e-45
        assert_matches(document, Oracle(document).frontier())


def test_resnet_in_gibibytes_at_its_least_memory():
    tree = ctr.Tree.from_dict(converted(document_of("resnet-50"), 2**30))
    found, checked = (ctr.solve(tree, "min", solver) for solver in ("auto", "ip"))
    assert (found.status, found.solver, found.cost) == ("optimal", "dp", checked.cost)


def assert_cost_never_rises(tree, bound, **settings):
    costs = [ctr.solve(tree, bound, gap=gap, **settings).cost for gap in (0.5, 0.1, 0.01, 1e-4, 0)]
    assert all(looser >= stricter for looser, stricter in pairwise(costs)), costs
    return costs[0] > costs[-1]


@pytest.mark.parametrize("kind", ["random", "bytes", "deep", "fork"])
def test_the_cost_never_rises_as_the_gap_falls(monkeypatch, kind):
    monkeypatch.setattr(refinement, "FIRST_WORK", 0)
    monkeypatch.setattr(refinement, "COARSEST", 8)
    tree, rng = ctr.Tree.from_dict(family(kind, 120)), random.Random(kind)
    fell = [assert_cost_never_rises(tree, ctr.bound_at(tree, round(rng.random(), 3))) for _ in range(5)]
    assert any(fell), "the gap made no difference"


@pytest.mark.parametrize("variant", [{"solver": "ip"}, {"tie": "name"}, {"result_checkpoints": True}], ids=str)
@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 10), marks=pytest.mark.slow)], ids=["few", "many"])
def test_the_cost_never_rises_as_the_gap_falls_in_the_integer_program(variant, seeds):
    for seed in seeds:
        tree = ctr.Tree.from_dict(random_document(seed, 15, names=10))
        assert_cost_never_rises(tree, ctr.bound_at(tree, 0.6), **variant)


def test_coarser_rounds_follow_a_first_one_that_is_too_large(monkeypatch):
    monkeypatch.setattr(rounds, "memory_allowance", lambda _: 3_000_000)
    solution, frontier = ctr.solve(knapsack(39), "50%", gap=0), ctr.frontier(knapsack(39))
    assert (solution.status, solution.solver, solution.stopped) == ("feasible", "dp", "memory")
    assert solution.gap < 0.01
    assert frontier.stopped == "memory"
    assert frontier.gap < 0.1


def test_auto_anneals_to_the_end_where_the_integer_program_is_out_of_reach(monkeypatch):
    monkeypatch.setattr(ip.SOLVER, "most_calls", 10)
    tree = with_names("random", 100, 50)
    explicit = ctr.solve(tree, "70%", "ip", tie="name")
    assert (explicit.status, explicit.solver, explicit.stopped) == ("feasible", "anneal", "size")
    default = ctr.solve(tree, "70%", tie="name", time_limit=1.5)
    assert (default.solver, default.stopped) == ("anneal", "time limit")
    assert ctr.solve(tree, "70%", tie="name", time_limit=float("inf")).stopped == "size"


def test_with_result_checkpoints_the_basic_problem_has_all_the_time_and_comes_first(monkeypatch):
    clock, deadlines, solve = Clock(600), [], dp.SOLVER.run
    whole = clock.deadline

    def use_up_the_time(search):
        deadlines.append(search.clock.deadline)
        solve(search)
        signal.raise_signal(signal.SIGINT)

    tree = ctr.Tree.from_dict(family("deep", 60))
    plain = ctr.solve(tree, "40%")
    monkeypatch.setattr(dp.SOLVER, "run", use_up_the_time)
    stored = ctr.solve(tree, "40%", result_checkpoints=True, time_limit=clock)
    assert deadlines == [pytest.approx(whole, abs=1, rel=0)]
    assert (stored.cost, stored.solver, stored.lower_bound) == (plain.cost, "dp", stored.cost - stored.extra_cost)


def test_a_large_tree_tries_results_between_the_rounds_of_the_basic_problem(monkeypatch):
    for module, name, value in (
        (portfolio, "LARGE_TREE", 20),
        (refinement, "FIRST_WORK", 0),
        (refinement, "COARSEST", 8),
    ):
        monkeypatch.setattr(module, name, value)
    tree, gains = ctr.Tree.from_dict(family("deep", 100)), []
    monkeypatch.setattr(ip.SOLVER, "run", lambda _: None)
    for tightness in (0.9, 0.5, 0.2):
        plain, stored = (ctr.solve(tree, ctr.bound_at(tree, tightness), result_checkpoints=r) for r in (False, True))
        gains.append(plain.cost - stored.cost)
    assert min(gains) >= 0
    assert max(gains) > 0


def test_the_annealer_gains_from_results_at_the_least_memory_of_17_digit_sizes(monkeypatch):
    monkeypatch.setattr(ip.SOLVER, "run", lambda _: None)
    tree = ctr.Tree.from_dict(converted(document_of("resnet-50"), 2**30))
    assert ctr.solve(tree, "min", result_checkpoints=True).cost < ctr.solve(tree, "min").cost


def test_result_checkpoints_do_not_make_an_answer_with_many_ties_worse(monkeypatch):
    monkeypatch.setattr(portfolio, "FEW_GROUPS", 2)
    monkeypatch.setattr(AUTO, "changes_method_above", 2)
    for seed in range(3):
        document = random_document(seed, 12, names=4)
        assert_matches(document, Oracle(document).frontier(True, "name"), result_checkpoints=True, tie="name")


@pytest.mark.parametrize(("bound", "status"), [("100%", "optimal"), (1, "infeasible")])
@pytest.mark.parametrize("solver", ["auto", "ip", "dp", "anneal"])
def test_an_answer_that_took_no_search_names_no_solver(bound, status, solver):
    solution = ctr.solve(instance("thesis"), bound, solver)
    assert (solution.status, solution.solver, solution.stopped) == (status, "direct", None)


@pytest.mark.parametrize(
    ("module", "settings", "finder"),
    [(dp, {}, "smi"), (ip, {"solver": "ip"}, "anneal"), (anneal, {"solver": "anneal"}, "direct")],
)
def test_when_the_memory_runs_out_the_answer_says_so_and_names_who_found_it(monkeypatch, module, settings, finder):
    def run_out(*_, **__):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(module.SOLVER, "run", run_out)
    solution = ctr.solve(instance("gpt2"), "80%", gap=0, **settings)
    assert (solution.status, solution.solver, solution.stopped) == ("feasible", finder, "memory")
    assert solution.to_dict()["stopped"] == "memory"


def test_another_failure_is_not_taken_for_a_lack_of_memory(monkeypatch):
    monkeypatch.setattr(dp.SOLVER, "run", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ctr.solve(instance("gpt2"), "80%")


@pytest.mark.parametrize("threads", [1, 2])
def test_baselines_that_run_beside_dp_are_still_never_better_than_auto(monkeypatch, threads):
    monkeypatch.setattr(portfolio, "SLOW_BASELINES", 0)
    monkeypatch.setattr(refinement, "limits", lambda *_: [4])
    tree, finders = ctr.Tree.from_dict(family("random", 200)), set()
    for tightness in (0.1, 0.5, 0.9, 0.99):
        bound = ctr.bound_at(tree, tightness)
        found = ctr.solve(tree, bound, threads=threads)
        assert found.cost == min(ctr.solve(tree, bound, name).cost for name in ("dp", *BASELINES))
        finders.add(found.solver)
    assert finders & set(BASELINES)
