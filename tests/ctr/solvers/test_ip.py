import threading

import highspy
import pytest

import ctr
from benchmarks.make_tree import family
from ctr._base.clock import STRAGGLER
from ctr.solvers.catalog import AUTO
from ctr.solvers.ip import highs
from tests.oracle import Oracle, random_document
from tests.support import CASES, assert_matches, in_two_parts, instance

FIGURE_25 = {90: [], 83: ["s8"], 76: ["s7"], 69: ["s6"], 62: ["s6", "s8"], 55: ["s5", "s7", "s8"]}


@pytest.mark.parametrize("solver", ["ip", "dp", "anneal"])
def test_figure_25(solver):
    assert {bound: ctr.solve(instance("sequence"), bound, solver).joint for bound in FIGURE_25} == FIGURE_25


@pytest.mark.parametrize("results", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("cases", in_two_parts(CASES, 4))
@pytest.mark.slow
def test_known_frontiers(results, cases):
    for case in cases:
        known = case["with_results" if results else "basic"]
        assert_matches(case["tree"], known, solver="ip", result_checkpoints=results)


@pytest.mark.parametrize(
    "numbers", ["small", "bytes", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("decimal", "float"))]
)
@pytest.mark.parametrize("results", [False, True])
@pytest.mark.parametrize("seeds", in_two_parts(range(10), 2))
def test_matches_brute_force(numbers, results, seeds):
    for seed in seeds:
        document = random_document(seed, 6 if results else 8, numbers)
        assert_matches(document, Oracle(document).frontier(results), solver="ip", result_checkpoints=results)


@pytest.mark.parametrize("numbers", ["small", pytest.param("bytes", marks=pytest.mark.slow)])
@pytest.mark.parametrize("results", [False, True])
@pytest.mark.parametrize("seeds", in_two_parts(range(15), 3))
@pytest.mark.slow
def test_ties_match_brute_force(numbers, results, seeds):
    for seed in seeds:
        document = random_document(seed, 14, numbers, names=4)
        known = Oracle(document).frontier(results, "name")
        assert_matches(document, known, solver="ip", result_checkpoints=results, tie="name")


@pytest.mark.slow
def test_a_case_whose_optimum_highs_loses_when_costs_are_large_and_presolve_is_on():
    document = random_document(1101, 16, "float", names=4)
    assert_matches(document, Oracle(document).frontier(True, "name"), result_checkpoints=True, tie="name")


def loop_of_two_routines(seed, steps):
    """`time` calls two small trees in turn; overhead comes and goes."""
    calls = [
        {"id": "main", "tape": [1, 9], "cost": 1},
        {"id": "time", "parent": "main", "tape": [2, 0] * steps + [1], "cost": 1, "checkpoint": 1},
    ]
    calls[1]["overhead"] = [(37 * index * seed) % 90 for index in range(2 * steps + 1)] if seed % 2 else None
    for step in range(steps):
        for part in "ab":
            for call in random_document(f"{seed}{part}", 2)["calls"]:
                parent = f"{part}{call['parent']}#{step}" if "parent" in call else "time"
                calls.append({**call, "id": f"{part}{call['id']}#{step}", "name": part + call["id"], "parent": parent})
    return {"calls": [{name: value for name, value in call.items() if value is not None} for call in calls]}


def test_a_folded_loop_matches_brute_force():
    for seed in range(8):
        document = loop_of_two_routines(seed, 5)
        assert_matches(document, Oracle(document).frontier(True, "name"), result_checkpoints=True, tie="name")


@pytest.mark.parametrize("results", [False, True])
def test_the_tied_model_does_not_grow_with_a_loop(results):
    short, long = (ctr.Tree.from_dict(loop_of_two_routines(0, steps)) for steps in (5, 500))
    sizes = [ctr.integer_program(tree, "50%", results, "name").model.nvariables() for tree in (short, long)]
    assert sizes[0] == sizes[1]


@pytest.mark.slow
def test_starts_and_bounds_from_the_kernels_keep_the_optimum(monkeypatch):
    monkeypatch.setattr(AUTO, "changes_method_above", 0)
    for case in CASES[::3]:
        assert_matches(case["tree"], case["with_results"], result_checkpoints=True)


def test_agrees_with_the_dynamic_program_beyond_brute_force():
    for kind in ("chain", "deep", "bytes"):
        tree = ctr.Tree.from_dict(family(kind, 30))
        for tightness in (0.99, 0.6):
            ip, dp = (ctr.solve(tree, ctr.bound_at(tree, tightness), solver, gap=0) for solver in ("ip", "dp"))
            assert (ip.status, ip.cost) == ("optimal", dp.cost)


def test_the_strong_result_model_agrees_with_the_plain_one():
    tree = ctr.Tree.from_dict(family("deep", 18))
    for tightness in (1, 0.9, 0.7):
        bound = ctr.bound_at(tree, tightness)
        plain, strong = ctr.integer_program(tree, bound, True).solve(gap=0), ctr.solve(tree, bound, "ip", True, gap=0)
        assert (plain.status, plain.cost) == (strong.status, strong.cost)


def test_a_claim_of_highs_that_a_known_scheme_refutes_proves_nothing(monkeypatch):
    monkeypatch.setattr(highs.Highs, "run", lambda *_: highs.HighsResult(True, None, float("inf")))
    assert ctr.solve(instance("thesis"), 290, "ip").status == "feasible"


def test_the_bounds_that_highs_reports_while_it_completes_a_start_prove_nothing():
    document = random_document(7, 8, "bytes")
    solution = ctr.solve(ctr.Tree.from_dict(document), 9_693_434_488, "ip", gap=0)
    assert solution.lower_bound == min(cost for peak, cost in Oracle(document).frontier() if peak <= solution.bound)


@pytest.mark.slow
def test_a_solve_does_not_wait_for_a_highs_that_does_not_answer(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(highspy.Highs, "run", lambda _: released.wait(120))
    solution = ctr.solve(instance("thesis"), 290, "ip", time_limit=1)
    still_running = any(thread.name == STRAGGLER for thread in threading.enumerate())
    released.set()
    assert (solution.status, solution.stopped, still_running) == ("feasible", "time limit", True)


def test_highs_gets_its_options(capfd):
    ctr.solve(instance("thesis"), 250, highs_options={"output_flag": True})
    assert "HiGHS" in capfd.readouterr().out
    with pytest.raises(ctr.InputError, match="no option 'presolving'"):
        ctr.solve(instance("thesis"), 250, highs_options={"presolving": "off"})
