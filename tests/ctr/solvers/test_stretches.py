"""The solvers on trees with stretches and loops."""

import json
import random
from math import comb

import pytest

import ctr
from ctr.model.problem import Problem
from ctr.solvers.stretches import rounds
from ctr.solvers.tape_bound import bound_by_tape
from tests import stretch_oracle as oracle
from tests.oracle import bounds_to_try, exact
from tests.support import DATA, as_decimal, in_two_parts

TINY = [json.loads(line) for line in (DATA / "stretches.jsonl").read_text().splitlines()]
LOOPS = [json.loads(line) for line in (DATA / "loops.jsonl").read_text().splitlines()]


def assert_matches(document, frontier, solver):
    tree = ctr.Tree.from_dict(document)
    assert exact(ctr.least_memory(tree)) == frontier[0][0]
    for bound, optimum in bounds_to_try(frontier):
        solution = ctr.solve(tree, as_decimal(bound), solver, gap=0)
        assert solution.status == ("infeasible" if optimum is None else "optimal"), bound
        if solution.fits:
            assert oracle.replay_solution(document, tree, solution) == (exact(solution.peak), optimum), bound
            assert exact(solution.peak) <= bound
    found = ctr.frontier(tree)
    assert found.exact
    assert [tuple(map(exact, point)) for point in found.points] == list(map(tuple, frontier))


def revolve_runs(steps, snapshots):
    """Griewank's closed form."""
    reruns = 0 if snapshots > 1 else steps - 1
    while comb(snapshots + reruns, snapshots) < steps:
        reruns += 1
    return reruns * steps - comb(snapshots + reruns, snapshots + 1)


@pytest.mark.parametrize("cases", in_two_parts(TINY, 3))
def test_dp_finds_the_known_frontiers(cases):
    for case in cases:
        assert_matches(case["tree"], case["frontier"], "dp")


@pytest.mark.parametrize("seeds", in_two_parts(range(60), 10))
def test_dp_matches_brute_force(seeds):
    for seed in seeds:
        flat = oracle.random_document(seed, 5, ["small", "bytes", "decimal"][seed % 3])
        for document in flat, oracle.random_document(seed, 3, repeats=(1, 2, 3, 4)):
            if len(oracle.written_out(document)["calls"]) <= 6:
                assert_matches(document, oracle.frontier(document), "dp")


@pytest.mark.parametrize("cases", in_two_parts(LOOPS, 2))
def test_the_known_loops(cases):
    for case in cases:
        tree, (low, high) = ctr.Tree.from_dict(case["tree"]), case["extra_cost"]
        solution = ctr.solve(tree, case["bound"], gap=0 if low == high else 1e-3)
        assert solution.status == "optimal"
        assert low <= solution.extra_cost <= high * (1 if low == high else 1.001)
        assert solution.lower_bound - tree.one_run <= high
        assert len(solution.parts) < 10_000


@pytest.mark.parametrize("steps", [10, 1000, 10**6, 10**9])
@pytest.mark.parametrize("snapshots", [1, 2, 3, 10, 300])
def test_where_only_one_tape_fits_the_optimum_is_revolve_s(steps, snapshots):
    tree = ctr.Tree.from_dict(oracle.loop(steps, tape=10**6, state=7))
    solution = ctr.solve(tree, 10**6 + 7 * snapshots, gap=1e-9)
    assert (solution.status, solution.extra_cost) == ("optimal", revolve_runs(steps, snapshots))
    assert ctr.solve(tree, solution.bound, "revolve").extra_cost == solution.extra_cost
    assert len(solution.parts) < 10_000


