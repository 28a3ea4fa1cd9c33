import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ctr
from benchmarks.make_tree import family
from ctr.api.warming import warm_up
from ctr.solvers import BASELINES, NAMES, version
from tests.oracle import Oracle, exact, random_document
from tests.support import document_of, instance


def test_the_thesis_s_example():
    found = ctr.solve(instance("thesis"), bound=250).to_dict()
    assert json.loads(json.dumps(found)) | {"seconds": 0} == {
        **{"status": "optimal", "solver": "ip", "bound": 250, "peak": 225, "cost": 500, "extra_cost": 200},
        **{"lower_bound": 500, "gap": 0.0, "least_memory": 225, "joint": ["h"], "results": [], "seconds": 0},
        "stopped": None,
    }


def test_decimals_add_up_exactly():
    calls = [
        {"id": "f", "tape": [0.1, 0], "cost": 0.1},
        {"id": "g", "parent": "f", "tape": 0.2, "checkpoint": 1, "cost": 0.2},
    ]
    solution = ctr.solve(ctr.Tree.from_dict({"calls": calls}), 0.3)
    assert (solution.status, solution.peak, solution.cost) == ("optimal", 0.3, 0.3)


@pytest.mark.parametrize(
    ("unit", "text", "number"),
    [
        ("B", "1.5GiB", 1610612736),
        ("B", "2 gb", 2 * 10**9),
        ("MiB", "1GiB", 1024),
        ("words", "250 words", 250),
        ("B", "40%", 120),
        ("B", "min", 225),
        ("B", "2.5e2", 250),
    ],
)
def test_bounds_as_people_write_them(unit, text, number):
    assert ctr.solve(ctr.Tree.from_dict(document_of("thesis") | {"units": {"memory": unit}}), text).bound == number


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bound": "1GiB"}, "the tree's sizes are not"),
        ({"bound": "lots"}, "bound: 'lots' is not a number"),
        ({"bound": "1,5"}, "bound: '1,5' is not a number"),
        ({"bound": -1}, "bound: -1 is negative"),
        ({"bound": float("nan")}, "bound: nan is not finite"),
        ({"solver": "dq"}, "unknown solver 'dq'"),
        ({"solver": "dp", "result_checkpoints": True}, "dp cannot handle result checkpoints"),
        ({"solver": "lmi", "tie": "name"}, "lmi cannot handle ties"),
        ({"tie": "name"}, "no call has one"),
        ({"time_limit": -1}, "time limit"),
        ({"gap": float("nan")}, "gap"),
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ctr.InputError, match=message):
        ctr.solve(instance("thesis"), **{"bound": 250, **settings})


def test_tied_calls_that_are_fixed_differently():
    document = document_of("thesis")
    for call, mode in zip(document["calls"][2:], ("split", "joint"), strict=True):
        call |= {"name": "leaf", "fixed": mode}
    with pytest.raises(ctr.InputError, match=r"call 'i', field 'fixed'.*call 'h' of the same name 'leaf'"):
        ctr.solve(ctr.Tree.from_dict(document), 300, tie="name")


@pytest.mark.parametrize("solver", NAMES)
def test_every_solver_takes_a_single_call_and_a_huge_bound(solver):
    single = ctr.Tree.from_dict({"calls": [{"id": "f", "tape": 0, "cost": 0}]})
    assert (ctr.solve(single, 0, solver).gap, ctr.solve(instance("thesis"), 10**40, solver).cost) == (0, 300)


@pytest.mark.parametrize("solver", ["auto", "ip", "dp", "anneal"])
def test_with_no_time_there_is_still_a_fit_and_no_claim(solver):
    solution = ctr.solve(ctr.Tree.from_dict(family("random", 1000)), 51248, solver, time_limit=0)
    assert (solution.status, solution.stopped) == ("feasible", "time limit")
    assert solution.peak <= 51248


@pytest.mark.parametrize("solver", ["ip", "dp", "anneal"])
def test_ctrl_c_returns_the_best_so_far(solver):
    seen = []

    def interrupt_at_the_second_scheme(progress):
        if progress.cost not in seen:
            seen.append(progress.cost)
            if len(seen) == 2:
                signal.raise_signal(signal.SIGINT)

    tree = ctr.Tree.from_dict(family("bytes", 3000))
    solution = ctr.solve(tree, "50%", solver, gap=1e-12, progress=interrupt_at_the_second_scheme)
    assert (solution.status, solution.stopped, solution.cost) == ("feasible", "interrupt", seen[-1])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert not any(isinstance(thread, threading.Timer) for thread in threading.enumerate())


def test_solves_in_threads():
    with ThreadPoolExecutor(3) as executor:
        costs = executor.map(lambda bound: ctr.solve(instance("thesis"), bound).cost, [250, 290, 300] * 2)
    assert list(costs) == [500, 350, 300] * 2


def test_auto_is_never_worse_than_a_baseline_nor_with_results_than_without():
    for kind in ("deep", "fork"):
        tree = ctr.Tree.from_dict(family(kind, 60))
        for bound in (ctr.bound_at(tree, 0.9), ctr.bound_at(tree, 0.3)):
            plain, stored = (ctr.solve(tree, bound, result_checkpoints=results, gap=0.3) for results in (False, True))
            assert stored.cost <= plain.cost <= min(ctr.solve(tree, bound, name).cost for name in BASELINES)


@pytest.mark.slow
def test_the_least_memory_under_ties():
    raised = 0
    for seed in range(25):
        document = random_document(seed, 12, names=3)
        tree = ctr.Tree.from_dict(document)
        assert exact(ctr.least_memory(tree, "name")) == Oracle(document).frontier(tie="name")[0][0]
        assert ctr.solve(tree, "min", tie="name").peak == ctr.least_memory(tree, "name")
        raised += ctr.least_memory(tree, "name") > ctr.least_memory(tree)
    assert raised


def test_versions_name_the_libraries_that_matter():
    warm_up("auto")
    assert "highspy" in version("ip")
    assert "highspy" not in version("dp")