@pytest.mark.parametrize(
    "document",
    [
        oracle.loop(10**6, tape=7_340_033, state=1_048_583),
        oracle.loop(10**6, tape=7_340_033, state=1_048_583, hold=True),
        oracle.loop(10**9, tape=1009, state=101),
        oracle.loop(10**8, tape=101, state=1_000_003),
    ],
    ids=["bytes", "held", "long", "small-tape"],
)
def test_long_loops_are_proven_from_the_least_memory_to_plenty(document):
    tree, state = ctr.Tree.from_dict(document), document["calls"][1]["state"]
    least = ctr.least_memory(tree)
    for bound in *(least + snapshots * state for snapshots in (0, 10, 1000)), "1%", "60%":
        solution = ctr.solve(tree, bound, gap=2e-3)
        assert solution.status == "optimal", bound
        assert len(solution.parts) < 50_000


@pytest.mark.slow
def test_where_a_tape_is_as_large_as_a_snapshot_the_optimum_is_the_mixed_schedule_s():
    from checkpoint_schedules import Forward, MixedCheckpointSchedule

    for steps in 2, 3, 17, 48, 49, 120, 400:
        tree = ctr.Tree.from_dict(oracle.loop(steps, tape=5, state=5))
        for snapshots in {min(steps - 1, most) for most in (1, 2, 3, 7, 19)}:
            forward = [a.n1 - a.n0 for a in MixedCheckpointSchedule(steps, snapshots) if isinstance(a, Forward)]
            solution = ctr.solve(tree, 5 * (snapshots + 1), gap=0)
            assert (solution.status, solution.cost) == ("optimal", sum(forward)), (steps, snapshots)


@pytest.mark.parametrize("seconds", [0, 0.02, 0.2])
@pytest.mark.slow
def test_a_time_limit_leaves_a_scheme_that_fits(seconds):
    document = oracle.random_document(3, 30, "bytes")
    document["calls"][1] |= {"repeat": 10**6, "state": 10**6}
    tree = ctr.Tree.from_dict(document)
    solution = ctr.solve(tree, ctr.bound_at(tree, 0.99), gap=0, time_limit=seconds)
    assert ctr.replay(tree, solution.scheme).peak <= solution.bound


@pytest.mark.parametrize("hold", [False, True])
@pytest.mark.parametrize("before", [1, 30_000])
def test_stretches_reach_from_other_calls_into_a_long_loop(hold, before):
    """Otherwise the calls before it would cost it one of its five snapshots."""
    main, step = oracle.loop(10**5, tape=23, state=8)["calls"]
    others = [step | {"id": label, "tape": 22, "repeat": count} for label, count in (("before", before), ("after", 1))]
    calls = [main | {"tape": [0] * 4}, others[0], step, others[1]]
    solution = ctr.solve(ctr.Tree.from_dict({"hold_checkpoints": hold, "calls": calls}), 23 + 5 * 8, gap=0.5)
    assert solution.extra_cost < revolve_runs(before, 5) + revolve_runs(10**5, 4)
    assert before > 1 or solution.extra_cost <= 1.001 * revolve_runs(10**5 + 2, 5)


@pytest.mark.parametrize("bound", ["40%", "80%", "95%"])
def test_a_roomy_loop_mixes_two_kinds_of_step_and_uses_its_memory(bound):
    """The two halves of the step cost nearly the same, so at the best price what fills the last cells picks one."""
    main, step = oracle.loop(6000, tape=0, state=3561)["calls"]
    half = {"parent": step["id"], "tape": 49_152, "checkpoint": 3536}
    halves = [half | {"id": "first", "cost": 2124}, half | {"id": "second", "cost": 2134}]
    tree = ctr.Tree.from_dict({"calls": [main, step | {"tape": [13_056, 13_056, 9984], "cost": 2274}, *halves]})
    assert ctr.solve(tree, bound, gap=0.002).status == "optimal"


@pytest.mark.slow
def test_equal_calls_of_a_flat_tree_are_solved_as_a_loop():
    tree = ctr.Tree.from_dict(oracle.loop(5000, tape=23, state=8))
    flat, _ = ctr.unroll(tree)
    solution = ctr.solve(flat, 300, gap=1e-3)
    assert (solution.status, solution.parts) == ("optimal", [])
    assert solution.cost == pytest.approx(ctr.solve(tree, 300, gap=1e-3).cost, rel=1e-3)


def unequal_steps(count, seed=0):
    rng = random.Random(seed)
    iterations = [rng.randint(1, 12) for _ in range(count)]
    steps = [
        {"id": n, "parent": "main", "tape": 900 * each + n % 7, "cost": 3 + each, "checkpoint": 401, "state": 401}
        for n, each in enumerate(iterations)
    ]
    return ctr.Tree.from_dict({"calls": [{"id": "main", "tape": [0] * (count + 1), "cost": 0}, *steps]})


def test_too_many_unequal_steps_still_beat_revolve_and_no_stretches(monkeypatch):
    tree = unequal_steps(60)
    for bound in 13_000, 30_000, 200_000:
        best = ctr.solve(tree, bound, gap=0)
        with monkeypatch.context() as patch:
            patch.setattr(rounds, "MOST_OPTIONS", 10_000)
            narrow = ctr.solve(tree, bound)
        others = ctr.solve(tree, bound, "revolve"), ctr.solve(tree, bound, stretches=False)
        assert narrow.lower_bound <= best.cost <= narrow.cost <= min(other.cost for other in others if other.fits)
        assert (best.status, narrow.status, narrow.stopped) == ("optimal", "feasible", "size")


def test_the_bound_by_tape_is_below_the_known_frontiers():
    for case in TINY:
        tree = ctr.Tree.from_dict(case["tree"])
        for peak, cost in case["frontier"]:
            assert bound_by_tape(Problem(tree), peak, False) <= cost - tree.one_run


@pytest.mark.parametrize("solver", ["anneal", "lmi", "lmd", "smi", "revolve"])
@pytest.mark.slow
def test_no_other_solver_claims_what_stretches_could_improve(solver):
    for case in TINY[:3]:
        tree = ctr.Tree.from_dict(case["tree"])
        for bound, optimum in bounds_to_try(case["frontier"]):
            solution = ctr.solve(tree, bound, solver)
            assert solution.status != "infeasible" or optimum is None
            assert solution.status != "optimal" or solution.cost == optimum
            assert solution.lower_bound is None or solution.lower_bound <= optimum


@pytest.mark.parametrize("solver", ["lmi", "lmd", "anneal", "ip"])
def test_a_solver_that_knows_no_loops_gets_the_tree_written_out(solver):
    tree = ctr.Tree.from_dict(oracle.loop(12, tape=9, state=2))
    solution = ctr.solve(tree, 70, solver, stretches=False)
    assert solution.cost == ctr.solve(ctr.unroll(tree)[0], 70, solver, stretches=False).cost
    assert ctr.replay(tree, solution.scheme).cost == solution.cost
    long = ctr.solve(ctr.Tree.from_dict(oracle.loop(10**9, tape=9, state=2)), 10**9, "lmi")
    assert (long.status, long.stopped) == ("unknown", "size")


def test_with_results_auto_is_no_worse_than_either_variant():
    for seed in range(6):
        tree = ctr.Tree.from_dict(oracle.random_document(seed, 7, repeats=(1, 1, 1, 2)))
        bound = ctr.bound_at(tree, 0.9)
        both = ctr.solve(tree, bound, result_checkpoints=True, gap=0)
        alone = ctr.solve(tree, bound, gap=0), ctr.solve(tree, bound, result_checkpoints=True, stretches=False, gap=0)
        assert both.cost <= min(solution.cost for solution in alone if solution.fits)


@pytest.mark.slow
def test_the_frontier_of_a_long_loop_lies_closely_above_its_lower_curve():
    tree = ctr.Tree.from_dict(oracle.loop(10**5, tape=23, state=8))
    found = ctr.frontier(tree, gap=0.02)
    assert (found.exact, found.points[0].peak, found.points[-1]) == (False, 31, (23 * 10**5, 10**5))
    assert found.gap <= 0.02
    for peak, cost in found.lower[::15]:
        assert cost <= ctr.solve(tree, peak, gap=0.01).cost
